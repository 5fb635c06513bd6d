"""Gives the harness a fresh runtime to talk to: a process, or the caller's own stream."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import Any

import trio

from ..launch import Launch, LaunchOptions, initialize_params, prepare
from .process import RuntimeProcess


class StreamCarrier:
    """The caller's own stream, in the place of a RuntimeProcess and of its Launch."""

    pid = None
    tested_releases = ()

    def __init__(self, stream: trio.abc.Stream, initialize: dict[str, Any], bridge: bool) -> None:
        self.stream = stream
        self.launch = self
        self.initialize = initialize
        self.bridge = bridge
        self.expected: Mapping[str, str] = {}

    def redact(self, text: str) -> str:
        return text

    def startup_problem(self, stderr: str) -> None:
        return None

    async def watch(self, on_stderr: Callable[[bytes], object]) -> None:
        """There is nothing but the stream."""

    async def exit_code(self) -> None:
        return None

    async def stop(self, patience: float) -> None:
        await trio.aclose_forcefully(self.stream)


Carrier = RuntimeProcess | StreamCarrier


class Launcher:
    def __init__(
        self, options: LaunchOptions, connect: Callable[[], Awaitable[trio.abc.Stream]] | None
    ) -> None:
        self._initialize = initialize_params(options)
        self.bridge = options.get("bridge") is not False
        # A lazy start must not follow a later chdir.
        self._options = options.copy()
        self._options["cwd"] = self._initialize["cwd"]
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
            return StreamCarrier(await self._connect(), self._initialize, self.bridge)
        if self._ready:
            return self._ready.pop()
        return await RuntimeProcess.spawn(await self._prepared())

    async def check_sandbox(self) -> None:
        if self._launch and (
            problem := await trio.to_thread.run_sync(self._launch.sandbox_problem)
        ):
            warn_once(problem, "dsh_trio.sandbox")

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._ready:
                await self._ready.pop().stop(0)
            if self._launch:  # Its private temp folder may be large.
                await trio.to_thread.run_sync(self._launch.close)

    async def _prepared(self) -> Launch:
        async with self._preparing:
            if self._launch is None:
                checkpoint = trio.from_thread.check_cancelled
                work = partial(prepare, checkpoint=checkpoint, **self._options)
                self._launch = await trio.to_thread.run_sync(work)
                self.bridge = self._launch.bridge
            return self._launch


@cache
def warn_once(message: str, logger: str = "dsh_trio") -> None:
    logging.getLogger(logger).warning("%s", message)
