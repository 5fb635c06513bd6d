"""JSON-RPC over lines: framing, parsing, and matching replies to requests."""

from ._connection import Connection
from ._dispatcher import Dispatcher, Limit, Reply, is_unknown_method
from ._framing import MAX_FRAME_BYTES, LineFramer, Oversized
from ._messages import Closed, FrameLost, Junk, Request, RequestId, Response
from ._parser import reread
from ._state import State

__all__ = [
    "MAX_FRAME_BYTES",
    "Closed",
    "Connection",
    "Dispatcher",
    "FrameLost",
    "Junk",
    "Limit",
    "LineFramer",
    "Oversized",
    "Reply",
    "Request",
    "RequestId",
    "Response",
    "State",
    "is_unknown_method",
    "reread",
]
