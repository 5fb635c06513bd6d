"""Who gets a notification. The cost does not depend on how many others listen."""

from typing import Protocol

from .._agenda import Agenda
from ._burst import Burst
from ._feed import BUDGET_BYTES, Feed
from ._types import SubagentStarted


class Lineage:
    """Which session started which. An edge that makes a cycle or a second parent is refused."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self._children: dict[str, list[str]] = {}

    def add(self, parent: str, child: str) -> None:
        if child == parent or child in self.parents:
            return
        if child in self._children and child in self.ancestry(parent):
            return
        self.parents[child] = parent
        self._children.setdefault(parent, []).append(child)

    def ancestry(self, session_id: str) -> list[str]:
        """The session, its parent, and so on up to its root."""
        chain = [session_id]
        while (parent := self.parents.get(chain[-1])) is not None:
            chain.append(parent)
        return chain

    def forget_descendants(self, session_id: str) -> None:
        doomed = self._children.pop(session_id, [])
        while doomed:
            child = doomed.pop()
            del self.parents[child]
            doomed += self._children.pop(child, [])


class Owner(Protocol):
    """Follows one session tree on behalf of its runs."""

    def observe(self, burst: Burst) -> bool:
        """Return whether it was expected."""

    def lose_frame(self, error: Exception) -> bool:
        """Return whether anyone was waiting for frames."""


class Router:
    def __init__(self, agenda: Agenda, budget: int = BUDGET_BYTES) -> None:
        self._agenda = agenda
        self.lineage = Lineage()
        self.unmatched = Feed(agenda, budget, recovers=True)
        self.owners: dict[str, Owner] = {}
        self._budget = budget
        # By session id (None for all), each feed with whether it wants descendants too.
        self._feeds: dict[str | None, dict[Feed, bool]] = {}
        self._keys: dict[Feed, str | None] = {}

    def subscribe(self, session_id: str | None = None, *, descendants: bool = False) -> Feed:
        feed = Feed(self._agenda, self._budget)
        self._feeds.setdefault(session_id, {})[feed] = descendants
        self._keys[feed] = session_id
        return feed

    def unsubscribe(self, feed: Feed) -> None:
        feed.close()
        if feed in self._keys:
            key = self._keys.pop(feed)
            del self._feeds[key][feed]
            if not self._feeds[key]:
                del self._feeds[key]

    def route(self, burst: Burst) -> None:
        session_id = burst.session_id
        if burst.types[0] == "subagent.started":
            # Before routing, or the child's first events would find no tree.
            event = burst[0].decode()
            if isinstance(event, SubagentStarted) and session_id is not None:
                self.lineage.add(event.parent_id, session_id)
        feeds = self._feeds_for(session_id) if self._feeds else []
        is_expected = False
        while session_id is not None:
            if owner := self.owners.get(session_id):
                is_expected |= owner.observe(burst)
            session_id = self.lineage.parents.get(session_id)
        for feed in feeds or ([] if is_expected else [self.unmatched]):
            for notification in burst:
                feed.put(notification)

    def lose_frame(self, session_id: str, error: Exception) -> None:
        """Fail everyone who would have got a frame of this session."""
        feeds = self._feeds_for(session_id)
        owners = [self.owners[id] for id in self.lineage.ancestry(session_id) if id in self.owners]
        for feed in feeds:
            feed.close(error)
        expected = [owner.lose_frame(error) for owner in owners]
        if not feeds and not any(expected):
            self.unmatched.fail(error)

    def close(self, error: Exception) -> None:
        for feed in [self.unmatched, *self._keys]:
            feed.close(error)

    def _feeds_for(self, session_id: str | None) -> list[Feed]:
        found = list(self._feeds.get(None, ()))
        for depth, id in enumerate(self.lineage.ancestry(session_id) if session_id else ()):
            if feeds := self._feeds.get(id):
                found += [feed for feed, descendants in feeds.items() if descendants or not depth]
        return found
