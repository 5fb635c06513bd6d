"""Gives the harness a fresh runtime to talk to: a process, or the caller's own stream."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, Protocol

import trio

from .._errors import HarnessError, TransportClosedError
from ..launch import Launch, LaunchOptions, prepare
from ..launch._prepare import initialize_params
from .process import RuntimeProcess


class Carrier(Protocol):
    """What a runtime's bytes travel on."""

    stream: trio.abc.Stream

    @property
    def pid(self) -> int | None: ...

    @property
    def stderr(self) -> str: ...

    def startup_problem(self) -> str | None: ...

    async def watch(self) -> None: ...

    async def explain(self, cause: OSError | None) -> HarnessError: ...

    async def stop(self, patience: float) -> None: ...


class StreamCarrier:
    pid = None
    stderr = ""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream = stream

    def startup_problem(self) -> None:
        return None

    async def watch(self) -> None:
        """There is nothing but the stream."""

    async def explain(self, cause: OSError | None) -> HarnessError:
        error = TransportClosedError("the runtime closed the connection")
        error.__cause__ = cause
        return error

    async def stop(self, patience: float) -> None:
        await trio.aclose_forcefully(self.stream)


class Launcher:
    def __init__(
        self, options: LaunchOptions, connect: Callable[[], Awaitable[trio.abc.Stream]] | None
    ) -> None:
        self.initialize: dict[str, Any] = initialize_params(options)
        self.bridge = options.get("bridge") is not False
        self.redact: Callable[[str], str] = str
        # A lazy start must not follow a later chdir.
        self._options = options.copy()
        self._options["cwd"] = self.initialize["cwd"]
        self._connect = connect
        self._launch: Launch | None = None
        self._preparing = trio.Lock()
        self._ready: list[Carrier] = []

    async def start_early(self, count: int) -> None:
        """Get runtimes booting, so that our own imports cost no extra time."""
        if self._connect is None:
            for _ in range(count):
                self._ready.append(await RuntimeProcess.spawn(await self._prepared()))

    async def start(self) -> Carrier:
        if self._connect is not None:
            return StreamCarrier(await self._connect())
        if self._ready:
            return self._ready.pop()
        return await RuntimeProcess.spawn(await self._prepared())

    async def check_sandbox(self) -> None:
        if self._launch and (
            problem := await trio.to_thread.run_sync(self._launch.sandbox_problem)
        ):
            _warn_once(problem)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._ready:
                await self._ready.pop().stop(0)
        if self._launch:
            self._launch.close()

    async def _prepared(self) -> Launch:
        async with self._preparing:
            if self._launch is None:
                checkpoint = trio.from_thread.check_cancelled
                work = partial(prepare, checkpoint=checkpoint, **self._options)
                self._launch = launch = await trio.to_thread.run_sync(work)
                self.initialize, self.bridge = launch.initialize, launch.bridge
                self.redact = launch.redact
            return self._launch


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("dsh_trio").warning("%s", message)
