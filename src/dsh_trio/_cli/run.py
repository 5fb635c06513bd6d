"""``dsh-trio run``. It imports the core only once the runtime is booting."""

from __future__ import annotations

import argparse
import math
import os
import shlex
import stat
import sys
from typing import TYPE_CHECKING

import trio

from dsh_trio import HarnessError, SessionNotFoundError, open_harness
from dsh_trio._cli import _exit
from dsh_trio._cli._approve import Approver
from dsh_trio._cli._options import UNSANDBOXED, agent_options, apply_heal_flags, missing_key
from dsh_trio._cli._screen import complain, note
from dsh_trio.launch import DEFAULT_PROVIDER, LaunchOptions

if TYPE_CHECKING:
    from dsh_trio import Harness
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
    outcome = trio.run(_run, args, options, prompt)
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


async def _run(args: argparse.Namespace, options: LaunchOptions, prompt: Prompt) -> Outcome:
    approver = Approver()
    # Without a sandbox there is nothing to ask.
    approve = None if args.permission_mode == UNSANDBOXED else approver.approve
    async with open_harness(**options, approve=approve) as harness:
        apply_heal_flags(args, harness)
        if args.prompt and "-" not in args.prompt and _stdin_has_data():
            note("stdin is not part of the prompt; add '-' as an argument to include it", "warn")
        return await _converse(args, harness, approver, prompt)


async def _converse(
    args: argparse.Namespace, harness: Harness, approver: Approver, prompt: Prompt
) -> Outcome:
    from dsh_trio._cli._outcome import Outcome
    from dsh_trio._cli._view import choose_view

    if args.session is not None:
        await _check_session(args, harness)
    session = harness.session(args.session, cwd=args.cwd)
    view, outcome = choose_view(session.id, as_json=args.json), Outcome(session.id)
    approver.make_way = view.end_line
    try:
        with trio.move_on_after(args.timeout or math.inf) as limit:
            async with session.stream(prompt) as run:
                async for event in run:
                    outcome.count(event)
                    async with approver.screen:
                        view.show(event)
                    if event.type == "approval/asked":
                        approver.announced.release()
                outcome.answered(await run.wait())
        if limit.cancelled_caught and outcome.response is None:
            outcome.timed_out(args.timeout)
    except HarnessError as error:
        outcome.failed(error)
    except KeyboardInterrupt:
        outcome.interrupted()
    view.finish(outcome.record())
    return outcome


async def _check_session(args: argparse.Namespace, harness: Harness) -> None:
    from dsh_trio._cli._losses import route_of

    try:
        history = await harness.session(args.session).history()
    except SessionNotFoundError:
        note(f"no stored session is named {args.session}, so this starts one", "warn")
        return
    provider, _ = next(filter(None, map(route_of, reversed(history))), (DEFAULT_PROVIDER, ""))
    if provider != DEFAULT_PROVIDER and not (args.provider or args.api):
        raise ValueError(
            f"session {args.session} last used the provider {provider!r}. Give that gateway's "
            f"flags again, or --provider {DEFAULT_PROVIDER} to send its history there"
        )
    note(f"[continuing] {args.session}, in the workspace that it began in")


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
