"""What a run gives back, or raises."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from ..._errors import HarnessError
from .._events import Event, Healed, HealRefused, Notification, ToolNames, Usage, decode_event
from .._heal import HealRule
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


class TurnError(HarnessError):
    """The run gave no trustworthy answer. `result` holds what happened until then.

    `suggested_rule` is the strictest heal rule that would have saved the reply, if there is one.
    """

    def __init__(
        self,
        message: str,
        code: str,
        result: RunResult[Any],
        suggested_rule: HealRule | None = None,
    ) -> None:
        super().__init__(message)
        self.suggested_rule = suggested_rule
        self.code = code
        self.result = result

    @property
    def message(self) -> str:
        """What went wrong, without the code in front."""
        return str(self).removeprefix(f"{self.code}: ")


class Failure(Exception):
    """Becomes a TurnError once the agent has stopped, and the partial result is final."""

    def __init__(self, code: str, message: str, refusal: HealRefused | None = None) -> None:
        super().__init__(f"{code}: {message}" + (f"\n{refusal.advice}" if refusal else ""))
        rule = refusal and refusal.data.get("rule")
        self.suggested_rule = HealRule(**rule) if rule else None
        self.code = code


def _decode(notifications: Iterable[Notification]) -> list[Event]:
    # Sharing the ids and types saves a third of the memory.
    names: dict[Any, Any] = {}
    share, name_tool = names.setdefault, ToolNames().add_to
    return [
        name_tool(decode_event(share(n.session_id, n.session_id), share(n.type, n.type), n.frame))
        for n in notifications
    ]
