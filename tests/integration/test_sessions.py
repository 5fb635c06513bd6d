"""Sessions outlive their runtime, and are freed in it."""

import gc
import json
import os
import signal
import tracemalloc

import pytest
import trio

import dsh_trio
from dsh_trio import open_harness, open_pool
from dsh_trio.testing import Call, Reply
from tests.support import CLASSIC, CURRENT, PREVIOUS, VERSIONS, bash, echo, held, subagent, wait_for


@pytest.mark.parametrize(
    ("version", "bridge"), [(v, True) for v in VERSIONS] + [(VERSIONS[0], False)]
)
async def test_a_session_continues_in_a_new_process(gateway, options_for, version, bridge):
    gateway.script = echo
    options = options_for(version) | {"bridge": bridge}
    async with open_harness(**options) as harness:
        await harness.run("first", session_id="review 42")
    async with open_harness(**options) as harness:
        with pytest.raises(dsh_trio.SessionNotFoundError, match="missing"):
            await harness.resume("missing")
        assert (await harness.session("review 42").run("second")).final_response == "re: second"
    assert gateway.requests[-1].user_texts == ["first", "second"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_listing_history_and_release(gateway, options_for, version, workspace):
    gateway.script = echo
    async with open_harness(**options_for(version)) as harness:
        one_shot = await harness.run("once")
        async with harness.session("x" * 200) as session:
            await session.run("hello")
            live = await session.history()
        assert await session.history() == live
        assert [e.text for e in live if isinstance(e, dsh_trio.AssistantMessage)] == ["re: hello"]
        listed = await harness.sessions()
        assert [info.id for info in listed] == [session.id, one_shot.session_id]
        assert listed[0].cwd == str(workspace)
        with pytest.raises(dsh_trio.SessionNotFoundError):
            await harness.session("missing").history()
        await (await harness.resume(one_shot.session_id)).run("twice")
    assert gateway.requests[-1].user_texts == ["once", "twice"]


async def test_a_session_has_one_owner_at_a_time(gateway, options):
    gateway.script = echo
    async with open_harness(**options) as first, open_harness(**options) as second:
        await first.run("mine", session_id="shared")
        with pytest.raises(dsh_trio.SessionBusyError):
            await second.run("no", session_id="shared")
        await first.session("shared").aclose()
        await second.run("now mine", session_id="shared")
    assert gateway.requests[-1].user_texts == ["mine", "now mine"]


async def test_working_directory(options, options_for, workspace):
    (workspace / "sub").mkdir()
    async with open_harness(**options) as harness:
        session = harness.session()
        assert await session.get_working_directory() == str(workspace)
        assert await session.set_working_directory("sub") == str(workspace / "sub")
        with pytest.raises(dsh_trio.JsonRpcError, match="nowhere"):
            await session.set_working_directory("nowhere")
        await session.aclose()
        assert await session.get_working_directory() == str(workspace / "sub")
    async with open_harness(**options_for(CLASSIC)) as harness:
        with pytest.raises(dsh_trio.UnsupportedError, match="working directory"):
            await harness.session().get_working_directory()


@pytest.mark.parametrize("version", [CURRENT, PREVIOUS])
async def test_a_refused_call_stores_no_session_and_removes_none(gateway, options_for, version):
    gateway.script = echo
    route = {"gw": gateway.provider("openai-completions")}
    async with open_harness(**options_for(version), providers=route) as harness:
        await harness.run("Hi.", session_id="old")
        if version == CURRENT:
            await harness.session("empty").get_working_directory()
        before = await harness.sessions()
        for id in (None, "new", *(info.id for info in before)):
            with pytest.raises(dsh_trio.UnsupportedError, match="no images"):
                await harness.run([dsh_trio.image(b"\x89PNG\r\n\x1a\n")], session_id=id)
        if version == PREVIOUS:
            with pytest.raises(dsh_trio.UnsupportedError, match=r"0\.2 or later"):
                await harness.session("new").get_working_directory()
        assert await harness.sessions() == before


def upon_request(monkeypatch, wanted, act):
    request = dsh_trio.sansio.Connection.request

    def watched(self, method, params=None):
        if method == wanted:
            act()
        return request(self, method, params)

    monkeypatch.setattr(dsh_trio.sansio.Connection, "request", watched)


async def test_a_run_that_is_cancelled_while_its_session_opens_stores_none(options, monkeypatch):
    async with open_harness(**options, builtin_tools=[]) as harness:
        with trio.CancelScope() as scope:
            upon_request(monkeypatch, "trio/run/begin", scope.cancel)
            await harness.run("Hi.")
        assert scope.cancelled_caught
        assert await harness.sessions() == []


async def test_a_refused_run_keeps_a_session_that_got_a_title_meanwhile(options, monkeypatch):
    async with open_harness(**options, builtin_tools=[]) as harness:
        session = harness.session()
        async with trio.open_nursery() as nursery:
            upon_request(
                monkeypatch, "trio/run/begin", lambda: nursery.start_soon(session.set_title, "Mine")
            )
            with pytest.raises(dsh_trio.ArgumentError):
                await session.run("Hi.", reasoning_effort="none such")
        assert [info.title for info in await harness.sessions()] == ["Mine"]


@pytest.mark.parametrize("call", ["title", "fork"])
async def test_a_call_that_is_cancelled_once_sent_does_not_keep_its_session_busy(
    gateway, options, call, monkeypatch
):
    upon_request(monkeypatch, f"trio/session/{call}", lambda: scope.cancel())
    gateway.script = echo
    async with open_pool(2, **options, builtin_tools=[]) as pool:
        for number in range(4):
            session, copy = pool.session((await pool.run("First.")).session_id), f"copy-{number}"
            with trio.CancelScope() as scope:
                await (session.set_title("Mine") if call == "title" else session.fork(id=copy))
            await pool.run("Second.", session_id=session.id if call == "title" else copy)
            assert gateway.requests[-1].user_texts == ["First.", "Second."]


async def test_a_result_that_is_shortened_later_is_no_second_result(gateway, options):
    def big() -> str:
        """Say much."""
        return "word " * 9000

    gateway.script = lambda request: (
        "Done."
        if request.tool_results
        else Reply(calls=[Call("big", {})], input_tokens=len(str(request.body)) // 4)
    )
    route = gateway.provider("anthropic-messages")
    route = route._replace(models=[dsh_trio.Model("m", context_window=32_000)])
    async with open_harness(**options, tools=[big], builtin_tools=[], providers={"p": route}) as h:
        session = h.session()
        events = [*(await session.run("Go.")).events, *(await session.run("Again.")).events]
    results = [event for event in events if isinstance(event, dsh_trio.ToolResult)]
    assert [(result.name, len(result.text)) for result in results] == [("big", 45_000)] * 2
    shortened = next(event for event in events if isinstance(event, dsh_trio.ToolResultShortened))
    assert shortened.call_id == results[0].call_id
    assert len(shortened.text) < 10_000


async def test_a_returned_reply_survives_sigkill(gateway, options):
    gateway.script = echo
    async with open_harness(**options) as harness:
        session = harness.session()
        for number in range(7):
            await session.run(str(number))
            os.kill(harness.pid, signal.SIGKILL)
    assert gateway.requests[-1].assistant_texts == [f"re: {number}" for number in range(6)]
    assert len(gateway.requests) == 7


async def test_a_crash_fails_the_active_run_and_not_the_queued_one(gateway, options):
    gateway.script = [held(), "recovered"]
    results = []

    async def queued():
        results.append(await session.run("second"))

    async with open_harness(**options) as harness, trio.open_nursery() as nursery:
        session = harness.session()
        async with session.stream("first") as run:
            nursery.start_soon(queued)
            await wait_for((await gateway.wait_for_request()).streaming)
            await session.steer("left queued at the crash")
            await session.history()
            os.kill(harness.pid, signal.SIGKILL)
            with pytest.raises(dsh_trio.TransportClosedError) as caught:
                await run.wait()
    assert caught.value.exit_code == -signal.SIGKILL
    assert results[0].final_response == "recovered"
    assert gateway.requests[-1].user_texts == ["first", "second"]


async def test_one_shot_runs_leave_nothing_behind(gateway, options):
    gateway.script = echo

    async def footprint_after(runs):
        for _ in range(runs):
            await harness.run("once")
        gateway.requests.clear()
        gc.collect()
        ours = [
            tracemalloc.Filter(True, "*/dsh_trio/sansio/*"),
            tracemalloc.Filter(True, "*/_trio/*"),
        ]
        traces = tracemalloc.take_snapshot().filter_traces(ours).traces
        descriptors = os.listdir(f"/proc/{harness.pid}/fd")
        return len(descriptors), sum(trace.size for trace in traces)

    async with open_harness(**options) as harness:
        await harness.run("warm")
        tracemalloc.start()
        try:
            before, after = await footprint_after(10), await footprint_after(60)
        finally:
            tracemalloc.stop()
    assert after[0] - before[0] < 10
    assert after[1] - before[1] < 60 * 80


async def test_a_pool_spreads_sessions_and_contains_a_crash(gateway, options):
    gateway.script = lambda request: held() if request.prompt == "hold" else echo(request)
    async with open_pool(size=2, **options) as pool:
        pids = pool.pids
        assert len(set(pids)) == 2
        async with pool.session("a").stream("hold") as a, pool.session("b").stream("hold") as b:
            await gateway.wait_for_request(2)
            os.kill(pids[0], signal.SIGKILL)
            crashed = []

            async def watch(run):
                with pytest.raises(dsh_trio.TransportClosedError):
                    await run.wait()
                crashed.append(run.session_id)
                nursery.cancel_scope.cancel()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch, a)
                nursery.start_soon(watch, b)
        assert len(crashed) == 1
        for name in "abab":
            assert (await pool.run(name, session_id=name)).final_response == f"re: {name}"
        assert pids[1] in pool.pids


async def test_a_session_may_have_its_own_workspace(gateway, options, workspace, tmp_path):
    own = tmp_path / "own"
    own.mkdir()
    gateway.script = [bash("touch made"), "Done."]
    async with open_harness(**options) as harness:
        session = harness.session(cwd=own)
        assert await session.get_working_directory() == str(own)
        await session.run("Make it.")
        with pytest.raises(dsh_trio.JsonRpcError, match="has the workspace"):
            await harness.run("Elsewhere.", session_id=session.id, cwd=workspace)
        assert await harness.session().get_working_directory() == str(workspace)
    assert (own / "made").exists()
    assert f'session workspace: \\"{own}' in json.dumps(gateway.requests[0].body)


@pytest.mark.parametrize("version", VERSIONS[:2])
async def test_resuming_applies_this_harness_permission_mode(
    gateway, options_for, version, workspace
):
    def script(request):
        if request.tool_results:
            return "Done."
        if request.user_texts[0] == "child":
            return bash("touch by-child") if request.assistant_texts else "Ready."
        if request.prompt != "write":
            return subagent("child") if request.prompt == "delegate" else "Noted."
        wake = Call("send_message", {"agent_id": child.id, "message": "write"})
        return Reply(calls=[bash("touch by-root"), wake])

    gateway.script = script
    options = options_for(version)
    async with open_harness(**options, permission_mode="danger-full-access") as harness:
        await harness.run("delegate", session_id="old")
        [child] = [info for info in await harness.sessions(subagents=True) if info.parent_id]
    async with open_harness(**options, permission_mode="read-only") as harness:
        result = await harness.run("write", session_id="old")
    outputs = [e.text for e in result.notifications if isinstance(e, dsh_trio.ToolResult)]
    assert sum("Read-only file system" in text for text in outputs) == 2
    gateway.script = lambda request: "Done." if request.tool_results else bash("touch by-root")
    async with open_harness(**options) as harness:
        await harness.run("No mode is named.", session_id="old")
    assert list(workspace.iterdir()) == []
    async with open_harness(**options, permission_mode="workspace-write") as harness:
        await harness.run("Now one is.", session_id="old")
    assert (workspace / "by-root").exists()
