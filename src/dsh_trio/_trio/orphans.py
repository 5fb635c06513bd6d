"""Finds the processes that a runtime left behind. Tool shells escape its process group."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "linux":
    import resource

# Linux does not enforce the limit on file locks, so it can hold a mark that `env -i` leaves alone.
_RLIMIT_LOCKS = 10
# Its low bits are for `_js/bridge/marks.mjs`, which tells runs apart by them.
_SERIAL_BITS = 22


def new_marker() -> str:
    """The name of an environment variable that only one runtime's descendants carry."""
    # The runtime withholds names that start with DSH_ from its tools.
    return f"TRIO_RUNTIME_{os.urandom(12).hex().upper()}"


def mark_limit(marker: str, runtime_pid: int) -> None:
    """Give a runtime the limit that its descendants inherit, if the system allows that."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            _, hard = resource.prlimit(runtime_pid, _RLIMIT_LOCKS)
            resource.prlimit(runtime_pid, _RLIMIT_LOCKS, (_number(marker) << _SERIAL_BITS, hard))


def kill_orphans(marker: str, runtime_pid: int) -> list[int]:
    """Kill what provably came from a dead runtime, and return those pids."""
    if sys.platform != "linux":
        return []
    entry, number = f"\0{marker}=".encode(), _number(marker)
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    # The runtime led a session of its own, unless its pid has gone to someone else by now.
    session = None if runtime_pid in pids else runtime_pid
    killed = []
    for pid in pids:
        with suppress(OSError):
            if _is_ours(pid, entry, number, session) and is_running(pid):
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)
    return killed


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


def _number(marker: str) -> int:
    return int(f"1{marker[-10:]}", 16)


def _is_ours(pid: int, entry: bytes, number: int, session: int | None) -> bool:
    with suppress(OSError):
        if resource.prlimit(pid, _RLIMIT_LOCKS)[0] >> _SERIAL_BITS == number:
            return True
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
        return entry in b"\0" + file.readall() or os.getsid(pid) == session
