"""Test your agents with a scripted model, on the real runtime or a fake one: no key, no cost."""

from ._dialects import render
from ._fake import FakeOptions, FakeRuntime
from ._gateway import Gateway, GatewayOptions
from ._request import Dialect, ModelRequest
from ._script import Answer, Call, Close, Damage, Ending, HttpError, RawStream, Reply, Script

__all__ = [
    "Answer",
    "Call",
    "Close",
    "Damage",
    "Dialect",
    "Ending",
    "FakeOptions",
    "FakeRuntime",
    "Gateway",
    "GatewayOptions",
    "HttpError",
    "ModelRequest",
    "RawStream",
    "Reply",
    "Script",
    "render",
]
