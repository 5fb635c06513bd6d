"""The options that are rows in the runtime's plugin tree.

Rows are written as JSON, which is also YAML, so that no text of the user's is interpreted.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._options import LaunchOptions, McpServer, absolute
from ._resolve import find_program

Row = dict[str, Any]

_JS = Path(__file__).absolute().parent.parent / "_js"
_PLUGINS = _JS / "plugins"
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
    # What only those rows use.
    *("typert", "config-editor", "storage", "storage-json", "storage-domain"),
    # The web page's slash commands, and its choice of a model.
    *("commands", "command-compact", "command-feedback", "command-goal", "agent-default-model"),
)
# The routes beside the default one: third parties', and that of a person's DeepSeek account.
OTHER_ROUTE_ROWS = (PROVIDERS_ROW, "llm-deepseek-account", "deepseek-account", "authorization")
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
PATCH_CHECK: Row = {"id": "dsh-trio-patches", "name": str(_PLUGINS / "patch-check.mjs")}
# Linux refuses to start a process with a longer variable.
_MAX_VARIABLE_BYTES = 128_000
# Node fires a longer timer at once.
LONGEST_TIMER_MS = 2**31 - 1


def added_rows(
    options: LaunchOptions,
    env: dict[str, str],
    *,
    bridge: bool,
    shortcuts: bool,
    spared_tools: Iterable[str] = (),
) -> list[Row]:
    """The rows that we add on every generation. Their secrets go into `env`."""
    rows: list[Row] = []
    if bridge:
        config: Row = {
            "shortcuts": shortcuts,
            "sparedTools": list(spared_tools),
            "stallTimeoutMs": stall_timeout_ms(options),
        }
        plugin = str(_JS / "bridge/index.mjs")
        rows.append({"id": "dsh-trio-bridge", "name": plugin, "config": config})
    else:
        rows.append({"id": "dsh-trio-lifetime", "name": str(_JS / "bridge/lifetime.mjs")})
    if (text := options.get("system_prompt")) is not None:
        plugin = str(_PLUGINS / "system-prompt.mjs")
        rows.append({"id": "dsh-trio-system-prompt", "name": plugin, "config": {"text": text}})
    for index, (name, server) in enumerate((options.get("mcp_servers") or {}).items()):
        settings, label = _mcp_config(name, server, env), f"mcp_servers[{name!r}]"
        config = through_environment(settings, f"DSH_TRIO_MCP_{index}", env, label)
        rows.append({"id": f"mcp-{name}", "name": "@deepseek-ai/dsh-mcp-client", "config": config})
    return rows


def disable(rows: Iterable[str]) -> list[Row]:
    return [{"id": row, "disabled": True} for row in rows]


def launch_row(config: Row) -> Row:
    return {"id": "dsh-trio-launch", "name": str(_PLUGINS / "launch.mjs"), "config": config}


def through_environment(value: object, variable: str, env: dict[str, str], label: str) -> Row:
    """Stands for `value` in a row, which is then neither on disk nor searched for expressions."""
    env[variable] = json.dumps(value)
    if len(env[variable]) > _MAX_VARIABLE_BYTES:
        raise ValueError(f"{label} is over {_MAX_VARIABLE_BYTES} bytes")
    # The runtime keeps DSH_* variables from everything that it starts.
    return {"__jsExpr": f"JSON.parse(process.env.{variable})"}


def milliseconds(seconds: float) -> int:
    return math.ceil(min(1000 * seconds, LONGEST_TIMER_MS))


def stall_timeout_ms(options: LaunchOptions) -> int:
    return milliseconds(options.get("stall_timeout") or 300)


def _mcp_config(name: str, server: McpServer, env: Mapping[str, str]) -> Row:
    config: Row = {"serverName": name, "failOnStartupError": True}
    if server.timeout:
        config["toolCallTimeoutMs"] = milliseconds(server.timeout)
    if server.command is None:
        headers = dict(server.headers or {})
        return config | {"transport": "streamable-http", "url": server.url, "headers": headers}
    label = f"mcp_servers[{name!r}].command"
    return config | {
        "transport": "stdio",
        "command": find_program(server.command, {**env, **(server.env or {})}, label),
        "args": [os.fspath(each) for each in server.args],
        # By this name, the preload labels what the server writes to stderr.
        "env": {**(server.env or {}), "DSH_TRIO_MCP_NAME": name},
        "cwd": absolute(server.cwd or os.curdir),
    }
