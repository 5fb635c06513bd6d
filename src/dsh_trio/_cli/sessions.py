"""``dsh-trio sessions list`` and ``dsh-trio sessions show``."""

from __future__ import annotations

import argparse

import msgspec
import trio

from dsh_trio import (
    AssistantMessage,
    Event,
    Harness,
    JsonRpcError,
    TurnEnded,
    UserMessage,
    open_harness,
)
from dsh_trio._cli._exit import OK
from dsh_trio._cli._options import hide_sandbox_warning, launch_options
from dsh_trio._cli._screen import json_line, local_time, note, one_line, say
from dsh_trio._cli._view import describe, event_record


def main(args: argparse.Namespace) -> int:
    hide_sandbox_warning()
    trio.run(_run, args)
    return OK


async def _run(args: argparse.Namespace) -> None:
    async with open_harness(**launch_options(args)) as harness:
        await (_list if args.action == "list" else _show)(args, harness)


async def _list(args: argparse.Namespace, harness: Harness) -> None:
    found = await harness.sessions(subagents=args.subagents)
    shown = found[: args.limit]
    width = max((len(info.id) for info in shown), default=0)
    for info in shown:
        prompt = await _first_prompt(harness, info.id)
        if args.json:
            print(json_line({**msgspec.structs.asdict(info), "prompt": prompt}), end="")
        else:
            gist = "(unreadable)" if prompt is None else one_line(prompt, 50)
            workspace = one_line(info.cwd or "", 1000)
            say(f"{info.id:{width}}  {local_time(info.created_at)}  {workspace}  {gist}")
    if not found:
        note("No sessions are stored.")
    elif len(found) > len(shown):
        note(f"These are the newest {len(shown)} of {len(found):,}; --limit shows more.")


async def _first_prompt(harness: Harness, session_id: str) -> str | None:
    try:
        history = await harness.session(session_id).history()
    except JsonRpcError:  # One damaged log must not hide the other sessions.
        return None
    return next((event.text for event in history if isinstance(event, UserMessage)), "")


async def _show(args: argparse.Namespace, harness: Harness) -> None:
    for event in await harness.session(args.id).history():
        if args.json:
            print(json_line(event_record(event)), end="")
        else:
            _print(event)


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
