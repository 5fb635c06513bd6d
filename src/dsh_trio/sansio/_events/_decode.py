"""From a notification's frame to its typed event."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from ..._errors import ProtocolError
from .._json import Frame, decoder_for, dumps, loads
from . import _types as events
from . import payloads as wire
from ._types import Event, Usage

DELTA = "assistant/chunk"
Reader = Callable[[Frame, Raw], Event]
NOT_FOUND = Raw()


class Notification(Struct, frozen=True, gc=False):
    """A notification, read just far enough to route it."""

    method: str
    session_id: str | None
    type: str
    """A session event's type; for other notifications, the method."""
    frame: Frame
    raw_data: Raw = NOT_FOUND
    """Where a session event's `data` is in the frame, if the parser came across it."""

    @property
    def params(self) -> Any:
        return self.decode().params

    def decode(self) -> Event:
        """The typed event. Never raises: what it cannot read is an UnknownEvent."""
        return reader_of(self.session_id, self.type)(self.frame, self.raw_data)


def local_event(session_id: str | None, type: str, data: dict[str, Any]) -> Notification:
    """An event of our own, in the shape of the runtime's."""
    params = {"sessionId": session_id, "event": {"type": type, "data": data}}
    frame = dumps({"jsonrpc": "2.0", "method": "trio/event", "params": params})
    return Notification("trio/event", session_id, type, frame)


def _text(blocks: Iterable[wire.Block], kind: str = "text") -> str:
    return "".join([block.text for block in blocks if block.type == kind])


def _cause(failure: wire.Failure | None) -> tuple[str | None, str | None]:
    return (failure.code, failure.message) if failure else (None, None)


def _delta(data: wire.Streamed) -> Event:
    match data.chunk:
        case wire.Chunk(type="text-delta", text=str(text)):
            return events.TextDelta(text)
        case wire.Chunk(type="reasoning-delta", text=str(text)):
            return events.ReasoningDelta(text)
        case wire.Chunk(type="tool-call-delta") as chunk:
            return events.ToolCallDelta(chunk.id, chunk.name, chunk.arguments_delta)
        case wire.Chunk(reason=wire.Reason(kind="error" | "aborted", failure=failure)):
            return events.AttemptDiscarded(*_cause(failure))
    return events.UnknownEvent()


def _attempt(data: wire.Attempt) -> Event:
    last = data.stream[-1].chunk if data.stream else None
    failure = last.reason.failure if last and last.reason else None
    return events.AttemptDiscarded(*_cause(failure))


def _retry(data: wire.Retry) -> Event:
    failure = data.failure
    return events.Retry(data.retry, data.delay_ms / 1000, failure.code, failure.message)


def _user_message(data: wire.Message) -> Event:
    source = data.source.kind if data.source else "user"
    return events.UserMessage(_text(data.content), source)


def _assistant_message(data: wire.Committed) -> Event:
    blocks, usage = data.message.content, data.usage or Usage()
    text, reasoning = _text(blocks), _text(blocks, "reasoning")
    return events.AssistantMessage(text, reasoning, usage, data.interrupted)


def _request_ended(data: wire.Spending) -> Event:
    usage = data.usage or Usage()
    return events.RequestEnded(data.provider, data.model, usage, data.seconds)


def _tool_result(data: wire.Committed) -> Event:
    message = data.message
    result = next((block for block in message.content if block.type == "tool-result"), message)
    call_id = message.source.call_id if message.source else ""
    return events.ToolResult(call_id, _text(result.content), result.is_error)


def _turn_ended(data: wire.TurnEnd) -> Event:
    return events.TurnEnded(data.reason.kind, *_cause(data.reason.error))


def _inbox_changed(data: wire.Splice) -> Event:
    ids = tuple([message.id for message in data.inserted])
    discarded = data.outcome == "canceled"
    return events.InboxChanged(data.target, data.start, data.removed_count, ids, discarded)


def _subagent_finished(params: wire.Subagent) -> Event:
    text = _text(params.last_assistant_message)
    return events.SubagentFinished(params.parent_session_id, params.status, text)


_Builder = tuple[Any, Callable[[Any], Event]]

EVENT_TYPES: dict[str, _Builder] = {
    DELTA: (wire.Streamed, _delta),
    "assistant/attempt": (wire.Attempt, _attempt),
    "assistant/message": (wire.Committed, _assistant_message),
    "user/message": (wire.Message, _user_message),
    "llm/retry": (wire.Retry, _retry),
    "tool/call": (wire.ToolCall, lambda d: events.ToolCall(d.call_id, d.name, d.arguments)),
    "tool/result": (wire.Committed, _tool_result),
    "approval/asked": (
        wire.Question,
        lambda d: events.ApprovalAsked(d.id, d.tool_name, d.call_id, d.reason),
    ),
    "approval/decided": (wire.Decision, lambda d: events.ApprovalDecided(d.id, d.outcome)),
    "step/start": (wire.Step, lambda d: events.StepStarted(d.turn, d.step)),
    "step/end": (wire.Step, lambda d: events.StepEnded(d.turn, d.step)),
    "turn/start": (wire.TurnStart, lambda d: events.TurnStarted(d.turn)),
    "turn/end": (wire.TurnEnd, _turn_ended),
    "agent/inbox/spliced": (wire.Splice, _inbox_changed),
    "goal/change": (wire.GoalChange, lambda d: events.GoalChanged(d.operation)),
    "compaction/summary": (wire.Summary, lambda d: events.Compacted(d.usage or Usage())),
    "trio/request": (wire.Spending, _request_ended),
    "trio/healed": (wire.Heal, lambda d: events.Healed(d.provider, d.model, d.evidence, d.repairs)),
    "trio/heal-refused": (
        wire.Heal,
        lambda d: events.HealRefused(d.provider, d.model, d.advice, d.code),
    ),
}
METHODS: dict[str, _Builder] = {
    "session.status": (wire.Status, lambda p: events.StatusChanged(p.status)),
    "subagent.started": (wire.Subagent, lambda p: events.SubagentStarted(p.parent_session_id)),
    "subagent.finished": (wire.Subagent, _subagent_finished),
}


def _read_params(frame: Frame, payload: Any) -> Any:
    return loads(loads(frame, wire.Framed).params, payload)


def _event_in(frame: Frame) -> Any:
    return _read_params(frame, wire.SessionEvent).event


def read_data(frame: Frame, payload: Any) -> Any:
    """A session event's `data`. Raises ProtocolError if it has another shape."""
    return loads(_event_in(frame).data, payload)


def reader_of(session_id: str | None, type: str) -> Reader:
    """What decodes one session's frames of one type. It never raises."""

    def unknown(frame: Frame, _: Raw) -> Event:
        return events.UnknownEvent(session_id=session_id, type=type, frame=frame)

    if (builder := EVENT_TYPES.get(type) or METHODS.get(type)) is None:
        return unknown
    shape, build = builder
    decode = decoder_for(shape).decode

    def read(frame: Frame, data: Raw) -> Event:
        try:
            payload = decode(data)
        except ValueError, RecursionError:
            try:  # This way repairs what it can.
                payload = (_read_params if type in METHODS else read_data)(frame, shape)
            except ProtocolError:
                return unknown(frame, data)
        return replace(build(payload), session_id=session_id, type=type, frame=frame)

    if type == "tool/result":
        return lambda frame, data: _unless_shortened(read(frame, data))
    return read


def _unless_shortened(result: Event) -> Event:
    frame = result.frame
    if type(result) is events.ToolResult and b'"replace"' in frame:
        with suppress(ProtocolError):
            if isinstance(_event_in(frame).surface_op, dict):
                origin: Any = {"session_id": result.session_id, "type": result.type, "frame": frame}
                return events.ToolResultShortened(result.call_id, result.text, **origin)
    return result


class ToolNames:
    """A result's frame does not name its tool, so whoever reads events in order remembers it."""

    def __init__(self) -> None:
        self._open_calls: defaultdict[str | None, dict[str, str]] = defaultdict(dict)

    def add_to(self, event: Event) -> Event:
        if type(event) is events.ToolCall:
            self._open_calls[event.session_id][event.call_id] = event.name
        elif type(event) is events.ToolResult:
            calls = self._open_calls[event.session_id]
            event = replace(event, name=calls.pop(event.call_id, ""))
            if not calls:
                del self._open_calls[event.session_id]
        return event
