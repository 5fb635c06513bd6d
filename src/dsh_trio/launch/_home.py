"""What the user has saved in a home."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ._secrets import named_secret

_IS = r"""["']?\s*:\s*["']?"""


def saved_keys(home: Path) -> dict[str, str]:
    """The keys that the runtime can find in `home`, by the name of their variable."""
    found: dict[Any, Any] = {}
    if text := read_text(home / ".env"):
        from io import StringIO

        from dotenv import dotenv_values

        values = dotenv_values(stream=StringIO(text), interpolate=False)
        found |= {name: value for name, value in values.items() if named_secret(name)}
    if text := read_text(home / ".credentials.yaml"):
        import yaml

        try:
            document = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError:
            document = None  # The runtime says what is wrong with it.
        refs = document.get("refs", document) if isinstance(document, dict) else None
        found |= refs if isinstance(refs, dict) else {}
    return {name: value for name, value in found.items() if value and isinstance(value, str)}


def settings_without(home: Path, sections: Collection[str]) -> str | None:
    """The home's settings.yaml less these sections, or None if it has none of them."""
    text = read_text(home / "settings.yaml")
    if not any(section in text for section in sections):
        return None
    import yaml

    try:
        # As nodes, since this YAML library and the runtime's read words such as `off` differently.
        document = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return None
    if not isinstance(document, yaml.MappingNode):
        return None
    document.value = [pair for pair in document.value if pair[0].value not in sections]
    return str(yaml.serialize(document))


def asks_for_read_only(configuration: str) -> bool:
    text = re.sub(r"\s#.*", "", configuration)
    modes = re.findall(rf"\b(?:defaultPreset|mode){_IS}([\w-]+)", text)
    for preset in set(modes):  # The user may have defined it.
        modes += re.findall(rf"(?<![\w-]){preset}{_IS}[^}}]{{0,200}}?sandbox{_IS}([\w-]+)", text)
    return "read-only" in modes


def configuration_in(*files: Path) -> str:
    """The text of YAML files, without their comment lines."""
    lines = [line for file in files for line in read_text(file).splitlines()]
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", "replace")
    except OSError:
        return ""
