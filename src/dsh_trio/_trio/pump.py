"""Moves bytes and the time for an Engine or a Dispatcher, and wakes whoever waits on it."""

import logging
from collections.abc import Callable
from typing import Any

import trio

from .._errors import HarnessError
from ..sansio import Dispatcher, Engine, Event, Feed, Junk, Pending, Ready

# Yielding to the scheduler costs more than decoding an event, so a backlog is read in batches.
_EVENTS_PER_YIELD = 64
READ_BYTES = 256 * 1024


class Pump:
    def __init__(self, machine: Engine | Dispatcher, nursery: trio.Nursery) -> None:
        self._machine = machine
        self._news: dict[object, trio.Event] = {}
        self._unsent: list[bytes] = []
        self._is_writing = False
        self._cause: OSError | None = None
        self._alarm = trio.CancelScope()
        self._events_read = 0
        nursery.start_soon(self._keep_time)

    @trio.lowlevel.enable_ki_protection
    def call[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Every call into the core goes through here, so that what it sets off gets done."""
        machine = self._machine
        try:
            return function(*args, **kwargs)
        finally:
            machine.handle_time(trio.current_time())
            for event in machine.events_received():
                self._act(event)
            if data := machine.data_to_send():
                self._unsent.append(data)
                self._is_writing = True
                self._wake("output")
            deadline = machine.next_deadline()
            if deadline is not None and deadline < self._alarm.deadline:
                self._alarm.deadline = deadline

    async def ask[**P, T](
        self, function: Callable[P, Pending[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Cancelling withdraws the work, which might otherwise take effect long after."""
        await trio.lowlevel.checkpoint_if_cancelled()
        work = self.call(function, *args, **kwargs)
        try:
            return await self.wait(work)
        finally:
            if not work.done:
                self.call(work.fail, HarnessError("the call was cancelled"))
                with trio.CancelScope(shield=True):
                    await self.until_done(work)

    async def wait[T](self, pending: Pending[T]) -> T:
        if pending.done:
            await trio.lowlevel.checkpoint()
        await self.until_done(pending)
        return pending.result()

    async def until_done(self, pending: Pending[Any]) -> None:
        while not pending.done:
            await self.news_of(pending).wait()

    async def until(self, subject: object, condition: Callable[[], object]) -> None:
        while not condition():
            await self.news_of(subject).wait()

    def news_of(self, subject: object) -> trio.Event:
        if subject not in self._news:
            self._news[subject] = trio.Event()
        return self._news[subject]

    async def next_event(self, feed: Feed) -> Event | None:
        """The next event, or None after the last. Cancelling loses nothing."""
        self._events_read += 1
        if self._events_read % _EVENTS_PER_YIELD:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await trio.lowlevel.checkpoint()
        while (event := feed.take()) is None and not feed.closed:
            await self.news_of(feed).wait()
        return event

    async def drained(self) -> None:
        """Wait until all that is queued has been written, or never can be."""
        await self.until("drained", lambda: not self._is_writing)

    @trio.lowlevel.enable_ki_protection
    async def carry(self, stream: trio.abc.Stream) -> OSError | None:
        """Move bytes until the stream ends, and return the OS's error if there was one."""
        self._cause = None
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, stream, nursery.cancel_scope)
                await self._read(stream)
                nursery.cancel_scope.cancel()
        finally:
            self._discard_output()
        return self._cause

    async def _read(self, stream: trio.abc.Stream) -> None:
        try:
            data = await stream.receive_some(READ_BYTES)
            await trio.lowlevel.checkpoint()  # What is on stderr by now bears on the handshake.
            # Even after a fault: the runtime does not exit while its output is unread.
            while data:
                self.call(self._machine.receive_data, bytes(data))
                data = await stream.receive_some(READ_BYTES)
        except (trio.BrokenResourceError, trio.ClosedResourceError, OSError) as error:
            self._cause = _os_error(error) or self._cause

    @trio.lowlevel.enable_ki_protection
    async def _write(self, stream: trio.abc.Stream, reading: trio.CancelScope) -> None:
        """The only writer, so that no caller's cancellation leaves half a frame in the pipe."""
        try:
            while True:
                while self._unsent:
                    data, self._unsent = b"".join(self._unsent), []
                    await stream.send_all(data)
                self._discard_output()
                await self.news_of("output").wait()
        except trio.ClosedResourceError:
            pass
        except (trio.BrokenResourceError, OSError) as error:
            self._cause = _os_error(error)
            reading.relative_deadline = 1  # The peer's last words may still be on their way.

    @trio.lowlevel.enable_ki_protection
    async def _keep_time(self) -> None:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm = trio.CancelScope()
            self.call(self._machine.handle_time, trio.current_time())

    def _act(self, event: Any) -> None:
        if type(event) is Ready:
            self._wake(event.subject)
        elif isinstance(event, Junk):
            # Not its text, which may hold a secret.
            logging.getLogger("dsh_trio").debug("ignored from the runtime: %s", event.reason)

    def _discard_output(self) -> None:
        self._unsent, self._is_writing = [], False
        self._wake("drained")

    def _wake(self, subject: object) -> None:
        if (news := self._news.pop(subject, None)) is not None:
            news.set()


def _os_error(error: BaseException | None) -> OSError | None:
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__
    return error
