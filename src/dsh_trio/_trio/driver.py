"""Does what one Engine asks for: starts and stops its runtimes, and makes its calls."""

import logging
from collections.abc import Callable
from typing import Any

import trio

from ..sansio import CallDropped, CallStarted, Engine, Notice, StartRuntime, StopRuntime
from .jobs import Jobs
from .launcher import Carrier, Launcher, warn_once
from .pump import Pump


class Driver(Pump):
    def __init__(
        self, engine: Engine, launcher: Launcher, nursery: trio.Nursery, tracer: Any
    ) -> None:
        super().__init__(engine, nursery)
        self.engine = engine
        self.tracer = tracer
        self.pid: int | None = None
        self._launcher = launcher
        self._nursery = nursery
        self._jobs = Jobs(self, nursery)

    def follow(self, subject: object, catch_up: Callable[[], bool]) -> None:
        """Call `catch_up` now and at all news of `subject`, until it returns True."""
        if not catch_up():
            self._nursery.start_soon(self.until, subject, catch_up)

    def _act(self, event: Any) -> None:
        match event:
            case CallStarted(job):
                self._jobs.start(job)
            case CallDropped(job):
                self._jobs.cancel(job)
            case StartRuntime():
                self._starting, self._ended = trio.CancelScope(), trio.Event()
                self._patience = 0.0
                self._exit_status: tuple[int | None, OSError | None] = None, None
                self._nursery.start_soon(self._serve_runtime)
            case StopRuntime(patience):
                self._patience = patience
                self._starting.cancel()
                self._ended.set()
            case Notice(message, None):
                warn_once(message)
            case Notice(message, Exception() as error):
                details = type(error), error, error.__traceback__
                logging.getLogger("dsh_trio").error("%s", message, exc_info=details)
            case _:
                super()._act(event)

    @trio.lowlevel.enable_ki_protection
    async def _serve_runtime(self) -> None:
        """Only the engine ends this: an outer cancel would stop the reader before the goodbye."""
        carrier = None
        with trio.CancelScope(shield=True):
            try:
                with self._starting:
                    carrier = await self._launcher.start()
            except Exception as error:
                self.call(self.engine.start_failed, error)
                return
            try:
                if carrier:
                    await self._keep(carrier)
            finally:
                self.pid = None
                self.call(self.engine.receive_eof, *self._exit_status)

    async def _keep(self, carrier: Carrier) -> None:
        """This is the process nursery."""
        self.pid = carrier.pid
        self._discard_output()
        async with trio.open_nursery() as nursery:
            try:
                self.call(self.engine.connect, carrier.launch)
                nursery.start_soon(carrier.watch, self.engine.receive_stderr)
                await self._launcher.check_sandbox()
                nursery.start_soon(self._listen, carrier)
                await self._ended.wait()
            finally:
                with trio.CancelScope(shield=True):  # Even if a bug has crashed a pump.
                    await carrier.stop(self._patience)
            nursery.cancel_scope.cancel()
        self._discard_output()

    async def _listen(self, carrier: Carrier) -> None:
        cause = await self.carry(carrier.stream)
        self._exit_status = await carrier.exit_code(), cause
        self._ended.set()
