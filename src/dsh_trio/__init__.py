"""The Trio SDK for DeepSeek Harness. Start with `open_harness`."""

from ._lazy import lazy_exports
from ._version import __version__ as __version__

TYPE_CHECKING = False  # Importing `typing` would slow every command down.

if TYPE_CHECKING:
    from . import asyncio as asyncio
    from . import launch as launch
    from . import sansio as sansio
    from . import sync as sync
    from ._current import CurrentCall as CurrentCall
    from ._current import current_call as current_call
    from ._errors import ArgumentError as ArgumentError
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
    from ._errors import UnsupportedError as UnsupportedError
    from ._heal_file import read_heal_rules as read_heal_rules
    from ._image import image as image
    from ._options import AgentOptions as AgentOptions
    from ._options import Budget as Budget
    from ._options import Subagent as Subagent
    from ._trio.client import Client as Client
    from ._trio.client import Subscription as Subscription
    from ._trio.client import open_client as open_client
    from ._trio.entry import EarlyStart as EarlyStart
    from ._trio.entry import open_harness as open_harness
    from ._trio.entry import open_pool as open_pool
    from ._trio.entry import start_early as start_early
    from ._trio.harness import Harness as Harness
    from ._trio.harness import Pool as Pool
    from ._trio.options import HarnessOptions as HarnessOptions
    from ._trio.run import RunStream as RunStream
    from ._trio.session import RunOptions as RunOptions
    from ._trio.session import Session as Session
    from ._trio.session import StreamOptions as StreamOptions
    from .launch import McpServer as McpServer
    from .launch import Model as Model
    from .launch import Provider as Provider
    from .sansio import ApprovalAsked as ApprovalAsked
    from .sansio import ApprovalDecided as ApprovalDecided
    from .sansio import AssistantMessage as AssistantMessage
    from .sansio import AttemptDiscarded as AttemptDiscarded
    from .sansio import Compacted as Compacted
    from .sansio import Event as Event
    from .sansio import GoalChanged as GoalChanged
    from .sansio import Healed as Healed
    from .sansio import HealRefused as HealRefused
    from .sansio import HealRule as HealRule
    from .sansio import InboxChanged as InboxChanged
    from .sansio import ReasoningDelta as ReasoningDelta
    from .sansio import RequestEnded as RequestEnded
    from .sansio import Retry as Retry
    from .sansio import RunResult as RunResult
    from .sansio import SessionInfo as SessionInfo
    from .sansio import StatusChanged as StatusChanged
    from .sansio import StepEnded as StepEnded
    from .sansio import StepStarted as StepStarted
    from .sansio import SubagentFinished as SubagentFinished
    from .sansio import SubagentStarted as SubagentStarted
    from .sansio import TextDelta as TextDelta
    from .sansio import Tool as Tool
    from .sansio import ToolCall as ToolCall
    from .sansio import ToolCallDelta as ToolCallDelta
    from .sansio import ToolResult as ToolResult
    from .sansio import ToolResultShortened as ToolResultShortened
    from .sansio import TurnEnded as TurnEnded
    from .sansio import TurnError as TurnError
    from .sansio import TurnStarted as TurnStarted
    from .sansio import UnknownEvent as UnknownEvent
    from .sansio import Usage as Usage
    from .sansio import UserMessage as UserMessage
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._current": "CurrentCall current_call",
            "._errors": (
                "ArgumentError HarnessError JsonRpcError LaunchError ProtocolError "
                "RequestTimeoutError RuntimeResolveError SessionBusyError SessionNotFoundError "
                "SlowConsumerError ToolError TransportClosedError UnsupportedError"
            ),
            "._heal_file": "read_heal_rules",
            "._image": "image",
            "._options": "AgentOptions Budget Subagent",
            "._trio.client": "Client Subscription open_client",
            "._trio.entry": "EarlyStart open_harness open_pool start_early",
            "._trio.harness": "Harness Pool",
            "._trio.options": "HarnessOptions",
            "._trio.run": "RunStream",
            "._trio.session": "RunOptions Session StreamOptions",
            ".launch": "McpServer Model Provider",
            ".sansio": (
                "ApprovalAsked ApprovalDecided AssistantMessage AttemptDiscarded Compacted Event "
                "GoalChanged HealRefused HealRule Healed InboxChanged ReasoningDelta RequestEnded "
                "Retry RunResult SessionInfo StatusChanged StepEnded StepStarted SubagentFinished "
                "SubagentStarted TextDelta Tool ToolCall ToolCallDelta ToolResult "
                "ToolResultShortened TurnEnded TurnError TurnStarted UnknownEvent Usage UserMessage"
            ),
        },
        submodules="asyncio launch sansio sync testing",
    )
