"""Waiting in Trio for what the core settles."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import trio

if TYPE_CHECKING:
    from ..sansio._events import Event, Feed
    from ..sansio._pending import Pending

T = TypeVar("T")

# Yielding to the scheduler costs more than decoding an event, so a backlog is read in batches.
_EVENTS_PER_YIELD = 64


async def settled(pending: Pending[Any]) -> None:
    event = trio.Event()
    pending.add_done_callback(event.set)
    await event.wait()


async def wait(pending: Pending[T]) -> T:
    await settled(pending)
    return pending.result()


class Bell:
    """Wakes whoever waits at that moment. The core rings it through its synchronous hooks."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def ring(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    async def until(self, condition: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            await self._lot.park()

    async def wait(self) -> None:
        await self._lot.park()


class FeedReader:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._bell = Bell()
        self._streak = 0
        feed.on_ready = self._bell.ring

    async def next(self) -> Event | None:
        """The next event, or None after the last. Cancelling loses nothing."""
        self._streak += 1
        if self._streak % _EVENTS_PER_YIELD:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await trio.lowlevel.checkpoint()
        while (event := self._feed.take()) is None and not self._feed.closed:
            await self._bell.wait()
        return event


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that cancels its tasks when its body ends. One failure leaves it as itself."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        failures = [error for error in group.exceptions if not _is_cancellation(error)]
        if len(failures) > 1:
            raise
        failure = failures[0] if failures else group.exceptions[0]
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
