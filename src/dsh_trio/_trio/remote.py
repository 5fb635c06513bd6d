"""Forms of the Trio API that suit a caller in another thread."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import trio

from .._errors import HarnessError
from ..sansio import Event, RunResult
from .client import Subscription
from .nurseries import open_background
from .run import RunBlock, RunStream

_BATCH = 256


async def read_batch(source: RunStream[Any] | Subscription, batch: deque[Event]) -> bool:
    """Wait for an event, and add it and those behind it to `batch`. False after the last one."""
    if (event := await anext(source, None)) is None:
        return False
    batch.append(event)
    feed = source._run.feed if isinstance(source, RunStream) else source._feed
    with suppress(HarnessError):  # The feed raises it again, after the batch has been read.
        while len(batch) < _BATCH and (event := feed.take()) is not None:
            batch.append(event)
    return True


def past_result(stream: RunStream[Any]) -> RunResult[Any]:
    """What `wait` gives, for when the harness has closed."""
    if stream._nursery.failure:
        raise stream._nursery.failure
    return stream._run.result()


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
