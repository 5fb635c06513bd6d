"""The events that an Engine gives its driver, beside `Ready` and `Junk`."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from .._agenda import Pending
from ._meter import Meter


class Job(Pending[Any]):
    """One call into Python. Call what `bind()` gives, then `finish` or `fail`."""

    kind: str
    """`tool`, the name of a hook, or a chore of the core's that may run the user's code."""
    name: str
    """The tool's name."""
    call_id: str
    """As in the `ToolCall` event."""
    session_id: str
    """The session that calls, which may be a subagent's."""
    root_id: str
    """The session at the top of its tree."""
    run: Pending[Any] | None
    """The run that waits for it, or None if it is work that a run has left going."""
    context: Any
    """The `context` of the RunSpec that led to it."""
    may_block: bool
    """If not, the function is quick and needs no thread."""
    bind: Callable[[], Callable[[], Any]]
    """Validates the arguments, and gives the function with them. Pass what it raises to `fail`."""
    read: Callable[[Any], Any] | None
    meter: Meter
    caller: Job | None

    def finish(self, value: Any) -> None:
        """Raises TypeError or ValueError for a value that cannot be sent; pass that to `fail`."""
        self.settle(self.read(value) if self.read else value)

    def fail(self, error: Exception) -> None:
        """A ToolError goes to the model. Anything else stops the agent, and fails its run."""
        super().fail(error)


class CallStarted(Struct, frozen=True):
    """Do this job, without holding up the reader."""

    job: Job


class CallDropped(Struct, frozen=True):
    """Nobody wants this job's answer any more. Cancel it if you can."""

    job: Job


class StartRuntime(Struct, frozen=True):
    """Start a runtime, and then call `connect` or `start_failed`."""


class StopRuntime(Struct, frozen=True):
    """Close the runtime's stdin, end it after `patience` seconds, and then call `receive_eof`."""

    patience: float


class Notice(Struct, frozen=True):
    """Something for your log: a warning, or an `error` that no run is there to raise."""

    message: str
    error: Exception | None = None
