"""Stored sessions, read through the runtime so that we parse none of its log formats."""

from __future__ import annotations

from msgspec import Raw, Struct

from ..._errors import ProtocolError
from .._events import MAY_QUOTE_A_GATEWAY, Event
from .._json import dumps
from .._pending import Pending
from .._wire import Dispatcher, reread


class SessionInfo(Struct, frozen=True, rename="camel"):
    """A stored session. `created_at` is Unix time; a subagent's session has a `parent_id`."""

    id: str
    created_at: float
    cwd: str | None = None
    parent_id: str | None = None


class _Page(Struct):
    events: list[Raw]
    more: bool


def list_sessions(dispatcher: Dispatcher, subagents: bool) -> Pending[list[SessionInfo]]:
    def select(found: list[SessionInfo]) -> list[SessionInfo]:
        wanted = [info for info in found if subagents or info.parent_id is None]
        return sorted(wanted, key=lambda info: info.created_at, reverse=True)

    return dispatcher.request("trio/session/list", {}, list[SessionInfo]).then(select)


def read_history(dispatcher: Dispatcher, session_id: str) -> Pending[list[Event]]:
    events: list[Event] = []
    head = b'{"jsonrpc":"2.0","method":"session.event","params":{"sessionId":%s,"event":'
    head %= dumps(session_id)

    def fetch() -> Pending[list[Event]]:
        params = {"sessionId": session_id, "offset": len(events)}
        return dispatcher.request("trio/session/history", params, _Page).then(add)

    def add(page: _Page) -> list[Event] | Pending[list[Event]]:
        if page.more and not page.events:
            raise ProtocolError("the runtime sent an empty page of history")
        for raw in page.events:
            stored = reread(b"".join((head, raw, b"}}")))
            if stored.type in MAY_QUOTE_A_GATEWAY:
                stored = dispatcher.scrub(stored)
            events.append(stored.decode())
        return fetch() if page.more else events

    return fetch()
