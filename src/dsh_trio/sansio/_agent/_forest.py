"""The sessions that one runtime has open."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from .._agenda import Steps
from .._events import payloads
from ._link import Link
from ._tree import Tree

MAX_IDLE_SESSIONS = 128
# More than one, to catch up after sessions that had live jobs.
_EVICTIONS_AT_ONCE = 2


class Eviction(payloads.Payload):
    released: bool


class Forest:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.trees: dict[str, Tree] = {}
        self._idle: OrderedDict[str, Tree] = OrderedDict()

    @contextmanager
    def using(self, session_id: str) -> Iterator[Tree]:
        if session_id not in self.trees:
            tree = Tree(session_id, self.link, self._review)
            self.trees[session_id] = self.link.router.owners[session_id] = tree
        tree = self.trees[session_id]
        self._idle.pop(session_id, None)
        tree.users += 1
        tree.is_blank = False
        try:
            yield tree
        finally:
            tree.users -= 1
            self._review(tree)
            self._evict_oldest()
            if self.link.has_abandoned_work:
                self.link.changed.ring()

    def root_of(self, session_id: str) -> str:
        chain = self.link.router.lineage.ancestry(session_id)
        return next((id for id in chain if id in self.trees), session_id)

    def _review(self, tree: Tree) -> None:
        if tree.users or tree.tasks or self.trees.get(tree.root) is not tree:
            return
        if tree.is_open or tree.is_unsure:
            self._idle[tree.root] = tree
            return
        router = self.link.router
        del self.trees[tree.root], router.owners[tree.root]
        self._idle.pop(tree.root, None)
        for id in tree.mandates:
            del self.link.mandates[id]
        if tree.root not in router.lineage.parents:  # Else they are another root's too.
            router.lineage.forget_descendants(tree.root)

    def _evict_oldest(self) -> None:
        if self.link.launch.bridge and self.link.usable:
            for _ in range(min(len(self._idle) - MAX_IDLE_SESSIONS, _EVICTIONS_AT_ONCE)):
                _, tree = self._idle.popitem(last=False)
                tree.spawn(_evict(tree))


def _evict(tree: Tree) -> Steps[None]:
    tree.is_open = released = False  # Whoever comes meanwhile resumes it.
    try:
        released = (yield from tree.ask("trio/session/evict", Eviction)).released
    finally:
        if not tree.users and tree.tasks == 1:
            tree.is_open = not released
            tree.is_unsure &= not released
