"""From flags to the options of `open_harness`. It loads neither Trio nor the core."""

from __future__ import annotations

import argparse
import json
import logging
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from dsh_trio import ArgumentError, Budget
from dsh_trio._cli._parser import NO_TOOLS
from dsh_trio.launch import (
    DEFAULT_PROVIDER,
    LaunchOptions,
    McpServer,
    Model,
    Provider,
    check_options,
    choose_home,
    is_deepseeks,
    prepare,
    saved_keys,
)
from dsh_trio.launch import KEY_VARIABLE as KEY_VARIABLE

if TYPE_CHECKING:
    from dsh_trio import Pool

UNSANDBOXED = "danger-full-access"
_ADDRESS_VARIABLE = "DEEPSEEK_BASE_URL"
_FLAGS = {
    "provider": "--provider",
    "model": "--model",
    "builtin_tools": "--tools",
    "reasoning_effort": "--reasoning-effort",
}


class Route(NamedTuple):
    """What a batch's task asks for. None leaves the choice to the flags."""

    provider: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None


FLAGS_ROUTE = Route()


def launch_options(args: argparse.Namespace) -> LaunchOptions:
    return {
        "home": args.home,
        "runtime_bin": args.runtime_bin,
        "runtime_version": args.runtime_version,
        "profile": args.profile,
        "patches": args.patch,
        "cordis": args.cordis,
        "session_root": args.session_root,
        "shortcuts": not args.no_shortcuts,
    }


def agent_options(
    args: argparse.Namespace, *, images: bool = False, routes: Iterable[Route] = (FLAGS_ROUTE,)
) -> LaunchOptions:
    """Raises ValueError for flags that do not fit together, and for a key that is missing."""
    if args.heal_rules == "":  # As from a variable that is not set.
        raise ValueError("--heal-rules is empty; give a file, or leave the flag out")
    if args.heal_rules and (args.heal or args.heal_trust):
        raise ValueError("--heal-rules takes the place of --heal and --heal-trust; give only one")
    options: LaunchOptions = {
        **launch_options(args),
        "provider": named_provider(args),
        "model": args.model,
        "reasoning_effort": args.reasoning_effort,
        "max_tokens": args.max_tokens,
        "cwd": args.cwd,
        "permission_mode": args.permission_mode,
        "system_prompt": args.system_prompt,
        "builtin_tools": builtin_tools(args),
        "instructions": args.instructions,
        "stall_timeout": args.stall_timeout,
        "mcp_servers": _mcp_servers(args),
    }
    if args.api:
        options["providers"] = {str(named_provider(args)): _provider(args, images, routes)}
    elif args.context_window or args.header_env or args.compat:
        raise ValueError("--context-window, --header-env and --compat also need --api")
    elif args.provider not in (None, DEFAULT_PROVIDER):
        if args.base_url or args.api_key_env:
            raise ValueError("with --provider, --base-url and --api-key-env also need --api")
    else:
        options["base_url"] = args.base_url
    _add_key(args, options)
    check_options(options)
    if args.permission_mode is None:
        _require_sandbox(options)
    return options


def named_provider(args: argparse.Namespace) -> str | None:
    """None unless the user chose one, as naming it lets a stored session's history go there."""
    return args.provider or ("gateway" if args.api else None)


def permission_mode(args: argparse.Namespace) -> str:
    inherited = os.environ.get("DSH_PERMISSION_MODE", "").strip()
    return args.permission_mode or inherited or "workspace-write"


def builtin_tools(args: argparse.Namespace) -> list[str] | None:
    if args.tools is None:
        return None
    return [] if args.tools == NO_TOOLS else args.tools.split(",")


def budget(args: argparse.Namespace) -> Budget:
    return Budget(steps=args.max_steps, tokens=args.token_budget)


def in_terms_of_flags(args: argparse.Namespace, error: ArgumentError) -> ValueError:
    if error.option == "provider" and not named_provider(args):
        return ValueError(
            f"{error}. Give that gateway's flags again, or --provider {DEFAULT_PROVIDER}"
        )
    flag = _FLAGS.get(error.option or "")
    return ValueError(f"{flag}: {error}" if flag else str(error))


def _add_key(args: argparse.Namespace, options: LaunchOptions) -> None:
    is_native = not args.api and args.provider in (None, DEFAULT_PROVIDER)
    # A gateway gets no key unasked, and a route of the user's configuration names its own.
    if not (is_native or args.api_key_env):
        return
    variable = args.api_key_env or KEY_VARIABLE
    key = os.environ.get(variable, "").strip()
    if not key and has_saved_key(args):
        return
    if key := key or key_in_dotenv(variable, args.base_url):
        options["env"] = {variable: key}
        options["api_key"] = key if is_native else None
    elif args.api_key_env or not _is_elsewhere(args):
        raise ValueError(missing_key(args))


def _is_elsewhere(args: argparse.Namespace) -> bool:
    """Whether the native route may lead to a server that needs no key, or name another one."""
    return bool(args.base_url or args.patch or args.cordis)


def _require_sandbox(options: LaunchOptions) -> None:
    with prepare(**options) as launch:
        if not launch.sandboxed:
            raise ValueError(
                "this runtime or profile has no sandbox, so the agent could change any of your "
                f"files; to run it anyway, give --permission-mode {UNSANDBOXED}"
            )


def _provider(args: argparse.Namespace, images: bool, routes: Iterable[Route]) -> Provider:
    if not (args.base_url and args.model):
        raise ValueError("--api also needs --base-url and --model")
    efforts: dict[str, set[str | None]] = defaultdict(set, {args.model: set()})
    for provider, model, effort in routes:
        if provider in (None, named_provider(args)):
            efforts[model or args.model].add(effort or args.reasoning_effort)
    models = [
        Model(id, args.context_window, images=images, reasoning=_reasoning(id, asked, args))
        for id, asked in efforts.items()
    ]
    headers = {}
    for header, variable in _pairs("--header-env", args.header_env).items():
        headers[header] = os.environ.get(variable, "").strip()
        if not headers[header]:  # Not quoted, in case it is the value itself.
            raise ValueError("a variable that --header-env names is not set")
    compat = {name: _value(text) for name, text in _pairs("--compat", args.compat).items()}
    # No default key: DeepSeek's must not go to a third party unasked.
    return Provider(args.api, args.base_url, args.api_key_env, models, headers, compat)


def _reasoning(model: str, asked: set[str | None], args: argparse.Namespace) -> bool | list[str]:
    levels = {level for level in (*asked, args.reasoning_effort) if level}
    if "off" not in levels:
        return bool(levels)
    if None in asked:  # A model that has "off" is told to be so whenever no effort is named.
        raise ValueError(
            f"a task turns the reasoning of {model!r} off, so the others need a "
            "reasoning_effort too; --reasoning-effort gives them one"
        )
    return sorted(levels | {"high"})


def _mcp_servers(args: argparse.Namespace) -> dict[str, McpServer]:
    if args.mcp_timeout and not args.mcp:
        raise ValueError("--mcp-timeout also needs --mcp")
    servers = {}
    for name, server in _pairs("--mcp", args.mcp).items():
        if server.startswith(("http://", "https://")):
            servers[name] = McpServer(url=server, timeout=args.mcp_timeout)
            continue
        try:
            command, *words = shlex.split(server)
        except ValueError as error:
            raise ValueError(f"--mcp {name} is not a command line: {error}") from None
        servers[name] = McpServer(command, words, timeout=args.mcp_timeout)
    return servers


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    parts = [each.partition("=") for each in given or ()]
    pairs = {name.strip(): value.strip() for name, _, value in parts}
    if not all([*pairs, *pairs.values()]) or len(pairs) < len(parts):
        raise ValueError(f"each {flag} takes a name of its own, then '=' and a value")
    return pairs


def _value(text: str) -> object:
    """JSON if it is JSON, and else a string."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def has_saved_key(args: argparse.Namespace) -> bool:
    """Whether the runtime will use a key that is saved in its home."""
    if args.api_key_env or getattr(args, "base_url", None) or os.environ.get(_ADDRESS_VARIABLE):
        return False
    return KEY_VARIABLE in saved_keys(choose_home(args.home, args.profile, os.environ))


def key_in_dotenv(variable: str, base_url: str | None = None) -> str:
    """All that we take from ./.env, which may be a stranger's."""
    if not os.path.isfile(".env"):
        return ""
    from dotenv import dotenv_values

    with open(".env", encoding="utf-8-sig", errors="replace") as file:
        values = dotenv_values(stream=file, interpolate=False)
    key = (values.get(variable) or "").strip()
    address = values.get(_ADDRESS_VARIABLE)
    is_private = address and not is_deepseeks(address)
    has_address = base_url or os.environ.get(_ADDRESS_VARIABLE)
    if key and is_private and not has_address:  # It would go to DeepSeek.
        raise ValueError(
            f"the key in ./.env goes with the {_ADDRESS_VARIABLE} there, and only a key is taken "
            "from that file; if you trust the address, export it or give --base-url"
        )
    return key


def missing_key(args: argparse.Namespace) -> str:
    if args.api_key_env:  # Not quoted, in case it is the key itself.
        return "no API key: the variable that --api-key-env names is not set"
    return f"no API key: set {KEY_VARIABLE}, or try `dsh-trio demo`, which needs none"


def apply_heal_flags(args: argparse.Namespace, pool: Pool) -> None:
    if args.heal_rules:
        pool.set_heal_rules(args.heal_rules)
    elif args.heal or args.heal_trust:
        from dsh_trio import HealRule

        pool.set_heal_rules([HealRule("*", trust=args.heal_trust or "stop-reason")])


def hide_sandbox_warning() -> None:
    """For commands in which no shell runs, so that the sandbox needs no backend."""
    logging.getLogger("dsh_trio.sandbox").setLevel(logging.ERROR)
