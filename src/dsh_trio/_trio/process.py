"""The runtime's process: its pipes, its last words, and making sure that it ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import trio

from ..launch import Launch
from .boot import TERMINATE_GRACE, spawning
from .orphans import is_running, kill_orphans, mark_limit
from .pump import READ_BYTES

if sys.platform == "linux":
    import fcntl

# How long a pipe may stay open after the process has gone, and the other way round.
_LINGER = 1.0


class _Adopted:
    """What we use of `trio.Process`, for one that was started before Trio was."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.stdin, self.stderr = _take_pipe(process.stdin), _take_pipe(process.stderr)
        self.stdio = trio.StapledStream(self.stdin, _take_pipe(process.stdout))
        self.pid, self.send_signal = process.pid, process.send_signal
        self.terminate, self.kill = process.terminate, process.kill
        self._process, self._exited = process, trio.Event()
        token = trio.lowlevel.current_trio_token()
        trio.lowlevel.start_thread_soon(
            process.wait, lambda _: token.run_sync_soon(self._exited.set), "dsh_trio runtime"
        )

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    async def wait(self) -> None:
        await self._exited.wait()


def _take_pipe(pipe: IO[bytes] | None) -> trio.lowlevel.FdStream:
    assert pipe is not None
    with pipe:
        return trio.lowlevel.FdStream(os.dup(pipe.fileno()))


def _widen(pipe: Any) -> None:
    """A flood of events or a long prompt then takes a quarter of the turns of the loop."""
    if sys.platform == "linux":
        with suppress(OSError):  # The user's pipes may have used up their allowance.
            fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, READ_BYTES)


class RuntimeProcess:
    def __init__(self, process: trio.Process | _Adopted, launch: Launch, marker: str) -> None:
        assert process.stdio is not None
        self.stream: trio.abc.Stream = process.stdio
        self.pid: int = process.pid
        self._process = process
        self.launch = launch
        self._marker = marker
        mark_limit(marker, self.pid)
        _widen(process.stdio.send_stream)
        _widen(process.stdio.receive_stream)
        self._stderr_ended = trio.Event()

    @classmethod
    async def spawn(cls, launch: Launch) -> RuntimeProcess:
        with spawning(launch) as (arguments, marker):
            return cls(await trio.lowlevel.open_process(launch.argv, **arguments), launch, marker)

    @classmethod
    def adopt(cls, launch: Launch, process: subprocess.Popen[bytes], marker: str) -> RuntimeProcess:
        return cls(_Adopted(process), launch, marker)

    @trio.lowlevel.enable_ki_protection
    async def watch(self, on_stderr: Callable[[bytes], object]) -> None:
        """Drain stderr; after the exit, end the pipes even if a grandchild holds them."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._drain_stderr, on_stderr)
            await self._process.wait()
            await self._reap()
            await trio.sleep(_LINGER)
            await self._close_pipes()

    async def exit_code(self) -> int | None:
        """For when its output has ended. None if it lives on."""
        with trio.move_on_after(_LINGER):
            await self._process.wait()
            await self._stderr_ended.wait()
        return self._process.returncode

    async def stop(self, patience: float) -> None:
        """Wait for it to leave by itself, then insist. Call this shielded from cancellation."""
        process = self._process
        assert process.stdin is not None
        await process.stdin.aclose()
        with trio.move_on_after(patience):
            await process.wait()
        if process.returncode is None:
            process.terminate()
            if hasattr(signal, "SIGCONT"):
                process.send_signal(signal.SIGCONT)
            with trio.move_on_after(TERMINATE_GRACE):
                await process.wait()
        if process.returncode is None:
            if hasattr(os, "killpg"):
                # It is not reaped yet, so its group's id cannot belong to anyone else.
                with suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
            process.kill()
        await process.wait()
        await self._reap()
        await self._close_pipes()

    @trio.lowlevel.enable_ki_protection
    async def _drain_stderr(self, on_stderr: Callable[[bytes], object]) -> None:
        assert self._process.stderr is not None
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in self._process.stderr:
                on_stderr(bytes(data))
        self._stderr_ended.set()

    async def _reap(self) -> None:
        with trio.move_on_after(TERMINATE_GRACE):
            # One that forked just before it was killed is found in the next round.
            while self._marker and (killed := kill_orphans(self._marker, self.pid)):
                while any(map(is_running, killed)):  # noqa: ASYNC110
                    await trio.sleep(0.001)
            self._marker = ""

    async def _close_pipes(self) -> None:
        assert self._process.stderr is not None
        await trio.aclose_forcefully(self.stream)
        await trio.aclose_forcefully(self._process.stderr)
