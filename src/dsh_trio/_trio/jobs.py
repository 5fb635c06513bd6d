"""Runs the user's tools and hooks when the runtime calls them."""

from __future__ import annotations

import contextvars
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from .._current import current_job
from .._errors import ToolError
from ..sansio import Job, Pending
from .nurseries import sole_failure
from .pump import Pump

if TYPE_CHECKING:
    from .._tracing import RunTrace


class RunNursery:
    """Holds the calls of one run's session tree.

    A task of the harness hosts it, from the first call on, so the run's caller needs no scope.
    """

    def __init__(self) -> None:
        self.variables = contextvars.copy_context()
        self.failure: BaseException | None = None
        self.trace: RunTrace | None = None
        self._calls: trio.MemorySendChannel[Callable[[], Any]] | None = None
        self._emptied = trio.Event()

    def start_soon(
        self, call: Callable[[], Any], run: Pending[Any], pump: Pump, harness: trio.Nursery
    ) -> None:
        async def host(calls: trio.MemoryReceiveChannel[Callable[[], Any]]) -> None:
            try:
                async with trio.open_nursery() as nursery:
                    async for call in calls:
                        self.variables.run(nursery.start_soon, call)
            except BaseExceptionGroup as group:
                if isinstance(failure := sole_failure(group), trio.Cancelled):
                    raise
                self.failure = failure
                pump.call(run.fail, RuntimeError(f"a tool or hook raised {failure!r}"))
            finally:
                self._emptied.set()

        if self._calls is None:
            self._calls, calls = trio.open_memory_channel[Callable[[], Any]](math.inf)
            harness.start_soon(host, calls)
        self._calls.send_nowait(call)

    async def aclose(self) -> None:
        """For when the run is done, and has therefore dropped its calls."""
        if self._calls is not None:
            self._calls.close()
            await self._emptied.wait()


class Jobs:
    def __init__(self, pump: Pump, nursery: trio.Nursery) -> None:
        self._pump = pump
        self._nursery = nursery
        self._variables = contextvars.copy_context()
        self._scopes: dict[Job, trio.CancelScope] = {}

    def start(self, job: Job) -> None:
        if job.done:
            return
        call = partial(self._do, job)
        if job.run:
            job.context.start_soon(call, job.run, self._pump, self._nursery)
        else:
            variables = job.context.variables if job.context else self._variables
            variables.run(self._nursery.start_soon, call)

    def cancel(self, job: Job) -> None:
        if scope := self._scopes.get(job):
            scope.cancel()

    async def _do(self, job: Job) -> None:
        current_job.set(job)
        trace = job.context and job.context.trace
        traced = trace.serving(job) if trace else nullcontext()
        try:
            with trio.CancelScope() as self._scopes[job], traced:
                if not job.done:
                    value = await function_caller.get()(job.bind(), job.may_block)
                    self._pump.call(job.finish, value)
        except Exception as error:
            self._pump.call(job.fail, error)
            if job.run and not isinstance(error, ToolError):
                raise
        finally:
            del self._scopes[job]


async def call_function(
    call: Callable[[], Any],
    may_block: bool,
    wait: Callable[[Awaitable[Any]], Awaitable[Any]] = lambda awaitable: awaitable,
) -> Any:
    if may_block and not inspect.iscoroutinefunction(call):
        # A thread cannot be stopped, and a cancelled run must not wait for it.
        # The value is boxed because Trio refuses a coroutine from a lambda or a callable object.
        (value,) = await trio.to_thread.run_sync(lambda: (call(),), abandon_on_cancel=True)
    else:
        value = call()
    return await wait(value) if inspect.isawaitable(value) else value


# Replaced where Trio runs on behalf of asyncio or of blocking code.
function_caller = trio.lowlevel.RunVar[Callable[[Callable[[], Any], bool], Awaitable[Any]]](
    "function_caller", default=call_function
)
