"""The part of ``dsh-trio run`` that needs Trio: one run, shown as it happens."""

import argparse
import math

import trio

from dsh_trio import (
    ApprovalAsked,
    ArgumentError,
    EarlyStart,
    Event,
    Harness,
    HarnessError,
    SessionNotFoundError,
)
from dsh_trio._cli._approve import Approver
from dsh_trio._cli._options import UNSANDBOXED, apply_heal_flags, budget
from dsh_trio._cli._outcome import Outcome
from dsh_trio._cli._screen import note
from dsh_trio._cli._view import choose_view
from dsh_trio.sansio import Prompt


def converse(args: argparse.Namespace, early: EarlyStart, prompt: Prompt) -> Outcome:
    """Raises ArgumentError if the flags do not fit the runtime or the session."""

    async def main() -> Outcome:
        async with early.open_harness() as harness:
            return await _run(args, harness, prompt)

    return trio.run(main)


async def _run(args: argparse.Namespace, harness: Harness, prompt: Prompt) -> Outcome:
    apply_heal_flags(args, harness)
    if args.session is not None:
        await _say_whether_stored(harness, args.session)
    approver = Approver()
    # Without a sandbox there is nothing to ask.
    approve = None if args.permission_mode == UNSANDBOXED else approver.approve
    session = harness.session(args.session, cwd=args.cwd, approve=approve, budget=budget(args))
    view, outcome = choose_view(session.id, as_json=args.json), Outcome(session.id)
    approver.make_way = view.end_line

    async def show(event: Event) -> None:
        async with approver.screen:
            view.show(event)
        if isinstance(event, ApprovalAsked):
            approver.announced.release()

    try:
        await outcome.follow(session.stream(prompt), args.timeout or math.inf, show)
    except ArgumentError:
        raise
    except HarnessError as error:
        outcome.failed(error)
    except KeyboardInterrupt:
        outcome.interrupted()
    view.finish(outcome.record())
    return outcome


async def _say_whether_stored(harness: Harness, session_id: str) -> None:
    try:
        await harness.resume(session_id)
    except SessionNotFoundError:
        note(f"no stored session is named {session_id}, so this starts one", "warn")
    else:
        note(f"[continuing] {session_id}, in the workspace that it began in")
