"""The low-level client: JSON-RPC calls and notifications, with no notion of a run."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self, TypedDict

import msgspec
import trio

from .._errors import TransportClosedError
from .._misuse import AsyncEvents
from ..launch import DEFAULT_MODEL, DEFAULT_PROVIDER, StrPath, check_options, initialize_params
from ..sansio import Dispatcher, Event, Feed, Prompt, Request, check_session_id, content_blocks
from .nurseries import open_background
from .options import check_seconds
from .pump import Pump


class InitializeOptions(TypedDict, total=False):
    """The keywords of `Client.initialize`."""

    cwd: StrPath | None
    provider: str
    model: str
    reasoning_effort: str | None
    max_tokens: int | None


class _Receipt(msgspec.Struct, rename="camel"):
    message_id: str


class Subscription(AsyncEvents):
    """Events from the moment it was made. Use it in `with` or `async with`, and iterate.

    Reading raises SlowConsumerError if you fall more than 64 MiB behind, and
    TransportClosedError after the last event of a runtime that is gone.
    """

    def __init__(self, dispatcher: Dispatcher, pump: Pump, feed: Feed) -> None:
        self._dispatcher = dispatcher
        self._pump = pump
        self._feed = feed

    def close(self) -> None:
        self._pump.call(self._dispatcher.router.unsubscribe, self._feed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (event := await self._pump.next_event(self._feed)) is None:
            raise StopAsyncIteration
        return event


class Client:
    """From `open_client`, or `harness.client`. Any number of tasks may use it at once."""

    def __init__(self, dispatcher: Dispatcher, pump: Pump) -> None:
        self._dispatcher = dispatcher
        self._pump = pump

    async def request(
        self, method: str, params: Any = None, *, timeout: float | None = None
    ) -> Any:
        """Return the result. `timeout` replaces `request_timeout`; `math.inf` lifts it.

        Cancelling stops the wait alone: the frame is still sent whole, and its reply dropped.
        """
        check_seconds("timeout", timeout)
        return await self._pump.ask(self._dispatcher.request, method, params, timeout=timeout)

    async def notify(self, method: str, params: Any = None) -> None:
        """Send a notification, and wait until it is written."""
        await self._send(self._dispatcher.connection.notify, method, params)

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
        request = self._dispatcher.request
        receipt: _Receipt = await self._pump.ask(request, "session/prompt", params, _Receipt)
        return receipt.message_id

    def subscribe(self, session_id: str | None = None) -> Subscription:
        """Every notification, or those of one session."""
        return self._subscribe(session_id, descendants=False)

    def subscribe_session_tree(self, session_id: str) -> Subscription:
        """The notifications of a session and all its descendants."""
        return self._subscribe(check_session_id(session_id), descendants=True)

    async def next_notification(self) -> Event:
        """The oldest notification that no subscription or run matched."""
        event = await self._pump.next_event(self._dispatcher.router.unmatched)
        assert event is not None  # This feed closes only with an error.
        return event

    async def next_request(self) -> Request:
        """The runtime's oldest request that nobody has taken. Answer it by its `id`."""
        dispatcher = self._dispatcher
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._pump.until(dispatcher.changed, lambda: dispatcher.requests or dispatcher.error)
        self._check_open()
        return dispatcher.requests.popleft()

    async def respond(self, id: int | str, result: Any = None) -> None:
        await self._send(self._dispatcher.connection.respond, id, result)

    async def respond_error(self, id: int | str, code: int, message: str, data: Any = None) -> None:
        await self._send(self._dispatcher.connection.respond_error, id, code, message, data)

    async def _send(self, queue: Callable[..., None], *arguments: Any) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_open()
        self._pump.call(queue, *arguments)
        await self._pump.drained()

    def _subscribe(self, session_id: str | None, *, descendants: bool) -> Subscription:
        self._check_open()
        feed = self._dispatcher.router.subscribe(session_id, descendants=descendants)
        return Subscription(self._dispatcher, self._pump, feed)

    def _check_open(self) -> None:
        if self._dispatcher.error:
            raise self._dispatcher.error


@asynccontextmanager
async def open_client(
    stream: trio.abc.Stream, *, request_timeout: float | None = None
) -> AsyncIterator[Client]:
    """Speak to a runtime over any Trio stream, which is closed on exit."""
    dispatcher = Dispatcher(request_timeout=check_seconds("request_timeout", request_timeout))

    async def listen() -> None:
        error = TransportClosedError("the runtime closed the connection")
        error.__cause__ = await pump.carry(stream)
        pump.call(dispatcher.close, error)

    try:
        async with open_background() as nursery:
            pump = Pump(dispatcher, nursery)
            nursery.start_soon(listen)
            try:
                yield Client(dispatcher, pump)
            finally:
                pump.call(dispatcher.close, TransportClosedError("the client is closed"))
    finally:
        await trio.aclose_forcefully(stream)
