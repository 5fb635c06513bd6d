"""A run gives the right answer or a clear error."""

import base64
import re
import threading

import pytest
import trio

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.testing import Call, HttpError, Reply
from tests.support import (
    VERSIONS,
    bash,
    echo,
    subagent,
    wait_for,
    was_told_of_subagent,
)

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
with_and_without_bridge = pytest.mark.parametrize("bridge", [True, False])


@with_and_without_bridge
@pytest.mark.parametrize("version", VERSIONS)
async def test_plain_and_tool_turns(gateway, options_for, version, bridge):
    gateway.script = ["Hi.", Reply("Looking.", calls=[bash("echo $((6*7))")]), "It is 42."]
    async with open_harness(**options_for(version), bridge=bridge) as harness:
        plain = await harness.run("Say hi.")
        result = await harness.run("Compute.")
    assert (plain.final_response, plain.finish_reason) == ("Hi.", "completed")
    assert result.final_response == "It is 42."
    assert result.usage == dsh_trio.Usage(input_tokens=22, output_tokens=14)
    [call] = [event for event in result.events if isinstance(event, dsh_trio.ToolCall)]
    [output] = [event for event in result.events if isinstance(event, dsh_trio.ToolResult)]
    assert (output.call_id, output.text, output.is_error) == (call.call_id, "42\n", False)
    assert result.events[0].type == "agent/inbox/spliced"
    assert not any(event.type == "assistant/chunk" for event in result.notifications)
    for request in gateway.requests:
        assert not {"dsh_session_log", "dsh_plugin_packages"} & request.body.keys()


def delegating(child_may_answer):
    def script(request):
        if request.user_texts[0] == "child task":
            return Reply(["Child says", " 42."], hold=child_may_answer)
        if was_told_of_subagent(request):
            return "The answer is 42."
        return "Waiting." if request.tool_results else subagent("child task")

    return script


@pytest.mark.parametrize(
    ("version", "bridge"), [(v, True) for v in VERSIONS[:2]] + [(VERSIONS[0], False)]
)
async def test_subagent_gives_the_parents_final_answer(gateway, options_for, version, bridge):
    root_is_idle = threading.Event()
    gateway.script = delegating(root_is_idle)
    seen = []

    def watch(event):
        seen.append(event)
        if isinstance(event, dsh_trio.StatusChanged) and event.status == "idle":
            root_is_idle.set()

    async with open_harness(**options_for(version), bridge=bridge) as harness:
        result = await harness.run("Delegate.", on_notification=watch)
    assert result.final_response == "The answer is 42."
    assert seen == result.notifications
    assert {event.session_id for event in result.events} == {result.session_id}
    [finished] = [e for e in result.notifications if isinstance(e, dsh_trio.SubagentFinished)]
    assert (finished.parent_id, finished.text) == (result.session_id, "Child says 42.")
    assert result.usage.output_tokens == 7 * len(gateway.requests) == 28


async def test_until_idle_returns_before_the_subagent(gateway, options):
    gateway.script = delegating(threading.Event())
    async with open_harness(**options) as harness:
        result = await harness.session().run("Delegate.", until="idle")
    assert result.final_response == "Waiting."


@with_and_without_bridge
async def test_goal_holds_the_run_open(gateway, options, bridge):
    def script(request):
        results = "".join(request.tool_results)
        if "<goal_round>" not in "".join(request.user_texts):
            return "Goal set." if results else Call("create_goal", {"objective": "Finish."})
        if not results and "<goal_round>" in request.prompt:
            return Call("get_goal")
        if '"phase":"active"' in results.replace(" ", ""):
            goal_id = re.search(r"goal-[\w-]+", results)[0]
            return Call("update_goal", {"goal_id": goal_id, "revision": 1, "action": "complete"})
        return "Goal reached."

    gateway.script = script
    async with open_harness(**options, bridge=bridge) as harness:
        result = await harness.run("Work towards a goal.")
    assert result.final_response == "Goal reached."
    changes = [e.operation for e in result.events if isinstance(e, dsh_trio.GoalChanged)]
    assert changes == ["create", "complete"]


@with_and_without_bridge
async def test_overlapping_runs_each_get_their_own_answer(gateway, options, bridge):
    gateway.script = lambda request: HttpError(401) if request.prompt == "bad" else echo(request)
    outcomes = {}

    async def run(session, prompt):
        try:
            outcomes[prompt] = (await session.run(prompt)).final_response
        except dsh_trio.TurnError as error:
            outcomes[prompt] = error.code

    async with open_harness(**options, bridge=bridge) as harness:
        pid = harness.pid
        async with trio.open_nursery() as nursery:
            with pytest.raises(dsh_trio.TurnError, match="AUTH"):  # Although nobody reads it.
                async with harness.session("one").stream("bad"):
                    for prompt in ("a", "b"):
                        nursery.start_soon(run, harness.session("one"), prompt)
                    await run(harness.session("one"), "bad")
        assert harness.pid == pid
    assert outcomes == {"bad": "AUTH", "a": "re: a", "b": "re: b"}


async def test_200_runs_at_once(gateway, options):
    gateway.script = echo
    answers = {}

    async def run(number):
        answers[number] = (await harness.run(f"task {number}")).final_response

    async with open_harness(**options) as harness, trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(run, number)
    assert answers == {number: f"re: task {number}" for number in range(200)}


async def test_failures_are_never_answers(gateway, options, workspace):
    (workspace / "a.txt").write_text("a")
    leak = HttpError(401, f"Wrong key {options['api_key']}")
    gateway.script = [
        Reply("Earlier text.", calls=[Call("read", {"file_path": "a.txt"})]),
        leak,
        Reply("Cut sho", stop_reason="max_tokens"),
    ]
    async with open_harness(**options) as harness:
        session = harness.session()
        with pytest.raises(dsh_trio.TurnError) as caught:
            await session.run("Read it.")
        cut = await session.run("Again.")
        history = await session.history()
    assert caught.value.code == "AUTH"
    assert caught.value.result.finish_reason == "error"
    assert "Wrong key" in repr(caught.value.result.events)
    assert options["api_key"] not in repr([caught.value, caught.value.result.events, history])
    assert (cut.final_response, cut.finish_reason) == ("Cut sho", "max-tokens")


async def test_missing_key_and_unknown_provider_are_short_messages(options):
    keyed = dsh_trio.Provider("openai-completions", options["base_url"], "DEEPSEEK_API_KEY", ["m"])
    async with open_harness(**options | {"api_key": None}, providers={"gw": keyed}) as harness:
        with pytest.raises(dsh_trio.TurnError, match="DEEPSEEK_API_KEY") as caught:
            await harness.run("Hi.")
    assert caught.value.code == "MISSING_CREDENTIAL"
    with pytest.raises(dsh_trio.LaunchError, match='provider "nope"') as refused:
        async with open_harness(**options, provider="nope"):
            pass
    assert "\n" not in str(refused.value)


async def test_lone_surrogate_in_a_tool_result(gateway, options, workspace):
    (workspace / "long.txt").write_text("a" * 1999 + "\U0001f600")
    gateway.script = [Call("read", {"file_path": "long.txt"}), "Read."]
    async with open_harness(**options) as harness:
        result = await harness.run("Read it.")
    [output] = [event for event in result.events if isinstance(event, dsh_trio.ToolResult)]
    assert "a" * 1999 + "\ufffd" in output.text
    assert result.final_response == "Read."


async def test_a_turn_that_a_job_starts_is_nobodys_answer(gateway, options, workspace):
    may_finish = threading.Event()

    def script(request):
        if request.prompt == "start":
            job = bash("until [ -e go ]; do sleep 0.01; done", run_in_background=True)
            return "Started." if request.tool_results else job
        return (
            echo(request) if request.prompt == "next" else Reply(["Job", " done"], hold=may_finish)
        )

    gateway.script = script
    async with open_harness(**options) as harness:
        session = harness.session()
        assert (await session.run("start")).final_response == "Started."
        with harness.client.subscribe(session.id) as events:
            (workspace / "go").touch()
            await wait_for((await gateway.wait_for_request(3)).streaming)
            async with session.stream("next", until="idle") as run:
                async for event in events:
                    if event.type == "agent/inbox/spliced" and b'"next"' in event.frame:
                        may_finish.set()
                    if isinstance(event, dsh_trio.AssistantMessage):
                        assert event.text == "Job done"
                        break
                result = await run.wait()
    texts = [e.text for e in result.events if isinstance(e, dsh_trio.AssistantMessage)]
    assert texts == ["re: next"]
    assert result.usage.output_tokens == 7


async def test_images(gateway, options):
    gateway.script = ["A dot."]
    prompt = ["What is this?", dsh_trio.image(PNG)]
    async with open_harness(**options) as harness:
        with pytest.raises(dsh_trio.UnsupportedError, match="takes no images"):
            await harness.run(prompt)
    async with open_harness(**options, model="deepseek-flash") as harness:
        assert (await harness.run(prompt)).final_response == "A dot."
    [request] = gateway.requests
    assert "image" in [block["type"] for block in request.body["messages"][0]["content"]]


async def test_async_callback_may_use_the_harness(gateway, options):
    gateway.script = echo
    inner = []

    async def callback(event):
        if isinstance(event, dsh_trio.AssistantMessage):
            inner.append((await session.run("inner")).final_response)

    async with open_harness(**options, lazy=True) as harness:
        assert harness.pid is None
        session = harness.session()
        outer = await session.run("outer", on_notification=callback)
        assert harness.pid
    assert (outer.final_response, inner) == ("re: outer", ["re: inner"])
