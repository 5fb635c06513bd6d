"""One JSON-RPC connection: framing, ids, and who still owes an answer."""

from typing import Any

from ..._errors import TransportClosedError
from .._events import Burst
from .._json import Frame, dumps
from ._framing import MAX_FRAME_BYTES, LineFramer, Oversized
from ._messages import Closed, FrameLost, Junk, Message, Request, RequestId, Response
from ._parser import Parser, lost, one_by_one, read_usual
from ._state import CONNECTION_TRANSITIONS, Input, State


class Connection:
    """Bytes in, messages out. Bad input from the peer is a message; only misuse raises.

    Each request ends exactly once: in a `Response`, a `FrameLost` or `Closed.unanswered`.
    """

    def __init__(self, *, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self.state = State.OPEN
        self._framer = LineFramer(max_frame_bytes)
        self._parser = Parser()
        self._outgoing: list[bytes] = []
        self._last_id = 0
        self._awaited: dict[RequestId, None] = {}
        self._owed: set[RequestId] = set()

    @property
    def buffered(self) -> int:
        """Bytes held of a line that has not ended."""
        return self._framer.buffered

    def request(self, method: str, params: Any = None) -> int:
        """Queue a request and return its id."""
        id = self._last_id + 1
        step = Input.SHUTDOWN if method == "shutdown" else Input.REQUEST
        self._send(step, {"id": id, **_call(method, params)})
        self._last_id = id
        self._awaited[id] = None
        return id

    def notify(self, method: str, params: Any = None) -> None:
        self._send(Input.NOTIFY, _call(method, params))

    def respond(self, id: RequestId, result: Any = None) -> None:
        self._answer(id, {"result": result})

    def respond_error(self, id: RequestId, code: int, message: str, data: Any = None) -> None:
        error = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self._answer(id, {"error": error})

    def forget(self, id: RequestId) -> None:
        """Stop waiting for a request. Its reply, if one comes, is Junk."""
        self._awaited.pop(id, None)

    def data_to_send(self) -> bytes:
        """Whole frames, to be written in order and in full."""
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        return data

    def receive_data(self, data: bytes) -> list[Message]:
        return one_by_one(self._receive_bursts(data))

    def _receive_bursts(self, data: bytes) -> list[Message | Burst]:
        """For a Dispatcher, which need not look at each of a session's consecutive events."""
        messages: list[Message | Burst] = []
        if self.state is not State.CLOSED:
            self._receive(self._framer.feed(data), messages)
        return messages

    def receive_eof(self) -> list[Message]:
        messages: list[Message] = []
        if self.state is State.CLOSED:
            return messages
        for message in self._parser.parse(self._framer.take_partial()):
            if isinstance(message, FrameLost):
                messages.append(Junk("a frame was cut off by the end of the stream", b""))
            else:
                messages.append(self._account(message))
        return [*messages, self._close(Input.EOF)]

    def _receive(self, lines: list[Frame | Oversized], messages: list[Message | Burst]) -> None:
        unread = iter(lines)
        while (line := read_usual(unread, messages)) is not None:
            if isinstance(line, Oversized):
                reason = f"a frame was larger than the limit of {self._framer.limit} bytes"
                parsed: list[Message] = [lost(line.head, reason)]
            else:
                parsed = self._parser.parse(line)
            for message in parsed:
                messages.append(self._account(message))
                if self.state is State.CLOSED:
                    return

    def _account(self, message: Message) -> Message:
        match message:
            case FrameLost(request_id=None, session_id=None):
                # Anyone's answer may be missing, so nobody can be left waiting.
                return self._close(Input.FAULT, message.reason)
            case Response(id=id) | FrameLost(request_id=int(id)):
                if id not in self._awaited:
                    return Junk("a late or repeated reply", ascii(id).encode())
                del self._awaited[id]
            case Request(id=id):
                if id in self._owed:
                    return Junk("a request with an id that is in use", ascii(id).encode())
                self._owed.add(id)
        return message

    def _answer(self, id: RequestId, body: dict[str, Any]) -> None:
        if self.state is State.CLOSED:
            return  # Nobody is left to hear it, and the caller could not have known.
        if id not in self._owed:
            raise ValueError(f"request {id!r} was never received or is answered already")
        self._send(Input.RESPOND, {"id": id, **body})
        self._owed.remove(id)

    def _send(self, step: Input, body: dict[str, Any]) -> None:
        following = CONNECTION_TRANSITIONS[self.state].get(step)
        if following is None:
            raise TransportClosedError(f"the connection is {self.state.name.lower()}")
        frame = dumps({"jsonrpc": "2.0", **body})
        if len(frame) > self._framer.limit:
            raise ValueError(f"a frame of {len(frame)} bytes passes the limit {self._framer.limit}")
        self.state = following
        self._outgoing += (frame, b"\n")

    def _close(self, step: Input, fault: str | None = None) -> Closed:
        self.state = CONNECTION_TRANSITIONS[self.state][step]
        closed = Closed(tuple(self._awaited), fault)
        self._awaited.clear()
        self._owed.clear()
        self._framer.take_partial()
        return closed


def _call(method: str, params: Any) -> dict[str, Any]:
    # The runtime drops a frame whose method is not a string, and never replies.
    if not isinstance(method, str):
        raise TypeError(f"method must be a string, not {type(method).__name__}")
    return {"method": method} if params is None else {"method": method, "params": params}
