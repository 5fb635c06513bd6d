"""The API for asyncio. It mirrors the Trio API, whose docstrings apply.

A cancelled call raises only once its work has stopped, however often it is cancelled. Async tools
and hooks run on the caller's loop. See docs/other-loops.md.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _misuse, _portal
from ._portal import Batch, Call, Hold, Outcome, Portal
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
    """For `async with`: start a runtime. However the block ends, no process of it is left."""
    return Opening(Harness, 1, options)


def open_pool(size: int | None = None, **options: Unpack[HarnessOptions]) -> Opening[Pool]:
    """For `async with`: start `size` runtimes, by default one for each core up to 8."""
    return Opening(Pool, size, options)


class Opening[P: Pool](_misuse.Unentered, _misuse.AsyncOnly):
    """A harness or pool, for `async with`."""

    def __init__(self, kind: type[P], size: int | None, options: HarnessOptions) -> None:
        self._kind, self._new_boot = kind, partial(Boot, options, size)
        self._opened: list[P] = []
        name = f"open_{kind.__name__.lower()}(...)"
        self._advice = (
            f"write `async with dsh_trio.asyncio.{name} as ...:`, or `await dsh_trio.asyncio.{name}"
            f".open()` to close it yourself; in blocking code, `with dsh_trio.sync.{name} as ...:`"
        )

    async def open(self) -> P:
        """Open it with no block, as across a notebook's cells. It lasts until `aclose()`."""
        loop = _running_loop()
        portal = Portal(self._kind.__name__, self._new_boot(), loop)
        return self._kind(portal, await _wait_on(portal.hold, portal.start, portal.hold.entered))

    async def __aenter__(self) -> P:
        self._opened.append(opened := await self.open())
        return opened

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        portal = self._opened.pop()._portal
        await _leave(portal, portal.hold, error)


class _Handle(_portal.Handle):
    async def _call[R](self, work: Callable[..., Awaitable[R]], *args: Any) -> R:
        call = Call(partial(work, *args), _running_loop())
        result: R = await _wait_on(call, self._portal.submit, call)
        return result


class _Events(_Handle, _portal.EventsBase, _misuse.AsyncEvents):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while True:
            arrival, is_last = self._batch.arrival, self._batch.is_last
            if self._batch.events:
                return self._batch.events.popleft()
            if arrival and not self._portal.is_inherited:
                await _until(arrival)
            elif is_last or not (self._take_leftovers() or await self._call(self._read_batch)):
                raise StopAsyncIteration


class RunStream[T = Any](_Events, _portal.StreamBase[T]):
    """A run in progress, from `stream()`. Iterate it for events."""

    async def wait(self) -> RunResult[T]:
        if self._portal.hold.done:
            return self._past_result()
        return await self._call(self._inner.wait)

    async def steer(self, prompt: Prompt) -> None:
        await self._call(self._inner.steer, prompt)


class RunBlock[T = Any](_misuse.Unentered, _misuse.AsyncOnly):
    _advice = _misuse.ASYNC_STREAM

    def __init__(self, portal: Portal, inner: Any) -> None:
        self._portal, self._block = portal, inner

    async def __aenter__(self) -> RunStream[T]:
        batch = Batch()
        self._hold = hold = Hold(partial(batch.relaying, self._block), _running_loop())
        inner = await _wait_on(hold, self._portal.submit, hold.entered)
        return RunStream(self._portal, inner, batch)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await _leave(self._portal, self._hold, error)


class Session(_Handle, _portal.SessionBase, _misuse.AsyncOnly):
    """A handle from `harness.session()`."""

    _advice = _misuse.ASYNC_SESSION

    async def run[T = Any](
        self, prompt: Prompt, *, output: Output[T] = None, **options: Unpack[RunOptions]
    ) -> RunResult[T]:
        callback, block = self._watched(prompt, output, options)
        if callback is None:
            return await self._call(partial(self._inner.run, prompt, output=output, **options))
        async with RunBlock[T](self._portal, block) as run:
            async for event in run:
                if isinstance(outcome := callback(event), Awaitable):
                    await outcome
            return await run.wait()

    def stream[T = Any](
        self, prompt: Prompt, *, output: Output[T] = None, **options: Unpack[StreamOptions]
    ) -> RunBlock[T]:
        return RunBlock(self._portal, self._inner.stream(prompt, output=output, **options))

    async def steer(self, prompt: Prompt) -> None:
        await self._call(self._inner.steer, prompt)

    async def fork(
        self, before: int | None = None, id: str | None = None, **options: Unpack[AgentOptions]
    ) -> Session:
        fork = await self._call(partial(self._inner.fork, before, id, **options))
        return Session(self._portal, fork)

    async def compact(self) -> bool:
        return await self._call(self._inner.compact)

    async def delete(self) -> None:
        await self._call(self._inner.delete)

    async def set_title(self, text: str) -> None:
        await self._call(self._inner.set_title, text)

    async def history(self) -> list[Event]:
        return await self._call(self._inner.history)

    async def get_working_directory(self) -> str:
        return await self._call(self._inner.get_working_directory)

    async def set_working_directory(self, path: StrPath) -> str:
        return await self._call(self._inner.set_working_directory, path)

    async def aclose(self) -> None:
        if not self._portal.hold.done:
            await self._call(self._inner.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._portal.hold.done:
            await self._call(self._inner.__aexit__, kind, error, traceback)


class Subscription(_Events, _portal.SubscriptionBase):
    """Events from the moment it was made. Use it in `with` or `async with`, and iterate."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()


class Client(_Handle, _portal.ClientBase):
    """From `harness.client`."""

    async def request(
        self, method: str, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        return await self._call(partial(self._inner.request, method, params, timeout=timeout))

    async def notify(self, method: str, params: Any = None) -> None:
        await self._call(self._inner.notify, method, params)

    async def initialize(self, **options: Unpack[InitializeOptions]) -> Any:
        return await self._call(partial(self._inner.initialize, **options))

    async def session_prompt(self, session_id: str, prompt: Prompt) -> str:
        return await self._call(self._inner.session_prompt, session_id, prompt)

    def subscribe(self, session_id: str | None = None) -> Subscription:
        return Subscription(self._portal, self._subscribe("subscribe", session_id))

    def subscribe_session_tree(self, session_id: str) -> Subscription:
        return Subscription(self._portal, self._subscribe("subscribe_session_tree", session_id))

    async def next_notification(self) -> Event:
        event: Event = await self._next("next_notification")
        return event

    async def next_request(self) -> Request:
        request: Request = await self._next("next_request")
        return request

    async def respond(self, id: int | str, result: Any = None) -> None:
        await self._call(self._inner.respond, id, result)

    async def respond_error(self, id: int | str, code: int, message: str, data: Any = None) -> None:
        await self._call(self._inner.respond_error, id, code, message, data)

    async def _next(self, name: str) -> Any:
        taken, take = self._taker(name)
        while not taken:
            await self._call(take)
        return taken.popleft()


class Pool(_Handle, _portal.PoolBase):
    """Sessions spread over runtimes."""

    async def start(self) -> None:
        await self._call(self._inner.start)

    async def run[T = Any](
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Output[T] = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[T]:
        session = Session(self._portal, self._session_for_one_run(session_id))
        return await session.run(prompt, output=output, **options)

    def stream[T = Any](
        self,
        prompt: Prompt,
        *,
        session_id: str | None = None,
        output: Output[T] = None,
        **options: Unpack[StreamOptions],
    ) -> RunBlock[T]:
        session = Session(self._portal, self._session_for_one_run(session_id))
        return session.stream(prompt, output=output, **options)

    def session(self, session_id: str | None = None, **options: Unpack[AgentOptions]) -> Session:
        return Session(self._portal, self._inner.session(session_id, **options))

    async def resume(self, session_id: str, **options: Unpack[AgentOptions]) -> Session:
        inner = await self._call(partial(self._inner.resume, session_id, **options))
        return Session(self._portal, inner)

    async def sessions(self, *, subagents: bool = False) -> list[SessionInfo]:
        return await self._call(partial(self._inner.sessions, subagents=subagents))

    async def aclose(self) -> None:
        """End it as leaving its block would. Closing it again does nothing."""
        self._portal.check_can_close()
        await _leave(self._portal, self._portal.hold, None)


class Harness(Pool, _portal.HarnessBase):
    """One runtime, kept alive across runs and started again if it is lost."""

    @property
    def client(self) -> Client:
        return self._client_as(Client)


def _running_loop() -> asyncio.AbstractEventLoop:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    raise RuntimeError(
        "dsh_trio.asyncio needs a running asyncio loop. Under Trio use dsh_trio.open_harness(), "
        "and in blocking code dsh_trio.sync.open_harness()"
    )


def _event_for(outcome: Outcome) -> asyncio.Event:
    settled = asyncio.Event()
    outcome.listen(partial(_running_loop().call_soon_threadsafe, settled.set))
    return settled


def _keep_loop_awake(loop: asyncio.AbstractEventLoop, until: Outcome) -> None:
    """IPython's kernel acts on an interrupt only when its loop next wakes."""
    if not until.done:
        loop.call_later(0.1, _keep_loop_awake, loop, until)


async def _until(outcome: Outcome) -> None:
    if _portal.in_notebook():
        _keep_loop_awake(_running_loop(), outcome)
    await _event_for(outcome).wait()


async def _wait_on(call: Call, start: Callable[[Call], None], awaited: Outcome) -> Any:
    try:
        start(call)
        await _until(awaited)
    except GeneratorExit:  # The task is being destroyed, and can wait for nothing.
        call.cancel()
        raise
    except BaseException as interruption:
        call.cancel()
        await _see_through(call, interruption)
    return awaited.result()


async def _see_through(call: Call, interruption: BaseException | None = None) -> None:
    ended = _event_for(call)
    while not call.done:
        try:
            await ended.wait()
        except asyncio.CancelledError as error:
            interruption = interruption or error
    if interruption is not None:
        raise call.outranks(interruption)


async def _leave(portal: Portal, hold: Hold, error: BaseException | None) -> None:
    hold.leave(error)
    # With no loop, the task is being destroyed.
    if asyncio._get_running_loop() and not portal.is_inherited:
        await _see_through(hold)
        hold.raise_failure()
