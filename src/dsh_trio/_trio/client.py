"""The low-level client: JSON-RPC calls and notifications, with no notion of a run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Any, Self

import trio

from .._errors import RequestTimeoutError, TransportClosedError
from ..launch._options import DEFAULT_MODEL, DEFAULT_PROVIDER, StrPath, check_options
from ..launch._prepare import initialize_params
from ..sansio._agent._prompt import Prompt, check_session_id, content_blocks
from ..sansio._agent._tree import Receipt
from ..sansio._events import Event, Feed, Router
from ..sansio._wire import Dispatcher, Reply, Request, RequestId
from .launcher import StreamCarrier
from .link import Link
from .options import REQUEST_TIMEOUT, check_seconds
from .waiting import Bell, FeedReader, open_plain_nursery, wait


class Subscription:
    """Events from the moment it was made. Use it in `with` or `async with`, and iterate.

    Reading raises SlowConsumerError if you fall more than 64 MiB behind, and
    TransportClosedError after the last event of a runtime that is gone.
    """

    def __init__(self, router: Router, feed: Feed) -> None:
        self._router = router
        self._feed = feed
        self._reader = FeedReader(feed)

    def close(self) -> None:
        self._router.unsubscribe(self._feed)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (event := await self._reader.next()) is None:
            raise StopAsyncIteration
        return event


class Client:
    """From `open_client`, or `harness.client`. Any number of tasks may use it at once."""

    def __init__(self, dispatcher: Dispatcher, link: Link) -> None:
        self._dispatcher = dispatcher
        self._link = link
        self._unmatched = FeedReader(dispatcher.router.unmatched)
        self._requested = Bell()
        dispatcher.on_request = self._requested.ring
        dispatcher.closed.add_done_callback(self._requested.ring)

    async def request(
        self, method: str, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Return the result. `timeout` replaces `request_timeout`; `math.inf` lifts it.

        Cancelling stops the wait alone: the frame is still sent whole, and its reply dropped.
        """
        check_seconds("timeout", timeout)
        return await self._call(method, params, Any, timeout)

    async def notify(self, method: str, params: Any = None) -> None:
        """Send a notification, and wait until it is written."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_open()
        self._dispatcher.connection.notify(method, params)
        await self._link.drained()

    async def initialize(
        self,
        *,
        cwd: StrPath | None = None,
        provider: str = DEFAULT_PROVIDER,
        model: str = DEFAULT_MODEL,
        reasoning_effort: str | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        """The handshake, which answers once all plugins have loaded."""
        options: Any = {"cwd": cwd, "provider": provider, "model": model}
        options |= {"reasoning_effort": reasoning_effort, "max_tokens": max_tokens}
        check_options(options)
        return await self.request("initialize", initialize_params(options))

    async def session_prompt(self, session_id: str, prompt: Prompt) -> str:
        """Queue a prompt and return its message id. Subscribe first: events precede the reply."""
        params = {
            "sessionId": check_session_id(session_id),
            "contentBlocks": content_blocks(prompt),
        }
        receipt: Receipt = await self._call("session/prompt", params, Receipt, None)
        return receipt.message_id

    def subscribe(self, session_id: str | None = None) -> Subscription:
        """Every notification, or those of one session."""
        return self._subscribe(session_id, descendants=False)

    def subscribe_session_tree(self, session_id: str) -> Subscription:
        """The notifications of a session and all its descendants."""
        return self._subscribe(check_session_id(session_id), descendants=True)

    async def next_notification(self) -> Event:
        """The oldest notification that no subscription or run matched."""
        event = await self._unmatched.next()
        assert event is not None  # This feed closes only with an error.
        return event

    async def next_request(self) -> Request:
        """The runtime's oldest request that nobody has taken. Answer it by its `id`."""
        dispatcher = self._dispatcher
        await self._requested.until(lambda: dispatcher.requests or dispatcher.closed.done)
        self._check_open()
        return dispatcher.requests.popleft()

    async def respond(self, id: RequestId, result: Any = None) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_open()
        self._dispatcher.connection.respond(id, result)
        await self._link.drained()

    async def respond_error(self, id: RequestId, code: int, message: str, data: Any = None) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_open()
        self._dispatcher.connection.respond_error(id, code, message, data)
        await self._link.drained()

    async def _call(
        self, method: str, params: Mapping[str, Any] | None, shape: Any, timeout: float | None
    ) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        limit: Any = "reply" if timeout is None else "none"
        reply: Reply[Any] = self._dispatcher.request(method, params, shape, limit)
        try:
            if timeout is not None:
                with trio.move_on_after(timeout):
                    return await wait(reply)
                self._dispatcher.expire(reply, timeout)
            return await wait(reply)
        finally:
            self._dispatcher.abandon(reply, RequestTimeoutError(f"{method} was cancelled"))

    def _subscribe(self, session_id: str | None, *, descendants: bool) -> Subscription:
        self._check_open()
        router = self._dispatcher.router
        return Subscription(router, router.subscribe(session_id, descendants=descendants))

    def _check_open(self) -> None:
        if self._dispatcher.closed.done:
            raise self._dispatcher.closed.result()


@asynccontextmanager
async def open_client(
    stream: trio.abc.Stream, *, request_timeout: float | None = REQUEST_TIMEOUT
) -> AsyncIterator[Client]:
    """Speak to a runtime over any Trio stream, which is closed on exit."""
    check_seconds("request_timeout", request_timeout)
    dispatcher = Dispatcher()
    link = Link(stream, dispatcher, StreamCarrier(stream).explain, request_timeout)
    # Shielded, so that a cancelled body can still say goodbye in its `finally`.
    pumps = trio.CancelScope(shield=True)

    async def pump() -> None:
        with pumps:
            await link.run()

    try:
        async with open_plain_nursery() as nursery:
            nursery.start_soon(pump)
            try:
                yield Client(dispatcher, link)
            finally:
                pumps.cancel()
    finally:
        dispatcher.close(TransportClosedError("the client is closed"))
        await trio.aclose_forcefully(stream)
