"""The thread in which one harness or pool lives."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from .._errors import TransportClosedError
from .._trio.boot import Boot
from .._trio.entry import serve
from ._calls import Call, Hold, block_on, serving

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_open: set[Hold] = set()


class Portal:
    """Only the caller's handles refer to this, so that dropping them all closes the harness."""

    def __init__(self, kind: str, boot: Boot, loop: AbstractEventLoop | None) -> None:
        self.hold = Hold(partial(serve, kind, boot), loop)
        self._tokens: list[Any] = []  # The thread, which must not refer to us, adds Trio's token.
        self._pid = os.getpid()
        self._thread = threading.Thread(
            target=_live, args=(self.hold, boot, self._tokens), name="dsh_trio", daemon=True
        )
        weakref.finalize(self, _abandon, self.hold).atexit = False

    @property
    def is_trio_thread(self) -> bool:
        """The garbage collector may end a generator there, and with it one of our blocks."""
        return threading.current_thread() is self._thread

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def start(self, hold: Call) -> None:
        self._thread.start()

    def submit(self, call: Call) -> None:
        if self.is_inherited:
            raise RuntimeError(
                "this harness belongs to the parent process; open one after the fork"
            )
        try:
            self._tokens[0].run_sync_soon(_spawn, call)
        except RuntimeError:
            _refuse(call)
        call.claim()  # Even if it is cancelled now, it runs to its first checkpoint, as under Trio.

    def submit_for_thread(self, call: Call) -> None:
        """If a tool makes this call, then cancelling the tool's run cancels it too."""
        if tool := serving.get():
            tool.calls.add(call)
            call.listen(partial(tool.calls.discard, call))
            if tool.is_dropped:
                call.cancel()
        self.submit(call)

    def at_once(
        self, function: Callable[[], Any], if_closed: Callable[[], Any] | None = None
    ) -> Any:
        """Call a function that does not wait. Neither does Trio's thread, so any thread may."""

        async def work() -> Any:
            return function()

        if self.is_trio_thread:
            return function()
        call = Call(work, None)
        try:
            return block_on(call, self.submit, call)
        except TransportClosedError:
            if if_closed is None:
                raise
            return if_closed()

    def check_can_close(self) -> None:
        if (tool := serving.get()) and tool.harness is self.hold and not tool.is_over:
            raise RuntimeError("a tool or hook cannot close its harness, which waits for it")


def _live(hold: Hold, boot: Boot, tokens: list[Any]) -> None:
    async def main() -> None:
        tokens.append(trio.lowlevel.current_trio_token())
        take_over_calls(hold)
        await hold.perform()

    if not hold.claim():
        return
    _open.add(hold)
    failure = None
    try:
        try:
            boot.start(hold.checkpoint)
            import trio

            from ._tools import take_over_calls

            hold.context.run(trio.run, main)
        finally:
            boot.close()
    except BaseException as error:
        failure = error
    hold.settle(error=failure)
    _open.discard(hold)


def _spawn(call: Call) -> None:
    import trio

    try:
        trio.lowlevel.spawn_system_task(call.run, context=call.context)
    except RuntimeError:
        _refuse(call)


def _refuse(call: Call) -> None:
    call.settle(error=TransportClosedError("the harness is closed"))


def _abandon(hold: Hold) -> None:
    def report() -> None:
        import logging

        if (error := hold.error) is not None and hold.entered.value:
            details = type(error), error, error.__traceback__  # Logging drops one that is false.
            logging.getLogger("dsh_trio").error("closing a harness failed", exc_info=details)

    if not hold.done:
        hold.listen(report)
        hold.leave()


@atexit.register
def _close_all() -> None:
    holds = list(_open)
    for hold in holds:
        if hold.entered.done:
            _abandon(hold)
        else:
            hold.cancel()
    for hold in holds:
        hold.block()


def _disown_all() -> None:
    """Threads do not survive a fork, and the runtimes are the parent's to close."""
    while _open:
        _open.pop().done = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
