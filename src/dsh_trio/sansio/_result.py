"""What a run gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from ._events import Event, Healed, Usage
from ._framing import Frame
from ._messages import Notification
from ._parser import reread

T = TypeVar("T")


@dataclass(frozen=True)
class RunResult(Generic[T]):
    """A finished run. Its events are kept as frames, and decoded when first asked for."""

    session_id: str
    final_response: str
    """The text of the root session's last message."""
    finish_reason: str | None
    """`completed` or `max-tokens`; in a TurnError's partial result, whatever ended it."""
    usage: Usage
    """Summed over steps, subagents and compaction."""
    heals: list[Healed]
    output: T
    """The validated value if the run had `output=`, else None."""
    _frames: list[Frame] = field(repr=False)

    @cached_property
    def notifications(self) -> list[Event]:
        """All that happened in the session and its descendants, in wire order, without deltas."""
        return [reread(frame).decode() for frame in self._frames]

    @cached_property
    def events(self) -> list[Event]:
        """The root session's stored events."""
        return [found.decode() for found in map(reread, self._frames) if self._is_stored(found)]

    def _is_stored(self, notification: Notification) -> bool:
        return notification.session_id == self.session_id and notification.method == "session.event"
