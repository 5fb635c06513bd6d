"""From flags to the options of `open_harness`. Nothing here loads the core before the boot."""

from __future__ import annotations

import argparse
import json
import logging
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_trio.launch import LaunchOptions, McpServer, Model, Provider, check_options
from dsh_trio.launch._folders import choose_home
from dsh_trio.launch._options import DEFAULT_PROVIDER, absolute

if TYPE_CHECKING:
    from dsh_trio import Pool

KEY_VARIABLE = "DEEPSEEK_API_KEY"


def launch_options(args: argparse.Namespace) -> LaunchOptions:
    return {
        "home": args.home,
        "runtime_bin": args.runtime_bin,
        "runtime_version": args.runtime_version,
        "profile": args.profile,
        "patches": args.patch,
        "cordis": args.cordis,
        "session_root": args.session_root,
    }


def agent_options(args: argparse.Namespace, *, images: bool = False) -> LaunchOptions:
    """Raises ValueError for flags that do not fit together, and for a key that is missing."""
    if args.heal_rules and (args.heal or args.heal_trust):
        raise ValueError("--heal-rules takes the place of --heal and --heal-trust; give only one")
    options: LaunchOptions = {
        **launch_options(args),
        "provider": args.provider,
        "model": args.model,
        "reasoning_effort": args.reasoning_effort,
        "max_tokens": args.max_tokens,
        "cwd": args.cwd,
        "permission_mode": args.permission_mode,
        "system_prompt": args.system_prompt,
        "stall_timeout": args.stall_timeout,
        "mcp_servers": _mcp_servers(args),
    }
    if args.api:
        options["providers"] = {args.provider or "gateway": _provider(args, images)}
    elif args.context_window or args.header_env or args.compat:
        raise ValueError("--context-window, --header-env and --compat also need --api")
    elif args.provider not in (None, DEFAULT_PROVIDER):
        if args.base_url or args.api_key_env:
            raise ValueError("with --provider, --base-url and --api-key-env also need --api")
    else:
        options["base_url"] = args.base_url
        options["api_key"] = os.environ.get(args.api_key_env or KEY_VARIABLE, "").strip() or None
    check_options(options)
    # Another address may need no key, and a route of the user's configuration names its own.
    is_deepseeks = not args.base_url and args.provider in (None, DEFAULT_PROVIDER)
    if not key_is_set(args) and (args.api_key_env or (is_deepseeks and not key_files(args))):
        raise ValueError(missing_key(args))
    return options


def _provider(args: argparse.Namespace, images: bool) -> Provider:
    if not (args.base_url and args.model):
        raise ValueError("--api also needs --base-url and --model")
    effort = args.reasoning_effort
    reasoning = ["off", "high"] if effort == "off" else bool(effort)
    model = Model(args.model, args.context_window, images=images, reasoning=reasoning)
    headers = {}
    for header, variable in _pairs("--header-env", args.header_env).items():
        headers[header] = os.environ.get(variable, "").strip()
        if not headers[header]:  # Not quoted, in case it is the value itself.
            raise ValueError("a variable that --header-env names is not set")
    compat = {name: _value(text) for name, text in _pairs("--compat", args.compat).items()}
    # No default key: DeepSeek's must not go to a third party unasked.
    return Provider(args.api, args.base_url, args.api_key_env, [model], headers, compat)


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


def key_is_set(args: argparse.Namespace) -> bool:
    return bool(os.environ.get(args.api_key_env or KEY_VARIABLE, "").strip())


def key_files(args: argparse.Namespace) -> list[Path]:
    """The files in which the runtime may find a key by itself. We do not read them."""
    workspace = Path(absolute(getattr(args, "cwd", None) or os.curdir))
    home = choose_home(args.home, args.profile, os.environ)
    places = [home / ".credentials.yaml", home / ".env", workspace / ".env"]
    places += map(Path, filter(None, [args.cordis, *(args.patch or ())]))
    return [place for place in places if place.is_file()]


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
    logging.getLogger("dsh_trio").addFilter(lambda record: "sandbox" not in record.getMessage())
