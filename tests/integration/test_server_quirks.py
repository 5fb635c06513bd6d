"""Habits of particular servers, on the real runtime."""

import json
import re

import pytest

from dsh_trio import HealRule, TurnError, Usage, open_harness
from dsh_trio.testing import Call, HttpError, RawStream, Reply, render
from tests.heal_cases import CHAT, DIALECTS, MESSAGES


@pytest.fixture
async def harness(gateway, options):
    providers = {dialect: gateway.provider(dialect) for dialect in DIALECTS}
    route = {"providers": providers, "provider": CHAT, "builtin_tools": []}
    async with open_harness(**options | route) as harness:
        yield harness


def frame(**event):
    return f"data: {json.dumps(event)}\n\n".encode()


def chat(delta, *usages):
    frames = [frame(choices=[{"delta": delta}])]
    frames.append(frame(choices=[{"delta": {}, "finish_reason": "stop"}]))
    frames += [frame(choices=[], usage=usage) for usage in usages]
    return RawStream([*frames, b"data: [DONE]\n\n"])


def calling(arguments, **more):
    function = {"name": "stock", "arguments": arguments}
    return chat({"tool_calls": [{"index": 0, "id": "call_1", "function": function, **more}]})


async def stock(item: str) -> str:
    return f"120 {item}"


def counts(prompt, completion, total, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total, **more}


def with_usage(frame, usage):
    return re.sub(rb'(?<="usage":){.*?}', json.dumps(usage).encode(), frame)


async def test_every_billed_token_is_counted_once(gateway, harness):
    cached = {"prompt_tokens_details": {"cached_tokens": 60}, "cache_read_input_tokens": 60}
    for usages, expected in [
        ([counts(100, 10, 610)], Usage(100, 510)),
        ([counts(100, 10, 110), counts(0, 0, 0)], Usage(100, 10)),
        ([counts("100", "10", "110")], Usage(100, 10)),
        ([counts(100, 10, 110, **cached)], Usage(40, 10, 60)),
    ]:
        gateway.script = [chat({"content": "OK"}, *usages)]
        assert (await harness.run("Hi.")).usage == expected
    start, *text, delta, stop = render(Reply("OK"), MESSAGES)
    given = {"input_tokens": 100, "cache_read_input_tokens": 60}
    for early, late in [
        (given, {"input_tokens": 0}),
        (given, {"cache_read_input_tokens": 0}),
        ({"input_tokens": 900, "total_tokens": 900}, given),
        ({}, given | cached | {"total_tokens": 170}),
    ]:
        frames = [with_usage(start, early), *text, with_usage(delta, late | {"output_tokens": 10})]
        gateway.script = [RawStream([*frames, stop])]
        assert (await harness.run("Hi.", provider=MESSAGES)).usage == Usage(100, 10, 60)
    all_cached = {"input_tokens": 0, "cache_read_input_tokens": 60, "output_tokens": 10}
    gateway.script = [RawStream([start, *text, with_usage(delta, all_cached), stop])]
    assert (await harness.run("Hi.", provider=MESSAGES)).usage == Usage(0, 10, 60)


async def test_a_calls_signature_goes_back_in_its_own_session_only(gateway, harness):
    extra = {"google": {"thought_signature": "c2lnbmVk"}}
    gateway.script = [calling('{"item": "nuts"}', extra_content=extra), "Signed."]
    await harness.run("Count.", tools=[stock])
    gateway.script = [calling('{"item": "nuts"}'), "Plain."]
    await harness.run("Count.", tools=[stock])
    signed, plain = (gateway.requests[n].body["messages"][-2]["tool_calls"][0] for n in (1, 3))
    assert signed == plain | {"extra_content": extra} != plain


async def test_misshapen_frames_name_the_rule_that_heals_them(gateway, harness):
    call = Reply(calls=[Call("stock", {"item": "nuts"})])
    start, *rest = render(call, MESSAGES)
    cases = [
        (CHAT, calling({"item": "nuts"}), "arguments as an object"),
        (MESSAGES, RawStream([re.sub(rb',"usage":{.*?}', b"", start), *rest]), "no usage"),
        *(
            (dialect, RawStream([b"data:\n\n", *render(call, dialect)]), "empty data")
            for dialect in DIALECTS
            if dialect != MESSAGES
        ),
    ]
    for provider, reply, words in cases:
        gateway.script = [reply, reply, "Done."]
        harness.set_heal_rules([])
        with pytest.raises(TurnError, match=f"MALFORMED_RESPONSE.*{words}") as raised:
            await harness.run("Count.", provider=provider, tools=[stock])
        assert raised.value.suggested_rule == HealRule(provider, "scripted")
        harness.set_heal_rules([raised.value.suggested_rule])
        result = await harness.run("Count.", provider=provider, tools=[stock])
        assert [heal.repairs for heal in result.heals] == [("frame-shape",)]
        assert list(gateway.requests[-1].tool_results) == ["120 nuts"]


async def test_retry_after_may_have_a_fraction_or_be_a_date(gateway, harness):
    dates = {
        "date": "Fri, 08 Jan 2027 10:00:00 GMT",
        "retry-after": "Fri, 08 Jan 2027 10:10:00 GMT",
    }
    for headers in ({"retry-after": "599.5"}, dates):
        gateway.script = [HttpError(429, headers=headers)]
        with pytest.raises(TurnError, match=r"RATE_LIMIT.*a wait of 600 s"):
            await harness.run("Hi.")
