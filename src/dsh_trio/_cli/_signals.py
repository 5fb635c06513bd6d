"""SIGTERM and SIGHUP take the path of Ctrl-C, and the process then dies of what it was sent."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from dsh_trio._cli._exit import INTERRUPTED

# The clean-up writes to pipes, which nobody may be reading.
CLEAN_UP_SECONDS = 20.0


def run_as_process(command: Callable[[], int]) -> int:
    """The command's exit code, unless a signal stopped it."""
    if sys.platform == "win32":
        return command()
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1:  # `timeout` sends its signal twice.
            return
        signal.signal(signal.SIGALRM, lambda *_: _die_of(number))
        signal.setitimer(signal.ITIMER_REAL, CLEAN_UP_SECONDS)
        if callable(handler := signal.getsignal(signal.SIGINT)):
            handler(signal.SIGINT, frame)  # Trio's waits for a safe moment.

    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As in a script's background job.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Not under `nohup`.
            signal.signal(number, interrupt)
    try:
        if (exit_code := command()) == INTERRUPTED:
            received.append(signal.SIGINT)
    finally:
        if received:
            with suppress(OSError):
                sys.stdout.flush()
            _die_of(received[0])
    return 128 + received[0] if received else exit_code  # A container's first process lives on.


def _die_of(number: int) -> None:
    """A shell goes on with its script after a command that merely exits with 130."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
