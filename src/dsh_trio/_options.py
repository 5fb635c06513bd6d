"""The options that make a session an agent, as users give them. See docs/agents.md.

This module imports nothing heavy, so that a runtime can start before the core is loaded.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args

from . import _checks as check
from ._checks import StrPath

PermissionMode = Literal["read-only", "workspace-write", "danger-full-access"]
"""From the narrowest to the widest."""


class Budget(NamedTuple):
    """What one run may spend, with its subagents and the runs that its tools start."""

    steps: int | None = None
    """Model requests, counting retries and compactions."""
    tokens: int | None = None
    """As `Usage.total_tokens` counts them."""


class BaseOptions(TypedDict, total=False):
    """The agent options that a launch takes too, as the runtime's defaults."""

    provider: str | None
    model: str | None
    reasoning_effort: str | None
    max_tokens: int | None
    system_prompt: str | None
    permission_mode: PermissionMode | None
    cwd: StrPath | None


class AgentOptions(BaseOptions, total=False):
    """They layer: the harness's, then a session handle's, then a run's. `None` means unset."""

    builtin_tools: Iterable[str] | None
    tools: Iterable[Callable[..., Any]] | None
    before_tool: Callable[[str, dict[str, Any]], Awaitable[bool] | bool] | None
    after_tool: Callable[[str, dict[str, Any], str], Awaitable[str] | str] | None
    approve: Callable[[str, dict[str, Any], str], Awaitable[bool] | bool] | None
    budget: Budget | None
    subagents: Mapping[str, Subagent] | None


class Subagent:
    """A specialist that the model can delegate to. `description` tells the model when to."""

    def __init__(self, description: str, **options: Unpack[AgentOptions]) -> None:
        check.text("a subagent's description", description)
        self.description = description
        self.options = options

    def __repr__(self) -> str:
        return f"Subagent({self.description!r}, ...)"


BASE_CHECKS: dict[str, check.Check] = {
    "provider": check.text,
    "model": check.text,
    "reasoning_effort": check.text,
    "max_tokens": check.count,
    "system_prompt": check.string,
    "permission_mode": check.one_of(get_args(PermissionMode)),
    "cwd": check.directory,
}
