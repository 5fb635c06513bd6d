"""Heal rules in a YAML file that may be edited while the harness runs."""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ..sansio import HealRule
from ..sansio.rules import review_rules
from ._config import ROW_ID, Config, Source, read_config
from ._yaml import load_yaml

MAX_FILE_BYTES = 1 << 20

_logger = logging.getLogger("dsh_trio")


class RuleFile:
    """Call it for the file's current rules.

    A missing or bad file raises `ValueError` at construction. Later, each broken edit is reported
    once, to `on_error` or else the `dsh_trio` logger, and the last good rules stay. So is a
    valid rule that has no effect, such as one for a name that is not among `providers`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        on_error: Callable[[str], object] | None = None,
        providers: Iterable[str] = (),
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self._on_error = on_error or _logger.warning
        self._catalog = dict.fromkeys(providers, ())
        self._source: bytes | None = None
        self._rules: tuple[HealRule, ...] = ()
        self._problem: str | None = None
        self._refresh()
        if self._problem:
            raise ValueError(self._problem)
        self._can_change = self.path.is_file()  # A pipe can be read only once.

    def __call__(self) -> tuple[HealRule, ...]:
        if not self._can_change:
            return self._rules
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
            config = _load(source)
        except ValueError as error:
            self._problem = f"bad heal rules in {self.path}: {error}"
            return
        self._rules, self._problem = config.rules, None
        notes = review_rules(dict(enumerate(config.rules, 1)), self._catalog)
        for remark in (*config.ignored, *notes):
            self._on_error(f"heal rules in {self.path}: {remark}")


def read_heal_rules(path: str | os.PathLike[str]) -> tuple[HealRule, ...]:
    """The rules that a YAML file holds now. Raises ValueError if it is missing or bad."""
    return RuleFile(path)()


def _load(source: bytes) -> Config:
    if len(source) > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    config = read_config([Source("", load_yaml(source), source)])
    if config.source is None:
        raise ValueError(f"expected a 'rules:' mapping, or a list with a row of id {ROW_ID!r}")
    return config
