"""Server-sent events: where frames end, and what one holds."""

import json
import re
from itertools import islice
from typing import Any, NamedTuple

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_IDLE_LINES = re.compile(rb"(?:[\r\n]+|:[^\r\n]*[\r\n])*")
BOM = b"\xef\xbb\xbf"
# Searching bytes for an int is several times faster than searching for a one-byte string.
LF, CR = b"\n\r"
DONE = b"[DONE]"
UNREADABLE = (ValueError, RecursionError)


class Frame(NamedTuple):
    event: bytes
    data: bytes | None
    junk: bytes
    """The first line that is neither a comment nor a field of the format."""


class FrameBuffer:
    """Releases whole frames, and the comments between them, and holds back the rest."""

    __slots__ = ("partial",)

    def __init__(self) -> None:
        self.partial = bytearray()

    def push(self, data: bytes) -> bytes:
        partial = self.partial
        if not partial and data.endswith((b"\n\n", b"\n\r\n")):
            return data
        unscanned = max(len(partial) - 1, 0)
        partial += data
        if LF not in data and CR not in data:
            return b""
        end = 0
        # Every pair of line-end bytes but CRLF has an empty line in its middle.
        for pair in (b"\n\n", b"\n\r", b"\r\r"):
            found = partial.rfind(pair, max(unscanned, end - 1))
            if found >= 0:
                end = found + 2
        # A keep-alive may have no blank line after it, and the consumer's idle timer needs it.
        end = _skip_idle_lines(partial, end)
        block = bytes(partial[:end])
        del partial[:end]
        return block


def split_frames(block: bytes) -> list[bytes]:
    """The frames of a block from `FrameBuffer.push`, with LF line ends."""
    if CR in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    frames = block.split(b"\n\n")
    frames.pop()
    return frames


def frame_offset(block: bytes, index: int) -> int:
    """Where the first field of `split_frames(block)[index]` is in `block`."""
    start = next(islice(_BLANK_LINE.finditer(block), index - 1, None)).end() if index else 0
    return _skip_idle_lines(block, start)


def parse_frame(frame: bytes) -> Frame:
    event = b""
    data = []
    junk = b""
    for line in frame.removeprefix(BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            event = value.strip()
        elif field.strip() not in (b"", b"id", b"retry"):
            junk = junk or line
    return Frame(event, b"\n".join(data) if data else None, junk)


def write_frame(event: bytes, data: bytes) -> bytes:
    name = b"event: %b\n" % event if event else b""
    return b"%bdata: %b\n\n" % (name, data.replace(b"\n", b"\ndata: "))


def typed_frame(event_type: str, /, **fields: Any) -> bytes:
    """A frame that names its type twice, as Anthropic messages and OpenAI responses do."""
    return write_frame(event_type.encode(), dump_json({"type": event_type, **fields}))


def data_frame(payload: dict[str, Any]) -> bytes:
    return write_frame(b"", dump_json(payload))


def dump_json(value: object) -> bytes:
    # Not msgspec: text from the stream may hold a lone surrogate.
    return json.dumps(value, separators=(",", ":")).encode()


def load_json(text: str | bytes, parse_int: Any = int) -> Any:
    """JSON as JavaScript reads it: lone surrogates and bad UTF-8 pass, and NaN does not."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    return json.loads(text, parse_int=parse_int, parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _skip_idle_lines(buffer: bytes | bytearray, start: int) -> int:
    idle = _IDLE_LINES.match(buffer, start)
    assert idle is not None  # The pattern matches the empty string.
    return idle.end()
