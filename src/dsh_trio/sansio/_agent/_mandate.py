"""What a run's work may do and call. It lasts as long as that work, which may outlive the run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._agenda import Agenda, Pending, Steps
from .._events import payloads
from ._meter import Meter
from ._options import Options
from ._orders import CallDropped, CallStarted, Job

_HOOKS = ("before_tool", "after_tool", "approve")
_TASK_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The whole task. It sees nothing else."}
    },
    "required": ["prompt"],
}


class Call(payloads.Payload):
    """The params of `trio/call`."""

    kind: str
    session_id: str
    name: str
    run: int = 0
    token: int = 0
    call_id: str = ""
    arguments: str = "{}"
    reason: str = ""
    result: str = ""


class Dropped(Exception):
    """Thrown into a call whose answer is no longer wanted."""


Delegate = Callable[["Mandate", Call, str], Steps[str]]


@dataclass
class Mandate:
    agenda: Agenda
    options: Options
    meter: Meter
    delegate: Delegate
    """Gives a task to one of `options.subagents`, and returns its answer."""
    id: int = 0
    """0 is the engine's own, for turns that no run started."""
    root_id: str = ""
    deltas: str = "none"
    waits_for_subagents: bool = True
    context: Any = None
    caller: Job | None = None
    parent: tuple[Mandate, str] | None = None
    """For one of `subagents`: the mandate and the session that delegated to it."""
    run: Pending[Any] | None = None
    """The run, while it waits for this work."""
    submit: Callable[[str], Steps[None]] | None = None
    """Takes the model's try at the run's `output`."""

    def describe(self) -> dict[str, Any]:
        """The options as the bridge takes them."""
        options = self.options
        subagents = [
            {"name": name, "description": specialist.description, "parameters": _TASK_SCHEMA}
            for name, specialist in options.subagents.items()
        ]
        hooks = [name for name in _HOOKS if getattr(options, name)]
        if self.meter.is_limited:
            hooks.append("step")
        described = {
            "id": self.id,
            "deltas": self.deltas,
            "tools": [tool.spec for tool in options.tools.values()] + subagents,
            "hooks": hooks,
            "provider": options.provider,
            "model": options.model,
            "reasoningEffort": options.reasoning_effort,
            "maxTokens": options.max_tokens,
            "systemPrompt": options.system_prompt,
            "permissionMode": options.permission_mode,
            "builtinTools": options.offered_builtins,
        }
        return {name: value for name, value in described.items() if value is not None}

    def ask(
        self,
        call: Call,
        bind: Callable[[], Callable[[], Any]],
        read: Callable[[Any], Any] | None = None,
    ) -> Steps[Any]:
        """Have the driver call a function, as the core itself runs none of the user's code.

        With no `read` for its value, it is a quick function of our own.
        """
        job = Job(self.agenda, public=False)
        job.kind, job.name, job.call_id = call.kind, call.name, call.call_id
        job.bind, job.read, job.may_block = bind, read, read is not None
        job.context, job.caller, job.meter = self.context, self.caller, self.meter
        job.session_id = call.session_id
        # A call from one of `subagents` counts as one from the session that delegated to it.
        top, session_id = self, call.session_id
        while top.parent:
            top, session_id = top.parent
        job.root_id = top.root_id or session_id
        job.run = top.run if top.waits_for_subagents or session_id == top.root_id else None
        self.agenda.events.append(CallStarted(job))
        try:
            return (yield from job)
        finally:
            if not job.done:
                job.fail(Dropped())
                self.agenda.events.append(CallDropped(job))
