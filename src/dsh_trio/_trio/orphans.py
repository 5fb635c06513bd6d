"""Finds the processes that a runtime left behind. Tool shells escape its process group."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress


def new_marker() -> str:
    """The name of an environment variable that only one runtime's descendants carry."""
    # The runtime withholds names that start with DSH_ from its tools.
    return f"TRIO_RUNTIME_{os.urandom(12).hex().upper()}"


def kill_marked(marker: str) -> list[int]:
    """Kill each process that carries the marker. Returns descriptors that signal their exits."""
    if sys.platform != "linux":
        return []
    entry = f"\0{marker}=".encode()
    exits = []
    for name in os.listdir("/proc"):
        if not (name.isdigit() and _carries(name, entry)):
            continue
        with suppress(OSError):
            exits.append(os.pidfd_open(int(name)))
            # Checked again with the process pinned, so that a reused pid is never signalled.
            if _carries(name, entry):
                signal.pidfd_send_signal(exits[-1], signal.SIGKILL)
            else:
                os.close(exits.pop())
    return exits


def _carries(pid: str, entry: bytes) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            return entry in b"\0" + file.readall()
    except OSError:
        return False
