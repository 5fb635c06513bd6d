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
from ..sansio import (
    Event,
    Options,
    Prompt,
    RunResult,
    RunSpec,
    Tools,
    Until,
    Watch,
    check_session_id,
)
from .driver import Driver
from .jobs import current_job
from .run import RunBlock, RunStream

T = TypeVar("T")
OnNotification = Callable[[Event], Awaitable[object] | object]


class Session:
    """A handle from `harness.session()`. The session is created or resumed on first use."""

    def __init__(
        self,
        place: Callable[[str], Driver],
        id: str,
        tools: Tools = (),
        *,
        cwd: StrPath | None = None,
        one_shot: bool = False,
    ) -> None:
        check_options({"cwd": cwd})
        self._options = Options().add(tools=tools, cwd=None if cwd is None else absolute(cwd))
        self.id = check_session_id(id)
        self._place = place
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
        driver = self._place(self.id)
        await driver.ask(driver.engine.steer, self.id, prompt)

    async def history(self) -> list[Event]:
        """Every stored event, oldest first. Raises SessionNotFoundError if nothing is stored."""
        driver = self._place(self.id)
        return await driver.ask(driver.engine.history, self.id)

    async def get_working_directory(self) -> str:
        """Where the session's commands run."""
        driver = self._place(self.id)
        return await driver.ask(driver.engine.working_directory, self.id, cwd=self._options.cwd)

    async def set_working_directory(self, path: StrPath) -> str:
        """Change it, relative to the present one, and return the absolute path."""
        driver, cwd = self._place(self.id), self._options.cwd
        return await driver.ask(driver.engine.working_directory, self.id, fspath(path), cwd=cwd)

    async def aclose(self) -> None:
        """After its queued runs, free the session in the runtime. Using it again resumes it.

        This stops its background jobs. Cancelling ends the wait, and the release goes on.
        """
        driver = self._place(self.id)
        await driver.wait(driver.call(driver.engine.release, self.id, caller=current_job.get()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        driver = self._place(self.id)
        if driver.engine.is_using(self.id):  # Another handle's run is no reason to wait here.
            driver.call(driver.engine.release, self.id)
            return
        try:
            await self.aclose()
        except (HarnessError, trio.Cancelled):
            if error is None:  # The body's own failure is the one to report.
                raise

    def _open(self, prompt: Prompt, output: Any, until: Until, watch: Watch) -> RunBlock:
        spec = RunSpec(self.id, prompt, output=output, until=until, watch=watch, base=self._options)
        spec.new = spec.release = self._one_shot
        return RunBlock(self._place, spec)
