"""Which routes lose replies that a heal rule could save, read from stored sessions."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from dsh_trio import AssistantMessage, AttemptDiscarded, Event, Retry, StepStarted

# An event's Unix time and sequence number. A forked session repeats both, and counts once.
Stamp = tuple[float, int]
_UNKNOWN = ("unknown", "unknown")


@dataclass
class Route:
    losses: set[Stamp] = field(default_factory=set)
    whole: set[Stamp] = field(default_factory=set)
    """Replies that arrived at the first attempt. A lucky retry proves no repair."""

    @property
    def last_loss(self) -> float:
        return max(self.losses)[0]

    @property
    def whole_since(self) -> int:
        last = max(self.losses)
        return sum(stamp > last for stamp in self.whole)

    @property
    def looks_repaired(self) -> bool:
        """A route that fails only now and then must do far better than its earlier luck."""
        first, last = min(self.losses), max(self.losses)
        lucky = sum(first < stamp < last for stamp in self.whole)
        return self.whole_since > 3 * lucky / len(self.losses)


class Losses:
    def __init__(self) -> None:
        self._routes: defaultdict[tuple[str, str], Route] = defaultdict(Route)

    def routes(self) -> dict[tuple[str, str], Route]:
        """By provider and model, those that have lost a reply."""
        return {name: route for name, route in sorted(self._routes.items()) if route.losses}

    def add(self, history: Iterable[Event]) -> None:
        route, retrying = self._routes[_UNKNOWN], False
        for event in history:
            match event:
                case Event(type="request/header"):
                    route = self._routes[_route_of(event) or _UNKNOWN]
                case StepStarted():
                    retrying = False
                case Retry():
                    retrying = True
                case AttemptDiscarded(healable=True):
                    route.losses.add(_stamp(event))
                case AssistantMessage(interrupted=False) if not retrying:
                    route.whole.add(_stamp(event))


def _route_of(event: Event) -> tuple[str, str] | None:
    """The provider and model that a stored event switches to."""
    match event.data if event.type == "request/header" else None:
        case {"header": {"config": {"provider": str(provider), "model": str(model)}}}:
            return provider, model
    return None


def _stamp(event: Event) -> Stamp:
    return event.time or 0, event.seq or 0
