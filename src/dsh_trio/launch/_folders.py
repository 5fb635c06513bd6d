"""Where we keep things on disk."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ._options import StrPath, absolute

Checkpoint = Callable[[], None]
POLL_SECONDS = 0.05
# A scratch folder is unlocked for a moment after it is made, so young ones are never swept.
_SWEEP_AFTER_SECONDS = 60


def default_home() -> Path:
    """The folder for profiles and sessions when neither `home` nor `DSH_HOME` is set."""
    import platformdirs

    return platformdirs.user_data_path("dsh-trio", appauthor=False)


def choose_home(home: StrPath | None, profile: str | None, env: Mapping[str, str]) -> Path:
    """The home that a runtime started with these settings uses."""
    if named := home or env.get("DSH_HOME", "").strip():
        return Path(absolute(named))
    # This profile stores sessions uncompressed, and the runtime refuses a folder that mixes both.
    return default_home() / "sdk-minimal" if profile == "sdk-minimal" else default_home()


def cache_root() -> Path:
    if override := os.environ.get("DSH_TRIO_CACHE"):
        return Path(absolute(override))
    import platformdirs

    return platformdirs.user_cache_path("dsh-trio", appauthor=False)


def private_cache(name: str) -> Path | None:
    """A cache folder that only this user can touch, or None if there can be none."""
    folder = cache_root() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
        return None
    return folder if os.access(folder, os.W_OK) else None


@contextmanager
def locked(path: Path, checkpoint: Checkpoint) -> Iterator[None]:
    """Hold a lock between processes and threads, calling `checkpoint` while waiting for it."""
    import filelock

    lock = filelock.FileLock(path)
    while not lock.is_locked:
        checkpoint()
        with suppress(filelock.Timeout):
            lock.acquire(timeout=POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


class Scratch:
    """A private folder for one launch. If its owner is killed, a later launch removes it."""

    def __init__(self) -> None:
        if parent := private_cache("launches"):
            _sweep(parent)
            self.path = parent / os.urandom(8).hex()
            self.path.mkdir(mode=0o700)
        else:
            import tempfile

            self.path = Path(tempfile.mkdtemp(prefix="dsh-trio-"))
        self.shared_folder = parent or self.path
        """What holds this and the other launches' folders."""
        self._claim = _claim(self.path)

    def write(self, name: str, text: str) -> str:
        path = self.path / name
        path.write_text(text, encoding="utf-8")
        return str(path)

    def folder(self, name: str) -> str:
        (self.path / name).mkdir(exist_ok=True)
        return str(self.path / name)

    def close(self) -> None:
        _remove(self.path)
        if self._claim is not None:
            os.close(self._claim)
            self._claim = None


def _claim(folder: Path) -> int | None:
    """Lock `folder` until the descriptor closes, which the kernel does if we are killed."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _sweep(parent: Path) -> None:
    for folder in parent.iterdir():
        with suppress(OSError):  # another launch swept it first
            old = time.time() - folder.stat().st_mtime > _SWEEP_AFTER_SECONDS
            if old and (claim := _claim(folder)) is not None:
                _remove(folder)
                os.close(claim)


def _remove(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # The agent has left read-only folders, as Go's module cache does.
        for parent, names, _ in os.walk(folder):
            for each in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not each.is_symlink():
                        each.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
