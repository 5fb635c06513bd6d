"""The transducer: SSE bytes in, and out the same bytes or a repaired stream."""

from typing import get_args

import msgspec

from ._dialects import UnknownDialect, is_of_another_dialect, read
from ._document import stream_of
from ._draft import Draft
from ._reader import Reader, is_error_name
from ._sse import DONE, FrameBuffer, frame_offset, parse_frame, split_frames
from ._verdict import SHORTFALLS, How, Trust, accepts, check_trust, judge
from ._words import REASONS, Repair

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
    code: str | None = None
    """`reason` as a stable code."""
    repairs: tuple[Repair, ...] = ()
    """What was done to heal the stream, or what `would_heal_with` would do."""


class Healer:
    """Repairs one model response, if it is evidently whole and its meaning is certain.

    Pass each piece of the body of a successful response through `feed`, then call `end` and send
    its `tail`. If it `healed`, close the stream cleanly. If not, go on as without a healer.
    The ids that it gives to tool calls derive from `salt`: pass a new one for each response.
    """

    def __init__(self, trust: Trust = "stop-reason", *, salt: str = "") -> None:
        check_trust(trust)
        self._trust = trust
        self._salt = salt
        self._buffer = FrameBuffer()
        self._reader: Reader = UnknownDialect()
        self._withheld = bytearray()
        """All from the first frame that a repair may have to change, or to go in before."""
        self._draft: Draft | None = None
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
        reader, draft = self._reader, self._draft
        free = len(block) if draft is None else 0
        for index, frame in enumerate(split_frames(block)):
            reader = read(reader, frame)
            if draft is None:
                if reader.edit is None:
                    continue
                draft, free = Draft(), frame_offset(block, index)
            self._redraft(draft, reader, frame)
        self._reader, self._draft = reader, draft
        if draft is None:
            return block
        if reader.faults:  # Nothing can heal it now, so its reader need not wait.
            block = bytes(self._withheld) + block
            self._withheld.clear()
            return block
        self._withheld += block[free:]
        return block[:free]

    @property
    def progress(self) -> int:
        """A number that grows with the stream, but not with its keep-alives."""
        return self._reader.progress

    @property
    def stall_mark(self) -> int | None:
        """None while silence means nothing. Otherwise a number that keep-alives do not change.

        When it has stayed the same for `STALL_GRACE` seconds, call `end("stall")`.
        """
        reader = self._reader
        if self._ended or reader.faults:
            return None
        if not (reader.stopped or reader.terminated or self._holds_an_ending()):
            return None
        if len(self._buffer.partial) > _KEEP_ALIVE_BYTES:
            return -self._received
        return self.progress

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
        if isinstance(self._reader, UnknownDialect) and (stream := stream_of(held)):
            return self._end_document(held, stream)
        draft = self._draft or Draft()
        was_healthy = self._reader.is_healthy()
        is_cut = bool(partial.strip()) and not self._read_unterminated(draft, partial)
        reader = self._reader
        is_tidy = how == "eof" and not (is_cut and parse_frame(partial).data is not None)
        if was_healthy and reader.is_healthy() and is_tidy:
            return Ending(held)
        if isinstance(reader, UnknownDialect) and not reader.faults:
            return _refuse(held, "not-a-stream")

        evidence, refusal = judge(reader, how)
        if evidence is None:
            return _refuse(held, refusal or "")
        repairs = dict(reader.repairs)
        if reader.has_late_content:
            repairs["dropped-content"] = None
        if not (repairs and reader.is_complete() and how == "eof"):
            repairs["terminator"] = None
        if not accepts(self._trust, evidence):
            return _refuse(held, SHORTFALLS[evidence], evidence, tuple(repairs))
        return Ending(draft.finish(reader, self._salt), True, evidence, repairs=tuple(repairs))

    def _end_document(self, held: bytes, stream: bytes) -> Ending:
        """JSON shows by itself that it is whole, however the connection ended."""
        healer = Healer(self._trust, salt=self._salt)
        head = healer.feed(stream)
        ending = healer.end("eof")
        repairs: tuple[Repair, ...] = ("plain-json", *ending.repairs)
        if enough := ending.would_heal_with:
            return _refuse(held, SHORTFALLS[enough], enough, repairs)
        if code := ending.code or judge(healer._reader, "eof").refusal:
            return _refuse(held, code)
        return Ending(head + ending.tail, True, ending.evidence or "stop-reason", repairs=repairs)

    @staticmethod
    def _redraft(draft: Draft, reader: Reader, frame: bytes) -> None:
        edit, reader.edit = reader.edit, None
        if reader.faults:
            return
        parsed = parse_frame(frame)
        # It would come before the moved blocks, and a reader may tell the dialect by it.
        if edit is None and reader.moved and is_of_another_dialect(parsed, reader):
            reader.note_fault("disordered")
            return
        try:
            draft.add(parsed, edit)
        except ValueError, RecursionError, LookupError, TypeError:
            reader.note_fault("disordered")  # The frame is not of the shape that the edit expects.

    def _read_unterminated(self, draft: Draft, partial: bytes) -> bool:
        """Take in the bytes after the last blank line. Return whether they are a whole frame."""
        frame = parse_frame(partial)
        data = (frame.data or b"").strip()
        is_whole = data == DONE or self._reader.decode(data) is not None
        if is_whole:
            [whole, *_] = split_frames(partial + b"\n\n")
            self._reader = read(self._reader, whole)
            self._redraft(draft, self._reader, whole)
        elif is_error_name(frame.event.decode(errors="replace")) or (data or frame.junk).startswith(
            (b'{"error"', b"error:")
        ):
            self._reader.note_error(partial)
        if not self._reader.terminated or self._reader.has_late_content:
            self._reader.note_junk()
        return is_whole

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
        self._reader.note_fault("too-large")
        return held


def _refuse(
    held: bytes, code: str, enough: Trust | None = None, repairs: tuple[Repair, ...] = ()
) -> Ending:
    return Ending(held, reason=REASONS[code], would_heal_with=enough, code=code, repairs=repairs)
