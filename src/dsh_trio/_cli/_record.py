"""One line of a results file, and what it says about the agent that produced it."""

import argparse
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from dsh_trio._cli._options import builtin_tools, named_provider, permission_mode
from dsh_trio._cli._outcome import Status
from dsh_trio._cli._screen import json_line, one_line
from dsh_trio._cli._tasks import Task, TasksFile
from dsh_trio.launch import DEFAULT_MODEL, DEFAULT_PROVIDER, LaunchOptions

Agent = dict[str, Any]
"""The options that shape an answer, as JSON data. One that is unset is left out."""

BOM = b"\xef\xbb\xbf"
_LINE_START = b'{"id": '
# Not the gateway's address, the heal rules or the budget: changing those is how a batch goes on.
_SHAPING = ("reasoning_effort", "max_tokens", "system_prompt", "instructions", "profile")
_DEFAULTS = {
    "permission_mode": "workspace-write",
    "instructions": "workspace",
    "profile": "sdk",
    "cwd": os.curdir,
}


class Result(msgspec.Struct):
    id: str | int
    status: Status
    prompt: Any
    usage: dict[str, int]
    workspace: str | None = None
    meta: Any = None
    options: dict[str, Any] = {}
    agent: Agent | None = None
    """None in results written by 0.1.0."""


def format_result(task: Task, outcome: dict[str, Any], agent: Agent) -> bytes:
    asked = {"prompt": task.prompt, "workspace": task.workspace, "meta": task.meta}
    asked["options"] = task.options or None
    given = {name: value for name, value in asked.items() if value is not None}
    return json_line({"id": task.id, **outcome, **given, "agent": agent}).encode()


def parse_result(line: bytes) -> Result:
    """Raises ValueError or RecursionError."""
    return msgspec.convert(json.loads(line.removeprefix(BOM)), Result)


def is_result(line: bytes) -> bool:
    try:
        parse_result(line)
    except ValueError, RecursionError:
        return False
    return True


def is_torn(line: bytes) -> bool:
    """Whether this is the start of one of our lines. A power cut can leave zeros after it."""
    line = line.removeprefix(BOM).rstrip(b"\0")
    if line.endswith((b"\r", b"\n")) or not _LINE_START.startswith(line[: len(_LINE_START)]):
        return False
    try:
        json.JSONDecoder().raw_decode(line.decode(errors="replace"))
    except ValueError, RecursionError:
        return True
    return False  # It starts with a whole value, which may be a result.


def agents_for(
    tasks: TasksFile, args: argparse.Namespace, options: LaunchOptions
) -> dict[str, Agent]:
    """The agent that each task gets from this command, by the task's key."""
    shared = {
        "provider": named_provider(args) or DEFAULT_PROVIDER,
        "model": args.model or DEFAULT_MODEL,
        **{name: options.get(name) for name in _SHAPING},
        "permission_mode": permission_mode(args),
        "builtin_tools": builtin_tools(args),
        "mcp_servers": sorted(each.partition("=")[0].strip() for each in args.mcp or ()) or None,
        "patches": [_digest(path) for path in args.patch or ()] or None,
        "cordis": args.cordis and _digest(args.cordis),
    }
    # From the results, so that all can be moved together, and two checkouts are not taken for one.
    results = os.path.dirname(os.path.realpath(args.output))
    shared_workspace, tasks_folder = (
        os.path.relpath(os.path.realpath(folder), results)
        for folder in (tasks.shared_workspace, tasks.folder)
    )

    def cwd_of(task: Task) -> str | None:
        """Where it works, or where the path of its own workspace starts."""
        if task.workspace is None:
            return shared_workspace
        return None if os.path.isabs(os.path.expanduser(task.workspace)) else tasks_folder

    return {
        key: _without_defaults({**_layered(shared, task.options), "cwd": cwd_of(task)})
        for key, task in tasks.tasks.items()
    }


def difference(earlier: Agent, now: Agent) -> str:
    """In words. It is empty if the two are the same agent."""

    def shown(agent: Agent, name: str) -> str:
        value = agent.get(name, _DEFAULTS.get(name))
        return "unset" if value is None else one_line(json_line(value), 60)

    changed = [name for name in earlier | now if earlier.get(name) != now.get(name)]
    return "; ".join(f"{n} was {shown(earlier, n)} and is now {shown(now, n)}" for n in changed)


def _layered(shared: Agent, own: Agent) -> Agent:
    agent = shared | {name: value for name, value in own.items() if name != "budget"}
    if agent["provider"] != shared["provider"]:  # --model belongs to the flags' provider.
        agent["model"] = own.get("model")
    lists = [
        each["builtin_tools"] for each in (shared, own) if each.get("builtin_tools") is not None
    ]
    if lists:
        agent["builtin_tools"] = sorted(set(lists[0]).intersection(*lists))
    return agent


def _without_defaults(agent: Agent) -> Agent:
    return {name: each for name, each in agent.items() if each not in (None, _DEFAULTS.get(name))}


def _digest(path: str) -> str:
    """A patch can set any option, but may hold secrets, so its text is not recorded."""
    try:
        return hashlib.sha256(Path(path).expanduser().read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
