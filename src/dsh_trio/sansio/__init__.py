"""The protocol as state machines: bytes in, events out. No I/O, clock, randomness or lock.

`Connection` speaks JSON-RPC, `Dispatcher` takes its messages to whoever waits, and `Engine`
runs agents on top of both. `Healer` stands alone. Events and errors are in `dsh_trio`, whose
import loads no event loop either.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from ._agenda import Pending as Pending
    from ._agenda import Ready as Ready
    from ._agent._engine import Engine as Engine
    from ._agent._options import Options as Options
    from ._agent._orders import CallDropped as CallDropped
    from ._agent._orders import CallStarted as CallStarted
    from ._agent._orders import Job as Job
    from ._agent._orders import Notice as Notice
    from ._agent._orders import StartRuntime as StartRuntime
    from ._agent._orders import StopRuntime as StopRuntime
    from ._agent._placement import Placement as Placement
    from ._agent._prompt import Prompt as Prompt
    from ._agent._prompt import check_session_id as check_session_id
    from ._agent._prompt import content_blocks as content_blocks
    from ._agent._prompt import image_block as image_block
    from ._agent._result import RunResult as RunResult
    from ._agent._result import TurnError as TurnError
    from ._agent._run import Phase as Phase
    from ._agent._run import Run as Run
    from ._agent._sessions import SessionInfo as SessionInfo
    from ._agent._spec import RunSpec as RunSpec
    from ._agent._spec import Until as Until
    from ._agent._spec import Watch as Watch
    from ._agent._tools import Tool as Tool
    from ._events import ApprovalAsked as ApprovalAsked
    from ._events import ApprovalDecided as ApprovalDecided
    from ._events import AssistantMessage as AssistantMessage
    from ._events import AttemptDiscarded as AttemptDiscarded
    from ._events import Compacted as Compacted
    from ._events import Event as Event
    from ._events import Feed as Feed
    from ._events import GoalChanged as GoalChanged
    from ._events import Healed as Healed
    from ._events import HealRefused as HealRefused
    from ._events import InboxChanged as InboxChanged
    from ._events import Notification as Notification
    from ._events import ReasoningDelta as ReasoningDelta
    from ._events import RequestEnded as RequestEnded
    from ._events import Retry as Retry
    from ._events import StatusChanged as StatusChanged
    from ._events import StepEnded as StepEnded
    from ._events import StepStarted as StepStarted
    from ._events import SubagentFinished as SubagentFinished
    from ._events import SubagentStarted as SubagentStarted
    from ._events import TextDelta as TextDelta
    from ._events import ToolCall as ToolCall
    from ._events import ToolCallDelta as ToolCallDelta
    from ._events import ToolResult as ToolResult
    from ._events import ToolResultShortened as ToolResultShortened
    from ._events import TurnEnded as TurnEnded
    from ._events import TurnStarted as TurnStarted
    from ._events import UnknownEvent as UnknownEvent
    from ._events import Usage as Usage
    from ._events import UserMessage as UserMessage
    from ._heal import STALL_GRACE as STALL_GRACE
    from ._heal import Ending as Ending
    from ._heal import Healer as Healer
    from ._heal import HealReport as HealReport
    from ._heal import HealRule as HealRule
    from ._heal import HealService as HealService
    from ._wire import Closed as Closed
    from ._wire import Connection as Connection
    from ._wire import Dispatcher as Dispatcher
    from ._wire import FrameLost as FrameLost
    from ._wire import Junk as Junk
    from ._wire import Request as Request
    from ._wire import Response as Response
    from ._wire import State as State
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._agenda": "Pending Ready",
            "._agent._engine": "Engine",
            "._agent._options": "Options",
            "._agent._orders": "CallDropped CallStarted Job Notice StartRuntime StopRuntime",
            "._agent._placement": "Placement",
            "._agent._prompt": "Prompt check_session_id content_blocks image_block",
            "._agent._result": "RunResult TurnError",
            "._agent._run": "Phase Run",
            "._agent._sessions": "SessionInfo",
            "._agent._spec": "RunSpec Until Watch",
            "._agent._tools": "Tool",
            "._events": (
                "ApprovalAsked ApprovalDecided AssistantMessage AttemptDiscarded Compacted Event "
                "Feed GoalChanged HealRefused Healed InboxChanged Notification ReasoningDelta "
                "RequestEnded Retry StatusChanged StepEnded StepStarted SubagentFinished "
                "SubagentStarted TextDelta ToolCall ToolCallDelta ToolResult "
                "ToolResultShortened TurnEnded TurnStarted UnknownEvent Usage UserMessage"
            ),
            "._heal": "Ending HealReport HealRule HealService Healer STALL_GRACE",
            "._wire": "Closed Connection Dispatcher FrameLost Junk Request Response State",
        },
    )
