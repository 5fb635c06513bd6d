"""What makes a session an agent: the options, their checks, and how they layer."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypedDict, Unpack

from ._tools import Tool, Tools, tools_by_name


class AgentOptions(TypedDict, total=False):
    """See docs/agents.md. `None` means unset."""

    provider: str | None
    model: str | None
    permission_mode: Any
    cwd: Any
    tools: Tools | None
    before_tool: Callable[[str, dict[str, Any]], Awaitable[bool] | bool] | None
    approve: Callable[[str, dict[str, Any], str], Awaitable[bool] | bool] | None


@dataclass(frozen=True)
class Options:
    """AgentOptions that have been checked. Each `add` lays more over them."""

    provider: str | None = None
    model: str | None = None
    permission_mode: str | None = None
    cwd: str | None = None
    tools: dict[str, Tool] = field(default_factory=dict)
    before_tool: tuple[Callable[..., Any], ...] = ()
    approve: tuple[Callable[..., Any], ...] = ()

    def add(self, **options: Unpack[AgentOptions]) -> Options:
        """Raises TypeError or ValueError, naming the option."""
        if unknown := options.keys() - _RULES.keys():
            raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(_RULES)}")
        given = {name: value for name, value in options.items() if value is not None}
        return self.under(Options(**{n: _RULES[n].check(n, value) for n, value in given.items()}))

    def under(self, inner: Options) -> Options:
        layered = {n: _RULES[n].layer(getattr(self, n), getattr(inner, n)) for n in inner.named}
        return replace(self, **layered) if layered else self

    @property
    def named(self) -> list[str]:
        return [name for name, value in vars(self).items() if value not in (None, (), {})]


class _Rule(NamedTuple):
    check: Callable[[str, Any], Any]
    layer: Callable[[Any, Any], Any] = lambda outer, inner: inner


def _hook(*parameters: str) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if not callable(value):
            raise TypeError(f"{name} must be a function, not {type(value).__name__}")
        if inspect.isfunction(value) or inspect.ismethod(value):
            try:
                inspect.signature(value, follow_wrapped=False).bind(*parameters)
            except TypeError:
                wanted = ", ".join(parameters)
                raise TypeError(f"{name} must take the arguments ({wanted})") from None
        return (value,)

    return check


def _all_tools(outer: dict[str, Tool], inner: dict[str, Tool]) -> dict[str, Tool]:
    return tools_by_name([*outer.values(), *inner.values()])


_RULES = {
    "provider": _Rule(lambda _, value: value),
    "model": _Rule(lambda _, value: value),
    "permission_mode": _Rule(lambda _, value: value),
    "cwd": _Rule(lambda _, value: value),
    "tools": _Rule(lambda _, value: tools_by_name(value), _all_tools),
    "before_tool": _Rule(_hook("name", "arguments"), lambda outer, inner: outer + inner),
    "approve": _Rule(_hook("name", "arguments", "reason")),
}
LAUNCH_OPTIONS = {"provider", "model", "permission_mode", "cwd"}
"""Those that a harness's launch sees to by itself, with or without the bridge."""
