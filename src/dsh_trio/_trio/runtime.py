"""One runtime's life: start, handshake, service, goodbye. This is the process nursery."""

from __future__ import annotations

import math
from collections.abc import Callable

import trio

from .._errors import (
    HarnessError,
    JsonRpcError,
    LaunchError,
    TransportClosedError,
    UnsupportedError,
)
from ..sansio._agent._engine import Engine
from ..sansio._agent._jobs import Job
from ..sansio._heal import HealService
from .client import Client
from .launcher import Carrier, Launcher
from .link import Link
from .options import Settings
from .waiting import Bell, settled, wait


class Runtime:
    engine: Engine
    client: Client

    def __init__(
        self,
        settings: Settings,
        launcher: Launcher,
        heal: HealService,
        on_job: Callable[[Job], object],
    ) -> None:
        self.pid: int | None = None
        self.started = trio.Event()
        """Set when `engine` and `client` are ready, or `failure` says why they never will be."""
        self.failure: Exception | None = None
        self.gone = trio.Event()
        self.save_error: JsonRpcError | None = None
        self._settings = settings
        self._launcher = launcher
        self._heal = heal
        self._on_job = on_job
        self._starting = trio.CancelScope()
        self._changed = Bell()

    @property
    def serving(self) -> bool:
        return self.started.is_set() and self.failure is None and not self.gone.is_set()

    def close(self) -> None:
        self._starting.cancel()
        self._changed.ring()

    def review(self) -> None:
        """A run has ended, which may be the moment to end a runtime that is to be replaced."""
        if not self.engine.usable:
            self._changed.ring()

    @trio.lowlevel.enable_ki_protection
    async def live(self) -> None:
        """Only `close` ends this: an outer cancel would stop the reader before the goodbye."""
        try:
            with trio.CancelScope(shield=True):
                async with trio.open_nursery() as nursery:
                    await self._live(nursery)
                    nursery.cancel_scope.cancel()
        finally:
            self.pid = None
            if not self.started.is_set():
                self.failure = self.failure or TransportClosedError("the harness is closed")
            self.started.set()
            self.gone.set()

    async def _live(self, nursery: trio.Nursery) -> None:
        carrier, patience = None, 0.0
        try:
            with self._starting:
                carrier = await self._launcher.start()
                self._connect(carrier, nursery)
                await self._shake_hands(carrier)
                self.pid = carrier.pid
                self.started.set()
            if self.started.is_set():
                await self._changed.until(
                    lambda: self._starting.cancel_called or self.engine.must_stop
                )
                patience = await self._say_goodbye()
        except Exception as error:
            if self.started.is_set():
                raise
            self.failure = error
        finally:
            if carrier is not None:
                self.engine.receive_eof(TransportClosedError("the harness closed this runtime"))
                with trio.CancelScope(shield=True):  # Even if a bug has crashed a pump.
                    await carrier.stop(patience)

    def _connect(self, carrier: Carrier, nursery: trio.Nursery) -> None:
        settings = self._settings
        self.engine = Engine(
            tools=settings.tools,
            approve=settings.approve,
            before_tool=settings.before_tool,
            heal=self._heal,
            redact=self._launcher.redact,
            on_job=self._on_job,
        )
        dispatcher = self.engine.dispatcher
        dispatcher.closed.add_done_callback(self._changed.ring)
        link = Link(
            carrier.stream, dispatcher, carrier.explain, settings.request_timeout, settings.grace
        )
        self.client = Client(dispatcher, link)
        nursery.start_soon(link.run)
        nursery.start_soon(carrier.watch)

    async def _shake_hands(self, carrier: Carrier) -> None:
        launcher, limit = self._launcher, self._settings.startup_timeout
        handshake = self.engine.start(launcher.initialize, bridge=launcher.bridge)
        await launcher.check_sandbox()
        with trio.move_on_after(limit or math.inf):
            await settled(handshake)
        if isinstance(handshake.error, UnsupportedError):
            raise handshake.error
        # A plugin that failed to load is only a warning on stderr.
        problem = carrier.startup_problem()
        if not handshake.done:
            problem = problem or f"it did not answer within startup_timeout ({limit:g} s)"
        elif handshake.error is not None:
            problem = problem or launcher.redact(str(handshake.error))
        if problem:
            error = LaunchError(f"the runtime did not start: {problem}", carrier.stderr)
            raise error from handshake.error

    async def _say_goodbye(self) -> float:
        """Return how long the process may take to exit by itself."""
        if self.engine.dispatcher.closed.done:
            return 0
        with trio.move_on_after(self._settings.grace) as scope:
            try:
                await wait(self.engine.shutdown())
            except JsonRpcError as error:
                message = f"the runtime could not save and close its sessions: {error}"
                self.save_error = JsonRpcError(error.code, self._launcher.redact(message))
            except HarnessError:
                return 0
        return max(0, scope.deadline - trio.current_time())
