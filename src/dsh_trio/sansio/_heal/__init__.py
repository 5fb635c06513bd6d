"""Judges model replies, and repairs those whose meaning is certain. See spec/heal.md."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports
from ._rules import HealRule as HealRule
from ._rules import RuleError as RuleError
from ._rules import Rules as Rules
from ._rules import check_keys as check_keys
from ._rules import checked_rules as checked_rules
from ._rules import parse_rule as parse_rule
from ._rules import parse_rules as parse_rules
from ._rules import read_switch as read_switch
from ._verdict import TRUST_LEVELS as TRUST_LEVELS
from ._verdict import Trust as Trust

# The readers take longer to load than the engine, and can do so while a runtime starts.
if TYPE_CHECKING:
    from ._healer import STALL_GRACE as STALL_GRACE
    from ._healer import Ending as Ending
    from ._healer import Healer as Healer
    from ._report import HealReport as HealReport
    from ._report import is_healable as is_healable
    from ._report import lacks_terminator as lacks_terminator
    from ._review import Catalog as Catalog
    from ._review import Note as Note
    from ._review import is_covered as is_covered
    from ._review import models_to_offer as models_to_offer
    from ._review import review_rules as review_rules
    from ._review import with_rule as with_rule
    from ._service import HealService as HealService
    from ._words import REASONS as REASONS
    from ._words import REPAIRS as REPAIRS
else:
    _, __getattr__, _ = lazy_exports(
        __name__,
        {
            "._healer": "Ending Healer STALL_GRACE",
            "._report": "HealReport is_healable lacks_terminator",
            "._review": "Catalog Note is_covered models_to_offer review_rules with_rule",
            "._service": "HealService",
            "._words": "REASONS REPAIRS",
        },
    )
