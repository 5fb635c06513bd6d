"""Judges model replies, and repairs those whose meaning is certain. See spec/heal.md."""

from ._healer import STALL_GRACE, Ending, Healer
from ._report import HealReport, is_healable, lacks_terminator
from ._review import Catalog, Note, is_covered, models_to_offer, review_rules, with_rule
from ._rules import HealRule, RuleError, check_keys, parse_rule, parse_rules, read_switch
from ._service import HealService
from ._verdict import TRUST_LEVELS, Trust
from ._words import REASONS, REPAIRS

__all__ = [
    "REASONS",
    "REPAIRS",
    "STALL_GRACE",
    "TRUST_LEVELS",
    "Catalog",
    "Ending",
    "HealReport",
    "HealRule",
    "HealService",
    "Healer",
    "Note",
    "RuleError",
    "Trust",
    "check_keys",
    "is_covered",
    "is_healable",
    "lacks_terminator",
    "models_to_offer",
    "parse_rule",
    "parse_rules",
    "read_switch",
    "review_rules",
    "with_rule",
]
