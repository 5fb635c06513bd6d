"""One set of scenarios, through the Trio, asyncio and blocking APIs. They share a runtime."""

import contextvars
import dataclasses

import pytest

import dsh_trio
from dsh_trio import Budget, HealRule, Subagent, TextDelta, TurnError, current_call
from dsh_trio.testing import Call, HttpError, Reply
from tests.apis import APIS
from tests.support import echo, held, is_alive

SCENARIOS = []
scenario = SCENARIOS.append
user = contextvars.ContextVar("user", default=None)


@dataclasses.dataclass
class Verdict:
    approved: bool


@scenario
async def runs(api, harness, gateway):
    seen = []
    result = await harness.run("one", on_notification=seen.append)
    assert result.final_response == "re: one"
    assert [event.text for event in seen if type(event) is dsh_trio.AssistantMessage] == ["re: one"]
    assert not any(type(event) is TextDelta for event in seen)
    gateway.script = [Call("submit_output", {"output": {"approved": True}}), HttpError(400)]
    assert (await harness.run("Judge.", output=Verdict)).output == Verdict(True)
    with pytest.raises(TurnError):
        await harness.run("Fail.")


@scenario
async def unknown_options(api, harness, gateway):
    for typo, meant in [("modle", "model"), ("ouput", "output"), ("timout", "timeout")]:
        with pytest.raises(TypeError, match=f"option '{typo}'; did you mean '{meant}'.* until"):
            await harness.run("Typo.", **{typo: "x"})
    with pytest.raises(TypeError, match=r"'on_notification'\. The options: .*subagent_deltas"):
        harness.stream("Misplaced.", on_notification=print)
    with pytest.raises(TypeError, match="did you mean 'model'"):
        harness.session(modle="x")


@scenario
async def stored_sessions(api, harness, gateway):
    async with harness.session("origin") as session:
        await session.run("one")
        await session.set_title("The origin")
        fork = await session.fork(id="copy")
        await session.run("A long story. " * 1000)
        await session.run("Go on.")
        gateway.script = ["A summary."]
        assert await session.compact() is True
        gateway.script = echo
    await fork.run("two")
    history = await fork.history()
    assert {"one", "two"} <= {e.text for e in history if type(e) is dsh_trio.UserMessage}
    assert await fork.set_working_directory(".") == await fork.get_working_directory()
    await fork.aclose()
    await (await harness.resume("copy")).delete()
    titles = {info.id: info.title for info in await harness.sessions()}
    assert (titles["origin"], "copy" in titles) == ("The origin", False)
    with pytest.raises(dsh_trio.SessionNotFoundError):
        await harness.resume("copy")


@scenario
async def streams(api, harness, gateway):
    words = [f"{n} " for n in range(1000)]
    gateway.script = [Reply(words), first := held("first"), "Steered."]
    async with harness.stream("Count.") as run:
        assert "".join([e.text async for e in run if type(e) is TextDelta]) == "".join(words)
        assert run.usage == (await run.wait()).usage
        assert run.usage.total_tokens > 0
    async with harness.session("steered").stream("Talk.") as run:
        assert run.session_id == "steered"
        await first_delta(run)
        await run.steer("Turn left.")
        await harness.session("steered").steer("Turn right.")
        first.hold.set()
        assert (await run.wait()).final_response == "Steered."
    assert {"Turn left.", "Turn right."} <= set(gateway.requests[-1].user_texts)


@scenario
async def stopping_a_stream(api, harness, gateway):
    gateway.script = lambda request: held()
    async with harness.stream("Talk.") as run:
        await first_delta(run)
        run.cancel()
        with pytest.raises(TurnError, match="CANCELLED"):
            async for _ in run:
                pass
    mine = KeyError("mine")
    with pytest.raises(KeyError) as caught:
        async with harness.stream("Talk.") as run:
            await first_delta(run)
            raise mine
    assert caught.value is mine
    await api.eventually(lambda: all(r.disconnected.is_set() for r in gateway.requests[-2:]))
    gateway.script = [HttpError(400)]
    with pytest.raises(TurnError):  # Nobody took the failure, so leaving raises it.
        async with harness.stream("Fail.") as run:
            await api.eventually(lambda: gateway.requests[-1].prompt == "Fail.")
            await harness.session(run.session_id).aclose()


@scenario
async def tools_and_hooks(api, harness, gateway):
    seen = []

    def note(kind):
        seen.append((kind, current_call().name, current_call().root_id, user.get()))
        return True

    async def look() -> str:
        note("async")
        return "secret"

    def count() -> int:
        return int(note("plain"))

    async def before_tool(name, arguments):
        return note("before")

    gateway.script = [Call("look"), Call("count"), "Done."]
    session = harness.session("hooked", tools=[look, count], before_tool=before_tool)
    token = user.set("ada")
    await session.run("Go.", after_tool=lambda name, arguments, result: result.upper())
    user.reset(token)
    assert gateway.requests[-1].tool_results[-1] == "1"
    assert gateway.requests[-2].tool_results == ["SECRET"]
    calls = [("before", "look"), ("async", "look"), ("before", "count"), ("plain", "count")]
    assert seen == [(*call, "hooked", "ada") for call in calls]


@scenario
async def failing_tools(api, harness, gateway):
    async def refuse() -> str:
        raise dsh_trio.ToolError("No.")

    async def crash() -> str:
        raise KeyError("mine")

    gateway.script = [Call("refuse"), Call("crash")]
    with pytest.raises(KeyError, match="mine"):
        await harness.run("Go.", tools=[refuse, crash])
    assert "No." in gateway.requests[-1].tool_results[0]


@scenario
async def subagents(api, harness, gateway):
    seen = []

    async def inspect() -> str:
        seen.append((current_call().root_id, current_call().session_id != "boss", user.get()))
        return "fine"

    async def after_tool(name, arguments, result):
        return f"{result}!"

    reviewer = Subagent("Reviews.", tools=[inspect], after_tool=after_tool)
    gateway.script = [Call("reviewer", {"prompt": "Look."}), Call("inspect"), "Good.", "Done."]
    token = user.set("ada")
    await harness.run("Go.", session_id="boss", subagents={"reviewer": reviewer})
    user.reset(token)
    assert seen == [("boss", True, "ada")]
    assert gateway.requests[-2].tool_results == ["fine!"]


@scenario
async def nested_runs(api, harness, gateway):
    @api.tool
    async def ask(session_id: str) -> str:
        return (await harness.run("inner", session_id=session_id)).final_response

    session = harness.session("outer", tools=[ask])
    gateway.script = [Call("ask", {"session_id": "inner"}), "Inner.", "Outer."]
    assert (await session.run("Go.")).final_response == "Outer."
    assert gateway.requests[-1].tool_results[-1] == "Inner."
    gateway.script = [Call("ask", {"session_id": "inner"}), "Inner."]
    with pytest.raises(TurnError, match="BUDGET"):
        await session.run("Go.", budget=Budget(steps=2))
    gateway.script = [Call("ask", {"session_id": "outer"})]
    with pytest.raises(RuntimeError, match="is waiting for this tool"):
        await session.run("Go.")

    gateway.script = [Call("ask", {"session_id": "inner"}), held()]
    count = len(gateway.requests)
    async with session.stream("Go."):
        await api.eventually(lambda: len(gateway.requests) == count + 2)
    history = await harness.session("inner").history()
    assert [e.reason for e in history if type(e) is dsh_trio.TurnEnded][-1] == "aborted"


@scenario
async def healing(api, harness, gateway):
    harness.set_heal_rules([HealRule("*")])
    gateway.script = [Reply("Whole.", ending="stop-reason")]
    assert len((await harness.run("Go.")).heals) == 1
    harness.set_heal_rules([])


@scenario
async def the_client(api, harness, gateway):
    client = harness.client
    with pytest.raises(dsh_trio.JsonRpcError):
        await client.request("no/such", timeout=30)
    await client.notify("no/such")
    async with client.subscribe_session_tree("raw") as events:
        assert await client.session_prompt("raw", "Hi.")
        async for event in events:
            if type(event) is dsh_trio.TurnEnded:
                break
    await client.session_prompt("unwatched", "Hi.")
    while True:
        event = await client.next_notification()
        if type(event) is dsh_trio.TurnEnded and event.session_id == "unwatched":
            break


async def first_delta(run):
    async for event in run:
        if type(event) is TextDelta:
            return


@pytest.mark.parametrize("name", APIS)
def test_scenarios(name, gateway, options):
    api = APIS[name]

    async def main():
        async with api.open_harness(**options) as harness:
            [pid] = harness.pids
            for each in SCENARIOS:
                gateway.script = echo
                await each(api, harness, gateway)
            async with harness.session() as session, session.stream("last") as run:
                await run.wait()
            assert harness.pid == pid
        assert (is_alive(pid), harness.pid) == (False, None)
        assert (await run.wait()).usage == run.usage
        run.cancel()
        await session.aclose()
        with pytest.raises(dsh_trio.TransportClosedError, match="closed"):
            await harness.run("Too late.")

    api.run(main)


@pytest.mark.parametrize("name", APIS)
def test_a_pool(name, fake_runtime, fake_options):
    api, fake_runtime.script = APIS[name], echo

    async def main():
        async with api.open_pool(2, **fake_options, lazy=True) as pool:
            await pool.start()
            async with pool.stream("one") as one, pool.stream("two") as two:
                assert (await one.wait()).final_response == "re: one"
                assert (await two.wait()).final_response == "re: two"

    api.run(main)


class Problems(Exception):
    def __len__(self):
        return 0


@pytest.mark.parametrize("name", APIS)
def test_an_exception_that_is_false_is_raised(name, gateway, options):
    api = APIS[name]
    gateway.script = lambda request: Call("check")

    def check():
        raise Problems

    def hook(name, arguments):
        raise Problems

    async def main():
        async with api.open_harness(**options, tools=[check]) as harness:
            with pytest.raises(Problems):
                await harness.run("Check.")
            with pytest.raises(Problems):
                async with harness.stream("Check.", before_tool=hook) as run:
                    async for _ in run:
                        pass
            with pytest.raises(Problems):
                await run.wait()
        with pytest.raises(Problems):
            await run.wait()
        assert len(gateway.requests) == 2

    api.run(main)
