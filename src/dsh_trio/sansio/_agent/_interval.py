"""Which notifications belong to a run, and what they add up to."""

from contextlib import suppress

from msgspec.structs import replace

from ..._errors import ProtocolError
from .._events import (
    DELTA,
    AssistantMessage,
    Burst,
    Compacted,
    Event,
    Feed,
    GoalChanged,
    Healed,
    HealRefused,
    InboxChanged,
    Notification,
    Record,
    StatusChanged,
    TurnEnded,
    TurnStarted,
    UnknownEvent,
    Usage,
    local_event,
    payloads,
    read_data,
)

GOOD_ENDINGS = ("completed", "max-tokens")
# Without these we cannot tell when the prompt's turn starts, or when and how the run ends.
_NEEDED_TO_START = ("agent/inbox/spliced", "session.status", "turn/end")
_NEEDED_TO_END = ("assistant/message", "goal/change", "session.status", "turn/end")


class Interval:
    """Starts at a prompt's receipt, and leaves out any turn that was ahead of the prompt."""

    def __init__(self, root: str, feed: Feed | None, deltas: str) -> None:
        self.root = root
        self.error: Exception | None = None
        """What went wrong beside the agent's turns, such as a lost frame or a failed tool."""
        self.record = Record()
        self.claimed = False
        """Whether the agent has taken up the prompt, so that what it does is ours."""
        self.rested = False
        """Whether the root has gone idle since the receipt."""
        self.discarded = False
        self.text = ""
        self.replies = 0
        self.abandoned_goal: GoalChanged | None = None
        self.ending: TurnEnded | None = None
        self.failure: TurnEnded | None = None
        self.refusal: HealRefused | None = None
        self.usage = Usage()
        self.heals: list[Healed] = []
        self.log: Feed | None = None
        self._reply: AssistantMessage | None = None
        self._feed = feed
        self._deltas = deltas
        self._streamed: set[str | None] = set()
        self._message_id: str | None = None
        self._position: int | None = None
        self._prelude: list[tuple[Notification, Event]] = []

    @property
    def is_queued(self) -> bool:
        """Whether the prompt waits in the agent's inbox."""
        return self._message_id is not None and not (self.claimed or self.discarded)

    @property
    def is_broken_off(self) -> bool:
        return self.error is not None or self.discarded

    def expect(self, message_id: str) -> None:
        self._message_id, self._position = message_id, None
        self.claimed = self.rested = False
        self.ending = None

    def fail(self, error: Exception) -> None:
        """The first error wins."""
        if self.error is None:
            self.error = error

    def keep(self, burst: Burst) -> None:
        """Add notifications that have no bearing on the result."""
        if not self.claimed:
            return
        self.record.add(burst)
        feed, log = self._feed, self.log
        for notification in burst if feed or log else ():
            if notification.type != DELTA:
                if log is not None:
                    log.put(notification, counted=False)
                if feed is not None:
                    feed.put(notification, counted=False)
            elif feed is not None and self._wants_deltas(notification.session_id):
                self._streamed.add(notification.session_id)
                feed.put(notification)

    def add(self, notification: Notification, event: Event, root_was_running: bool) -> None:
        if self.claimed:
            self._credit(notification, event)
        elif event.session_id == self.root and self._message_id is not None:
            self._require_readable(event, _NEEDED_TO_START)
            self._await_claim(notification, event, root_was_running)

    def _await_claim(self, notification: Notification, event: Event, running: bool) -> None:
        if self._position is None:
            if isinstance(event, InboxChanged) and self._message_id in event.inserted:
                self._position = event.start + event.inserted.index(self._message_id)
                self._prelude = [(notification, event)]
                if self._position == 0 and not running:
                    self._claim()
            return
        match event:
            case StatusChanged(status="running") | TurnStarted():
                self._prelude.append((notification, event))
            case StatusChanged(status="idle"):
                self.rested = True
            case TurnEnded():
                del self._prelude[1:]
                self.ending = event
            case InboxChanged(target="next-turn") if event.start <= self._position:
                if self._position >= event.start + event.removed:
                    self._position += len(event.inserted) - event.removed
                elif event.discarded:
                    self.discarded = True
                else:
                    self._prelude.append((notification, event))
                    self._claim()

    def _claim(self) -> None:
        self.claimed, self.rested, self.ending = True, False, None
        for notification, event in self._prelude:
            self._credit(notification, event)
        self._prelude = []

    def _credit(self, notification: Notification, event: Event) -> None:
        if isinstance(event, AssistantMessage):
            self._stand_in_for_deltas(event)
        self.keep(Burst.of(notification))
        if isinstance(event, AssistantMessage | Compacted):
            self.usage += event.usage
        elif isinstance(event, Healed):
            self.heals.append(event)
        if event.session_id != self.root:
            return
        match event:
            case AssistantMessage():
                self.text, self.refusal, self._reply = event.text, None, event
                self.replies += 1
            case TurnStarted():
                self.ending = None
            case TurnEnded(reason="max-tokens") if self._reply and _is_whole(self._reply):
                self.ending = replace(event, reason="completed")
            case TurnEnded():
                self.ending = event
                # A later turn may be blocked for being stale, and the goal then goes on.
                if event.reason not in GOOD_ENDINGS and event.reason != "blocked":
                    self.failure = self.failure or event
            case StatusChanged(status="idle"):
                self.rested = True
            case GoalChanged(operation="block") if self.ending is not None:
                # Between turns, so it was the runtime, and the model has not explained it.
                self.abandoned_goal = event
            case HealRefused():
                self.refusal = event
            case _:
                self._require_readable(event, _NEEDED_TO_END)

    def _wants_deltas(self, session_id: str | None) -> bool:
        return self._deltas == "tree" or (self._deltas == "root" and session_id == self.root)

    def _stand_in_for_deltas(self, message: AssistantMessage) -> None:
        """The stock protocol has no live text, but the deltas must still join to the answer."""
        session_id = message.session_id
        if session_id not in self._streamed and self._wants_deltas(session_id):
            for kind, text in (("reasoning", message.reasoning), ("text", message.text)):
                if text:
                    chunk = {"type": f"{kind}-delta", "text": text}
                    self.keep(Burst.of(local_event(session_id, DELTA, {"chunk": chunk})))
        self._streamed.discard(session_id)

    def _require_readable(self, event: Event, needed: tuple[str, ...]) -> None:
        if isinstance(event, UnknownEvent) and event.type in needed:
            self.fail(ProtocolError(f"the runtime sent a {event.type} that we cannot read"))


def _is_whole(reply: AssistantMessage) -> bool:
    """A turn ends as `max-tokens` if any reply was cut, even one that a steer made good."""
    with suppress(ProtocolError):
        match read_data(reply.frame, payloads.Attempt).stream[-1:]:
            case [payloads.Streamed(payloads.Chunk(reason=payloads.Reason(kind=kind)))]:
                return bool(kind != "max-tokens")
    return False
