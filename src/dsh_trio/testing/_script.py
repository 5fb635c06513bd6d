"""The answers that a script can give."""

import json
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from ._http import check_headers
from ._request import ModelRequest

Ending = Literal[
    "complete",
    "unterminated-frame",
    "stop-reason",
    "half-frame",
    "closed",
    "done-only",
    "open",
    "cut-arguments",
    "no-arguments",
    "error-event",
    "junk",
    "empty",
]
"""Where a reply's stream stops.

- `complete`: a healthy stream.
- `unterminated-frame`: the terminal frame lacks its blank line.
- `stop-reason`: the stop reason and usage, and no terminal frame. OpenAI responses has its reason
  in that frame, so there the message is marked as the final answer (or the last item as
  incomplete), and a reply that ends in a whole tool call is the same as `closed`.
- `half-frame`: as `stop-reason`, then half of the terminal frame.
- `closed`: every block is closed (in chat completions, a usage trailer), with no reason.
- `done-only`: `[DONE]` follows the last block, with no reason and no usage.
- `open`: the last block has all its deltas and is left open.
- `cut-arguments`, `no-arguments`: as `open`, with half or none of the last call's arguments.
- `error-event`, `junk`: as `open`, then the dialect's error event or a line of plain text.
- `empty`: a body of no bytes.
"""

Damage = Literal[
    "broken-arguments",
    "missing-id",
    "repeated-id",
    "repeated-index",
    "only-reasoning",
    "only-white-space",
    "leaked-call",
    "late-content",
    "misplaced-content",
    "stop-synonym",
    "plain-json",
    "error-json",
    "error-html",
    "error-line",
    "error-frame",
]
"""What is wrong with a reply that has its whole ending.

- `broken-arguments`: the last call's arguments lack their last character.
- `missing-id`: every call's id is empty.
- `repeated-id`, `repeated-index`: every call has the first one's. They need two calls.
- `only-reasoning`, `only-white-space`: that is sent in place of the text and the calls.
- `leaked-call`: the calls come as `<tool_call>` markup, in place of the text.
- `late-content`: the last call or, with none, the last delta of text follows the terminator.
- `misplaced-content`: the content is in the stream, but not where every client reads it: in a
  chunk's `message`, only in `response.completed`, in a block's `input`, or in an unnamed frame.
- `stop-synonym`: the stop reason is `eos`.
- `plain-json`: the whole answer is one JSON document.
- `error-json`, `error-html`, `error-line`, `error-frame`: the body is only an error, as JSON, as a
  page, on an `error:` line or in an unnamed frame.
"""

CALLS_NEEDED: dict[Damage | Ending | None, int] = {
    "cut-arguments": 1,
    "no-arguments": 1,
    "broken-arguments": 1,
    "missing-id": 1,
    "leaked-call": 1,
    "repeated-id": 2,
    "repeated-index": 2,
}

Close = Literal["eof", "reset", "stall", "keep-alive"]
"""What follows the last byte: a clean end, a TCP reset, silence, or SSE comments for ever."""


def check_choice(name: str, value: object, literal: object) -> None:
    if value not in (choices := get_args(literal)):
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def _check_items(name: str, items: object, kind: type) -> None:
    if not isinstance(items, Sequence) or not all(isinstance(item, kind) for item in items):
        raise TypeError(f"{name} must be a sequence of {kind.__name__}; got {items!r:.80}")


@dataclass(frozen=True)
class Call:
    """A tool call. A string is sent as the raw arguments, whether or not it is JSON."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping | str):
            raise TypeError(f"arguments must be a mapping or a string; got {self.arguments!r:.80}")

    @property
    def raw_arguments(self) -> str:
        """The arguments as the model would write them."""
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(dict(self.arguments), ensure_ascii=False)


@dataclass(frozen=True)
class Reply:
    """A streamed answer: reasoning, then text, then tool calls. Each piece is a content delta.

    Attributes:
        text: One delta, or a sequence of the exact deltas. Lone surrogates are allowed.
        reasoning: The same, for the model's thinking.
        signature: Signs the reasoning. Chat completions has no place for it.
        calls: The tools to call.
        stop_reason: `end_turn`, `tool_use` and `max_tokens` are translated for each dialect; any
            other is sent as it is. By default it follows from `calls`.
        delay: Seconds before the response starts.
        interval: Seconds between content deltas.
        hold: Pauses after the first content delta until the event is set, the client disconnects
            or the gateway exits.
        ending: Where the stream stops.
        close: What the connection does then.
        damage: What else the gateway gets wrong. The ending must be `complete`.
    """

    text: str | Sequence[str] = ""
    _: KW_ONLY
    reasoning: str | Sequence[str] = ""
    signature: str = "scripted-signature"
    calls: Sequence[Call] = ()
    stop_reason: str | None = None
    input_tokens: int = 11
    output_tokens: int = 7
    delay: float = 0
    interval: float = 0
    hold: threading.Event | None = None
    ending: Ending = "complete"
    close: Close = "eof"
    damage: Damage | None = None

    def __post_init__(self) -> None:
        for name, deltas in ("text", self.text), ("reasoning", self.reasoning):
            if not isinstance(deltas, str):
                _check_items(name, deltas, str)
        for name, seconds in ("delay", self.delay), ("interval", self.interval):
            if not 0 <= seconds < math.inf:
                raise ValueError(f"{name} must be finite and not negative; got {seconds!r}")
        _check_items("calls", self.calls, Call)
        check_choice("ending", self.ending, Ending)
        check_choice("close", self.close, Close)
        if self.ending in ("cut-arguments", "no-arguments") and not self.calls:
            raise ValueError(f"ending {self.ending!r} needs at least one call")
        if self.damage is not None:
            self._check_damage()

    def _check_damage(self) -> None:
        check_choice("damage", self.damage, Damage)
        if self.ending != "complete":
            raise ValueError(f"damage {self.damage!r} cannot go with the ending {self.ending!r}")
        if len(self.calls) < (needed := CALLS_NEEDED.get(self.damage, 0)):
            raise ValueError(f"damage {self.damage!r} needs {needed} or more calls")
        if self.damage in ("late-content", "misplaced-content") and not (self.text or self.calls):
            raise ValueError(f"damage {self.damage!r} needs text or a call")


@dataclass(frozen=True)
class HttpError:
    """An HTTP error, with a JSON body that every dialect's client understands."""

    status: int
    message: str = "Scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 400 <= self.status <= 599:
            raise ValueError(f"status must be from 400 to 599; got {self.status!r}")
        check_headers(self.headers)


@dataclass(frozen=True)
class RawStream:
    """HTTP 200 with exactly these bytes. Each chunk is one write and counts as a content delta."""

    chunks: Sequence[bytes]
    close: Close = "eof"
    content_type: str = "text/event-stream"

    def __post_init__(self) -> None:
        _check_items("chunks", self.chunks, bytes)
        check_headers({"content-type": self.content_type})
        check_choice("close", self.close, Close)


Answer = str | Reply | Call | HttpError | RawStream
Script = Sequence[Answer] | Callable[[ModelRequest], Answer]


def expand(answer: Answer) -> Reply | HttpError | RawStream:
    """Write out the shorthands, and refuse what is not an answer."""
    if isinstance(answer, str):
        return Reply(answer)
    if isinstance(answer, Call):
        return Reply(calls=[answer])
    if isinstance(answer, Reply | HttpError | RawStream):
        return answer
    raise TypeError(
        f"an answer must be a str, Reply, Call, HttpError or RawStream; got {answer!r:.80}"
    )
