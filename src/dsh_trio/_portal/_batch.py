"""How events cross from Trio's thread to their reader's."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from .._errors import HarnessError
from ._calls import Outcome

if TYPE_CHECKING:
    from .._trio.client import Subscription
    from .._trio.run import RunStream
    from ..sansio import Event, Feed

_MAX_EVENTS = 256


class Batch:
    """Trio's thread runs these methods and fills `events`, so that a cancelled read loses none.

    A reader must look at `arrival` and `is_last` before it finds `events` empty.
    """

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.arrival: Outcome | None = None
        """While events come unasked, it settles at the next ones."""
        self.is_last = False
        """Whether the run has ended well, and no event is left behind these."""

    @asynccontextmanager
    async def relaying(
        self, block: AbstractAsyncContextManager[RunStream[Any]]
    ) -> AsyncIterator[RunStream[Any]]:
        """A run's events come unasked, which saves the reader a round trip for each delta."""
        async with block as stream:
            self._start_relay(stream)
            yield stream

    async def refill(self, stream: RunStream[Any]) -> bool:
        """For a reader that has caught up with a paused relay. False after the last event."""
        if stream._run.feed.closed:
            return await self._read(stream, stream._run.feed)
        self._start_relay(stream)
        return True

    async def read(self, subscription: Subscription) -> bool:
        """Wait for an event, and add it and those behind it. False after the last one."""
        return await self._read(subscription, subscription._feed)

    async def _read(self, source: AsyncIterator[Event], feed: Feed) -> bool:
        if (event := await anext(source, None)) is None:
            return False
        self.events.append(event)
        self.drain(feed)
        return True

    def _start_relay(self, stream: RunStream[Any]) -> None:
        import trio

        if self.arrival is None:
            self.arrival = Outcome()
            trio.lowlevel.spawn_system_task(self._relay, stream)

    async def _relay(self, stream: RunStream[Any]) -> None:
        """It pauses when the batch is full, so that the feed's budget holds for a slow reader."""
        feed = stream._run.feed
        try:
            while self.drain(feed):
                if feed.closed:
                    self.is_last = await stream._ended() is None
                    break
                if self.events:
                    self._announce(Outcome())
                await stream._driver.news_of(feed).wait()
        finally:
            self._announce(None)

    def drain(self, feed: Feed) -> bool:
        """Take what fits, and return whether that was all."""
        with suppress(HarnessError):  # The feed raises it again, after the batch has been read.
            for _ in range(_MAX_EVENTS - len(self.events)):
                if (event := feed.take()) is None:
                    return True
                self.events.append(event)
        return False

    def _announce(self, following: Outcome | None) -> None:
        arrival, self.arrival = self.arrival, following
        if arrival:
            arrival.settle()
