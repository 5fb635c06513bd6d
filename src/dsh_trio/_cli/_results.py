"""The results file of a batch, which is also its only record of progress."""

from __future__ import annotations

import io
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec

from dsh_trio._cli._outcome import Status
from dsh_trio._cli._screen import counted, json_line, note
from dsh_trio._cli._tasks import Task, TasksFile, fingerprint
from dsh_trio._errors import HarnessError
from dsh_trio.sansio._events import Usage

_LINE_START = b'{"id": '


class _Result(msgspec.Struct):
    id: str | int
    status: Status
    prompt: Any
    usage: dict[str, int]
    workspace: str | None = None
    meta: Any = None


@contextmanager
def open_results(path: str, tasks: TasksFile, *, retry_failed: bool) -> Iterator[Results]:
    """Lock the file and read it. Nothing in it changes until `start`."""
    real = Path(os.path.realpath(path))
    if path == "-" or (os.path.exists(path) and not real.is_file()) or not real.parent.is_dir():
        raise ValueError(f"the output must be a regular file in an existing folder, not {path}")
    for ours in (real, _old(real), _draft(real)):
        if ours.exists() and os.path.samefile(ours, tasks.path):
            raise ValueError(f"the output would overwrite the tasks file {tasks.path}")
    lock = filelock.FileLock(real.with_name(f".{real.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise HarnessError(f"another batch is writing {path}") from None
    try:
        results = Results(real, tasks, retry_failed)
        try:
            yield results
        finally:
            results.close()
    finally:
        lock.release()


class Results:
    def __init__(self, path: Path, tasks: TasksFile, retry_failed: bool) -> None:
        self.statuses: dict[str, Status] = {}
        """Of the tasks that have their result."""
        self.usage = Usage()
        """Of those results."""
        self._path = path
        self._file: io.FileIO | None = None
        self._outdated: set[int] = set()
        self._torn: int | None = None
        self._unterminated = False
        self._findings: Counter[str] = Counter()
        if path.exists():
            self._read(tasks, retry_failed)

    def start(self) -> None:
        """Leave at most one whole line for each task, and open the file for more."""
        if self._outdated or self._torn or self._unterminated:
            self._rewrite()
        for finding, count in self._findings.items():
            note(f"{counted(count, 'earlier result')} {finding}", "warn")
        self._file = self._path.open("ab", buffering=0)

    def add(self, task: Task, record: dict[str, Any]) -> None:
        assert self._file is not None
        asked = {"prompt": task.prompt, "workspace": task.workspace, "meta": task.meta}
        given = {name: value for name, value in asked.items() if value is not None}
        line = memoryview(json_line({"id": task.id, **record, **given}).encode())
        end = self._file.tell()
        try:
            while line:
                line = line[self._file.write(line) :]
        except BaseException:
            self._file.truncate(end)  # On a full disk, no later line may follow half of this one.
            self._file.seek(end)
            raise
        self._credit(str(task.id), record["status"], Usage(**record["usage"]))

    def close(self) -> None:
        if self._file is not None:
            with self._file:
                os.fsync(self._file.fileno())

    def _credit(self, key: str, status: Status, usage: Usage) -> None:
        self.statuses[key] = status
        self.usage += usage

    def _read(self, tasks: TasksFile, retry_failed: bool) -> None:
        moved = f"moved to {_old(self._path).name}"
        for number, line in self._lines():
            self._unterminated = not line.endswith(b"\n")
            if not line.strip():
                continue
            try:
                result = msgspec.convert(json.loads(line), _Result)
                mark = fingerprint(result.prompt, result.workspace, result.meta)
                usage = Usage(**result.usage)
            except (TypeError, ValueError, RecursionError) as error:
                if self._unterminated and _is_torn(line, error):
                    self._torn = number
                    return
                raise ValueError(
                    f"{self._path}, line {number} is not a batch result ({error}); "
                    "remove that line or choose another output"
                ) from None
            key = str(result.id)
            if key not in tasks.tasks:
                self._findings["kept, for tasks that are no longer in the tasks file"] += 1
                continue
            if mark != tasks.fingerprints[key]:
                why = "as the task has changed"
            elif key in self.statuses:
                why = "as the task has one already"
            elif retry_failed and result.status != "ok":
                why = "to be retried"
            else:
                self._credit(key, result.status, usage)
                continue
            self._outdated.add(number)
            self._findings[f"{moved}, {why}"] += 1

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                yield number, line.removeprefix(b"\xef\xbb\xbf")

    def _rewrite(self) -> None:
        """A kill at any point loses nothing: lines are copied out before the atomic swap."""
        if self._outdated:
            self._copy(_old(self._path), "ab", outdated=True)
        self._copy(_draft(self._path), "wb", outdated=False)
        _draft(self._path).replace(self._path)

    def _copy(self, target: Path, mode: str, *, outdated: bool) -> None:
        with target.open(mode) as file:
            shutil.copymode(self._path, target)
            for number, line in self._lines():
                if number != self._torn and (number in self._outdated) == outdated:
                    file.write(line.removesuffix(b"\n") + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _is_torn(line: bytes, error: Exception) -> bool:
    """Whether this is the start of one of our lines. A power cut can leave zeros after it."""
    is_ours = _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)])
    return is_ours and isinstance(error, json.JSONDecodeError | UnicodeDecodeError)


def _old(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")
