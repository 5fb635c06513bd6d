"""A run's notifications, kept as frames until someone asks for their events."""

from dataclasses import dataclass, field
from sys import intern

from ._build import DELTA
from ._burst import Burst
from ._decode import EventReader
from ._types import Event

Source = tuple[str | None, str]
"""A session id and a method."""


@dataclass
class Record:
    """It has one burst for each stretch of notifications from the same source."""

    _bursts: list[Burst] = field(default_factory=list)

    def add(self, burst: Burst) -> None:
        """Deltas are left out, as the message that follows them has the same text."""
        if DELTA in burst.types:
            for notification in burst:
                if notification.type != DELTA:
                    self.add(Burst.of(notification))
            return
        last = self._bursts[-1] if self._bursts else None
        if last is None or _source(last) != _source(burst):
            self._bursts.append(last := Burst(intern(burst.method), burst.session_id, [], [], []))
        last.types += map(intern, burst.types)
        last.frames += burst.frames
        last.raw_data += burst.raw_data

    def decode(self, only: Source | None = None) -> list[Event]:
        events: list[Event] = []
        reader = EventReader()
        for burst in self._bursts:
            if only in (None, _source(burst)):
                parts = zip(burst.types, burst.frames, burst.raw_data, strict=True)
                events += reader.read_all(burst.session_id, parts)
        return events


def _source(burst: Burst) -> Source:
    return burst.session_id, burst.method
