"""``dsh-trio run``. It imports Trio and the core only once the runtime is booting."""

from __future__ import annotations

import argparse
import os
import shlex
import stat
import sys
from typing import TYPE_CHECKING

from dsh_trio import ArgumentError, start_early
from dsh_trio._cli import _exit
from dsh_trio._cli._options import agent_options, in_terms_of_flags, missing_key
from dsh_trio._cli._screen import complain, note

if TYPE_CHECKING:
    from dsh_trio._cli._outcome import Outcome
    from dsh_trio.sansio import Prompt

_MAX_STDIN_BYTES = 256 << 20
_EXIT_CODES = {
    "ok": _exit.OK,
    "truncated": _exit.TRUNCATED,
    "failed": _exit.FAILED,
    "timeout": _exit.TIMED_OUT,
    "interrupted": _exit.INTERRUPTED,
}
_FLAGS_OF_ONE_RUN = ("command", "prompt", "session", "image", "json", "timeout")


def main(args: argparse.Namespace) -> int:
    prompt = _prompt(args)
    options = agent_options(args, images=bool(args.image))
    if args.prompt and "-" not in args.prompt and _stdin_has_data():
        note("stdin is not part of the prompt; add '-' as an argument to include it", "warn")
    try:
        with start_early(**options) as early:
            from dsh_trio._cli._converse import converse

            outcome = converse(args, early, prompt)
    except ArgumentError as error:
        raise in_terms_of_flags(args, error) from None
    if outcome.code == "MISSING_CREDENTIAL" and not args.provider:
        raise ValueError(missing_key(args))
    if not args.json or outcome.code:
        _report(args, outcome)
    return _EXIT_CODES[outcome.status]


def _prompt(args: argparse.Namespace) -> Prompt:
    words: list[str] = args.prompt
    if not words and sys.stdin.isatty():
        raise ValueError("give a prompt as an argument, or pipe one in")
    parts = [" ".join(word for word in words if word != "-")]
    if not words or "-" in words:
        parts.insert(0 if words[:1] == ["-"] else 1, _read_stdin())
    text = "\n\n".join(filter(None, parts))
    if not text.strip() and not args.image:
        raise ValueError("the prompt is empty")
    if not args.image:
        return text
    from dsh_trio import image

    return [text, *map(image, args.image)]


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    if len(data) > _MAX_STDIN_BYTES:
        raise ValueError(f"stdin is larger than the limit of {_MAX_STDIN_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"stdin is not UTF-8 text: {error.reason} at byte {error.start}") from None
    if not text.strip():  # As when the command before the pipe failed.
        raise ValueError("stdin is empty")
    return text


def _stdin_has_data() -> bool:
    if sys.platform == "win32":
        return False
    import fcntl
    import termios

    mode = os.fstat(0).st_mode
    is_redirected = stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
    return is_redirected and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))


def _report(args: argparse.Namespace, outcome: Outcome) -> None:
    from dsh_trio._cli._outcome import describe_usage

    if outcome.code:
        complain(f"{outcome.code}: {outcome.message}")
    if outcome.status == "ok":
        session = shlex.quote(str(outcome.session_id))
        note(f"[done] {describe_usage(outcome.usage)}; --session {session}")
    elif outcome.started:
        note(f"To continue: {_continuation(args, outcome)}", "plain")


def _continuation(args: argparse.Namespace, outcome: Outcome) -> str:
    """The same flags, or the next prompt would go to another home or another gateway."""
    words = ["dsh-trio", "run"]
    given = {name: value for name, value in vars(args).items() if name not in _FLAGS_OF_ONE_RUN}
    if outcome.helpful_trust and not args.heal_rules:
        given["heal_trust"] = outcome.helpful_trust
    for name, value in (given | {"session": outcome.session_id}).items():
        flag = "--" + name.replace("_", "-")
        for each in filter(None, value if isinstance(value, list) else [value]):
            words.append(flag if each is True else f"{flag}={each}")
    return shlex.join([*words, "Go on."])
