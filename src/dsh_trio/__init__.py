"""The Trio SDK for DeepSeek Harness. Start with `open_harness`."""

from ._lazy import lazy_exports

__version__ = "0.1.0"

TYPE_CHECKING = False  # Importing `typing` would slow every command down.

if TYPE_CHECKING:
    from ._errors import HarnessError as HarnessError
    from ._errors import JsonRpcError as JsonRpcError
    from ._errors import LaunchError as LaunchError
    from ._errors import ProtocolError as ProtocolError
    from ._errors import RequestTimeoutError as RequestTimeoutError
    from ._errors import RuntimeResolveError as RuntimeResolveError
    from ._errors import SessionBusyError as SessionBusyError
    from ._errors import SessionNotFoundError as SessionNotFoundError
    from ._errors import SlowConsumerError as SlowConsumerError
    from ._errors import ToolError as ToolError
    from ._errors import TransportClosedError as TransportClosedError
    from ._errors import TurnError as TurnError
    from ._errors import UnsupportedError as UnsupportedError
    from ._image import image as image
    from ._trio.client import Client as Client
    from ._trio.client import Subscription as Subscription
    from ._trio.client import open_client as open_client
    from ._trio.entry import open_harness as open_harness
    from ._trio.entry import open_pool as open_pool
    from ._trio.harness import Harness as Harness
    from ._trio.harness import Pool as Pool
    from ._trio.options import HarnessOptions as HarnessOptions
    from ._trio.run import RunStream as RunStream
    from ._trio.session import Session as Session
    from .launch import McpServer as McpServer
    from .launch import Model as Model
    from .launch import Provider as Provider
    from .sansio._agent._result import RunResult as RunResult
    from .sansio._agent._stored import SessionInfo as SessionInfo
    from .sansio._agent._tools import Tool as Tool
    from .sansio._events import AssistantMessage as AssistantMessage
    from .sansio._events import AttemptDiscarded as AttemptDiscarded
    from .sansio._events import Compacted as Compacted
    from .sansio._events import Event as Event
    from .sansio._events import GoalChanged as GoalChanged
    from .sansio._events import Healed as Healed
    from .sansio._events import HealRefused as HealRefused
    from .sansio._events import InboxChanged as InboxChanged
    from .sansio._events import ReasoningDelta as ReasoningDelta
    from .sansio._events import Retry as Retry
    from .sansio._events import StatusChanged as StatusChanged
    from .sansio._events import SubagentFinished as SubagentFinished
    from .sansio._events import SubagentStarted as SubagentStarted
    from .sansio._events import TextDelta as TextDelta
    from .sansio._events import ToolCall as ToolCall
    from .sansio._events import ToolCallDelta as ToolCallDelta
    from .sansio._events import ToolResult as ToolResult
    from .sansio._events import TurnEnded as TurnEnded
    from .sansio._events import TurnStarted as TurnStarted
    from .sansio._events import UnknownEvent as UnknownEvent
    from .sansio._events import Usage as Usage
    from .sansio._events import UserMessage as UserMessage
    from .sansio._heal import HealRule as HealRule
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._errors": (
                "HarnessError JsonRpcError LaunchError ProtocolError RequestTimeoutError "
                "RuntimeResolveError SessionBusyError SessionNotFoundError SlowConsumerError "
                "ToolError TransportClosedError TurnError UnsupportedError"
            ),
            "._image": "image",
            "._trio.client": "Client Subscription open_client",
            "._trio.entry": "open_harness open_pool",
            "._trio.harness": "Harness Pool",
            "._trio.options": "HarnessOptions",
            "._trio.run": "RunStream",
            "._trio.session": "Session",
            ".launch": "McpServer Model Provider",
            ".sansio._events": (
                "AssistantMessage AttemptDiscarded Compacted Event GoalChanged Healed "
                "HealRefused InboxChanged ReasoningDelta Retry StatusChanged SubagentFinished "
                "SubagentStarted TextDelta ToolCall ToolCallDelta ToolResult TurnEnded "
                "TurnStarted UnknownEvent Usage UserMessage"
            ),
            ".sansio._heal": "HealRule",
            ".sansio._agent._result": "RunResult",
            ".sansio._agent._stored": "SessionInfo",
            ".sansio._agent._tools": "Tool",
        },
    )
