"""An event before it is decoded."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from .._json import Frame, dumps
from ._decode import decode_event
from ._types import Event


class Notification(Struct, frozen=True, gc=False):
    """A notification, read just far enough to route it."""

    method: str
    session_id: str | None
    type: str
    """A session event's type; for other notifications, the method."""
    frame: Frame

    @property
    def params(self) -> Any:
        return self.decode().params

    def decode(self) -> Event:
        """The typed event. Never raises: what it cannot read is an UnknownEvent."""
        return decode_event(self.session_id, self.type, self.frame)


def local_event(session_id: str | None, type: str, data: dict[str, Any]) -> Notification:
    """An event of our own, in the shape of the runtime's."""
    params = {"sessionId": session_id, "event": {"type": type, "data": data}}
    frame = dumps({"jsonrpc": "2.0", "method": "trio/event", "params": params})
    return Notification("trio/event", session_id, type, frame)
