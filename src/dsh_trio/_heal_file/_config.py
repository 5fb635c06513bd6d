"""Finds the heal rules in decoded YAML, and says on which line a fault is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from ..sansio import HealRule
from ..sansio.rules import RuleError, check_keys, parse_rules, read_switch
from ._yaml import Lines

ROW_ID = "missing-stop-heal"
PACKAGE = "dsh-trio-heal"

_ROW_KEYS = ("id", "name", "config", "disabled", "inject")
_RULE_KEYS = ("rules", "provider", "models", "enabled", "trust")


@dataclass
class Source:
    """A decoded file. Its text serves only to find lines."""

    name: str
    document: object
    text: bytes | str = ""

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.text)


class ConfigError(ValueError):
    """A fault at a place in a file."""

    def __init__(self, cause: str, source: Source, path: tuple[object, ...] = ()) -> None:
        self.source = source
        self.line = source.lines.find(path) if path else None
        super().__init__(f"line {self.line}: {cause}" if self.line else cause)


class Config(NamedTuple):
    rules: tuple[HealRule, ...]
    source: Source | None
    """The file that the rules come from, or None if no file has a place for them."""
    ignored: list[ConfigError]
    """Rows whose rules do not count."""


class _Row(NamedTuple):
    source: Source
    path: tuple[object, ...]
    fields: dict[Any, Any]

    def error(self, cause: str, *keys: object) -> ConfigError:
        return ConfigError(cause, self.source, (*self.path, *keys))


def read_config(sources: Sequence[Source], *, installed: bool = False) -> Config:
    """The rules in a bare `rules:` mapping, or in the heal rows of patch files. The last wins.

    `installed` says that the plugin has inserted its row before these files. Raises `ConfigError`.
    """
    rows, ignored = [], []
    for source in sources:
        if isinstance(source.document, dict):
            return Config(_rules_in(_Row(source, (), source.document)), source, [])
        for row in _rows_in(source, source.document, (), set()):
            if cause := _why_skipped(row, installed):
                ignored.append(row.error(cause))
            elif row.fields.get("id") == ROW_ID:
                _check_row(row, installed)
                rows.append(row)
    if not rows:
        return Config((), None, ignored)

    # As in the runtime, a later row replaces the keys of an earlier one.
    *replaced, last = [row for row in rows if "config" in row.fields] or rows[-1:]
    for row in replaced:
        if row.fields["config"] not in (None, {}, {"rules": []}):
            ignored.append(row.error(f"a later row of id {ROW_ID!r} replaces this row's rules"))
    config = last.fields.get("config") or {}
    if not isinstance(config, dict):
        raise last.error("config must be a mapping with the key 'rules'", "config")
    rules = _rules_in(_Row(last.source, (*last.path, "config"), config))
    switches = [read_switch(row.fields["disabled"]) for row in rows if "disabled" in row.fields]
    source = last.source if "config" in last.fields else sources[0]
    return Config(() if switches and switches[-1] else rules, source, ignored)


def _why_skipped(row: _Row, installed: bool) -> str | None:
    """Why the runtime passes over a row that was evidently meant for it."""
    row_id, config = row.fields.get("id"), row.fields.get("config")
    if row_id == ROW_ID:
        misnamed = installed and row.fields.get("name") not in (None, PACKAGE)
        return f"this row is skipped, because its name is not {PACKAGE!r}" if misnamed else None
    has_rules = isinstance(config, dict) and "rules" in config
    if has_rules and (not row_id or get_close_matches(str(row_id).lower(), [ROW_ID], cutoff=0.8)):
        return f"this row is skipped, because its id is not {ROW_ID!r}"
    return None


def _check_row(row: _Row, installed: bool) -> None:
    if installed and "insert" in row.path:
        raise row.error("the plugin has inserted this row already; move it out of 'insert'")
    for key in _RULE_KEYS:
        if key in row.fields:
            parent = "config" if key == "rules" else "rules"
            raise row.error(f"{key!r} must be indented under {parent!r}", key)
    try:
        check_keys(row.fields, _ROW_KEYS)
    except RuleError as error:
        raise row.error(str(error), *error.path) from None
    # This one is read by the runtime, to which any word is true, even `no`.
    disabled = row.fields.get("disabled", False)
    if disabled is not False and read_switch(disabled) is not True:
        raise row.error("disabled must be true or false", "disabled")


def _rules_in(config: _Row) -> tuple[HealRule, ...]:
    try:
        check_keys(config.fields, ("rules",))
        return parse_rules(config.fields.get("rules"), ("rules",))
    except RuleError as error:
        raise config.error(str(error), *error.path) from None


def _rows_in(
    source: Source, rows: object, path: tuple[object, ...], seen: set[int]
) -> Iterator[_Row]:
    """The rows of a config, those in `insert` lists and in groups too."""
    if not isinstance(rows, list) or id(rows) in seen:  # YAML aliases can form cycles.
        return
    seen.add(id(rows))
    for index, fields in enumerate(rows):
        if isinstance(fields, dict):
            yield _Row(source, (*path, index), fields)
            for key in "insert", "config":
                yield from _rows_in(source, fields.get(key), (*path, index, key), seen)
