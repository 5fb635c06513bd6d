"""Live events and steering."""

import threading

import pytest

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.testing import Call, Reply
from tests.support import CLASSIC, CURRENT, VERSIONS, held, subagent, was_told_of_subagent


def joined(events, kind, field="text"):
    return "".join(getattr(event, field) for event in events if isinstance(event, kind))


@pytest.mark.parametrize("version", VERSIONS)
async def test_deltas_arrive_live_and_join_to_the_answer(gateway, options_for, version):
    hold = threading.Event()
    gateway.script = [
        Reply(reasoning=["Let me", " see."], calls=[Call("nope", {"x": 1})]),
        Reply(["Hello ", "\ud83d", "\ude00 world"], hold=hold),
    ]
    events = []
    async with (
        open_harness(**options_for(version)) as harness,
        harness.session().stream("Hi.") as run,
    ):
        async for event in run:
            events.append(event)
            if isinstance(event, dsh_trio.TextDelta):
                hold.set()
        result = await run.wait()
    assert joined(events, dsh_trio.TextDelta) == result.final_response == "Hello \U0001f600 world"
    assert joined(events, dsh_trio.ReasoningDelta) == "Let me see."
    assert joined(events, dsh_trio.ToolCallDelta, "arguments") == '{"x": 1}'
    kinds = [type(event) for event in events]
    assert kinds.index(dsh_trio.ToolCallDelta) < kinds.index(dsh_trio.AssistantMessage)
    assert kinds.index(dsh_trio.ToolResult) < kinds.index(dsh_trio.TextDelta)
    assert [e for e in events if e.type != "assistant/chunk"] == result.notifications


@pytest.mark.parametrize("version", [CURRENT, CLASSIC])
async def test_a_retry_discards_the_attempts_text(gateway, options_for, version):
    gateway.script = [Reply("Wrong sta", ending="open", close="reset"), "Right."]
    shown, kinds = "", []
    async with (
        open_harness(**options_for(version)) as harness,
        harness.session().stream("Hi.") as run,
    ):
        async for event in run:
            kinds.append(type(event))
            match event:
                case dsh_trio.TextDelta(text=text):
                    shown += text
                case dsh_trio.AttemptDiscarded():
                    assert shown == "Wrong sta"
                    shown = ""
    assert shown == "Right."
    assert dsh_trio.Retry in kinds


async def test_subagent_deltas_are_opt_in_and_cost_nothing_unasked(gateway, options):
    def script(request):
        if request.user_texts[0] == "child":
            return "<child>"
        if request.assistant_texts or request.tool_results:
            return "<last>" if was_told_of_subagent(request) else "<waiting>"
        return subagent("child")

    gateway.script = script
    async with open_harness(**options) as harness:
        for wanted in (False, True):
            async with harness.session().stream("Go.", subagent_deltas=wanted) as run:
                text = joined([event async for event in run], dsh_trio.TextDelta)
            assert ("<child>" in text, text.endswith("<last>")) == (wanted, True)
        with harness.client.subscribe() as everything:
            await harness.run("child")
            async for event in everything:
                assert not isinstance(event, dsh_trio.TextDelta)
                if isinstance(event, dsh_trio.TurnEnded):
                    break


@pytest.mark.parametrize("version", [CURRENT, CLASSIC])
async def test_steer(gateway, options_for, version):
    first = held("Going left")
    gateway.script = [first, "Going right."]
    async with open_harness(**options_for(version)) as harness:
        session = harness.session()
        async with session.stream("Walk.") as run:
            await gateway.wait_for_request()
            await session.steer("Go right instead.")
            first.hold.set()
            result = await run.wait()
        with pytest.raises(dsh_trio.HarnessError, match="no running turn"):
            await session.steer("Too late.")
    assert gateway.requests[1].prompt == "Go right instead."
    assert result.final_response == "Going right."
    assert sum(isinstance(event, dsh_trio.TurnStarted) for event in result.events) == 1


async def test_without_the_bridge(gateway, options):
    gateway.script = [Reply(["Whole", " text."])]
    async with open_harness(**options, bridge=False) as harness:
        session = harness.session()
        async with session.stream("Hi.") as run:
            deltas = [event.text async for event in run if isinstance(event, dsh_trio.TextDelta)]
        assert deltas == ["Whole text."]
        for feature, use in {
            "steer": lambda: session.steer("x"),
            "history": session.history,
            "aclose": session.aclose,
            "sessions": harness.sessions,
            "output": lambda: session.run("x", output=int),
            "tools": lambda: harness.run("x", tools=[joined]),
        }.items():
            with pytest.raises(dsh_trio.UnsupportedError, match=f"{feature}.* needs the bridge"):
                await use()
        with pytest.raises(dsh_trio.UnsupportedError, match="heal"):
            harness.set_heal_rules([dsh_trio.HealRule("*")])
    wishes = {"tools": [joined], "approve": bool, "before_tool": bool}
    for option, value in (wishes | {"heal": [dsh_trio.HealRule("*")]}).items():
        with pytest.raises(dsh_trio.UnsupportedError, match=f"{option}= needs the bridge"):
            async with open_harness(**options, bridge=False, **{option: value}):
                pass
