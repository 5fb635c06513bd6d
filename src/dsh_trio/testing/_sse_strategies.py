"""Hypothesis strategies for model streams, and for the ways a network cuts them up."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, get_args

from hypothesis import strategies as st

from ._dialects import render
from ._request import Dialect
from ._script import CALLS_NEEDED, Call, Damage, Ending, Reply

# Text that looks like framing or JSON, multi-byte characters, and halves of a surrogate pair.
_AWKWARD = ["\n\n", "\r\n", "data: [DONE]", '"}', "\\", "\u2028", "世界", "🌍", "\ud83c", "\udf0d"]
_NO_ANSWER = ["refusal", "pause_turn", "content_filter"]
_BETWEEN_FRAMES = [
    b": keep-alive\n\n",
    b": a comment with no blank line\n",
    b"\n",
    b'event: ping\ndata: {"type":"ping"}\n\n',
    b'event: vendor.note\ndata: {"type":"vendor.note"}\n\n',
]


class SseStream(NamedTuple):
    """A response body, and the reply that it carries."""

    dialect: Dialect
    reply: Reply
    body: bytes


def replies() -> st.SearchStrategy[Reply]:
    """Whole replies with text, tool calls or both, and sometimes reasoning."""
    text, calls = _texts(), st.lists(_calls(), min_size=1, max_size=2)
    reasoning = st.lists(_deltas(), max_size=2)
    stop_reason = st.sampled_from(["end_turn", "max_tokens"])
    return st.builds(Reply, text, reasoning=reasoning, stop_reason=stop_reason) | st.builds(
        Reply, st.just("") | text, reasoning=reasoning, calls=calls
    )


@st.composite
def damaged_replies(draw: st.DrawFn, calls: st.SearchStrategy[Call] | None = None) -> Reply:
    """Replies with a `damage`, an `ending` that falls short, or a stop reason that is no answer.

    A `Gateway` sends them in the dialect of each request. Their `text` and `calls` are what the
    model meant, and `calls` draws those for your own tools. None keeps its connection open.
    """
    endings = [ending for ending in get_args(Ending) if ending != "complete"]
    field, flaw = draw(
        st.sampled_from(
            [("damage", damage) for damage in get_args(Damage)]
            + [("ending", ending) for ending in endings]
            + [("stop_reason", reason) for reason in _NO_ANSWER]
        )
    )
    call = _calls() if calls is None else calls
    made = draw(st.lists(call, min_size=CALLS_NEEDED.get(flaw, 0), max_size=3))
    text = draw(st.just("") | _texts() if made else _texts())
    close = draw(st.sampled_from(["eof", "eof", "reset"])) if field == "ending" else "eof"
    reasoning = draw(st.lists(_deltas(), max_size=2))
    options: dict[str, Any] = {field: flaw, "close": close}
    return Reply(text, reasoning=reasoning, calls=made, **options)


@st.composite
def damaged_streams(draw: st.DrawFn, dialects: Sequence[Dialect] = get_args(Dialect)) -> SseStream:
    """The bodies of `damaged_replies`, in each dialect."""
    dialect, reply = draw(st.sampled_from(dialects)), draw(damaged_replies())
    return SseStream(dialect, reply, b"".join(render(reply, dialect)))


@st.composite
def sse_streams(
    draw: st.DrawFn,
    dialects: Sequence[Dialect] = get_args(Dialect),
    endings: Sequence[Ending] = ("complete",),
) -> SseStream:
    """Model streams, healthy by default, spelt in any way that the SSE format allows.

    Line ends, the space after a field's name, comments and unknown events vary. They shrink to
    the plain form.
    """
    dialect = draw(st.sampled_from(dialects))
    ending = draw(st.sampled_from(endings))
    needs_call = ending in ("cut-arguments", "no-arguments")
    reply = replace(draw(replies().filter(lambda r: r.calls or not needs_call)), ending=ending)
    frames = render(reply, dialect)
    if frames:
        extras = st.tuples(st.integers(0, len(frames) - 1), st.sampled_from(_BETWEEN_FRAMES))
        for position, extra in draw(st.lists(extras, max_size=3)):
            frames.insert(position, extra)
    lines = b"".join(frames).split(b"\n")
    if draw(st.booleans()):
        lines = [line.replace(b": ", b":", 1) for line in lines]
    return SseStream(dialect, reply, draw(st.sampled_from([b"\n", b"\r\n", b"\r"])).join(lines))


def chunkings(data: bytes) -> st.SearchStrategy[list[bytes]]:
    """Lists of pieces that join to `data`: cut at a few places, or into pieces of one size."""
    anywhere = st.lists(st.integers(0, len(data)), max_size=8).map(sorted)
    evenly = st.integers(1, 64).map(lambda size: list(range(size, len(data), size)))
    return (anywhere | evenly).map(
        lambda cuts: [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]
    )


def _deltas() -> st.SearchStrategy[str]:
    return st.text(min_size=1, max_size=8) | st.sampled_from(_AWKWARD)


def _texts() -> st.SearchStrategy[list[str]]:
    return st.lists(_deltas(), min_size=1, max_size=4).filter(lambda parts: "".join(parts).strip())


def _calls() -> st.SearchStrategy[Call]:
    delta = _deltas()
    value = st.none() | st.integers() | delta | st.dictionaries(delta, delta, max_size=2)
    arguments = st.dictionaries(delta, value, max_size=2)
    return st.builds(Call, st.sampled_from(["read", "write"]), arguments)
