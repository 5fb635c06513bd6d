"""Typed events: their decoding, their lineage, and who gets them."""

from . import _payloads as payloads
from ._decode import DELTA, decode_event, read_data
from ._feed import BUDGET_BYTES, Feed
from ._notification import Notification, local_event
from ._redact import without_secrets
from ._router import Router
from ._types import (
    AssistantMessage,
    AttemptDiscarded,
    Compacted,
    Event,
    GoalChanged,
    Healed,
    HealRefused,
    InboxChanged,
    ReasoningDelta,
    RequestEnded,
    Retry,
    StatusChanged,
    SubagentFinished,
    SubagentStarted,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    TurnEnded,
    TurnStarted,
    UnknownEvent,
    Usage,
    UserMessage,
)

__all__ = [
    "BUDGET_BYTES",
    "DELTA",
    "AssistantMessage",
    "AttemptDiscarded",
    "Compacted",
    "Event",
    "Feed",
    "GoalChanged",
    "HealRefused",
    "Healed",
    "InboxChanged",
    "Notification",
    "ReasoningDelta",
    "RequestEnded",
    "Retry",
    "Router",
    "StatusChanged",
    "SubagentFinished",
    "SubagentStarted",
    "TextDelta",
    "ToolCall",
    "ToolCallDelta",
    "ToolResult",
    "TurnEnded",
    "TurnStarted",
    "UnknownEvent",
    "Usage",
    "UserMessage",
    "decode_event",
    "local_event",
    "payloads",
    "read_data",
    "without_secrets",
]
