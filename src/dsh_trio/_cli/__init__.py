"""The ``dsh-trio`` command. Each subcommand is a module here with ``main(args) -> int``."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from dsh_trio._cli._exit import FAILED, INTERRUPTED, MISUSE, PIPE_CLOSED
from dsh_trio._cli._parser import parse_arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. With no `argv`, it owns the process."""
    args = parse_arguments(argv)
    if argv is not None:
        return _run(args)
    from dsh_trio._cli._signals import run_as_process

    return run_as_process(lambda: _run(args))


def _run(args: argparse.Namespace) -> int:
    _prepare_streams()
    atexit.register(gc.freeze)  # Collecting at exit would only add 20 ms.

    from dsh_trio import HarnessError
    from dsh_trio._cli._screen import complain, show_logs_as_text

    show_logs_as_text()
    try:
        exit_code: int = importlib.import_module(f"{__name__}.{args.command}").main(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes both streams once more at exit, and would report that failure too.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return PIPE_CLOSED
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except (HarnessError, OSError, ValueError) as error:
        complain(str(error))
        return MISUSE if isinstance(error, ValueError) else FAILED
    return exit_code


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed by the caller. `print` would fall back on stdout.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Programs read UTF-8 whatever the locale, and a lone surrogate must not cost an answer.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
