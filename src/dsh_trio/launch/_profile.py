"""What a profile in a home is made of."""

from __future__ import annotations

import json
from pathlib import Path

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

    def can_spare(self, rows: list[str]) -> bool:
        """Whether it is the stock `sdk`, and the home neither names `rows` nor adds a plugin."""
        if (self._home / "settings.yaml").exists():
            return False  # The `settings` row has yet to import it.
        return self._bundles == _STOCK_BUNDLES and not self.names("insert", *rows)

    def names(self, *words: str) -> bool:
        """Whether the home's own configuration has any of `words`."""
        files = [*self._home.glob("*.y*ml"), self._folder / "cordis.patch.yml"]
        return any(mentions(file, *words) for file in files)


def mentions(file: Path, *words: str) -> bool:
    """Whether a YAML file has any of `words` outside its comment lines."""
    try:
        lines = file.read_text("utf-8", "replace").splitlines()
    except OSError:
        return False
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    return any(word in text for word in words)
