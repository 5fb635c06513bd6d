"""The options of `open_harness` beyond those that start the runtime."""

from __future__ import annotations

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import trio

from ..launch import LaunchOptions, check_options
from ..launch._options import StrPath

if TYPE_CHECKING:
    from ..sansio._agent._tools import Tool
    from ..sansio._heal import HealRule, HealService

STARTUP_TIMEOUT = 60.0
REQUEST_TIMEOUT = 300.0
SHUTDOWN_GRACE = 10.0
_SENT_OVER_THE_WIRE = {"provider", "model", "reasoning_effort", "max_tokens", "cwd", "bridge"}


class HarnessOptions(LaunchOptions, total=False):
    """See docs/configuration.md. `None` means unset, and for a timeout, none."""

    tools: Iterable[Tool | Callable[..., Any]] | None
    approve: Callable[[str, dict[str, Any], str], Awaitable[bool] | bool] | None
    before_tool: Callable[[str, dict[str, Any]], Awaitable[bool] | bool] | None
    heal: Sequence[HealRule] | StrPath | None
    startup_timeout: float | None
    request_timeout: float | None
    shutdown_grace: float | None
    lazy: bool | None
    connect: Callable[[], Awaitable[trio.abc.Stream]] | None


class Settings:
    """Checked options. It loads the core only for those that need it."""

    def __init__(self, options: HarnessOptions) -> None:
        rest: dict[str, Any] = dict(options)
        if "timeout" in rest:
            raise TypeError("unknown option 'timeout'; for a deadline, use trio.move_on_after()")
        self.startup_timeout = _seconds(rest, "startup_timeout", STARTUP_TIMEOUT)
        self.request_timeout = _seconds(rest, "request_timeout", REQUEST_TIMEOUT)
        self.grace = _seconds(rest, "shutdown_grace", SHUTDOWN_GRACE) or SHUTDOWN_GRACE
        self.approve = _function(rest, "approve", "name", "arguments", "reason")
        self.before_tool = _function(rest, "before_tool", "name", "arguments")
        self.connect = _function(rest, "connect")
        self.lazy = bool(rest.pop("lazy", False))
        tools, heal = rest.pop("tools", None), rest.pop("heal", None)
        check_options(rest, also_known=HarnessOptions.__optional_keys__)
        given = {name for name, value in rest.items() if value is not None}
        if self.connect and (ignored := sorted(given - _SENT_OVER_THE_WIRE)):
            raise ValueError(
                f"{', '.join(ignored)} cannot apply, as connect= (which a FakeRuntime uses) "
                "starts no process"
            )
        self.launch = cast(LaunchOptions, rest)
        self.tools: list[Tool] = []
        if tools is not None:
            from ..sansio._agent._tools import tools_by_name

            self.tools = list(tools_by_name(tools).values())
        self.heal = None if heal is None else heal_service(heal)


def heal_service(heal: Sequence[HealRule] | StrPath) -> HealService:
    from .._heal_file import RuleFile
    from ..sansio._heal import HealRule, HealService

    if not isinstance(heal, Iterable | os.PathLike | HealRule):
        raise TypeError(f"heal takes rules, such as [HealRule('*')], or a path; not {heal!r}")
    return HealService(RuleFile(heal) if isinstance(heal, str | os.PathLike) else heal)


def check_seconds(name: str, value: object) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not value > 0:
        raise ValueError(f"{name} must be more than 0 seconds, not {value}")


def _seconds(options: dict[str, Any], name: str, default: float) -> float | None:
    value: float | None = options.pop(name, default)
    check_seconds(name, value)
    return value


def _function(options: dict[str, Any], name: str, *parameters: str) -> Callable[..., Any] | None:
    value: Callable[..., Any] | None = options.pop(name, None)
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")
    if inspect.isfunction(value) or inspect.ismethod(value):
        try:
            inspect.signature(value, follow_wrapped=False).bind(*parameters)
        except TypeError:
            raise TypeError(f"{name} must take the arguments ({', '.join(parameters)})") from None
    return value
