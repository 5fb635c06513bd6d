"""Test your agents against the real runtime with a scripted model: no key, no cost."""

from ._dialects import render
from ._gateway import Gateway, GatewayOptions
from ._request import Dialect, ModelRequest
from ._script import Answer, Call, Close, Ending, HttpError, RawStream, Reply, Script

__all__ = [
    "Answer",
    "Call",
    "Close",
    "Dialect",
    "Ending",
    "Gateway",
    "GatewayOptions",
    "HttpError",
    "ModelRequest",
    "RawStream",
    "Reply",
    "Script",
    "render",
]
