"""JSON-RPC over lines: framing, parsing, and matching replies to requests."""

from ._connection import Connection
from ._dispatcher import REQUEST_TIMEOUT, Dispatcher, is_unknown_method
from ._framing import MAX_FRAME_BYTES
from ._messages import Closed, FrameLost, Junk, Message, Request, RequestId, Response
from ._parser import reread
from ._state import State

__all__ = [
    "MAX_FRAME_BYTES",
    "REQUEST_TIMEOUT",
    "Closed",
    "Connection",
    "Dispatcher",
    "FrameLost",
    "Junk",
    "Message",
    "Request",
    "RequestId",
    "Response",
    "State",
    "is_unknown_method",
    "reread",
]
