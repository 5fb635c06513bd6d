"""What a response's bytes say, read apart from the runtime's adapter."""

from ._dialects import UnknownDialect, read
from ._document import stream_of
from ._reader import Reader
from ._sse import FrameBuffer, parse_frame, split_frames

_MAX_HEAD_BYTES = 64 << 20
_KEEP_ALIVE_BYTES = 1024


class Transcript:
    def __init__(self) -> None:
        self.reader: Reader = UnknownDialect(keep_text=True)
        self.received = 0
        self.head = bytearray()
        """The start of the body, for as long as it shows no dialect."""
        self.confirmed_text = ""
        """The text so far, if the runtime has assembled the same, and so need not send it."""
        self._buffer = FrameBuffer()

    @property
    def is_stream(self) -> bool:
        return not isinstance(self.reader, UnknownDialect)

    @property
    def is_terminated(self) -> bool:
        return self.reader.terminated

    @property
    def progress(self) -> int:
        """A number that changes with the body, but not with its keep-alives."""
        partial = self._buffer.partial
        if len(partial) > _KEEP_ALIVE_BYTES and not partial.isspace():
            return -self.received
        return self.reader.progress

    def feed(self, data: bytes) -> None:
        self.received += len(data)
        reader = self.reader
        for frame in split_frames(self._buffer.push(data)):
            reader = read(reader, frame)
            reader.edit = None
        self.reader = reader
        if not self.is_stream and len(self.head) < _MAX_HEAD_BYTES:
            self.head += data if self.head else data.lstrip()

    def confirm_text(self, sha256: str) -> bool:
        import hashlib

        text = "".join(self.reader.texts)
        is_same = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest() == sha256
        self.confirmed_text = text if is_same else ""
        return is_same

    def end(self) -> None:
        """Read a last frame that lacks its blank line, unless it is only a part of one."""
        last = parse_frame(bytes(self._buffer.partial))
        if last.junk or (last.data and self.reader.decode(last.data) is not None):
            self.feed(b"\n\n")

    def document(self) -> Transcript | None:
        """The answer, if the body is a whole one in plain JSON."""
        if (stream := stream_of(bytes(self.head))) is None:
            return None
        answer = Transcript()
        answer.feed(stream)
        return answer
