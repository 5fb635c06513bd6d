"""Leaving a scope stops the agent."""

import signal
import subprocess
import sys

import pytest
import trio

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.testing import Call, Reply
from tests.support import (
    VERSIONS,
    Sleeper,
    bash,
    echo,
    eventually,
    held,
    is_alive,
    subagent,
    wait_for,
)


async def cancel_when(condition, run, *args):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, *args)
        await condition()
        nursery.cancel_scope.cancel()


async def assert_quiet_and_usable(gateway, session):
    """No request follows a cancel: the next one is the next run's."""
    count = len(gateway.requests)
    gateway.script = echo
    assert (await session.run("next")).final_response == "re: next"
    assert [request.prompt for request in gateway.requests[count:]] == ["next"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_cancel_closes_the_stream_and_kills_commands(gateway, options_for, version):
    async with open_harness(**options_for(version)) as harness:
        pid, session = harness.pid, harness.session()
        gateway.script = [held()]
        async with session.stream("Talk.") as run:
            async for event in run:
                if isinstance(event, dsh_trio.TextDelta):
                    break
        await wait_for(gateway.requests[0].disconnected)
        await assert_quiet_and_usable(gateway, session)

        older, background, foreground = Sleeper(), Sleeper(), Sleeper()
        gateway.script = [bash(older.command, run_in_background=True), "Started."]
        await session.run("Start a server.")
        gateway.script = [
            bash(background.command, run_in_background=True),
            bash(foreground.command),
        ]
        started = lambda: eventually(lambda: foreground.is_running() and background.is_running())  # noqa: E731
        await cancel_when(started, session.run, "Sleep.")
        await eventually(lambda: not foreground.is_running() and not background.is_running())
        assert older.is_running()
        await assert_quiet_and_usable(gateway, session)
        assert harness.pid == pid
    assert not older.is_running()


@pytest.mark.parametrize("version", VERSIONS[:2])
async def test_cancel_reaches_subagents_and_spares_other_sessions(gateway, options_for, version):
    bystander = held("by")

    def script(request):
        match request.user_texts[0]:
            case "other":
                return bystander
            case "child":
                return held()
        return "Waiting." if request.tool_results else subagent("child")

    gateway.script = script
    async with open_harness(**options_for(version)) as harness:
        session = harness.session()
        async with harness.session().stream("other") as other:
            await cancel_when(lambda: gateway.wait_for_request(4), session.run, "root")
            [child] = [request for request in gateway.requests if request.prompt == "child"]
            await wait_for(child.disconnected)
            assert len(gateway.requests) == 4
            await assert_quiet_and_usable(gateway, session)
            bystander.hold.set()
            assert (await other.wait()).final_response == "by and more"


async def test_cancel_stops_a_goal(gateway, options):
    gateway.script = [Call("create_goal", {"objective": "Never stop."}), "Set.", held()]
    async with open_harness(**options) as harness:
        session = harness.session()
        await cancel_when(lambda: gateway.wait_for_request(3), session.run, "Go.")
        await assert_quiet_and_usable(gateway, session)


async def test_cancel_straight_after_the_prompt(gateway, options):
    gateway.script = lambda request: held() if request.prompt == "brief" else echo(request)
    async with open_harness(**options) as harness:
        session = harness.session()
        for _ in range(5):
            async with session.stream("brief"):
                pass
        assert (await session.run("next")).final_response == "re: next"


async def test_an_exception_in_the_callback_stops_the_run(gateway, options):
    def callback(event):
        if isinstance(event, dsh_trio.ToolCall):
            raise KeyError("mine")

    sleeper = Sleeper()
    gateway.script = [bash(sleeper.command)]
    async with open_harness(**options) as harness:
        session = harness.session()
        with pytest.raises(KeyError, match="mine"):
            await session.run("Sleep.", on_notification=callback)
        await eventually(lambda: not sleeper.is_running())
        await assert_quiet_and_usable(gateway, session)


async def test_without_the_bridge_a_cancel_restarts_after_other_runs(gateway, options):
    bystander = held("by")
    gateway.script = lambda request: bystander if request.prompt == "other" else held()
    async with open_harness(**options, bridge=False) as harness:
        pid, session = harness.pid, harness.session()
        async with harness.session().stream("other") as other:
            await cancel_when(lambda: gateway.wait_for_request(2), session.run, "Talk.")
            assert is_alive(pid)
            bystander.hold.set()
            assert (await other.wait()).final_response == "by and more"
        assert not is_alive(pid)
        await assert_quiet_and_usable(gateway, session)


async def test_the_body_fails_as_itself_and_leaves_no_runtime(gateway, options):
    error = ExceptionGroup("the caller's own", [ValueError()])
    with pytest.raises(ExceptionGroup) as caught:
        async with open_harness(**options) as harness:
            pid = harness.pid
            raise error
    assert (caught.value.message, caught.value.exceptions) == (error.message, error.exceptions)
    assert not is_alive(pid)

    gateway.script = [held()]
    with trio.CancelScope() as scope, pytest.raises(trio.Cancelled) as cancelled:
        async with open_harness(**options) as harness, harness.session().stream("Talk.") as run:
            pid = harness.pid
            scope.cancel()
            await run.wait()
    assert cancelled.type is trio.Cancelled
    assert not is_alive(pid)
    with pytest.raises(dsh_trio.TransportClosedError, match="closed"):
        await harness.run("Too late.")


PROGRAM = """
import signal, trio, dsh_trio

async def main():
    async with dsh_trio.open_harness(api_key="key") as harness:
        print(harness.pid, flush=True)
        await harness.run("Sleep.")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    trio.run(main)
except KeyboardInterrupt:
    print("interrupted")
"""


async def test_ctrl_c(gateway, workspace, monkeypatch):
    sleeper = Sleeper()
    gateway.script = [bash(sleeper.command)]
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    argv = [sys.executable, "-c", PROGRAM]
    process = await trio.lowlevel.open_process(argv, cwd=workspace, stdout=subprocess.PIPE)
    await eventually(sleeper.is_running)
    process.send_signal(signal.SIGINT)
    async with process.stdout:
        pid, last_words = b"".join([data async for data in process.stdout]).split()
    assert (await process.wait(), last_words) == (0, b"interrupted")
    assert not is_alive(int(pid))
    assert not sleeper.is_running()


@pytest.mark.parametrize("version", VERSIONS)
async def test_cancel_before_the_response_starts(gateway, options_for, version):
    gateway.script = [Reply("Too late.", delay=100)]
    async with open_harness(**options_for(version)) as harness:
        session = harness.session()
        await cancel_when(gateway.wait_for_request, session.run, "Talk.")
        await wait_for(gateway.requests[0].disconnected)
        await assert_quiet_and_usable(gateway, session)
        history = await session.history()
    endings = [event.reason for event in history if isinstance(event, dsh_trio.TurnEnded)]
    assert endings == ["aborted", "completed"]


async def test_cancel_on_sdk_minimal(gateway, options):
    sleeper = Sleeper()
    gateway.script = [Call("bash", {"command": sleeper.command})]
    async with open_harness(**options, profile="sdk-minimal") as harness:
        session = harness.session()
        await cancel_when(lambda: eventually(sleeper.is_running), session.run, "Sleep.")
        await eventually(lambda: not sleeper.is_running())
        await assert_quiet_and_usable(gateway, session)


async def test_closing_fails_outer_tasks_with_one_clear_error(gateway, options):
    gateway.script = lambda request: held()
    messages = set()

    async def run():
        with pytest.raises(dsh_trio.TransportClosedError) as caught:
            await harness.run("Talk.")
        messages.add(str(caught.value))

    async with trio.open_nursery() as outer, open_harness(**options) as harness:
        for _ in range(30):
            outer.start_soon(run)
        await gateway.wait_for_request()
        outer.start_soon(run)
    assert messages <= {"the runtime is shutting down", "the harness is closed"}
