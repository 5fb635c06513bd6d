"""The tasks between a stream and a Dispatcher: reader, writer and clock."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from .._errors import HarnessError
from ..sansio._wire import Dispatcher, Junk, Reply
from .waiting import Bell

_logger = logging.getLogger("dsh_trio")

Explain = Callable[[OSError | None], Awaitable[HarnessError]]


class Link:
    """`explain` is asked why the stream ended, and given the OS's error if there was one."""

    def __init__(
        self,
        stream: trio.abc.Stream,
        dispatcher: Dispatcher,
        explain: Explain,
        request_timeout: float | None,
        grace: float | None = None,
    ) -> None:
        self._stream = stream
        self._dispatcher = dispatcher
        self._explain = explain
        self._limits = {"reply": request_timeout, "grace": grace, "none": None}
        self._deadlines: dict[Reply[Any], float] = {}
        self._alarm = trio.CancelScope()
        self._output = Bell()
        self._idle = Bell()
        self._writing = False
        self._write_error: OSError | None = None
        dispatcher.connection.on_output = self._have_output
        dispatcher.on_sent = self._time
        dispatcher.on_junk = _log_junk
        dispatcher.closed.add_done_callback(self._idle.ring)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """Pump until cancelled. A failure closes the dispatcher, and is not raised here."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read)
            nursery.start_soon(self._write)
            await self._keep_time()

    async def drained(self) -> None:
        """Wait until all that is queued has been written, or never can be."""
        await self._idle.until(lambda: not self._writing or self._dispatcher.closed.done)

    @trio.lowlevel.enable_ki_protection
    async def _read(self) -> None:
        cause = None
        try:
            # Even after a fault: the runtime does not exit while its output is unread.
            while data := await self._stream.receive_some():
                self._dispatcher.receive_data(bytes(data))
        except (trio.BrokenResourceError, trio.ClosedResourceError, OSError) as error:
            cause = _os_error(error)
        self._dispatcher.close(await self._explain(cause or self._write_error))

    @trio.lowlevel.enable_ki_protection
    async def _write(self) -> None:
        """The only writer, so that no caller's cancellation leaves half a frame in the pipe."""
        try:
            while True:
                while data := self._dispatcher.connection.data_to_send():
                    await self._stream.send_all(data)
                self._writing = False
                self._idle.ring()
                await self._output.wait()
        except (trio.BrokenResourceError, trio.ClosedResourceError, OSError) as error:
            self._write_error = _os_error(error)
        # The peer's last words may still be on their way, and the reader then closes first.
        await trio.sleep(1)
        self._dispatcher.close(await self._explain(self._write_error))

    def _have_output(self) -> None:
        self._writing = True
        self._output.ring()

    def _time(self, reply: Reply[Any]) -> None:
        if (seconds := self._limits[reply.limit]) is not None:
            deadline = self._deadlines[reply] = trio.current_time() + seconds
            reply.add_done_callback(lambda: self._deadlines.pop(reply))
            if deadline < self._alarm.deadline:
                self._alarm.deadline = deadline

    async def _keep_time(self) -> None:
        while True:
            deadline = min(self._deadlines.values(), default=math.inf)
            with trio.CancelScope(deadline=deadline) as self._alarm:
                await trio.sleep_forever()
            now = trio.current_time()
            for reply in [reply for reply, due in self._deadlines.items() if due <= now]:
                self._dispatcher.expire(reply, self._limits[reply.limit] or 0)


def _os_error(error: BaseException | None) -> OSError | None:
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__
    return error


def _log_junk(junk: Junk) -> None:
    # Not its text, which may hold a secret.
    _logger.debug("ignored from the runtime: %s", junk.reason)
