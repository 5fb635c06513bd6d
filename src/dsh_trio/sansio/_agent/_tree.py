"""One session with its descendants, in one runtime: opening, prompting, waiting and stopping.

What changes the tree's state in the runtime is a task of its own, which goes on to the end even if
the run that asked for it is cancelled.
"""

import math
from collections.abc import Callable
from typing import Any

from ..._errors import (
    HarnessError,
    JsonRpcError,
    ProtocolError,
    RequestTimeoutError,
    SessionNotFoundError,
    TransportClosedError,
    UnsupportedError,
)
from .._agenda import Signal, Steps, Task
from .._events import WATCHED, Burst, payloads
from .._wire import is_unknown_method
from ._activity import Activity
from ._admission import Stored
from ._interval import Interval
from ._link import Link
from ._mandate import Dropped, Mandate
from ._orders import Notice
from ._result import Failure

_MAY_LEAVE_IT_STUCK = ("session.status", "subagent.finished", "job/settled")


class Receipt(payloads.Payload):
    message_id: str


class Ended(payloads.Payload):
    live: frozenset[int] = frozenset()


class Tree:
    def __init__(self, root: str, link: Link, on_unused: Callable[[Tree], None]) -> None:
        self.root = root
        self.link = link
        self.activity = Activity(root)
        self.changed = Signal(link.agenda, public=False)
        self.is_open = False
        self.is_blank = False
        """Whether its one user has just created it, and nobody else has come since."""
        self.is_unsure = False
        """Whether we may have missed news, so that `activity` cannot be trusted."""
        self.interval: Interval | None = None
        """That of the run at work."""
        self.mandates: dict[int, Mandate] = {}
        self.calls: dict[int, Task[None]] = {}
        self.users = 0
        """How many runs and calls are inside `Forest.using`."""
        self.tasks = 0
        """How many tasks from `spawn` have yet to end."""
        self.stops = self.steers = 0
        """How many requests of each kind await their reply."""
        self._on_unused = on_unused
        self._opening: Task[bool] | None = None
        self._probe: Task[None] | None = None
        self._may_be_stuck = False
        self._held_events: list[Burst] | None = None

    @property
    def at_rest(self) -> bool:
        return not (self.activity.running or self.activity.expects_more or self.is_in_flux)

    @property
    def is_in_flux(self) -> bool:
        return bool(self._held_events is not None or self.stops or self.steers)

    def ask(
        self, method: str, shape: Any = Any, timeout: float | None = None, **params: Any
    ) -> Steps[Any]:
        return self.link.ask(method, {"sessionId": self.root, **params}, shape, timeout)

    def spawn[T](self, steps: Steps[T]) -> Task[T]:
        def holding_the_tree() -> Steps[T]:
            self.tasks += 1
            try:
                return (yield from steps)
            except RequestTimeoutError, ProtocolError:
                # The runtime may have done it all the same. Only the bridge can then stop it.
                self.is_unsure |= self.link.launch.bridge
                raise
            finally:
                self.tasks -= 1
                self.changed.ring()
                self._on_unused(self)

        return Task(self.link.agenda, holding_the_tree(), public=False)

    def until(self, condition: Callable[[], object], *also: Signal) -> Steps[None]:
        while not condition():
            if self.link.error:
                raise self.link.error
            if self._may_be_stuck and self.activity.expects_more and not self.activity.running:
                self._start_probe()
            yield self.changed, self.link.changed, *also

    def open(self) -> Steps[bool]:
        """Resume the session if it is stored, and tell whether it exists."""
        if self.is_open:
            return True
        if self._opening is None or self._opening.done:
            self._opening = self.spawn(self._resume())
        return (yield from self._opening)

    def create(self, method: str, shape: Any = Any, **params: Any) -> Task[Any]:
        """A request that makes the session if there is none."""

        def steps() -> Steps[Any]:
            reply = yield from self.ask(method, shape, **params)
            self.is_open = True
            if isinstance(reply, Stored) and reply.created:
                self.is_blank = self.users == 1
            return reply

        return self.spawn(steps())

    def begin(self, *, settled: bool = True, **params: Any) -> Steps[Stored]:
        """Wait for earlier work, which would otherwise supply the next run's answer."""

        def is_clear() -> bool:
            return self.at_rest if settled else not self.is_in_flux

        if not self.link.launch.bridge:
            yield from self.until(lambda: is_clear() or self.is_unsure)
            if self.is_unsure:  # Only a new runtime is sure to be rid of it.
                self.link.has_abandoned_work = True
                raise TransportClosedError("the runtime lost track of the session's earlier work")
            return Stored()
        while True:
            if self.is_unsure:
                yield from self.stop()
            # From its reply on, the notices of earlier runs' jobs are held back. That reply also
            # shows that the runtime lives, before a prompt is at stake.
            stored: Stored = yield from self.create("trio/run/begin", Stored, **params)
            if is_clear() and not self.is_unsure:
                return stored
            yield from self.until(lambda: is_clear() or self.is_unsure)

    def authorize(self, mandate: Mandate) -> None:
        if self.link.launch.bridge:
            self.mandates[mandate.id] = self.link.mandates[mandate.id] = mandate

    def prompt(self, interval: Interval, **params: Any) -> Task[None]:
        """If it fails, `interval` has the error. If it is done at once, nothing was sent."""

        def steps() -> Steps[None]:
            # The receipt comes before the reply that names it, so hold events until then.
            held = self._held_events = []
            try:
                receipt = yield from self.ask("session/prompt", Receipt, **params)
                self.is_open = True
                interval.expect(receipt.message_id)
            except (HarnessError, ValueError) as error:
                if isinstance(error, JsonRpcError) and error.message.endswith("already exists"):
                    error = UnsupportedError(
                        f"{error}, and this runtime resumes only with the bridge"
                    )
                elif isinstance(error, RequestTimeoutError | ProtocolError):  # It may still run.
                    self.activity.running = self.is_unsure = True
                interval.fail(error)
            self._held_events = None
            for burst in held:
                self.observe(burst)
                yield ()  # The run may be over with any one of them.

        return self.spawn(steps())

    def save(self, *, release: bool = False) -> Task[None]:
        """Have the bridge save the session. With `release`, it also stops and frees the tree."""
        return self.spawn(self._end(cancel=False, release=release, timeout=None))

    def stop(self, *, cancel: bool = True, release: bool = False) -> Task[None]:
        """Cancel, then save. It never fails: a runtime that does not confirm in time is ended."""
        link = self.link

        def steps() -> Steps[None]:
            calls = list(self.calls.values()) if cancel or release else []
            doubt = "it cannot stop an agent" if cancel and "cancel" in link.hello.missing else ""
            try:
                yield from self._end(cancel, release, link.timeouts.grace)
            except JsonRpcError:
                pass  # It comes from saving, after the agent was stopped.
            except HarnessError as cause:
                doubt = f"it did not confirm a cancel ({cause})"
            if doubt and not link.error:
                link.close(TransportClosedError(f"the runtime was stopped because {doubt}"))
            for call in calls:  # One may have a subagent to stop.
                yield from call

        return self.spawn(steps())

    def abort(self, error: Exception, what: str) -> None:
        """A call into Python failed: stop the agent, and fail the run at work."""
        if self.interval:
            self.interval.fail(error)
            self.changed.ring()
        else:
            notice = Notice(f"{what} failed, so session {self.root!r} was stopped", error)
            self.link.agenda.events.append(notice)
        self.stop()

    def lose_frame(self, error: Exception) -> bool:
        self.activity.running = True  # The lost frame may have said so.
        self._lose_track(error)
        return self.users > 0

    def observe(self, burst: Burst) -> bool:
        if self._held_events is not None:
            self._held_events.append(burst)
        elif burst.types[0] in WATCHED:
            notification = burst[0]
            event, was_running = notification.decode(), self.activity.running
            self.activity.track(event, self.link.has_wait)
            self._may_be_stuck |= event.type in _MAY_LEAVE_IT_STUCK
            if self.interval:
                self.interval.add(notification, event, was_running)
            self.changed.ring()
        elif self.interval:
            self.interval.keep(burst)
        return self.users + self.tasks > 0

    def _resume(self) -> Steps[bool]:
        try:
            yield from self.ask(
                "trio/session/resume" if self.link.launch.bridge else "session/resume"
            )
        except SessionNotFoundError:
            return False
        except JsonRpcError as error:
            if is_unknown_method(error):
                self.link.can_resume = False
                return False
            if "already open or opening" not in error.message:
                raise
        self.is_open = True
        return True

    def _end(self, cancel: bool, release: bool, timeout: float | None) -> Steps[None]:
        stops, activity = cancel or release, self.activity
        ended = [id for id, mandate in self.mandates.items() if mandate.run is None]
        self.is_open &= not release
        self.stops += stops
        for call in self.calls.values() if stops else ():
            call.fail(Dropped())
        try:
            flags = {"cancel": cancel, "release": release, "external": sorted(activity.external)}
            reply = yield from self.ask("trio/run/end", Ended, timeout, **flags)
        finally:
            self.stops -= stops
            self.is_open &= not release
            if stops:
                activity.expect_nothing()
                activity.running &= not (release or self.is_unsure)
                self.is_unsure = False
                self.changed.ring()
        for id in set(ended) - reply.live:
            self.mandates.pop(id, None)
            self.link.mandates.pop(id, None)

    def _lose_track(self, error: Exception) -> None:
        self.is_unsure = True
        if self.interval:
            self.interval.fail(error)
        self.changed.ring()

    def _start_probe(self) -> None:
        if self._probe is None or self._probe.done:
            self._may_be_stuck = False
            self._probe = Task(self.link.agenda, self._ask_if_stuck(), public=False)

    def _ask_if_stuck(self) -> Steps[None]:
        """The root is idle but we expect more. In some cases no notification would come."""
        activity, link = self.activity, self.link
        asks_wait = bool(activity.working or activity.external) and link.has_wait
        try:
            if asks_wait:
                # A parked or external subagent never reports that it has finished.
                yield from self.ask("session/wait", timeout=math.inf)
                activity.working, activity.external = set(), set()
            elif activity.goal_armed and link.launch.bridge:
                # A goal that cannot be saved is dropped in silence.
                yield from self.ask("trio/session/flush")
        except HarnessError as error:
            if is_unknown_method(error):
                link.has_wait, activity.external = False, set()
            elif isinstance(error, JsonRpcError):
                self._lose_track(Failure("NO_TURN_END" if asks_wait else "NOT_SAVED", str(error)))
            else:
                self._lose_track(error)
        self._may_be_stuck |= asks_wait
        self.changed.ring()
