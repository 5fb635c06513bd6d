"""Each kind of bad reply, on each route of the real runtime, with and without a heal rule."""

import json
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
import trio

from dsh_trio import (
    AssistantMessage,
    AttemptDiscarded,
    Compacted,
    HealRule,
    TurnError,
    open_harness,
)
from dsh_trio.testing import Call, HttpError, RawStream, Reply, render
from tests.heal_cases import CHAT, MESSAGES
from tests.heal_routes import NATIVE, ROUTES, provider_of, route_options, run_all
from tests.support import subagent, was_told_of_subagent

ANSWER = "One, two."
TEXT = Reply(["One, ", "two."], reasoning="Count.")
NOTES = ["first", "second"]
CALLS = Reply(calls=[Call("record", {"note": note}) for note in NOTES])

# Each is refused on every route. The value is what the error says.
REFUSED = {
    "broken-arguments": (replace(CALLS, damage="broken-arguments"), "not one whole JSON object"),
    "not-an-object": (Reply(calls=[Call("record", "[1]")]), "not one whole JSON object"),
    "only-reasoning": (replace(TEXT, damage="only-reasoning"), "no answer text"),
    "only-white-space": (replace(TEXT, damage="only-white-space"), "no answer text"),
    "leaked-call": (replace(CALLS, damage="leaked-call"), 'a call of "record" as text'),
}
# Each is healed by a rule, with this repair. Without one, the error says this.
REPAIRED = {
    "missing-id": (replace(CALLS, damage="missing-id"), "call-identity", "id or index"),
    "repeated-id": (replace(CALLS, damage="repeated-id"), "call-identity", "id or index"),
    "repeated-index": (replace(CALLS, damage="repeated-index"), "call-identity", "id or index"),
    "late-text": (replace(TEXT, damage="late-content"), "dropped-content", "does not read it"),
    "late-call": (replace(CALLS, damage="late-content"), "dropped-content", "does not read it"),
    "misplaced-text": (replace(TEXT, damage="misplaced-content"), "dropped-content", "not read"),
    "misplaced-call": (replace(CALLS, damage="misplaced-content"), "dropped-content", "not read"),
    "synonym": (replace(TEXT, damage="stop-synonym"), "stop-reason", '"eos"'),
    "json-text": (replace(TEXT, damage="plain-json"), "plain-json", f'"{ANSWER}"'),
    "json-call": (replace(CALLS, damage="plain-json"), "plain-json", "plain JSON"),
}
# The adapter on these routes reads the damaged reply rightly, so there is nothing to refuse.
READ_WHOLE = {(NATIVE, "misplaced-text"), (NATIVE, "misplaced-call"), (MESSAGES, "late-call")}
NOT_RETRIED = ("synonym", "json-text", "json-call")
ERRORS = ("error-json", "error-html", "error-line", "error-frame")
STOPS = ("refusal", "pause_turn", "model_context_window_exceeded")


class Model:
    """Answers a prompt with the reply of that name, and notes what the tool was given."""

    def __init__(self):
        self.replies = {name: case[0] for name, case in (REFUSED | REPAIRED).items()}
        self.replies |= {damage: Reply(damage=damage) for damage in ERRORS}
        self.replies |= {reason: replace(CALLS, stop_reason=reason) for reason in STOPS}
        self.replies["open-socket"] = replace(TEXT, close="keep-alive")
        self.replies["at-limit"] = TEXT
        self.notes, self.requests = defaultdict(list), Counter()

    def __call__(self, request):
        if request.tool_results or request.prompt not in self.replies:
            return "Next."
        self.requests[request.prompt] += 1
        if request.prompt == "at-limit":
            return replace(TEXT, output_tokens=request.max_tokens)
        return self.replies[request.prompt]

    def tools(self, prompt):
        async def record(note: str = "the default") -> str:
            self.notes[prompt].append(note)
            return "Recorded."

        return [record]

    def assert_whole(self, name, result):
        assert not isinstance(result, TurnError), f"{name}: {result}"
        has_calls = bool(self.replies[name].calls)
        assert result.final_response == ("Next." if has_calls else ANSWER), name
        assert sorted(self.notes[name]) == (NOTES if has_calls else []), name
        assert self.requests[name] == 1, name

    def assert_failed(self, name, error, words, requests):
        assert isinstance(error, TurnError), f"{name}: {error.final_response!r}"
        assert words in str(error), f"{name}: {error}"
        kinds = Counter(type(event) for event in error.result.notifications)
        assert (self.notes[name], kinds[AssistantMessage]) == ([], 0), name
        assert requests is None or self.requests[name] == kinds[AttemptDiscarded] == requests, name


@pytest.mark.parametrize("route", ROUTES)
async def test_every_kind_with_and_without_a_rule(gateway, options, tmp_path, route):
    options = route_options(gateway, options, tmp_path, route)
    async with open_harness(**options, max_tokens=500) as harness:
        for suffix, rules in ("", []), ("+", [HealRule("*")]):
            harness.set_heal_rules(rules)
            model = gateway.script = Model()
            outcomes = await run_all(harness, model.replies, suffix, model.tools)
            for name, (_, words) in REFUSED.items():
                model.assert_failed(name, outcomes[name], words, requests=2)
                assert outcomes[name].suggested_rule is None, name
            for name, (_, repair, words) in REPAIRED.items():
                if rules or (route, name) in READ_WHOLE:
                    model.assert_whole(name, outcomes[name])
                    repairs = [heal.repairs for heal in outcomes[name].heals]
                    assert repairs == ([(repair,)] if rules else []), name
                    continue
                model.assert_failed(name, outcomes[name], words, 1 if name in NOT_RETRIED else 2)
                rule = HealRule(provider_of(route), gateway.requests[0].model)
                assert outcomes[name].suggested_rule == rule, name
            for name in ERRORS:
                model.assert_failed(name, outcomes[name], "Scripted failure in a 200", requests=1)
            for name in STOPS:
                model.assert_failed(name, outcomes[name], name, requests=None)
            for name in "open-socket", "at-limit":
                model.assert_whole(name, outcomes[name])
            assert outcomes["at-limit"].finish_reason == "max-tokens"


@pytest.mark.parametrize("version", ["0.2.1rc2", "0.1.5rc1"])
async def test_content_in_parts_names_the_rule_that_heals_it(gateway, options_for, version):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Count."}]}
    parts = json.dumps([thought, {"type": "text", "text": "One, "}]).encode()
    frames = render(Reply(["@", "two."]), CHAT)
    gateway.script = [RawStream([frame.replace(b'"@"', parts) for frame in frames])] * 2
    # The older runtime's native route speaks this dialect too, through another adapter.
    providers = {"gw": gateway.provider(CHAT)} if version == "0.2.1rc2" else None
    async with open_harness(**options_for(version), providers=providers) as harness:
        with pytest.raises(TurnError, match=r"MALFORMED_RESPONSE.*list of parts") as raised:
            await harness.run("Count.")
        harness.set_heal_rules([raised.value.suggested_rule])
        assert (await harness.run("Count.")).final_response == ANSWER


async def test_keep_alives_end_at_the_stall_timeout(gateway, options, tmp_path):
    ping = b'event: ping\ndata: {"type":"ping"}\n\n'
    replies = {
        "nothing": RawStream([ping], close="keep-alive"),
        "half": replace(TEXT, ending="open", close="keep-alive"),
        "no-headers": replace(TEXT, delay=3600),
    }
    gateway.script = lambda request: replies[request.prompt]

    async def check(route):
        own = route_options(gateway, options, tmp_path, route)
        async with open_harness(**own, stall_timeout=0.3) as harness:
            for suffix, rules in ("", []), ("+", [HealRule("*", trust="open-text")]):
                harness.set_heal_rules(rules)
                for error in (await run_all(harness, replies, suffix)).values():
                    assert (error.code, "stall_timeout" in str(error)) == ("TIMEOUT", True)

    async with trio.open_nursery() as nursery:
        for route in ROUTES:
            nursery.start_soon(check, route)


async def test_a_subagents_reply_and_a_summary_are_judged(gateway, options):
    blank = Reply(damage="only-reasoning")
    summaries = iter([blank, Reply("Let me look.", calls=[Call("read")]), "A summary."])
    children = iter([blank, "The child's answer."])

    def script(request):
        if request.headers.get("x-deepseek-harness-compact"):
            return next(summaries)
        if request.prompt == "child":
            return next(children)
        if request.prompt == "Delegate." and not request.tool_results:
            return "Told." if was_told_of_subagent(request) else subagent("child")
        if request.prompt == "Overflow." and "A summary." not in json.dumps(request.body):
            return HttpError(400, "This model's maximum context length is exceeded")
        return "Told." if was_told_of_subagent(request) else "Filler. " * 2000

    gateway.script = script
    async with open_harness(**options) as harness:
        await harness.run("Delegate.")
        assert "The child's answer." in json.dumps(gateway.requests[-1].body)
        await harness.run("Fill.", session_id="long")
        compacted = await harness.run("Overflow.", session_id="long")
    assert sum(isinstance(event, Compacted) for event in compacted.notifications) == 1
    assert "Let me look." not in json.dumps(gateway.requests[-1].body)


async def test_odd_but_usable_replies_pass(gateway, options, workspace, tmp_path):
    (workspace / "wide.txt").write_text("x" * 1999 + "\N{ROCKET} tail\n", "utf-8")
    same_id = RawStream(render(Reply(calls=[Call("read", {"file_path": "wide.txt"})]), MESSAGES))
    big = ["é" * 800_000, "x" * 1_500_000]
    gateway.script = [same_id, same_id, r"Done \ud83d.", "Again.", Reply(big)]
    async with open_harness(**options) as harness:
        await harness.run("Read it twice.", session_id="s")
    async with open_harness(**options) as harness:
        await harness.run("Go on.", session_id="s")
        assert (await harness.run("Say much.")).final_response == "".join(big)
    sent = json.dumps(gateway.requests[3].body, ensure_ascii=False)
    assert "x\N{REPLACEMENT CHARACTER}" in sent
    assert gateway.requests[3].assistant_texts == [r"Done \ud83d."]
    sent.encode()


async def test_a_long_text_is_judged_as_a_short_one_is(gateway, options):
    prose = "word " * 20_000
    gateway.script = [Reply([prose, "<function=read>"]), " " * 100_000, prose]
    async with open_harness(**options) as harness:
        result = await harness.run("Say much.")
    assert result.final_response == prose
    leaked, blank = (event for event in result.events if isinstance(event, AttemptDiscarded))
    assert "as text" in leaked.message
    assert "no answer" in blank.message


async def test_with_no_verdict_nothing_runs(gateway, options, monkeypatch):
    monkeypatch.setattr("dsh_trio.sansio.HealService.handle", lambda *_: None)
    model = gateway.script = Model()
    model.replies["healthy"] = CALLS
    async with open_harness(**options) as harness:
        outcomes = await run_all(harness, ["healthy"], tools=model.tools)
    model.assert_failed("healthy", outcomes["healthy"], "GUARD_FAILED", requests=1)


@pytest.mark.parametrize("version", ["0.1.1rc1", "0.1.5rc1"])
async def test_older_runtimes_are_guarded(gateway, options_for, version):
    bad = [replace(CALLS, damage="missing-id"), replace(TEXT, damage="late-content")]
    gateway.script = [*bad, CALLS, TEXT]
    model = Model()
    async with open_harness(**options_for(version)) as harness:
        outcomes = await run_all(harness, ["Go."], tools=model.tools)
    assert (outcomes["Go."].final_response, sorted(model.notes["Go."])) == (ANSWER, NOTES)
