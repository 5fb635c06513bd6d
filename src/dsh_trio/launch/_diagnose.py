"""Turn the runtime's start-up output into its cause.

Plugins and MCP servers write to the same stderr, so only the runtime's own forms count.
"""

import re

_MAX_CAUSES = 3
_MAX_CAUSE_CHARACTERS = 400

# A cause is one line, and the list of a schema's complaints if one follows.
_CAUSE = r"(.+(?:\n +- .+)*)"
_INACTIVE = re.compile(r"dsh[\w-]*: (?:warning: )?\d+ entr(?:y|ies) did not activate$", re.M)
_INACTIVE_ROW = re.compile(rf"^(\S+?)(?: \(.+?\)|(?=: pending)): {_CAUSE}", re.M)
_REQUIRED_FAILED = re.compile(rf"^  (\S+).*\n    Package: .*\n    {_CAUSE}", re.M)
_REQUIRED_WAITING = re.compile(r"^  (\S+) \(required\) +(\S.*)", re.M)
_FATAL_ROW = re.compile(
    rf"^Error: dsh.* failed to \w+ loader entry (\S+) \((?!cordis:include).+?\): {_CAUSE}", re.M
)
_FATAL = re.compile(
    r"^Error: dsh[\w-]*: (?:.*\(cordis:include\): )?(.+)"
    r"|^dsh[\w-]*: ((?:fatal|startup failed|skipping profile bundle|disabling profile) ?.+)"
    r"|^error: (.*option '--.+|--profile .+)",
    re.M,
)
_UNCAUGHT = re.compile(r"^\w*Error(?: \[\w+\])?: .+(?=\n +at .*(?:/snapshot/|node:))", re.M)
# The preload writes the first, and the core appends the second when it gives up on the start.
_WAIT = re.compile(r"^dsh-trio: (done )?waiting for (mcp-\S+)$", re.M)
_OVERDUE = re.compile(r"^dsh-trio: it (did not answer within .+)\Z", re.M)


def startup_problem(stderr: str) -> str | None:
    if rows := _failed_rows(stderr):
        # Rows that only wait for a failed one are noise beside it.
        causes = [row for row in rows if not row[1].startswith("pending")] or rows
        return "; ".join(
            f"plugin {name!r} did not load: {_shorten(cause)}{_last_words(name, stderr)}"
            for name, cause in causes[:_MAX_CAUSES]
        )
    if fatal := _FATAL.search(stderr):
        return _shorten(next(filter(None, fatal.groups())))
    if "/snapshot/" in stderr and (uncaught := _UNCAUGHT.search(stderr)):
        return _shorten(uncaught[0])
    if (overdue := _OVERDUE.search(stderr)) and (silent := _awaited_rows(stderr)):
        return "; ".join(
            f"the MCP server {row.removeprefix('mcp-')!r} {overdue[1]}{_last_words(row, stderr)}"
            for row in silent[:_MAX_CAUSES]
        )
    return None


def _failed_rows(stderr: str) -> list[tuple[str, str]]:
    if header := _INACTIVE.search(stderr):
        return _INACTIVE_ROW.findall(stderr, header.end()) or [("unknown", header[0])]
    if "dsh: startup failed" in stderr:
        waiting = _REQUIRED_WAITING.findall(stderr)
        return _REQUIRED_FAILED.findall(stderr) or [
            (name, f"it needs the service {services}") for name, services in waiting
        ]
    return _FATAL_ROW.findall(stderr)[:1]


def _awaited_rows(stderr: str) -> list[str]:
    is_done = {row: done for done, row in _WAIT.findall(stderr)}
    return [row for row, done in is_done.items() if not done]


def _last_words(row: str, stderr: str) -> str:
    """The end of what an MCP server wrote, which the preload labels with the name of its row."""
    said = " ".join(re.findall(rf"^\[{re.escape(row)}\] (.*)", stderr, re.M)).split()
    words = " ".join(said)
    if len(words) > _MAX_CAUSE_CHARACTERS:
        words = f"...{words[-_MAX_CAUSE_CHARACTERS:]}"
    return f"; the server wrote: {words}" if words else ""


def _shorten(cause: str) -> str:
    cause = " ".join(cause.split()).removeprefix("Error: ")
    return cause if len(cause) <= _MAX_CAUSE_CHARACTERS else f"{cause[:_MAX_CAUSE_CHARACTERS]}..."
