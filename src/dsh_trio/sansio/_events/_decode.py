"""From a notification's frame to its typed event."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from ..._errors import ProtocolError
from .._json import Frame, decoder_for, dumps, loads
from . import payloads as wire
from ._build import EVENT_TYPES, METHODS, Build, unknown
from ._types import Event, ToolCall, ToolResult, ToolResultShortened

NOT_FOUND = Raw()


class Notification(Struct, frozen=True, gc=False):
    """A notification, read just far enough to route it."""

    method: str
    session_id: str | None
    type: str
    """A session event's type; for other notifications, the method."""
    frame: Frame
    raw_data: Raw = NOT_FOUND
    """A session event's `data` within the frame, if the parser has come across it."""

    @property
    def params(self) -> Any:
        return self.decode().params

    def decode(self) -> Event:
        """The typed event. Never raises: what it cannot read is an UnknownEvent."""
        return EventReader().read(self)


def local_event(session_id: str | None, type: str, data: dict[str, Any]) -> Notification:
    """An event of our own, in the shape of the runtime's."""
    params = {"sessionId": session_id, "event": {"type": type, "data": data}}
    frame = dumps({"jsonrpc": "2.0", "method": "trio/event", "params": params})
    return Notification("trio/event", session_id, type, frame)


def read_data(frame: Frame, payload: Any) -> Any:
    """A session event's `data`. Raises ProtocolError if it has another shape."""
    return loads(_read_params(frame, wire.SessionEvent).event.data, payload)


class EventReader:
    """Give it frames in their order, as only a call's frame names the tool of a result."""

    def __init__(self) -> None:
        self._open_calls: dict[str | None, dict[str, str]] = {}

    def read(self, it: Notification) -> Event:
        return self.read_all(it.session_id, [(it.type, it.frame, it.raw_data)])[0]

    def read_all(
        self, session_id: str | None, parts: Iterable[tuple[str, Frame, Raw]]
    ) -> list[Event]:
        """`parts` has the type, frame and raw data of each notification."""
        events, names = [], self._open_calls.pop(session_id, {})
        for kind, frame, data in parts:
            decode, build = _RECIPES.get(kind) or _new_recipe(kind)
            try:
                event = build(decode(data), session_id, kind, frame)
            except ValueError, RecursionError:
                event = _read_whole(session_id, kind, frame)
            if type(event) is ToolCall:
                names[event.call_id] = event.name
            elif type(event) is ToolResult:
                event = _as_shortened(event) or replace(event, name=names.pop(event.call_id, ""))
            events.append(event)
        if names:
            self._open_calls[session_id] = names
        return events


_Recipe = tuple[Callable[[Raw], Any], Build]
_RECIPES: dict[str, _Recipe] = {}


def _new_recipe(type: str) -> _Recipe:
    """Only the types in the tables are remembered, which bounds the memory."""
    if (found := EVENT_TYPES.get(type) or METHODS.get(type)) is None:
        return len, unknown
    shape, build = found
    return _RECIPES.setdefault(type, (decoder_for(shape).decode, build))


def _read_whole(session_id: str | None, type: str, frame: Frame) -> Event:
    """The slow way, which finds the payload by itself and repairs what it can."""
    shape, build = EVENT_TYPES.get(type) or METHODS[type]
    try:
        payload = _read_params(frame, shape) if type in METHODS else read_data(frame, shape)
    except ProtocolError:
        return unknown(None, session_id, type, frame)
    return build(payload, session_id, type, frame)


def _read_params(frame: Frame, shape: Any) -> Any:
    return loads(loads(frame, wire.Framed).params, shape)


def _as_shortened(result: ToolResult) -> Event | None:
    """The runtime stores a cut copy of an earlier result under the same type."""
    frame = result.frame
    with suppress(ProtocolError):
        if b'"replace"' in frame and isinstance(
            _read_params(frame, wire.SessionEvent).event.surface_op, dict
        ):
            origin: Any = {"session_id": result.session_id, "type": result.type, "frame": frame}
            return ToolResultShortened(result.call_id, result.text, **origin)
    return None
