"""The fake's concurrency: generators that say what they wait for, stepped by its stream.

`connect` has no nursery to start tasks in. This needs none, leaves none behind, and makes
stopping an agent a single synchronous step.
"""

import math
import threading
from collections.abc import Callable, Generator
from typing import NamedTuple

import trio

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 1.0


class Wait(NamedTuple):
    ready: Callable[[], object] = lambda: False
    deadline: float = math.inf


type Work[T] = Generator[Wait, None, T]
PAUSE = Wait(deadline=-math.inf)


class Aborted(Exception):
    """Thrown into an agent's work to cancel it."""


class Failure(Exception):
    """Ends a turn, as the runtime's `{code, message}`."""

    def __init__(self, code: str, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.wire = {"code": code, "message": message}
        self.retry_after = retry_after


def sleep(seconds: float) -> Wait:
    return Wait(deadline=trio.current_time() + seconds)


def until_set(event: threading.Event) -> Work[None]:
    """A thread's event cannot wake Trio. Polls thin out, so that a mock clock can still leap."""
    start = trio.current_time()
    while not event.is_set():
        now = trio.current_time()
        yield Wait(event.is_set, now + min(max((now - start) / 50, _SHORTEST_POLL), _LONGEST_POLL))


class Scheduler:
    def __init__(self) -> None:
        self._waits: dict[Work[None], Wait] = {}

    @property
    def next_deadline(self) -> float:
        return min((wait.deadline for wait in self._waits.values()), default=math.inf)

    def resume(self, work: Work[None], error: Exception | None = None) -> None:
        """Run `work` up to its next wait."""
        try:
            self._waits[work] = work.throw(error) if error else next(work)
        except StopIteration:
            self._waits.pop(work, None)

    def step(self) -> bool:
        """Resume all that is ready, and tell whether anything was."""
        now, moved = trio.current_time(), False
        for work in list(self._waits):
            wait = self._waits.get(work)
            if wait and (wait.deadline <= now or wait.ready()):
                self.resume(work)
                moved = True
        return moved

    def close(self) -> None:
        while self._waits:
            work, _ = self._waits.popitem()
            work.close()
