"""The options of `open_harness`, sorted into the launch's and the engine's."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import trio

from ..launch import LaunchOptions, check_options
from ..launch._options import StrPath

if TYPE_CHECKING:
    from ..sansio import HealRule, Tool

_TIMEOUTS = ("startup_timeout", "request_timeout", "shutdown_grace")
_FUNCTIONS = ("tools", "approve", "before_tool")
_SENT_OVER_THE_WIRE = {"provider", "model", "reasoning_effort", "max_tokens", "cwd", "bridge"}


class HarnessOptions(LaunchOptions, total=False):
    """See docs/configuration.md. `None` means unset, and `math.inf` lifts a timeout."""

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
        if "timeout" in options:
            raise TypeError("unknown option 'timeout'; for a deadline, use trio.move_on_after()")
        rest: dict[str, Any] = dict(options)
        self.engine = {name: check_seconds(name, rest.pop(name, None)) for name in _TIMEOUTS}
        self.connect, self.lazy = rest.pop("connect", None), rest.pop("lazy", None)
        if self.connect is not None and not callable(self.connect):
            raise TypeError(f"connect must be a function, not {type(self.connect).__name__}")
        functions = {name: rest.pop(name) for name in _FUNCTIONS if name in rest}
        heal = rest.pop("heal", None)
        check_options(rest, also_known=HarnessOptions.__optional_keys__)
        given = {name for name, value in rest.items() if value is not None}
        if self.connect and (ignored := sorted(given - _SENT_OVER_THE_WIRE)):
            raise ValueError(
                f"{', '.join(ignored)} cannot apply, as connect= (which a FakeRuntime uses) "
                "starts no process"
            )
        self.launch = cast(LaunchOptions, rest)
        self.engine |= {name: rest.get(name) for name in ("provider", "model", "permission_mode")}
        if functions:
            from ..sansio import Options

            self.engine["base"] = Options().add(**functions)
        if heal is not None:
            self.engine["heal"] = heal_rules(heal)


def heal_rules(heal: Sequence[HealRule] | StrPath) -> Any:
    from .._heal_file import RuleFile
    from ..sansio import HealRule, HealService

    if not isinstance(heal, Iterable | os.PathLike | HealRule):
        raise TypeError(f"heal takes rules, such as [HealRule('*')], or a path; not {heal!r}")
    return RuleFile(heal) if isinstance(heal, str | os.PathLike) else HealService(heal).rules


def check_seconds(name: str, value: Any) -> Any:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if value is not None and not value > 0:
        raise ValueError(f"{name} must be more than 0 seconds, not {value}")
    return value
