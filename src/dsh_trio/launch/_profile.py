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

    def unused(self, rows: list[str]) -> list[str]:
        """Those of `rows` that nothing in the home configures, and no added plugin could need."""
        files = [*self._home.glob("*.y*ml"), *self._folder.glob("cordis.patch.yml")]
        if self._bundles != _STOCK_BUNDLES or any(mentions(file, "insert") for file in files):
            return []
        return [row for row in rows if not any(mentions(file, row) for file in files)]


def mentions(file: Path, word: str) -> bool:
    """Whether a YAML file has `word` outside its comment lines."""
    try:
        lines = file.read_bytes().splitlines()
    except OSError:
        return False
    return any(word.encode() in line for line in lines if not line.lstrip().startswith(b"#"))
