"""Gets runtimes booting. It imports neither Trio nor the core, which load in the meantime."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._errors import LaunchError
from ..launch import Launch, initialize_params, prepare
from .options import HarnessOptions, Settings
from .orphans import kill_orphans, new_marker

TERMINATE_GRACE = 2.0


class Boot:
    """The files and first processes of one harness or pool. Its methods block."""

    def __init__(self, options: HarnessOptions, size: int | None) -> None:
        self.size = _check_size(size)
        self.settings = Settings(options)
        self.initialize = initialize_params(self.settings.launch)
        # A lazy start must not follow a later chdir.
        self.settings.launch["cwd"] = self.initialize["cwd"]
        self.launch: Launch | None = None
        self.unclaimed: list[tuple[subprocess.Popen[bytes], str]] = []

    def start(self, checkpoint: Callable[[], None] | None = None) -> None:
        if self.settings.lazy or self.settings.connect:
            return
        launch = self.prepare(checkpoint)
        if os.name != "posix":  # Trio can read only pipes of its own making there.
            return
        for _ in range(self.size):
            with spawning(launch) as (arguments, marker):
                self.unclaimed.append((subprocess.Popen(launch.argv, **arguments), marker))

    def prepare(self, checkpoint: Callable[[], None] | None) -> Launch:
        if self.launch is None:
            self.launch = prepare(checkpoint=checkpoint, **self.settings.launch)
        return self.launch

    def close(self) -> None:
        """End the processes that nobody took over, and remove the files."""
        while self.unclaimed:
            process, marker = self.unclaimed.pop()
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=TERMINATE_GRACE)
            with process:
                process.kill()
            kill_orphans(marker, process.pid)
        if self.launch:
            self.launch.close()


@contextmanager
def spawning(launch: Launch) -> Iterator[tuple[dict[str, Any], str]]:
    """Gives the keywords for `Popen`, and the marker that the process's descendants will carry."""
    marker = new_marker()
    arguments: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # In a session of its own, as Ctrl-C must reach us alone for it to be shut down in order.
    arguments |= {"cwd": launch.cwd, "start_new_session": True}
    arguments["env"] = launch.env | {marker: "1", "DSH_TRIO_MARKER": marker}
    try:
        yield arguments, marker
    except OSError as error:
        culprit = error.filename or launch.argv[0]  # It may be the working directory.
        raise LaunchError(f"cannot start the runtime: {error.strerror}: {culprit}") from error


def _check_size(size: int | None) -> int:
    if size is None:
        return min(os.cpu_count() or 1, 8)
    if isinstance(size, bool) or not isinstance(size, int):
        raise TypeError(f"size must be an integer, not {type(size).__name__}")
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    return size
