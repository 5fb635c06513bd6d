"""Stream endings from public bug reports, as data: the bytes, and the right result for each."""

from dataclasses import dataclass, replace

from dsh_trio.sansio import Healer
from dsh_trio.testing import Call, Reply, render

MESSAGES, CHAT, RESPONSES = DIALECTS = (
    "anthropic-messages",
    "openai-completions",
    "openai-responses",
)
TRUSTS = ("stop-reason", "closed", "open-text")
TEXT = Reply(["Grüße, ", "世界 🌍", "!"], reasoning=["Let me ", "think."])
CALL = Reply(calls=[Call("record", {"note": 'a "quoted" } brace'})])
TWO_CALLS = Reply(calls=[*CALL.calls, Call("record", {"note": "the second of two calls"})])


@dataclass(frozen=True)
class Case:
    number: int
    name: str
    dialect: str
    chunks: tuple[bytes, ...]
    close: str
    """`eof`, `reset`, `stall`, or `keep-alive`: a stall with comments."""
    evidence: str | None
    """The strictest trust that heals it. None if no trust does, or if it is healthy."""
    reply: Reply
    """What the model meant to say."""
    healthy: bool = False
    has_usage: bool = False
    """Whether the final token counts are in the bytes."""

    @property
    def id(self):
        return f"{self.number}-{self.name}-{self.dialect}"

    @property
    def body(self):
        return b"".join(self.chunks)

    @property
    def how(self):
        return "stall" if self.close == "keep-alive" else self.close

    @property
    def heals_when_closed(self):
        return self.evidence in ("stop-reason", "closed")


def _case(number, name, dialect, reply, ending, evidence, *, close="eof", edit=None, then=b""):
    chunks = [*render(replace(reply, ending=ending), dialect), then]
    if edit:
        chunks = edit(b"".join(chunks))
    has_usage = ending in ("complete", "unterminated-frame") or (
        dialect != RESPONSES and ending in ("stop-reason", "half-frame")
    )
    has_usage |= (dialect, ending) == (CHAT, "closed")
    chunks = tuple(filter(None, chunks))
    healthy = ending == "complete" and close == "eof"
    return Case(number, name, dialect, chunks, close, evidence, reply, healthy, has_usage)


def _swap(old, new):
    def edit(body):
        assert old in body
        return [body.replace(old, new)]

    return edit


def _decorate(body):
    unknown = b'event: vendor.note\ndata: {"type":"vendor.note"}\n\n'
    first, *rest = body.split(b"\n\n")
    return [b"\n\n".join([b": hello\n" + first, b": keep-alive", unknown + rest[0], *rest[1:]])]


def _split_in_a_character(body):
    middle = body.index("🌍".encode()) + 2
    return [body[:middle], body[middle:]]


_FORMS = {
    "crlf": _swap(b"\n", b"\r\n"),
    "no-space": _swap(b"data: ", b"data:"),
    "comments-and-unknown-events": _decorate,
    "split-character": _split_in_a_character,
}
_NO_REASON = b'"finish_reason":null}]'
_EMPTY_REASON = _swap(_NO_REASON, b'"finish_reason":""}]')
_RUNNING_USAGE = _swap(
    _NO_REASON, _NO_REASON + b',"usage":{"prompt_tokens":11,"completion_tokens":1}'
)
_COST = b'data: {"choices":[],"cost":"0.0001"}\n\n'
_THINKING = Reply(reasoning="Let me think.")
_AT_LIMIT = replace(TEXT, stop_reason="max_tokens")


def _cases():
    yield _case(1, "stop-reason", MESSAGES, TEXT, "stop-reason", "stop-reason")
    yield _case(1, "stop-reason", CHAT, TEXT, "stop-reason", "stop-reason")
    yield _case(1, "final-answer", RESPONSES, TEXT, "stop-reason", "stop-reason")
    yield _case(2, "max-tokens", MESSAGES, _AT_LIMIT, "stop-reason", "stop-reason")
    yield _case(2, "max-tokens", CHAT, _AT_LIMIT, "stop-reason", "stop-reason")
    yield _case(2, "incomplete-item", RESPONSES, _AT_LIMIT, "stop-reason", None)
    yield _case(3, "blocks-closed", MESSAGES, TEXT, "closed", "closed")
    stop = render(TEXT, MESSAGES)[-1]
    yield _case(3, "message-stop-only", MESSAGES, TEXT, "closed", "closed", then=stop)
    yield _case(8, "usage-and-cost", CHAT, TEXT, "closed", "closed", then=_COST)
    yield _case(10, "empty-reason", CHAT, TEXT, "open", "open-text", edit=_EMPTY_REASON)
    yield _case(10, "running-usage", CHAT, TEXT, "open", "open-text", edit=_RUNNING_USAGE)
    yield _case(16, "reasoning-then-junk", CHAT, _THINKING, "junk", None)
    yield _case(17, "no-done", RESPONSES, TEXT, "complete", None)
    yield _case(18, "items-done", RESPONSES, TEXT, "closed", "closed")
    for dialect in DIALECTS:
        yield _case(4, "open-text", dialect, TEXT, "open", "open-text")
        yield _case(5, "whole-arguments", dialect, CALL, "open", "closed")
        yield _case(6, "no-arguments", dialect, CALL, "no-arguments", None)
        yield _case(7, "cut-arguments", dialect, CALL, "cut-arguments", None)
        yield _case(7, "second-call-cut", dialect, TWO_CALLS, "cut-arguments", None)
        yield _case(9, "done-only", dialect, TEXT, "done-only", "closed")
        yield _case(11, "no-blank-line", dialect, TEXT, "unterminated-frame", "stop-reason")
        yield _case(12, "half-frame", dialect, TEXT, "half-frame", "stop-reason")
        yield _case(12, "reset", dialect, TEXT, "stop-reason", "stop-reason", close="reset")
        yield _case(12, "reset-without-reason", dialect, TEXT, "closed", None, close="reset")
        for close in ("stall", "keep-alive"):
            yield _case(13, close, dialect, TEXT, "stop-reason", "stop-reason", close=close)
        yield _case(
            13, "no-blank-line", dialect, TEXT, "unterminated-frame", "stop-reason", close="stall"
        )
        yield _case(14, "silence", dialect, TEXT, "open", None, close="stall")
        yield _case(15, "error-event", dialect, TEXT, "error-event", None)
        yield _case(16, "text-then-junk", dialect, TEXT, "junk", None)
        for form, edit in _FORMS.items():
            yield _case(19, form, dialect, TEXT, "stop-reason", "stop-reason", edit=edit)
            yield _case(19, f"{form}-cut", dialect, TEXT, "open", "open-text", edit=edit)


CASES = sorted(_cases(), key=lambda case: case.number)


def heal(chunks, how="eof", trust="closed"):
    """Run a stream through a Healer. Return all that comes out, and the ending."""
    healer = Healer(trust)
    output = b"".join(healer.feed(chunk) for chunk in chunks)
    ending = healer.end(how)
    return output + ending.tail, ending
