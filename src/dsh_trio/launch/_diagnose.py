"""Turn the runtime's start-up output into its cause."""

from __future__ import annotations

import re

_MAX_CAUSES = 3
_MAX_CAUSE_CHARACTERS = 400
_INACTIVE = re.compile(r"^dsh[\w-]*: (?:warning: )?\d+ entr(?:y|ies) did not activate$", re.M)
_INACTIVE_ROW = re.compile(r"^(\S+) \(.+?\): (.+)$", re.M)
_REQUIRED_ROW = re.compile(r"^  (\S+).*\n    Package: .*\n    (.+)$", re.M)
_FATAL = re.compile(r"^(?:\w*Error(?: \[\w+\])?: )?(dsh[\w-]*: (?!warning).+)$|^(error: .+)$", re.M)
_UNCAUGHT = re.compile(r"^(\w*Error(?: \[\w+\])?: .+)$", re.M)


def startup_problem(stderr: str) -> str | None:
    if header := _INACTIVE.search(stderr):
        rows = _INACTIVE_ROW.findall(stderr, header.end())
        return _failed_rows(rows) or header[0]
    if "startup failed" in stderr and (rows := _REQUIRED_ROW.findall(stderr)):
        return _failed_rows(rows)
    if fatal := _FATAL.search(stderr):
        return _shorten(fatal[1] or fatal[2])
    if "\nNode.js v" in stderr and (uncaught := _UNCAUGHT.search(stderr)):
        return _shorten(uncaught[1])
    return None


def _failed_rows(rows: list[tuple[str, str]]) -> str:
    # Rows that only wait for a failed one are noise beside it.
    causes = [row for row in rows if not row[1].startswith("pending")] or rows
    return "; ".join(
        f"plugin {name!r} did not load: {_shorten(cause)}" for name, cause in causes[:_MAX_CAUSES]
    )


def _shorten(cause: str) -> str:
    cause = cause.strip()
    return cause if len(cause) <= _MAX_CAUSE_CHARACTERS else f"{cause[:_MAX_CAUSE_CHARACTERS]}..."
