"""`tracer_provider=`, on the fake runtime."""

import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
import trio
import trio.testing
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind

from dsh_trio import (
    Budget,
    HarnessError,
    Subagent,
    ToolError,
    TurnError,
    Usage,
    open_harness,
    open_pool,
)
from dsh_trio._tracing import _spans
from dsh_trio.testing import Call, HttpError, Reply
from tests.spans import CHAT, Spans, tokens
from tests.support import bash, subagent, was_told_of_subagent

RUN = "invoke_agent"


@pytest.fixture
def spans():
    return Spans()


@pytest.fixture
async def harness(fake_options, spans):
    async with open_harness(**fake_options, tracer_provider=spans.provider) as harness:
        yield harness


async def stall() -> str:
    await trio.sleep_forever()


async def test_names_kinds_and_attributes(fake_runtime, harness, spans):
    fake_runtime.builtins["bash"] = lambda arguments: "files"
    fake_runtime.script = [
        Reply(calls=[bash("ls")], input_tokens=100, output_tokens=5),
        Reply("Done.", input_tokens=200, output_tokens=7),
    ]
    result = await harness.run("Go.", session_id="s")
    [run], [tool], requests = map(spans.named, (RUN, "execute_tool bash", CHAT))
    first, _ = sorted(requests, key=tokens)  # Both may start within one millisecond.
    assert (run.kind, tool.kind, first.kind) == (*[SpanKind.INTERNAL] * 2, SpanKind.CLIENT)
    shared = {
        "gen_ai.conversation.id": "s",
        "gen_ai.provider.name": "deepseek",
        "gen_ai.request.model": "deepseek-v4-flash",
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.cache_creation.input_tokens": 0,
    }
    assert dict(run.attributes) == shared | {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.response.finish_reasons": ("completed",),
        "gen_ai.usage.input_tokens": 300,
        "gen_ai.usage.output_tokens": 12,
        "dsh_trio.retries": 0,
        "dsh_trio.heals": 0,
    }
    assert dict(first.attributes) == shared | {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.stream": True,
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 5,
    }
    [call] = [event for event in result.events if event.type == "tool/call"]
    assert dict(tool.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "bash",
        "gen_ai.tool.call.id": call.call_id,
        "gen_ai.tool.type": "extension",
    }


async def test_a_garbled_name_takes_no_arguments_into_a_span(fake_runtime, harness, spans):
    fake_runtime.script = [Call('bash(command="secret")'), "Done."]
    await harness.run("Go.")
    [tool] = spans.named("execute_tool invalid")
    assert "secret" not in str(dict(tool.attributes))


def test_cached_tokens_count_as_input():
    assert _spans.tokens(Usage(1, 20, cache_read_tokens=300, cache_write_tokens=4000)) == {
        "gen_ai.usage.input_tokens": 4301,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 300,
        "gen_ai.usage.cache_creation.input_tokens": 4000,
    }


async def test_what_tools_and_hooks_do_nests_under_their_call(fake_runtime, harness, spans):
    def in_thread() -> str:
        with spans.span("query"):
            return "row"

    async def ask() -> str:
        return (await harness.run("inner")).final_response

    async def before_tool(name, arguments):
        with spans.span("check"):
            return True

    fake_runtime.script = [Reply(calls=[Call("in_thread"), Call("ask")]), "Inner.", "Done."]
    with spans.span("caller"):
        await harness.run("Go.", tools=[in_thread, ask], before_tool=before_tool)
    run = f"caller > {RUN}"
    assert spans.paths() == [
        "caller",
        run,
        *[f"{run} > {CHAT}"] * 2,
        f"{run} > execute_tool ask",
        f"{run} > execute_tool ask > check",
        f"{run} > execute_tool ask > {RUN}",
        f"{run} > execute_tool ask > {RUN} > {CHAT}",
        f"{run} > execute_tool in_thread",
        f"{run} > execute_tool in_thread > check",
        f"{run} > execute_tool in_thread > query",
    ]
    assert spans.named("execute_tool ask")[0].attributes["gen_ai.tool.type"] == "function"


async def test_concurrent_runs_of_a_pool_keep_their_callers(fake_runtime, fake_options, spans):
    async def work(name):
        with spans.span(name):
            await pool.run(name, model=name)

    fake_runtime.script = lambda request: "Done."
    async with (
        open_pool(2, **fake_options, tracer_provider=spans.provider) as pool,
        trio.open_nursery() as nursery,
    ):
        for name in "abc":
            nursery.start_soon(work, name)
    chats = [path for path in spans.paths() if "chat" in path]
    assert chats == [f"{name} > {RUN} > chat {name}" for name in "abc"]


@pytest.mark.parametrize("tool", ["subagent", "helper"])
async def test_subagents_nest_under_their_own_calls(
    fake_runtime, harness, spans, autojump_clock, tool
):
    async def note(task: str) -> str:
        with spans.span(task):
            return "noted"

    async def before_tool(name, arguments):  # They start in another order than they were called.
        await trio.sleep({"task": 2, "task two": 1}.get(arguments.get("prompt"), 0))
        return True

    def script(request):
        if request.tool_results or was_told_of_subagent(request):
            return "Done."
        if request.prompt == "Go.":
            return Reply(calls=[Call(tool, subagent(task).arguments) for task in tasks])
        return Call("note", {"task": max((t for t in tasks if t in request.prompt), key=len)})

    tasks, fake_runtime.script = ["task", "task two", "other"], script
    options = {"tools": [note], "before_tool": before_tool}
    result = await harness.run("Go.", **options, subagents={"helper": Subagent("Helps.")})
    ids = [event.call_id for event in result.events if event.type == "tool/call"]
    for task, id in zip(tasks, ids, strict=True):
        [own] = spans.named(task)
        path = f"{RUN} > execute_tool {tool} > {RUN} {tool} > execute_tool note > {task}"
        assert path in spans.paths()
        agent = spans.parent(spans.parent(own))
        assert spans.parent(agent).attributes["gen_ai.tool.call.id"] == id
        assert (agent.attributes["gen_ai.agent.name"], sum(tokens(agent))) == (tool, 36)
    billed = sum(sum(tokens(span)) for span in spans.named(CHAT))
    assert billed == sum(tokens(spans.named(RUN)[0])) == result.usage.total_tokens


async def test_retries_and_failures_quote_nothing(fake_runtime, harness, spans, autojump_clock):
    async def refuse(text: str) -> str:
        raise ToolError(f"no {text}")

    async def crash() -> str:
        raise KeyError("SECRET")

    fake_runtime.script = [
        HttpError(503, "SECRET"),
        Reply("SECRET", reasoning="SECRET", calls=[Call("refuse", {"text": "SECRET"})]),
        Call("helper", {"prompt": "SECRET"}),
        HttpError(401, "SECRET"),
        Call("crash"),
    ]
    options = {"tools": [refuse, crash], "subagents": {"helper": Subagent("SECRET")}}
    with pytest.raises(KeyError):
        await harness.run("SECRET", system_prompt="SECRET", **options)
    assert spans.paths() == [
        f"{RUN} !KeyError",
        *[f"{RUN} > {CHAT}"] * 3,
        f"{RUN} > {CHAT} !SERVER",
        f"{RUN} > execute_tool crash !KeyError",
        f"{RUN} > execute_tool helper !TOOL_ERROR",
        f"{RUN} > execute_tool helper > {RUN} helper !AUTH",
        f"{RUN} > execute_tool helper > {RUN} helper > {CHAT} !AUTH",
        f"{RUN} > execute_tool refuse !TOOL_ERROR",
    ]
    assert spans.named(RUN)[0].attributes["dsh_trio.retries"] == 1
    chats = [span for span in spans.exporter.get_finished_spans() if span.name == CHAT]
    assert [span.attributes.get("dsh_trio.retry") for span in chats[:3]] == [None, 1, None]
    assert "SECRET" not in spans.as_text()


@pytest.mark.parametrize("how", ["CANCELLED", "TransportClosedError"])
@pytest.mark.parametrize(
    ("script", "cut"),
    [
        ([Reply("Late.", delay=3600)], [CHAT]),
        ([Call("stall")], ["execute_tool stall"]),
        (
            [Call("helper", {"prompt": "Help."}), Reply("Late.", delay=3600)],
            ["execute_tool helper", f"{RUN} helper", CHAT],
        ),
    ],
)
async def test_what_is_cut_short_ends_with_the_cause(
    fake_runtime, harness, spans, script, cut, how
):
    fake_runtime.script = script
    session = harness.session(model="deepseek-v4-flash")
    with suppress(HarnessError):
        async with session.stream(
            "Go.", tools=[stall], subagents={"helper": Subagent("H.")}
        ) as run:
            await trio.testing.wait_all_tasks_blocked()
            run.cancel() if how == "CANCELLED" else fake_runtime.crash()
            await run.wait()
    failed = [path for path in spans.paths() if "!" in path]
    assert failed == [" > ".join([RUN, *cut[:n]]) + f" !{how}" for n in range(len(cut) + 1)]


async def test_every_span_ends_wherever_a_cancel_lands(
    fake_runtime, harness, spans, autojump_clock
):
    async def nap() -> str:
        await trio.sleep(1)
        return "rested"

    def script(request):
        calls = [Call("nap")]
        if request.prompt == "Go.":
            calls += [subagent("child"), Call("helper", {"prompt": "Help."})]
        return Reply("Done.", delay=1) if request.tool_results else Reply(calls=calls, delay=1)

    fake_runtime.script = script
    for halves in range(1, 12):
        spans.clear()
        with trio.move_on_after(halves / 2) as scope:
            await harness.run("Go.", tools=[nap], subagents={"helper": Subagent("Helps.")})
        assert spans.paths()[0] == RUN + " !CANCELLED" * scope.cancelled_caught


async def test_a_spent_budget_adds_no_request(fake_runtime, harness, spans):
    fake_runtime.builtins["bash"] = lambda arguments: "files"
    fake_runtime.script = lambda request: bash("ls")
    with pytest.raises(TurnError, match="BUDGET"):
        await harness.run("Go.", budget=Budget(steps=1))
    assert spans.paths() == [f"{RUN} !BUDGET", f"{RUN} > {CHAT}", f"{RUN} > execute_tool bash"]


async def test_spans_end_while_nobody_reads(fake_runtime, harness, spans):
    fake_runtime.script = ["Done."]
    async with harness.stream("Go.") as run:
        await trio.testing.wait_all_tasks_blocked()
        unread = time.time_ns()
        assert spans.paths() == [RUN, f"{RUN} > {CHAT}"]
        assert "assistant/message" in [event.type async for event in run]
    assert [span.end_time <= unread for span in spans.ended] == [True, True]


async def test_a_subagent_that_outlives_the_run(fake_runtime, harness, spans):
    hold = threading.Event()

    def script(request):
        if request.prompt != "Go.":
            return Reply(["Still", " here."], hold=hold)
        return "Started." if request.tool_results else subagent("child")

    fake_runtime.script = script
    await harness.session().run("Go.", until="idle")
    assert not any("!" in path for path in spans.paths())
    assert spans.named(f"{RUN} subagent")[0].attributes["dsh_trio.unfinished"]


async def test_without_the_bridge(fake_runtime, fake_options, spans, autojump_clock):
    fake_runtime.script = [HttpError(503), Reply("Done.", input_tokens=3, output_tokens=4)]
    options = {"bridge": False, "model": "m", "tracer_provider": spans.provider}
    async with open_harness(**fake_options, **options) as harness:
        await harness.run("Go.")
    assert spans.paths() == [RUN, f"{RUN} > chat m", f"{RUN} > chat m !SERVER"]
    assert sorted(map(tokens, spans.ended)) == [(0, 0), (3, 4), (3, 4)]


async def test_a_run_on_a_closed_harness(fake_options, spans):
    async with open_harness(**fake_options, tracer_provider=spans.provider) as harness:
        pass
    with pytest.raises(HarnessError) as caught:
        await harness.run("Go.")
    assert spans.paths() == [f"{RUN} !{type(caught.value).__name__}"]


@pytest.mark.parametrize("method", ["on_start", "on_end"])
async def test_a_broken_processor_spares_the_run(fake_runtime, harness, spans, caplog, method):
    async def look() -> str:
        return "seen"

    broken = SpanProcessor()
    setattr(broken, method, lambda *args, **kwargs: 1 / 0)
    spans.provider.add_span_processor(broken)
    fake_runtime.script = [Call("look"), "Done."]
    assert (await harness.run("Go.", tools=[look])).final_response == "Done."
    assert "ZeroDivisionError" in caplog.text


async def test_what_is_no_provider_is_refused(fake_options):
    with pytest.raises(TypeError, match=r"tracer_provider must be .*, not bool"):
        async with open_harness(**fake_options, tracer_provider=True):
            pass


PROGRAM = """
import sys, trio, dsh_trio
from dsh_trio.testing import FakeRuntime

async def main(**options):
    with FakeRuntime(["Done."]) as fake:
        async with dsh_trio.open_harness(**fake.options(), **options) as harness:
            await harness.run("Go.")

trio.run(main)
print([name for name in sys.modules if "opentelemetry" in name or "_tracing" in name])
sys.modules["opentelemetry"] = None
trio.run(lambda: main(tracer_provider=object()))
"""


def test_only_the_option_needs_the_extra():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "[]\n"
    assert done.stderr.endswith("needs OpenTelemetry: pip install 'dsh-trio[otel]'\n")
