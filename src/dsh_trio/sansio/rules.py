"""What the package's readers and editors of heal rules need of the core. Not public API."""

from ._heal import (
    Catalog,
    Note,
    RuleError,
    check_keys,
    is_covered,
    models_to_offer,
    parse_rule,
    parse_rules,
    read_switch,
    review_rules,
    with_rule,
)

__all__ = [
    "Catalog",
    "Note",
    "RuleError",
    "check_keys",
    "is_covered",
    "models_to_offer",
    "parse_rule",
    "parse_rules",
    "read_switch",
    "review_rules",
    "with_rule",
]
