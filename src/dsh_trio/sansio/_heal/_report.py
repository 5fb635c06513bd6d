"""What the user is told about a damaged stream."""

import re

import msgspec

from ._guard import HEALABLE
from ._rules import HealRule
from ._verdict import Trust
from ._words import Repair

_MISSING_TERMINATOR = re.compile(
    r"stream ended (?:before|without)\b|message_stop without settled blocks", re.IGNORECASE
)


def lacks_terminator(code: str, message: str) -> bool:
    """Whether a failure of the runtime says that a model stream lacked its ending."""
    if code == "STREAM_CLOSED":
        return True
    return code in ("TRANSPORT", "MALFORMED_RESPONSE") and bool(_MISSING_TERMINATOR.search(message))


def is_healable(code: str, message: str) -> bool:
    """Whether a stored failure is about damage of a kind that heal repairs."""
    return lacks_terminator(code, message) or message.startswith(HEALABLE)


class HealReport(msgspec.Struct, frozen=True):
    """The decision on one damaged model stream."""

    session_id: str | None
    provider: str
    model: str
    healed: bool
    evidence: Trust | None = None
    reason: str | None = None
    """Why it was not healed."""
    suggestion: HealRule | None = None
    """The strictest rule that would have healed it."""
    code: str | None = None
    """`reason` as a stable code."""
    repairs: tuple[Repair, ...] = ()
    """What was done to heal it."""

    def advice(self) -> str:
        """The text to append to the error of the turn that failed. Empty if it was healed."""
        if self.healed:
            return ""
        text = f"The stream was not healed. {self.reason}"
        if (rule := self.suggestion) is None:
            return text
        arguments = f"{rule.provider!r}, models={list(rule.models)!r}, trust={rule.trust!r}"
        text += f" This rule would have healed it: HealRule({arguments})."
        if rule.trust == "open-text":
            text += " That trust also accepts an answer that really was cut short."
        return text
