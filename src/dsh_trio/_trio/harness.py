"""What `open_harness` and `open_pool` give you."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Unpack, overload

import trio

from .._checks import StrPath
from .._errors import HarnessError, UnsupportedError
from .._options import AgentOptions
from ..sansio import Engine, HealRule, Options, Placement, Prompt, RunResult, SessionInfo
from .boot import Boot
from .client import Client
from .driver import Driver
from .launcher import Launcher
from .nurseries import open_background
from .options import heal_rules, with_absolute_paths
from .run import RunBlock
from .session import RunOptions, Session, StreamOptions


class Pool:
    """Sessions spread over runtimes. A session stays with its runtime while it is open there."""

    def __init__(self, drivers: list[Driver], launcher: Launcher) -> None:
        self._drivers = {driver.engine: driver for driver in drivers}
        self._placement = Placement(list(self._drivers))
        self._launcher = launcher

    @property
    def pids(self) -> list[int]:
        """The process ids of the runtimes that are up."""
        drivers = self._drivers.values()
        return [driver.pid for driver in drivers if driver.pid and driver.engine.dispatcher]

    async def start(self) -> None:
        """Start what is not running. Every other call does so too, when it needs to."""
        await trio.lowlevel.checkpoint_if_cancelled()
        starts = {driver: driver.call(driver.engine.start) for driver in self._drivers.values()}
        for driver, start in starts.items():
            await driver.wait(start)

    @overload
    async def run[T](
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: type[T],
        **options: Unpack[RunOptions],
    ) -> RunResult[T]: ...

    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[Any]: ...

    async def run(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[Any]:
        """`Session.run`. With no id, on a new session that is then released, still resumable."""
        return await self._session_for_one_run(session_id).run(prompt, output=output, **options)

    @overload
    def stream[T](
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: type[T],
        **options: Unpack[StreamOptions],
    ) -> RunBlock[T]: ...

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Any = None,
        **options: Unpack[StreamOptions],
    ) -> RunBlock[Any]: ...

    def stream(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Any = None,
        **options: Unpack[StreamOptions],
    ) -> RunBlock[Any]:
        """`Session.stream`. With no id, on a new session that is then released, still resumable."""
        return self._session_for_one_run(session_id).stream(prompt, output=output, **options)

    def session(self, session_id: str | None = None, **options: Unpack[AgentOptions]) -> Session:
        """A handle, whose options lie over the harness's. With no id, for a new session."""
        return Session(self._place, session_id, Options().add(**with_absolute_paths(options)))

    async def resume(self, session_id: str, **options: Unpack[AgentOptions]) -> Session:
        """Open a stored session. Raises SessionNotFoundError or SessionBusyError."""
        session = self.session(session_id, **options)
        driver = self._place(session_id)
        await driver.ask(driver.engine.resume, session_id)
        return session

    async def sessions(self, *, subagents: bool = False) -> list[SessionInfo]:
        """The stored sessions, newest first."""
        driver = self._place("")
        return await driver.ask(driver.engine.sessions, subagents=subagents)

    def set_heal_rules(self, rules: Sequence[HealRule] | StrPath) -> None:
        """Replace the rules from the next model request on, never for one in flight."""
        if not self._launcher.bridge:
            raise UnsupportedError("set_heal_rules() needs the bridge, which is off")
        checked = heal_rules(rules)
        for engine in self._drivers:
            engine.set_heal_rules(checked)

    def _session_for_one_run(self, session_id: str | None) -> Session:
        return Session(self._place, session_id, Options(), one_shot=session_id is None)

    def _place(self, session_id: str) -> Driver:
        return self._drivers[self._placement.engine_for(session_id)]


class Harness(Pool):
    """One runtime, kept alive across runs and started again if it is lost."""

    _client: Client | None = None

    @property
    def pid(self) -> int | None:
        """The runtime's process id, or None while none is up."""
        return next(iter(self.pids), None)

    @property
    def client(self) -> Client:
        """The low-level client of the present runtime. A restart brings a new one."""
        driver = self._place("")
        if (dispatcher := driver.engine.dispatcher) is None:
            raise HarnessError("no runtime is up; `harness.start()` starts one")
        if self._client is None or self._client._dispatcher is not dispatcher:
            self._client = Client(dispatcher, driver)
        return self._client


@asynccontextmanager
async def serve[P: Pool](kind: type[P], boot: Boot) -> AsyncIterator[P]:
    settings, launcher = boot.settings, Launcher(boot)
    keywords, tracer = settings.engine(), settings.tracer()
    async with open_background() as nursery:
        drivers = [Driver(Engine(**keywords), launcher, nursery, tracer) for _ in range(boot.size)]
        try:
            pool = kind(drivers, launcher)
            await trio.lowlevel.checkpoint()
            if not settings.lazy:
                await pool.start()
            yield pool
        finally:
            closings = {driver.call(driver.engine.close): driver for driver in drivers}
            with trio.CancelScope(shield=True):
                for closing, driver in closings.items():
                    await driver.until_done(closing)
        for closing in closings:
            closing.result()
