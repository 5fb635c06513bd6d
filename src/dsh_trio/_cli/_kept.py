"""Files of a batch that lie within reach of its agents."""

import itertools
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsh_trio._cli._screen import note

Stamp = tuple[int, int, int, int]
# An agent may have left a link or a pipe in the file's place.
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class KeptFile:
    """Lines that we hold in memory, and can put back whatever happens to them on disk.

    `path` must be absolute, and lead through no link.
    """

    def __init__(self, path: Path, lines: Iterable[bytes], mode: int | None) -> None:
        self.path = path
        self.lines = list(lines)
        self.mode = mode
        self._as_left = stamp_of(path)

    @classmethod
    def read(cls, path: Path) -> KeptFile:
        """The file as it is now, or an empty one."""
        if (lines := lines_of(path)) is None:
            return cls(path, [], None)
        return cls(path, lines, stat.S_IMODE(path.stat().st_mode))

    def append(self, line: bytes) -> bool:
        """Add a line. If someone else has changed the file, leave it alone and return False."""
        self.lines.append(line)
        if self._as_left is None or stamp_of(self.path) != self._as_left:
            return False
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | _CAREFULLY)
        except OSError:
            return False
        with open(descriptor, "wb", buffering=0) as file:
            if (before := _stamp(os.fstat(descriptor))) != self._as_left:
                return False
            rest, size = memoryview(line), before[1]
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError as error:
                file.truncate(size)  # On a full disk, leave no half line.
                raise OSError(error.errno, error.strerror, str(self.path)) from None
            after = _stamp(os.fstat(descriptor))
        self._as_left = after if after[1] == size + len(line) else None
        return True

    def restore(self) -> bool:
        """Make the file hold our lines, and say whether it did not. What is not ours is kept."""
        found = lines_of(self.path)
        if found == self.lines:
            self._as_left = stamp_of(self.path)
            return False
        _make_folder(self.path.parent)
        if os.path.lexists(self.path) and (found is None or not self._covers(found)):
            _set_aside(self.path)
        self.write()
        return True

    def write(self) -> None:
        """Replace the file with our lines, in one step, so that a kill leaves either version."""
        draft = draft_of(self.path)
        draft.unlink(missing_ok=True)
        try:
            with draft.open("xb") as file:
                if self.mode is not None:
                    draft.chmod(self.mode)
                file.writelines(self.lines)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        self._as_left = stamp_of(self.path)

    def sync(self) -> None:
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def _covers(self, found: list[bytes]) -> bool:
        ours = set(self.lines)
        others = [line for line in found if line not in ours]
        if len(others) == 1:  # It may be one of ours, cut short.
            return any(line.startswith(others[0].rstrip(b"\0")) for line in self.lines)
        return not others


def lines_of(path: Path) -> list[bytes] | None:
    """None unless `path` is a regular file that can be read without following a link."""
    with suppress(OSError):
        if os.path.realpath(path) == str(path) and path.is_file():
            with open(os.open(path, os.O_RDONLY | _CAREFULLY), "rb") as file:
                return file.read().splitlines(keepends=True)
    return None


def stamp_of(path: Path) -> Stamp | None:
    """It changes whenever the file does."""
    try:
        return _stamp(path.lstat())
    except OSError:
        return None


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def free_name(path: Path, suffix: str) -> Path:
    endings = itertools.chain([suffix], (f"{suffix}-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.name}.{ending}") for ending in endings)
    return next(name for name in names if not os.path.lexists(name))


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _make_folder(folder: Path) -> None:
    for part in (*reversed(folder.parents), folder):
        # Following a link would let an agent make us write outside its sandbox.
        if part.is_symlink() or (part.exists() and not part.is_dir()):
            _set_aside(part)
        if not part.exists():
            part.mkdir()


def _set_aside(path: Path) -> None:
    aside = path.rename(free_name(path, "found"))
    note(f"something else was in the place of {path}; it is now {aside.name}", "warn")
