"""Add the plugin to a profile, or take it out, leaving all else in the profile as it was."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._errors import HarnessError, LaunchError
from .._heal_file import PACKAGE
from ..launch import Launch, check_options, choose_home, prepare
from ._bundle import bundle_files

_LOCK_WAIT_SECONDS = 5


class Profile:
    """One profile of a runtime home, which need not exist yet."""

    def __init__(self, name: str, home: str | None = None) -> None:
        check_options({"profile": name, "home": home})
        self.name = name
        self.home = choose_home(home, name, os.environ)
        self.folder = self.home / "profiles" / name
        self._manifest = self.folder / "package.json"
        self._bundle = self.folder / "node_modules" / PACKAGE

    def add_plugin(self, runtime_bin: str | None = None) -> bool:
        """Install or update the plugin, and return whether anything changed.

        A runtime is needed only to create a profile that is not there yet.
        """
        if not self._manifest.exists():
            with prepare(
                home=self.home, profile=self.name, runtime_bin=runtime_bin, bridge=False
            ) as launch:
                load_profile(launch)
        _, bundles = self._read_manifest()
        self._bundle.mkdir(parents=True, exist_ok=True)
        files = bundle_files()
        written = [_write(self._bundle / name, data) for name, data in files.items()]
        for module in self._bundle.glob("*.mjs"):
            if module.name not in files:  # An earlier version's.
                module.unlink()
        # Listed last, so that a runtime never looks for files that are not there yet.
        if PACKAGE not in bundles:
            self._set_listed(True)
        return any(written) or PACKAGE not in bundles

    def remove_plugin(self) -> bool:
        """Remove the plugin but not its saved rules, and return whether it was there."""
        listed = self._manifest.exists() and PACKAGE in self._read_manifest()[1]
        if listed:
            self._set_listed(False)
        copied = self._bundle.exists()
        if copied:
            shutil.rmtree(self._bundle)
        return listed or copied

    def _read_manifest(self) -> tuple[dict[str, Any], list[Any]]:
        """The manifest, and the list of bundles inside it."""
        try:
            manifest = json.loads(self._manifest.read_bytes())
        except ValueError as error:
            raise HarnessError(f"{self._manifest} is not valid JSON: {error}") from None
        match manifest:
            case {"dsh": {"profile": {"bundles": list(bundles)}}}:
                return manifest, bundles
        raise HarnessError(f"{self._manifest} has no list at dsh.profile.bundles")

    def _set_listed(self, listed: bool) -> None:
        with _runtime_lock(self._manifest):
            manifest, bundles = self._read_manifest()
            bundles[:] = [name for name in bundles if name != PACKAGE] + [PACKAGE] * listed
            text = json.dumps(manifest, indent=2, ensure_ascii=False)  # the runtime's own layout
            _write(self._manifest, f"{text}\n".encode())


def load_profile(launch: Launch) -> None:
    """Have the runtime read its profile without booting. It creates a stock one that is absent."""
    dump = subprocess.run(
        [*launch.argv, "--dump-config"],
        env=launch.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if dump.returncode:
        stderr = launch.redact(dump.stderr)
        cause = launch.startup_problem(stderr) or f"exit code {dump.returncode}"
        raise LaunchError(f"the runtime cannot load the profile: {cause}", stderr)


def _write(path: Path, data: bytes) -> bool:
    """Replace a file's content atomically, keeping its mode and any link to it."""
    path = path.resolve()
    exists = path.exists()
    if exists and path.read_bytes() == data:
        return False
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with partial.open("xb") as file:
            if exists:
                shutil.copymode(path, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return True


@contextmanager
def _runtime_lock(path: Path) -> Iterator[None]:
    """Hold the lock that the runtime takes to edit `path`: a file beside it with the owner's id."""
    lock = path.with_name(f"{path.name}.lock")
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            with lock.open("x") as file:
                file.write(f"{os.getpid()}\n")
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise HarnessError(
                    f"another program is changing {path}; if none is, delete {lock}"
                ) from None
            time.sleep(0.02)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)
