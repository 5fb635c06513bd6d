"""Helpers for tests that use the real runtime."""

import os
import signal
import threading
import time
import uuid
from pathlib import Path

import trio

from dsh_trio.testing import Call, Reply

CURRENT, PREVIOUS, CLASSIC = VERSIONS = ("0.2.1rc2", "0.1.5rc1", "0.1.1rc1")


def echo(request):
    return f"re: {request.prompt}"


def held(text="never finished"):
    """A reply that stops after its first delta, until the client goes away."""
    return Reply([text, " and more"], hold=threading.Event())


def bash(command, **extra):
    return Call("bash", {"description": "Run it", "command": command, **extra})


def subagent(prompt):
    return Call("subagent", {"description": "Delegate", "prompt": prompt})


def was_told_of_subagent(request):
    return any("Background subagent" in text for text in request.user_texts)


async def eventually(condition):
    """For what gives no event, such as a process's exit. pytest-timeout bounds the wait."""
    while not (value := condition()):  # noqa: ASYNC110
        await trio.sleep(0.01)
    return value


def soon(condition):
    """`eventually`, for blocking code."""
    while not (value := condition()):
        time.sleep(0.005)
    return value


async def wait_for(event):
    await trio.to_thread.run_sync(event.wait, abandon_on_cancel=True)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


class Sleeper:
    """A long `sleep` that can be told from every other by its argument."""

    def __init__(self):
        self.seconds = f"300.{uuid.uuid4().int % 10**12}"
        self.command = f"sleep {self.seconds}"

    def is_running(self):
        return self.pid() is not None

    async def kill(self):
        """Return once its parent has reaped it, and so knows."""
        pid = await eventually(self.pid)
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: not os.path.exists(f"/proc/{pid}"))

    def pid(self):
        wanted = f"sleep\0{self.seconds}\0".encode()
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                if Path(f"/proc/{pid}/cmdline").read_bytes() == wanted:
                    return int(pid)
            except OSError:
                continue
        return None


def plugin_patch(folder, source):
    (folder / "mine.mjs").write_text(source)
    patch = folder / "patch.yml"
    patch.write_text("- insert:\n  - id: mine\n    name: ./mine.mjs\n")
    return patch
