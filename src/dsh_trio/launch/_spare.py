"""The rows of the stock `sdk` profile that only serve built-in tools, and who needs them."""

import os
from collections.abc import Collection
from typing import NamedTuple

_SHELL = "pwsh" if os.name == "nt" else "bash"
_JOBS = "job_kill job_list job_output"
_DELEGATION = "subagent subagent_fork send_message interrupt_agent list_agents workflow ralph"


class _Part(NamedTuple):
    """Each field is a list of words. A release ignores the rows that it lacks."""

    rows: str
    tools: str
    """The tools that go with the rows."""
    also_needed_by: str = ""


# What confines, stores, compacts, retries or cuts a long result is in no part, and always loaded.
_PARTS = (
    _Part("tool-bash tool-pwsh shell-env", _SHELL),
    _Part("tool-fs fs-observation-policy", "read read_image write edit"),
    _Part("tool-fs-search", "glob grep"),
    _Part("tool-working-directory", "working_directory"),
    _Part("tool-todo", "todo_write"),
    _Part("plan-mode user-questions", "exit_plan_mode"),
    _Part("skill skill-filesystem skill-office tool-skill", "skill"),
    _Part("goal goal-round-driver command-goal tool-goal", "create_goal get_goal update_goal"),
    _Part("jobs tool-jobs", _JOBS, f"{_SHELL} {_DELEGATION}"),
    _Part(
        "subagent subagent-spawn-in-process subagent-fork-in-process tool-subagent "
        "tool-subagent-fork tool-subagent-control tool-subagent-list-agents session-query-sqlite "
        "ptc-runtime workflow-ptc workflow-worker-thread tool-workflow tool-ralph",
        _DELEGATION,
    ),
    _Part(
        "web web-search-deepseek web-deepseek-api web-fetch-http tool-web", "web_fetch web_search"
    ),
)
# An agent with no built-in tools is not sent their notes.
_NOTE_WRITERS = ("agent-instructions", "repeat-tool-reminder")
_LACKED_TOOLS = {"0.2.1rc2": "ralph", "0.1.5rc1": "working_directory"}


class Spared(NamedTuple):
    rows: list[str]
    tools: list[str]
    """The built-in tools that the runtime would have had."""


def spared_by(builtin_tools: Collection[str], release: str, *, can_search: bool) -> Spared:
    """What a runtime can do without, if its agents have none but `builtin_tools`."""
    lacked = {_LACKED_TOOLS.get(release), None if can_search else "web_search"}
    spared = Spared([] if builtin_tools else list(_NOTE_WRITERS), [])
    for part in _PARTS:
        if {*part.tools.split(), *part.also_needed_by.split()}.isdisjoint(builtin_tools):
            spared.rows.extend(part.rows.split())
            spared.tools.extend(tool for tool in part.tools.split() if tool not in lacked)
    return spared
