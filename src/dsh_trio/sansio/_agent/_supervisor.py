"""Which runtime does a piece of work, and when: turns on a session, restarts and repeats."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..._errors import TransportClosedError
from .._agenda import Agenda, Pending, Steps
from ._life import Life
from ._orders import Job
from ._tree import Tree
from ._turn import Turn

T = TypeVar("T")


class Supervisor:
    def __init__(self, agenda: Agenda, new_life: Callable[[], Life]) -> None:
        self.agenda = agenda
        self.life: Life | None = None
        self.users: Counter[str] = Counter()
        self.load = 0
        self._new_life = new_life
        self._queues: dict[str, OrderedDict[Turn, None]] = {}
        self._is_closed = False

    @property
    def serving(self) -> Life | None:
        life = self.life
        return life if life and life.started.done and not life.over.done else None

    def runtime(self) -> Steps[Life]:
        """A runtime that takes new work, started if need be."""
        while not self._is_closed:
            if self.life is None or self.life.over.done:
                self.life = self._new_life()
            life, is_new = self.life, not self.life.started.done
            yield from life.started
            if is_new or life.link.usable:
                return life
            yield from life.over
        raise TransportClosedError("the harness is closed")

    def attempt(
        self,
        session_id: str,
        work: Callable[[Tree], Steps[T]],
        is_safe_to_repeat: Callable[[], bool] = lambda: True,
    ) -> Steps[T]:
        """Do `work`, and once more on a new runtime if this one turns out to be dead.

        Only once, as the work itself may be what kills a runtime.
        """
        with self._using(session_id):
            life = yield from self.runtime()
            try:
                with life.forest.using(session_id) as tree:
                    return (yield from work(tree))
            except TransportClosedError:
                if not is_safe_to_repeat():
                    raise
            life = yield from self.runtime()
            with life.forest.using(session_id) as tree:
                return (yield from work(tree))

    @contextmanager
    def turn(self, session_id: str, caller: Job | None) -> Iterator[Pending[None]]:
        """A place in the session's queue. Wait for what this gives."""
        queue = self._queues.setdefault(session_id, OrderedDict())
        turn = Turn(self.agenda, public=False)
        turn.session, turn.caller = (self.agenda, session_id), caller
        queue[turn] = None
        try:
            turn.refuse_deadlock()
            next(iter(queue)).settle()
            with self._using(session_id):
                yield turn
        finally:
            del queue[turn]
            turn.forget()
            if queue:
                next(iter(queue)).settle()
            else:
                del self._queues[session_id]

    def close(self) -> Steps[None]:
        self._is_closed = True
        if life := self.life:
            life.close()
            yield from life.over
            if life.save_error:
                raise life.save_error

    @contextmanager
    def _using(self, session_id: str) -> Iterator[None]:
        self.users[session_id] += 1
        self.load += 1
        try:
            yield
        finally:
            self.load -= 1
            self.users[session_id] -= 1
            if not self.users[session_id]:
                del self.users[session_id]
