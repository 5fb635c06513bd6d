"""The plugin's rules: which are in force, and what its page may show and save."""

import json
from dataclasses import asdict
from typing import Any

from .._heal_file import Config, ConfigError, Source, load_yaml, read_config
from ..sansio import HealRule
from ..sansio.rules import (
    Catalog,
    Note,
    RuleError,
    is_covered,
    models_to_offer,
    parse_rule,
    parse_rules,
    review_rules,
    with_rule,
)

Json = dict[str, Any]
_MAX_QUOTE = 200


class Settings:
    """Follows the runtime's patch files, which the host has decoded with the runtime's parser."""

    def __init__(self) -> None:
        self.config = Config((), None, [])
        """The last good one."""
        self.problem: ConfigError | None = None
        self._row: Json | None = None
        self._own_file = ""

    def follow(self, row: Json, last_good: object) -> bool:
        """Read the files if they have changed, and return whether they had."""
        if row == self._row:
            return False
        self._row = row
        try:
            sources = _sources(row)
            self._own_file = sources[0].name
            self.config, self.problem = read_config(sources, installed=True), None
        except ConfigError as error:
            # The host remembers the last good rules, so that they outlive this process.
            rules = self.config.rules if last_good is None else parse_rules(last_good)
            self.config, self.problem = Config(rules, None, []), error
        return True

    def encoded_rules(self) -> list[Json]:
        return [_encode(rule) for rule in self.config.rules]

    def status(self, drafts: list[Json] | None, catalog: Catalog, reports: list[Json]) -> Json:
        """All that the page shows. `cards` go with its unsaved rules, or else with the saved."""
        rules, faults = _read_drafts(self.encoded_rules() if drafts is None else drafts)
        cards: dict[int, Json] = {
            number: {"notes": [], "models": models_to_offer(rule, catalog)}
            for number, rule in rules.items()
        }
        for note in (*faults, *review_rules(rules, catalog)):
            card = cards.setdefault(note.number, {"notes": [], "models": []})
            card["notes"].append(_encode_note(note))
        return {
            "problem": self.problem and _encode_fault(self.problem),
            "ignored": [_encode_fault(fault) for fault in self.config.ignored],
            "lockedBy": self._locked_by(),
            "cards": [cards[number] for number in sorted(cards)],
            "reports": [{**report, "cured": self._is_cured(report)} for report in reports],
        }

    def plan_save(self, drafts: list[Json], base: list[Json], suggestion: Json | None) -> Json:
        """The rules to write in place of `base`, or why nothing may be written."""
        if self.problem:
            return {"refused": "unreadable"}
        if self._locked_by():
            return {"refused": "locked"}
        if base != self.encoded_rules():
            return {"refused": "conflict"}
        numbered, faults = _read_drafts(drafts)
        if faults:
            return {"refused": "invalid", "note": _encode_note(faults[0])}
        rules = list(numbered.values())
        if suggestion:
            rules = with_rule(rules, parse_rule(suggestion))
        return {"write": [_encode(rule) for rule in rules]}

    def why_not_save(self, drafts: list[Json]) -> str | None:
        if self.problem:
            return f"correct the rules file first: {self.problem}"
        return next(map(str, _read_drafts(drafts)[1]), None)

    def _locked_by(self) -> str | None:
        """The file whose rules win over the one that the page writes."""
        source = self.config.source
        return source.name if source and source.name != self._own_file else None

    def _is_cured(self, report: Json) -> bool:
        suggestion = report.get("suggestion")
        return bool(suggestion) and is_covered(parse_rule(suggestion), self.config.rules)


def _sources(row: Json) -> list[Source]:
    # The plugin that 0.1.0 installed sends the merged row, or an error, in place of the files.
    layers = row.get("layers") or [{"file": "cordis.patch.yml", "text": "", **row}]
    sources = []
    for layer in layers:
        source = Source(layer["file"], json.loads(layer.get("json", "[]")), layer["text"])
        if "error" in layer:
            raise ConfigError(_syntax_error(layer["text"]) or layer["error"], source)
        sources.append(source)
    return sources


def _syntax_error(text: str) -> str | None:
    """The fault in the words that a rules file would get."""
    try:
        load_yaml(text)
    except ValueError as error:
        return str(error)
    return None


def _read_drafts(drafts: list[Json]) -> tuple[dict[int, HealRule], list[Note]]:
    rules, faults = {}, []
    for number, draft in enumerate(drafts, 1):
        try:
            rules[number] = parse_rule(draft)
        except RuleError as error:
            code = "invalid" if draft["provider"].strip() else "needs-provider"
            faults.append(Note(number, code, {"cause": str(error)}))
    return rules, faults


def _encode(rule: HealRule) -> Json:
    return {**asdict(rule), "models": list(rule.models)}


def _encode_note(note: Note) -> Json:
    return {**note._asdict(), "text": note.text}


def _encode_fault(fault: ConfigError) -> Json:
    lines = str(fault.source.text).splitlines()
    quote = "".join(lines[fault.line - 1 : fault.line]) if fault.line else ""
    return {"file": fault.source.name, "message": str(fault), "quote": quote.strip()[:_MAX_QUOTE]}
