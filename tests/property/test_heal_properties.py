import json
import re
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_trio.sansio._heal import Healer, HealRule, HealService
from dsh_trio.testing import Ending
from dsh_trio.testing._sse_strategies import chunkings, damaged_streams, sse_streams
from tests.heal_cases import TRUSTS, heal

quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)
trusts = st.sampled_from(TRUSTS)
hows = st.sampled_from(["eof", "reset", "stall"])


@st.composite
def any_bodies(draw):
    """Streams with any ending, often with a stretch overwritten or cut away."""
    body = draw(sse_streams(endings=get_args(Ending)) | damaged_streams()).body
    if draw(st.booleans()):
        return body
    start = draw(st.integers(0, len(body)))
    end = draw(st.integers(start, len(body)) | st.just(len(body)))
    return body[:start] + draw(st.binary(max_size=8)) + body[end:]


def assemble(body):
    """The text and the raw tool arguments in a body, read without the healer's code."""
    text, calls = "", {}
    for line in re.split(rb"\r\n|\r|\n", body):
        if not re.match(rb"data: ?\{", line):
            continue
        match json.loads(line[5:]):
            case {"delta": {"text": more}} | {"choices": [{"delta": {"content": more}}]}:
                text += more
            case {"type": "response.output_text.delta", "delta": more}:
                text += more
            case {"content_block": {"type": "tool_use"}, "index": key}:
                calls[key] = ""
            case {"item": {"type": "function_call"}, "output_index": key}:
                calls.setdefault(key, "")
            case {"delta": {"partial_json": more}, "index": key}:
                calls[key] += more
            case {"type": "response.function_call_arguments.delta", "delta": more} as event:
                calls[event["output_index"]] += more
            case {"choices": [{"delta": {"tool_calls": [call]}}]}:
                calls[call["index"]] = calls.get(call["index"], "") + call["function"]["arguments"]
    return text, list(calls.values())


@quick
@given(sse_streams(), trusts, st.data())
def test_a_healthy_stream_comes_out_byte_for_byte(stream, trust, data):
    output, ending = heal(data.draw(chunkings(stream.body)), trust=trust)
    assert output == stream.body
    assert (ending.healed, ending.reason) == (False, None)


@quick
@given(any_bodies(), hows, trusts, st.data())
def test_chunking_changes_nothing(body, how, trust, data):
    assert heal(data.draw(chunkings(body)), how, trust) == heal([body], how, trust)


@quick
@given(any_bodies(), hows, trusts)
def test_healing_twice_equals_healing_once(body, how, trust):
    once, first = heal([body], how, trust)
    twice, second = heal([once], "eof" if first.healed else how, trust)
    assert twice == once
    assert not second.healed
    if first.healed:
        assert second.reason is None


@quick
@given(any_bodies() | st.binary(), hows, trusts, st.data())
def test_any_bytes_pass_in_order_and_unchanged_unless_healed(body, how, trust, data):
    healer = Healer(trust)
    output = b""
    for chunk in data.draw(chunkings(body)):
        output += healer.feed(chunk)
        assert healer.stall_mark is None or isinstance(healer.stall_mark, int)
    assert body.startswith(output)
    ending = healer.end(how)
    assert ending.healed or output + ending.tail == body


@quick
@given(any_bodies(), hows)
def test_the_suggested_trust_is_the_strictest_that_heals(body, how):
    endings = {trust: heal([body], how, trust)[1] for trust in TRUSTS}
    enough = next((trust for trust in TRUSTS if endings[trust].healed), None)
    for ending in endings.values():
        assert (ending.evidence if ending.healed else ending.would_heal_with) == enough


@settings(quick, max_examples=24)
@given(sse_streams())
def test_a_cut_at_any_byte_never_passes_for_more_than_it_is(stream):
    whole_text, whole_calls = assemble(stream.body)
    assert len(whole_calls) == len(stream.reply.calls)
    for cut in range(len(stream.body)):
        output, ending = heal([stream.body[:cut]], trust="open-text")
        if not ending.healed:
            continue
        text, calls = assemble(output)
        assert calls == whole_calls[: len(calls)]
        if ending.evidence != "open-text":
            assert text == whole_text
        if ending.evidence == "stop-reason":
            assert calls == whole_calls


names = st.sampled_from(
    [
        "type",
        "index",
        "delta",
        "text",
        "choices",
        "finish_reason",
        "usage",
        "item",
        "output_index",
        "content_block",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "content",
        "response",
        "stop_reason",
        "partial_json",
        "id",
    ]
)
words = st.sampled_from(
    [
        *("message_start", "content_block_start", "content_block_delta", "content_block_stop"),
        *("response.created", "response.output_item.added", "response.output_item.done"),
        *("message_delta", "response.output_text.delta", "function_call", "tool_use", "{}"),
    ]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)


@quick
@given(
    sse_streams(endings=["open"]),
    st.lists(st.tuples(words, st.dictionaries(names, values, max_size=3)), max_size=4),
)
def test_events_of_any_shape_never_raise(stream, events):
    frames = [f"data: {json.dumps({'type': kind, **rest})}\n\n".encode() for kind, rest in events]
    output, ending = heal([stream.body, *frames], trust="open-text")
    assert output.startswith(stream.body)
    assert ending.healed or output == stream.body + b"".join(frames)


@quick
@given(st.sampled_from(["match", "open", "feed", "end", "close", "watch", "judge", "x"]), values)
def test_the_service_answers_none_to_params_it_cannot_use(method, params):
    service = HealService([HealRule("*")])
    assert service.handle(f"trio/heal/{method}", params) is None
    assert service.take_reports() == []
