"""Healing through the harness and the real runtime, on every route."""

import json
import logging
import threading
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import trio

from dsh_trio import (
    AssistantMessage,
    Compacted,
    HealRule,
    Retry,
    TextDelta,
    TurnError,
    open_harness,
)
from dsh_trio.sansio import STALL_GRACE
from dsh_trio.testing import HttpError, RawStream, Reply, render
from tests.heal_cases import CALL, CASES, CHAT, TEXT
from tests.heal_routes import ROUTES, dialect_of, provider_of, route_options, run_all
from tests.support import subagent, was_told_of_subagent

ANSWER = "".join(TEXT.text)
EVERYTHING = [HealRule("*", trust="closed")]


@pytest.fixture
def options_on(gateway, options, tmp_path):
    return partial(route_options, gateway, options, tmp_path)


def serve(gateway, answers):
    """Answer each prompt that is a key of `answers`, and all else with "Next."."""
    gateway.script = lambda request: (
        "Next." if request.tool_results else answers.get(request.prompt, "Next.")
    )


def of_kind(result, kind):
    return [event for event in result.notifications if isinstance(event, kind)]


def stored(result):
    return of_kind(result, AssistantMessage)[0].raw["params"]["event"]["data"]


def failure(error):
    """All that the runtime said about a failed turn."""
    assert isinstance(error, TurnError)
    assert not error.result.heals
    reason = error.result.events[-1].raw["params"]["event"]["data"]["reason"]
    return reason, [(retry.code, retry.message) for retry in of_kind(error.result, Retry)]


async def check_cases(harness, gateway, cases):
    """Run the cases under a `closed` rule, each beside its healthy twin. Return the outcomes."""
    answers = {case.id: RawStream(case.chunks, case.close) for case in cases}
    twins = {case.id: f"healthy-{hash(repr(case.reply))}" for case in cases}
    answers |= {twins[case.id]: RawStream(render(case.reply, case.dialect)) for case in cases}
    serve(gateway, answers)
    notes = {prompt: [] for prompt in answers}

    def tools(prompt):
        async def record(note: str = "no arguments") -> str:
            notes[prompt].append(note)
            return "Recorded."

        return [record]

    outcomes = await run_all(harness, answers, tools=tools)
    requests = Counter(request.prompt for request in gateway.requests if not request.tool_results)
    for case in cases:
        result, twin = outcomes[case.id], outcomes[twins[case.id]]
        if not (case.heals_when_closed or case.healthy):
            assert failure(result), case.id
            assert notes[case.id] == [], case.id
            assert ("HealRule(" in str(result)) == (case.evidence == "open-text"), case.id
            continue
        assert not isinstance(result, TurnError), f"{case.id}: {result}"
        assert not twin.heals
        assert [heal.evidence for heal in result.heals] == [case.evidence][case.healthy :], case.id
        assert result.final_response == ("Next." if case.reply.calls else ANSWER), case.id
        assert result.finish_reason == ("max-tokens" if case.number == 2 else "completed"), case.id
        assert notes[case.id] == [call.arguments["note"] for call in case.reply.calls], case.id
        assert (requests[case.id], of_kind(result, Retry)) == (1, []), case.id
        assert stored(result)["message"]["content"] == stored(twin)["message"]["content"], case.id
        if case.has_usage:
            assert stored(result)["usage"] == stored(twin)["usage"], case.id
    return outcomes


@pytest.mark.parametrize("route", ROUTES)
async def test_the_cases_and_their_sessions_afterwards(gateway, options_on, route):
    cases = [case for case in CASES if case.dialect == dialect_of(route) and case.number != 14]
    healed = [case for case in cases if case.heals_when_closed]
    async with open_harness(**options_on(route), heal=EVERYTHING) as harness:
        outcomes = await check_cases(harness, gateway, cases)
        [heal] = outcomes[healed[0].id].heals
        model = gateway.requests[0].model
        assert (heal.provider, heal.model) == (provider_of(route), model)
        assert heal.session_id == healed[0].id

        harness.set_heal_rules([HealRule("*", trust="open-text")])
        opted_in = [case for case in cases if case.evidence == "open-text"]
        for result in (await run_all(harness, [case.id for case in opted_in], "+")).values():
            assert (result.final_response, result.heals[0].evidence) == (ANSWER, "open-text")

    async with open_harness(**options_on(route)) as harness:
        for case in [*healed, opted_in[0]]:
            session = await harness.resume(case.id + "+" * (case not in healed))
            assert (await session.run("Go on.")).final_response == "Next."
            request = gateway.requests[-1]
            assert request.assistant_texts == ["Next." if case.reply.calls else ANSWER], case.id
            if case.reply.reasoning and route != CHAT:
                assert case.reply.signature in json.dumps(request.body), case.id


@pytest.mark.parametrize("version", ["0.1.1rc1", "0.1.5rc1"])
async def test_the_cases_on_older_runtimes(gateway, options_for, version):
    cases = [case for case in CASES if case.dialect == CHAT and case.number in (1, 5, 6, 8, 9)]
    async with open_harness(**options_for(version), heal=EVERYTHING) as harness:
        await check_cases(harness, gateway, cases)
        harness.set_heal_rules([])
        with pytest.raises(TurnError, match="trust='stop-reason'"):
            await harness.run(cases[0].id)


async def test_silence_mid_answer_is_never_healed(gateway, options_on):
    silent = {case.dialect: case for case in CASES if case.number == 14}
    gateway.script = lambda request: RawStream(silent[request.dialect].chunks, "stall")

    async def check(route):
        options = options_on(route) | {"stall_timeout": STALL_GRACE + 0.5}
        async with open_harness(**options, heal=[HealRule("*", trust="open-text")]) as harness:
            with pytest.raises(TurnError) as caught:
                await harness.run("Hi")
        assert (caught.value.code, caught.value.result.heals) == ("TIMEOUT", [])

    async with trio.open_nursery() as nursery:
        for route in ROUTES:
            nursery.start_soon(check, route)


@pytest.mark.parametrize("route", ROUTES)
async def test_real_failures_end_as_with_no_rule_and_the_advice_works(gateway, options_on, route):
    def raw(reply, ending, close="eof"):
        return RawStream(render(replace(reply, ending=ending), dialect_of(route)), close)

    failures = {
        **{str(status): HttpError(status) for status in (401, 429, 500)},
        "empty-body": raw(TEXT, "empty"),
        "empty-reply": raw(Reply(), "complete"),
        "not-sse": RawStream([b"<html>Sign in</html>"], content_type="text/html"),
        "reset": raw(TEXT, "open", "reset"),
        "cut-arguments": raw(CALL, "cut-arguments"),
        "error-event": raw(TEXT, "error-event"),
    }
    healable = {
        "stop-reason": raw(TEXT, "half-frame"),
        "closed": raw(TEXT, "closed"),
        "open-text": raw(TEXT, "open"),
    }
    serve(gateway, failures | healable)
    async with open_harness(**options_on(route)) as harness:
        without = await run_all(harness, failures | healable)
        harness.set_heal_rules([HealRule("*", trust="open-text")])
        with_rule = await run_all(harness, failures, "+")
        for name in failures:
            assert failure(with_rule[name]) == failure(without[name]), name
            assert "HealRule" not in str(without[name]), name
        assert "arguments are missing or incomplete" in str(with_rule["cut-arguments"])

        for trust in healable:
            provider, model = provider_of(route), gateway.requests[0].model
            advice = f"HealRule({provider!r}, models=[{model!r}], trust={trust!r})"
            assert advice in str(without[trust])
            harness.set_heal_rules([HealRule(provider, [model], trust=trust)])
            assert (await harness.run(trust)).final_response == ANSWER


async def test_subagent_and_compaction_calls_are_healed(gateway, options, tmp_path):
    def script(request):
        if request.headers.get("x-deepseek-harness-compact"):
            return Reply("A summary.", ending="closed")
        if request.prompt == "child":
            return Reply("The child's answer.", ending="stop-reason")
        if request.prompt == "Delegate." and not request.tool_results:
            return "Told." if was_told_of_subagent(request) else subagent("child")
        if request.prompt == "Overflow." and "A summary." not in json.dumps(request.body):
            return HttpError(400, "This model's maximum context length is exceeded")
        return "Told." if was_told_of_subagent(request) else "Filler. " * 2000

    gateway.script = script
    async with open_harness(**options, heal=EVERYTHING) as harness:
        delegated = await harness.run("Delegate.")
        await harness.run("Fill.", session_id="long")
        compacted = await harness.run("Overflow.", session_id="long")
    [heal] = delegated.heals
    [child] = [request for request in gateway.requests if request.prompt == "child"]
    assert (heal.session_id, delegated.final_response) == (child.session_id, "Told.")
    assert [heal.evidence for heal in compacted.heals] == ["closed"]
    assert len(of_kind(compacted, Compacted)) == 1


async def test_a_change_of_rules_waits_for_the_next_request(gateway, options):
    async def run_and_change_to(rules):
        hold = threading.Event()
        gateway.script = [replace(TEXT, ending="closed", hold=hold, reasoning="")]
        async with harness.session().stream("Hi") as run:
            async for event in run:
                if isinstance(event, TextDelta):
                    harness.set_heal_rules(rules)
                    hold.set()
            return await run.wait()

    async with open_harness(**options, heal=EVERYTHING) as harness:
        assert len((await run_and_change_to([])).heals) == 1
        with pytest.raises(TurnError, match="No enabled heal rule"):
            await run_and_change_to(EVERYTHING)
        assert len((await run_and_change_to([])).heals) == 1


async def test_edits_to_the_file_apply_from_the_next_request(gateway, options, tmp_path, caplog):
    path = tmp_path / "heal.yml"
    path.write_text("rules: [{provider: deepseek-*, trust: closed}]")
    gateway.script = lambda request: replace(TEXT, ending="closed")
    async with open_harness(**options, heal=path) as harness:
        assert (await harness.run("Hi")).heals
        path.write_text("rules: [{provider: deepseek-*, enable: false}]")
        with caplog.at_level(logging.WARNING, "dsh_trio"):
            assert (await harness.run("Hi")).heals
        assert "unknown key 'enable'" in caplog.text
        path.write_text("rules: [{provider: deepseek-*, enabled: false}]")
        with pytest.raises(TurnError, match="trust='closed'"):
            await harness.run("Hi")


async def test_an_abort_after_the_stop_reason_is_not_healed(gateway, options):
    gateway.script = [replace(TEXT, ending="stop-reason", close="keep-alive"), "Next."]
    async with open_harness(**options, heal=EVERYTHING) as harness:
        session = harness.session()
        with harness.client.subscribe_session_tree(session.id) as events:
            async with session.stream("Hi") as run:
                async for event in run:
                    if isinstance(event, TextDelta):
                        break
            await trio.to_thread.run_sync(gateway.requests[0].disconnected.wait)
            assert (await session.run("Go on.")).heals == []
            async for event in events:
                assert event.type != "trio/healed"
                if event.type == "turn/end":
                    break
    assert event.raw["params"]["event"]["data"]["reason"]["kind"] == "aborted"
