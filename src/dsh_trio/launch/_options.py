"""The launch options, and every check on them that needs no runtime.

Messages name the option and the rule, never a value that could be a secret.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, get_args
from urllib.parse import urlsplit

StrPath = str | os.PathLike[str]
Api = Literal["anthropic-messages", "openai-completions", "openai-responses"]
PermissionMode = Literal["read-only", "workspace-write", "danger-full-access"]

DEFAULT_PROVIDER = "deepseek-official"
DEFAULT_MODEL = "deepseek-v4-flash"
_LARGEST_JS_INTEGER = 2**53 - 1


class Model(NamedTuple):
    """A model of a third-party gateway. Limits left unset take the runtime's defaults."""

    id: str
    context_window: int | None = None
    max_tokens: int | None = None
    images: bool = False


class Provider(NamedTuple):
    """A third-party gateway. `api_key_env` names the variable that holds its key."""

    api: Api
    base_url: str
    api_key_env: str
    models: Sequence[str | Model]

    def __repr__(self) -> str:
        return f"Provider(api={self.api!r}, models={self.models!r}, ...)"


class McpServer(NamedTuple):
    """An MCP server: a `command` that speaks on stdio, or the `url` of a Streamable HTTP one."""

    command: StrPath | None = None
    args: Sequence[StrPath] = ()
    env: Mapping[str, str] | None = None
    cwd: StrPath | None = None
    url: str | None = None
    headers: Mapping[str, str] | None = None

    def __repr__(self) -> str:
        return f"McpServer(command={self.command!r}, ...)" if self.command else "McpServer(url=...)"


class LaunchOptions(TypedDict, total=False):
    """How to start a runtime. `None` means unset."""

    provider: str | None
    model: str | None
    reasoning_effort: str | None
    max_tokens: int | None
    cwd: StrPath | None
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
    permission_mode: PermissionMode | None
    system_prompt: str | None
    mcp_servers: Mapping[str, McpServer] | None
    telemetry: bool | None
    bridge: bool | None
    shortcuts: bool | None
    stall_timeout: float | None


def check_options(options: Mapping[str, Any], also_known: Iterable[str] = ()) -> None:
    """Raise TypeError or ValueError, naming the option, if `options` cannot start a runtime."""
    for name, value in options.items():
        if name not in _CHECKS:
            raise TypeError(f"unknown option {name!r}{_suggestion(name, also_known)}")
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


def absolute(path: StrPath) -> str:
    """`path` as the user meant it here, since the runtime runs in another directory."""
    return os.path.abspath(os.path.expanduser(path))


def provider_of(options: Mapping[str, Any]) -> str:
    # With `providers`, falling back to the default would send prompts to a gateway not meant.
    named = options.get("provider")
    candidates: list[str] = [named] if named else list(options.get("providers") or ())
    if len(candidates) > 1:
        raise ValueError(f"provider must say which of providers to use: {', '.join(candidates)}")
    return candidates[0] if candidates else DEFAULT_PROVIDER


def models_of(provider: Provider) -> list[Model]:
    return [Model(model) if isinstance(model, str) else model for model in provider.models]


Check = Callable[[str, Any], None]


def _suggestion(name: str, also_known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name, {*_CHECKS, *also_known}, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _expect(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def _flag(name: str, value: Any) -> None:
    _expect(name, value, bool, "True or False")


def _string(name: str, value: Any) -> None:
    _expect(name, value, str, "a string")
    if "\0" in value:
        raise ValueError(f"{name} must not contain a NUL character")


def _text(name: str, value: Any) -> None:
    _string(name, value)
    if not value.strip():
        raise ValueError(f"{name} must not be empty")


def _count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not 0 <= value <= _LARGEST_JS_INTEGER:
        raise ValueError(f"{name} must be positive and below 2**53 (0 means unset), not {value}")


def _seconds(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not value > 0:
        raise ValueError(f"{name} must be more than 0 seconds, not {value}")


def _argument(name: str, value: Any) -> None:
    _string(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _path(name: str, value: Any) -> None:
    _text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _existing(kind: str, exists: Callable[[str], bool]) -> Check:
    def check(name: str, value: Any) -> None:
        _path(name, value)
        if not exists(absolute(value)):
            raise ValueError(f"{name} is not an existing {kind}: {absolute(value)}")

    return check


_file = _existing("file", os.path.isfile)
_directory = _existing("directory", os.path.isdir)


def _storage(name: str, value: Any) -> None:
    _path(name, value)
    if os.path.exists(absolute(value)):
        _directory(name, value)


def _matching(pattern: str, rule: str) -> Check:
    def check(name: str, value: Any) -> None:
        _expect(name, value, str, "a string")
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{name} must be {rule}")

    return check


_variable = _matching(r"[^=\0]+", "a variable's name, without '='")
_identifier = _matching(r"[A-Za-z0-9][\w.-]*", "a name of letters, digits, '.', '_' and '-'")
_key_variable = _matching(r"(?a)[A-Za-z_]\w*", "the name of the variable that holds the key")
_server_name = _matching(r"(?a)[\w-]{1,32}", "1 to 32 ASCII letters, digits, '_' and '-'")
_header_name = _matching(r"(?a)[\w!#$%&'*+.^`|~-]+", "an HTTP header's name")
_header_value = _matching(r"[\t\x20-\x7e]*", "one line of ASCII")
_api_key = _matching(r"\s*[\x21-\x7e]+\s*", "one word of printable ASCII")


def _one_of(choices: tuple[str, ...]) -> Check:
    def check(name: str, value: Any) -> None:
        _string(name, value)
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

    return check


def _url(name: str, value: Any) -> None:
    _text(name, value)
    try:
        parts = urlsplit(value.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", value.strip()):
        raise ValueError(f"{name} must be an http:// or https:// URL with a host")
    if "@" in parts.netloc:
        raise ValueError(f"{name} must not hold a user name or password: the runtime refuses them")


def check_base_url(name: str, value: Any) -> None:
    _url(name, value)
    if "?" in value or "#" in value:
        raise ValueError(f"{name} must have no query or fragment, as a path is appended to it")


def _list_of(item: Check) -> Check:
    def check(name: str, value: Any) -> None:
        if isinstance(value, str | bytes | Model) or not isinstance(value, Sequence):
            raise TypeError(f"{name} must be a list, not {type(value).__name__}")
        for index, each in enumerate(value):
            item(f"{name}[{index}]", each)

    return check


def _mapping_of(key: Check, item: Check) -> Check:
    def check(name: str, value: Any) -> None:
        _expect(name, value, Mapping, "a mapping")
        for label, each in value.items():
            key(f"each key of {name}", label)
            item(f"{name}[{label!r}]", each)

    return check


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _fields(name: str, value: Any, kind: type, **checks: Check) -> None:
    _expect(name, value, kind, f"a {kind.__name__}")
    for field, check in checks.items():
        check(f"{name}.{field}", getattr(value, field))


def _model(name: str, value: Any) -> None:
    if isinstance(value, str):
        _text(name, value)
        return
    limit = _optional(_count)
    _fields(name, value, Model, id=_text, context_window=limit, max_tokens=limit, images=_flag)


def _provider(name: str, value: Any) -> None:
    _fields(
        name,
        value,
        Provider,
        api=_one_of(get_args(Api)),
        base_url=check_base_url,
        api_key_env=_key_variable,
        models=_list_of(_model),
    )
    ids = [model.id for model in models_of(value)]
    if not ids or len(set(ids)) < len(ids):
        raise ValueError(f"{name}.models must list at least one model, each once")


def _route_name(name: str, value: Any) -> None:
    _identifier(name, value)
    if value == DEFAULT_PROVIDER:
        raise ValueError(f"{DEFAULT_PROVIDER!r} is built in: set base_url, or pick another name")


def _mcp_server(name: str, value: Any) -> None:
    _fields(
        name,
        value,
        McpServer,
        command=_optional(_path),
        args=_list_of(_argument),
        env=_optional(_mapping_of(_variable, _string)),
        cwd=_optional(_directory),
        url=_optional(_url),
        headers=_optional(_mapping_of(_header_name, _header_value)),
    )
    stdio = value.command and not (value.url or value.headers)
    http = value.url and not (value.command or value.args or value.env or value.cwd)
    if not (stdio or http):
        raise ValueError(f"{name} takes either command (with args, env, cwd) or url (with headers)")


_CHECKS: dict[str, Check] = {
    "provider": _text,
    "model": _text,
    "reasoning_effort": _text,
    "max_tokens": _count,
    "cwd": _directory,
    "runtime_cwd": _directory,
    "env": _mapping_of(_variable, _optional(_string)),
    "base_url": check_base_url,
    "api_key": _api_key,
    "home": _storage,
    "profile": _identifier,
    "patches": _list_of(_file),
    "cordis": _file,
    "session_root": _storage,
    "launch_args": _list_of(_argument),
    "command": _path,
    "args": _list_of(_argument),
    "runtime_bin": _path,
    "runtime_version": _text,
    "providers": _mapping_of(_route_name, _provider),
    "permission_mode": _one_of(get_args(PermissionMode)),
    "system_prompt": _string,
    "mcp_servers": _mapping_of(_server_name, _mcp_server),
    "telemetry": _flag,
    "bridge": _flag,
    "shortcuts": _flag,
    "stall_timeout": _seconds,
}
