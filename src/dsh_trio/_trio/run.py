"""A run as a Trio scope. Its nursery owns the Python work of the whole session tree."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, Self, TypeVar

import trio

from .._errors import TransportClosedError
from ..sansio._agent._prompt import Prompt
from ..sansio._agent._result import RunResult
from ..sansio._agent._run import Run
from ..sansio._agent._spec import RunSpec
from ..sansio._events import Event
from .jobs import job_starter, sessions_waiting_for_this_task
from .runtime import Runtime
from .supervisor import Supervisor
from .waiting import FeedReader, open_plain_nursery, settled, wait

T = TypeVar("T")


class RunStream(Generic[T]):
    """A run in progress, from `session.stream()`. Iterate it for events."""

    def __init__(self, run: Run) -> None:
        self.session_id = run.spec.session_id
        self._run = run
        self._reader = FeedReader(run.feed)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        """After the last event of a failed run, this raises its error."""
        if (event := await self._reader.next()) is None:
            self._run.result()
            raise StopAsyncIteration
        return event

    async def wait(self) -> RunResult[T]:
        """The result, whether or not you have read the events."""
        return await wait(self._run)

    async def steer(self, prompt: Prompt) -> None:
        """Add input that the model sees at its next step."""
        await trio.lowlevel.checkpoint_if_cancelled()
        await wait(self._run.steer(prompt))


def refuse_deadlock(runtime: Runtime, session_id: str) -> None:
    if session_id in map(runtime.engine.root_of, sessions_waiting_for_this_task()):
        raise RuntimeError(
            f"session {session_id!r} is waiting for this tool or hook, which therefore cannot "
            "wait for it in turn; use another session"
        )


@asynccontextmanager
async def open_run(
    place: Callable[[str], Supervisor], spec: RunSpec
) -> AsyncIterator[RunStream[Any]]:
    supervisor = place(spec.session_id)
    with supervisor.using(spec.session_id):
        async with open_plain_nursery() as nursery:
            runtime, run = await _prompt(supervisor, spec, nursery)
            try:
                yield RunStream(run)
            finally:
                await _stop(runtime, run, nursery)


async def _prompt(
    supervisor: Supervisor, spec: RunSpec, nursery: trio.Nursery
) -> tuple[Runtime, Run]:
    """Wait for the session's turn and send the prompt, on a new runtime if this one is lost."""
    retried = False
    while True:
        runtime = await supervisor.runtime()
        refuse_deadlock(runtime, spec.session_id)
        run = runtime.engine.run(spec, job_starter(nursery, supervised=True))
        run.add_done_callback(runtime.review)
        try:
            await wait(run.prompted)
        except TransportClosedError:
            # Nothing was sent, so this is safe. But opening the session may be what kills it.
            if retried and run.had_turn:
                raise
            retried = retried or run.had_turn
            spec.new = False
        except BaseException:
            await _stop(runtime, run, nursery)
            raise
        else:
            return runtime, run


async def _stop(runtime: Runtime, run: Run, nursery: trio.Nursery) -> None:
    """Return once the agent has stopped. The link bounds that wait by the grace."""
    if run.done and runtime.engine.usable:
        return
    run.cancel()
    nursery.cancel_scope.cancel()
    with trio.CancelScope(shield=True):
        await settled(run)
        if runtime.engine.must_stop:
            await runtime.gone.wait()
