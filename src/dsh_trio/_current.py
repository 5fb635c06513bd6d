"""Which call a tool or hook is serving."""

from contextvars import ContextVar
from typing import NamedTuple

from .sansio import Job

current_job: ContextVar[Job | None] = ContextVar("dsh_trio.job", default=None)


class CurrentCall(NamedTuple):
    """The call that a tool or hook is serving."""

    session_id: str
    """The session that calls, which may be a subagent's."""
    root_id: str
    """The session that you prompted."""
    call_id: str
    """As in the `ToolCall` event."""
    name: str
    """The tool's name."""


def current_call() -> CurrentCall:
    """Raises RuntimeError outside a tool or hook."""
    if (job := current_job.get()) is None:
        raise RuntimeError("current_call() works only inside a tool or hook")
    return CurrentCall(job.session_id, job.root_id, job.call_id, job.name)
