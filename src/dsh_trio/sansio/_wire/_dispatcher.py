"""Takes each of a Connection's messages to whoever waits for it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ..._errors import (
    HarnessError,
    JsonRpcError,
    ProtocolError,
    RequestTimeoutError,
    SessionBusyError,
    SessionNotFoundError,
    TransportClosedError,
)
from .._events import BUDGET_BYTES, MAY_QUOTE_A_GATEWAY, Notification, Router
from .._json import loads
from .._pending import Pending
from ._connection import Connection
from ._framing import MAX_FRAME_BYTES
from ._messages import Closed, FrameLost, Junk, Message, Request, RequestId, Response
from ._state import State

T = TypeVar("T")

Limit = Literal["reply", "grace", "none"]
"""Which of the driver's timeouts bounds a request: one reply, a stop's grace, or neither."""


class Reply(Pending[T]):
    """The answer to one request."""

    def __init__(self, method: str, shape: Any, limit: Limit) -> None:
        super().__init__()
        self.id = 0
        self.method = method
        self.shape = shape
        self.limit = limit


class Dispatcher:
    """Matches replies to requests, routes notifications and queues the peer's requests.

    The `on_*` attributes are the driver's hooks. They are called synchronously, and must
    neither block nor raise.
    """

    def __init__(
        self, *, max_frame_bytes: int = MAX_FRAME_BYTES, budget_bytes: int = BUDGET_BYTES
    ) -> None:
        self.connection = Connection(max_frame_bytes=max_frame_bytes)
        self.router = Router(budget_bytes)
        self.requests: deque[Request] = deque()
        """The peer's requests that nobody has taken."""
        self.closed: Pending[HarnessError] = Pending()
        """Resolves to the reason, once the connection is unusable."""
        self.on_sent: Callable[[Reply[Any]], object] | None = None
        self.on_request: Callable[[], object] | None = None
        self.on_junk: Callable[[Junk], object] | None = None
        self.extension: Callable[[Request | Notification], bool] | None = None
        """Is offered the `trio/` messages first, and returns whether it took one."""
        self.scrub: Callable[[Notification], Notification] = lambda notification: notification
        """Removes secrets from the events that report a failure."""
        self._replies: dict[RequestId, Reply[Any]] = {}

    def request(
        self, method: str, params: Any = None, shape: Any = Any, limit: Limit = "reply"
    ) -> Reply[Any]:
        """Queue a request. Bad params raise now; every other failure is in the reply."""
        reply: Reply[Any] = Reply(method, shape, limit)
        try:
            reply.id = self.connection.request(method, params)
        except TransportClosedError as error:
            if self.connection.state is State.CLOSED:
                # The reason may be further on in the messages that are being dispatched.
                self.closed.when(reply.reject, reply.reject)
            else:
                reply.reject(error)
            return reply
        self._replies[reply.id] = reply
        if self.on_sent:
            self.on_sent(reply)
        return reply

    def expire(self, reply: Reply[Any], seconds: float) -> None:
        """The driver's clock says that this reply is overdue."""
        message = f"the runtime did not answer {reply.method} within {seconds:g} s"
        self.abandon(reply, RequestTimeoutError(message))

    def abandon(self, reply: Reply[Any], error: Exception) -> None:
        self.connection.forget(reply.id)
        self._replies.pop(reply.id, None)
        reply.reject(error)

    def receive_data(self, data: bytes) -> None:
        self._dispatch(self.connection.receive_data(data), None)

    def close(self, error: HarnessError) -> None:
        """The stream ended or is given up: everything that still waits fails with `error`."""
        self._dispatch(self.connection.receive_eof(), error)

    def _dispatch(self, messages: list[Message], eof_error: HarnessError | None) -> None:
        route = self.router.route
        for message in messages:
            if type(message) is Notification:
                if message.type in MAY_QUOTE_A_GATEWAY:
                    message = self.scrub(message)
                if message.method == "session.event" or not self._extend(message):
                    route(message)
                continue
            match message:
                case Response():
                    self._answer(message)
                case Request() if not self._extend(message):
                    self.requests.append(message)
                    if self.on_request:
                        self.on_request()
                case Junk() if self.on_junk:
                    self.on_junk(message)
                case FrameLost(session_id=str(session_id)):
                    self.router.lose_frame(session_id, ProtocolError(message.reason))
                case FrameLost(request_id=int(id)) if id in self._replies:
                    self._replies.pop(id).reject(ProtocolError(message.reason))
                case Closed():
                    self._close(eof_error or ProtocolError(message.fault))

    def _extend(self, message: Request | Notification) -> bool:
        extension = self.extension
        return extension is not None and message.method.startswith("trio/") and extension(message)

    def _answer(self, response: Response) -> None:
        reply = self._replies.pop(response.id, None)
        if reply is None:
            return
        if response.error is not None:
            reply.reject(_specific(response.error))
            return
        try:
            value = loads(response.raw_result, reply.shape)
        except ProtocolError as error:
            reply.reject(ProtocolError(f"in the reply to {reply.method}, {error}"))
        else:
            reply.resolve(value)

    def _close(self, error: HarnessError) -> None:
        self.closed.resolve(error)
        replies, self._replies = self._replies, {}
        for reply in replies.values():
            reply.reject(error)
        self.router.close(error)


def _specific(error: JsonRpcError) -> JsonRpcError:
    """The runtime gives every error the same code, so only the text tells them apart."""
    if error.message.startswith('session "'):
        if error.message.endswith('" not found'):
            return SessionNotFoundError(error.code, error.message, error.data)
        if error.message.endswith("already owned by an active write handle"):
            message = f"{error.message}: another process has it open"
            return SessionBusyError(error.code, message, error.data)
    return error


def is_unknown_method(error: Exception) -> bool:
    return isinstance(error, JsonRpcError) and (
        error.code == -32601 or error.message.startswith("unknown DeepSeek Harness SDK runtime")
    )
