"""Heal rules in a YAML file that may be edited while the harness runs."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .sansio._heal import HealRule, parse_rules
from .sansio._heal._rules import check_keys

ROW_ID = "missing-stop-heal"
MAX_FILE_BYTES = 1 << 20

_logger = logging.getLogger("dsh_trio")


class RuleFile:
    """Call it for the file's current rules.

    A missing or bad file raises `ValueError` at construction. Later, each broken edit is reported
    once, to `on_error` or else the `dsh_trio` logger, and the last good rules stay.
    """

    def __init__(
        self, path: str | os.PathLike[str], on_error: Callable[[str], object] | None = None
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self._on_error = on_error or _logger.warning
        self._source: bytes | None = None
        self._rules: tuple[HealRule, ...] = ()
        self._problem: str | None = None
        self._refresh()
        if self._problem:
            raise ValueError(self._problem)

    def __call__(self) -> tuple[HealRule, ...]:
        before = self._source, self._problem
        self._refresh()
        if self._problem and (self._source, self._problem) != before:
            self._on_error(f"{self._problem}; the last good rules stay in force")
        return self._rules

    def _refresh(self) -> None:
        # Compare contents, not timestamps: two edits can share one tick and one size.
        try:
            with self.path.open("rb") as file:
                source = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            self._source = None
            self._problem = f"cannot read heal rules from {self.path}: {error.strerror}"
            return
        if source == self._source:
            return
        self._source = source
        try:
            self._rules = load_rules(source)
            self._problem = None
        except ValueError as error:
            self._problem = f"bad heal rules in {self.path}: {error}"


def load_rules(source: bytes) -> tuple[HealRule, ...]:
    """The rules in a bare `rules:` mapping, or in the heal row of a runtime config."""
    if len(source) > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    document = _load_yaml(source)
    if isinstance(document, dict):
        return _rules_in(document)
    rows = _heal_rows(document, set())
    if not rows:
        raise ValueError(f"expected a 'rules:' mapping, or a list with a row of id {ROW_ID!r}")
    # As in the runtime, a later row replaces the keys of an earlier one.
    row = {key: value for row in rows for key, value in row.items()}
    check_keys(row, ("id", "name", "config", "disabled", "inject"))
    if not isinstance(row.get("disabled", False), bool):
        raise ValueError("disabled must be true or false")
    config = row.get("config") or {"rules": None}
    if not isinstance(config, dict):
        raise ValueError("config must be a mapping with the key 'rules'")
    rules = _rules_in(config)
    return () if row.get("disabled") else rules


def _rules_in(config: dict[object, object]) -> tuple[HealRule, ...]:
    check_keys(config, ("rules",))
    return parse_rules(config.get("rules"))


def _heal_rows(rows: object, seen: set[int]) -> list[dict[object, object]]:
    """The heal rows of a config, those in `insert` lists and in groups too."""
    if not isinstance(rows, list) or id(rows) in seen:  # YAML aliases can form cycles.
        return []
    seen.add(id(rows))
    found = []
    for row in rows:
        if isinstance(row, dict) and row.get("id") == ROW_ID:
            found.append(row)
        elif isinstance(row, dict):
            found += _heal_rows(row.get("insert"), seen) + _heal_rows(row.get("config"), seen)
    return found


class JavaScript:
    """Stands for a `!!js` value, which only the runtime can evaluate."""

    def __repr__(self) -> str:
        return "a !!js expression"


def _load_yaml(source: bytes) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            # A forgotten dash repeats a key, and PyYAML would silently drop the earlier rule.
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise ValueError(f"line {line}: the key {key.value!r} is repeated")
                seen.add(key.value)
            return node

    Loader.add_constructor("tag:yaml.org,2002:js", lambda loader, node: JavaScript())
    try:
        return yaml.load(source, Loader)
    except yaml.MarkedYAMLError as error:
        # Not str(error): it quotes the line, and a runtime config may hold secrets.
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; write * in quotes" if error.context == "while scanning an alias" else ""
        raise ValueError(f"{where}{error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"not YAML text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ValueError("the YAML is nested too deeply") from None
