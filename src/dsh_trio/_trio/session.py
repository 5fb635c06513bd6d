"""A conversation with the agent."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from os import fspath
from typing import Any, Self, TypeVar, overload

import trio

from .._errors import HarnessError
from ..launch._options import StrPath, absolute, check_options
from ..sansio._agent._engine import Engine
from ..sansio._agent._prompt import Prompt, check_session_id
from ..sansio._agent._result import RunResult
from ..sansio._agent._spec import RunSpec, Until, Watch
from ..sansio._agent._tools import Tools, tools_by_name
from ..sansio._events import Event
from ..sansio._pending import Pending
from .run import RunStream, open_run, refuse_deadlock
from .supervisor import Supervisor
from .waiting import wait

T = TypeVar("T")
OnNotification = Callable[[Event], Awaitable[object] | object]


class Session:
    """A handle from `harness.session()`. The session is created or resumed on first use."""

    def __init__(
        self,
        place: Callable[[str], Supervisor],
        id: str,
        tools: Tools = (),
        *,
        cwd: StrPath | None = None,
        one_shot: bool = False,
    ) -> None:
        check_options({"cwd": cwd})
        self._cwd = None if cwd is None else absolute(cwd)
        self.id = check_session_id(id)
        self._place = place
        self._tools = list(tools_by_name(tools).values())
        self._one_shot = one_shot

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        on_notification: OnNotification | None = None,
        output: type[T],
        until: Until = "settled",
    ) -> RunResult[T]: ...

    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        on_notification: OnNotification | None = None,
        output: Any = None,
        until: Until = "settled",
    ) -> RunResult[Any]: ...

    async def run(
        self,
        prompt: Prompt,
        *,
        on_notification: OnNotification | None = None,
        output: Any = None,
        until: Until = "settled",
    ) -> RunResult[Any]:
        """Prompt the agent and return its answer, or raise TurnError.

        Runs on one session take turns. Cancelling, or an exception in `on_notification`, stops
        the agent, its tools and its subagents before this returns.
        """
        if on_notification is not None and not callable(on_notification):
            raise TypeError("on_notification must be a function")
        watch: Watch = "nothing" if on_notification is None else "events"
        async with self._open(prompt, output, until, watch) as run:
            if on_notification is not None:
                async for event in run:
                    if inspect.isawaitable(outcome := on_notification(event)):
                        await outcome
            return await run.wait()

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        output: type[T],
        until: Until = "settled",
        subagent_deltas: bool = False,
    ) -> AbstractAsyncContextManager[RunStream[T]]: ...

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        output: Any = None,
        until: Until = "settled",
        subagent_deltas: bool = False,
    ) -> AbstractAsyncContextManager[RunStream[Any]]: ...

    def stream(
        self,
        prompt: Prompt,
        *,
        output: Any = None,
        until: Until = "settled",
        subagent_deltas: bool = False,
    ) -> AbstractAsyncContextManager[RunStream[Any]]:
        """Like `run`, with live events. Leaving the block before the end stops the agent.

        Deltas are this session's alone unless you ask for `subagent_deltas`.
        """
        return self._open(
            prompt, output, until, "tree-deltas" if subagent_deltas else "root-deltas"
        )

    async def steer(self, prompt: Prompt) -> None:
        """Add input to the running turn. Raises HarnessError if there is none."""
        runtime = await self._place(self.id).runtime()
        await wait(runtime.engine.steer(self.id, prompt))

    async def history(self) -> list[Event]:
        """Every stored event, oldest first. Raises SessionNotFoundError if nothing is stored."""
        return await self._ask(lambda engine: engine.history(self.id))

    async def get_working_directory(self) -> str:
        """Where the session's commands run."""
        return await self._ask(lambda engine: engine.working_directory(self.id, cwd=self._cwd))

    async def set_working_directory(self, path: StrPath) -> str:
        """Change it, relative to the present one, and return the absolute path."""
        target = fspath(path)
        return await self._ask(
            lambda engine: engine.working_directory(self.id, target, cwd=self._cwd)
        )

    async def aclose(self) -> None:
        """After its queued runs, free the session in the runtime. Using it again resumes it.

        This stops its background jobs. Cancelling ends the wait, and the release goes on.
        """
        runtime = self._place(self.id).serving
        if runtime is None or not runtime.engine.usable:
            await trio.lowlevel.checkpoint()
            return
        refuse_deadlock(runtime, self.id)
        await wait(runtime.engine.release(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await self.aclose()
        except (HarnessError, trio.Cancelled):
            if error is None:  # The body's own failure is the one to report.
                raise

    async def _resume(self) -> None:
        await self._ask(lambda engine: engine.resume(self.id))

    def _open(
        self, prompt: Prompt, output: Any, until: Until, watch: Watch
    ) -> AbstractAsyncContextManager[RunStream[Any]]:
        spec = RunSpec(
            self.id,
            prompt,
            tools=self._tools,
            cwd=self._cwd,
            output=output,
            until=until,
            watch=watch,
            new=self._one_shot,
            release=self._one_shot,
        )
        return open_run(self._place, spec)

    async def _ask(self, question: Callable[[Engine], Pending[T]]) -> T:
        supervisor = self._place(self.id)
        with supervisor.using(self.id):
            return await supervisor.ask(question)
