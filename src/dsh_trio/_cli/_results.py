"""The results file of a batch, which is also its record of progress."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsh_trio import Usage
from dsh_trio._cli._backup import Backup, locked, open_backup
from dsh_trio._cli._kept import KeptFile, Stamp, draft_of, stamp_of
from dsh_trio._cli._outcome import Status
from dsh_trio._cli._record import BOM, Agent, difference, format_result, is_torn, parse_result
from dsh_trio._cli._screen import counted, note
from dsh_trio._cli._tasks import Task, TasksFile, fingerprint


@contextmanager
def open_results(
    path: str, tasks: TasksFile, agents: Mapping[str, Agent], homes: list[Path]
) -> Iterator[Results]:
    """Lock the file. However the block ends, the file then holds every result."""
    named = Path(path).absolute()  # An agent may remove the current directory.
    real = Path(os.path.realpath(named))
    if path == "-" or (os.path.exists(path) and not real.is_file()) or not real.parent.is_dir():
        raise ValueError(f"the output must be a regular file in an existing folder, not {path}")
    for ours in (real, _old(real), draft_of(real)):
        if ours.exists() and os.path.samefile(ours, tasks.path):
            raise ValueError(f"the output would overwrite the tasks file {tasks.path}")
    for ours in (real, _old(real)):
        if ours.exists() and not os.access(ours, os.R_OK | os.W_OK):
            raise ValueError(f"cannot read and write {ours}")
    # Agents can delete the first lock, and a batch with another home does not see the second.
    with locked(real, path), open_backup(homes, path, tasks.workspaces()) as backup:
        yield Results(real, tasks, agents, backup)
    if os.path.realpath(named) != str(real):
        note(f"the link {path} has changed; the results are in {real}", "warn")


class Results:
    """Call `read`, then `start`, then `add` for each result. Nothing changes until `start`."""

    def __init__(
        self, path: Path, tasks: TasksFile, agents: Mapping[str, Agent], backup: Backup
    ) -> None:
        self.statuses: dict[str, Status] = {}
        """Of the tasks that have their result."""
        self.usage = Usage()
        """Of those results."""
        self._tasks = tasks
        self._agents = agents
        self._backup = backup
        self._file = KeptFile.read(path)
        self._current: list[bytes] = []
        self._outdated: list[bytes] = []
        self._findings: Counter[str] = Counter()
        self._suspects: set[str] | None = None
        """The tasks that may still be at work on the file, if something else has changed it."""
        self._as_found: Stamp | None = None

    def read(self, *, retry_failed: bool = False, allow_mixed: bool = False) -> None:
        path = self._file.path
        for number, line in enumerate(self._file.lines, 1):
            if not line.removeprefix(BOM).strip():
                continue
            try:
                result = parse_result(line)
                mark = fingerprint(result.prompt, result.workspace, result.meta, result.options)
                usage = Usage(**result.usage)
            except (TypeError, ValueError, RecursionError) as error:
                if is_torn(line):
                    return
                raise ValueError(
                    f"{path}, line {number} is not a batch result ({error}); "
                    "remove that line or choose another output"
                ) from None
            key, line = str(result.id), line.removeprefix(BOM).rstrip(b"\r\n") + b"\n"
            if key not in self._tasks.tasks:
                self._findings["kept, for tasks that are no longer in the tasks file"] += 1
                self._current.append(line)
            elif mark != self._tasks.fingerprints[key]:
                self._retire(line, "as the task has changed")
            elif key in self.statuses:
                self._retire(line, "as the task has one already")
            elif retry_failed and result.status != "ok":
                self._retire(line, "to be retried")
            else:
                self._check_agent(result.agent, key, number, allow_mixed)
                self._credit(key, result.status, usage)
                self._current.append(line)

    def start(self) -> None:
        """Leave at most one whole line for each task, and make the backup."""
        old = KeptFile.read(_old(self._file.path))
        if self._outdated:  # First, so that a kill between the two writes loses nothing.
            old.lines = [line.removesuffix(b"\n") + b"\n" for line in old.lines] + self._outdated
            old.mode = self._file.mode
            if old.path.is_symlink():
                old.restore()
            else:
                old.write()
        if self._current != self._file.lines or not self._file.path.exists():
            self._file.lines = self._current
            self._file.write()
        for finding, count in self._findings.items():
            note(f"{counted(count, 'earlier result')} {finding}", "warn")
        self._backup.start(self._file, old, self._tasks.file)

    def add(self, task: Task, outcome: dict[str, Any], running: Set[str] = frozenset()) -> None:
        """`running` has the keys of the other tasks that are under way."""
        key = str(task.id)
        line = format_result(task, outcome, self._agents[key])
        self._credit(key, outcome["status"], Usage(**outcome["usage"]))
        try:
            self._backup.add(line)
        finally:  # Each copy gets the line, even if the other's disk is full.
            is_written = self._file.append(line)
        if not is_written:
            self._restore_when_safe(running)

    def _restore_when_safe(self, running: Set[str]) -> None:
        """Putting the file back between a `git stash -u` and its `pop` would make the pop fail."""
        if self._suspects is None:
            note(f"something else changed {self._file.path}; no result is lost", "warn")
        if self._suspects is None or stamp_of(self._file.path) != self._as_found:
            self._suspects, self._as_found = set(running), stamp_of(self._file.path)
        if self._suspects.isdisjoint(running):
            self._file.restore()
            self._suspects = None

    def _check_agent(self, earlier: Agent | None, key: str, number: int, allow_mixed: bool) -> None:
        if earlier is None:
            self._findings["kept, with no record of the model or options used"] += 1
        elif change := difference(earlier, self._agents[key]):
            if not allow_mixed:
                raise ValueError(
                    f"{self._file.path}, line {number} was produced with other options: {change}. "
                    "Choose another output, or add --allow-mixed to keep such results as done"
                )
            self._findings["kept, although produced with other options"] += 1

    def _retire(self, line: bytes, why: str) -> None:
        self._outdated.append(line)
        self._findings[f"moved to {_old(self._file.path).name}, {why}"] += 1

    def _credit(self, key: str, status: Status, usage: Usage) -> None:
        self.statuses[key] = status
        self.usage += usage


def _old(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")
