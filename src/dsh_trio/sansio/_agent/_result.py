"""What a run gives back, or raises."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..._errors import HarnessError
from .._events import Event, Healed, HealRefused, Record, Usage
from .._heal import HealRule


@dataclass(frozen=True)
class RunResult[T]:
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
    _record: Record = field(repr=False)

    @cached_property
    def notifications(self) -> list[Event]:
        """All that happened in the session and its descendants, in wire order, without deltas."""
        return self._record.decode()

    @cached_property
    def events(self) -> list[Event]:
        """The root session's stored events."""
        return self._record.decode(only=(self.session_id, "session.event"))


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
