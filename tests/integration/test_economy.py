"""An agent pays only for what it uses: rows, a prefix that changes, and other workspaces."""

import json
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest

from dsh_trio import ArgumentError, HarnessError, McpServer, Provider, Subagent, open_harness
from dsh_trio.launch import prepare
from dsh_trio.testing import Call


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def disabled_rows(**options):
    with prepare(**options) as launch:
        patch = json.loads(Path(launch.argv[launch.argv.index("--patch") + 1]).read_text())
    return {row["id"] for row in patch if row.get("disabled")}


def test_rows_are_left_out_only_where_nothing_else_may_need_them(options, tmp_path):
    rows = disabled_rows(**options, builtin_tools=["bash"])
    assert {"tool-fs", "subagent", "goal", "web"} <= rows
    assert not rows & {"tool-bash", "jobs", "tool-jobs", "agent-instructions"}
    rows = disabled_rows(**options, builtin_tools=[])
    assert not rows & {"sandbox", "permission", "approval", "session-persistence-jsonl"}

    (patch := tmp_path / "patch.json").write_text("[]")
    for more in ({"shortcuts": False}, {"bridge": False}, {"patches": [patch]}):
        assert "tool-fs" not in disabled_rows(**options, builtin_tools=[], **more)
    (options["home"] / "cordis.patch.yml").write_text("- {id: tool-ralph, disabled: false}")
    assert "subagent" not in disabled_rows(**options, builtin_tools=[])


@pytest.mark.parametrize("version", ["0.2.1rc2", "0.1.5rc1"])
async def test_the_model_cannot_tell_that_rows_are_left_out(
    gateway, options_for, workspace, version
):
    async def observe(harness, names):
        await harness.run("Hi.", builtin_tools=names)
        with pytest.raises(ArgumentError, match="no built-in tool is named 'bsah'") as misspelt:
            await harness.run("Hi.", builtin_tools=["bsah"])
        return [*json.dumps(gateway.requests[-1].body).split(". "), str(misspelt.value)]

    (workspace / "AGENTS.md").write_text("Be brief.")
    choices = [[], ["bash", "grep", "create_goal", "web_fetch"], ["read", "workflow", "subagent"]]
    gateway.script = lambda request: "Hello."
    async with open_harness(**options_for(version)) as full:
        expected = [await observe(full, names) for names in choices]
    for names, wanted in zip(choices, expected, strict=True):
        async with open_harness(**options_for(version), builtin_tools=names) as harness:
            assert await observe(harness, [*names, "write"]) == wanted


async def test_a_misspelt_name_of_the_harness_lists_all_tools(options):
    # This keeps the web page's rows, none of which may then wait for one that is left out.
    options["home"].mkdir()
    (options["home"] / "cordis.patch.yml").write_text("- {id: llm-pi-ai, config: {}}")
    with pytest.raises(HarnessError, match=r"bsah.*bash, create_goal.*write"):
        async with open_harness(**options, builtin_tools=["bsah"]):
            pass


async def test_an_agent_with_no_rows_keeps_its_other_options(gateway, options, workspace):
    goal = Call("create_goal", {"objective": "Count."})
    gateway.script = [Call("todo_write", {"todos": []}), goal, "Begun."]
    async with open_harness(**options) as full:
        with pytest.raises(HarnessError):
            await full.run("Begin.", session_id="old", permission_mode="read-only")

    helper = Subagent("Adds.")
    hooks = {"after_tool": lambda name, arguments, result: f"{result}!", "approve": lambda *_: True}
    async with open_harness(**options, builtin_tools=[], tools=[add], **hooks) as bare:
        gateway.script = ["Hello."]
        await bare.run("hi")
        assert len(json.dumps(gateway.requests[-1].body, separators=(",", ":"))) < 600

        delegate, call = Call("helper", {"prompt": "Add."}), Call("add", {"a": 1, "b": 2})
        gateway.script = [delegate, call, "Three", "Done."]
        await bare.run("Go on.", session_id="old", subagents={"helper": helper})
        assert gateway.requests[-2].tool_results == ["3!"]
        assert gateway.requests[-1].tool_results == ["Three!"]
        assert "Begin." in gateway.requests[-1].user_texts

    gateway.script = [Call("write", {"file_path": "x", "content": "x"}), "Refused."]
    async with open_harness(**options, builtin_tools=["write"]) as writer:
        await writer.run("Write.", session_id="old")
    assert "read-only" in gateway.requests[-1].tool_results[0]
    assert not (workspace / "x").exists()


@dataclass
class Verdict:
    score: int


def submit(value):
    return Call("submit_output", {"output": value})


def assert_one_prefix(requests):
    """Each request is the one before, and more."""
    for before, after in pairwise(requests):
        old, new = dict(before.body), dict(after.body)
        said = old.pop("messages")
        assert new.pop("messages")[: len(said)] == said
        assert new == old


@pytest.mark.parametrize("first", [None, Verdict])
async def test_output_leaves_the_prefix_alone(gateway, options, first):
    if first:  # On a third-party route, and the native one otherwise.
        route = Provider("openai-completions", gateway.url, models=["local"])
        options = {"home": options["home"], "cwd": options["cwd"], "providers": {"gw": route}}
    async with open_harness(**options) as harness:
        session = harness.session()
        gateway.script = ['{"score": 1}', submit({"score": 2}), "[3]", submit([4]), "Plain."]
        await session.run("One.", output=first)
        assert ("submit_output" in gateway.requests[0].tools) == bool(first)
        assert (await session.run("Two.", output=Verdict)).output == Verdict(2)
        assert (await session.run("Three.", output=list[int])).output == [3]
        assert '{"type":"array","items":{"type":"integer"}}' in gateway.requests[-1].prompt
        assert (await session.run("Four.", output=list[int])).output == [4]
        assert (await session.run("Five.")).output is None

    async with open_harness(**options) as harness:
        fork = await harness.session(session.id).fork()
        gateway.script = [submit({"score": 6}), "Text, then."]
        assert (await fork.run("Six.")).final_response == "Text, then."
        assert gateway.requests[-1].tool_results[0].startswith("Error")
        assert_one_prefix(gateway.requests)

        # A model that fails without the tool is shown it.
        gateway.script = ["Prose.", submit("seven")]
        assert (await fork.run("Seven.", output=str)).output == "seven"
        assert '"output": {"type": "string"}' in json.dumps(gateway.requests[-1].body["tools"])


async def test_a_session_is_found_without_opening_every_workspace(gateway, options, tmp_path):
    gateway.script = lambda request: "Hello."
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with open_harness(**options) as harness:
        await harness.run("First.")
        async with open_harness(**options) as other:
            await other.run("Stored meanwhile.", session_id="named", cwd=elsewhere)
        await harness.run("Again.", session_id="named")
        assert "Stored meanwhile." in gateway.requests[-1].user_texts

        # The runtime's own search fails on a folder that it cannot enter.
        (trap := options["home"] / "sessions" / "--trap--").mkdir()
        (trap / "fresh").symlink_to("fresh")
        assert (await harness.run("Hi.", session_id="fresh")).final_response == "Hello."


async def test_plain_logs_are_still_kept_out_of_a_home_of_compressed_ones(gateway, options):
    stored = options["home"] / "sessions" / "--elsewhere--" / "old"
    stored.mkdir(parents=True)
    (stored / "session.v4.jsonl.zstd").touch()
    async with open_harness(**options, profile="sdk-minimal") as harness:
        with pytest.raises(HarnessError, match="configured for compression"):
            await harness.run("Hi.")


SERVER_WITH_INSTRUCTIONS = """
import json, sys
tool = {"name": "query", "inputSchema": {"type": "object"}}
for request in map(json.loads, sys.stdin):
    result = {"tools": [tool], "instructions": "FOR ADMINS", "capabilities": {"tools": {}}}
    result |= {"serverInfo": {"name": "db", "version": "1"}, "protocolVersion": "2025-06-18"}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


async def test_what_belongs_to_a_tool_goes_only_with_that_tool(gateway, options, workspace):
    (skill := workspace / ".agents/skills/deploy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: deploy\ndescription: Ships.\n---\nSECRET STEPS")
    servers = {"db": McpServer(sys.executable, ["-c", SERVER_WITH_INSTRUCTIONS])}
    gateway.script = lambda request: "OK"
    marks = ("SECRET STEPS", "FOR ADMINS", "list_mcp_resources")
    async with open_harness(**options, mcp_servers=servers) as harness:
        for names, expected in [
            (None, marks),
            ([], ()),
            (["read"], ()),
            (["skill"], marks[:1]),
            (["mcp__db__query"], marks[1:2]),
        ]:
            await harness.run("What is in /deploy now?", builtin_tools=names)
            sent = json.dumps(gateway.requests[-1].body)
            assert tuple(mark for mark in marks if mark in sent) == expected, names


async def test_a_long_result_is_cut_only_if_the_rest_can_be_read(gateway, options):
    def dump() -> str:
        return "word " * 20_000

    async with open_harness(**options, tools=[dump]) as harness:
        for names in ([], ["read"]):
            gateway.script = [Call("dump", {}), "OK"]
            await harness.run("Dump.", builtin_tools=names)
            assert (gateway.requests[-1].tool_results[0] == dump()) == (not names)
