"""Agent options once they are checked, and how one layer lies over another."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from operator import add
from typing import Any, NamedTuple, Unpack, get_args

from ... import _checks as check
from ..._options import BASE_CHECKS, AgentOptions, Budget, PermissionMode, Subagent
from ._tools import Tool, check_tool_name, signature_of, tools_by_name

Hooks = tuple[Callable[..., Any], ...]


class Specialist(NamedTuple):
    description: str
    options: Options


@dataclass(frozen=True)
class Options:
    """AgentOptions that have been checked. `Options()` has none set."""

    provider: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    system_prompt: str | None = None
    permission_mode: str | None = None
    cwd: str | None = None
    # Each layer's own list, so that a misspelt name is not lost in their intersection.
    builtin_tools: tuple[frozenset[str], ...] = ()
    tools: dict[str, Tool] = field(default_factory=dict)
    before_tool: Hooks = ()
    after_tool: Hooks = ()
    approve: Hooks = ()
    budget: Budget | None = None
    subagents: dict[str, Specialist] = field(default_factory=dict)
    outer_effort: str | None = None
    """A `reasoning_effort` from a layer with another model, which this one may not take."""

    def add(self, **options: Unpack[AgentOptions]) -> Options:
        """Lay more options over these. Raises TypeError or ValueError, naming the option."""
        check.known_options(options, _RULES)
        given = {n: _RULES[n].check(n, value) for n, value in options.items() if value is not None}
        return self.under(Options(**given)) if given else self

    def under(self, inner: Options) -> Options:
        layered = {n: _RULES[n].layer(getattr(self, n), getattr(inner, n)) for n in inner.named}
        if inner.provider not in (None, self.provider):
            layered["model"] = inner.model
        if inner.provider or inner.model:
            outer_effort = inner.outer_effort or self.reasoning_effort or self.outer_effort
            layered |= {"reasoning_effort": inner.reasoning_effort, "outer_effort": outer_effort}
        both = replace(self, **layered) if layered else self
        if taken := both.tools.keys() & both.subagents.keys():
            raise ValueError(f"a tool and a subagent are both named {min(taken)!r}")
        return both

    def for_subagent(self, name: str) -> Options:
        # These are the parent's, with its route and its mode filled in.
        own = self.subagents[name].options
        # A subagent's own budget is counted apart, inside its parent's.
        inherited = replace(self, subagents={}, budget=None, cwd=None)
        modes = [mode for mode in (self.permission_mode, own.permission_mode) if mode]
        mode = min(modes, key=get_args(PermissionMode).index, default=None)
        approve = self.approve and self.approve + own.approve
        return replace(inherited.under(own), permission_mode=mode, approve=approve)

    @property
    def named(self) -> list[str]:
        return [name for name in _RULES if getattr(self, name) not in (None, (), {})]

    @property
    def offered_builtins(self) -> list[str] | None:
        return sorted(frozenset.intersection(*self.builtin_tools)) if self.builtin_tools else None


class _Rule(NamedTuple):
    check: Callable[[str, Any], Any]
    layer: Callable[[Any, Any], Any] = lambda outer, inner: inner


def _plain(name: str, value: Any) -> Any:
    BASE_CHECKS[name](name, value)
    return value


def _workspace(name: str, value: Any) -> str:
    check.path(name, value)
    if not os.path.isabs(value):  # The core knows no current directory.
        raise ValueError(f"{name} must be an absolute path here")
    return str(os.fspath(value))


def _names(name: str, value: Any) -> tuple[frozenset[str]]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
    check.list_of(check.text)(name, names)
    return (frozenset(names),)


def _hook(*parameters: str) -> Callable[[str, Any], Hooks]:
    def checked(name: str, value: Any) -> Hooks:
        if not callable(value):
            raise TypeError(f"{name} must be a function, not {type(value).__name__}")
        if inspect.isfunction(value) or inspect.ismethod(value):
            try:
                signature_of(value, follow_wrapped=False).bind(*parameters)
            except TypeError:
                wanted = ", ".join(parameters)
                raise TypeError(f"{name} must take the arguments ({wanted})") from None
        return (value,)

    return checked


def _budget(name: str, value: Any) -> Any:
    def limit(name: str, value: Any) -> None:
        if isinstance(value, bool) or not isinstance(value, int):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        if value < 0:
            raise ValueError(f"{name} must not be negative, as {value} is")

    check.fields(name, value, Budget, steps=check.optional(limit), tokens=check.optional(limit))
    return None if value == Budget() else value


def _tightest(outer: Budget | None, inner: Budget) -> Budget:
    pairs = zip(outer or Budget(), inner, strict=True)
    return Budget(*(min((n for n in pair if n is not None), default=None) for pair in pairs))


def _specialists(name: str, value: Any) -> dict[str, Specialist]:
    check.mapping_of(check.text, lambda n, v: check.fields(n, v, Subagent))(name, value)
    return {
        check_tool_name(key, "a subagent"): Specialist(it.description, Options().add(**it.options))
        for key, it in value.items()
    }


_RULES = {
    **{name: _Rule(_plain) for name in BASE_CHECKS},
    "max_tokens": _Rule(lambda name, value: _plain(name, value) or None),
    "cwd": _Rule(_workspace),
    "builtin_tools": _Rule(_names, add),
    "tools": _Rule(
        lambda _, value: tools_by_name(value),
        lambda outer, inner: tools_by_name([*outer.values(), *inner.values()]),
    ),
    "before_tool": _Rule(_hook("name", "arguments"), add),
    "after_tool": _Rule(_hook("name", "arguments", "result"), lambda outer, inner: inner + outer),
    "approve": _Rule(_hook("name", "arguments", "reason")),
    "budget": _Rule(_budget, _tightest),
    "subagents": _Rule(_specialists, lambda outer, inner: outer | inner),
}
