"""What can be done to a session beside a run. We parse none of the runtime's log formats."""

import math

from msgspec import Raw, Struct

from ..._errors import JsonRpcError, ProtocolError, SessionNotFoundError, UnsupportedError
from .._agenda import Steps
from .._events import Event, EventReader, Record, payloads, without_secrets
from .._json import dumps
from .._wire import is_unknown_method, reread
from ._admission import check_options, require, resolve
from ._forest import Forest
from ._mandate import Mandate
from ._result import RunResult, TurnError
from ._tree import Tree

_NO_DIRECTORIES = "a session's working directory needs runtime 0.2 or later"


class SessionInfo(Struct, frozen=True, rename="camel"):
    """A stored session. `created_at` is Unix time; a subagent's session has a `parent_id`."""

    id: str
    created_at: float
    cwd: str | None = None
    parent_id: str | None = None
    title: str | None = None


class Directory(payloads.Payload):
    cwd: str


class _Compaction(Struct):
    compacted: bool
    failure: payloads.Failure | None = None


class _Page(Struct):
    events: list[Raw]
    more: bool


def resume(tree: Tree) -> Steps[None]:
    if not (yield from tree.open()):
        if not tree.link.can_resume:
            tree.link.need_bridge("on this runtime, resume()")
        raise SessionNotFoundError(-32603, f'session "{tree.root}" not found')


def open_for_directory(tree: Tree, cwd: str | None) -> Steps[None]:
    if cwd:
        tree.link.need_bridge("a session's own cwd=")
    if "working_directory" in tree.link.hello.missing:
        raise UnsupportedError(_NO_DIRECTORIES)
    if tree.link.launch.bridge:  # Its reply also shows that the runtime lives.
        yield from tree.create("trio/session/create", cwd=cwd)
    else:
        yield from tree.open()


def working_directory(tree: Tree, change_to: str | None) -> Steps[str]:
    verb, params = ("get", {}) if change_to is None else ("set", {"path": change_to})
    try:
        directory: Directory = yield from tree.create(
            f"session/working-directory/{verb}", Directory, **params
        )
    except JsonRpcError as error:
        if is_unknown_method(error):
            raise UnsupportedError(_NO_DIRECTORIES) from None
        # The runtime creates the session for this, even if it then fails.
        tree.is_open |= not error.message.endswith("already exists")
        raise
    return directory.cwd


def compact(tree: Tree, mandate: Mandate) -> Steps[bool]:
    link = tree.link
    check_options(link, mandate.options, ())
    yield from resume(tree)
    try:
        mandate.options = resolve(link, mandate.options, (yield from tree.begin()), tree.root)
        tree.authorize(mandate)
        outcome: _Compaction = yield from tree.ask(
            "trio/session/compact", _Compaction, math.inf, run=mandate.describe()
        )
    except Exception:
        yield from tree.stop()
        raise
    yield from tree.save()
    if failure := outcome.failure:
        shortfall = failure.code.lower() in ("aborted", "cancelled") and mandate.meter.shortfall()
        code, cause = ("BUDGET", shortfall) if shortfall else (failure.code, failure.message)
        nothing = RunResult(tree.root, "", None, mandate.meter.usage, [], None, Record())
        raise TurnError(
            link.launch.redact(f"{code}: the compaction failed: {cause}"), code, nothing
        )
    return outcome.compacted


def fork(tree: Tree, forest: Forest, new_id: str, before: int | None) -> Steps[None]:
    # The copy's tree is held until the reply, so that a pool sends work on it to this runtime.
    with forest.using(new_id) as copy:
        yield from copy.spawn(tree.ask("trio/session/fork", newId=new_id, before=before))


def delete(tree: Tree) -> Steps[None]:
    def steps() -> Steps[None]:
        try:
            yield from tree.ask("trio/session/delete")
        finally:
            tree.is_open = False

    tree.is_open = False
    yield from tree.spawn(steps())


def set_title(tree: Tree, text: str) -> Steps[object]:
    require(tree.link, "set_title()")
    return (yield from tree.spawn(tree.ask("trio/session/title", text=text)))


def list_sessions(tree: Tree, subagents: bool) -> Steps[list[SessionInfo]]:
    tree.link.need_bridge("sessions()")
    found = yield from tree.link.ask("trio/session/list", {}, list[SessionInfo])
    wanted = [info for info in found if subagents or info.parent_id is None]
    return sorted(wanted, key=lambda info: info.created_at, reverse=True)


def history(tree: Tree) -> Steps[list[Event]]:
    tree.link.need_bridge("history()")
    events: list[Event] = []
    reader = EventReader()
    head = b'{"jsonrpc":"2.0","method":"session.event","params":{"sessionId":%s,"event":'
    head %= dumps(tree.root)
    while True:
        page: _Page = yield from tree.ask("trio/session/history", _Page, offset=len(events))
        for raw in page.events:
            stored = reread(b"".join((head, raw, b"}}")))
            events.append(reader.read(without_secrets(tree.link.launch.redact, stored)))
        if not page.more:
            return events
        if not page.events:
            raise ProtocolError("the runtime sent an empty page of history")
