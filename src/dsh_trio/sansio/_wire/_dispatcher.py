"""Takes each of a Connection's messages to whoever waits for it."""

from collections import deque
from typing import Any

from ..._errors import (
    HarnessError,
    JsonRpcError,
    ProtocolError,
    RequestTimeoutError,
    SessionBusyError,
    SessionNotFoundError,
)
from .._agenda import Agenda, Machine, Pending, Signal
from .._events import BUDGET_BYTES, Burst, Notification, Router
from .._json import loads
from ._connection import Connection
from ._framing import MAX_FRAME_BYTES
from ._messages import Closed, FrameLost, Junk, Message, Request, RequestId, Response

REQUEST_TIMEOUT = 300.0


class _Reply(Pending[Any]):
    id = 0

    def __init__(self, dispatcher: Dispatcher, method: str, shape: Any, public: bool) -> None:
        super().__init__(dispatcher.agenda, public=public)
        self.method = method
        self.shape = shape
        self._dispatcher = dispatcher

    def settle(self, value: Any = None, error: Exception | None = None) -> None:
        self._dispatcher.connection.forget(self.id)
        self._dispatcher._replies.pop(self.id, None)
        super().settle(value, error)


class Dispatcher(Machine):
    """Matches replies to requests, routes notifications and queues the peer's requests.

    Its events are `Ready` and `Junk`.
    """

    requests: deque[Request]
    """The peer's requests that nobody has taken. Answer them through `connection`."""
    error: HarnessError | None = None
    """Why no more requests can be made, once that is so."""
    changed: Signal
    """Is `Ready` when `requests` or `error` has changed."""

    def __init__(
        self,
        *,
        request_timeout: float | None = None,
        max_frame_bytes: int = MAX_FRAME_BYTES,
        budget_bytes: int = BUDGET_BYTES,
        agenda: Agenda | None = None,
    ) -> None:
        super().__init__(agenda or Agenda())
        self.connection = Connection(max_frame_bytes=max_frame_bytes)
        self.router = Router(self.agenda, budget_bytes)
        self.requests = deque()
        self.changed = Signal(self.agenda)
        self._timeout = request_timeout or REQUEST_TIMEOUT
        self._replies: dict[RequestId, _Reply] = {}

    def request(
        self,
        method: str,
        params: Any = None,
        shape: Any = Any,
        timeout: float | None = None,
        *,
        public: bool = True,
    ) -> Pending[Any]:
        """Queue a request. Bad params raise now; every other failure is in the reply."""
        reply = _Reply(self, method, shape, public)
        try:
            if self.error:
                raise self.error
            reply.id = self.connection.request(method, params)
        except HarnessError as error:
            reply.fail(error)
            return reply
        self._replies[reply.id] = reply
        timeout = timeout or self._timeout
        overdue = RequestTimeoutError(f"the runtime did not answer {method} within {timeout:g} s")
        self.agenda.limit(reply, timeout, overdue)
        return reply

    def data_to_send(self) -> bytes:
        """Whole frames, to be written in order and in full."""
        self.agenda.run()
        return self.connection.data_to_send()

    def receive_data(self, data: bytes) -> None:
        """Take in the next bytes of the stream."""
        self._dispatch(self._screen(self.connection._receive_bursts(data), data), None)

    def close(self, error: HarnessError) -> None:
        """The stream ended or is given up: everything that still waits fails with `error`."""
        self._dispatch(self._screen([*self.connection.receive_eof()], b""), error)

    def _screen(self, messages: list[Message | Burst], data: bytes) -> list[Message | Burst]:
        """A subclass's chance to change the messages whose lines ended in `data`."""
        return messages

    def _dispatch(self, messages: list[Message | Burst], eof_error: HarnessError | None) -> None:
        if messages and isinstance(last := messages[-1], Closed):
            self.error = eof_error or ProtocolError(last.fault)
        self.agenda.run()
        for message in messages:
            self._take(message)
            # Now, so that tasks see replies and events in the order of the wire.
            self.agenda.run()

    def _take(self, message: Message | Burst) -> None:
        match message:
            case Burst():
                self.router.route(message)
            case Notification():
                self.router.route(Burst.of(message))
            case Response(id=id) if id in self._replies:
                _answer(self._replies[id], message)
            case Request():
                self.requests.append(message)
                self.changed.ring()
            case Junk():
                self.agenda.events.append(message)
            case FrameLost(session_id=str(session_id)):
                self.router.lose_frame(session_id, ProtocolError(message.reason))
            case FrameLost(request_id=int(id)) if id in self._replies:
                self._replies[id].fail(ProtocolError(message.reason))
            case Closed() if self.error:
                for reply in list(self._replies.values()):
                    reply.fail(self.error)
                self.router.close(self.error)
                self.changed.ring()


def _answer(reply: _Reply, response: Response) -> None:
    if response.error is not None:
        reply.fail(_specific(response.error))
        return
    try:
        reply.settle(loads(response.raw_result, reply.shape))
    except ProtocolError as error:
        reply.fail(ProtocolError(f"in the reply to {reply.method}, {error}"))


def _specific(error: JsonRpcError) -> JsonRpcError:
    """The runtime gives every error the same code, so only the text tells them apart."""
    if error.message.startswith('session "'):
        if error.message.endswith('" not found'):
            return SessionNotFoundError(error.code, error.message, error.data)
        if error.message.endswith("already owned by an active write handle"):
            message = f"{error.message}: another process has it open, or it is a subagent at work"
            return SessionBusyError(error.code, message, error.data)
    if "worker.cjs" in error.message:  # See _js/boot/migration.mjs.
        cure = "open it once with the default shortcuts= and bridge="
        message = f"the runtime cannot convert a session of an earlier release ({error}); {cure}"
        return JsonRpcError(error.code, message, error.data)
    return error


def is_unknown_method(error: Exception) -> bool:
    return isinstance(error, JsonRpcError) and (
        error.code == -32601 or error.message.startswith("unknown DeepSeek Harness SDK runtime")
    )
