"""The transducer: SSE bytes in, the same bytes and any missing ending out."""

from typing import get_args

import msgspec

from ._dialects import UnknownDialect
from ._reader import DONE, UNREADABLE, Reader, is_error_name
from ._sse import LF, Frame, FrameBuffer, frame_offset, parse_frame, split_frames
from ._verdict import SHORTFALLS, How, Trust, accepts, check_trust, judge

STALL_GRACE = 2.0
"""Seconds for which `Healer.stall_mark` must stay the same before a stall counts."""

MAX_HELD_BYTES = 64 << 20
_KEEP_ALIVE_BYTES = 1024  # A partial frame longer than this is no keep-alive.
_PEEK_FACTOR = 16


class Ending(msgspec.Struct, frozen=True):
    """How a stream ended. A healthy one is not `healed` and has no `reason`."""

    tail: bytes
    """The bytes still to send. Unless `healed`, exactly those that were held back."""
    healed: bool = False
    evidence: Trust | None = None
    """What showed that the healed stream was whole."""
    reason: str | None = None
    """Why a damaged stream was not healed."""
    would_heal_with: Trust | None = None
    """The strictest trust that accepts the stream, if only the trust stood in the way."""


class Healer:
    """Completes one model response that lacks its terminator, if it is evidently whole.

    Pass each piece of the body of a successful response through `feed`, then call `end` and send
    its `tail`. If it `healed`, close the stream cleanly. If not, go on as without a healer.
    """

    def __init__(self, trust: Trust = "closed") -> None:
        check_trust(trust)
        self._trust = trust
        self._buffer = FrameBuffer()
        self._reader: Reader = UnknownDialect()
        self._withheld = bytearray()
        """A terminator that came too early, and what followed it: the repair goes in before."""
        self._received = 0
        self._peeked = 0
        self._overflowed = False
        self._ended = False

    def feed(self, data: bytes) -> bytes:
        """Return the bytes that can go on now: always the next bytes of the input, unchanged."""
        if self._ended:
            raise RuntimeError("this stream has ended; use a new Healer for each response")
        if self._overflowed:
            return data
        self._received += len(data)
        block = self._buffer.push(data)
        if self._received > MAX_HELD_BYTES and self._is_too_much(block):
            return self._give_up(block)
        reader = self._reader
        for index, frame in enumerate(split_frames(block)):
            # Nearly every frame is a one-line delta, which needs no line-by-line parse.
            head, _, payload = frame.partition(b"data:")
            if head in reader.delta_heads and LF not in payload:
                try:
                    event = reader.decoder.decode(payload)
                except UNREADABLE:
                    pass
                else:
                    reader.read(event)
                    continue
            was_terminated = reader.terminated
            reader = self._read(parse_frame(frame))
            if reader.terminated and not was_terminated and self._can_repair_before_terminator():
                start = frame_offset(block, index)
                self._withheld += block[start:]
                for later in split_frames(block)[index + 1 :]:
                    reader.read_frame(parse_frame(later))
                return block[:start]
        if self._withheld:
            self._withheld += block
            return b""
        return block

    @property
    def stall_mark(self) -> int | None:
        """None while silence means nothing. Otherwise a number that keep-alives do not change.

        When it has stayed the same for `STALL_GRACE` seconds, call `end("stall")`.
        """
        reader = self._reader
        if self._ended or reader.fault:
            return None
        if not (reader.stopped or reader.terminated or self._holds_an_ending()):
            return None
        if len(self._buffer.partial) > _KEEP_ALIVE_BYTES:
            return -self._received
        return reader.content + reader.signals

    @property
    def unreadable_frames(self) -> int:
        """How many whole frames held no event. They pass unchanged, and a consumer may balk."""
        return self._reader.unreadable_frames

    def end(self, how: How) -> Ending:
        """Judge the stream after a clean `"eof"`, a broken connection (`"reset"`) or a `"stall"`.

        Do not call it when your own caller gave up: an abort is never healed.
        """
        if how not in get_args(How):
            raise ValueError(f"how must be 'eof', 'reset' or 'stall', not {how!r}")
        if self._ended:
            raise RuntimeError("this stream has already ended")
        self._ended = True
        partial = bytes(self._buffer.partial)
        held = bytes(self._withheld) + partial
        was_complete = self._reader.is_complete() and not self._withheld
        was_terminated = self._reader.terminated
        last = parse_frame(partial)
        is_whole = self._read_unterminated(last) if partial.strip() else False
        reader = self._reader
        if was_complete and how == "eof" and (is_whole or last.data is None):
            return Ending(held)
        if isinstance(reader, UnknownDialect) and not reader.fault:
            return Ending(held, reason="The body is not an event stream of a known dialect.")

        evidence, refusal = judge(reader, how)
        if evidence is None:
            return Ending(held, reason=refusal)
        if not accepts(self._trust, evidence):
            return Ending(held, reason=SHORTFALLS[evidence], would_heal_with=evidence)
        kept = partial + (b"\n" if partial.endswith(b"\n") else b"\n\n") if is_whole else b""
        if was_complete:
            tail = kept
        elif not reader.terminated:
            tail = kept + reader.missing_frames() + reader.terminator()
        elif self._withheld or not was_terminated:
            tail = reader.missing_frames() + self._withheld + kept
        else:
            return Ending(held, reason="The terminator came before the answer was whole.")
        return Ending(tail, True, evidence)

    def _read(self, frame: Frame) -> Reader:
        if isinstance(self._reader, UnknownDialect):
            self._reader = self._reader.reader_for(frame)
        self._reader.read_frame(frame)
        return self._reader

    def _read_unterminated(self, frame: Frame) -> bool:
        """Take in the bytes after the last blank line. Return whether they are a whole frame."""
        data = (frame.data or b"").strip()
        is_whole = data == DONE or self._reader.decode(data) is not None
        if is_whole:
            self._read(frame)
        elif is_error_name(frame.event.decode(errors="replace")) or data.startswith(b'{"error"'):
            self._reader.note_error()
        if not self._reader.terminated:
            self._reader.note_junk()
        return is_whole

    def _can_repair_before_terminator(self) -> bool:
        reader = self._reader
        return not reader.is_complete() and accepts(self._trust, judge(reader, "eof").evidence)

    def _holds_an_ending(self) -> bool:
        """Whether the partial frame is an ending that lacks only its blank line."""
        partial = self._buffer.partial
        # The budget keeps time linear when a long frame is looked at again after every read.
        if b"}" not in partial[-3:] or self._peeked > _PEEK_FACTOR * self._received:
            return False
        self._peeked += len(partial)
        event = self._reader.decode(parse_frame(bytes(partial)).data or b"")
        return event is not None and self._reader.is_ending(event)

    def _is_too_much(self, block: bytes) -> bool:
        if len(self._withheld) + len(self._buffer.partial) > MAX_HELD_BYTES:
            return True
        return len(block) > MAX_HELD_BYTES and any(
            len(frame) > MAX_HELD_BYTES for frame in split_frames(block)
        )

    def _give_up(self, block: bytes) -> bytes:
        held = bytes(self._withheld) + block + self._buffer.partial
        self._withheld.clear()
        self._buffer.partial.clear()
        self._overflowed = True
        self._reader.note_fault(f"A frame is larger than {MAX_HELD_BYTES >> 20} MiB.")
        return held
