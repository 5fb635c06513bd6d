"""Completes model streams that lack their terminator. See spec/heal.md."""

from ._healer import STALL_GRACE, Ending, Healer
from ._report import HealReport, lacks_terminator
from ._rules import HealRule, parse_rules
from ._service import HealService
from ._verdict import Trust

__all__ = [
    "STALL_GRACE",
    "Ending",
    "HealReport",
    "HealRule",
    "HealService",
    "Healer",
    "Trust",
    "lacks_terminator",
    "parse_rules",
]
