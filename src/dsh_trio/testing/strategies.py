"""Hypothesis strategies for testing code that speaks the runtime's protocol or a model's.

Needs the `testing` extra. `frames`, `junk_lines` and `session_trees` make what a runtime writes to
its stdout, `sse_streams` and `replies` what a model gateway sends, and `chunkings` cuts either up.
`damaged_replies` and `damaged_streams` are what a faulty gateway sends.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hypothesis import strategies as st

from ._sse_strategies import (
    SseStream,
    chunkings,
    damaged_replies,
    damaged_streams,
    replies,
    sse_streams,
)

__all__ = [
    "SessionTree",
    "SseStream",
    "chunkings",
    "damaged_replies",
    "damaged_streams",
    "frames",
    "json_values",
    "junk_lines",
    "replies",
    "session_ids",
    "session_trees",
    "sse_streams",
]

# Text that breaks careless framers and decoders. Hypothesis makes no surrogates unless asked.
_AWKWARD = ["\n", "\r\n", "\u2028", '"}', "\\", "\\ud83d", '{"jsonrpc"', "世界", "🌍"]
_SURROGATES = ["\ud83c", "\udf0d"]


class SessionTree(NamedTuple):
    """A session whose agent delegates, and all that the runtime says about it."""

    root: str
    parents: Mapping[str, str]
    """For each descendant, the session that started it."""
    frames: list[bytes]
    """Notifications in wire order. A child's lie between its `subagent.started` and its
    `subagent.finished`; otherwise sessions interleave freely."""


def session_ids() -> st.SearchStrategy[str]:
    """Ids that the runtime can carry: short, printable ASCII, with no space at either end."""
    return st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1, max_size=12)


def json_values(*, surrogates: bool = False) -> st.SearchStrategy[Any]:
    """Small JSON values. With `surrogates`, strings may hold lone ones, as JavaScript's do."""
    text = _text(surrogates)
    numbers = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
    return st.recursive(
        st.none() | st.booleans() | numbers | text,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
        max_leaves=5,
    )


def frames(
    sessions: st.SearchStrategy[str] | None = None,
    request_ids: st.SearchStrategy[int] | None = None,
    *,
    surrogates: bool = False,
) -> st.SearchStrategy[bytes]:
    """Single well-formed frames as a runtime writes them, each with its newline.

    They are session events of known and unknown types, status changes, subagent reports,
    requests, and results or errors for `request_ids` (by default 1 to 5). Their order in a list
    follows no protocol: for that, see `session_trees`. With `surrogates`, text may hold lone
    surrogate escapes, which the real runtime sends and strict decoders refuse.
    """
    session = session_ids() if sessions is None else sessions
    id = st.integers(1, 5) if request_ids is None else request_ids
    text, value = _text(surrogates), json_values(surrogates=surrogates)
    statuses = st.sampled_from(["running", "idle"])
    return st.one_of(
        st.builds(_event, session, _events(surrogates)),
        st.builds(_status, session, statuses),
        st.builds(_subagent, st.sampled_from(["started", "finished"]), session, session),
        st.builds(_frame, id=id, result=value),
        st.builds(lambda id, why: _frame(id=id, error={"code": -32603, "message": why}), id, text),
        st.builds(lambda id, params: _frame(id=id, method="ask", params=params), id, value),
    )


def junk_lines() -> st.SearchStrategy[bytes]:
    """Lines that are no frame, such as a plugin's output, each with its newline.

    Strip the newline and put a frame after it to get junk that is glued to that frame.
    """
    printed = [b"Debugger attached.", b"\xff\xfe", b"[1, 2]", b'{"level":"info"}', b"{", b'"', b"7"]
    noise = st.binary(min_size=1, max_size=16).map(lambda data: data.replace(b"\n", b"?"))
    # What starts like a frame is a cut one, and no junk.
    noise = noise.filter(lambda data: data.strip() and b"jsonrpc" not in data)
    return (st.sampled_from(printed) | noise).map(lambda line: line + b"\n")


@st.composite
def session_trees(draw: st.DrawFn, root: str = "root", max_descendants: int = 5) -> SessionTree:
    """A root with subagents at any depth, named `<root>.1`, `<root>.2` and so on.

    Trees with different roots share no session, so you can interleave their frames.
    """
    parents: dict[str, str] = {}
    working, lines = [root], [_status(root, "running")]
    for action in draw(st.lists(st.sampled_from(["speak", "start", "finish"]), max_size=20)):
        session = draw(st.sampled_from(working))
        is_leaf = session != root and not any(parents.get(id) == session for id in working)
        if action == "start" and len(parents) < max_descendants:
            child = f"{root}.{len(parents) + 1}"
            parents[child] = session
            working.append(child)
            lines.append(_subagent("started", session, child))
        elif action == "finish" and is_leaf:
            working.remove(session)
            lines.append(_subagent("finished", parents[session], session))
        else:
            lines.append(_event(session, _message(draw(_text(surrogates=False)))))
    lines += [_subagent("finished", parents[child], child) for child in reversed(working[1:])]
    return SessionTree(root, parents, [*lines, _status(root, "idle")])


def _text(surrogates: bool) -> st.SearchStrategy[str]:
    return st.text(max_size=6) | st.sampled_from(_AWKWARD + (_SURROGATES if surrogates else []))


def _events(surrogates: bool) -> st.SearchStrategy[tuple[str, Any]]:
    text = _text(surrogates)
    reasons = st.sampled_from(["completed", "max-tokens", "aborted", "error"])
    return st.one_of(
        text.map(_message),
        text.map(lambda text: ("assistant/chunk", {"chunk": {"type": "text-delta", "text": text}})),
        st.integers(1, 9).map(lambda turn: ("turn/start", {"turn": turn})),
        reasons.map(lambda kind: ("turn/end", {"reason": {"kind": kind}})),
        text.map(lambda text: ("tool/call", {"callId": "1", "name": "read", "arguments": text})),
        json_values(surrogates=surrogates).map(lambda data: ("vendor/note", data)),
    )


def _message(text: str) -> tuple[str, Any]:
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    return "assistant/message", {"message": message, "usage": {"inputTokens": 3, "outputTokens": 1}}


def _event(session: str, event: tuple[str, Any]) -> bytes:
    params = {"sessionId": session, "event": {"type": event[0], "data": event[1]}}
    return _frame(method="session.event", params=params)


def _status(session: str, status: str) -> bytes:
    return _frame(method="session.status", params={"sessionId": session, "status": status})


def _subagent(change: str, parent: str, child: str) -> bytes:
    params = {"parentSessionId": parent, "childSessionId": child}
    outcome = {"status": "ok"} if change == "finished" else {}
    return _frame(method=f"subagent.{change}", params=params | outcome)


def _frame(**body: Any) -> bytes:
    text = json.dumps({"jsonrpc": "2.0", **body}, ensure_ascii=False, separators=(",", ":"))
    # JSON.stringify escapes a lone surrogate in just this way.
    return text.encode(errors="backslashreplace") + b"\n"
