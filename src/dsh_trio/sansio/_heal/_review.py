"""Finds valid heal rules that do not do what their author is likely to expect."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import product
from typing import NamedTuple

from ._rules import HealRule, fits, fold, model_patterns, pattern_for, words_of
from ._verdict import TRUST_LEVELS

Catalog = Mapping[str, Sequence[str]]
"""Each provider's models. An empty catalog, or an empty list of models, means not known."""

NOTE_TEXTS = {
    "invalid": "{cause}",
    "needs-provider": "It needs a provider.",
    "no-provider": "No provider is named “{name}”. The providers are: {known}.",
    "no-model": "The provider lists no model “{name}”.",
    "near-model": "The provider lists no model “{name}”. Did you mean “{near}”?",
    "repeats": "It adds nothing, because rule {other} already does the same.",
    "overridden": "Rule {other} also covers “{name}” and accepts more, so it applies instead.",
    "still-on": "Switching it off does not stop the repairs that rule {other} makes for “{name}”.",
}

# Comparing is quadratic, so it is skipped for lists far longer than a person writes.
_MAX_COMPARED_MODELS = 300


class Note(NamedTuple):
    """A remark on one rule. `code` and `values` let a page show it in another language."""

    number: int
    code: str
    values: Mapping[str, object]

    @property
    def text(self) -> str:
        return NOTE_TEXTS[self.code].format_map(self.values)

    def __str__(self) -> str:
        return f"rule {self.number}: {self.text}"


def review_rules(rules: Mapping[int, HealRule], catalog: Catalog) -> list[Note]:
    """The notes on rules, which are given by their numbers."""
    if sum(len(model_patterns(rule)) for rule in rules.values()) > _MAX_COMPARED_MODELS:
        return []
    return [
        note
        for number, rule in rules.items()
        for note in (*_unknown_names(number, rule, catalog), *_clash(number, rules))
    ]


def models_to_offer(rule: HealRule, catalog: Catalog) -> list[str]:
    """The models of the rule's provider that it does not name yet."""
    named = {fold(pattern) for pattern in model_patterns(rule)}
    offered = map(pattern_for, _models_of(rule, catalog))
    return [model for model in offered if fold(model) not in named]


def is_covered(rule: HealRule, rules: Sequence[HealRule]) -> bool:
    """Whether one of `rules` heals all that `rule` would."""
    return any(_reach(other) >= _reach(rule) and _contains(other, rule) for other in rules)


def with_rule(rules: Sequence[HealRule], new: HealRule) -> list[HealRule]:
    """Add a rule. It takes the place of one for the very same routes, which it would override."""
    for index, rule in enumerate(rules):
        if _contains(rule, new) and _contains(new, rule):
            return [*rules[:index], new, *rules[index + 1 :]]
    return [*rules, new]


def _unknown_names(number: int, rule: HealRule, catalog: Catalog) -> Iterator[Note]:
    if catalog and not any(fits(provider, rule.provider) for provider in catalog):
        yield Note(number, "no-provider", {"name": rule.provider, "known": ", ".join(catalog)})
    models = _models_of(rule, catalog)

    def is_known(pattern: str) -> bool:
        return not models or any(fits(model, pattern) for model in models)

    for entry in rule.models:
        if is_known(entry):
            continue
        words = words_of(entry)
        for name in [w for w in words if not is_known(w)] if any(map(is_known, words)) else [entry]:
            if near := get_close_matches(name, models, n=1):
                yield Note(number, "near-model", {"name": name, "near": near[0]})
            else:
                yield Note(number, "no-model", {"name": name})


def _models_of(rule: HealRule, catalog: Catalog) -> list[str]:
    lists = (models for provider, models in catalog.items() if fits(provider, rule.provider))
    return list(dict.fromkeys(model for models in lists for model in models))


def _clash(number: int, rules: Mapping[int, HealRule]) -> Iterator[Note]:
    """A note for the loosest rule that makes this one idle, if there is any."""
    rule = rules[number]
    for other_number, other in sorted(rules.items(), key=lambda item: -_reach(item[1])):
        if _reach(other) > _reach(rule) and (name := _overridden_model(rule, other)):
            code = "overridden" if rule.enabled else "still-on"
            yield Note(number, code, {"other": other_number, "name": name})
            return
        # Of two equal rules, the later one is the repeat.
        is_original = number <= other_number and _contains(rule, other)
        if rule.enabled and not is_original and is_covered(rule, [other]):
            yield Note(number, "repeats", {"other": other_number})
            return


def _overridden_model(rule: HealRule, looser: HealRule) -> str | None:
    """A model of `rule` that `looser` takes over. A narrower rule is a deliberate exception."""
    if not _overlap(rule.provider, looser.provider):
        return None
    for ours, theirs in product(model_patterns(rule), model_patterns(looser)):
        inside = fits(looser.provider, rule.provider) and fits(theirs, ours)
        around = fits(rule.provider, looser.provider) and fits(ours, theirs)
        if _overlap(ours, theirs) and (around or not inside):
            return theirs if fits(theirs, ours) and not around else ours
    return None


def _reach(rule: HealRule) -> int:
    return TRUST_LEVELS.index(rule.trust) if rule.enabled else -1


def _contains(outer: HealRule, inner: HealRule) -> bool:
    patterns = model_patterns(outer)
    return fits(inner.provider, outer.provider) and all(
        any(fits(model, pattern) for pattern in patterns) for model in model_patterns(inner)
    )


def _overlap(one: str, two: str) -> bool:
    """Whether some name fits both patterns."""
    first, second = fold(one).split("*"), fold(two).split("*")
    if len(first) == 1 or len(second) == 1:
        return fits(one, two) or fits(two, one)
    # Each has a wildcard to take up the other's middle, so only the ends can disagree.
    starts = first[0].startswith(second[0]) or second[0].startswith(first[0])
    return starts and (first[-1].endswith(second[-1]) or second[-1].endswith(first[-1]))
