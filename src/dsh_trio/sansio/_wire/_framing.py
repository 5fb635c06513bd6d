"""Bytes to lines, in linear time and bounded memory."""

from typing import NamedTuple

from .._json import Frame

MAX_FRAME_BYTES = 256 * 1024 * 1024
HEAD_BYTES = 1024
_HAND_OVER_BYTES = 1024 * 1024
_ENDLESS_FACTOR = 4


class Oversized(NamedTuple):
    """A line passed the limit. `endless` is set once it is no use waiting for its end."""

    head: bytes
    endless: bool = False


class LineFramer:
    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self.limit = limit
        self._partial = bytearray()
        self._skipped = 0

    @property
    def buffered(self) -> int:
        return len(self._partial)

    def feed(self, data: bytes) -> list[Frame | Oversized]:
        whole = data.split(b"\n")
        rest = whole.pop()
        lines: list[Frame | Oversized] = []
        # Only the first line can continue an earlier read, and a short read hides no long line.
        checked = 1 if len(data) <= self.limit else len(whole)
        for line in whole[:checked]:
            self._extend(line, lines)
            if not self._skipped:
                lines.append(self.take_partial())
            self._skipped = 0
        lines += whole[checked:]
        self._extend(rest, lines)
        return lines

    def take_partial(self) -> Frame:
        line, self._partial = self._partial, bytearray()
        # Copying a 150 MB reply would double the peak memory.
        return line if len(line) > _HAND_OVER_BYTES else bytes(line)

    def _extend(self, data: bytes, lines: list[Frame | Oversized]) -> None:
        if self._skipped:
            size = self._skipped + len(data)
        elif (size := len(self._partial) + len(data)) > self.limit:
            head = (self._partial[:HEAD_BYTES] + data[:HEAD_BYTES])[: min(HEAD_BYTES, self.limit)]
            lines.append(Oversized(bytes(head)))
            self._partial = bytearray()
        else:
            self._partial += data
            return
        if self._skipped <= _ENDLESS_FACTOR * self.limit < size:
            lines.append(Oversized(b"", endless=True))
        self._skipped = size
