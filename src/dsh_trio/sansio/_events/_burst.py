"""Most notifications only need keeping, so those that arrive together travel together."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from .._json import Frame
from ._decode import Notification

WATCHED = frozenset(
    {
        "agent/inbox/spliced",
        "assistant/message",
        "compaction/summary",
        "goal/change",
        "job/registered",
        "job/settled",
        "session.status",
        "subagent.finished",
        "subagent.started",
        "subagent/catalog",
        "trio/heal-refused",
        "trio/healed",
        "turn/end",
        "turn/start",
    }
)
"""The types that a run must decode as they arrive. All others are only kept."""


class Burst(Struct, gc=False):
    """Consecutive notifications of one session and one method. A watched one is always alone."""

    method: str
    session_id: str | None
    types: list[str]
    frames: list[Frame]
    raw_data: list[Raw]

    @classmethod
    def of(cls, it: Notification) -> Burst:
        return cls(it.method, it.session_id, [it.type], [it.frame], [it.raw_data])

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Notification:
        parts = self.types[index], self.frames[index], self.raw_data[index]
        return Notification(self.method, self.session_id, *parts)

    def __setitem__(self, index: int, it: Notification) -> None:
        self.frames[index], self.raw_data[index] = it.frame, it.raw_data

    def __iter__(self) -> Iterator[Notification]:
        return map(self.__getitem__, range(len(self)))
