import contextlib
import http.client
import json
import subprocess
import sys
import threading
from typing import get_args

import pytest
import trio
import trio.testing

from dsh_trio.testing import (
    Call,
    Dialect,
    Ending,
    Gateway,
    HttpError,
    ModelRequest,
    RawStream,
    Reply,
    render,
)

MSG, CHAT, RESP = get_args(Dialect)
PATHS = {MSG: "/v1/messages?beta=true", CHAT: "/chat/completions", RESP: "/v1/responses"}
WAIT = 30  # only reached on failure
READ = Call("read", {"file_path": "notes.txt"})

each_dialect = pytest.mark.parametrize("dialect", PATHS)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(gateway):
            client = http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=WAIT)
            stack.callback(client.close)
            return client

        yield connect


def post(client, prompt="hi", dialect=MSG):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    client.request("POST", PATHS[dialect], json.dumps(body), {"x-api-key": "hush"})
    return client


def ask(client, prompt="hi", dialect=MSG):
    return post(client, prompt, dialect).getresponse()


def payloads(stream):
    lines = (line for line in stream.split(b"\n") if line.startswith(b"data: {"))
    return [json.loads(line.removeprefix(b"data: ")) for line in lines]


def deltas(stream):
    found = []
    for payload in payloads(stream):
        match payload:
            case (
                {"delta": {"text": delta} | {"thinking": delta} | {"partial_json": delta}}
                | {"delta": str(delta)}
                | {"choices": [{"delta": {"content": delta} | {"reasoning_content": delta}}]}
                | {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": delta}}]}}]}
            ) if delta:
                found.append(delta)
    return found


def rendered(dialect, *args, **kwargs):
    return b"".join(render(Reply(*args, **kwargs), dialect))


@each_dialect
def test_deltas_arrive_exactly_in_the_dialect_of_the_path(connect, dialect):
    reply = Reply(["é\ud83d", "\ude00\n\n"], reasoning="hm", calls=[READ, Call("x", "{oops")])
    with Gateway([reply]) as gateway:
        stream = ask(connect(gateway), dialect=dialect).read()
    assert deltas(stream) == ["hm", "é\ud83d", "\ude00\n\n", '{"file_path": "notes.txt"}', "{oops"]
    assert [p.get("type") for p in payloads(stream)] == [
        p.get("type") for p in payloads(b"".join(render(reply, dialect)))
    ]
    [request] = gateway.requests
    assert (request.dialect, request.model, len(request.sent_at)) == (dialect, "m", 5)
    assert request.streaming.is_set() and not request.disconnected.is_set()
    assert request.headers["x-api-key"] == "hush" and "hush" not in repr(request)


@pytest.mark.parametrize(
    ("dialect", "reason"),
    [
        (MSG, b'"stop_reason":"max_tokens"'),
        (CHAT, b'"finish_reason":"length"'),
        (RESP, b'"reason":"max_output_tokens"'),
    ],
)
def test_max_tokens_is_translated(dialect, reason):
    assert reason in rendered(dialect, "x", stop_reason="max_tokens")


@each_dialect
def test_cut_endings_are_prefixes_of_the_complete_stream(dialect):
    order = ["empty", "open", "stop-reason", "half-frame", "unterminated-frame", "complete"]
    streams = [rendered(dialect, "x", ending=ending) for ending in order]
    assert streams == sorted(set(streams), key=len)
    assert all(streams[-1].startswith(stream) for stream in streams)
    assert streams[0] == b"" and streams[-2] + b"\n" == streams[-1]


@pytest.mark.parametrize(
    ("dialect", "closer", "reason"),
    [
        (MSG, b"content_block_stop", b"end_turn"),
        (CHAT, b"completion_tokens", b'"stop"'),
        (RESP, b"output_item.done", b"final_answer"),
    ],
)
def test_each_ending_shows_only_its_own_evidence(dialect, closer, reason):
    streams = {e: rendered(dialect, "x", ending=e) for e in get_args(Ending) if "argum" not in e}
    with_reason = {ending for ending, stream in streams.items() if reason in stream}
    assert with_reason == {"complete", "unterminated-frame", "stop-reason", "half-frame"}
    assert closer in streams["closed"] and closer not in streams["open"]
    assert streams["done-only"].endswith(b"\n\ndata: [DONE]\n\n")
    assert b"error" in streams["error-event"].removeprefix(streams["open"])
    assert payloads(streams["junk"]) == payloads(streams["open"])
    assert streams["junk"] != streams["open"]


@each_dialect
@pytest.mark.parametrize(
    ("ending", "last"), [("cut-arguments", ['{"file_path":']), ("no-arguments", [])]
)
def test_only_the_last_call_is_cut(dialect, ending, last):
    stream = rendered(dialect, calls=[Call("first"), READ], ending=ending)
    assert deltas(stream) == ["{}", *last]
    assert b'"read"' in stream and b"notes.txt" not in stream


def text(value, kind="text"):
    return {"type": kind, "text": value}


SNAPSHOT = "Current runtime context. This snapshot supersedes earlier ones."
REMINDER = "<system-reminder>Be brief.</system-reminder>"
NOTE = 'Your parent agent id is "main".'
BODIES = {
    MSG: {
        "system": [text("rules")],
        "tools": [{"name": "read"}],
        "messages": [
            {"role": "user", "content": [text("one"), text(NOTE), text(SNAPSHOT)]},
            {"role": "assistant", "content": [{"type": "thinking"}, text("ok")]},
            {"role": "user", "content": [{"type": "tool_result", "content": "old"}, text("two")]},
            {"role": "assistant", "content": [{"type": "tool_use"}]},
            {"role": "user", "content": [{"type": "tool_result", "content": [text("new")]}]},
            {
                "role": "user",
                "content": [text("Image sha256:0"), {"type": "image"}, text(REMINDER)],
            },
        ],
    },
    CHAT: {
        "tools": [{"type": "function", "function": {"name": "read"}}],
        "messages": [
            {"role": "system", "content": "rules"},
            {"role": "user", "content": "one" + NOTE},
            {"role": "user", "content": SNAPSHOT},
            {"role": "assistant", "content": "ok"},
            {"role": "tool", "content": "old"},
            {"role": "user", "content": "two"},
            {"role": "assistant", "content": None, "tool_calls": [{}]},
            {"role": "tool", "content": "new"},
            {"role": "user", "content": REMINDER},
        ],
    },
    RESP: {
        "tools": [{"type": "function", "name": "read"}],
        "input": [
            {"role": "developer", "content": "rules"},
            {"role": "user", "content": [text("one", "input_text"), text(SNAPSHOT, "input_text")]},
            {"type": "reasoning"},
            {"role": "assistant", "content": [text("ok", "output_text")]},
            {"type": "function_call_output", "output": "old"},
            {"role": "user", "content": [text("two", "input_text")]},
            {"type": "function_call"},
            {"type": "function_call_output", "output": "new"},
        ],
    },
}


@each_dialect
def test_a_request_reads_the_same_in_every_dialect(dialect):
    header = "session_id" if dialect == RESP else "x-deepseek-harness-session-id"
    request = ModelRequest(dialect, {header: "s"}, json.dumps(BODIES[dialect]).encode())
    assert (request.session_id, request.system, request.tools) == ("s", "rules", ["read"])
    assert (request.user_texts, request.prompt) == (["one", "two"], "two")
    assert (request.assistant_texts, request.tool_results) == (["ok"], ["new"])


def test_a_list_is_used_in_order_on_one_connection_and_can_be_swapped(connect):
    raw = RawStream([b"a", b"", b"b"], content_type="text/html")
    with Gateway(["one", HttpError(429, "slow down", {"Retry-After": "3"}), raw]) as gateway:
        client = connect(gateway)
        assert deltas(ask(client).read()) == ["one"]
        first_socket = client.sock
        response = ask(client)
        assert (response.status, response.headers["retry-after"]) == (429, "3")
        assert json.load(response)["error"]["message"] == "slow down"
        response = ask(client)
        assert (response.headers["content-type"], response.read()) == ("text/html", b"ab")
        response = ask(client)
        assert response.status == 400 and b"ran out" in response.read()
        gateway.script = [READ, READ]
        ids = {payloads(ask(client).read())[1]["content_block"]["id"] for _ in range(2)}
        assert len(ids) == 2
        assert client.sock is first_socket


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST"])
def test_another_path_is_not_found_and_uses_no_answer(connect, method):
    with Gateway(["one"]) as gateway:
        client = connect(gateway)
        client.request(method, "/v1/files")
        with client.getresponse() as response:
            assert response.status == 404
            response.read()
        assert deltas(ask(client).read()) == ["one"]
    assert len(gateway.requests) == 1


@pytest.mark.parametrize(
    ("script", "raised"),
    [
        (lambda request: pytest.fail("wrong prompt"), pytest.fail.Exception),
        (lambda request: open(""), FileNotFoundError),  # noqa: SIM115
        (lambda request: None, TypeError),
    ],
)
def test_a_failing_script_answers_400_and_raises_on_exit(connect, script, raised):
    with pytest.raises(raised), Gateway(script) as gateway:
        response = ask(connect(gateway))
        answer = response.status, response.read()
        raise LookupError("the failure that follows from it")
    assert answer[0] == 400 and b"script raised" in answer[1]


def test_a_failing_script_does_not_swallow_an_interrupt(connect):
    with pytest.raises(KeyboardInterrupt), Gateway(lambda request: 1 / 0) as gateway:
        ask(connect(gateway))
        raise KeyboardInterrupt


def test_hold_pauses_after_the_first_delta(connect):
    hold = threading.Event()
    with Gateway([Reply(["a", "b", "c"], hold=hold, interval=0.001)]) as gateway:
        response = ask(connect(gateway))
        [request] = gateway.requests
        assert request.streaming.wait(WAIT)
        assert deltas(response.read1()) == ["a"] and len(request.sent_at) == 1
        hold.set()
        assert deltas(response.read()) == ["b", "c"]
    assert request.sent_at == sorted(set(request.sent_at))


ENDLESS = [
    Reply("a", hold=threading.Event()),
    Reply(hold=threading.Event(), ending="empty"),
    Reply("a", delay=3600),
    Reply(["a", "b"], interval=3600),
    Reply("a", ending="open", close="stall"),
    RawStream([], close="keep-alive"),
]


@pytest.mark.parametrize("answer", ENDLESS)
async def test_a_client_that_leaves_is_noticed(connect, answer):
    with Gateway([answer]) as gateway:
        client = post(connect(gateway))
        request = await gateway.wait_for_request(1)
        client.close()
        assert request.disconnected.wait(WAIT)


@pytest.mark.parametrize("answer", ENDLESS)
async def test_exit_interrupts_an_answer_and_leaves_no_thread(connect, answer):
    before = set(threading.enumerate())
    with Gateway([answer]) as gateway:
        connect(gateway).connect()
        post(connect(gateway))
        request = await gateway.wait_for_request(1)
    assert set(threading.enumerate()) <= before
    assert not request.disconnected.is_set()


def test_keep_alive_sends_comments(connect):
    with Gateway([RawStream([b"x\n"], close="keep-alive")]) as gateway:
        response = ask(connect(gateway))
        assert [response.readline(), response.readline()] == [b"x\n", b": keep-alive\n"]


def test_a_reset_comes_after_every_byte(connect):
    data = b"x" * 8_000_000  # more than the socket buffers hold
    with Gateway([RawStream([data], close="reset")]) as gateway:
        response = ask(connect(gateway))
        assert response.read(len(data)) == data
        with pytest.raises(ConnectionResetError):
            response.read()
    assert not gateway.requests[0].disconnected.is_set()


def test_250_requests_are_served_at_once(connect):
    everyone = threading.Barrier(250)

    def echo(request):
        everyone.wait(WAIT)
        return request.prompt

    with Gateway(echo, record=False) as gateway:
        clients = [post(connect(gateway), str(number)) for number in range(250)]
        answers = [deltas(client.getresponse().read()) for client in clients]
    assert answers == [[str(number)] for number in range(250)]
    assert gateway.requests == []


def test_a_large_body_goes_both_ways(connect):
    prompt = "x" * 10_000_000
    with Gateway(lambda request: request.prompt) as gateway:
        assert deltas(ask(connect(gateway), prompt).read()) == [prompt]


async def test_wait_for_request_waits_for_that_one(connect):
    async def ask_twice():
        await trio.testing.wait_all_tasks_blocked()
        for prompt in "one", "two":
            ask(connect(gateway), prompt).read()

    with Gateway(["a", "b"]) as gateway:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_twice)
            assert (await gateway.wait_for_request(2)).prompt == "two"


async def test_wait_for_request_fails_when_the_gateway_closes():
    async def wait():
        with pytest.raises(RuntimeError, match="closed before request 1"):
            await gateway.wait_for_request(1)

    async with trio.open_nursery() as nursery:
        with Gateway() as gateway:
            nursery.start_soon(wait)
            await trio.testing.wait_all_tasks_blocked()


@pytest.mark.parametrize(("api", "suffix"), [(MSG, ""), (CHAT, "/v1"), (RESP, "/v1")])
def test_options_and_provider_point_at_the_gateway(api, suffix):
    with Gateway() as gateway:
        provider = gateway.provider(api)
        assert gateway.options()["base_url"] == gateway.url
    assert (provider.api, provider.base_url) == (api, gateway.url + suffix)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gateway("hi"), "list of answers"),
        (lambda: Gateway([b"hi"]), "an answer must be"),
        (lambda: Gateway().url, "not open"),
        (lambda: Reply(ending="over"), "ending must be one of"),
        (lambda: Reply("a", ending="cut-arguments"), "needs at least one call"),
        (lambda: Reply(calls=READ), "sequence of Call"),
        (lambda: Reply(delay=float("nan")), "delay must be"),
        (lambda: RawStream(b"data"), "sequence of bytes"),
        (lambda: HttpError(200), "400 to 599"),
        (lambda: HttpError(429, headers={"retry-after": "1\r\nx: y"}), "cannot send the headers"),
        (lambda: render(Reply(), "gemini"), "dialect must be one of"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        make()


def test_importing_needs_no_trio_or_test_library():
    code = "import sys, dsh_trio.testing; print({'trio', 'pytest', 'hypothesis'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
