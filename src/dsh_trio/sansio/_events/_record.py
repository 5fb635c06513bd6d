"""A run's notifications, kept as frames until someone asks for their events."""

from dataclasses import dataclass, field

from msgspec import Raw

from .._json import Frame
from ._burst import Burst
from ._decode import DELTA, ToolNames, reader_of
from ._types import Event

Source = tuple[str | None, str]
"""A session id and a method."""


@dataclass
class Record:
    """Frames of one kind share its strings, which saves a parse and half the memory."""

    _frames: list[Frame] = field(default_factory=list)
    _data: list[Raw] = field(default_factory=list)
    _kind_of_frame: list[int] = field(default_factory=list)
    _kinds: list[tuple[Source, str]] = field(default_factory=list)
    _numbers: dict[Source, dict[str, int]] = field(default_factory=dict)

    def add(self, burst: Burst) -> None:
        """Deltas are left out, as the message that follows them has the same text."""
        source = burst[0].session_id, burst[0].method
        numbers = self._numbers.setdefault(source, {})
        for notification in burst:
            if (kind := numbers.get(notification.type)) is None:
                if notification.type == DELTA:
                    continue
                kind = numbers[notification.type] = len(self._kinds)
                self._kinds.append((source, notification.type))
            self._kind_of_frame.append(kind)
            self._frames.append(notification.frame)
            self._data.append(notification.raw_data)

    def decode(self, only: Source | None = None) -> list[Event]:
        readers = [
            reader_of(source[0], type) if only in (None, source) else None
            for source, type in self._kinds
        ]
        is_of_tool = [type.startswith("tool/") for _, type in self._kinds]
        with_name = ToolNames().add_to
        return [
            with_name(read(frame, data)) if is_of_tool[kind] else read(frame, data)
            for frame, data, kind in zip(self._frames, self._data, self._kind_of_frame, strict=True)
            if (read := readers[kind])
        ]
