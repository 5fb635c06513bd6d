"""Which routes are healed, and on what evidence."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ._verdict import TRUST_LEVELS, Trust, check_trust

_KEYS = ("provider", "models", "enabled", "trust")
_LITERALS = str.maketrans({"[": "[[]", "?": "[?]"})


@dataclass(frozen=True, init=False)
class HealRule:
    """Heal the streams of a provider's models on evidence at least as strong as `trust`.

    In `provider` and `models`, `*` stands for any text. No models means all of them. Where
    several enabled rules match, the one that accepts the most applies.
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
        if isinstance(models, str):
            models = (models,) if models.strip() else ()
        elif isinstance(models, Mapping | bytes) or not isinstance(models, Iterable):
            raise TypeError(
                f"models must be a string or a list of strings, not {reprlib.repr(models)}"
            )
        if not isinstance(enabled, bool):
            raise TypeError(f"enabled must be true or false, not {reprlib.repr(enabled)}")
        check_trust(trust)
        patterns = tuple(_pattern("each of models", model) for model in models)
        object.__setattr__(self, "provider", _pattern("provider", provider))
        object.__setattr__(self, "models", patterns or ("*",))
        object.__setattr__(self, "enabled", enabled)
        object.__setattr__(self, "trust", trust)

    def matches(self, provider: str, model: str) -> bool:
        """Whether the rule is enabled and covers this route."""
        return (
            self.enabled
            and _fits(provider, self.provider)
            and any(_fits(model, pattern) for pattern in self.models)
        )


def trust_for(rules: Iterable[HealRule], provider: str, model: str) -> Trust | None:
    levels = [rule.trust for rule in rules if rule.matches(provider, model)]
    return max(levels, key=TRUST_LEVELS.index) if levels else None


def parse_rules(data: object) -> tuple[HealRule, ...]:
    """Build rules from decoded YAML or JSON: a list of mappings. Raises `ValueError`."""
    if data is None:
        return ()
    if isinstance(data, str | bytes) or not isinstance(data, Sequence):
        raise ValueError(f"rules must be a list, not {type(data).__name__}")
    rules = []
    for number, entry in enumerate(data, 1):
        try:
            rules.append(_parse_rule(entry))
        except (TypeError, ValueError) as error:
            raise ValueError(f"rule {number}: {error}") from None
    return tuple(rules)


def check_keys(mapping: Mapping[object, object], known: Sequence[str]) -> None:
    for key in mapping:
        if key not in known:
            raise ValueError(f"unknown key {key!r} (expected {', '.join(known)})")


def _parse_rule(entry: object) -> HealRule:
    if not isinstance(entry, Mapping):
        raise TypeError(f"expected a mapping with a 'provider' key, not {type(entry).__name__}")
    check_keys(entry, _KEYS)
    if "provider" not in entry:
        raise ValueError("the key 'provider' is missing")
    models = entry.get("models")
    return HealRule(**{**entry, "models": () if models is None else models})


def _pattern(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    if not value.strip():
        raise ValueError(f"{what} must not be empty; '*' matches any")
    if "," in value:
        raise ValueError(f"{what} must be one name, not {value!r}; list several one by one")
    return value.strip()


def _fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.translate(_LITERALS))
