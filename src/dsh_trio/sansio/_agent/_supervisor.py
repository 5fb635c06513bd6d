"""Which runtime does a piece of work, and when: turns on a session, restarts and repeats."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..._errors import TransportClosedError
from .._agenda import Agenda, Pending, Steps
from ._life import Life
from ._orders import Job
from ._tree import Tree


class Turn(Pending[None]):
    """A place in a session's queue. `caller` is the tool or hook that waits for it, if one does."""

    def __init__(self, agenda: Agenda, session_id: str, caller: Job | None) -> None:
        super().__init__(agenda, public=False)
        # An id alone does not name a session, as another engine may use it too.
        self.session = agenda, session_id
        self._caller = caller

    def refuse_deadlock(self) -> None:
        """Note which sessions now wait for this one, and raise if it waits for one of them."""
        waiting = {(job.agenda, job.root_id) for job in self._callers() if not job.done}
        ahead, seen = [self.session], set()
        while waiting and ahead:
            if (session := ahead.pop()) in waiting:
                raise RuntimeError(
                    f"session {self.session[1]!r} is waiting for this tool or hook, which "
                    "therefore cannot wait for it in turn; use another session"
                )
            if session not in seen:
                seen.add(session)
                agenda, session_id = session
                waits = agenda.waits.get(session_id, {})
                ahead += [turn.session for turn, job in waits.items() if not job.done]
        for job in self._callers():
            job.agenda.waits.setdefault(job.root_id, {})[self] = job

    def forget(self) -> None:
        for job in self._callers():
            waits = job.agenda.waits.get(job.root_id, {})
            if waits.pop(self, None) and not waits:
                del job.agenda.waits[job.root_id]

    def _callers(self) -> Iterator[Job]:
        job = self._caller
        while job:
            yield job
            job = job.caller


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

    def attempt[T](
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
        turn = Turn(self.agenda, session_id, caller)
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
