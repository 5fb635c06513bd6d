"""The options of `open_harness`, sorted into the launch's and the engine's."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from .. import _checks as check
from .._checks import StrPath
from .._options import BASE_CHECKS, AgentOptions, Subagent
from ..launch import DEFAULT_PROVIDER, LaunchOptions, check_options

if TYPE_CHECKING:
    import trio

    from ..sansio import HealRule

_TIMEOUTS = ("startup_timeout", "request_timeout", "shutdown_grace")
_NEED_THE_CORE = AgentOptions.__optional_keys__ - BASE_CHECKS.keys()
_SENT_WITH_EACH_RUN = ("system_prompt", "permission_mode")


class HarnessOptions(LaunchOptions, AgentOptions, total=False):
    """See docs/configuration.md. `None` means unset, and `math.inf` lifts a timeout."""

    heal: Sequence[HealRule] | StrPath | None
    startup_timeout: float | None
    request_timeout: float | None
    shutdown_grace: float | None
    lazy: bool | None
    connect: Callable[[], Awaitable[trio.abc.Stream]] | None
    tracer_provider: object


class Settings:
    """Options, checked as far as that takes no heavy import. The methods check the rest."""

    def __init__(self, options: HarnessOptions) -> None:
        if "timeout" in options:
            raise TypeError(
                "unknown option 'timeout'; a deadline belongs to a call: use trio.move_on_after(), "
                "asyncio.timeout(), or run(..., timeout=) in blocking code"
            )
        rest: dict[str, Any] = dict(options)
        self._engine = {name: check_seconds(name, rest.pop(name, None)) for name in _TIMEOUTS}
        self.connect, self.lazy = rest.pop("connect", None), rest.pop("lazy", None)
        if self.connect is not None and not callable(self.connect):
            raise TypeError(f"connect must be a function, not {type(self.connect).__name__}")
        self._agent = {name: rest.pop(name) for name in _NEED_THE_CORE if name in rest}
        self._heal = rest.pop("heal", None)
        self._tracer_provider = rest.pop("tracer_provider", None)
        check_options(rest, also_known=HarnessOptions.__optional_keys__)
        if self.connect:
            _refuse_what_shapes_a_process(rest)
        # An iterator can be read only once, and is left to the core.
        if isinstance(names := options.get("builtin_tools"), Collection):
            rest["builtin_tools"] = names if isinstance(names, str) else list(names)
        self.launch = cast(LaunchOptions, rest)
        # The others are the runtime's defaults. A model belongs to its provider, and is no default
        # for the sessions of another.
        self._engine |= {name: rest.get(name) for name in ("provider", *_SENT_WITH_EACH_RUN)}

    def engine(self) -> dict[str, Any]:
        """The keywords of `Engine`."""
        from ..sansio import Options

        launch, agent = self.launch, with_absolute_paths(cast(AgentOptions, self._agent))
        keywords = self._engine | {"base": Options().add(**agent)}
        if self._heal is not None:
            # A patch or a profile may add routes that we do not know of.
            knows_all = not any(launch.get(name) for name in ("patches", "profile", "cordis"))
            providers = [DEFAULT_PROVIDER, *(launch.get("providers") or ())] if knows_all else []
            keywords["heal"] = heal_rules(self._heal, providers)
        return keywords

    def tracer(self) -> Any:
        if self._tracer_provider is None:
            return None
        from .._tracing import tracer_of

        return tracer_of(self._tracer_provider)


def with_absolute_paths(options: AgentOptions) -> AgentOptions:
    """The core knows no current directory, and looks at no folder."""
    options = options.copy()
    if (cwd := options.get("cwd")) is not None:
        check.directory("cwd", cwd)
        options["cwd"] = check.absolute(cwd)
    if isinstance(subagents := options.get("subagents"), Mapping):
        options["subagents"] = {
            name: Subagent(it.description, **with_absolute_paths(it.options))
            if isinstance(it, Subagent)
            else it
            for name, it in subagents.items()
        }
    return options


def _refuse_what_shapes_a_process(options: dict[str, Any]) -> None:
    sent = {*BASE_CHECKS, "bridge"}
    if options.get("bridge") is False:
        sent -= {*_SENT_WITH_EACH_RUN}
    if ignored := [
        name for name, value in options.items() if value is not None and name not in sent
    ]:
        raise ValueError(
            f"{', '.join(sorted(ignored))} cannot apply, as connect= (which a FakeRuntime uses) "
            "starts no process"
        )


def heal_rules(heal: Sequence[HealRule] | StrPath, providers: Sequence[str] = ()) -> Any:
    from .._heal_file import RuleFile
    from ..sansio import HealRule, HealService

    if not isinstance(heal, Iterable | os.PathLike | HealRule):
        raise TypeError(f"heal takes rules, such as [HealRule('*')], or a path; not {heal!r}")
    if isinstance(heal, str | os.PathLike):
        return RuleFile(heal, providers=providers)
    return HealService(heal).rules


def check_seconds(name: str, value: Any) -> Any:
    check.optional(check.seconds)(name, value)
    return value
