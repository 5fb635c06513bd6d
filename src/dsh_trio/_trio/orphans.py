"""Finds the processes that a runtime left behind. Tool shells escape its process group."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def new_marker() -> str:
    """The name of an environment variable that only one runtime's descendants carry."""
    # The runtime withholds names that start with DSH_ from its tools.
    return f"TRIO_RUNTIME_{os.urandom(12).hex().upper()}"


def kill_orphans(marker: str, runtime_pid: int) -> list[int]:
    """Kill what provably came from a dead runtime, and return those pids."""
    if sys.platform != "linux":
        return []
    entry = f"\0{marker}=".encode()
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    # The runtime led a session of its own, unless its pid has gone to someone else by now.
    session = None if runtime_pid in pids else runtime_pid
    killed = []
    for pid in pids:
        if _is_ours(pid, entry, session):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)
    return killed


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


def _is_ours(pid: int, entry: bytes, session: int | None) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            environment = file.readall()
        # A zombie has no environment, and needs no killing.
        return bool(environment) and (entry in b"\0" + environment or os.getsid(pid) == session)
    except OSError:
        return False
