"""What `open_harness` and `open_pool` give you."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar, overload

import trio

from .._errors import HarnessError, UnsupportedError
from ..launch._options import StrPath
from ..sansio import Engine, HealRule, Placement, Prompt, RunResult, SessionInfo, Tools, Until
from .client import Client
from .driver import Driver
from .launcher import Launcher
from .nurseries import open_background
from .options import Settings, heal_rules
from .session import OnNotification, Session

T = TypeVar("T")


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
    async def run(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        on_notification: OnNotification | None = None,
        output: type[T],
        until: Until = "settled",
        tools: Tools = (),
        cwd: StrPath | None = None,
    ) -> RunResult[T]: ...

    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        on_notification: OnNotification | None = None,
        output: Any = None,
        until: Until = "settled",
        tools: Tools = (),
        cwd: StrPath | None = None,
    ) -> RunResult[Any]: ...

    async def run(
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        on_notification: OnNotification | None = None,
        output: Any = None,
        until: Until = "settled",
        tools: Tools = (),
        cwd: StrPath | None = None,
    ) -> RunResult[Any]:
        """`Session.run`. With no id, on a new session that is then released, still resumable."""
        if session_id is None:
            session = Session(self._place, _new_id(), tools, cwd=cwd, one_shot=True)
        else:
            session = self.session(session_id, tools=tools, cwd=cwd)
        return await session.run(
            prompt, on_notification=on_notification, output=output, until=until
        )

    def session(
        self, session_id: str | None = None, *, tools: Tools = (), cwd: StrPath | None = None
    ) -> Session:
        """A handle. `tools` are offered in its runs and their subagents, beside the harness's.

        `cwd` gives a new session its own workspace, which is what the sandbox lets it write to.
        """
        return Session(self._place, _new_id() if session_id is None else session_id, tools, cwd=cwd)

    async def resume(self, session_id: str, *, tools: Tools = ()) -> Session:
        """Open a stored session. Raises SessionNotFoundError or SessionBusyError."""
        session = self.session(session_id, tools=tools)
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

    def _place(self, session_id: str) -> Driver:
        return self._drivers[self._placement.engine_for(session_id)]


class Harness(Pool):
    """One runtime, kept alive across runs and started again if it is lost."""

    @property
    def pid(self) -> int | None:
        """The runtime's process id, or None while none is up."""
        return next(iter(self.pids), None)

    @property
    def client(self) -> Client:
        """The low-level client of the present runtime. A restart brings a new one."""
        driver = self._place("")
        if (dispatcher := driver.engine.dispatcher) is None:
            raise HarnessError("no runtime is up; `await harness.start()` starts one")
        return Client(dispatcher, driver)


P = TypeVar("P", bound=Pool)


@asynccontextmanager
async def serve(
    kind: type[P], size: int, settings: Settings, launcher: Launcher
) -> AsyncIterator[P]:
    async with open_background() as nursery:
        drivers = [Driver(Engine(**settings.engine), launcher, nursery) for _ in range(size)]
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
                    await driver.until(closing, lambda: closing.done)  # noqa: B023
        for closing in closings:
            closing.result()


def _new_id() -> str:
    return f"session-{os.urandom(16).hex()}"
