"""What ``dsh-trio sessions`` does to stored sessions."""

import argparse

import msgspec

from dsh_trio import (
    AssistantMessage,
    EarlyStart,
    Event,
    Harness,
    JsonRpcError,
    TurnEnded,
    UserMessage,
)
from dsh_trio._cli._exit import FAILED, OK
from dsh_trio._cli._screen import complain, counted, json_line, local_time, note, one_line, say
from dsh_trio._cli._view import describe, event_record


async def act(args: argparse.Namespace, early: EarlyStart) -> int:
    action = {"list": _list, "show": _show, "fork": _fork, "delete": _delete}[args.action]
    async with early.open_harness() as harness:
        return await action(args, harness)


async def _list(args: argparse.Namespace, harness: Harness) -> int:
    found = await harness.sessions(subagents=args.subagents)
    shown = found[: args.limit]
    width = max((len(info.id) for info in shown), default=0)
    for info in shown:
        if args.json:
            prompt = await _first_prompt(harness, info.id)
            print(json_line({**msgspec.structs.asdict(info), "prompt": prompt}), end="")
        else:
            title = info.title or await _first_prompt(harness, info.id)
            gist = "(unreadable)" if title is None else one_line(title, 80)
            workspace = one_line(info.cwd or "", 1000)
            say(f"{info.id:{width}}  {local_time(info.created_at)}  {workspace}  {gist}")
    if not found:
        note("No sessions are stored.")
    elif len(found) > len(shown):
        note(f"These are the newest {len(shown)} of {len(found):,}; --limit shows more.")
    return OK


async def _first_prompt(harness: Harness, session_id: str) -> str | None:
    try:
        history = await harness.session(session_id).history()
    except JsonRpcError:  # One damaged log must not hide the other sessions.
        return None
    return next((event.text for event in history if isinstance(event, UserMessage)), "")


async def _show(args: argparse.Namespace, harness: Harness) -> int:
    for event in await harness.session(args.id).history():
        if args.json:
            print(json_line(event_record(event)), end="")
        else:
            _print(event)
    return OK


async def _fork(args: argparse.Namespace, harness: Harness) -> int:
    origin, before = harness.session(args.id), None
    if args.before:
        history = await origin.history()
        prompts = [e for e in history if isinstance(e, UserMessage) and e.source == "user"]
        if args.before > len(prompts):
            raise ValueError(f"--before: {args.id} has only {counted(len(prompts), 'prompt')}")
        before = prompts[args.before - 1].seq
    fork = await origin.fork(before, args.new_id)
    say(fork.id)
    note(f"It shares the workspace of {args.id}; no file was copied.")
    return OK


async def _delete(args: argparse.Namespace, harness: Harness) -> int:
    exit_code = OK
    # The handles come first, so that a malformed id stops the command before anything is deleted.
    for session in [harness.session(id) for id in dict.fromkeys(args.ids)]:
        try:
            await session.delete()
        except JsonRpcError as error:
            complain(f"cannot delete {session.id}: {error}")
            exit_code = FAILED
        else:
            note(f"[deleted] {session.id}")
    return exit_code


def _print(event: Event) -> None:
    match event:
        case UserMessage(source="user", text=text):
            say("\n".join(f"> {line}" for line in text.rstrip().split("\n")), "bold")
        case AssistantMessage(text=text) if text:
            say(text)
        case TurnEnded(reason=reason) if reason != "completed":
            cause = f" {event.code}: {event.message}" if event.code else ""
            say(f"[turn ended: {reason}]{cause}", "warn")
        case _ if described := describe(event):
            say(*described)
