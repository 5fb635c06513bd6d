"""The protocol as state machines: bytes in, events out. No I/O, clock, randomness or lock.

`Connection` speaks JSON-RPC, `Dispatcher` takes its messages to whoever waits, and `Engine`
runs agents on top of both. `Healer` stands alone. Events and errors are in `dsh_trio`, whose
import loads no event loop either.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from ._connection import Connection as Connection
    from ._dispatcher import Dispatcher as Dispatcher
    from ._dispatcher import Reply as Reply
    from ._engine import Engine as Engine
    from ._feed import Feed as Feed
    from ._heal import STALL_GRACE as STALL_GRACE
    from ._heal import Ending as Ending
    from ._heal import Healer as Healer
    from ._heal import HealReport as HealReport
    from ._heal import HealRule as HealRule
    from ._heal import HealService as HealService
    from ._jobs import Job as Job
    from ._messages import Closed as Closed
    from ._messages import FrameLost as FrameLost
    from ._messages import Junk as Junk
    from ._messages import Notification as Notification
    from ._messages import Request as Request
    from ._messages import Response as Response
    from ._pending import Pending as Pending
    from ._run import Run as Run
    from ._spec import RunSpec as RunSpec
    from ._state import Phase as Phase
    from ._state import State as State
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._connection": "Connection",
            "._dispatcher": "Dispatcher Reply",
            "._engine": "Engine",
            "._feed": "Feed",
            "._heal": "STALL_GRACE Ending Healer HealReport HealRule HealService",
            "._jobs": "Job",
            "._messages": "Closed FrameLost Junk Notification Request Response",
            "._pending": "Pending",
            "._run": "Run",
            "._spec": "RunSpec",
            "._state": "Phase State",
        },
    )
