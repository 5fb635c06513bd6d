"""What a run's work may do and call. It lasts as long as that work, which may outlive the run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._agenda import Agenda, Pending, Steps
from .._events import Usage
from ._options import Options
from ._orders import CallDropped, CallStarted, Job

_HOOKS = ("before_tool", "approve")


class Dropped(Exception):
    """Thrown into a call whose answer is no longer wanted."""


@dataclass
class Mandate:
    agenda: Agenda
    options: Options
    id: int = 0
    """0 is the engine's own, for turns that no run started."""
    root_id: str = ""
    context: Any = None
    caller: Job | None = None
    run: Pending[Any] | None = None
    """The run, while it waits for this work."""
    waits_for_subagents: bool = True
    submit: Callable[[str], Steps[None]] | None = None
    """Takes the model's try at the run's `output`."""
    usage: Usage = field(default_factory=Usage)

    def describe(self, deltas: str = "none") -> dict[str, Any]:
        """The options as the bridge takes them."""
        options = self.options
        described = {
            "id": self.id,
            "deltas": deltas,
            "tools": [tool.spec for tool in options.tools.values()],
            "hooks": [name for name in _HOOKS if getattr(options, name)],
            "provider": options.provider,
            "model": options.model,
            "permissionMode": options.permission_mode,
        }
        return {name: value for name, value in described.items() if value is not None}

    def ask(
        self,
        kind: str,
        name: str,
        session_id: str,
        bind: Callable[[], Callable[[], Any]],
        read: Callable[[Any], Any] = lambda value: value,
        *,
        may_block: bool = False,
    ) -> Steps[Any]:
        """Have the driver call a function, as the core itself runs none of the user's code."""
        job = Job(self.agenda, public=False)
        job.kind, job.name, job.bind, job.read, job.may_block = kind, name, bind, read, may_block
        job.session_id, job.root_id = session_id, self.root_id or session_id
        job.context, job.caller = self.context, self.caller
        job.run = self.run if self.waits_for_subagents or session_id == self.root_id else None
        self.agenda.events.append(CallStarted(job))
        try:
            return (yield from job)
        finally:
            if not job.done:
                job.fail(Dropped())
                self.agenda.events.append(CallDropped(job))
