"""What `open_harness` and `open_pool` give you."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar, overload

import trio

from .._errors import HarnessError
from ..launch._options import StrPath
from ..sansio._agent._peer import missing_bridge
from ..sansio._agent._prompt import Prompt
from ..sansio._agent._result import RunResult
from ..sansio._agent._spec import Until
from ..sansio._agent._stored import SessionInfo
from ..sansio._agent._tools import Tools
from ..sansio._heal import HealRule, HealService
from .client import Client
from .jobs import job_starter
from .launcher import Launcher
from .options import Settings, heal_service
from .runtime import Runtime
from .session import OnNotification, Session
from .supervisor import Supervisor
from .waiting import open_plain_nursery

T = TypeVar("T")


class Pool:
    """Sessions spread over runtimes. A session stays with its runtime while it is open there."""

    def __init__(
        self, supervisors: list[Supervisor], launcher: Launcher, heal: HealService
    ) -> None:
        self._supervisors = supervisors
        self._launcher = launcher
        self._heal = heal
        self._rotation = 0

    @property
    def pids(self) -> list[int]:
        """The process ids of the runtimes that are up."""
        runtimes = [supervisor.serving for supervisor in self._supervisors]
        return [runtime.pid for runtime in runtimes if runtime and runtime.pid]

    async def start(self) -> None:
        """Start what is not running. Every other call does so too, when it needs to."""
        for supervisor in self._supervisors:
            supervisor.start()
        for supervisor in self._supervisors:
            await supervisor.runtime()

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
        await session._resume()
        return session

    async def sessions(self, *, subagents: bool = False) -> list[SessionInfo]:
        """The stored sessions, newest first."""
        return await self._supervisors[0].ask(lambda engine: engine.sessions(subagents=subagents))

    def set_heal_rules(self, rules: Sequence[HealRule] | StrPath) -> None:
        """Replace the rules from the next model request on, never for one in flight."""
        if not self._launcher.bridge:
            raise missing_bridge("set_heal_rules()")
        self._heal.rules = heal_service(rules).rules

    def _place(self, session_id: str) -> Supervisor:
        for supervisor in self._supervisors:
            if supervisor.holds(session_id):
                return supervisor
        # Ties rotate, or sessions that are opened one by one would all land on the first.
        self._rotation = (self._rotation + 1) % len(self._supervisors)
        rotated = self._supervisors[self._rotation :] + self._supervisors[: self._rotation]
        return min(rotated, key=lambda supervisor: supervisor.load)


class Harness(Pool):
    """One runtime, kept alive across runs and started again if it is lost."""

    @property
    def pid(self) -> int | None:
        """The runtime's process id, or None while none is up."""
        return next(iter(self.pids), None)

    @property
    def client(self) -> Client:
        """The low-level client of the present runtime. A restart brings a new one."""
        if (runtime := self._supervisors[0].serving) is None:
            raise HarnessError("no runtime is up; `await harness.start()` starts one")
        return runtime.client


P = TypeVar("P", bound=Pool)


@asynccontextmanager
async def serve(
    kind: type[P], size: int, settings: Settings, launcher: Launcher
) -> AsyncIterator[P]:
    heal = settings.heal or HealService()
    async with open_plain_nursery() as processes, open_plain_nursery() as notifications:
        # For calls into Python that no run owns, such as from a turn that a job started.
        on_job = job_starter(notifications, supervised=False)

        def make_runtime() -> Runtime:
            return Runtime(settings, launcher, heal, on_job)

        supervisors = [Supervisor(processes, make_runtime) for _ in range(size)]
        try:
            pool = kind(supervisors, launcher, heal)
            if settings.lazy:
                await trio.lowlevel.checkpoint()
            else:
                await pool.start()
            yield pool
        finally:
            for supervisor in supervisors:
                supervisor.close()
            save_errors = [await supervisor.wait_closed() for supervisor in supervisors]
        for error in filter(None, save_errors):
            raise error


def _new_id() -> str:
    return f"session-{os.urandom(16).hex()}"
