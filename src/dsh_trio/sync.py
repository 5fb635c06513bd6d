"""The API for blocking code. It mirrors the Trio API, whose docstrings apply.

Any number of threads may share a harness. When a `timeout` in seconds runs out, or on Ctrl-C, a
call is cancelled as under Trio, and then raises TimeoutError or KeyboardInterrupt.
See docs/other-loops.md.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _misuse, _portal
from ._portal import Batch, Call, Hold, Portal, block_on, see_through
from ._trio.boot import Boot

if TYPE_CHECKING:
    from ._checks import StrPath
    from ._options import AgentOptions
    from ._portal import Output
    from ._trio.client import InitializeOptions
    from ._trio.options import HarnessOptions
    from ._trio.session import RunOptions, StreamOptions
    from .sansio import Event, Prompt, Request, RunResult, SessionInfo

__all__ = [
    "Client",
    "Harness",
    "Pool",
    "RunStream",
    "Session",
    "Subscription",
    "open_harness",
    "open_pool",
]


def open_harness(**options: Unpack[HarnessOptions]) -> Opening[Harness]:
    """For `with`: start a runtime. However the block ends, no process of it is left."""
    return Opening(Harness, 1, options)


def open_pool(size: int | None = None, **options: Unpack[HarnessOptions]) -> Opening[Pool]:
    """For `with`: start `size` runtimes, by default one for each core up to 8."""
    return Opening(Pool, size, options)


class Opening[P: Pool](_misuse.Unentered, _misuse.BlockingOnly):
    """A harness or pool, for `with`."""

    def __init__(self, kind: type[P], size: int | None, options: HarnessOptions) -> None:
        self._kind, self._new_boot = kind, partial(Boot, options, size)
        self._opened: list[P] = []
        name = f"open_{kind.__name__.lower()}(...)"
        self._advice = (
            f"write `with dsh_trio.sync.{name} as ...:`, or `dsh_trio.sync.{name}.open()` to close "
            f"it yourself; under asyncio, `async with dsh_trio.asyncio.{name} as ...:`"
        )

    def open(self) -> P:
        """Open it with no block, as across a notebook's cells. It lasts until `close()`."""
        portal = Portal(self._kind.__name__, self._new_boot(), None)
        return self._kind(portal, block_on(portal.hold, portal.start, portal.hold.entered))

    def __enter__(self) -> P:
        self._opened.append(opened := self.open())
        return opened

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        portal = self._opened.pop()._portal
        _leave(portal, portal.hold, error)


class _Handle(_portal.Handle):
    def _call[R](self, timeout: float | None, work: Callable[..., Awaitable[R]], *args: Any) -> R:
        from ._trio.timeouts import within

        _check_timeout(timeout)
        _refuse_to_block_a_loop()
        work = partial(work, *args)
        call = Call(work if timeout is None else partial(within, timeout, work), None)
        result: R = block_on(call, self._portal.submit_for_thread, call)
        return result


class _Events(_Handle, _portal.EventsBase, _misuse.BlockingEvents):
    _timeout: float | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while True:
            arrival, is_last = self._batch.arrival, self._batch.is_last
            try:
                return self._batch.events.popleft()
            except IndexError:
                pass
            if arrival and (_portal.serving.get() or self._portal.is_inherited):
                self._call(None, arrival.wait_in_trio)  # Only a call is cancelled with its tool.
            elif arrival:
                _refuse_to_block_a_loop()
                arrival.block()
            elif is_last or not (
                self._take_leftovers() or self._call(self._timeout, self._read_batch)
            ):
                raise StopIteration


class RunStream[T = Any](_Events, _portal.StreamBase[T]):
    """A run in progress, from `stream()`. Iterate it for events."""

    def wait(self, *, timeout: float | None = None) -> RunResult[T]:
        """A timeout ends only this wait. Leaving the block is what stops the agent."""
        if self._portal.hold.done:
            return self._past_result()
        return self._call(timeout, self._inner.wait)

    def steer(self, prompt: Prompt, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.steer, prompt)


class RunBlock[T = Any](_misuse.Unentered, _misuse.BlockingOnly):
    _advice = "write `with session.stream(...) as run:`, and then `for event in run:`"

    def __init__(self, portal: Portal, inner: Any, timeout: float | None) -> None:
        from ._trio.timeouts import with_deadline

        _check_timeout(timeout)
        self._portal = portal
        self._block: Callable[[], Any] = lambda: (
            inner if timeout is None else with_deadline(inner, timeout)
        )

    def __enter__(self) -> RunStream[T]:
        _refuse_to_block_a_loop()
        batch = Batch()
        self._hold = hold = Hold(partial(batch.relaying, self._block()), None)
        # Ctrl-C can strike on the way into or out of the block, where no `try` covers it.
        self._unless_left = weakref.finalize(self, hold.leave)
        inner = block_on(hold, self._portal.submit_for_thread, hold.entered)
        return RunStream(self._portal, inner, batch)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            _leave(self._portal, self._hold, error)
        finally:
            if self._hold.done:
                self._unless_left.detach()


class Session(_Handle, _portal.SessionBase, _misuse.BlockingOnly):
    """A handle from `harness.session()`."""

    _advice = "write `with harness.session() as session:`"

    def run[T = Any](
        self,
        prompt: Prompt,
        *,
        output: Output[T] = None,
        timeout: float | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[T]:
        """`on_notification` is called in this thread, and must not be async."""
        callback, block = self._watched(prompt, output, options)
        if callback is None:
            return self._call(timeout, partial(self._inner.run, prompt, output=output, **options))
        with RunBlock[T](self._portal, block, timeout) as run:
            for event in run:
                if isinstance(outcome := callback(event), Coroutine):
                    outcome.close()
                    raise TypeError("on_notification must not be async in dsh_trio.sync")
            return run.wait()

    def stream[T = Any](
        self,
        prompt: Prompt,
        *,
        output: Output[T] = None,
        timeout: float | None = None,
        **options: Unpack[StreamOptions],
    ) -> RunBlock[T]:
        """For `with`. The timeout is for the whole run."""
        return RunBlock(self._portal, self._inner.stream(prompt, output=output, **options), timeout)

    def steer(self, prompt: Prompt, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.steer, prompt)

    def fork(
        self,
        before: int | None = None,
        id: str | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[AgentOptions],
    ) -> Session:
        fork = self._call(timeout, partial(self._inner.fork, before, id, **options))
        return Session(self._portal, fork)

    def compact(self, *, timeout: float | None = None) -> bool:
        return self._call(timeout, self._inner.compact)

    def delete(self, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.delete)

    def set_title(self, text: str, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.set_title, text)

    def history(self, *, timeout: float | None = None) -> list[Event]:
        return self._call(timeout, self._inner.history)

    def get_working_directory(self, *, timeout: float | None = None) -> str:
        return self._call(timeout, self._inner.get_working_directory)

    def set_working_directory(self, path: StrPath, *, timeout: float | None = None) -> str:
        return self._call(timeout, self._inner.set_working_directory, path)

    def close(self, *, timeout: float | None = None) -> None:
        """As `aclose` under Trio."""
        if not self._portal.hold.done:
            self._call(timeout, self._inner.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        call = Call(partial(self._inner.__aexit__, kind, error, traceback), None)
        if self._portal.is_trio_thread:
            self._portal.submit(call)
        elif not self._portal.hold.done:
            block_on(call, self._portal.submit, call)


class Subscription(_Events, _portal.SubscriptionBase):
    """Events from the moment it was made. Use it in `with`, and iterate."""

    def __init__(self, portal: Portal, inner: Any, timeout: float | None) -> None:
        super().__init__(portal, inner)
        self._timeout = timeout


class Client(_Handle, _portal.ClientBase):
    """From `harness.client`."""

    def request(self, method: str, params: Any = None, *, timeout: float | None = None) -> Any:
        return self._call(None, partial(self._inner.request, method, params, timeout=timeout))

    def notify(self, method: str, params: Any = None, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.notify, method, params)

    def initialize(
        self, *, timeout: float | None = None, **options: Unpack[InitializeOptions]
    ) -> Any:
        return self._call(timeout, partial(self._inner.initialize, **options))

    def session_prompt(
        self, session_id: str, prompt: Prompt, *, timeout: float | None = None
    ) -> str:
        return self._call(timeout, self._inner.session_prompt, session_id, prompt)

    def subscribe(
        self, session_id: str | None = None, *, timeout: float | None = None
    ) -> Subscription:
        """The timeout is for each wait for an event."""
        _check_timeout(timeout)
        return Subscription(self._portal, self._subscribe("subscribe", session_id), timeout)

    def subscribe_session_tree(
        self, session_id: str, *, timeout: float | None = None
    ) -> Subscription:
        _check_timeout(timeout)
        inner = self._subscribe("subscribe_session_tree", session_id)
        return Subscription(self._portal, inner, timeout)

    def next_notification(self, *, timeout: float | None = None) -> Event:
        event: Event = self._next("next_notification", timeout)
        return event

    def next_request(self, *, timeout: float | None = None) -> Request:
        request: Request = self._next("next_request", timeout)
        return request

    def respond(self, id: int | str, result: Any = None, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.respond, id, result)

    def respond_error(
        self,
        id: int | str,
        code: int,
        message: str,
        data: Any = None,
        *,
        timeout: float | None = None,
    ) -> None:
        self._call(timeout, self._inner.respond_error, id, code, message, data)

    def _next(self, name: str, timeout: float | None) -> Any:
        taken, take = self._taker(name)
        while True:
            with suppress(IndexError):
                return taken.popleft()
            self._call(timeout, take)


class Pool(_Handle, _portal.PoolBase):
    """Sessions spread over runtimes."""

    def start(self, *, timeout: float | None = None) -> None:
        self._call(timeout, self._inner.start)

    def run[T = Any](
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Output[T] = None,
        timeout: float | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[T]:
        session = Session(self._portal, self._session_for_one_run(session_id))
        return session.run(prompt, output=output, timeout=timeout, **options)

    def stream[T = Any](
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Output[T] = None,
        timeout: float | None = None,
        **options: Unpack[StreamOptions],
    ) -> RunBlock[T]:
        session = Session(self._portal, self._session_for_one_run(session_id))
        return session.stream(prompt, output=output, timeout=timeout, **options)

    def session(self, session_id: str | None = None, **options: Unpack[AgentOptions]) -> Session:
        return Session(self._portal, self._inner.session(session_id, **options))

    def resume(
        self, session_id: str, *, timeout: float | None = None, **options: Unpack[AgentOptions]
    ) -> Session:
        inner = self._call(timeout, partial(self._inner.resume, session_id, **options))
        return Session(self._portal, inner)

    def sessions(
        self, *, subagents: bool = False, timeout: float | None = None
    ) -> list[SessionInfo]:
        return self._call(timeout, partial(self._inner.sessions, subagents=subagents))

    def close(self) -> None:
        """End it as leaving its block would. Closing it again does nothing."""
        self._portal.check_can_close()
        _leave(self._portal, self._portal.hold, None)


class Harness(Pool, _portal.HarnessBase):
    """One runtime, kept alive across runs and started again if it is lost."""

    @property
    def client(self) -> Client:
        return self._client_as(Client)


def _check_timeout(timeout: float | None) -> None:
    if timeout is None:
        return
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 seconds or more, not {timeout}")


def _leave(portal: Portal, hold: Hold, error: BaseException | None) -> None:
    if portal.is_trio_thread or portal.is_inherited:  # Waiting would be for ever.
        hold.leave(error)
    else:
        see_through(hold, partial(hold.leave, error))
        hold.raise_failure()


def _refuse_to_block_a_loop() -> None:
    trio, asyncio = sys.modules.get("trio"), sys.modules.get("asyncio")
    if trio and trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "dsh_trio.sync would block Trio here: use dsh_trio.open_harness(), or make this call "
            "with trio.to_thread.run_sync()"
        )
    if not (asyncio and asyncio._get_running_loop() and asyncio.current_task()):
        return
    if threading.current_thread().name == _portal.TOOL_THREAD:
        raise RuntimeError(
            "an async tool or hook must not block: make it a plain function, or make this call "
            "with asyncio.to_thread()"
        )
    if not _portal.in_notebook():  # That runs every cell in a task, and expects cells to block.
        raise RuntimeError(
            "dsh_trio.sync would block asyncio here: use dsh_trio.asyncio.open_harness(), or make "
            "this call with asyncio.to_thread()"
        )
