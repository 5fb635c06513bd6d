"""What every dialect's reader gathers: the evidence that a stream is, or is not, whole."""

import json
from typing import Any, ClassVar, Literal

import msgspec

from ._sse import Frame

DONE = b"[DONE]"
NEVER = -1
UNREADABLE = (ValueError, RecursionError)
NAMELESS_CALL = "A tool call has no name."
STRAY_DELTA = "Content came for a block that is not open."

Kind = Literal["text", "reasoning", "tool", "other"]


class Block:
    """A part of the answer that has begun and not ended."""

    __slots__ = ("arguments", "kind", "name")

    def __init__(self, kind: Kind, name: str | None = None) -> None:
        self.kind = kind
        self.name = name
        self.arguments: list[str] = []

    def has_whole_arguments(self) -> bool:
        try:
            return isinstance(load_json("".join(self.arguments)), dict)
        except UNREADABLE:
            return False


class Reader:
    """Gathers evidence from decoded events. A subclass knows one dialect.

    Signs of an ending count only while no content follows them, so each is stored as the value
    that `content` had when it came.
    """

    decoder: ClassVar[msgspec.json.Decoder[Any]]
    event_names: ClassVar[tuple[bytes, ...]] = ()
    """How the dialect's event names start. Other events may hold anything."""
    delta_heads: ClassVar[frozenset[bytes]] = frozenset()
    """What precedes `data:` in the frames that make up most of a stream."""

    def __init__(self) -> None:
        self.content = 0
        self.signals = 0
        """Frames that are neither content nor keep-alives."""
        self.stop_at = NEVER
        self.trailer_at = NEVER
        self.junk_at = NEVER
        self.terminator_at = NEVER
        self.reason: str | None = None
        self.hit_token_limit = False
        self.fault: str | None = None
        """Why the stream can never be healed, whatever follows."""
        self.unreadable_frames = 0
        self.has_text = False
        self.has_tool_call = False
        self.closed_a_cut_call = False
        self.open: dict[object, Block] = {}
        self.current: Block | None = None
        """The open block that was written to last."""

    @property
    def stopped(self) -> bool:
        return self.stop_at == self.content

    @property
    def terminated(self) -> bool:
        return self.terminator_at != NEVER

    def read(self, event: Any) -> None:
        raise NotImplementedError

    def is_ending(self, event: Any) -> bool:
        """Whether this event, not yet read, carries the model's own ending."""
        raise NotImplementedError

    def missing_frames(self) -> bytes:
        """What the stream lacks before its terminator."""
        raise NotImplementedError

    def terminator(self) -> bytes:
        raise NotImplementedError

    def is_complete(self) -> bool:
        """Whether the terminator came, and all that must precede it."""
        raise NotImplementedError

    def unfinished(self) -> str | None:
        """The dialect's own sign that more was to come."""
        return None

    def decode(self, data: bytes) -> Any:
        """The event in a frame's data, or None if there is none."""
        try:
            return self.decoder.decode(data)
        except UNREADABLE:
            pass
        try:  # JavaScript consumers accept lone surrogates and bad UTF-8. msgspec does not.
            loaded = load_json(data.decode(errors="replace"), parse_int=int)
            return msgspec.convert(loaded, self.decoder.type)
        except UNREADABLE:
            return None

    def read_frame(self, frame: Frame) -> None:
        if is_error_name(frame.event.decode(errors="replace")):
            self.note_error()
        if frame.data is not None and frame.data.strip() == DONE:
            self.trailer_at = self.content
            self.note_terminator()
        elif frame.data:
            is_own = frame.event in (b"", b"message") or frame.event.startswith(self.event_names)
            event = self.decode(frame.data)
            if event is not None and (is_own or self.is_known(event)):
                self.read(event)
            elif is_own:
                self.unreadable_frames += 1
                self.note_junk()
        if frame.has_junk:
            self.note_junk()

    def is_known(self, event: Any) -> bool:
        """Whether an event counts although its frame has a name that the dialect lacks."""
        return True

    def note_error(self) -> None:
        self.note_fault("The gateway sent an error in the stream.")

    def note_fault(self, fault: str) -> None:
        self.fault = self.fault or fault

    def note_junk(self) -> None:
        if not self.stopped:
            self.junk_at = self.content

    def note_terminator(self) -> None:
        if not self.terminated:
            self.terminator_at = self.content
            self.signals += 1

    def begin(self, key: object, kind: Kind, name: str | None = None) -> Block:
        self.content += 1
        if key in self.open:
            self.note_fault("A block began twice.")
        self.has_tool_call |= kind == "tool"
        self.current = self.open[key] = Block(kind, name)
        return self.current

    def close(self, key: object) -> None:
        self.signals += 1
        block = self.open.pop(key, None)
        if block is self.current:
            self.current = None
        if block is None or block.kind != "tool":
            return
        if not block.name:
            self.note_fault(NAMELESS_CALL)
        elif any(block.arguments) and not block.has_whole_arguments():
            self.closed_a_cut_call = True


def is_error_name(name: str) -> bool:
    return name.endswith(("error", "failed")) and not name.endswith("_call.failed")


def load_json(text: str, parse_int: Any = len) -> Any:
    """Strict JSON. By default integers are not converted, so that none is too long."""
    return json.loads(text, parse_int=parse_int, parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
