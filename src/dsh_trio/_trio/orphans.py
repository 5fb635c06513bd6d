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


def kill_orphans(marker: str, runtime_pid: int) -> list[int]:
    """Kill what provably came from a dead runtime. Returns descriptors that signal the exits."""
    if sys.platform != "linux":
        return []
    entry = f"\0{marker}=".encode()
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    # The runtime led a session of its own, unless its pid has gone to someone else by now.
    session = None if runtime_pid in pids else runtime_pid
    exits = []
    for pid in pids:
        if not _is_ours(pid, entry, session):
            continue
        with suppress(OSError):
            exits.append(os.pidfd_open(pid))
            # Checked again with the process pinned, so that a reused pid is never signalled.
            if _is_ours(pid, entry, session):
                signal.pidfd_send_signal(exits[-1], signal.SIGKILL)
            else:
                os.close(exits.pop())
    return exits


def _is_ours(pid: int, entry: bytes, session: int | None) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            environment = file.readall()
        # A zombie has no environment, and needs no killing.
        return bool(environment) and (entry in b"\0" + environment or os.getsid(pid) == session)
    except OSError:
        return False
