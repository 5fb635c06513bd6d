"""What a run gives back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from .._events import Event, Healed, Notification, Usage, decode_event
from .._json import Frame
from .._wire import reread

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
        return _decode(map(reread, self._frames))

    @cached_property
    def events(self) -> list[Event]:
        """The root session's stored events."""
        return _decode(
            found
            for found in map(reread, self._frames)
            if found.session_id == self.session_id and found.method == "session.event"
        )


def _decode(notifications: Iterable[Notification]) -> list[Event]:
    # Sharing the ids and types saves a third of the memory.
    names: dict[Any, Any] = {}
    share = names.setdefault
    return [
        decode_event(share(n.session_id, n.session_id), share(n.type, n.type), n.frame)
        for n in notifications
    ]
