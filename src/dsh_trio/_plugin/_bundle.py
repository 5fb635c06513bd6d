"""The files of the installed plugin."""

import json
import sys
from importlib.resources import files

PACKAGE = "dsh-trio-heal"


def bundle_files() -> dict[str, bytes]:
    """Each file's name and content. The plugin will run its healer with this interpreter."""
    sources = files("dsh_trio")
    # -P: the runtime's directory is often a workspace, whose files must not shadow our imports.
    command = [sys.executable, "-P", "-m", "dsh_trio._plugin._child"]
    return {
        **{file.name: file.read_bytes() for file in (sources / "_plugin/bundle").iterdir()},
        "heal.mjs": (sources / "_js/bridge/heal.mjs").read_bytes(),
        "healer.json": json.dumps({"command": command}).encode(),
        "client.js": _client_script().encode(),
    }


def _client_script() -> str:
    """The page as one script, in a block because the web UI joins all plugins' scripts."""
    page = files("dsh_trio") / "_plugin/page"
    strings, style, script = (
        (page / name).read_text("utf-8") for name in ("strings.json", "page.css", "page.js")
    )
    return f"{{\nconst STRINGS = {strings}\nconst STYLE = {json.dumps(style)}\n{script}}}\n"
