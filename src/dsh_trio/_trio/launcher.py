"""Gives the harness a fresh runtime to talk to: a process, or the caller's own stream."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import trio

from .boot import Boot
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
    def __init__(self, boot: Boot) -> None:
        self._boot = boot
        self._preparing = trio.Lock()

    @property
    def bridge(self) -> bool:
        boot = self._boot
        return (
            boot.launch.bridge if boot.launch else boot.settings.launch.get("bridge") is not False
        )

    async def start(self) -> Carrier:
        boot = self._boot
        if boot.settings.connect is not None:
            return StreamCarrier(await boot.settings.connect(), boot.initialize, self.bridge)
        async with self._preparing:
            checkpoint = trio.from_thread.check_cancelled
            launch = boot.launch or await trio.to_thread.run_sync(boot.prepare, checkpoint)
        if boot.unclaimed:
            return RuntimeProcess.adopt(launch, *boot.unclaimed.pop())
        return await RuntimeProcess.spawn(launch)

    async def check_sandbox(self) -> None:
        launch = self._boot.launch
        if launch and (problem := await trio.to_thread.run_sync(launch.sandbox_problem)):
            warn_once(problem, "dsh_trio.sandbox")


@cache
def warn_once(message: str, logger: str = "dsh_trio") -> None:
    logging.getLogger(logger).warning("%s", message)
