"""What every dialect's reader gathers: what the model said, and whether the stream is whole."""

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from ._blocks import Block, Edit, Kind, Place
from ._sse import DONE, UNREADABLE, Frame, load_json
from ._words import STOPS, Repair, Stop

NEVER = -1
_CENSORED = ("content_filter", "refusal")


class Envelope(msgspec.Struct, gc=False, kw_only=True):
    """The fields in which a frame of any dialect may report an error."""

    error: Any = None
    message: Any = None
    detail: Any = None
    object: Any = None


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
    own_reasons: ClassVar[dict[Stop, tuple[str, ...]]] = {}
    """The stop reasons that the dialect's clients know, with the usual one first."""
    done_place: ClassVar[Place] = "trailer"

    def __init__(self, texts: deque[str]) -> None:
        self.texts = texts
        """Takes the answer's text. With a `maxlen` of 0, none is kept."""
        self.content = 0
        self.signals = 0
        """Frames that are neither content nor keep-alives."""
        self.empty_deltas = 0
        self.stop_at = NEVER
        self.trailer_at = NEVER
        self.junk_at = NEVER
        self.terminator_at = NEVER
        self.reason: str | None = None
        self.is_refusal = False
        self.faults: dict[str, None] = {}
        """Why the stream can never be healed, whatever follows: keys of REASONS, in order."""
        self.error: bytes | None = None
        """The first error that the gateway sent."""
        self.repairs: dict[Repair, None] = {}
        self.edit: Edit | None = None
        """For the frame that was read last. Whoever drives the reader takes it."""
        self.unreadable_frames = 0
        self.first_unreadable = b""
        self.bad_shape: str | None = None
        """What the first frame that needs the repair `frame-shape` has."""
        self.lost_an_event = False
        self.has_restarted = False
        self.has_parts = False
        """Whether content came as a list, where clients expect a string."""
        self.has_text = False
        self.calls: list[Block] = []
        self.open: dict[Block, None] = {}
        self.moved: list[Block] = []
        self.current: Block | None = None
        """The block that was written to last."""
        self.next_index = 0
        """An index that no block has which stays where it is."""
        self.by_index: dict[int | None, Block] = {}
        self.by_id: dict[str | None, Block] = {}

    @property
    def progress(self) -> int:
        """Grows with the stream, but not with what only keeps it alive."""
        return self.content + self.signals - self.empty_deltas

    @property
    def stopped(self) -> bool:
        return self.stop_at == self.content

    @property
    def terminated(self) -> bool:
        return self.terminator_at != NEVER

    @property
    def has_late_content(self) -> bool:
        return self.terminated and self.terminator_at != self.content

    @property
    def stop(self) -> Stop | None:
        """What the stop reason means, if there is one and it ends an answer."""
        return STOPS.get((self.reason or "").lower())

    def read(self, event: Any) -> None:
        raise NotImplementedError

    def is_ending(self, event: Any) -> bool:
        """Whether this event, not yet read, carries the model's own ending."""
        raise NotImplementedError

    def is_complete(self) -> bool:
        """Whether both a stop reason and the terminator came."""
        raise NotImplementedError

    def is_healthy(self) -> bool:
        """Whether a client can read the stream as it is."""
        return self.is_complete() and not self.repairs and not self.has_late_content

    def resend(self, block: Block, index: int, call_id: str) -> Iterator[bytes]:
        """The frames of a moved block, under this identity."""
        raise NotImplementedError

    def closing(self, block: Block, index: int | None, call_id: str | None) -> bytes:
        """The frame that closes an open block."""
        return b""

    def missing_ending(self) -> dict[Place, bytes]:
        """The stop reason and the terminator, as far as the stream lacks them."""
        raise NotImplementedError

    def ends_in_open_text(self) -> bool:
        last = self.current if self.current in self.open else next(reversed(self.open), None)
        return last is not None and last.kind != "tool"

    def is_cut_short(self) -> bool:
        """Whether the stream shows that the model ran into its token limit."""
        return self.stop == "limit"

    def is_unfinished(self) -> bool:
        """The dialect's own sign that more was to come."""
        return False

    def is_known(self, event: Any) -> bool:
        """Whether an event counts although its frame has a name that the dialect lacks."""
        return bool(event.type or event.error)

    def decode(self, data: bytes) -> Any:
        """The event in a frame's data, or None if there is none."""
        try:
            return self.decoder.decode(data)
        except UNREADABLE:
            pass
        try:  # JavaScript consumers accept lone surrogates and bad UTF-8. msgspec does not.
            return msgspec.convert(load_json(data), self.decoder.type)
        except UNREADABLE:
            return None

    def read_frame(self, frame: Frame) -> None:
        if is_error_name(frame.event.decode(errors="replace")):
            self.note_error(frame.data or frame.event)
        if frame.data is not None and frame.data.strip() == DONE:
            self.trailer_at = self.content
            self.note_terminator(self.done_place)
        elif frame.data:
            is_own = frame.event in (b"", b"message") or frame.event.startswith(self.event_names)
            event = self.decode(frame.data)
            if event is not None and (is_own or self.is_known(event)):
                self.read_event(event, frame)
            elif is_own:
                self.unreadable_frames += 1
                self.lost_an_event |= frame.data.lstrip().startswith(b"{")
                self.first_unreadable = self.first_unreadable or frame.data
                self.note_junk()
        elif frame.data is not None:
            self.reshape("empty data")  # A draft leaves such a frame out.
        if frame.junk:
            if frame.junk.startswith((b"error:", b'{"error"')):
                self.note_error(frame.junk.removeprefix(b"error:"))
            self.lost_an_event |= b'"delta"' in frame.junk
            self.note_junk()

    def read_event(self, event: Any, frame: Frame) -> None:
        self.read(event)

    def note_error(self, error: object) -> None:
        """`error` is a frame's data, or the decoded part of one."""
        if self.error is None:
            self.error = error if isinstance(error, bytes) else _encode(error)
        self.note_fault("gateway-error")

    def note_stray(self, event: Envelope) -> None:
        """For an event that is none of the dialect's. FastAPI and vLLM send their errors so."""
        if event.detail or event.object == "error":
            self.note_error(event.detail or event.message or event.object)
        else:
            self.note_junk()

    def note_fault(self, code: str) -> None:
        self.faults[code] = None

    def note_second_start(self) -> None:
        """A proxy that fails over in mid-reply may splice another attempt onto the first."""
        self.has_restarted |= bool(self.content)
        self.note_fault("disordered")

    def note_junk(self) -> None:
        if not self.stopped:
            self.junk_at = self.content

    def note_terminator(self, place: Place = "terminator") -> None:
        # It waits for the body's end, since a client drops whatever follows it.
        self.hold().place = place
        if not self.terminated:
            self.terminator_at = self.content
            self.signals += 1

    def note_reason(self, reason: str, *path: str | int) -> None:
        """Take the stop reason that is at `path` in the event."""
        if self.stop == "limit" or self.reason in _CENSORED:
            return  # A proxy may add a `stop` of its own, which makes no cut reply whole.
        self.reason = reason
        if (stop := self.stop) is None:
            self.note_fault("unfinished")
        elif reason not in self.own_reasons[stop]:
            self.repair("stop-reason").changes[path] = self.own_reasons[stop][0]

    def note_text(self, text: str) -> None:
        self.texts.append(text)
        if not self.has_text:
            self.has_text = not text.isspace()

    def hold(self) -> Edit:
        if self.edit is None:
            self.edit = Edit()
        return self.edit

    def repair(self, repair: Repair) -> Edit:
        self.repairs[repair] = None
        return self.hold()

    def reshape(self, flaw: str) -> Edit:
        self.bad_shape = self.bad_shape or flaw
        return self.repair("frame-shape")

    def begin(
        self, kind: Kind, index: int | None, id: str | None = None, name: str | None = None
    ) -> Block:
        self.content += 1
        block = self.current = self.by_index[index] = Block(kind, index, id, name)
        self.open[block] = None
        if self.moved:  # Blocks keep their order.
            self.move(block)
        if kind == "tool":
            if not id or id in self.by_id:
                self.move(block, "call-identity")
            self.calls.append(block)
            self.by_id[id] = block
        if block.moved is None:
            self.next_index = max(self.next_index, (index or 0) + 1)
        return block

    def move(self, block: Block, repair: Repair | None = None) -> None:
        """Take a block that has just begun out of the stream, to send it again at the end."""
        if repair:
            self.repair(repair)
        if block.moved is None:
            block.moved = []
            self.moved.append(block)

    def close(self, block: Block) -> None:
        self.signals += 1
        self.open.pop(block, None)


def is_error_name(name: str) -> bool:
    return name.endswith(("error", "Error", "failed")) and not name.endswith("_call.failed")


def is_error(field: object) -> bool:
    """Gateways in typed languages send an error whose fields are all empty for none."""
    return any(field.values()) if isinstance(field, dict) else bool(field)


def _encode(error: object) -> bytes:
    try:
        return msgspec.json.encode(error)
    except UNREADABLE:
        return ascii(error).encode()
