"""The options that are rows in the runtime's plugin tree.

Rows are written as JSON, which is also YAML, so that no text of the user's is interpreted.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._options import LaunchOptions, McpServer, Model, Provider, absolute, models_of
from ._resolve import find_program
from ._secrets import hidden_from_agent

Row = dict[str, Any]

_JS = Path(__file__).absolute().parent.parent / "_js"
_PLUGINS = _JS / "plugins"
PRELOAD = _JS / "boot/preload.cjs"
PROVIDERS_ROW = "llm-pi-ai"
# Slow to start, and of no use to the stock `sdk` profile.
IDLE_ROWS = (
    # Only a cache, but each start reads all of it: a file for every session ever stored.
    "session-projection-cache",
    # The web page's remote API, which that profile has no server for.
    "typert-loader",
    "typert-gateway",
    "remote-access",
    "plugin-manager",
    # Describes every plugin's configuration for a settings page, and nothing else asks it.
    "settings",
)
# The shell of `sdk-minimal` ignores SIGTERM, so each cancel and close would wait out 3 s of grace.
# A patch replaces a row's config whole, so the stock timeout is repeated.
QUICK_SHELL_EXIT: Row = {
    "id": "terminal-bash",
    "config": {"timeoutMs": 300_000, "disposeGraceMs": 200},
}
TELEMETRY_ROWS = (
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "otel",
    "session-telemetry-otel",
)
READY: Row = {"id": "dsh-trio-ready", "name": str(_PLUGINS / "ready.mjs")}
PATCH_CHECK: Row = {"id": "dsh-trio-patches", "name": str(_PLUGINS / "patch-check.mjs")}
# Linux refuses to start a process with a longer variable.
_MAX_VARIABLE_BYTES = 128_000


def added_rows(options: LaunchOptions, env: dict[str, str], *, bridge: bool) -> list[Row]:
    """The rows that we add on every generation. Their secrets go into `env`."""
    rows: list[Row] = []
    if bridge:
        config: Row = {
            "shortcuts": options.get("shortcuts") is not False,
            "stallTimeoutMs": 1000 * (options.get("stall_timeout") or 300),
        }
        plugin = str(_JS / "bridge/index.mjs")
        rows.append({"id": "dsh-trio-bridge", "name": plugin, "config": config})
    if (text := options.get("system_prompt")) is not None:
        plugin = str(_PLUGINS / "system-prompt.mjs")
        rows.append({"id": "dsh-trio-system-prompt", "name": plugin, "config": {"text": text}})
    for index, (name, server) in enumerate((options.get("mcp_servers") or {}).items()):
        # The runtime keeps DSH_* variables from everything that it starts.
        variable = f"DSH_TRIO_MCP_{index}"
        env[variable] = json.dumps(_mcp_config(name, server, env))
        if len(env[variable]) > _MAX_VARIABLE_BYTES:
            raise ValueError(f"mcp_servers[{name!r}] is over {_MAX_VARIABLE_BYTES} bytes")
        config = {"__jsExpr": f"JSON.parse(process.env.{variable})"}
        rows.append({"id": f"mcp-{name}", "name": "@deepseek-ai/dsh-mcp-client", "config": config})
    return rows


def disable(rows: Iterable[str]) -> list[Row]:
    return [{"id": row, "disabled": True} for row in rows]


def providers_row(providers: Mapping[str, Provider], env: dict[str, str]) -> Row:
    routes = {
        name: {
            "api": provider.api,
            "baseURL": provider.base_url.strip(),
            "apiKeyEnv": _conceal(provider.api_key_env, env),
            "models": [_model_config(model) for model in models_of(provider)],
        }
        for name, provider in providers.items()
    }
    plugin = "@deepseek-ai/dsh-llm-pi-ai"
    return {"id": PROVIDERS_ROW, "name": plugin, "config": {"providers": routes}}


def _conceal(variable: str, env: dict[str, str]) -> str:
    """Rename a key's variable if its name would let it through to the agent's commands."""
    alias = f"DSH_TRIO_KEY_{variable}"
    if variable in env and not hidden_from_agent(variable):
        env[alias] = env.pop(variable)
    return alias if alias in env else variable


def _model_config(model: Model) -> Row:
    config = {
        "id": model.id,
        "contextWindow": model.context_window,
        "maxTokens": model.max_tokens,
        "input": ["text", "image"] if model.images else ["text"],
    }
    return {key: value for key, value in config.items() if value}


def _mcp_config(name: str, server: McpServer, env: Mapping[str, str]) -> Row:
    config: Row = {"serverName": name, "failOnStartupError": True}
    if server.command is None:
        headers = dict(server.headers or {})
        return config | {"transport": "streamable-http", "url": server.url, "headers": headers}
    label = f"mcp_servers[{name!r}].command"
    return config | {
        "transport": "stdio",
        "command": find_program(server.command, {**env, **(server.env or {})}, label),
        "args": [os.fspath(each) for each in server.args],
        "env": dict(server.env or {}),
        "cwd": absolute(server.cwd or os.curdir),
    }
