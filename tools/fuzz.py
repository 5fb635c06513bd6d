"""Coverage-guided fuzzing: `python -m tools.fuzz {framer,sse} [libFuzzer options]`.

An input that fails is saved here as `crash-<hash>`; pass that file to replay it.
"""

import sys
import tempfile
from pathlib import Path
from typing import get_args

import atheris

with atheris.instrument_imports(include=["dsh_trio"]):
    from dsh_trio import ProtocolError
    from dsh_trio.sansio import Closed, Connection, FrameLost, Healer, Notification, Response

from dsh_trio.testing import Call, Dialect, Ending, Reply, render
from tests import core_wire as wire
from tests.heal_cases import TRUSTS

SETTINGS = 3
"""The first bytes of an input choose the size of its pieces, and two options of the target."""


def pieces(data, size):
    return [data[start : start + size + 1] for start in range(0, len(data), size + 1)]


def receive(chunks, limit):
    connection = Connection(max_frame_bytes=limit)
    requests = [connection.request("m") for _ in range(3)]
    messages = []
    for chunk in chunks:
        messages += connection.receive_data(chunk)
        assert connection.buffered <= limit
    messages += connection.receive_eof()
    ended = []
    for index, message in enumerate(messages):
        match message:
            case Notification():
                messages[index] = message.decode()
            case Response():
                ended.append(message.id)
                try:
                    messages[index] = message.id, repr(message.error), message.result
                except ProtocolError:
                    messages[index] = message.id
            case FrameLost(request_id=int(id)):
                ended.append(id)
            case Closed():
                ended += message.unanswered
    assert sorted(ended) == requests
    return messages


def fuzz_framer(size, limit, _, data):
    """No exception, each request ends once, the buffer is bounded, and chunking changes nothing."""
    limit = 40 + 8 * limit
    assert receive(pieces(data, size), limit) == receive([data], limit)


def heal(chunks, how, trust):
    healer = Healer(trust)
    output = b"".join(map(healer.feed, chunks))
    ending = healer.end(how)
    return output + ending.tail, ending.healed, ending.reason, healer.unreadable_frames


def fuzz_sse(size, how, trust, data):
    """No exception, chunking changes nothing, and a stream is either untouched or made healthy."""
    how, trust = ("eof", "reset", "stall")[how % 3], TRUSTS[trust % 3]
    output, healed, _, unreadable_frames = whole = heal([data], how, trust)
    assert heal(pieces(data, size), how, trust) == whole
    if not healed:
        assert output == data
    elif not unreadable_frames:  # Those pass unchanged, so that the consumer sees the damage.
        assert heal([output], "eof", trust)[:3] == (output, False, None)


def framer_seeds():
    yield wire.frame(id=1, result={"a": [1.5, None]}) + wire.frame(id=2, error={"code": 1})
    yield b"junk" + wire.frame(id="a", method="ask", params={}) + wire.status("s", "idle")
    yield wire.delta("s", "a\ud83c") + wire.delta("s", "\udf0d")
    yield wire.said("s", "hi") + wire.turn_end("s", "error")
    yield wire.spliced("s", 0, ["m"]) + wire.subagent("started", "s", "c")


def sse_seeds():
    for dialect in get_args(Dialect):
        for ending in get_args(Ending):
            reply = Reply("hi", reasoning="hm", calls=[Call("read", {"a": 1})], ending=ending)
            yield b"".join(render(reply, dialect))
            if "arguments" not in ending:
                yield b"".join(render(Reply("hi", ending=ending), dialect))


def main():
    target, seeds = {"framer": (fuzz_framer, framer_seeds), "sse": (fuzz_sse, sse_seeds)}[
        sys.argv[1]
    ]

    def test_one(data):
        if len(data) >= SETTINGS:
            target(*data[:SETTINGS], data[SETTINGS:])

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(bytes([60, 100, 1]) + seed)
        options = sys.argv[2:]
        is_replay = any(not option.startswith("-") for option in options)
        atheris.Setup([sys.argv[0], *options, *([] if is_replay else [corpus])], test_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
