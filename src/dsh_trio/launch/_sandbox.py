"""Whether the runtime's sandbox has a backend on this machine."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Mapping

_PROBE_SECONDS = 5
# What the runtime itself asks of bubblewrap before it trusts it.
_PROBE = "--ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent -- true"


def missing_backend(env: Mapping[str, str]) -> str | None:
    """Why the agent's shell commands will be refused, if they will."""
    if sys.platform != "linux":
        return None  # macOS and Windows come with theirs
    refused = "the agent's shell commands will be refused, because its sandbox"
    bwrap = shutil.which("bwrap", path=env.get("PATH"))
    if bwrap is None:
        return f"{refused} has no backend: install bubblewrap (apt install bubblewrap)"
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
