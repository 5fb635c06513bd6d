"""The guard's verdict and the healer's repairs, on bytes alone."""

import json
from base64 import b64encode
from dataclasses import replace
from hashlib import sha256

import pytest

from dsh_trio.sansio import Healer, HealService
from dsh_trio.testing import Call, Reply, render
from tests.heal_cases import CHAT, DIALECTS, MESSAGES, RESPONSES, heal

TOOLS = {"stock": True, "now": False}
BOLTS, NUTS = '{"item": "bolts"}', '{"item": "nuts"}'
DONE = b"data: [DONE]\n\n"
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def verdict(body, text="", calls=(), kind="stop", failure=None, **more):
    """What the guard puts in place of the ending: None, `max-tokens`, or `CODE: message`."""
    calls = [
        {"id": f"id{n}", "name": "stock", "arguments": arguments, "streamed": arguments}
        for n, arguments in enumerate(calls)
    ]
    finish = {"kind": "error" if failure else kind, "failure": failure}
    reply = {"finish": finish, "text": text, "calls": calls, "tools": TOOLS, **more}
    params = {"stream": "1", "offset": 0, "data": b64encode(body).decode(), "reply": reply}
    match HealService().handle("trio/heal/judge", params)["finish"]:
        case {"failure": {"code": code, "message": message}}:
            return f"{code}: {message}"
        case other:
            return other and other["kind"]


def body_of(reply, dialect):
    return b"".join(render(reply, dialect))


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def chunk(reason=None, **delta):
    return (
        f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': reason}]})}\n\n".encode()
    )


def fragment(arguments, name=None, **identity):
    return chunk(tool_calls=[{**identity, "function": {"name": name, "arguments": arguments}}])


def calls_in(body):
    """Each call's arguments in a chat stream, joined as a client does: by index, then by id."""
    calls, keys = {}, {}
    for line in body.splitlines():
        if line.startswith(b"data: {"):
            for call in json.loads(line[6:])["choices"][0]["delta"].get("tool_calls", ()):
                key = keys.get(call.get("index")) or call["id"]
                keys[call.get("index")] = key if call.get("index") is not None else None
                calls[key] = calls.get(key, "") + call["function"]["arguments"]
    return list(calls.values())


@pytest.mark.parametrize(
    "markup",
    [
        '<\uff5cDSML\uff5ctool_calls>\n<\uff5cDSML\uff5cinvoke name="stock">',
        "<\uff5ctool\u2581call\u2581begin\uff5c>function<\uff5ctool\u2581sep\uff5c>stock\n{}",
        '<function_calls><invoke name="stock">',
        '<tool_call>\n{"name": "stock", "arguments": {}}\n</tool_call>',
        '<tool_call>\n{"arguments": {"item": "bolts"}, "name": "stock"}\n</tool_call>',
        "<tool_call>\n<function=stock>\n</function>",
        "<tool_call>stock\n<arg_key>item</arg_key>",
        "<|tool_call_begin|>functions.stock:0",
        "<|channel|>commentary to=functions.stock <|constrain|>json",
        '[TOOL_CALLS][{"name": "stock", "arguments": {}}]',
        "[TOOL_CALLS]stock[ARGS]{}",
        '<|python_tag|>{"name": "stock", "parameters": {}}',
        "<|tool_call>call:stock{}",
        '[TOOL_REQUEST]{"name": "stock", "arguments": {}}',
        '<tools>\n{"type": "function", "name": "stock", "arguments": {}}',
    ],
)
def test_markup_is_refused_only_outside_code_and_for_an_offered_tool(markup):
    def judged(text):
        return verdict(body_of(Reply(text), CHAT), text)

    assert 'a call of "stock" as text' in judged(f"Let me look.\n{markup}")
    assert judged(f"```\ncode\n```\n{markup}") is not None
    assert judged(f"Like this:\n```xml\n{markup}\n```\nSee?") is None
    assert judged(f"Like `{markup.replace(chr(10), '')}`.") is None
    assert judged(f"Like ``{markup.replace(chr(10), '')}``.") is None
    assert judged(f"````md\n```xml\n{markup}\n```\n````") is None
    assert judged(f"1. ```xml\n{markup}\n   ```") is None
    assert judged(markup.replace("stock", "stocking")) is None


def test_reasoning_in_tags_is_no_answer():
    assert "no answer" in verdict(b"", "<think>Let me see.</think>\n\n")
    assert verdict(b"", "<think>Let me see.</think>Four.") is None


@pytest.mark.parametrize(
    ("first", "expected"), [("length", "max-tokens"), ("content_filter", "STOPPED_EARLY")]
)
def test_a_later_stop_makes_no_cut_reply_whole(first, expected):
    body = chunk(content="It is") + chunk(first) + chunk("stop") + DONE
    assert verdict(body, "It is").startswith(expected)


@pytest.mark.parametrize("dialect", [MESSAGES, RESPONSES])
def test_two_attempts_in_one_stream_are_refused(dialect):
    body = body_of(Reply("Half", ending="open"), dialect) + body_of(Reply("Whole"), dialect)
    assert "began it again" in verdict(body, "HalfWhole")
    assert not heal([body])[1].healed


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (chunk(content=" not")[2:], "does not read it"),
        (b'data: {"object":"error","message":"died","type":"InternalServerError"}\n\n', '"died"'),
    ],
)
def test_a_frame_that_clients_pass_over_is_not_passed_over(frame, cause):
    body = chunk(content="It is") + frame + chunk("stop", content=" safe") + DONE
    assert cause in verdict(body, "It is safe")


def test_a_message_that_is_only_in_the_summary_is_missed_or_healed():
    def ending_in(*texts):
        parts = [[{"type": "output_text", "text": text}] for text in texts]
        output = [{"type": "message", "content": content} for content in parts]
        ending = event("response.completed", response={"status": "completed", "output": output})
        return body_of(Reply("Let me see.", ending="closed"), RESPONSES) + ending

    assert verdict(ending_in("Let me", " see."), "Let me see.") is None
    body = ending_in("Let me see.", "Four.")
    assert "does not read it" in verdict(body, "Let me see.")
    assert verdict(heal([body])[0], "Let me see.Four.") is None


@pytest.mark.parametrize(
    "frame",
    [
        chunk(function_call={"name": None, "arguments": ""}),
        chunk(content=[]),
        b'data: {"choices":[],"error":{"code":"","message":""}}\n\n',
    ],
)
def test_empty_fields_are_no_damage(frame):
    body = frame + chunk("stop", content="Hi") + DONE
    assert verdict(body, "Hi") is None
    output, ending = heal([body])
    assert (output, ending.healed) == (body, False)


@pytest.mark.parametrize(
    ("dialect", "idle"),
    [
        (CHAT, b'data: {"choices":[],"usage":{"prompt_tokens":1}}\n\n'),
        (MESSAGES, event("content_block_delta", index=0, delta={"thinking": ""})),
        (MESSAGES, event("message_delta", delta={}, usage={"output_tokens": 1})),
    ],
)
def test_frames_that_repeat_nothing_are_no_progress(dialect, idle):
    def progress(repeats):
        data = b64encode(body_of(Reply("Hi", ending="open"), dialect) + idle * repeats).decode()
        shown = {"stream": "1", "offset": 0, "data": data}
        return HealService().handle("trio/heal/watch", shown)["progress"]

    assert progress(1) == progress(5)


def test_a_bare_json_call_is_refused_only_if_it_starts_the_reply():
    call = '{"name": "stock", "arguments": {}}'
    assert "as text" in verdict(b"", call)
    assert verdict(b"", f"Send {call}") is None
    assert verdict(b"", '{"name": "stock", "price": 3}') is None


@each_dialect
def test_a_tool_gets_only_the_arguments_in_the_bytes(dialect):
    body = body_of(Reply(calls=[Call("stock", BOLTS)]), dialect)
    assert verdict(body, calls=['{"item":"bolts"}']) is None
    for assembled in ["{}"], [NUTS], [], [BOLTS, BOLTS]:
        assert verdict(body, "Text.", assembled).startswith("EMPTY_RESPONSE")


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES])
def test_no_arguments_do_only_for_a_tool_that_takes_none(dialect):
    assert verdict(body_of(Reply(calls=[Call("now", "")]), dialect), calls=["{}"]) is None
    assert "whole JSON" in verdict(body_of(Reply(calls=[Call("stock", "")]), dialect), calls=["{}"])


@each_dialect
def test_white_space_may_be_trimmed_but_not_dropped(dialect):
    reply = Reply(["Line.", "\n"])
    assert verdict(body_of(reply, dialect), "Line.") is None
    assert "not read" in verdict(body_of(replace(reply, damage="late-content"), dialect), "Line.")


def test_with_no_body_the_deltas_are_judged():
    assert verdict(b"", calls=[BOLTS]) is None
    assert "whole JSON" in verdict(b"", calls=[BOLTS[:-1]])
    assert "no answer" in verdict(b"", " \n")
    assert "no call arrived" in verdict(b"", "Let me look.", kind="tool-calls")


@each_dialect
def test_a_call_cut_by_the_token_limit_is_not_refused(dialect):
    cut = Reply(calls=[Call("stock", BOLTS[:-1])])
    assert verdict(body_of(cut, dialect), calls=["{}"], atLimit=True) == "max-tokens"
    honest = body_of(replace(cut, stop_reason="max_tokens"), dialect)
    assert verdict(honest, calls=["{}"], kind="max-tokens") is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{\n\n  "error": {\n\n "message": "No\\u001b[2J key"}}', 'GATEWAY_ERROR: * "No [2J key"'),
        (b'{"detail": "No such model"}', 'GATEWAY_ERROR: * "No such model"'),
        (b"<style>p {font-weight: 500}</style><p>Sign&nbsp;in</p>", 'GATEWAY_ERROR: * "Sign in"'),
        (b'{"detail": [{"msg": "Missing", "loc": "x"}]}', 'GATEWAY_ERROR: * "Missing at x"'),
        (b"upstream connect error", 'GATEWAY_ERROR: * "upstream connect error"'),
        (b'data: {"error": {"code": 503, "message": "Full"}}\n\n', 'SERVER: * "Full"'),
        (chunk(content="a") + b'data: {"error": "Lost"}', 'SERVER: * "Lost"'),
        ("错".encode() * 9000, f'GATEWAY_ERROR: * "{"错" * 1000}..."'),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_an_error_in_a_200_is_quoted_and_retried_only_if_it_may_pass(body, expected):
    failure = {"code": "STREAM_CLOSED", "message": "It ended."}
    expected = expected.replace("*", "The gateway sent an error with status 200:")
    assert verdict(body, failure=failure) == expected


def test_an_error_in_mid_answer_is_no_invalid_request():
    error = b'data: {"error": {"message": "TransferEncodingError: 400"}}\n\n'
    failure = {"code": "INVALID_REQUEST", "message": "TransferEncodingError: 400"}
    assert verdict(chunk(content="a") + error, failure=failure).startswith("SERVER")
    assert verdict(error, failure=failure) is None


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
PARTS = [THOUGHT, {"type": "text", "text": "Fo"}, "ur."]
WHOLE = {"choices": [{"message": {"content": PARTS}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "body",
    [
        chunk(content=PARTS) + chunk("stop") + DONE,
        chunk(content=[THOUGHT]) + chunk("stop", content="Four.") + DONE,
        f"data: {json.dumps(WHOLE)}\n\n".encode() + DONE,
        json.dumps(WHOLE).encode(),
    ],
    ids=["parts", "then-a-string", "in-message", "plain-json"],
)
def test_content_in_parts_is_healed_into_text_and_reasoning(body):
    output, ending = heal([body])
    assert "dropped-content" in ending.repairs
    assert b'"reasoning_content":"Hm."' in output
    assert verdict(output, "Four.") is None
    assert heal([output])[0] == output


def test_parts_fail_with_their_cause_and_an_unknown_one_is_never_dropped():
    body = chunk("stop", content=PARTS) + DONE
    assert "list of parts" in verdict(body, "[object Object]")
    body = chunk("stop", content=[*PARTS, {"type": "image_url"}]) + DONE
    assert "neither text nor reasoning" in verdict(body, "[object Object]")
    output, ending = heal([body])
    assert (output, ending.code) == (body, "unknown-part")


def test_one_part_without_a_list_is_read_like_a_list_of_one():
    body = chunk("stop", content={"type": "text", "text": "Four."}) + DONE
    assert "as a part" in verdict(body, "")
    output, ending = heal([body])
    assert ending.repairs == ("dropped-content",)
    assert verdict(output, "Four.") is None


def test_a_refusal_is_an_error_in_the_models_words():
    body = chunk(refusal="I cannot.") + chunk("stop") + DONE
    assert verdict(body) == 'STOPPED_EARLY: The model sent a refusal: "I cannot."'


def test_a_body_with_a_hole_gets_no_verdict():
    reply = {"finish": {"kind": "stop"}, "text": "Hi."}
    params = {"stream": "1", "offset": 5, "data": "", "reply": reply}
    assert HealService().handle("trio/heal/judge", params) is None


@pytest.mark.parametrize("is_same", [True, False])
def test_the_bodys_text_stands_in_for_the_runtimes_only_if_it_is_the_same(is_same):
    service, body = HealService(), body_of(Reply(["Café ", "noir"]), MESSAGES)
    text_hash = sha256(("Café noir" if is_same else "Café").encode()).hexdigest()
    shown = {"stream": "1", "offset": 0, "data": b64encode(body).decode(), "textHash": text_hash}
    assert service.handle("trio/heal/watch", shown) == {"hasText": is_same}
    asked = {"stream": "1", "offset": len(body), "data": "", "reply": {"finish": {"kind": "stop"}}}
    assert (service.handle("trio/heal/judge", asked)["finish"] is None) == is_same


def test_keep_alives_are_no_progress():
    service, offset, marks = HealService(), 0, set()
    opening = body_of(Reply("Hi", ending="open"), MESSAGES)
    empty = event("content_block_delta", index=0, delta={"type": "text_delta", "text": ""})
    for data in opening, b": ping\n", event("ping"), b"\n" + b" " * 2000 + b"\n", empty:
        params = {"stream": "1", "offset": offset, "data": b64encode(data).decode()}
        marks.add(service.handle("trio/heal/watch", params)["progress"])
        offset += len(data)
    assert len(marks) == 1


A, B = {"id": "a", "name": "stock"}, {"id": "b", "name": "stock"}
HEAD, TAIL = BOLTS[:9], BOLTS[9:]


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([fragment(HEAD, **A), fragment(TAIL), fragment(NUTS, **B)], [BOLTS, NUTS]),
        ([fragment(HEAD, index=0, **A), fragment(TAIL, index=1)], [BOLTS]),
        ([fragment(BOLTS, "stock", index=0), fragment(NUTS, "stock", index=0)], [BOLTS, NUTS]),
        ([fragment(BOLTS, index=0, **A), fragment(BOLTS, index=1, **A)], [BOLTS]),
        ([fragment(BOLTS, "stock", index=0), fragment(BOLTS, "stock", index=1)], [BOLTS, BOLTS]),
        ([chunk(function_call={"name": "stock", "arguments": BOLTS})], [BOLTS]),
        ([fragment("", index=0, **A), fragment("", index=0, **B), fragment(NUTS, index=0)], None),
        ([fragment(HEAD, **A), fragment("{", **B), fragment(TAIL), fragment("}")], None),
    ],
    ids=["no-index", "wrong-index", "no-id", "sent-twice", "twins", "old-form", "either", "woven"],
)
def test_calls_are_told_apart_or_refused(fragments, expected):
    body = b"".join([*fragments, chunk("tool_calls"), DONE])
    output, ending = heal([body])
    if expected is None:
        assert (output, ending.healed) == (body, False)
        assert "id or index" in verdict(body, calls=[NUTS])
    else:
        assert (calls_in(output), ending.repairs) == (expected, ("call-identity",))
        assert verdict(output, calls=expected) is None


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment(HEAD, index=0, **A), fragment(TAIL, index=0, **A), fragment("", index=0, **A)],
        [fragment(HEAD, index=0, **A), fragment(TAIL, index=0, id="fresh")],
        [fragment(HEAD, **A), fragment(TAIL, id="a")],
        [fragment(BOLTS, index=0, **A).replace(b'[{"delta"', b'[{"index": 1, "delta"')],
    ],
    ids=["name-on-each", "id-for-each", "id-only", "second-choice"],
)
def test_harmless_habits_are_neither_refused_nor_changed(fragments):
    body = b"".join([*fragments, chunk("stop"), DONE])
    assert (heal([body])[0], verdict(body, calls=[BOLTS])) == (body, None)


def test_new_ids_follow_the_salt():
    def healed(salt):
        healer = Healer(salt=salt)
        body = body_of(Reply(calls=[Call("now")], damage="missing-id"), CHAT)
        return healer.feed(body) + healer.end("eof").tail

    assert healed("a") == healed("a") != healed("b")


def test_responses_without_indexes_as_llama_cpp_sends_them():
    call = {"type": "function_call", "call_id": "fc_1", "name": "stock", "arguments": ""}
    message = {"type": "message", "id": "msg_1", "content": []}
    done = [
        message | {"content": [{"type": "output_text", "text": "Look."}]},
        call | {"arguments": BOLTS},
    ]
    body = b"".join(
        [
            event("response.created", response={"id": "r"}),
            event("response.output_item.added", item=message),
            event("response.output_text.delta", item_id="msg_1", delta="Look."),
            event("response.output_item.added", item=call),
            event("response.function_call_arguments.delta", item_id="fc_1", delta=BOLTS),
            *(event("response.output_item.done", item=item) for item in done),
            event("response.completed", response={"status": "completed", "output": done}),
        ]
    )
    assert (heal([body])[0], verdict(body, "Look.", [BOLTS])) == (body, None)


def test_a_gateways_own_repair_of_cut_arguments_is_refused():
    body = body_of(Reply(calls=[Call("stock", "@")]), RESPONSES)
    body = body.replace(b'"delta":"@"', b'"delta":"{\\"it"').replace(b'"@"', b'"{}"')
    assert verdict(body, calls=["{}"]).startswith("EMPTY_RESPONSE")


def test_arguments_that_follow_their_blocks_end_are_put_back():
    *start, arguments, stop, reason, end = render(Reply(calls=[Call("stock", BOLTS)]), MESSAGES)
    body = b"".join([*start, stop, arguments, reason, end])
    assert "does not read it" in verdict(body, calls=["{}"])
    assert heal([body])[0] == b"".join([*start, arguments, stop, reason, end])


@pytest.mark.parametrize(
    "last",
    [
        event("response.output_item.done", output_index=1, item={"type": "reasoning"}),
        event("response.output_item.done", output_index=1, item={"type": "web_search_call"}),
        event("response.cancelled"),
    ],
    ids=["reasoning", "server-tool", "cancelled"],
)
@pytest.mark.parametrize("ending", ["closed", "stop-reason"])
def test_no_trust_accepts_a_reply_that_ends_on_the_way_to_an_answer(last, ending):
    chunks = [body_of(Reply("Let me check.", ending=ending), RESPONSES), last]
    assert heal(chunks, trust="open-text")[1].code == "unfinished"


@pytest.mark.parametrize("how", ["reset", "stall"])
@each_dialect
def test_late_content_needs_a_clean_end(dialect, how):
    chunks = render(Reply(["One, ", "two."], damage="late-content"), dialect)
    assert heal(chunks, how, "open-text")[1].code == how


def chat_of(*parts):
    """Each part is a chunk's id, role and text."""
    chunks = [
        {"id": id, "choices": [{"delta": {"role": role, "content": text}}]}
        for id, role, text in parts
    ]
    return "".join(f"data: {json.dumps(each)}\n\n" for each in chunks).encode() + chunk("stop")


@pytest.mark.parametrize(
    "ids, roles, is_restart",
    [
        ("1122", "r-r-", True),
        ("1222", "rr--", True),
        ("1122", "rrrr", False),
        ("1234", "r-r-", False),
        ("1122", "r---", False),
        ("1111", "r-r-", False),
    ],
)
def test_a_chat_reply_that_starts_again_is_refused(ids, roles, is_restart):
    roles = ["assistant" if mark == "r" else None for mark in roles]
    said = verdict(chat_of(*zip(ids, roles, "abcd", strict=True)) + DONE, "abcd")
    assert "began it again" in said if is_restart else said is None


@each_dialect
@pytest.mark.parametrize("place", [0, -2])
@pytest.mark.parametrize(
    "error", [{"detail": "It crashed"}, {"object": "error", "message": "It crashed"}]
)
def test_a_web_frameworks_error_frame_is_an_error(dialect, place, error):
    frames = render(Reply("half"), dialect)
    frames.insert(place, f"data: {json.dumps(error)}\n\n".encode())
    assert 'an error with status 200: "It crashed"' in verdict(b"".join(frames), "half")
    assert heal(frames[:-1], "eof", "open-text")[1].code == "gateway-error"


@each_dialect
def test_a_detail_in_an_event_of_unknown_type_is_no_error(dialect):
    status = b'data: {"type": "status", "detail": "queued"}\n\n'
    first, *rest = render(Reply("hi"), dialect)
    assert verdict(b"".join([status, first, status, *rest]), "hi") is None


def test_a_frame_that_is_no_event_is_quoted():
    failure = {"code": "PI_AI_ERROR", "message": "malformed server-sent event JSON"}
    said = verdict(b"data: Error: model not loaded\n\n", failure=failure)
    assert said.endswith('no event: "Error: model not loaded"')


def test_too_many_requests_in_a_stream_is_retried():
    assert verdict(event("error", error={"message": "Too Many Requests"})).startswith("SERVER")
