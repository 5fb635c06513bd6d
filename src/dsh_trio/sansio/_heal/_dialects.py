"""Tells the dialects apart by the stream itself."""

from typing import Any

import msgspec

from ._chat import ChatReader
from ._messages import MessagesReader
from ._reader import Reader, is_error_name
from ._responses import ResponsesReader
from ._sse import Frame


class UnknownDialect(Reader):
    """Stands in until a frame shows the dialect."""

    decoder = msgspec.json.Decoder(dict[str, Any])

    def read(self, event: dict[str, Any]) -> None:
        if event.get("error") or is_error_name(str(event.get("type"))):
            self.note_error()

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
            reader = MessagesReader()
        elif kind.startswith("response."):
            reader = ResponsesReader()
        elif "choices" in event:
            reader = ChatReader(event)
        else:
            return self
        reader.fault = self.fault
        return reader
