"""spec/ says what the code does."""

import base64
import json
import re
from collections import deque
from itertools import pairwise

import msgspec
import pytest

import dsh_trio
from dsh_trio import sansio
from dsh_trio.sansio._events._build import DELTA, EVENT_TYPES, METHODS
from tests.heal_cases import TRUSTS, heal
from tests.support import CLASSIC
from tools import spec
from tools.spec import SPEC

ROOT = SPEC.parent


def read(path):
    return path.read_text(encoding="utf-8")


def vectors(name):
    return json.loads(read(SPEC / "vectors" / f"{name}.json"))


def each_vector(name):
    return pytest.mark.parametrize("vector", vectors(name), ids=lambda vector: vector["name"])


def test_generated_files_are_current():
    stale = [name for name, text in spec.generated().items() if read(SPEC / name) != text]
    assert not stale, "run `python -m tools.spec generate`, and review the change"


def test_every_test_that_the_spec_names_exists():
    tests = {
        path.relative_to(ROOT).as_posix(): set(
            re.findall(r"^\s*(?:async def |def |class |)((?:test_|Test)\w+)", read(path), re.M)
        )
        for path in (ROOT / "tests").rglob("*.py")
    }
    anywhere = set().union(*tests.values())
    text = "\n".join(map(read, SPEC.glob("*.md")))
    named = re.findall(r"(?:([\w/]+\.py)::)?\b((?:test_|Test[A-Z])\w+)\b(?!\.py)", text)
    assert len(named) > 10
    for file, name in named:
        inside = [names for path, names in tests.items() if file and path.endswith(file)]
        assert name in (set().union(*inside) if file else anywhere)
    for file in re.findall(r"\b(?:tests/[\w/]+|test_\w+)\.py", text):
        assert any(path.endswith(file) for path in tests), file


def test_the_protocol_page_names_every_method_and_event_type():
    package = ROOT / "src" / "dsh_trio"
    sources = [*package.glob("sansio/_[aew]*/*.py"), *package.glob("_js/bridge/*.mjs")]
    names = re.findall(r"""["']((?:trio|session)/[a-z/-]+[a-z])["']""", "".join(map(read, sources)))
    wanted = {*names, *EVENT_TYPES, *METHODS} - {"session/event"}  # That one is the runtime's hook.
    page = read(SPEC / "protocol.md") + re.sub(
        r"(?m)^\| `", "| `trio/heal/", read(SPEC / "heal.md")
    )
    assert not [name for name in wanted if f"`{name}`" not in page]


def receive(vector, size):
    if "input" in vector:
        data = vector["input"].encode()
    else:
        data = base64.b64decode(vector["input_base64"])
    connection = sansio.Connection(max_frame_bytes=vector.get("max_frame_bytes", 256 << 20))
    for _ in range(vector.get("requests", 0)):
        connection.request("any")
    messages = []
    for start in range(0, len(data), size):
        messages += connection.receive_data(data[start : start + size])
    return messages + connection.receive_eof()


def describe(message):
    match message:
        case sansio.Notification(method, session_id, type):
            fields = {"method": method, "session_id": session_id, "type": type}
            return {"kind": "notification", **fields}
        case sansio.Request(id, method, params):
            return {"kind": "request", "id": id, "method": method, "params": params}
        case sansio.Response(id, error=None):
            return {"kind": "response", "id": id, "result": message.result}
        case sansio.Response(id, error=error):
            return {"kind": "error", "id": id, "code": error.code, "message": error.message}
        case sansio.FrameLost(request_id=request_id, session_id=session_id):
            return {"kind": "lost", "request_id": request_id, "session_id": session_id}
        case sansio.Closed(unanswered, fault):
            return {"kind": "closed", "unanswered": list(unanswered), "fault": fault is not None}
        case sansio.Junk():
            return {"kind": "junk"}


@each_vector("wire")
def test_wire_vector(vector):
    for size in (1, 7, 1 << 20):
        assert list(map(describe, receive(vector, size))) == vector["messages"]


@each_vector("events")
def test_event_vector(vector):
    found = []
    for notification in receive(vector, 7)[:-1]:
        event = notification.decode()
        fields = msgspec.structs.asdict(event)
        del fields["frame"], fields["type"]
        found.append({"event": type(event).__name__, **json.loads(msgspec.json.encode(fields))})
    assert found == vector["events"]


def test_every_typed_event_has_a_vector():
    covered = {event["event"] for vector in vectors("events") for event in vector["events"]}
    schema = json.loads(read(SPEC / "schema.json"))
    assert covered == schema["properties"]["typedEvents"]["properties"].keys()


def test_heal_vectors():
    for vector in vectors("heal"):
        body = vector["body"].encode()
        chunks = [body[start:end] for start, end in pairwise([0, *vector["cuts"], None])]
        for trust in TRUSTS:
            output, ending = heal(chunks, vector["end"], trust)
            where = vector["name"], trust
            assert ending.healed == (trust in vector["healed_by"]), where
            if ending.healed:
                assert ending.evidence == vector["evidence"], where
            else:
                assert (output, ending.reason is None) == (body, vector["healthy"]), where


@pytest.mark.parametrize("name", spec.TRANSCRIPTS)
def test_a_transcript_replays_through_the_core(name):
    version, bridge = spec.TRANSCRIPTS[name]
    lines = deque(map(json.loads, read(SPEC / "transcripts" / name).splitlines()))

    def send(data):
        for frame in map(json.loads, data.splitlines()):
            hint = "if the change is meant, run `python -m tools.spec record`"
            assert lines.popleft() == {"from": "client", "frame": frame}, hint

    def receive():
        line = lines.popleft()
        assert line["from"] == "runtime"
        return json.dumps(line["frame"]).encode() + b"\n"

    answered, failed = spec.converse(version, bridge, spec.WORKSPACE, send, receive)
    assert not lines
    result = answered.result()
    assert (result.final_response, result.finish_reason) == ("It is 5.", "completed")
    assert result.usage == dsh_trio.Usage(input_tokens=22, output_tokens=14)
    [outcome] = [event for event in result.events if isinstance(event, dsh_trio.ToolResult)]
    expected = ("5", False) if bridge else ('Error: unknown tool "add"', True)
    assert (outcome.text, outcome.is_error) == expected
    events = list(iter(answered.feed.take, None))
    deltas = [event.text for event in events if isinstance(event, dsh_trio.TextDelta)]
    assert deltas == (["It is ", "5."] if bridge or version == CLASSIC else ["It is 5."])
    unread = {event.type for event in events if isinstance(event, dsh_trio.UnknownEvent)}
    assert unread & {*EVENT_TYPES, *METHODS} <= {DELTA}
    with pytest.raises(dsh_trio.TurnError, match=r"AUTH: .*Bad key") as caught:
        failed.result()
    assert caught.value.result.final_response == ""
