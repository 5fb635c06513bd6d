"""JSON as the runtime writes it, which is not always Unicode, and as it must be sent."""

import json
import re
from functools import cache
from typing import Any

import msgspec

from .._errors import ProtocolError

Frame = bytes | bytearray
"""One line without its newline. A large one is the buffer it arrived in: do not change it."""

# Escaped backslashes and whole pairs are matched too, so that neither is mistaken for a half.
_SURROGATE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def dumps(value: Any) -> bytes:
    """Encode strictly: NaN and lone surrogates raise ValueError, unknown types TypeError."""
    return as_json(value).encode()


def as_json(value: Any) -> str:
    try:
        # msgspec would write NaN as null.
        return json.dumps(
            value,
            allow_nan=False,
            ensure_ascii=False,
            separators=(",", ":"),
            default=msgspec.to_builtins,
        )
    except RecursionError:
        raise ValueError("the value is circular or nested too deeply") from None


@cache
def decoder_for(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def loads(data: Frame | msgspec.Raw, shape: Any = Any) -> Any:
    """Decode the runtime's JSON into `shape`, or raise ProtocolError."""
    decode = decoder_for(shape).decode
    try:
        try:
            return decode(data)
        except msgspec.ValidationError:
            raise
        except ValueError:
            return decode(repair(bytes(data)))
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"the runtime sent unreadable JSON: {error}") from None


def repair(frame: Frame) -> bytes:
    """Replace invalid UTF-8 and lone surrogate escapes with U+FFFD."""
    valid = frame.decode(errors="replace").encode()
    return _SURROGATE.sub(lambda match: rb"\ufffd" if match[1] else match[0], valid)


class PairJoiner:
    """Keeps a character whole when the model splits its surrogate pair over two deltas."""

    _MAX_SESSIONS = 4096

    def __init__(self) -> None:
        self._first_halves: dict[str | None, bytes] = {}

    def join(self, session_id: str | None, delta: Frame) -> bytes:
        held = self._first_halves.pop(session_id, b"")

        def move_half(match: re.Match[bytes]) -> bytes:
            if not match[1]:
                return match[0]
            if match[1][2:3].lower() not in b"89ab":
                starts_text = delta[match.start() - 2 : match.start()] == b':"'
                return held + match[0] if starts_text else match[0]
            if delta[match.end() : match.end() + 1] != b'"':
                return match[0]
            self._first_halves[session_id] = match[0]
            return b""

        joined = _SURROGATE.sub(move_half, bytes(delta))
        if len(self._first_halves) > self._MAX_SESSIONS:
            del self._first_halves[next(iter(self._first_halves))]
        return joined
