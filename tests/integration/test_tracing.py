"""`tracer_provider=`, on the real runtime."""

import os
import signal
import threading

import pytest

from dsh_trio import Budget, HealRule, Subagent, TransportClosedError, TurnError, open_harness
from dsh_trio.testing import Call, HttpError, Reply
from tests.spans import CHAT, Spans, tokens
from tests.support import bash, subagent

RUN = "invoke_agent"


async def test_one_runtime_traced_through_good_and_bad_runs(gateway, options):
    spans = Spans()
    traced = {"tracer_provider": spans.provider, "heal": [HealRule("*")]}
    async with open_harness(**options, **traced) as harness:
        for case in (delegation, retry_and_repair, compaction, budget, cancel, failed_calls, crash):
            spans.clear()
            await case(gateway, harness, spans)
            assert "SECRET" not in spans.as_text()
            for span in spans.ended:
                if parent := spans.parent(span):
                    assert parent.start_time <= span.start_time <= span.end_time


async def delegation(gateway, harness, spans):
    def look() -> str:
        with spans.span("query"):
            return "SECRET"

    def script(request):
        if request.tool_results:
            return "SECRET"
        if request.prompt != "SECRET":
            return Call("look")
        helper = Call("helper", {"prompt": "SECRET help"})
        return Reply(calls=[bash("echo SECRET"), subagent("SECRET task"), helper])

    gateway.script = script
    with spans.span("caller"):
        result = await harness.run("SECRET", tools=[look], subagents={"helper": Subagent("H.")})
    run = f"caller > {RUN}"
    expected = {"caller", run, f"{run} > {CHAT}", f"{run} > execute_tool bash"}
    for name in ("subagent", "helper"):
        call = f"{run} > execute_tool {name}"
        agent = f"{call} > {RUN} {name}"
        look_call = f"{agent} > execute_tool look"
        expected |= {call, agent, f"{agent} > {CHAT}", look_call, f"{look_call} > query"}
    assert set(spans.paths()) == expected
    assert len(spans.named(CHAT)) == len(gateway.requests)
    assert sum(sum(tokens(span)) for span in spans.named(CHAT)) == result.usage.total_tokens
    called = next(event for event in result.events if event.type == "tool/call")
    assert spans.named("execute_tool bash")[0].start_time // 10**6 == round(called.time * 1000)


async def retry_and_repair(gateway, harness, spans):
    gateway.script = [HttpError(503, "SECRET"), Reply("SECRET", ending="stop-reason")]
    [heal] = (await harness.run("SECRET")).heals
    assert spans.paths() == [RUN, f"{RUN} > {CHAT}", f"{RUN} > {CHAT} !SERVER"]
    run, _, healed = (span.attributes for span in spans.ended)
    assert (run["dsh_trio.retries"], run["dsh_trio.heals"], healed["dsh_trio.retry"]) == (1, 1, 1)
    assert healed["dsh_trio.heal.repairs"] == heal.repairs
    assert healed["dsh_trio.heal.evidence"] == heal.evidence


async def compaction(gateway, harness, spans):
    overflow = HttpError(400, "This model's maximum context length is exceeded")
    gateway.script = ["SECRET " * 2000, overflow, " ", "A summary.", "Done."]
    await harness.run("Fill.", session_id="long")
    spans.clear()
    await harness.run("Overflow.", session_id="long")
    requests = [span.attributes for span in spans.named(CHAT)]
    assert [(each.get("error.type"), "dsh_trio.compaction" in each) for each in requests] == [
        ("CONTEXT_WINDOW_EXCEEDED", False),
        ("COMPACTION_FAILED", True),
        (None, True),
        (None, False),
    ]


async def budget(gateway, harness, spans):
    gateway.script = [bash("true")]
    with pytest.raises(TurnError, match="BUDGET"):
        await harness.run("SECRET", budget=Budget(steps=1))
    assert spans.paths() == [f"{RUN} !BUDGET", f"{RUN} > {CHAT}", f"{RUN} > execute_tool bash"]


async def interrupt(gateway, harness, stop):
    gateway.script = [Reply(["SECRET", " more"], hold=threading.Event())]
    async with harness.stream("SECRET") as run:
        async for event in run:
            if event.type == "assistant/chunk":
                stop(run)


async def cancel(gateway, harness, spans):
    with pytest.raises(TurnError, match="CANCELLED"):
        await interrupt(gateway, harness, lambda run: run.cancel())
    assert spans.paths() == [f"{RUN} !CANCELLED", f"{RUN} > {CHAT} !CANCELLED"]


async def failed_calls(gateway, harness, spans):
    gateway.script = [Call("read", {"file_path": "SECRET"}), bash("sleep 100")]
    async with harness.stream("SECRET") as run:
        async for event in run:
            if event.type == "tool/call" and event.name == "bash":
                break
    assert spans.paths()[-2:] == [
        f"{RUN} > execute_tool bash !CANCELLED",
        f"{RUN} > execute_tool read !FS_NOT_FOUND",
    ]


async def crash(gateway, harness, spans):
    pid = harness.pid
    with pytest.raises(TransportClosedError):
        await interrupt(gateway, harness, lambda run: harness.pid and os.kill(pid, signal.SIGKILL))
    assert spans.paths() == [f"{path} !TransportClosedError" for path in (RUN, f"{RUN} > {CHAT}")]
