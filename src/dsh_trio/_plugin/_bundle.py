"""The files of the installed plugin."""

import json
import sys
from fnmatch import fnmatchcase
from importlib.resources import files
from importlib.resources.abc import Traversable


def bundle_files() -> dict[str, bytes]:
    """Each file's name and content. The plugin will run its healer with this interpreter."""
    sources = files("dsh_trio") / "_js"
    own = [file for file in (sources / "heal-plugin").iterdir() if file.is_file()]
    hook = [file for file in (sources / "bridge").iterdir() if fnmatchcase(file.name, "heal*.mjs")]
    # -P: the runtime's directory is often a workspace, whose files must not shadow our imports.
    command = [sys.executable, "-P", "-m", "dsh_trio._plugin._child"]
    return {
        **{file.name: file.read_bytes() for file in (*hook, *own)},
        "healer.json": json.dumps({"command": command}).encode(),
        "client.js": _client_script(sources / "heal-plugin/page").encode(),
    }


def _client_script(page: Traversable) -> str:
    """The page as one script, in a block because the web UI joins all plugins' scripts."""
    modules = []
    for file in sorted(page.iterdir(), key=lambda file: file.name):
        text = file.read_text("utf-8")
        if file.name.endswith(".css"):
            text = f"module.exports = {json.dumps(text)}"
        elif file.name.endswith(".json"):
            text = f"module.exports = {text}"
        elif not file.name.endswith(".cjs"):
            continue
        modules.append(f"'./{file.name}'(module, require) {{\n{text}\n}},\n")
    loader = (page / "loader.js").read_text("utf-8")
    return f"{{\nconst MODULES = {{\n{''.join(modules)}}}\n{loader}}}\n"
