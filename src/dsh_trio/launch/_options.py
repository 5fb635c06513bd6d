"""The launch options, and every check on them that needs no runtime."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from .. import _checks as checks
from .._checks import StrPath as StrPath
from .._checks import absolute as absolute
from .._options import BASE_CHECKS, BaseOptions

Api = Literal["anthropic-messages", "openai-completions", "openai-responses"]
Instructions = Literal["none", "workspace", "all"]

UNSANDBOXED = "danger-full-access"
DEFAULT_PROVIDER = "deepseek-official"
KEY_VARIABLE = "DEEPSEEK_API_KEY"
DEFAULT_MODEL = "deepseek-v4-flash"
REASONING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


class Model(NamedTuple):
    """A model of a third-party gateway. Limits left unset take the runtime's defaults.

    `reasoning` lets `reasoning_effort` apply. It is True for every level, a list of the levels
    that the model has, or a mapping from each level to the gateway's word for it.
    """

    id: str
    context_window: int | None = None
    max_tokens: int | None = None
    images: bool = False
    reasoning: bool | Sequence[str] | Mapping[str, str] = False


class Provider(NamedTuple):
    """A third-party gateway. `api_key_env` names the variable that holds its key, if it needs one.

    `headers` go with each request, and their values are secrets. `compat` holds the runtime's
    switches for gateways that differ from their dialect, such as `{"supportsStore": False}`.
    """

    api: Api
    base_url: str
    api_key_env: str | None = None
    models: Sequence[str | Model] = ()
    headers: Mapping[str, str] | None = None
    compat: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Provider(api={self.api!r}, models={self.models!r}, ...)"


class McpServer(NamedTuple):
    """An MCP server: a `command` that speaks on stdio, or the `url` of a Streamable HTTP one.

    `timeout` is how many seconds one of its tools may take. The runtime's default is 60.
    """

    command: StrPath | None = None
    args: Sequence[StrPath] = ()
    env: Mapping[str, str] | None = None
    cwd: StrPath | None = None
    url: str | None = None
    headers: Mapping[str, str] | None = None
    timeout: float | None = None

    def __repr__(self) -> str:
        return f"McpServer(command={self.command!r}, ...)" if self.command else "McpServer(url=...)"


class LaunchOptions(BaseOptions, total=False):
    """How to start a runtime. `None` means unset."""

    runtime_cwd: StrPath | None
    env: Mapping[str, str | None] | None
    base_url: str | None
    api_key: str | None
    home: StrPath | None
    profile: str | None
    patches: Sequence[StrPath] | None
    cordis: StrPath | None
    session_root: StrPath | None
    launch_args: Sequence[StrPath] | None
    command: StrPath | None
    args: Sequence[StrPath] | None
    runtime_bin: StrPath | None
    runtime_version: str | None
    providers: Mapping[str, Provider] | None
    instructions: Instructions | None
    builtin_tools: Iterable[str] | None
    mcp_servers: Mapping[str, McpServer] | None
    telemetry: bool | None
    bridge: bool | None
    shortcuts: bool | None
    stall_timeout: float | None


def check_options(options: Mapping[str, Any], also_known: Iterable[str] = ()) -> None:
    """Raise TypeError or ValueError, naming the option, if `options` cannot start a runtime."""
    checks.known_options(options, _CHECKS, also_known)
    for name, value in options.items():
        if value is not None:
            _CHECKS[name](name, value)
    if options.get("args") and options.get("command") is None:
        raise ValueError("args needs command")
    if options.get("launch_args") is not None and not options["launch_args"]:
        raise ValueError("launch_args must hold at least the executable")
    route = (options.get("providers") or {}).get(provider_of(options))
    model = options.get("model")
    if route and model and model not in (listed := [each.id for each in models_of(route)]):
        raise ValueError(f"model {model!r} is not among the provider's models: {listed}")


def provider_of(options: Mapping[str, Any]) -> str:
    # With `providers`, falling back to the default would send prompts to a gateway not meant.
    named = options.get("provider")
    candidates: list[str] = [named] if named else list(options.get("providers") or ())
    if len(candidates) > 1:
        raise ValueError(f"provider must say which of providers to use: {', '.join(candidates)}")
    return candidates[0] if candidates else DEFAULT_PROVIDER


def models_of(provider: Provider) -> list[Model]:
    return [Model(model) if isinstance(model, str) else model for model in provider.models]


_variable = checks.matching(r"[^=\0]+", "a variable's name, without '='")
_identifier = checks.matching(r"[A-Za-z0-9][\w.-]*", "a name of letters, digits, '.', '_' and '-'")
_key_variable = checks.matching(r"(?a)[A-Za-z_]\w*", "the name of the variable that holds the key")
_server_name = checks.matching(r"(?a)[\w-]{1,32}", "1 to 32 ASCII letters, digits, '_' and '-'")
_header_name = checks.matching(r"(?a)[\w!#$%&'*+.^`|~-]+", "an HTTP header's name")
_header_value = checks.matching(r"[\t\x20-\x7e]*", "one line of ASCII")
_api_key = checks.matching(r"\s*[\x21-\x7e]+\s*", "one word of printable ASCII")


_headers = checks.optional(checks.mapping_of(_header_name, _header_value))
check_permission_mode = BASE_CHECKS["permission_mode"]
_level = checks.one_of(REASONING_LEVELS)


def _reasoning(name: str, value: Any) -> None:
    if isinstance(value, bool):
        return
    if isinstance(value, Mapping):
        checks.mapping_of(_level, checks.text)(name, value)
    else:
        checks.list_of(_level)(name, value)
    if not set(value) - {"off"}:
        raise ValueError(f"{name} must name a level other than 'off', or be False")


def _switch(name: str, value: Any) -> None:
    if isinstance(value, dict):
        checks.mapping_of(checks.text, checks.optional(_switch))(name, value)
    elif not isinstance(value, str | int | float):
        raise TypeError(f"{name} must be a flag, a number, a string or a dict")


def _model(name: str, value: Any) -> None:
    if isinstance(value, str):
        checks.text(name, value)
        return
    checks.fields(
        name,
        value,
        Model,
        id=checks.text,
        context_window=checks.optional(checks.count),
        max_tokens=checks.optional(checks.count),
        images=checks.flag,
        reasoning=_reasoning,
    )


def _provider(name: str, value: Any) -> None:
    checks.fields(
        name,
        value,
        Provider,
        api=checks.one_of(get_args(Api)),
        base_url=checks.base_url,
        api_key_env=checks.optional(_key_variable),
        headers=_headers,
        compat=checks.optional(checks.mapping_of(checks.text, _switch)),
        models=checks.list_of(_model),
    )
    ids = [model.id for model in models_of(value)]
    if not ids or len(set(ids)) < len(ids):
        raise ValueError(f"{name}.models must list at least one model, each once")


def _route_name(name: str, value: Any) -> None:
    _identifier(name, value)
    if value == DEFAULT_PROVIDER:
        raise ValueError(f"{DEFAULT_PROVIDER!r} is built in: set base_url, or pick another name")


def _mcp_server(name: str, value: Any) -> None:
    checks.fields(
        name,
        value,
        McpServer,
        command=checks.optional(checks.path),
        args=checks.list_of(checks.argument),
        env=checks.optional(checks.mapping_of(_variable, checks.string)),
        cwd=checks.optional(checks.directory),
        url=checks.optional(checks.url),
        headers=_headers,
        timeout=checks.optional(checks.seconds),
    )
    stdio = value.command and not (value.url or value.headers)
    http = value.url and not (value.command or value.args or value.env or value.cwd)
    if not (stdio or http):
        raise ValueError(f"{name} takes either command (with args, env, cwd) or url (with headers)")


_CHECKS: dict[str, checks.Check] = {
    **BASE_CHECKS,
    "runtime_cwd": checks.directory,
    "env": checks.mapping_of(_variable, checks.optional(checks.string)),
    "base_url": checks.base_url,
    "api_key": _api_key,
    "home": checks.storage,
    "profile": _identifier,
    "patches": checks.list_of(checks.file),
    "cordis": checks.file,
    "session_root": checks.storage,
    "launch_args": checks.list_of(checks.argument),
    "command": checks.path,
    "args": checks.list_of(checks.argument),
    "runtime_bin": checks.path,
    "runtime_version": checks.text,
    "providers": checks.mapping_of(_route_name, _provider),
    "instructions": checks.one_of(get_args(Instructions)),
    "builtin_tools": checks.list_of(checks.text),
    "mcp_servers": checks.mapping_of(_server_name, _mcp_server),
    "telemetry": checks.flag,
    "bridge": checks.flag,
    "shortcuts": checks.flag,
    "stall_timeout": checks.seconds,
}
