"""A run as a block: leaving it, however that happens, stops the agent first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import trio

from ..sansio import Event, Prompt, Run, RunResult, RunSpec, TurnError
from .driver import Driver
from .jobs import RunNursery, current_job

T = TypeVar("T")


class RunStream(Generic[T]):
    """A run in progress, from `stream()`. Iterate it for events."""

    session_id: str

    def __init__(self, driver: Driver, spec: RunSpec) -> None:
        self.session_id = spec.session_id
        self._driver = driver
        self._nursery = spec.context = RunNursery()
        spec.caller = current_job.get()
        self._run: Run = driver.call(driver.engine.run, spec)
        self._has_raised = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        """After the last event of a failed run, this raises its error."""
        if (event := await self._driver.next_event(self._run.feed)) is None:
            await self.wait()
            raise StopAsyncIteration
        return event

    async def wait(self) -> RunResult[T]:
        """The result, whether or not you have read the events."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if failure := await self._ended():
            self._has_raised = True
            raise failure
        return self._run.result()

    async def steer(self, prompt: Prompt) -> None:
        """Add input that the model sees at its next step."""
        await self._driver.ask(self._run.steer, prompt)

    async def _ended(self) -> BaseException | None:
        await self._driver.until(self._run, lambda: self._run.done)
        await self._nursery.aclose()
        return self._nursery.failure or self._run.error

    async def _leave(self, error: BaseException | None) -> None:
        """Return once the agent has stopped. The engine bounds that wait by the grace."""
        if not self._run.done:
            self._driver.call(self._run.cancel)
        with trio.CancelScope(shield=True):
            failure = await self._ended()
        if failure is None or self._has_raised:
            return
        if failure is self._nursery.failure:
            both = isinstance(error, Exception)
            raise (
                BaseExceptionGroup("the run failed", [error, failure])
                if both and error
                else failure
            )
        if error is None and not (isinstance(failure, TurnError) and failure.code == "CANCELLED"):
            raise failure


class RunBlock:
    """It opens no cancel scope in the caller's task, so an async generator may yield inside it."""

    def __init__(self, place: Callable[[str], Driver], spec: RunSpec) -> None:
        self._place = place
        self._spec = spec

    async def __aenter__(self) -> RunStream[Any]:
        await trio.lowlevel.checkpoint_if_cancelled()
        driver = self._place(self._spec.session_id)
        self._stream: RunStream[Any] = RunStream(driver, self._spec)
        try:
            await driver.wait(self._stream._run.prompted)
        except BaseException as error:
            await self._stream._leave(error)
            raise
        return self._stream

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._stream._leave(error)
