"""Work that one thread asks for and Trio does in another.

Ctrl-C can strike the asking thread between any two lines. So these classes take no lock, and each
step that a caller takes is safe to repeat.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from .._errors import HarnessError, TransportClosedError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

caller_loop: ContextVar[AbstractEventLoop | None] = ContextVar("dsh_trio.loop")

TOOL_THREAD = "dsh_trio async tools"

# A signal that another thread receives does not wake the main one.
_SIGNAL_CHECK_SECONDS = 0.1


class Outcome:
    """A value or an error, which any thread can wait for."""

    def __init__(self) -> None:
        self.done = False
        self.value: Any = None
        self.error: BaseException | None = None
        self._listeners: list[Callable[[], object]] = []

    def settle(self, value: Any = None, error: BaseException | None = None) -> None:
        if not self.done:
            self.value, self.error, self.done = value, error, True
        for listener in self._listeners:
            with suppress(RuntimeError):  # Its event loop has ended.
                listener()
        self._listeners.clear()  # So that no cycle keeps a run's events in memory.

    def listen(self, listener: Callable[[], object]) -> None:
        """It may be called more than once."""
        self._listeners.append(listener)
        if self.done:
            listener()

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value

    def block(self) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        self.listen(partial(bell.put, None))
        while not self.done:
            with suppress(Empty):
                bell.get(timeout=_SIGNAL_CHECK_SECONDS)

    async def wait_in_trio(self) -> None:
        import trio

        settled = trio.Event()
        self.listen(partial(trio.lowlevel.current_trio_token().run_sync_soon, settled.set))
        await settled.wait()


class Call(Outcome):
    """One Trio task, with its caller's context variables. It is done once that task has ended."""

    def __init__(self, work: Callable[[], Awaitable[Any]], loop: AbstractEventLoop | None) -> None:
        super().__init__()
        self.context = copy_context()
        self.context.run(caller_loop.set, loop)
        self._work = [work]  # It is taken out to be run, so that its arguments can be freed.
        self._first: dict[None, str] = {}  # `setdefault` picks a winner with no lock.
        self._is_cancelled = False
        self._stop_error: HarnessError | None = None
        self._cancel_task: Callable[[], None] = lambda: None

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._first.setdefault(None, "cancel") == "cancel":
            self.settle(error=self._stopped())
        with suppress(RuntimeError):  # Trio has ended.
            self._cancel_task()

    def claim(self) -> bool:
        """Whether to do the work. Either this or `cancel` comes first, and so must settle it."""
        return self._first.setdefault(None, "claim") == "claim"

    def checkpoint(self) -> None:
        if self._is_cancelled:
            raise self._stopped()

    def outranks(self, interruption: BaseException) -> BaseException:
        """What an interrupted caller raises. As under Trio, a failure of its own code wins."""
        if self.error is None or isinstance(self.error, HarnessError | TimeoutError):
            return interruption
        return self.error

    async def run(self) -> None:
        if self.claim():
            try:
                self.settle(await self.perform())
            except BaseException as error:
                self.settle(error=error)

    async def perform(self) -> Any:
        import trio

        scope = trio.CancelScope()
        self._cancel_task = partial(trio.lowlevel.current_trio_token().run_sync_soon, scope.cancel)
        if self._is_cancelled:
            scope.cancel()
        # A cancel from outside the scope means that Trio is ending.
        with suppress(trio.Cancelled), scope:
            return await self._work.pop()()
        raise self._stopped()

    def _stopped(self) -> HarnessError:
        if self._is_cancelled:
            self._stop_error = HarnessError("the call was cancelled")
        else:
            self._stop_error = TransportClosedError("the harness is closed")
        return self._stop_error


class Hold(Call):
    """A Call that stays inside an `async with` until its caller leaves."""

    def __init__(
        self, block: Callable[[], AbstractAsyncContextManager[Any]], loop: AbstractEventLoop | None
    ) -> None:
        super().__init__(partial(self._stay_in, block), loop)
        self.entered = Outcome()
        self._left = Outcome()
        self.listen(lambda: self.entered.settle(error=self.error))

    def leave(self, error: BaseException | None = None) -> None:
        """`error` is what the caller's own block raised."""
        self._left.settle(error=error)

    def raise_failure(self) -> None:
        """Raise what leaving the block raised. That it was ended for us is no failure."""
        if self.error is not self._stop_error:
            self.result()

    async def _stay_in(self, block: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        async with AsyncExitStack() as stack:
            self.entered.settle(await stack.enter_async_context(block()))
            await self._left.wait_in_trio()
            if (error := self._left.error) is not None:
                await stack.__aexit__(type(error), error, error.__traceback__)


class Serving:
    """One call of a tool or hook. A thread cannot be cancelled, but the calls that it makes can."""

    def __init__(self, harness: Hold) -> None:
        self.harness = harness
        self.calls: set[Call] = set()
        self.is_dropped = self.is_over = False


serving: ContextVar[Serving | None] = ContextVar("dsh_trio.serving", default=None)


def in_notebook() -> bool:
    return "ipykernel" in sys.modules or "marimo" in sys.modules


def block_on(call: Call, start: Callable[[Call], None], awaited: Outcome) -> Any:
    """Start `call` and wait. Whatever interrupts that is raised only once the call has stopped."""
    try:
        start(call)
        awaited.block()
    except BaseException as interruption:
        try:
            see_through(call, call.cancel, interruption)
        finally:
            if not call.done:  # A second one struck on the way in, as when a wrapper forwards it.
                see_through(call, call.cancel)
    return awaited.result()


def see_through(
    call: Call, end: Callable[[], None], interruption: BaseException | None = None
) -> None:
    """Have `end` end the call and wait for that, however often we are interrupted."""
    while True:
        try:
            end()
            call.block()
            break
        except RecursionError:
            raise
        except BaseException as error:
            interruption = error if interruption is None else interruption
    if interruption is not None:
        raise call.outranks(interruption)
