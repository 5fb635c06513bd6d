"""The tasks file of a batch."""

import hashlib
import json
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from dsh_trio._cli._kept import KeptFile
from dsh_trio._cli._parser import PERMISSION_MODES
from dsh_trio._cli._task_options import NAMES, checked_options
from dsh_trio.sansio import content_blocks

_MAX_PROBLEMS = 10
_MAX_LINE_CHARACTERS = 256 << 20
_EXACT_FLOATS = 2**53


class Task(msgspec.Struct):
    prompt: str | list[Any]
    id: str | int | None = None
    workspace: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None
    meta: Any = None
    options: dict[str, Any] = {}
    """Its agent options, which the file spells as keys of their own."""


_KEYS = ("prompt", "id", "workspace", "timeout", "meta", *NAMES)


def fingerprint(
    prompt: object, workspace: str | None, meta: object, options: dict[str, Any]
) -> str:
    """What makes a task the same task. Its place in the file, timeout and budget do not."""
    work = [prompt, workspace, meta]
    # Left out when empty, because stored results hold ids that were made from this.
    if shaping := {name: value for name, value in options.items() if name != "budget"}:
        work.append(shaping)
    return hashlib.sha256(json.dumps(work, sort_keys=True, allow_nan=False).encode()).hexdigest()


class TasksFile:
    """Raises ValueError, with line numbers, unless every line is good."""

    def __init__(self, path: str, cwd: str | None = None) -> None:
        self.path = path
        self.shared_workspace = os.path.abspath(os.path.expanduser(cwd or os.curdir))
        """Of the tasks that name none."""
        self.tasks: dict[str, Task] = {}
        """By id as text, so that 7 and "7" are one id."""
        self.fingerprints: dict[str, str] = {}
        self._lines: dict[str, int] = {}
        self._repeats: Counter[str] = Counter()
        self._problems: list[str] = []
        # A pipe, such as /dev/stdin, has no folder of its own.
        is_file = os.path.isfile(path) and not path.startswith("/dev/")
        self.folder = os.path.dirname(os.path.abspath(path)) if is_file else os.getcwd()
        try:
            self._read()
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        self._raise_problems()
        if not self.tasks:
            raise ValueError(f"{path} has no tasks")
        self.file = KeptFile.read(Path(os.path.realpath(path))) if is_file else None

    def workspace_of(self, task: Task) -> str | None:
        if task.workspace is None:
            return None
        return os.path.abspath(os.path.join(self.folder, os.path.expanduser(task.workspace)))

    def workspaces(self) -> set[str]:
        return {self.workspace_of(task) or self.shared_workspace for task in self.tasks.values()}

    def check_workspaces(self, keys: list[str]) -> None:
        """Only for the tasks still to run: a finished one's folder may be gone."""
        for key in keys:
            if (folder := self.workspace_of(self.tasks[key])) and not os.path.isdir(folder):
                self._refuse(self._lines[key], f"the workspace is not a directory: {folder}")
        self._raise_problems()

    def check_modes(self, widest: str) -> None:
        """Agents can often edit the tasks file, so it must not be a way out of the sandbox."""
        for key, task in self.tasks.items():
            mode = task.options.get("permission_mode", widest)
            if PERMISSION_MODES.index(mode) > PERMISSION_MODES.index(widest):
                why = f"a task may only narrow the mode {widest}; give --permission-mode {mode}"
                self._refuse(self._lines[key], why)
        self._raise_problems()

    def _read(self) -> None:
        with open(self.path, encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == _MAX_LINE_CHARACTERS:
                    self._refuse(number, f"it is longer than {_MAX_LINE_CHARACTERS >> 20} MiB")
                    return
                # Files that were joined with `cat` have a BOM at each seam.
                if line := line.rstrip().lstrip("\ufeff"):
                    try:
                        self._add(_parse(line), number)
                    except (TypeError, ValueError, RecursionError) as error:
                        self._refuse(number, str(error))

    def _add(self, task: Task, number: int) -> None:
        mark = fingerprint(task.prompt, task.workspace, task.meta, task.options)
        if task.id is None:
            # From the content, not the line number, so that it survives edits to other lines.
            self._repeats[mark] += 1
            task.id = f"{mark[:16]}-{self._repeats[mark]}"
        key = str(task.id)
        if key in self.tasks:
            raise ValueError(f"the id {task.id!r} is already used on line {self._lines[key]}")
        self.tasks[key], self.fingerprints[key], self._lines[key] = task, mark, number

    def _refuse(self, number: int, why: str) -> None:
        self._problems.append(f"{self.path}, line {number}: {why}")
        if len(self._problems) == _MAX_PROBLEMS:
            self._problems.append("(later lines were not checked)")
            self._raise_problems()

    def _raise_problems(self) -> None:
        if self._problems:
            raise ValueError("\n".join(self._problems)) from None


def _parse(line: str) -> Task:
    try:
        line.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8 text; save the file as UTF-8") from None
    try:
        fields = json.loads(line, object_pairs_hook=_unique_keys, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"each line must be one JSON object: {cause}") from None
    if not isinstance(fields, dict):
        raise ValueError('each line must be one JSON object, such as {"prompt": "Say hi."}')
    # A misspelt "workspace" would otherwise let the agent loose in the wrong folder.
    if unknown := [key for key in fields if key not in _KEYS]:
        known = ", ".join(_KEYS)
        raise ValueError(f"unknown key {unknown[0][:80]!r} (expected {known}); extras go in meta")
    if isinstance(fields.get("id"), float):
        fields["id"] = _whole_id(fields["id"])
    task = msgspec.convert(fields, Task)
    task.options = checked_options(fields)
    if isinstance(task.id, str) and not task.id.strip():
        raise ValueError("the id is empty")
    content_blocks(task.prompt)
    return task


def _whole_id(number: float) -> int:
    """pandas writes 7 as 7.0 if some rows have no id. A huge one has lost digits on the way."""
    if not (number.is_integer() and abs(number) < _EXACT_FLOATS):
        raise ValueError(f"the id {number} is not an exact integer; write it as a string")
    return int(number)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated")
    return fields


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON; write null for a missing value")
