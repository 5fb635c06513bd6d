"""The `timeout=` of blocking callers, who have no cancel scope of their own."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import trio

from .nurseries import open_background
from .run import RunBlock, RunStream


async def within(seconds: float, work: Callable[[], Awaitable[Any]]) -> Any:
    with trio.move_on_after(seconds):
        return await work()
    raise _timed_out(seconds)


@asynccontextmanager
async def with_deadline(block: RunBlock[Any], seconds: float) -> AsyncIterator[RunStream[Any]]:
    """If the run is not over in time, it is stopped and fails with TimeoutError."""
    deadline = trio.current_time() + seconds

    async def expire() -> None:
        await trio.sleep_until(deadline)
        if not stream._run.done:
            stream._driver.call(stream._run.fail, _timed_out(seconds))

    async with AsyncExitStack() as stack:
        stream = await within(seconds, lambda: stack.enter_async_context(block))
        async with open_background() as nursery:
            nursery.start_soon(expire)
            yield stream


def _timed_out(seconds: float) -> TimeoutError:
    return TimeoutError(f"timed out after {seconds:g} seconds")
