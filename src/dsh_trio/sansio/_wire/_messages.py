"""What a Connection reports."""

from typing import Any

from msgspec import Raw, Struct

from ..._errors import JsonRpcError
from .._events import Notification
from .._json import loads

RequestId = int | str


class Request(Struct, frozen=True):
    """The peer asks, and waits for `respond` or `respond_error`."""

    id: RequestId
    method: str
    params: Any


class Response(Struct, frozen=True):
    """The one answer to a request of ours."""

    id: RequestId
    raw_result: Raw
    error: JsonRpcError | None = None

    @property
    def result(self) -> Any:
        return loads(self.raw_result)


class Junk(Struct, frozen=True):
    """Bytes that cost nobody an answer, such as a plugin's log line or a late reply."""

    reason: str
    head: bytes


class FrameLost(Struct, frozen=True):
    """A frame was unreadable or too large. It was for this request of ours or this session."""

    reason: str
    request_id: RequestId | None = None
    session_id: str | None = None


class Closed(Struct, frozen=True):
    """Nothing more will come. `fault` is set if we lost track of the stream before its end."""

    unanswered: tuple[RequestId, ...]
    fault: str | None = None


Message = Notification | Request | Response | Junk | FrameLost | Closed
