"""Most notifications only need keeping, so those that arrive together travel together."""

from ._decode import Notification

WATCHED = frozenset(
    {
        "agent/inbox/spliced",
        "assistant/message",
        "compaction/summary",
        "goal/change",
        "job/registered",
        "job/settled",
        "session.status",
        "subagent.finished",
        "subagent.started",
        "subagent/catalog",
        "trio/heal-refused",
        "trio/healed",
        "turn/end",
        "turn/start",
    }
)
"""The types that a run must decode as they arrive. All others are only kept."""

Burst = list[Notification]
"""Consecutive notifications of one session and one method. A watched one is always alone."""
