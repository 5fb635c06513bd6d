"""The parts of an answer, and what a reader wants done with the frames that carry them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ._sse import UNREADABLE, load_json

Kind = Literal["text", "reasoning", "tool", "other"]
Place = Literal["content", "closing", "reason", "terminator", "trailer"]
"""Where a frame belongs in a stream, in order."""

REMOVE = ...


@dataclass(eq=False, slots=True)
class Block:
    """A part of the answer, with the identity that the gateway gave it."""

    kind: Kind
    index: int | None = None
    id: str | None = None
    name: str | None = None
    arguments: list[str] = field(default_factory=list)
    given: str = ""
    """Arguments that came whole, and not as deltas."""
    has_text: bool = False
    moved: list[dict[str, Any]] | None = None
    """Its events, if they must be sent again at the end, under a new identity."""
    _known_whole: int = -1

    @property
    def written(self) -> str:
        """The arguments as the model wrote them."""
        return "".join(self.arguments) or self.given

    def replace_arguments(self, arguments: str) -> None:
        self.arguments, self._known_whole = [arguments], -1

    def has_whole_arguments(self) -> bool:
        if self._known_whole != len(self.arguments):
            if load_arguments(self.written) is None:
                return False
            self._known_whole = len(self.arguments)
        return True

    def has_cut_arguments(self) -> bool:
        return not self.has_whole_arguments() and bool(self.written.strip())


@dataclass(slots=True)
class Edit:
    """Holds a frame back, and says what becomes of it if the stream is healed."""

    place: Place = "content"
    changes: dict[tuple[str | int, ...], Any] = field(default_factory=dict)
    """New values by their path in the event. `REMOVE` deletes, and the empty path is the event."""
    before: list[dict[str, Any]] = field(default_factory=list)
    """Events to put in front of it."""
    block: Block | None = None
    """The moved block that takes it."""


def load_arguments(text: str) -> dict[str, Any] | None:
    """The one whole JSON object in `text`, with numbers as JavaScript has them."""
    try:
        value = load_json(text, parse_int=float)
    except UNREADABLE:
        return None
    return value if isinstance(value, dict) else None
