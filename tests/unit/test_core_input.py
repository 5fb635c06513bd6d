"""What the core refuses to send, and what it makes of damaged input."""

import ast
import base64
import importlib
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import dsh_trio
from dsh_trio import ProtocolError, SlowConsumerError, UnknownEvent, Usage
from dsh_trio.sansio import (
    Closed,
    Connection,
    Dispatcher,
    FrameLost,
    Junk,
    Notification,
    Response,
    RunSpec,
)
from tests import core_wire as wire

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n....").decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def receive(*frames, **options):
    connection = Connection(**options)
    connection.request("first")
    return connection.receive_data(b"".join(frames))


def test_bad_prompts_are_refused_with_the_cause():
    for prompt, error, cause in [
        ("", ValueError, "empty"),
        (" \n\t", ValueError, "empty"),
        ([], ValueError, "empty"),
        (["", {"type": "text", "text": " "}], ValueError, "empty"),
        (None, TypeError, "not NoneType"),
        (b"hi", TypeError, "not bytes"),
        ({"type": "text", "text": "hi"}, TypeError, "not dict"),
        (["hi", 7], TypeError, "block 1 must be a string or a mapping"),
        ([{"type": "video"}], ValueError, "unknown type 'video'"),
        ([{"type": ["text"]}], ValueError, "unknown type"),
        ([{"text": "hi"}], ValueError, "unknown type None"),
        ([{"type": "text"}], ValueError, "needs the keys"),
        ([{"type": "text", "text": "hi", "cache": "x"}], ValueError, "needs the keys"),
        ([{"type": "text", "text": float("nan")}], TypeError, "not float"),
        ("a\ud83d", ValueError, "lone surrogate at index 1"),
        ([{"type": "image", "source": {"data": PNG}}], ValueError, r"dsh_trio.image\(\)"),
        ([IMAGE | {"data": "not base64!"}], ValueError, "not base64"),
        ([IMAGE | {"data": "é"}], ValueError, "block 0"),
        ([IMAGE | {"data": "aGk="}], ValueError, "not a PNG"),
        ([IMAGE | {"mimeType": "image/gif"}], ValueError, "its data is image/png"),
    ]:
        with pytest.raises(error, match=cause):
            RunSpec("s", prompt)


def test_good_prompts_become_blocks():
    assert RunSpec("s", " 🌍\n").blocks == [{"type": "text", "text": " 🌍\n"}]
    assert RunSpec("s", ("", IMAGE)).blocks == [IMAGE]


def test_session_ids_that_the_runtime_cannot_carry_are_refused():
    for id, error, cause in [
        ("", ValueError, "empty"),
        ("  ", ValueError, "empty"),
        (7, TypeError, "not int"),
        ("会话", ValueError, "HTTP header"),
        ("a\r\nb", ValueError, "HTTP header"),
        ("a ", ValueError, "HTTP header"),
        ("a" * 201, ValueError, "too long"),
        ("/" * 41, ValueError, "too long"),
    ]:
        with pytest.raises(error, match=cause):
            RunSpec(id, "hi")
    for id in ("a" * 200, "/" * 40, "review 42/a"):
        assert RunSpec(id, "hi").session_id == id


def test_what_is_not_json_is_refused_and_nothing_is_sent():
    circular = []
    circular.append(circular)
    deep = []
    for _ in range(100_000):
        deep = [deep]
    connection = Connection(max_frame_bytes=200)
    for params in (float("nan"), [float("inf")], "\ud83d", circular, deep, "x" * 200):
        with pytest.raises(ValueError):
            connection.request("m", params)
    with pytest.raises(TypeError):
        connection.request("m", object())
    with pytest.raises(TypeError, match="method must be a string"):
        connection.notify(None)
    with pytest.raises(ValueError, match="never received"):
        connection.respond(1)
    assert connection.data_to_send() == b""
    assert connection.receive_eof() == [Closed(())]


def test_a_json_log_line_is_neither_a_reply_nor_a_request():
    logs = b'{"id":1,"error":"oops"}\n{"id":1,"result":"ok"}\n{"id":1,"method":"GET"}\n'
    *junk, reply = receive(logs, wire.frame(id=1, result="real"))
    assert [type(message) for message in junk] == [Junk] * 3
    assert reply.result == "real"


def test_junk_glued_to_a_frame_is_split_off():
    junk, reply = receive(b"loading \xff{", wire.frame(id=1, result=5))
    assert (junk.head, reply.result) == (b"loading \xff{", 5)


def test_bad_text_is_repaired_and_line_separators_are_kept():
    template = wire.said("s", "TEXT")
    for written, read in [
        (b"a\xff\xfeb", "a\ufffd\ufffdb"),
        (rb"a\ud83d", "a\ufffd"),
        (rb"\udf0d\ud83c\udf0d\\ud83d", "\ufffd🌍\\ud83d"),
        ("a\u2028b\x85".encode(), "a\u2028b\x85"),
    ]:
        (message,) = receive(template.replace(b"TEXT", written))
        assert message.decode().text == read
        assert message.decode().data["message"]["content"][0]["text"] == read
        (reply,) = receive(wire.frame(id=1, result="TEXT").replace(b"TEXT", written))
        assert reply.result == read


@pytest.mark.parametrize("depth", [2_000, 100_000])
def test_deep_nesting_fails_only_what_needs_it(depth):
    def deep(frame):
        return frame.replace(b'"DEEP"', b"[" * depth + b"]" * depth)

    runtime = wire.Wire()
    run = runtime.start()
    reply = runtime.engine.dispatcher.request("m")
    runtime.feed(deep(b'"DEEP"\n'), deep(wire.event("s", "tool/result", meta="DEEP")))
    runtime.feed(deep(wire.frame(id=reply.id, result="DEEP")))
    runtime.finish("right")
    # Newer Pythons can read 2,000 levels.
    assert isinstance(reply.error, ProtocolError) or isinstance(reply.result(), list)
    assert run.result().final_response == "right"
    assert "tool/result" in [event.type for event in run.result().events]


def test_an_oversized_frame_fails_its_owner_alone():
    frames = wire.frame(id=1, result="x" * 300), wire.said("s", "x" * 300), wire.status("t", "idle")
    reply, said, status = receive(*frames, max_frame_bytes=200)
    reason = "a frame was larger than the limit of 200 bytes"
    assert (reply, said) == (FrameLost(reason, request_id=1), FrameLost(reason, session_id="s"))
    assert isinstance(status, Notification)


def test_an_endless_line_closes_the_connection_in_bounded_memory():
    connection, chunk = Connection(max_frame_bytes=1 << 20), b"x" * 65536
    messages = connection.receive_data(wire.said("s", "")[:150])
    tracemalloc.start()
    for _ in range(200):
        messages += connection.receive_data(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [type(message) for message in messages] == [FrameLost, Closed]
    assert "limit" in messages[1].fault
    assert peak < 3 << 20


def test_the_last_frame_needs_no_newline_but_must_be_whole():
    for cut, kind, unanswered in [(-1, Response, ()), (-3, Junk, (1,))]:
        connection = Connection()
        connection.request("m")
        connection.receive_data(wire.frame(id=1, result=12)[:cut])
        last, closed = connection.receive_eof()
        assert (type(last), closed) == (kind, Closed(unanswered))


def test_a_slow_subscriber_fails_alone_and_one_huge_frame_fails_nobody():
    dispatcher = Dispatcher(budget_bytes=2000)
    slow, quick = dispatcher.router.subscribe("s"), dispatcher.router.subscribe("s")
    for text in ["x" * 9000, *"abcdefg"]:
        dispatcher.receive_data(wire.said("s", text))
        assert quick.take().text == text
    with pytest.raises(SlowConsumerError, match="2000 bytes"):
        slow.take()


def test_the_unmatched_queue_reports_a_gap_once_and_goes_on():
    dispatcher = Dispatcher(budget_bytes=1000)
    dispatcher.receive_data(b"".join(wire.said("s", text) for text in "abcde"))
    with pytest.raises(SlowConsumerError):
        dispatcher.router.unmatched.take()
    assert [event.text for event in iter(dispatcher.router.unmatched.take, None)] == ["e"]


def test_events_are_typed():
    text = [{"type": "text", "text": "hi"}]
    source = {"kind": "tool", "callId": "c"}
    nested = [{"type": "tool-result", "content": text, "isError": True}]
    failure = {"code": "SERVER", "message": "down"}
    for frame, name, values in [
        (wire.said("s", "hi", 3), "AssistantMessage", ("hi", "", Usage(output_tokens=3), False)),
        (wire.delta("s", "h"), "TextDelta", ("h",)),
        (wire.status("s", "idle"), "StatusChanged", ("idle",)),
        (wire.turn_end("s", "error"), "TurnEnded", ("error", "AUTH", "bad key")),
        (wire.subagent("started", "p", "s"), "SubagentStarted", ("p",)),
        (wire.spliced("s", 2, ["m"]), "InboxChanged", ("next-turn", 2, 0, ("m",), False)),
        (wire.event("s", "turn/start", turn=2), "TurnStarted", (2,)),
        (wire.event("s", "user/message", content=text), "UserMessage", ("hi", "user")),
        (wire.event("s", "goal/change", operation="create"), "GoalChanged", ("create",)),
        (wire.event("s", "compaction/summary", usage={"inputTokens": 4}), "Compacted", (Usage(4),)),
        (
            wire.event("s", "tool/call", callId="c", name="read", arguments="{}"),
            "ToolCall",
            ("c", "read", "{}"),
        ),
        (
            wire.event("s", "tool/result", message={"content": text, "source": source}),
            "ToolResult",
            ("c", "hi", False, ""),
        ),
        (
            wire.event("s", "tool/result", message={"content": nested, "source": source}),
            "ToolResult",
            ("c", "hi", True, ""),
        ),
        (
            wire.event("s", "llm/retry", retry=1, delayMs=500, failure=failure),
            "Retry",
            (1, 0.5, "SERVER", "down"),
        ),
    ]:
        event = receive(frame)[0].decode()
        assert type(event) is getattr(dsh_trio, name)
        assert tuple(getattr(event, field) for field in type(event).__match_args__) == values
        assert (event.session_id, event.frame) == ("s", frame[:-1])


def test_an_unknown_type_or_shape_keeps_its_data():
    for frame, type_, data in [
        (wire.event("s", "vendor/new", a=1), "vendor/new", {"a": 1}),
        (wire.event("s", "turn/end", reason="done"), "turn/end", {"reason": "done"}),
        (wire.note("session.status", status=5), "session.status", {"status": 5}),
        (wire.frame(method="ping", params=[1]), "ping", [1]),
        (wire.frame(method="ping"), "ping", None),
    ]:
        event = receive(frame)[0].decode()
        assert (type(event), event.type, event.data) == (UnknownEvent, type_, data)


def test_using_the_core_imports_no_event_loop():
    program = """
import sys, dsh_trio, dsh_trio.sansio as core
from tests.core_wire import Wire
def add(a: int): ...
for name in core.__all__:
    getattr(core, name)
runtime = Wire(tools=[add])
run = runtime.start()
runtime.finish()
assert isinstance(run.result().events[-1], dsh_trio.TurnEnded)
core.Healer().end("eof")
print([name for name in ("trio", "asyncio", "anyio") if name in sys.modules])
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root).strip() == b"[]"


@pytest.mark.parametrize("name", ["dsh_trio", "dsh_trio.sansio"])
def test_type_checkers_see_the_same_exports_as_python(name):
    package = importlib.import_module(name)
    (branch,) = [n for n in ast.parse(Path(package.__file__).read_text()).body if type(n) is ast.If]
    homes = {alias.asname: node.module for node in branch.body for alias in node.names}
    for submodule in [export for export, home in homes.items() if home is None]:
        assert getattr(package, submodule).__name__ == f"{name}.{submodule}"
        del homes[submodule]
    assert sorted(homes) == sorted(package.__all__)
    for export, home in homes.items():
        assert getattr(package, export) is getattr(
            importlib.import_module(f"{name}.{home}"), export
        )
