"""One session with its descendants: whether it is open, whether it works, whose turn it is."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ..._errors import JsonRpcError, ProtocolError, SessionNotFoundError
from .._events import (
    Event,
    GoalChanged,
    Notification,
    StatusChanged,
    SubagentStarted,
    TurnEnded,
    UnknownEvent,
    read_data,
)
from .._events import payloads as wire
from .._pending import Pending
from .._wire import Limit, is_unknown_method
from ._interval import WATCHED, Interval
from ._peer import Peer
from ._phase import Phase
from ._run import Run
from ._tools import Tool

T = TypeVar("T")


class Receipt(wire.Payload):
    message_id: str


class Tree:
    def __init__(self, root: str, peer: Peer, on_unused: Callable[[Tree], None]) -> None:
        self.root = root
        self.peer = peer
        self.tools: dict[str, Tool] = {}
        self.active: Run | None = None
        self.running = False
        self.is_open = False
        self.can_resume = True
        self._on_unused = on_unused
        self._opening: Pending[bool] | None = None
        self._queue: deque[tuple[Callable[[], object], Pending[Any]]] = deque()
        self._busy = self._advancing = False
        self._held: list[Notification] | None = None
        self._working: set[str] = set()
        self._external: set[str] = set()
        self._workflows: set[str] = set()
        self._goal_armed = False
        self._quiet: Pending[None] = Pending.of(None)
        self._asking = False
        self._users = 0

    @property
    def at_rest(self) -> bool:
        return not (self.running or self.holding or self._has_more_to_do)

    @property
    def holding(self) -> bool:
        return self._held is not None

    def request(
        self, method: str, *, shape: Any = Any, limit: Limit = "reply", **params: Any
    ) -> Pending[Any]:
        return self.peer.request(method, {"sessionId": self.root, **params}, shape, limit)

    def keep_for(self, start: Callable[[], Pending[T]]) -> Pending[T]:
        """Start work that takes no turn, and keep this tree from retiring until it is done."""

        def done() -> None:
            self._users -= 1
            self._retire_if_unused()

        self._users += 1
        work = start()
        work.add_done_callback(done)
        return work

    def enqueue(self, start: Callable[[], object], outcome: Pending[Any]) -> None:
        """Call `start` when all that is ahead has ended, unless `outcome` has settled by then."""
        self._queue.append((start, outcome))
        self._advance()

    def enqueue_run(self, run: Run) -> None:
        def start() -> None:
            self.active = run
            run.take_turn()

        self.enqueue(start, run)

    def quiet(self) -> Pending[None]:
        """Resolves once no subagent, workflow or goal will wake the root again."""
        if self._has_more_to_do:
            self._quiet = Pending()
            self._ask_if_stuck()
        return self._quiet

    def open(self) -> Pending[bool]:
        """Resume the session if it is stored, and tell whether it exists."""
        if self.is_open:
            return Pending.of(True)
        if self._opening is None or self._opening.done:
            method = "trio/session/resume" if self.peer.bridged else "session/resume"
            self._opening = self.keep_for(
                lambda: self.request(method).then(self.opened, self._not_opened)
            )
        return self._opening

    def opened(self, _: object) -> bool:
        self.is_open = True
        return True

    def prompt(self, blocks: list[dict[str, str]], interval: Interval) -> Pending[None]:
        reply = self.request("session/prompt", shape=Receipt, contentBlocks=blocks)
        if reply.error is not None:
            return reply
        # The receipt comes before the reply that names it, so hold events until then.
        held = self._held = []
        sent: Pending[None] = Pending()

        def answered() -> None:
            self._held = None
            if reply.error is None:
                self.is_open = True
                interval.expect(reply.result().message_id)
            else:
                # Unless it was refused, the prompt may still run.
                self.running |= not isinstance(reply.error, JsonRpcError)
                sent.reject(reply.error)
            for notification in held:
                self.observe(notification)
            sent.resolve(None)

        reply.add_done_callback(answered)
        return sent

    def end(self, *, cancel: bool, release: bool, limit: Limit = "reply") -> Pending[Any]:
        """Have the bridge stop the tree if asked, save the session, and free it if asked."""
        reply = self.request(
            "trio/run/end",
            limit=limit,
            cancel=cancel,
            release=release,
            external=sorted(self._external),
        )
        self.is_open = self.is_open and not release

        def ended() -> None:
            if cancel or release:
                self._expect_nothing()
            if release:
                self.is_open = self.running = False

        reply.add_done_callback(ended)
        return reply

    def abort(self, error: Exception) -> None:
        """A call into Python failed: stop the agent, and fail the run that it works for."""
        if self.active and self.active.phase is Phase.WORKING:
            self.active.fail(error)
        elif not (self.active and self.active.stops_agent):
            stopped = self.end(cancel=True, release=False, limit="grace")
            stopped.when(lambda _: None, self.peer.stop_failed)

    def lose_frame(self, error: Exception) -> bool:
        self.running = True  # The lost frame may have said so.
        if run := self.active:
            run.fail_if_working(error)
        self._quiet.resolve(None)
        return run is not None

    def observe(self, notification: Notification) -> bool:
        run = self.active
        if self._held is not None:
            self._held.append(notification)
        elif notification.type in WATCHED:
            self._watch(notification)
        elif run is not None:
            run.interval.keep(notification)
        return run is not None or self._busy or self._is_opening

    def _retire_if_unused(self) -> None:
        if not (self.is_open or self._busy or self._queue or self._users):
            self._on_unused(self)

    @property
    def _is_opening(self) -> bool:
        return self._opening is not None and not self._opening.done

    @property
    def _has_more_to_do(self) -> bool:
        return bool(self._working or self._external or self._workflows or self._goal_armed)

    def _expect_nothing(self) -> None:
        self._working, self._external, self._workflows = set(), set(), set()
        self._goal_armed = False
        self._quiet.resolve(None)

    def _watch(self, notification: Notification) -> None:
        event, run, was_running = notification.decode(), self.active, self.running
        self._track(event)
        if run is not None:
            try:
                run.interval.add(notification, event, was_running)
            except ProtocolError as error:
                run.fail(error)
            run.check()
            if event.type in ("session.status", "subagent.finished", "job/settled"):
                self._ask_if_stuck()
        if self.at_rest:
            self._quiet.resolve(None)

    def _track(self, event: Event) -> None:
        session_id = event.session_id or ""
        is_root = session_id == self.root
        match event:
            case StatusChanged(status=status) if is_root:
                self.running = status != "idle"
            case SubagentStarted() | StatusChanged(status="running") if not is_root:
                self._working.add(session_id)
            case Event(type="subagent.finished"):
                self._working.discard(session_id)
            case GoalChanged(operation=operation) if is_root and operation != "edit":
                self._goal_armed = operation in ("create", "resume")
            case TurnEnded(reason="error" | "aborted" | "max-tokens") if is_root:
                self._goal_armed = False  # The runtime disarms it too, with no event.
            case UnknownEvent(type="subagent/catalog") if is_root and self.peer.has_wait:
                with suppress(ProtocolError):
                    entry = read_data(event.frame, wire.Catalog)
                    if entry.mode == "external":
                        self._external.add(entry.child_id)
            case UnknownEvent(type="job/registered" | "job/settled") if is_root:
                with suppress(ProtocolError):
                    self._track_job(event.type, read_data(event.frame, wire.Job))

    def _track_job(self, type: str, job: wire.Job) -> None:
        """A workflow is subagents at work, even between two of them. A shell job is not."""
        if type == "job/registered" and job.kind == "workflow":
            self._workflows.add(job.job_id)
        elif type == "job/settled" and job.job_id in self._workflows:
            self._workflows.remove(job.job_id)
            if self.peer.has_wait:
                self._working.add(job.job_id)  # Until the root has had its chance to wake.

    def _ask_if_stuck(self) -> None:
        """The root is idle but we expect more. In some cases no notification would come."""
        run = self.active
        if run is None or self.running or self._asking:
            return
        if self._quiet.done and not run.owns_calls_of(self.root):
            return
        if (self._working or self._external) and self.peer.has_wait:
            # A parked or external subagent never reports that it has finished.
            self._asking = True
            waited = self.request("session/wait", limit="none")
            waited.when(self._waited, lambda error: self._wait_failed(run, error))
        elif self._goal_armed and self.peer.bridged:
            # A goal that cannot be saved is dropped in silence.
            saved = self.request("trio/session/flush")
            saved.when(lambda _: None, lambda error: self._give_up(run, error, "NOT_SAVED"))

    def _waited(self, _: object) -> None:
        self._working.clear()
        self._external.clear()
        self._look_again()

    def _wait_failed(self, asker: Run, error: Exception) -> None:
        if is_unknown_method(error):
            self.peer.has_wait = False
            self._external.clear()
        else:
            # The agent failed and could not even record that, or the reply was lost.
            self._give_up(asker, error, "NO_TURN_END")
        self._look_again()

    def _give_up(self, asker: Run, error: Exception, code: str) -> None:
        asker.fail_if_working(error, code)
        self._quiet.resolve(None)

    def _look_again(self) -> None:
        self._asking = False
        if self.active:
            self.active.check()
        if self.at_rest:
            self._quiet.resolve(None)
        self._ask_if_stuck()

    def _not_opened(self, error: Exception) -> bool:
        self.can_resume = not is_unknown_method(error)
        if isinstance(error, SessionNotFoundError) or not self.can_resume:
            return False
        if isinstance(error, JsonRpcError) and "already open or opening" in error.message:
            return self.opened(None)
        raise error

    def _advance(self) -> None:
        # A loop, not recursion: a thousand queued runs all fail at once when the runtime dies.
        if self._advancing:
            return
        self._advancing = True
        while self._queue and not self._busy:
            start, outcome = self._queue.popleft()
            if outcome.done:
                continue
            self._busy = True
            outcome.add_done_callback(self._next_turn)
            start()
        self._advancing = False
        self._retire_if_unused()

    def _next_turn(self) -> None:
        self._busy, self.active = False, None
        self._advance()
