"""How `dsh_trio.asyncio` and `dsh_trio.sync` reach the Trio API, which runs in a thread.

Importing this loads neither Trio nor the core, so that a runtime can start first.
"""

from ._batch import Batch
from ._calls import TOOL_THREAD, Call, Hold, Outcome, block_on, in_notebook, see_through, serving
from ._handles import (
    ClientBase,
    EventsBase,
    Handle,
    HarnessBase,
    Output,
    PoolBase,
    SessionBase,
    StreamBase,
    SubscriptionBase,
)
from ._thread import Portal

__all__ = [
    "TOOL_THREAD",
    "Batch",
    "Call",
    "ClientBase",
    "EventsBase",
    "Handle",
    "HarnessBase",
    "Hold",
    "Outcome",
    "Output",
    "PoolBase",
    "Portal",
    "SessionBase",
    "StreamBase",
    "SubscriptionBase",
    "block_on",
    "in_notebook",
    "see_through",
    "serving",
]
