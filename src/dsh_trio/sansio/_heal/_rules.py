"""Which routes are healed, and on what evidence."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, cast

from ._verdict import TRUST_LEVELS, Trust, check_trust

KeyPath = tuple[object, ...]
"""The keys and indexes that lead to a value in decoded YAML or JSON."""

_KEYS = ("provider", "models", "enabled", "trust")
_LITERALS = str.maketrans({"[": "[[]", "?": "[?]"})
_SEPARATOR = re.compile("[,;\n\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class RuleError(ValueError):
    """A fault in decoded rules. `path` leads to it, so that the caller can name the line."""

    def __init__(self, message: str, path: KeyPath = ()) -> None:
        super().__init__(message)
        self.path = path


@dataclass(frozen=True, init=False)
class HealRule:
    """Heal the streams of a provider's models on evidence at least as strong as `trust`.

    In `provider` and `models`, `*` stands for any text and case does not matter. Commas or
    spaces separate models, and no models means all of them. Where several enabled rules match,
    the one that accepts the most applies.
    """

    provider: str
    models: tuple[str, ...]
    enabled: bool
    trust: Trust

    def __init__(
        self,
        provider: str,
        models: str | Iterable[str] = ("*",),
        enabled: bool = True,
        trust: Trust = "stop-reason",
    ) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(f"enabled must be true or false, not {reprlib.repr(enabled)}")
        object.__setattr__(self, "provider", _provider(provider))
        object.__setattr__(self, "models", _models(models))
        object.__setattr__(self, "enabled", enabled)
        object.__setattr__(self, "trust", _trust(trust))

    def matches(self, provider: str, model: str) -> bool:
        """Whether the rule is enabled and covers this route."""
        return (
            self.enabled
            and fits(provider, self.provider)
            and any(fits(model, pattern) for pattern in model_patterns(self))
        )


Rules = Sequence[HealRule] | Callable[[], Sequence[HealRule]]


def checked_rules(rules: Rules) -> Rules:
    if callable(rules):
        return rules
    if isinstance(rules, HealRule | str):
        raise TypeError(f"heal rules must be a list of HealRule, not {rules!r}")
    rules = tuple(rules)
    for rule in rules:
        if not isinstance(rule, HealRule):
            raise TypeError(f"each heal rule must be a HealRule, not {rule!r}")
    return rules


def trust_for(rules: Iterable[HealRule], provider: str, model: str) -> Trust | None:
    levels = [rule.trust for rule in rules if rule.matches(provider, model)]
    return max(levels, key=TRUST_LEVELS.index) if levels else None


def rule_for(provider: str, model: str, trust: Trust) -> HealRule:
    """The narrowest rule for a route."""
    return HealRule(pattern_for(provider), pattern_for(model), trust=trust)


def pattern_for(name: str) -> str:
    """How a rule writes this name. A wildcard stands in for what would separate names."""
    return _SEPARATOR.sub("*", name.strip()) or "*"


def model_patterns(rule: HealRule) -> list[str]:
    return [pattern for entry in rule.models for pattern in (entry, *words_of(entry))]


def words_of(entry: str) -> list[str]:
    """The models that `a b` lists. It also stands for itself, as some ids hold a space."""
    words = entry.split()
    # Nobody lists a bare wildcard beside other names, so `Llama 3 *` is one pattern.
    return words if len(words) > 1 and all(fold(word).strip("*") for word in words) else []


def fits(name: str, pattern: str) -> bool:
    return fnmatchcase(fold(name), fold(pattern).translate(_LITERALS))


def fold(text: str) -> str:
    """Without the differences of case and width that a keyboard's mode makes."""
    return unicodedata.normalize("NFKC", text).casefold()


def parse_rules(data: object, path: KeyPath = ()) -> tuple[HealRule, ...]:
    """Build rules from decoded YAML or JSON: a list of mappings. Raises `RuleError`."""
    if data is None:
        return ()
    if isinstance(data, str | bytes) or not isinstance(data, Sequence):
        raise RuleError("rules must be a list, with '- ' before each rule", path)
    rules = []
    for index, entry in enumerate(data):
        try:
            rules.append(parse_rule(entry))
        except RuleError as error:
            raise RuleError(f"rule {index + 1}: {error}", (*path, index, *error.path)) from None
    return tuple(rules)


def parse_rule(entry: object) -> HealRule:
    if not isinstance(entry, Mapping):
        raise RuleError(f"expected a mapping with a 'provider' key, not {type(entry).__name__}")
    check_keys(entry, _KEYS)
    if "provider" not in entry:
        raise RuleError("the key 'provider' is missing")
    fields: dict[str, Any] = {**entry, "enabled": read_switch(entry.get("enabled", True))}
    if fields.get("models") is None:
        fields["models"] = ()
    for key, value in fields.items():  # One at a time, to learn which is at fault.
        try:
            HealRule(**{"provider": "*", key: value})
        except (TypeError, ValueError) as error:
            raise RuleError(str(error), (key,)) from None
    return HealRule(**fields)


def read_switch(value: object) -> object:
    """A bool for words such as `yes` and `Off`. Any other value is returned as it is."""
    return _SWITCHES.get(fold(value).strip(), value) if isinstance(value, str) else value


def check_keys(mapping: Mapping[object, object], known: Sequence[str], path: KeyPath = ()) -> None:
    for key in mapping:
        if key not in known:
            raise RuleError(f"unknown key {key!r} (expected {', '.join(known)})", (*path, key))


def _provider(value: object) -> str:
    name = _text("provider", value)
    if "," in name:
        raise ValueError(f"provider must be one name, not {name!r}; write a rule for each")
    return name


def _models(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = (value,) if value.strip() else ()
    elif isinstance(value, int | float):
        value = (value,)
    elif isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
        raise TypeError(f"models must be a string or a list of strings, not {reprlib.repr(value)}")
    texts = [_text("each of models", entry) for entry in value]
    names = [name.strip() for text in texts for name in _SEPARATOR.split(text) if name.strip()]
    if texts and not names:
        raise ValueError("models holds no name; '*' matches any")
    return tuple(dict.fromkeys(names)) or ("*",)


def _trust(value: object) -> Trust:
    if isinstance(value, str):
        spelt = "-".join(fold(value).replace("_", " ").split())
        value = spelt if spelt in TRUST_LEVELS else value
    check_trust(value)
    return cast(Trust, value)


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        hint = "; write it in quotes" if isinstance(value, int | float) else ""
        raise TypeError(f"{what} must be a string, not {type(value).__name__}{hint}")
    if not value.strip():
        raise ValueError(f"{what} must not be empty; '*' matches any")
    return value.strip()
