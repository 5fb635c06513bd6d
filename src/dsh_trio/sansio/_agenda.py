"""How the core waits with no event loop.

Work that takes several round trips is a generator, which yields the signals that it waits for.
The agenda resumes it, and collects the events that the driver must act on.
"""

import math
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

type Steps[T] = Generator[tuple[Signal, ...], None, T]

# A time limit runs out in ticks, each counted from when the last was seen. A loop that was
# blocked thus loses one tick, and gets to read what is waiting before the limit counts.
_TICKS = 8


class Ready(Struct, frozen=True):
    """`subject`, which is a Pending or a Feed, has something new. Wake whoever waits for it."""

    subject: Signal


class Signal:
    """Wakes the tasks that wait for it, and the driver too if it is `public`."""

    def __init__(self, agenda: Agenda, *, public: bool = True) -> None:
        self.agenda = agenda
        self._public = public
        self._waiters: dict[Task[Any], None] = {}

    def ring(self) -> None:
        self.agenda.ready.extend(self._waiters)
        self._waiters.clear()
        if self._public:
            self.agenda.events.append(Ready(self))


class Pending[T](Signal):
    """A result that is not there yet. A `Ready` event says when it is."""

    done: bool = False
    """Whether it has its value or its error."""
    error: Exception | None = None
    """Why it failed, if it has."""

    def result(self) -> T:
        """Return the value or raise the error."""
        if not self.done:
            raise RuntimeError("the result is not there yet")
        if self.error is not None:
            raise self.error
        return self._value

    def fail(self, error: Exception) -> None:
        """Give it up, unless it is done already."""
        self.settle(error=error)

    def settle(self, value: Any = None, error: Exception | None = None) -> None:
        if not self.done:
            self._value: T = value
            self.done, self.error = True, error
            self.agenda.limits.pop(self, None)
            self.ring()

    def __iter__(self) -> Steps[T]:
        while not self.done:
            yield (self,)
        return self.result()


class Task[T](Pending[T]):
    """Runs `steps` up to their first wait at once, and settles with their outcome."""

    def __init__(self, agenda: Agenda, steps: Steps[T], *, public: bool = True) -> None:
        super().__init__(agenda, public=public)
        self._steps = steps
        self._awaited: tuple[Signal, ...] = ()
        self._interruption: Exception | None = None
        self.resume()

    def fail(self, error: Exception) -> None:
        if not self.done and self._interruption is None:
            self._interruption = error
            self.agenda.ready.append(self)

    def resume(self) -> None:
        for signal in self._awaited:
            signal._waiters.pop(self, None)
        error, self._interruption = self._interruption, None
        try:
            self._awaited = next(self._steps) if error is None else self._steps.throw(error)
        except StopIteration as stop:
            self.settle(stop.value)
        except Exception as failure:
            self.settle(error=failure)
        else:
            for signal in self._awaited:
                signal._waiters[self] = None
            if not self._awaited:  # It only lets the others go first.
                self.agenda.ready.append(self)


class Chore(Task[None]):
    """A task whose outcome nobody reads. If it fails, that is a bug, which the driver gets."""

    def __init__(self, agenda: Agenda, steps: Steps[None]) -> None:
        super().__init__(agenda, steps, public=False)

    def settle(self, value: Any = None, error: Exception | None = None) -> None:
        super().settle(value, error)
        self.result()


@dataclass
class _Limit:
    tick: float
    error: Exception
    ticks_left: int = _TICKS
    due: float = math.inf
    was_late: bool = False


class Agenda:
    def __init__(self) -> None:
        self.events: list[Any] = []
        self.ready: deque[Task[Any]] = deque()
        self.limits: dict[Pending[Any], _Limit] = {}
        self.waits: dict[str, dict[Any, Any]] = {}
        """By session: the turns that its calls wait for, here or on another engine."""
        self.now = 0.0
        self.next_tick = math.inf
        self._new_limits: list[_Limit] = []
        self._is_running = False

    def limit(self, pending: Pending[Any], seconds: float, error: Exception) -> None:
        """Fail `pending` with `error` unless it is done in time."""
        if seconds < math.inf and not pending.done:
            self.limits[pending] = _Limit(seconds / _TICKS, error)
            self._new_limits.append(self.limits[pending])

    def run(self) -> None:
        if self._is_running:  # A task has closed the connection.
            return
        self._is_running = True
        try:
            while self.ready:
                if not (task := self.ready.popleft()).done:
                    task.resume()
        finally:
            self._is_running = False

    def advance(self, now: float) -> None:
        self.now = now
        self.run()
        if now >= self.next_tick:
            for pending, limit in list(self.limits.items()):
                if now >= limit.due:
                    self._tick(pending, limit, now)
            self.next_tick = min((limit.due for limit in self.limits.values()), default=math.inf)
            self.run()
        while self._new_limits:
            limit = self._new_limits.pop()
            limit.due = now + limit.tick
            self.next_tick = min(self.next_tick, limit.due)

    def _tick(self, pending: Pending[Any], limit: _Limit, now: float) -> None:
        is_late = now > limit.due + limit.tick
        # A late tick is forgiven, but not two in a row, or a busy loop would never time out.
        if not is_late or limit.was_late:
            limit.ticks_left -= 1
        limit.due, limit.was_late = now + limit.tick, is_late
        if not limit.ticks_left:
            del self.limits[pending]
            pending.fail(limit.error)


class Machine:
    """What an Engine and a Dispatcher ask of their driver after each call that it makes."""

    def __init__(self, agenda: Agenda) -> None:
        self.agenda = agenda

    def handle_time(self, now: float) -> None:
        """Tell the time, in seconds on any monotonic clock."""
        self.agenda.advance(now)

    def events_received(self) -> list[Any]:
        """Take what the driver must act on, oldest first."""
        self.agenda.run()
        events, self.agenda.events = self.agenda.events, []
        return events

    def next_deadline(self) -> float | None:
        """When to call `handle_time` if nothing else happens before."""
        return self.agenda.next_tick if self.agenda.limits else None
