"""Python tools, approvals, the gate and structured output."""

import contextvars
import json
import threading

import msgspec
import pytest
import trio

import dsh_trio
from dsh_trio import ToolError, open_harness
from dsh_trio.testing import Call, HttpError, Reply
from tests.support import VERSIONS, bash, echo, held, subagent, wait_for, was_told_of_subagent

tenant = contextvars.ContextVar("tenant")


def add(a: int, b: int = 1) -> dict[str, int]:
    """Add two numbers.

    Args:
        a: The first.
    """
    assert threading.current_thread() is not threading.main_thread()
    if a < 0:
        raise ToolError("Only positive numbers.")
    return {"sum": a + b}


@pytest.mark.parametrize("version", VERSIONS)
async def test_results_and_errors_go_to_the_model(gateway, options_for, version):
    calls = [Call("add", {"a": 2, "b": 3}), Call("add", {"a": "x"}), Call("add", {"a": -1})]
    gateway.script = [Reply(calls=calls), "Done."]
    async with open_harness(**options_for(version), tools=[add]) as harness:
        result = await harness.run("Add.")
    good, invalid, refused = gateway.requests[1].tool_results
    assert json.loads(good) == {"sum": 5}
    assert "Expected `int`, got `str` - at `$.a`" in invalid
    assert "Only positive numbers." in refused
    errors = [event.is_error for event in result.events if isinstance(event, dsh_trio.ToolResult)]
    assert errors == [False, True, True]
    assert "The first." in json.dumps(gateway.requests[0].body["tools"])


async def test_session_tools_run_concurrently_for_subagents_too(gateway, options):
    arrived, both = [], trio.Event()

    async def meet(who: str) -> str:
        arrived.append((who, tenant.get()))
        if len(arrived) == 3:
            both.set()
        await both.wait()
        return "met"

    def script(request):
        if request.tool_results or request.assistant_texts or request.prompt == "stranger":
            return "Last." if was_told_of_subagent(request) else "Done."
        if request.prompt == "child":
            return Call("meet", {"who": "child"})
        return Reply(calls=[subagent("child"), *(Call("meet", {"who": who}) for who in "ab")])

    gateway.script = script
    async with open_harness(**options) as harness:
        tenant.set("acme")
        assert (await harness.session(tools=[meet]).run("root")).final_response == "Last."
        await harness.run("stranger")
    assert sorted(arrived) == [("a", "acme"), ("b", "acme"), ("child", "acme")]
    assert "meet" not in gateway.requests[-1].tools


async def test_any_other_exception_stops_the_run_and_reaches_its_caller(gateway, options):
    async def broken() -> str:
        raise ZeroDivisionError("mine")

    async def odd() -> object:
        return object()

    async def recurse() -> str:
        return (await session.run("Wait for myself.")).final_response

    async with open_harness(**options, tools=[broken, odd, recurse]) as harness:
        session = harness.session()
        for name, error in (
            ("broken", ZeroDivisionError),
            ("odd", TypeError),
            ("recurse", RuntimeError),
        ):
            gateway.script = [Call(name)]
            with pytest.raises(error):
                async with session.stream("Go.") as run:
                    await run.wait()
        assert len(gateway.requests) == 3
        gateway.script = echo
        assert (await session.run("next")).final_response == "re: next"


async def test_a_tool_may_run_another_agent_and_is_cancelled_with_it(gateway, options):
    ended = []

    async def ask(question: str) -> str:
        try:
            return (await harness.run(question)).final_response
        finally:
            ended.append(question)

    gateway.script = [
        *(Call("ask", {"question": "quick"}), "inner answer", "outer answer"),
        *(Call("ask", {"question": "slow"}), held()),
    ]
    async with open_harness(**options, tools=[ask]) as harness:
        assert (await harness.run("Go.")).final_response == "outer answer"
        assert gateway.requests[2].tool_results == ["inner answer"]
        async with harness.session().stream("Go."):
            inner = await gateway.wait_for_request(5)
        assert ended == ["quick", "slow"]
        await wait_for(inner.disconnected)
    assert len(gateway.requests) == 5


async def test_a_tool_cannot_shadow_a_built_in_one(options):
    def read(path: str) -> str:
        return path

    async with open_harness(**options) as harness:
        with pytest.raises(dsh_trio.HarnessError, match='already has a tool named "read"'):
            await harness.run("Go.", tools=[read])


async def test_the_sandbox_holds_unless_an_escalation_is_approved(gateway, options, workspace):
    escalation = bash("touch made", sandbox_permissions="workspace-write", justification="To save.")
    made, asked = workspace / "made", []

    async def approve(name, arguments, reason):
        asked.append((name, arguments["command"], "To save." in reason))
        return verdicts.pop(0)()

    async with open_harness(**options, permission_mode="read-only") as harness:
        gateway.script = [bash("echo ran; touch made"), escalation, "Refused."]
        await harness.run("Go.")
    assert "ran" in gateway.requests[1].tool_results[0]
    assert not made.exists()

    verdicts = [lambda: False, lambda: 1 / 0, lambda: "yes", lambda: True]
    async with open_harness(**options, permission_mode="read-only", approve=approve) as harness:
        gateway.script = lambda request: "Done." if request.tool_results else escalation
        await harness.run("Go.")
        for error in (ZeroDivisionError, TypeError):
            with pytest.raises(error):
                await harness.run("Go.")
        assert not made.exists()
        await harness.run("Go.")
    assert made.exists()
    assert asked == [("bash", "touch made", True)] * 4


async def test_before_tool(gateway, options, workspace):
    def before_tool(name, arguments):
        if arguments["file_path"] == "explained":
            raise ToolError("Not that one.")
        return {"allowed": True, "denied": False}[arguments["file_path"]]

    def write(*names):
        return Reply(calls=[Call("write", {"file_path": name, "content": "x"}) for name in names])

    gateway.script = [write("allowed", "denied", "explained"), write("unforeseen")]
    async with open_harness(**options, before_tool=before_tool) as harness:
        with pytest.raises(KeyError, match="unforeseen"):
            await harness.run("Write.")
    assert [path.name for path in workspace.iterdir()] == ["allowed"]
    assert "Not that one." in gateway.requests[1].tool_results[2]


class Verdict(msgspec.Struct):
    score: int
    tags: list[str]


async def test_structured_output(gateway, options):
    def submit(value):
        return Call("submit_output", {"output": value})

    good, bad = submit({"score": 3, "tags": ["a"]}), submit({"score": "high"})
    async with open_harness(**options, before_tool=lambda name, arguments: False) as harness:
        session = harness.session()
        gateway.script = [bad, "Prose instead.", good]
        assert (await session.run("Judge.", output=Verdict)).output == Verdict(3, ["a"])
        assert "$.output.score" in gateway.requests[1].tool_results[0]
        assert "submit_output" in gateway.requests[2].prompt

        gateway.script = ["[1, 2]", "Plain."]
        assert (await session.run("List.", output=list[int])).output == [1, 2]
        assert (await session.run("Talk.")).output is None

        for script, code in (
            ([bad] * 3, "INVALID_OUTPUT"),
            (["No."] * 3, "INVALID_OUTPUT"),
            ([bad, HttpError(401)], "AUTH"),
        ):
            gateway.script, count = script, len(gateway.requests)
            with pytest.raises(dsh_trio.TurnError) as caught:
                await session.run("Judge.", output=Verdict)
            assert (caught.value.code, len(gateway.requests) - count) == (code, len(script))


async def test_a_sandbox_without_a_backend_is_reported_once(gateway, options, tmp_path, caplog):
    for _ in range(2):
        async with open_harness(**options, env={"PATH": str(tmp_path)}) as harness:
            gateway.script = [bash("touch made"), "Refused."]
            await harness.run("Go.")
    [record] = caplog.records
    assert "install bubblewrap" in record.message
    assert not (options["cwd"] / "made").exists()


async def test_approve_is_refused_where_it_would_never_be_asked(options):
    with pytest.raises(dsh_trio.UnsupportedError, match="no sandbox"):
        async with open_harness(**options, profile="sdk-minimal", approve=lambda *_: False):
            pass
