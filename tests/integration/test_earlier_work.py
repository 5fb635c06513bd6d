"""Work that outlasts a turn is waited for, and work of an earlier run never becomes an answer."""

import threading

import pytest
import trio

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.testing import Call, Reply
from tests.support import VERSIONS, Sleeper, bash, echo, held, subagent, wait_for


@pytest.mark.parametrize("version", VERSIONS)
async def test_an_earlier_runs_job_ends_during_the_last_request(gateway, options_for, version):
    job, answer = Sleeper(), held("4")
    gateway.script = [bash(job.command, run_in_background=True), "Started.", answer, "Noted."]
    async with open_harness(**options_for(version)) as harness:
        session = harness.session()
        await session.run("Build.")
        async with session.stream("What is 2+2?") as run:
            await wait_for((await gateway.wait_for_request(3)).streaming)
            await job.kill()
            await session.history()  # A round trip, for the runtime to notice.
            answer.hold.set()
            result = await run.wait()
        notice = await gateway.wait_for_request(4)
    assert result.final_response == "4 and more"
    assert notice.prompt.startswith("background job")


async def test_a_run_waits_for_what_an_idle_run_left(gateway, options):
    child, results = held("late"), []

    def script(request):
        if request.user_texts[0] == "child":
            return child
        if request.prompt == "delegate":
            return "Waiting." if request.tool_results else subagent("child")
        return echo(request) if request.prompt in ("chat", "sum") else "Report of the child."

    async def ask():
        results.append(await session.run("sum"))

    gateway.script = script
    async with open_harness(**options) as harness:
        session = harness.session()
        await session.run("delegate", until="idle")
        assert (await session.run("chat", until="idle")).final_response == "re: chat"
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
            await session.history()
            child.hold.set()
    assert results[0].final_response == "re: sum"
    assert {event.session_id for event in results[0].notifications} == {session.id}


ONE_AGENT = {
    "meta": {"name": "one", "description": "One agent."},
    "script": "return await agent('child')",
    "run_in_background": True,
}


@pytest.mark.parametrize("delegation", [subagent("child"), Call("workflow", ONE_AGENT)])
async def test_what_an_earlier_run_left_is_not_an_idle_runs_answer(gateway, options, delegation):
    child, answer, heard = held("late"), held("4"), threading.Event()

    def script(request):
        if request.user_texts[0] == "child":
            return child
        if request.prompt == "delegate":
            return "Waiting." if request.tool_results else delegation
        if request.prompt == "sum":
            return answer
        heard.set()
        return "Report of the child."

    gateway.script = script
    async with open_harness(**options) as harness:
        session = harness.session()
        await session.run("delegate", until="idle")
        async with session.stream("sum", until="idle") as run:
            await wait_for((await gateway.wait_for_request(4)).streaming)
            child.hold.set()
            end = "job/settled" if delegation.name == "workflow" else "subagent.finished"
            async for event in run:
                if event.type == end:
                    await session.history()  # A round trip, for the notice to be sent.
                    answer.hold.set()
            assert (await run.wait()).final_response == "4 and more"
        await wait_for(heard)


@pytest.mark.parametrize("closes_session", [False, True])
async def test_a_waiting_report_outlives_a_cancel_and_a_close(gateway, options, closes_session):
    job = Sleeper()
    gateway.script = [bash(job.command, run_in_background=True), "Started.", held(), "4", "5"]
    async with open_harness(**options) as harness:
        session = harness.session("mine")
        await session.run("Build.")
        async with session.stream("Cancelled.") as run:
            await wait_for((await gateway.wait_for_request(3)).streaming)
            await job.kill()
            async for event in run:
                if event.type == "job/settled":
                    break
            await session.history()  # A round trip, for the notice to be sent.
        if closes_session:
            await session.aclose()
    async with open_harness(**options) as harness:
        async with harness.session("mine") as session:
            with pytest.raises(dsh_trio.TurnError, match="BUDGET"):  # Its turn takes the report.
                await session.run("Stopped.", budget=dsh_trio.Budget(steps=0))
        assert (await harness.run("Sum.", session_id="mine")).final_response == "4"
    async with open_harness(**options) as harness:
        assert (await harness.run("Again.", session_id="mine")).final_response == "5"
    for request in gateway.requests[-2:]:
        assert "".join(request.user_texts).count("background job ") == 1


async def test_a_background_workflow_holds_the_run_open(gateway, options):
    root_is_idle = threading.Event()
    workflow = {
        "meta": {"name": "two", "description": "Two agents in turn."},
        "script": "await agent('first'); return await agent('second')",
        "run_in_background": True,
    }

    def script(request):
        if request.user_texts[0] != "Go.":
            return Reply(["part", " done"], hold=root_is_idle)
        if request.prompt == "Go.":
            return "Started." if request.tool_results else Call("workflow", workflow)
        return "All done."

    def watch(event):
        if isinstance(event, dsh_trio.StatusChanged) and event.status == "idle":
            root_is_idle.set()

    gateway.script = script
    # The sandbox hides /tmp, where the runtime that runs the script may be installed.
    async with open_harness(**options, permission_mode="danger-full-access") as harness:
        result = await harness.run("Go.", on_notification=watch)
    assert result.final_response == "All done."
    assert sum(request.user_texts[0] != "Go." for request in gateway.requests) == 2


async def test_a_goal_that_runs_out_of_rounds_is_an_error(gateway, options):
    goal = Call("create_goal", {"objective": "Endless.", "max_goal_rounds": 2})
    gateway.script = [goal, "Set.", "Working.", "Still working.", "Fine."]
    async with open_harness(**options) as harness:
        session = harness.session()
        with pytest.raises(dsh_trio.TurnError, match="limit of 2 rounds") as caught:
            await session.run("Go.")
        assert (await session.run("Never mind.")).final_response == "Fine."
    assert caught.value.code == "GOAL_BLOCKED"


async def test_an_output_that_a_steer_overtakes_is_asked_for_again(gateway, options):
    stale = Reply(
        ["Here", "."], calls=[Call("submit_output", {"output": 1})], hold=threading.Event()
    )
    gateway.script = [stale, "Correction: it is two.", "```json\n2\n```"]
    async with open_harness(**options) as harness, harness.session().stream("?", output=int) as run:
        await gateway.wait_for_request()
        await run.steer("Check again.")
        stale.hold.set()
        assert (await run.wait()).output == 2
