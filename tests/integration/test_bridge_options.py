"""The runtime gives each turn the options of the run that it belongs to, and enforces them."""

import pytest

import dsh_trio
from dsh_trio import Budget, open_harness
from dsh_trio.testing import Call, HttpError, Reply
from tests.support import CLASSIC, CURRENT, VERSIONS, Sleeper, bash, echo, held, subagent


def lookup() -> str:
    """Look it up."""
    return "found"


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_request_has_only_what_its_run_allows(gateway, options_for, workspace, version):
    (workspace / "AGENTS.md").write_text("House rules.")
    gateway.script = ["Hello.", bash("touch file"), "Refused.", "Hello.", "Hello."]
    async with open_harness(**options_for(version)) as harness:
        await harness.run("Hi.")
        bare = harness.session(builtin_tools=[], tools=[lookup], model="deepseek-v4-pro")
        await bare.run("Touch it.", system_prompt="Be {{brief}}.", max_tokens=77)
        # This model takes changes to its system prompt as later messages.
        session = harness.session(model="deepseek-flash")
        await session.run("Hi.", system_prompt="First persona.")
        await session.run("Hi.", system_prompt="Second persona.", builtin_tools=["bash"])
    usual, first, refused, _, narrowed = gateway.requests
    assert not {"exit_plan_mode", "skill", "read_image"} & set(usual.tools)
    assert "House rules." in str(usual.body)
    assert (first.system, first.tools) == ("Be {{brief}}.", ["lookup"])
    assert (first.model, first.body["max_tokens"]) == ("deepseek-v4-pro", 77)
    assert len([each for each in first.body["messages"] if each["role"] != "system"]) == 1
    assert "House rules." not in str(first.body)
    assert "runtime context" not in str(first.body)
    assert "unknown tool" in refused.tool_results[0]
    assert not (workspace / "file").exists()
    assert narrowed.tools == ["bash"]
    assert "Second persona." in narrowed.system
    assert "First persona." not in str(narrowed.body)
    assert not any(word in narrowed.system for word in ("workflow", "goal", "job_output"))


async def test_a_skill_brings_its_tool(gateway, options, workspace):
    skill = workspace / ".agents/skills/greet/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Greets.\n---\nSay hello.\n")
    gateway.script = echo
    async with open_harness(**options) as harness:
        await harness.run("Hi.")
    assert "skill" in gateway.requests[0].tools


async def test_a_subagent_has_its_runs_restrictions(gateway, options, workspace):
    def script(request):
        if request.tool_results or request.prompt not in ("Go.", "child"):
            return "Done."
        if request.prompt == "Go.":
            return subagent("child")
        write = Call("write", {"file_path": "written", "content": "x"})
        return Reply(calls=[write, bash("touch touched")])

    gateway.script = script
    async with open_harness(**options) as harness:
        await harness.run(
            "Go.",
            builtin_tools=["subagent", "bash"],
            permission_mode="read-only",
            model="deepseek-v4-pro",
        )
    assert any(len(request.tool_results) == 2 for request in gateway.requests)
    offers = {(request.model, *request.tools) for request in gateway.requests}
    assert offers == {("deepseek-v4-pro", "bash", "subagent")}
    assert not list(workspace.iterdir())


async def test_a_jobs_turn_keeps_the_options_of_its_run(gateway, options, workspace):
    job = Sleeper()

    def another() -> str:
        """Look it up."""
        return "the later run's"

    gateway.script = [
        *(bash(job.command, run_in_background=True), "Started.", "Planned."),
        Reply(calls=[Call("lookup"), bash("touch by-job")]),
        *("Noted.", bash("touch by-run"), "Refused."),
    ]
    async with open_harness(**options) as harness:
        session = harness.session()
        await session.run("Build.", tools=[lookup], system_prompt="Builder.")
        later = {"model": "deepseek-v4-pro", "permission_mode": "read-only"}
        await session.run("Plan.", tools=[dsh_trio.Tool(another, name="lookup")], **later)
        await job.kill()
        noticed = await gateway.wait_for_request(5)
        await session.run("Touch it.")
    assert noticed.tool_results[0] == "found"
    assert noticed.model == gateway.requests[0].model
    assert "Builder." in noticed.system
    assert [file.name for file in workspace.iterdir()] == ["by-job"]


async def test_a_workflow_keeps_the_options_of_its_run(gateway, options):
    first = held("one")
    workflow = {
        "meta": {"name": "two", "description": "Two agents in turn."},
        "script": "await agent('first'); return await agent('second')",
        "run_in_background": True,
    }

    def script(request):
        if request.prompt == "Go." and not request.tool_results:
            return Call("workflow", workflow)
        return first if request.prompt == "first" else "Done."

    gateway.script = script
    # The sandbox hides /tmp, where the runtime that runs the script may be installed.
    async with open_harness(**options, permission_mode="danger-full-access") as harness:
        session = harness.session()
        await session.run("Go.", builtin_tools=["workflow"], until="idle")
        await gateway.wait_for_request(3)
        await session.run("Chat.", model="deepseek-v4-pro", until="idle")
        first.hold.set()
        await gateway.wait_for_request(6)
    second, notice = gateway.requests[4:]
    assert second.prompt == "second"
    for request in second, notice:
        assert (request.model, request.tools) == (gateway.requests[0].model, ["workflow"])


@pytest.mark.parametrize("version", VERSIONS)
async def test_every_kind_of_loop_stops_at_its_budget(gateway, options_for, version):
    def script(request):
        task, is_first = (
            request.user_texts[0],
            not (request.tool_results or request.assistant_texts),
        )
        if request.prompt == "Go on.":
            return "Fine."
        if task == "retries":
            return HttpError(500)
        if task == "goal":
            return Call("create_goal", {"objective": "Endless."}) if is_first else "Working."
        if task == "subagents" and is_first:
            return Reply(calls=[subagent("tools")] * 3)
        return Call("lookup")

    budgets = {"tools": 5, "retries": 1}
    if version != CLASSIC:
        budgets |= {"goal": 5, "subagents": 5}
    gateway.script = script
    async with open_harness(**options_for(version), tools=[lookup]) as harness:
        for task, steps in budgets.items():
            session, before = harness.session(), len(gateway.requests)
            with pytest.raises(dsh_trio.TurnError) as caught:
                await session.run(task, budget=Budget(steps=steps))
            assert caught.value.code == "BUDGET"
            assert (await session.run("Go on.")).final_response == "Fine."
            assert len(gateway.requests) - before == steps + 1, task


async def test_stopped_and_failed_requests_count_on_every_route(gateway, options_for):
    apis = ("anthropic-messages", "openai-completions")
    providers = {api: gateway.provider(api) for api in apis}
    options = options_for(CURRENT) | {"provider": "deepseek-official"}
    async with open_harness(**options, providers=providers) as harness:
        for provider in "deepseek-official", *apis:
            cut = Reply("x", ending="stop-reason", close="reset", input_tokens=300)
            gateway.script = [cut, Reply("Whole.", input_tokens=7)]
            assert (await harness.run("Go.", provider=provider)).usage.input_tokens == 307
        for provider in "deepseek-official", "anthropic-messages":
            gateway.script = [held()]
            async with harness.stream("Go.", provider=provider) as run:
                async for event in run:
                    if isinstance(event, dsh_trio.TextDelta):
                        break
            assert run.usage.input_tokens == 11
