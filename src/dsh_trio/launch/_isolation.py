"""What keeps a launch to its options, whatever the workspace, the home and `~` hold."""

import os
import re
from pathlib import Path

from . import _home, _routes, _rows
from ._environment import MODE_VARIABLE
from ._folders import Scratch, choose_home, default_home
from ._options import DEFAULT_PROVIDER, UNSANDBOXED, LaunchOptions, absolute, provider_of
from ._rows import Row
from ._sandbox import find_bwrap

_APPROVAL = {"read-only": "ask", "workspace-write": "ask", UNSANDBOXED: "never"}
# The rows that send the key and a query to DeepSeek's own address.
_SEARCH_ROWS = ("web-search-deepseek", "web-deepseek-api")
_SEARCH_SETTINGS = ("searchProvider", *_SEARCH_ROWS)
_PROVIDER_SETTING = re.compile(r"""[pP]rovider["']?\s*:\s*["']?([\w.-]+)""")


class Isolation:
    """`passed` is the configuration that the program passed, and `saved` that of the home."""

    def __init__(
        self, options: LaunchOptions, env: dict[str, str], scratch: Scratch, passed: str, saved: str
    ) -> None:
        self._options, self._env, self._scratch = options, env, scratch
        self._passed, self._saved = passed, saved
        self._home = Path(env["DSH_HOME"])
        self.can_search = True
        """Whether `changes_to_base` has left `web_search` in."""
        self._amendments: dict[str, Row] = {}
        self._needs_sandbox = False
        # A file that the program passes beats the environment, but not the option.
        named = options.get("base_url") or "baseURL" not in passed
        self._base_url = env.get("DEEPSEEK_BASE_URL") if named else None
        self._runtime_temp = scratch.folder("runtime")
        env.update(
            dict.fromkeys(("TEMP", "TMP") if os.name == "nt" else ("TMPDIR",), self._runtime_temp)
        )

    def address(self) -> str | None:
        """The address that was asked for the provider that answers."""
        name, providers = provider_of(self._options), self._options.get("providers") or {}
        if name in providers:
            return _routes.addresses(providers[name])[0]
        return self._base_url if name == DEFAULT_PROVIDER else None

    def changes_to_base(self) -> list[Row]:
        """Patches for a profile that has the stock sandbox. They come after the home's."""
        # A mode that was asked for is compared after the start, and a passed file may do anything.
        self._needs_sandbox = not (self._env.get(MODE_VARIABLE) or self._passed)
        rows = [*self._permission_rows(), *self._search_rows()]
        rows.append({"id": "spill-local", "config": {"root": self._runtime_temp}})
        owned = ["permission", *([_rows.PROVIDERS_ROW] if self._options.get("providers") else [])]
        if (settings := _home.settings_without(self._home, owned)) is not None:
            # This plugin of 0.1.5 lays the file over every patch. Later releases import it.
            config = {"path": self._scratch.write("settings.yaml", settings)}
            rows.append(
                {"id": "settings", "name": "@deepseek-ai/dsh-settings-file", "config": config}
            )
        return rows + [{"id": row, "inject": ["dshTrioLaunch"]} for row in self._amendments]

    def plugin_row(self, *, bridge: bool) -> Row:
        options, env = self._options, self._env
        routes = _routes.route_settings(options, env, self._base_url, bridge=bridge)
        routes["named"] += _PROVIDER_SETTING.findall(self._passed)
        user = env.get("HOME") or os.path.expanduser("~")
        homes = [self._home, Path(absolute(env.get("DSH_AGENTS_HOME") or Path(user, ".agents")))]
        personal = [str(home / name) for home in homes for name in ("AGENTS.md", "skills")]
        whose = options.get("instructions") or "workspace"
        other_homes = [default_home(), Path(user, ".dsh"), choose_home(None, None, os.environ)]
        # The keys are listed apart, as their file may be a link out of the home.
        hidden = [self._home, self._home / ".env", *other_homes, self._scratch.shared_folder]
        folders = {
            "hidden": [absolute(folder) for folder in hidden],
            "readable": [self._runtime_temp, *(personal if whose == "all" else [])],
            "temp": self._scratch.folder("tmp"),
            "bwrap": find_bwrap(env, env["DSH_CWD"]),
        }
        return _rows.launch_row(
            {
                "routes": routes,
                "folders": folders,
                "instructions": {"whose": whose, "personal": personal},
                "amendments": self._amendments,
                "needsSandbox": self._needs_sandbox,
            }
        )

    def _permission_rows(self) -> list[Row]:
        # Where nothing is asked, the home may narrow the mode but not widen it.
        unasked = "read-only" if _home.asks_for_read_only(self._saved) else "workspace-write"
        mode = self._env.get(MODE_VARIABLE, unasked)
        presets = {name: {"sandbox": name, "approval": how} for name, how in _APPROVAL.items()}
        configs = {
            "sandbox": {},
            "sandbox-policy": {"mode": mode, "workspaceRoot": self._env["DSH_CWD"]},
            "approval": {"policy": _APPROVAL[mode]},
            "permission": {"presets": presets},
        }
        return [{"id": row, "config": config} for row, config in configs.items()]

    def _search_rows(self) -> list[Row]:
        if any(word in self._passed for word in _SEARCH_SETTINGS):
            return []
        if address := self._env.get("DEEPSEEK_SEARCH_BASE_URL", "").strip():
            self._amendments["web-search-deepseek"] = {"baseURL": address}
            return []
        only_deepseek = (
            provider_of(self._options) == DEFAULT_PROVIDER
            and not self._options.get("providers")
            and (self._base_url is None or _routes.is_deepseeks(self._base_url))
            and "baseURL" not in self._passed + self._saved
        )
        if only_deepseek:
            return []
        self.can_search = False
        self._amendments["tool-web"] = {"search": False}
        return _rows.disable(_SEARCH_ROWS)
