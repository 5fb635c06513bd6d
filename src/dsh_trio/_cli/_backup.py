"""A second copy of a batch's files, outside its workspaces, for as long as it runs.

It is one file: a header that holds all but the results, and then one line for each result.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import msgspec

from dsh_trio import HarnessError
from dsh_trio._cli._kept import KeptFile, free_name, lines_of
from dsh_trio._cli._record import is_result
from dsh_trio._cli._screen import counted, note


class _Copy(msgspec.Struct):
    path: bytes
    lines: list[bytes]
    mode: int | None

    @classmethod
    def of(cls, file: KeptFile, *, empty: bool = False) -> _Copy:
        return cls(os.fsencode(file.path), [] if empty else file.lines, file.mode)

    def file(self, more: Iterable[bytes] = ()) -> KeptFile:
        return KeptFile(Path(os.fsdecode(self.path)), [*self.lines, *more], self.mode)


class _Header(msgspec.Struct):
    results: _Copy
    old: _Copy
    tasks: _Copy | None


class Backup:
    def __init__(self, path: Path) -> None:
        self._file = KeptFile(path, [], 0o600)
        self._header: _Header | None = None

    def start(self, results: KeptFile, old: KeptFile, tasks: KeptFile | None) -> None:
        given = None if tasks is None else _Copy.of(tasks)
        header = _Header(_Copy.of(results, empty=True), _Copy.of(old), given)
        self._file.lines = [msgspec.json.encode(header) + b"\n", *results.lines]
        self._file.write()
        self._header = header

    def add(self, line: bytes) -> None:
        if not self._file.append(line):
            self._file.restore()

    def finish(self) -> None:
        """Put back what was lost. The backup stays unless that succeeds."""
        if self._header is not None:
            _put_back(self._header, self._file.lines[1:], self._file.path)


@contextmanager
def open_backup(homes: list[Path], output: str, workspaces: Iterable[str]) -> Iterator[Backup]:
    path = _path_in(_choose_home(homes, workspaces), output)
    with locked(path, output):
        backup = Backup(path)
        try:
            yield backup
        finally:
            backup.finish()


def recover(homes: list[Path], output: str) -> None:
    """If a batch with this output was killed, put back what its agents did away with."""
    for path in (_path_in(home, output) for home in homes):
        if os.path.exists(path):
            with locked(path, output):
                if lines := lines_of(path):
                    _recover_from(path, lines)


@contextmanager
def locked(path: Path, output: str) -> Iterator[None]:
    lock = path.with_name(f".{path.name}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, blocking=False))
        except filelock.Timeout:
            raise HarnessError(f"another batch is writing {output}") from None
        stack.callback(_remove_lock, lock)
        yield


def _remove_lock(lock: Path) -> None:
    """While we hold it: filelock tells another batch that the file it has opened is gone."""
    if os.path.realpath(lock) == str(lock):  # An agent may have made its folder a link.
        with suppress(OSError):
            lock.unlink()


def _choose_home(homes: list[Path], workspaces: Iterable[str]) -> Path:
    """The first that can be written to, preferring those that lie in no workspace."""
    reachable = {os.path.realpath(workspace) for workspace in workspaces}

    def is_in_reach(home: Path) -> bool:
        return any(str(folder) in reachable for folder in _folder_in(home).parents)

    errors = []
    for home in sorted(homes, key=is_in_reach):
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            _folder_in(home).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            errors.append(error)
        else:
            return home
    raise HarnessError(f"cannot back up the results in the home ({errors[0]}); see --home")


def _folder_in(home: Path) -> Path:
    return Path(os.path.realpath(home / "batches"))


def _path_in(home: Path, output: str) -> Path:
    # By the name as given, since an agent may have changed where a link in it leads.
    name = hashlib.sha256(os.fsencode(os.path.abspath(output))).hexdigest()[:32]
    return _folder_in(home) / name


def _recover_from(path: Path, lines: list[bytes]) -> None:
    try:
        header = msgspec.json.decode(lines[0], type=_Header)
    except msgspec.DecodeError:
        raise HarnessError(f"the backup {path} is damaged; move it away to go on") from None
    results = [line for line in lines[1:] if line.endswith(b"\n") and is_result(line)]
    # A batch with another home may have added results since the kill, and retired others.
    found = [line for line in lines_of(header.results.file().path) or () if is_result(line)]
    if set(results) <= {*found, *(lines_of(header.old.file().path) or ())}:
        results = found
    _put_back(header, results, path)


def _put_back(header: _Header, lines: list[bytes], backup: Path) -> None:
    results, old = header.results.file(lines), header.old.file()
    try:
        if results.restore():
            note(f"{results.path} was put back with its {counted(len(lines), 'result')}", "warn")
        results.sync()
        if not set(old.lines) <= set(lines_of(old.path) or ()):
            old.restore()
            note(f"{old.path} was put back", "warn")
        if header.tasks:
            _put_back_tasks(header.tasks.file())
    except OSError as error:
        raise HarnessError(
            f"{error}. The batch's files are safe in {backup}; "
            "fix that and run the same command again"
        ) from None
    backup.unlink(missing_ok=True)


def _put_back_tasks(tasks: KeptFile) -> None:
    """The user may have edited the file on purpose, so one that has content is left as it is."""
    found = {line.strip() for line in lines_of(tasks.path) or ()} | {b""}
    if all(line.strip() in found for line in tasks.lines):
        return
    if found == {b""}:
        tasks.restore()
        note(f"{tasks.path} was put back", "warn")
    else:
        copy = KeptFile(free_name(tasks.path, "old"), tasks.lines, tasks.mode)
        copy.write()
        note(f"{tasks.path} has changed; the tasks that were given are in {copy.path.name}", "warn")
