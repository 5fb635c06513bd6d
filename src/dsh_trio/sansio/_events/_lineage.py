"""Which session started which."""

from __future__ import annotations


class Lineage:
    """A forest. An edge that would close a cycle or give a second parent is refused."""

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
