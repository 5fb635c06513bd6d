"""What a profile in a home is made of."""

from __future__ import annotations

import json
from pathlib import Path

from ._rows import PROVIDERS_ROW

_BASE_BUNDLE = "@deepseek-ai/dsh-base"
_STOCK_BUNDLES = [_BASE_BUNDLE, "@deepseek-ai/dsh-sdk-app"]


class Profile:
    def __init__(self, home: Path, name: str) -> None:
        self._home = home
        self._folder = home / "profiles" / name
        try:
            manifest = json.loads((self._folder / "package.json").read_bytes())
            self._bundles = list(manifest["dsh"]["profile"]["bundles"])
        except (OSError, ValueError, LookupError, TypeError):
            # The runtime is about to create this profile, or to say what is wrong with it.
            self._bundles = [] if name == "sdk-minimal" else _STOCK_BUNDLES

    @property
    def has_base(self) -> bool:
        """Whether it has the rows of `sdk`, among them the sandbox and third-party providers."""
        return _BASE_BUNDLE in self._bundles

    def may_use_providers(self) -> bool:
        """Whether anything in the home could configure the row for third-party providers."""
        if self._bundles != _STOCK_BUNDLES:
            return True
        files = [*self._home.glob("*.y*ml"), *self._home.glob("*.json")]
        return any(mentions(file, PROVIDERS_ROW) for file in (*files, *self._folder.glob("*.yml")))


def mentions(file: Path, word: str) -> bool:
    try:
        return word.encode() in file.read_bytes()
    except OSError:
        return False
