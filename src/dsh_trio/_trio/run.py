"""A run as a block: leaving it, however that happens, stops the agent first."""

from collections.abc import Callable
from typing import Self

import trio

from .._current import current_job
from .._misuse import ASYNC_STREAM, AsyncEvents, AsyncOnly, Unentered
from ..sansio import Event, Prompt, Run, RunResult, RunSpec, TurnError, Usage
from .driver import Driver
from .jobs import RunNursery


class RunStream[T](AsyncEvents):
    """A run in progress, from `stream()`. Iterate it for events."""

    session_id: str

    def __init__(self, driver: Driver, spec: RunSpec) -> None:
        self.session_id = spec.session_id
        self._driver = driver
        self._nursery = spec.context = RunNursery()
        spec.caller = current_job.get()
        spec.log = driver.tracer is not None
        self._run: Run = driver.call(driver.engine.run, spec)
        self._has_raised = False
        if spec.log:
            from .._tracing import RunTrace

            trace = self._nursery.trace = RunTrace(driver.tracer, self._run)
            driver.follow(self._run.log, trace.catch_up)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        """After the last event of a failed run, this raises its error."""
        if (event := await self._driver.next_event(self._run.feed)) is None:
            try:
                await self.wait()
            except StopAsyncIteration as error:  # It would pass for the end of a good run.
                raise RuntimeError("a tool or hook raised StopAsyncIteration") from error
            raise StopAsyncIteration
        return event

    @property
    def usage(self) -> Usage:
        """The tokens so far."""
        return self._run.usage

    def cancel(self) -> None:
        """Stop the agent, from any task. Reading or waiting then raises TurnError `CANCELLED`."""
        self._driver.call(self._run.cancel)

    async def wait(self) -> RunResult[T]:
        """The result, whether or not you have read the events."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if (failure := await self._ended()) is not None:
            self._has_raised = True
            raise failure
        return self._run.result()

    async def steer(self, prompt: Prompt) -> None:
        """Add input that the model sees at its next step."""
        await self._driver.ask(self._run.steer, prompt)

    async def _ended(self) -> BaseException | None:
        await self._driver.until_done(self._run)
        if trace := self._nursery.trace:
            trace.catch_up()  # So that the spans have ended when the caller goes on.
        await self._nursery.aclose()
        # A spent budget is this run's own error, whichever of its tools ran into it first.
        if _has_code(self._run.error, "BUDGET") and _has_code(self._nursery.failure, "BUDGET"):
            return self._run.error
        return self._run.error if self._nursery.failure is None else self._nursery.failure

    async def _leave(self, error: BaseException | None) -> None:
        """Return once the agent has stopped. The engine bounds that wait by the grace."""
        if not self._run.done:
            self.cancel()
        with trio.CancelScope(shield=True):
            failure = await self._ended()
        if failure is None or self._has_raised:
            return
        if failure is self._nursery.failure:
            if isinstance(error, Exception):
                raise BaseExceptionGroup("the run failed", [error, failure])
            raise failure
        if error is None and not _has_code(failure, "CANCELLED"):
            raise failure


class RunBlock[T](Unentered, AsyncOnly):
    """It opens no cancel scope in the caller's task, so an async generator may yield inside it."""

    _advice = ASYNC_STREAM

    def __init__(self, place: Callable[[str], Driver], spec: RunSpec) -> None:
        self._place = place
        self._spec = spec

    async def __aenter__(self) -> RunStream[T]:
        await trio.lowlevel.checkpoint_if_cancelled()
        driver = self._place(self._spec.session_id)
        self._stream: RunStream[T] = RunStream(driver, self._spec)
        try:
            await driver.wait(self._stream._run.prompted)
        except BaseException as error:
            await self._stream._leave(error)
            raise
        return self._stream

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._stream._leave(error)


def _has_code(error: BaseException | None, code: str) -> bool:
    return isinstance(error, TurnError) and error.code == code
