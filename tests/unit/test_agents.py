"""Agent options and a run's lifetime, on the fake runtime."""

import contextvars
import gc

import pytest
import trio
import trio.testing

import dsh_trio
from dsh_trio import Budget, Subagent, ToolError, TurnError, open_harness
from dsh_trio.testing import Call, FakeRuntime, HttpError, Reply
from tests.support import echo, subagent

TOKENS = 18  # What a scripted reply costs.


async def again() -> str:
    return "again"


@pytest.fixture
async def harness(fake_options):
    async with open_harness(**fake_options) as harness:
        yield harness


async def test_options_layer(fake_runtime, fake_options):
    asked = []

    def hooks(layer):
        async def before_tool(name, arguments):
            asked.append(layer)
            return True

        async def after_tool(name, arguments, result):
            return f"{result} {layer}"

        return {"before_tool": before_tool, "after_tool": after_tool}

    fake_runtime.script = [Call("again"), "Done.", "Plain."]
    outer = {"builtin_tools": ["read", "grep", "bash"], "system_prompt": "Outer."}
    async with open_harness(**fake_options, **outer, **hooks("harness"), tools=[again]) as harness:
        session = harness.session(
            builtin_tools=["read", "grep", "edit"], model="a", **hooks("handle")
        )
        await session.run("Go.", builtin_tools=["read", "bash"], model="b", **hooks("run"))
        await harness.session(session.id).run("Go.")
    _, layered, plain = fake_runtime.requests
    assert (layered.model, layered.system, layered.tools) == ("b", "Outer.", ["again", "read"])
    assert (asked, layered.tool_results) == (
        ["harness", "handle", "run"],
        ["again run handle harness"],
    )
    assert (plain.model, plain.tools) == ("deepseek-v4-flash", ["again", "bash", "grep", "read"])


@pytest.mark.parametrize(
    ("budget", "requests"),
    [(Budget(steps=5), 5), (Budget(tokens=2 * TOKENS + 1), 3), (Budget(steps=0), 0)],
)
async def test_a_budget_is_for_each_run(fake_runtime, harness, autojump_clock, budget, requests):
    fake_runtime.script = lambda request: Call("again")
    session = harness.session(tools=[again], budget=budget)
    for round in (1, 2):
        with pytest.raises(TurnError, match="BUDGET") as caught:
            await session.run("Loop.", budget=Budget(steps=9))
        assert len(fake_runtime.requests) == round * requests
        assert caught.value.result.usage.total_tokens == requests * TOKENS


async def test_runs_that_a_tool_starts_spend_its_runs_budget(fake_runtime, harness, autojump_clock):
    async def ask() -> str:
        return (await harness.run("inner")).final_response

    fake_runtime.script = lambda request: "Yes." if request.prompt == "inner" else Call("ask")
    with pytest.raises(TurnError, match="BUDGET") as caught:
        await harness.run("outer", session_id="outer", tools=[ask], budget=Budget(steps=5))
    result = caught.value.result
    assert (result.session_id, result.usage.total_tokens) == ("outer", 5 * TOKENS)


async def test_a_subagent_has_no_more_than_its_parent(fake_runtime, harness, autojump_clock):
    calls = []

    async def note() -> str:
        calls.append(dsh_trio.current_call())
        return "noted"

    def script(request):
        if request.prompt == "Look.":
            return "Fine." if request.tool_results else Reply(calls=[Call("note"), Call("write")])
        return "Reviewed." if request.tool_results else Call("reviewer", {"prompt": "Look."})

    fake_runtime.script, fake_runtime.builtins["write"] = script, lambda arguments: "written"
    reviewer = Subagent(
        "Reviews.",
        model="small",
        tools=[note],
        builtin_tools=["write", "bash"],
        permission_mode="danger-full-access",
    )
    parent = {"builtin_tools": ["read", "write"], "permission_mode": "read-only"}
    result = await harness.run("Go.", subagents={"reviewer": reviewer}, **parent)
    first, _, child, last = fake_runtime.requests
    assert (first.tools, last.tool_results) == (["read", "reviewer", "write"], ["Fine."])
    assert (child.model, child.tools) == ("small", ["note", "write"])
    assert child.tool_results == ["noted", "Error: the sandbox is read-only"]
    assert calls == [(child.session_id, result.session_id, "call_2_1", "note")]
    assert result.usage.total_tokens == 4 * TOKENS
    results = [e.name for e in result.notifications if isinstance(e, dsh_trio.ToolResult)]
    assert results == ["note", "write", "reviewer"]


async def test_a_subagents_own_budget_is_an_error_for_its_parents_model(
    fake_runtime, harness, autojump_clock
):
    def script(request):
        if request.prompt == "Loop.":
            return Call("again")
        return "Gave up." if request.tool_results else Call("looper", {"prompt": "Loop."})

    fake_runtime.script = script
    looper = Subagent("Loops.", tools=[again], budget=Budget(steps=2))
    await harness.run("Go.", subagents={"looper": looper})
    assert len(fake_runtime.requests) == 4
    assert "The subagent failed. BUDGET" in fake_runtime.requests[-1].tool_results[0]


async def test_a_cancel_stops_a_subagent_and_its_tools_first(fake_runtime, harness, autojump_clock):
    ended = []

    async def slow() -> None:
        try:
            await trio.sleep_forever()
        finally:
            ended.append("slow")

    fake_runtime.script = [Call("helper", {"prompt": "Work."}), Call("slow")]
    with trio.move_on_after(5):
        await harness.run("Go.", subagents={"helper": Subagent("Helps.", tools=[slow])})
    assert (fake_runtime.busy_sessions, ended) == ([], ["slow"])


async def test_a_result_is_withheld_if_after_tool_fails(fake_runtime, harness, autojump_clock):
    async def refuse(name, arguments, result):
        raise ToolError("No.")

    async def forget_to_return(name, arguments, result): ...

    fake_runtime.script = [Call("again"), "Done.", Call("again")]
    session = harness.session(tools=[again])
    await session.run("Go.", after_tool=refuse)
    with pytest.raises(TypeError, match="after_tool must return a string"):
        await session.run("Go.", after_tool=forget_to_return)
    results = [e for e in await session.history() if isinstance(e, dsh_trio.ToolResult)]
    assert [(e.name, e.is_error, "again" in e.text) for e in results] == [
        ("again", True, False)
    ] * 2


async def test_another_task_can_cancel_a_run_and_read_its_usage(
    fake_runtime, harness, autojump_clock
):
    fake_runtime.script = [Call("again"), Reply("Late.", delay=100)]
    async with harness.stream("Go.", tools=[again]) as run, trio.open_nursery() as nursery:

        async def stop():
            await fake_runtime.wait_for_request(2)
            await trio.testing.wait_all_tasks_blocked()
            assert run.usage.total_tokens == TOKENS
            run.cancel()

        nursery.start_soon(stop)
        with pytest.raises(TurnError, match="CANCELLED"):
            await run.wait()
    assert fake_runtime.busy_sessions == []


@pytest.mark.parametrize("how", ["closed by another task", "dropped"])
async def test_a_stream_works_inside_an_async_generator(fake_runtime, harness, autojump_clock, how):
    async def handler():
        async with harness.stream("Talk.") as run:
            async for event in run:
                if isinstance(event, dsh_trio.TextDelta):
                    yield event.text

    fake_runtime.script = [Reply(["One", "Two"], interval=1000), "Next."]
    body = handler()
    with trio.fail_after(10):  # The generator's frame outlives this scope.
        assert await anext(body) == "One"
    if how == "dropped":
        with pytest.warns(ResourceWarning):
            del body
            gc.collect()
    else:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(body.aclose)
    await trio.testing.wait_all_tasks_blocked()
    assert fake_runtime.busy_sessions == []
    assert (await harness.run("Go.")).final_response == "Next."


async def test_work_that_outlives_its_run_keeps_its_tools_and_context(
    fake_runtime, harness, autojump_clock
):
    owner, seen = contextvars.ContextVar("owner"), []

    def tool_of(run):
        async def whose() -> str:
            seen.append((run, owner.get()))
            return run

        return whose

    def script(request):
        if request.user_texts[0] == "child":
            return "Done." if request.tool_results else Reply(calls=[Call("whose")], delay=5)
        if request.prompt == "first" and not request.tool_results:
            return subagent("child")
        return Reply("Answer.", delay=10 * (request.prompt == "second"))

    fake_runtime.script, session = script, harness.session()
    for run in ("first", "second"):
        owner.set(run)
        await session.run(run, until="idle", tools=[tool_of(run)])
    assert seen == [("first", "first")]


async def test_a_session_of_the_same_id_in_another_harness_is_no_deadlock(
    fake_runtime, harness, autojump_clock
):
    async def ask() -> str:
        return (await other.session("same").run("inner")).final_response

    fake_runtime.script = [Call("ask"), "Done."]
    async with open_harness(**FakeRuntime(echo).options()) as other:
        await harness.session("same").run("Go.", tools=[ask])
    assert fake_runtime.requests[1].tool_results == ["re: inner"]


async def test_leaving_a_handle_does_not_wait_for_anothers_run(
    fake_runtime, harness, autojump_clock
):
    fake_runtime.script = [Reply("Slow.", delay=100)]
    async with harness.session("shared").stream("Go.") as run:
        with trio.fail_after(1):
            async with harness.session("shared"):
                pass
        assert (await run.wait()).final_response == "Slow."


async def test_a_stopped_reply_counts_its_tokens(fake_runtime, harness, autojump_clock):
    fake_runtime.script = [Reply(["One", "Two"], interval=100, input_tokens=500)]
    async with harness.stream("Go.") as run:
        await trio.sleep(1)
    with pytest.raises(TurnError) as caught:
        await run.wait()
    assert caught.value.result.usage.input_tokens == 500
    assert caught.value.result.events[-3].interrupted


def test_current_call_is_for_tools():
    with pytest.raises(RuntimeError, match="inside a tool or hook"):
        dsh_trio.current_call()


async def test_sessions_whose_tools_wait_for_each_other_get_an_error(
    fake_runtime, harness, autojump_clock
):
    async def ask(other: str) -> str:
        await trio.sleep(1)
        try:
            return (await harness.session(other).run("Hi.")).final_response
        except RuntimeError as error:
            return str(error)

    def script(request):
        if request.prompt == "Hi." or request.tool_results:
            return (request.tool_results or ["Hello."])[0]
        return Call("ask", {"other": request.prompt})

    async def run(own, other):
        answers.append((await harness.session(own).run(other, tools=[ask])).final_response)

    fake_runtime.script, answers = script, []
    with trio.fail_after(100):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, "a", "b")
            nursery.start_soon(run, "b", "a")
    assert "cannot wait for it" in answers[0]
    assert answers[1] == "Hello."


async def test_a_cut_reply_is_neither_an_output_nor_a_subagents_answer(
    fake_runtime, harness, autojump_clock
):
    cut = Reply("12", stop_reason="max_tokens")
    fake_runtime.script = [Call("counter", {"prompt": "Count."}), cut, cut, "123"]
    result = await harness.run("Go.", output=int, subagents={"counter": Subagent("Counts.")})
    assert "cut off at its token limit: 12" in fake_runtime.requests[2].tool_results[0]
    assert result.output == 123


async def test_a_budget_names_the_failure_that_used_it_up(fake_runtime, harness, autojump_clock):
    fake_runtime.script = lambda request: HttpError(503, "Overloaded")
    with pytest.raises(TurnError, match=r"BUDGET: .* failed with SERVER: Overloaded"):
        await harness.run("Go.", budget=Budget(steps=2))


async def test_an_inner_runs_error_says_whose_it_is(fake_runtime, harness, autojump_clock):
    async def ask() -> str:
        return (await harness.run("inner", budget=Budget(steps=0))).final_response

    fake_runtime.script = [Call("ask")]
    with pytest.raises(TurnError, match="a run that tool 'ask' started"):
        await harness.run("outer", tools=[ask])


async def test_no_failure_passes_for_the_end_of_a_stream(fake_runtime, harness, autojump_clock):
    async def first_row() -> str:
        raise StopAsyncIteration

    fake_runtime.script = [Call("first_row")]
    async with harness.stream("Go.", tools=[first_row]) as run:
        with pytest.raises(RuntimeError, match="raised StopAsyncIteration"):
            _ = [event async for event in run]
