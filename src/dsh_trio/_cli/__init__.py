"""The ``dsh-trio`` command. Each subcommand is a module here with ``main(args) -> int``."""

import importlib
import sys
from collections.abc import Sequence

from dsh_trio._cli._parser import build_parser
from dsh_trio._errors import HarnessError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 0 success, 1 failure, 2 misuse."""
    args = build_parser().parse_args(argv)
    command = importlib.import_module(f"{__name__}.{args.command}")
    try:
        exit_code: int = command.main(args)
    except (HarnessError, OSError) as error:
        return _report(error, exit_code=1)
    except ValueError as error:
        return _report(error, exit_code=2)
    return exit_code


def _report(error: Exception, *, exit_code: int) -> int:
    print(f"dsh-trio: {error}", file=sys.stderr)
    return exit_code
