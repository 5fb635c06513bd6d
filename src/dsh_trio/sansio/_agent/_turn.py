"""A place in a session's queue, and whether waiting there could ever end."""

from __future__ import annotations

from collections.abc import Iterator

from .._agenda import Agenda, Pending
from ._orders import Job

Session = tuple[Agenda, str]
"""An id alone is not enough, as another engine may use it too."""


class Turn(Pending[None]):
    session: Session
    caller: Job | None
    """The tool or hook that waits for this turn, if one does."""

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
                waits = session[0].waits.get(session[1], {})
                ahead += [turn.session for turn, job in waits.items() if not job.done]
        for job in self._callers():
            job.agenda.waits.setdefault(job.root_id, {})[self] = job

    def forget(self) -> None:
        for job in self._callers():
            waits = job.agenda.waits.get(job.root_id, {})
            if waits.pop(self, None) and not waits:
                del job.agenda.waits[job.root_id]

    def _callers(self) -> Iterator[Job]:
        job = self.caller
        while job:
            yield job
            job = job.caller
