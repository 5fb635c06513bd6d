"""Takes the user's async tools and hooks from Trio's thread to an asyncio loop."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import trio

from .._trio.jobs import call_function, function_caller
from ._calls import TOOL_THREAD, Hold, Outcome, Serving, caller_loop, serving

if TYPE_CHECKING:
    import asyncio

_LOOP_CHECK_SECONDS = 0.1


def take_over_calls(harness: Hold) -> None:
    function_caller.set(partial(_call, harness))
    # A blocking tool keeps its thread while it waits for a run, whose own tools need one too.
    trio.to_thread.current_default_thread_limiter().total_tokens = math.inf


async def _call(harness: Hold, function: Callable[[], Any], may_block: bool) -> Any:
    serving.set(tool := Serving(harness))
    try:
        return await call_function(function, may_block, _await_on_asyncio)
    except trio.Cancelled:
        tool.is_dropped = True
        nested = list(tool.calls)
        for call in nested:
            call.cancel()
        with trio.CancelScope(shield=True):
            for call in nested:
                await call.wait_in_trio()
        raise
    finally:
        tool.is_over = True


async def _await_on_asyncio(awaitable: Awaitable[Any]) -> Any:
    import asyncio

    loop, ended = caller_loop.get() or _own_loop(os.getpid()), Outcome()
    tasks: list[asyncio.Future[Any]] = []

    def start() -> None:
        try:
            tasks.append(asyncio.ensure_future(awaitable, loop=loop))
            tasks[0].add_done_callback(ended.settle)
        except Exception as error:  # It is another loop's future.
            ended.settle(error=error)

    loop.call_soon_threadsafe(start)  # This passes our context variables on.
    try:
        await ended.wait_in_trio()
    except trio.Cancelled:
        if not loop.is_closed():
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        while not ended.done and loop.is_running():  # A stopped loop would never let it end.
            with trio.move_on_after(_LOOP_CHECK_SECONDS, shield=True):
                await ended.wait_in_trio()
        if ended.value and not ended.value.cancelled():
            ended.value.result()
        raise
    if ended.result().cancelled():
        raise RuntimeError("the task of an async tool or hook was cancelled, and its run was not")
    return ended.value.result()


@cache
def _own_loop(pid: int) -> asyncio.AbstractEventLoop:
    """For blocking callers. There is one, so that tools can share a connection pool or a lock."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=TOOL_THREAD, daemon=True).start()
    return loop
