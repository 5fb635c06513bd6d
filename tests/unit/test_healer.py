import json
import pickle
from dataclasses import replace

import pytest

from dsh_trio.sansio import Healer
from dsh_trio.sansio._heal import _healer
from dsh_trio.testing import Call, Reply, render
from tests.heal_cases import CALL, CASES, CHAT, DIALECTS, MESSAGES, RESPONSES, TEXT, TRUSTS, heal

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def frames(reply, dialect, ending):
    return render(replace(reply, ending=ending), dialect)


def chat(finish_reason=None, usage=None, **delta):
    chunk = {"choices": [{"delta": delta, "finish_reason": finish_reason}], "usage": usage}
    return f"data: {json.dumps(chunk)}\n\n".encode()


USAGE = b'data: {"choices":[],"usage":{"completion_tokens":3}}\n\n'
DONE = b"data: [DONE]\n\n"


def test_all_nineteen_cases_are_listed():
    assert {case.number for case in CASES} == set(range(1, 20))
    assert len({case.id for case in CASES}) == len(CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_case(case):
    for trust in TRUSTS:
        output, ending = heal(case.chunks, case.how, trust)
        if case.evidence in TRUSTS[: TRUSTS.index(trust) + 1]:
            assert (ending.healed, ending.evidence, ending.reason) == (True, case.evidence, None)
            again, second = heal([output])
            assert (again, second.healed, second.reason) == (output, False, None)
        else:
            assert (output, ending.healed) == (case.body, False)
            assert ending.would_heal_with == case.evidence
            assert (ending.reason is None) == case.healthy


@pytest.mark.parametrize("dialect", [MESSAGES, CHAT])
@pytest.mark.parametrize("ending", ["stop-reason", "half-frame", "unterminated-frame"])
@pytest.mark.parametrize("how", ["eof", "reset", "stall"])
def test_after_a_stop_reason_the_result_is_the_healthy_stream(dialect, ending, how):
    reply = replace(TEXT, stop_reason="max_tokens")
    assert heal(frames(reply, dialect, ending), how)[0] == b"".join(render(reply, dialect))


@each_dialect
def test_whole_frames_and_comments_go_on_at_once(dialect):
    healer = Healer()
    for frame in frames(TEXT, dialect, "closed"):
        assert healer.feed(b": no blank line follows\n") == b": no blank line follows\n"
        assert healer.feed(frame[:-1]) == b""
        assert healer.feed(frame[-1:]) == frame


def test_the_reason_goes_in_before_done():
    output, _ = heal([chat(content="Hi") + DONE + b": bye\n\n"])
    _, inserted, *rest = output.split(b"\n\n")
    assert json.loads(inserted[5:])["choices"][0]["finish_reason"] == "stop"
    assert rest == [b"data: [DONE]", b""]


@each_dialect
def test_usage_is_never_invented(dialect):
    _, ending = heal(frames(CALL, dialect, "open"))
    assert ending.healed
    assert b"tokens" not in ending.tail


@each_dialect
@pytest.mark.parametrize("how", ["reset", "stall"])
@pytest.mark.parametrize("ending", ["closed", "done-only", "open"])
def test_without_a_stop_reason_only_a_clean_end_heals(dialect, how, ending):
    chunks = frames(TEXT, dialect, ending)
    output, result = heal(chunks, how, "open-text")
    assert (output, result.healed, result.would_heal_with) == (b"".join(chunks), False, None)


@each_dialect
@pytest.mark.parametrize("how", ["reset", "stall"])
def test_a_complete_stream_that_does_not_close_is_closed(dialect, how):
    output, ending = heal(render(TEXT, dialect), how)
    assert (ending.healed, output) == (True, b"".join(render(TEXT, dialect)))


@each_dialect
def test_a_stall_counts_only_after_the_ending_and_keep_alives_do_not_move_it(dialect):
    healer = Healer("open-text")
    opening = frames(TEXT, dialect, "open")
    for frame in opening:
        healer.feed(frame)
        assert healer.stall_mark is None
    *stopping, terminal = render(TEXT, dialect)[len(opening) :]
    healer.feed(b"".join(stopping))
    mark = healer.stall_mark
    assert mark is not None
    for byte in b': keep-alive\n\nevent: ping\ndata: {"type":"ping"}\n\n':
        healer.feed(bytes([byte]))
        assert healer.stall_mark == mark
    healer.feed(terminal)
    assert healer.stall_mark not in (None, mark)


def test_a_long_frame_that_is_still_arriving_is_no_stall():
    healer = Healer()
    healer.feed(b"".join(frames(TEXT, RESPONSES, "stop-reason")) + b"data: " + b"x" * 2000)
    mark = healer.stall_mark
    healer.feed(b"x")
    assert healer.stall_mark != mark


@each_dialect
@pytest.mark.parametrize("reply", [Reply(), Reply(reasoning="Hm."), Reply("\n", reasoning="Hm.")])
@pytest.mark.parametrize("ending", ["stop-reason", "closed", "open", "empty"])
def test_no_answer_is_never_healed(dialect, reply, ending):
    assert not heal(frames(reply, dialect, ending), trust="open-text")[1].healed


@each_dialect
@pytest.mark.parametrize("arguments", ['{"a":', "[1]", '"x"', '{"a":NaN}', "{}{}", '{"a":' * 5000])
@pytest.mark.parametrize("ending", ["open", "closed", "done-only", "stop-reason"])
def test_arguments_must_be_one_whole_object(dialect, arguments, ending):
    _, result = heal(
        frames(Reply(calls=[Call("f", arguments)]), dialect, ending), "eof", TRUSTS[-1]
    )
    assert result.reason == "A tool call's arguments are missing or incomplete."


@pytest.mark.parametrize("dialect", [MESSAGES, CHAT])
@pytest.mark.parametrize(("arguments", "reason"), [("", "tool_use"), ('{"a":', "max_tokens")])
def test_a_call_that_the_model_itself_ended_is_kept_as_sent(dialect, arguments, reason):
    reply = Reply(calls=[Call("f", arguments)], stop_reason=reason)
    assert heal(frames(reply, dialect, "stop-reason"))[0] == b"".join(render(reply, dialect))


@each_dialect
@pytest.mark.parametrize("ending", ["open", "stop-reason"])
def test_a_call_needs_a_name(dialect, ending):
    _, result = heal(frames(Reply(calls=[Call("")]), dialect, ending))
    assert result.reason == "A tool call has no name."


@each_dialect
@pytest.mark.parametrize("cut", [None, -1, -12])
def test_an_error_after_the_stop_reason_is_not_hidden(dialect, cut):
    error = b'data: {"error":{"message":"the upstream failed"}}\n\n'[:cut]
    _, ending = heal([*frames(TEXT, dialect, "stop-reason"), error])
    assert ending.reason == "The gateway sent an error in the stream."


@pytest.mark.parametrize(
    ("chunks", "evidence"),
    [
        ([chat(content="a"), chat(content="", usage={"total_tokens": 1})], "closed"),
        ([chat(content="a", usage={"total_tokens": 1}), USAGE], "closed"),
        ([USAGE, chat(content="a"), USAGE], "closed"),
        ([chat(content="a", usage={"n": 1}), chat(content="", usage={"n": 1})], "open-text"),
        ([chat(content="a"), USAGE, chat(content="b"), USAGE], "open-text"),
        ([chat("stop", content="a"), chat("stop", content="b")], "open-text"),
        ([chat(content="a"), b"event: ping\ndata: pong\n\n"], "open-text"),
        ([b"\xef\xbb\xbf" + chat("stop", content="a")], "stop-reason"),
        ([chat("stop", content="a").replace(b'"a"', b'"\xff"')], "stop-reason"),
        ([b"id: 1\n" + chat("stop", content="a").replace(b", ", b",\ndata: ")], "stop-reason"),
        ([chat(content="a"), chat("error")], None),
        ([chat(content="a"), chat(reasoning_content="hm"), USAGE], None),
        ([chat(content="a"), b'data: {"code":500,"message":"failed"}\n\n'], None),
        ([chat(content="a"), USAGE[:-1]], None),
        ([chat(content="a"), DONE, chat(content="b")], "open-text"),
        ([b'data: {"choices":[{"index":1,"delta":{"content":"a"}}]}\n\n', USAGE], None),
        ([b'{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}'], "stop-reason"),
        ([b"<html>\n\nBad gateway\n\n</html>"], None),
    ],
)
def test_gateway_habits_in_chat(chunks, evidence):
    assert heal(chunks, trust="open-text")[1].evidence == evidence


def test_commentary_is_not_an_answer():
    body = b"".join(frames(TEXT, RESPONSES, "stop-reason")).replace(b"final_answer", b"commentary")
    assert heal([body])[1].code == "unfinished"


def test_a_block_left_open_is_closed_before_message_stop():
    *content, block_stop, reason, stop = render(TEXT, MESSAGES)
    assert heal([*content, reason, stop])[0] == b"".join([*content, block_stop, reason, stop])


@pytest.mark.parametrize("size", [100, 10_000])
def test_an_oversized_frame_passes_unhealed(monkeypatch, size):
    monkeypatch.setattr(_healer, "MAX_HELD_BYTES", 1000)
    body = chat(content="a") + chat("stop", content="b" * 2000)
    output, ending = heal([body[at : at + size] for at in range(0, len(body), size)])
    assert (output, ending.healed) == (body, False)
    assert "larger than" in ending.reason


@each_dialect
def test_text_is_not_kept(dialect):
    def state_size(deltas):
        healer = Healer()
        healer.feed(b"".join(frames(Reply(["word "] * deltas), dialect, "open")))
        return len(pickle.dumps(healer))

    assert state_size(5000) < state_size(1) + 16


def test_misuse_raises():
    with pytest.raises(ValueError, match="stop-reason, closed, open-text, not 'all'"):
        Healer("all")
    healer = Healer()
    with pytest.raises(ValueError, match="not 'abort'"):
        healer.end("abort")
    healer.end("eof")
    with pytest.raises(RuntimeError, match="ended"):
        healer.feed(b"")
    with pytest.raises(RuntimeError, match="ended"):
        healer.end("eof")


def test_a_frame_of_another_dialect_is_not_put_before_moved_content():
    whole = frames(TEXT, RESPONSES, "complete")
    unannounced = [frame for frame in whole if b"output_text.d" in frame or b"item.done" in frame]
    assert heal(unannounced, "eof", "closed")[1].healed
    output, ending = heal([*unannounced, USAGE], "eof", "closed")
    assert (output, ending.code) == (b"".join([*unannounced, USAGE]), "disordered")


def test_a_blank_done_item_closes_the_open_item_of_its_id():
    *start, done, _ = frames(Reply("hi"), RESPONSES, "complete")
    delta = next(frame for frame in start if b"output_text.delta" in frame)
    late = [delta.replace(b'"output_index":0', b'"output_index":7'), done.replace(b'"hi"', b'""')]
    output, ending = heal([*start, done, *late], "eof", "closed")
    assert ending.healed
    again, second = heal([output])
    assert (again, second.healed, second.reason) == (output, False, None)
