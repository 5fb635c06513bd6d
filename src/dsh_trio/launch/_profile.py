"""What a profile in a home is made of."""

import json
from collections.abc import Iterable
from pathlib import Path

from . import _rows
from ._home import configuration_in

_WEB_BUNDLE = "@deepseek-ai/dsh-web-app"
_BASE_BUNDLE = "@deepseek-ai/dsh-base"
_STOCK_BUNDLES = [_BASE_BUNDLE, "@deepseek-ai/dsh-sdk-app"]


class Profile:
    def __init__(self, home: Path, name: str) -> None:
        self.name = name
        self._home = home
        self._folder = home / "profiles" / name
        files = [
            home / "cordis.patch.yml",
            home / "settings.yaml",
            self._folder / "cordis.patch.yml",
        ]
        self.configuration = configuration_in(*files)
        try:
            manifest = json.loads((self._folder / "package.json").read_bytes())
            self._bundles = list(manifest["dsh"]["profile"]["bundles"])
        except OSError, ValueError, LookupError, TypeError:
            # The runtime is about to create this profile, or to say what is wrong with it.
            self._bundles = [] if name == "sdk-minimal" else _STOCK_BUNDLES

    @property
    def has_base(self) -> bool:
        """Whether it has the rows of `sdk`, among them the sandbox and third-party providers."""
        return _BASE_BUNDLE in self._bundles

    @property
    def is_web(self) -> bool:
        """Whether it is the web UI, where a person chooses the routes and modes on a page."""
        return _WEB_BUNDLE in self._bundles or self.name == "web"

    def shortcuts(self, *, is_extended: bool, needs_providers: bool) -> list[_rows.Row]:
        """Patches that save time. `is_extended` says that the user adds patches or arguments."""
        idle = [*_rows.IDLE_ROWS, *(() if needs_providers else _rows.OTHER_ROUTE_ROWS)]
        rows = _rows.disable(idle) if not is_extended and self.can_spare(idle) else []
        if self.name == "sdk-minimal" and not self._names(_rows.QUICK_SHELL_EXIT["id"]):
            rows.append(_rows.QUICK_SHELL_EXIT)
        return rows

    def can_spare(self, rows: Iterable[str]) -> bool:
        """Whether it is the stock `sdk`, and the home neither names `rows` nor adds a plugin."""
        if (self._home / "settings.yaml").exists():
            return False  # The `settings` row has yet to import it.
        return self._bundles == _STOCK_BUNDLES and not self._names("insert", *rows)

    def _names(self, *words: str) -> bool:
        """Whether the home's own configuration has any of `words`."""
        return any(word in self.configuration for word in words)
