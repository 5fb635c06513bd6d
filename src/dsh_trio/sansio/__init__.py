"""The protocol as state machines: bytes in, events out. No I/O, clock, randomness or lock.

`Connection` speaks JSON-RPC, `Dispatcher` takes its messages to whoever waits, and `Engine`
runs agents on top of both. `Healer` stands alone. Events and errors are in `dsh_trio`, whose
import loads no event loop either.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from ._agent._engine import Engine as Engine
    from ._agent._jobs import Job as Job
    from ._agent._phase import Phase as Phase
    from ._agent._run import Run as Run
    from ._agent._spec import RunSpec as RunSpec
    from ._events import Feed as Feed
    from ._events import Notification as Notification
    from ._heal import STALL_GRACE as STALL_GRACE
    from ._heal import Ending as Ending
    from ._heal import Healer as Healer
    from ._heal import HealReport as HealReport
    from ._heal import HealRule as HealRule
    from ._heal import HealService as HealService
    from ._pending import Pending as Pending
    from ._wire import Closed as Closed
    from ._wire import Connection as Connection
    from ._wire import Dispatcher as Dispatcher
    from ._wire import FrameLost as FrameLost
    from ._wire import Junk as Junk
    from ._wire import Reply as Reply
    from ._wire import Request as Request
    from ._wire import Response as Response
    from ._wire import State as State
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._agent._engine": "Engine",
            "._agent._jobs": "Job",
            "._agent._phase": "Phase",
            "._agent._run": "Run",
            "._agent._spec": "RunSpec",
            "._events": "Feed Notification",
            "._heal": "STALL_GRACE Ending Healer HealReport HealRule HealService",
            "._pending": "Pending",
            "._wire": "Closed Connection Dispatcher FrameLost Junk Reply Request Response State",
        },
    )
