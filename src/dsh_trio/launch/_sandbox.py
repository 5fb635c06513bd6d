"""Which program runs the sandbox on this machine, and whether it works."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin")
_PROBE_SECONDS = 5
# What the runtime itself asks of bubblewrap before it trusts it.
_PROBE = "--ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent -- true"


def find_bwrap(env: Mapping[str, str], workspace: str) -> str | None:
    """It runs unconfined, and a project's own folders are often on PATH, as `.venv/bin` is."""
    workspace = os.path.realpath(workspace)
    folders = [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]
    for folder in sorted(folders, key=lambda folder: folder not in _SYSTEM_FOLDERS):
        program = Path(os.path.realpath(Path(folder, "bwrap")))
        is_trusted = folder in _SYSTEM_FOLDERS or not program.is_relative_to(workspace)
        if is_trusted and program.is_file() and os.access(program, os.X_OK):
            return str(program)
    return None


def missing_backend(bwrap: str | None) -> str | None:
    """Why the agent's shell commands will be refused, if they will."""
    if sys.platform != "linux":
        return None  # macOS and Windows come with theirs
    refused = "the agent's shell commands will be refused, because its sandbox"
    if bwrap is None:
        cure = "install bubblewrap outside the workspace (apt install bubblewrap)"
        return f"{refused} has no backend: {cure}"
    try:
        subprocess.run(
            [bwrap, *_PROBE.split()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
        return f"{refused} cannot start ({said}): allow bubblewrap to create user namespaces"
    return None
