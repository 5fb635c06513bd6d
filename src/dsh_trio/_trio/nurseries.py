"""Nurseries that keep Trio's exception groups and outer cancels out of the user's way."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


def sole_failure(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """One failure as itself; several stay a group."""
    failures = [error for error in group.exceptions if not _is_cancellation(error)]
    return group if len(failures) > 1 else (failures or group.exceptions)[0]


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """A nursery that only the end of its body cancels, so a cancelled body can still use it."""
    shield = trio.CancelScope(shield=True)
    hand_over, handed = trio.open_memory_channel[trio.Nursery](1)

    async def host() -> None:
        with shield:
            async with trio.open_nursery() as inner:
                hand_over.send_nowait(inner)
                await trio.sleep_forever()

    try:
        async with trio.open_nursery() as outer:
            outer.start_soon(host)
            try:
                yield await handed.receive()
            finally:
                shield.cancel()
    except BaseExceptionGroup as group:
        failure = sole_failure(group)
    else:
        return
    context = failure.__context__
    try:
        raise failure
    finally:
        failure.__context__ = context


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return isinstance(error, trio.Cancelled)
