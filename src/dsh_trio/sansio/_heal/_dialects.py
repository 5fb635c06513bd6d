"""Tells the dialects apart by the stream itself."""

from collections import deque
from typing import Any

import msgspec

from ._chat import ChatReader
from ._messages import MessagesReader
from ._reader import Reader, is_error, is_error_name
from ._responses import ResponsesReader
from ._sse import LF, UNREADABLE, Frame, parse_frame


class UnknownDialect(Reader):
    """Stands in until a frame shows the dialect."""

    decoder = msgspec.json.Decoder(dict[str, Any])

    def __init__(self, *, keep_text: bool = False) -> None:
        super().__init__(deque(maxlen=None if keep_text else 0))

    def read(self, event: dict[str, Any]) -> None:
        kind = event.get("type") or event.get("object")
        error = event.get("error") or (None if kind else event.get("detail"))
        if is_error(error) or is_error_name(str(kind)):
            self.note_error(event)

    def read_frame(self, frame: Frame) -> None:
        if frame.junk.lstrip().startswith(b"{"):
            self.hold()  # It may be the start of a whole answer in plain JSON.
        super().read_frame(frame)

    def is_known(self, event: Any) -> bool:
        return True

    def is_ending(self, event: Any) -> bool:
        return False

    def is_complete(self) -> bool:
        return False

    def reader_for(self, frame: Frame) -> Reader:
        """The reader for a stream that has this frame, or self if it does not tell."""
        event = self.decode(frame.data) if frame.data and not self.terminated else None
        if event is None:
            return self
        kind = str(event.get("type"))
        reader: Reader
        if kind.startswith(("message_", "content_block_")):
            reader = MessagesReader(self.texts)
        elif kind.startswith("response."):
            reader = ResponsesReader(self.texts)
        elif "choices" in event:
            reader = ChatReader(self.texts, event)
        else:
            return self
        reader.faults, reader.error, reader.repairs = self.faults, self.error, self.repairs
        reader.first_unreadable, reader.bad_shape = self.first_unreadable, self.bad_shape
        return reader


def is_of_another_dialect(frame: Frame, reader: Reader) -> bool:
    return type(UnknownDialect().reader_for(frame)) not in (UnknownDialect, type(reader))


def read(reader: Reader, raw_frame: bytes) -> Reader:
    """Read one of `split_frames`. Return the reader for the next."""
    # Nearly every frame is a one-line delta, which needs no line-by-line parse.
    head, _, payload = raw_frame.partition(b"data:")
    if head in reader.delta_heads and LF not in payload:
        try:
            event = reader.decoder.decode(payload)
        except UNREADABLE:
            pass
        else:
            reader.read(event)
            return reader
    frame = parse_frame(raw_frame)
    if isinstance(reader, UnknownDialect):
        reader = reader.reader_for(frame)
    reader.read_frame(frame)
    return reader
