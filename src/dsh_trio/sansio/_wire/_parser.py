"""From one line to the messages in it, however damaged it is."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..._errors import JsonRpcError, ProtocolError
from .._events import DELTA, WATCHED, Burst, Notification
from .._json import Frame, PairJoiner, loads, repair
from ._framing import HEAD_BYTES
from ._messages import FrameLost, Junk, Message, Request, RequestId, Response

_NULL = Raw(b"null")
_FRAME_START = b'{"jsonrpc"'
_STRING = rb'"(?:[^"\\]|\\.)*"'
# The runtime writes keys in this order, so the head of a lost frame still tells whose it was.
_HEAD = re.compile(
    rb'\{"jsonrpc": ?"2\.0", ?(?:"id": ?(?P<id>\d{1,18}), ?"(?:result|error)"'
    rb'|"method": ?(?P<method>%s), ?"params": ?\{"sessionId": ?(?P<session>%s)'
    rb'(?:, ?"event": ?\{"type": ?(?P<type>%s))?)' % (_STRING, _STRING, _STRING)
)


class _Event(Struct, gc=False):
    type: str | None = None
    data: Raw = Raw()


class _Address(Struct, gc=False, rename="camel"):
    session_id: str | None = None
    child_session_id: str | None = None
    event: _Event | None = None


class _Owner(Struct, gc=False, rename="camel"):
    session_id: str


class _Usual(Struct, gc=False):
    method: str
    params: _Address
    id: None = None


class _Error(Struct):
    code: int = -32603
    message: str = "JSON-RPC error"
    data: Any = None


class _Envelope(Struct):
    jsonrpc: Any = None
    id: RequestId | None = None
    method: str | None = None
    params: Raw = _NULL
    result: Raw = Raw()
    error: Raw = _NULL


_NO_EVENT = _Event()
_decode_usual = msgspec.json.Decoder(_Usual).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def read_usual(lines: Iterator[Any], into: list[Message | Burst]) -> Any:
    """The hot path: take well-formed notifications in one pass. Returns the first other line."""
    burst = None
    for line in lines:
        try:
            frame = _decode_usual(line)
        except ValueError, TypeError, RecursionError:
            return line
        address, method = frame.params, frame.method
        event = address.event or _NO_EVENT
        session_id, type = address.session_id or address.child_session_id, event.type or method
        if method != "session.event" or type in WATCHED:
            into.append(Notification(method, session_id, type, line, event.data))
            burst = None
        elif burst is not None and session_id == burst.session_id:
            burst.types.append(type)
            burst.frames.append(line)
            burst.raw_data.append(event.data)
        else:
            into.append(burst := Burst(method, session_id, [type], [line], [event.data]))
    return None


def one_by_one(messages: list[Message | Burst]) -> list[Message]:
    return [each for it in messages for each in (it if isinstance(it, Burst) else [it])]


def usual_notification(line: Frame) -> Message | None:
    found: list[Message | Burst] = []
    return None if read_usual(iter([line]), found) is not None else one_by_one(found)[0]


def lost(head: Frame, reason: str) -> FrameLost:
    """Name the work that an unreadable frame belonged to, as far as its head tells."""
    match = _HEAD.search(head[:HEAD_BYTES])
    if match and match["id"]:
        return FrameLost(reason, request_id=int(match["id"]))
    return FrameLost(reason, session_id=_string(match["session"]) if match else None)


def _string(literal: Frame | None) -> str | None:
    try:
        return str(loads(literal, str)) if literal else None
    except ProtocolError:
        return None


class Parser:
    """Reads every line that `usual_notification` does not."""

    def __init__(self) -> None:
        self._pairs = PairJoiner()

    def parse(self, line: Frame) -> list[Message]:
        if not line or line.isspace():
            return []
        if message := self._read(line):
            return [message]
        start = line.find(_FRAME_START)
        if start < 0:
            return [_junk("not a JSON-RPC frame", line)]
        # A plugin that prints without a newline glues its text to the next frame.
        glued: list[Message] = [_junk("text before a frame", line[:start])] if start else []
        frame = line[start:]
        if start and (message := usual_notification(frame) or self._read(frame)):
            return [*glued, message]
        several = frame.find(_FRAME_START, 1) > 0
        return [*glued, lost(b"" if several else frame, "a frame was not valid JSON-RPC")]

    def _read(self, line: Frame) -> Message | None:
        try:
            try:
                return _classify(_decode_envelope(line), line)
            except msgspec.ValidationError:
                return None
            except ValueError:
                line = repair(self._join_pairs(line))
                return usual_notification(line) or _classify(_decode_envelope(line), line)
        except ValueError:
            return None
        except RecursionError, ProtocolError:
            return _too_deep(line)

    def _join_pairs(self, line: Frame) -> Frame:
        head = _HEAD.match(line[:HEAD_BYTES])
        if head and _string(head["type"]) == DELTA:
            return self._pairs.join(_string(head["session"]), line)
        return line


def _classify(envelope: _Envelope, line: Frame) -> Message | None:
    if envelope.jsonrpc is None:
        return None  # A plugin's log line may well have an `id`, a `method` or an `error`.
    id, method = envelope.id, envelope.method
    if method is not None and id is not None:
        return Request(id, method, loads(envelope.params))
    if method is not None:
        try:
            owner: _Owner = loads(envelope.params, _Owner)
        except ProtocolError:
            return Notification(method, None, method, line)
        return Notification(method, owner.session_id, method, line)
    failed = envelope.error != _NULL
    if id is None:
        return _junk("an error that names no request", line) if failed else None
    if failed:
        return Response(id, _NULL, _rpc_error(envelope.error))
    # JavaScript leaves out a result of `undefined`.
    return Response(id, envelope.result if len(envelope.result) else _NULL)


def _rpc_error(raw: Raw) -> JsonRpcError:
    try:
        error: _Error = loads(raw, _Error)
    except ProtocolError:
        error = _Error(message=bytes(raw)[:HEAD_BYTES].decode(errors="replace"))
    return JsonRpcError(error.code, error.message, error.data)


def _too_deep(line: Frame) -> Message | None:
    """A session event can be routed unread; only a run that needs its content fails."""
    head = _HEAD.match(line[:HEAD_BYTES])
    if head is None:
        return None
    method, session_id, type = (_string(head[key]) for key in ("method", "session", "type"))
    if method and type:
        return Notification(method, session_id, type, line)
    return lost(line, "a frame was nested too deeply")


def _junk(reason: str, line: Frame) -> Junk:
    return Junk(reason, bytes(line[:HEAD_BYTES]))


def reread(frame: Frame) -> Notification:
    """The notification that `frame` was accepted as before, or ProtocolError."""
    message = usual_notification(frame) or Parser().parse(frame)[-1]
    if not isinstance(message, Notification):
        # How deep JSON may nest depends on how deep the caller's stack is.
        raise ProtocolError("the runtime sent an event that is nested too deeply")
    return message
