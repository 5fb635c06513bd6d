"""The whole client side of the protocol, for one runtime process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from ..._errors import (
    HarnessError,
    JsonRpcError,
    LaunchError,
    ProtocolError,
    SessionNotFoundError,
    TransportClosedError,
    UnsupportedError,
)
from .._events import Event, Notification, local_event, without_secrets
from .._events import payloads as wire
from .._heal import HealService
from .._pending import Pending
from .._requests import RequestPolicy
from .._wire import Dispatcher, Request, is_unknown_method
from ._jobs import Approve, BeforeTool, Call, Job, Jobs
from ._peer import STOCK_VISION_ROUTE, Peer
from ._prompt import Prompt, check_session_id
from ._run import Run, nothing_to_steer
from ._spec import RunSpec
from ._stored import SessionInfo, list_sessions, read_history
from ._tools import Tools, tools_by_name
from ._tree import Tree


class Hello(wire.Payload):
    """What the bridge found in this runtime."""

    features: frozenset[str]


class Directory(wire.Payload):
    cwd: str


class Engine:
    """Feed it the runtime's stdout, write `data_to_send()` to its stdin, and wait on what the
    methods return. `redact` removes secrets from the runtime's error messages. `on_job` gets
    the calls into Python that no run takes.
    """

    def __init__(
        self,
        *,
        tools: Tools = (),
        approve: Approve | None = None,
        before_tool: BeforeTool | None = None,
        heal: HealService | None = None,
        redact: Callable[[str], str] = str,
        on_job: Callable[[Job], object] | None = None,
        dispatcher: Dispatcher | None = None,
    ) -> None:
        self.dispatcher = dispatcher or Dispatcher()
        self.heal = heal or HealService()
        self.features: frozenset[str] = frozenset()
        """What the bridge reported; empty on the stock protocol."""
        self._peer = Peer(self.dispatcher, redact)
        self._jobs = Jobs(self.dispatcher, tools_by_name(tools), approve, before_tool)
        self._jobs.on_job = on_job
        self._trees: dict[str, Tree] = {}
        self._requests = RequestPolicy()
        self.dispatcher.extension = self._take
        self.dispatcher.scrub = partial(without_secrets, redact)
        self.dispatcher.closed.add_done_callback(self._fail_runs)

    def receive_data(self, data: bytes) -> None:
        self.dispatcher.receive_data(data)

    def receive_eof(self, error: HarnessError | None = None) -> None:
        """The runtime is gone: all that still waits fails, with `error` if you know more."""
        self.dispatcher.close(error or TransportClosedError("the runtime closed its output"))

    def data_to_send(self) -> bytes:
        return self.dispatcher.connection.data_to_send()

    @property
    def bridged(self) -> bool:
        return self._peer.bridged

    @property
    def usable(self) -> bool:
        """Whether new runs can start."""
        return self._peer.refusal() is None

    @property
    def must_stop(self) -> bool:
        """Whether to end the runtime now: it is lost, or it works for cancelled runs alone."""
        if self.dispatcher.closed.done:
            return True
        return not self.usable and not any(tree.active for tree in self._trees.values())

    def start(self, initialize: Mapping[str, Any], *, bridge: bool) -> Pending[None]:
        """The handshake. Wait for it before any other call."""
        peer, jobs = self._peer, self._jobs
        peer.bridged, peer.model = bridge, initialize.get("model", "")
        peer.takes_images = (initialize.get("provider"), peer.model) == STOCK_VISION_ROUTE
        wishes = {
            "tools": [tool.spec for tool in jobs.tools.values()],
            "approve": jobs.approve is not None,
            "before_tool": jobs.before_tool is not None,
        }
        for feature, wish in (wishes | {"heal": self.heal.rules}).items():
            if wish:
                peer.need_bridge(f"{feature}=")

        def greeted(hello: Hello) -> None:
            self.features = hello.features
            peer.takes_images = "images" in hello.features
            peer.has_wait = "wait" in hello.features
            if jobs.approve and "approvals" not in hello.features:
                raise UnsupportedError(
                    "approve= would never be asked, as this runtime has no sandbox to escalate "
                    "from; before_tool= decides on every call"
                )

        def unanswered(error: Exception) -> None:
            raise LaunchError("the bridge did not load") if is_unknown_method(error) else error

        def greet(_: object) -> Pending[None] | None:
            if not bridge:
                return None
            hello = peer.request("trio/hello", wishes, Hello, "none")
            return hello.then(greeted, unanswered)

        return self.dispatcher.request("initialize", dict(initialize), limit="none").then(greet)

    def run(self, spec: RunSpec, on_job: Callable[[Job], object] | None = None) -> Run:
        """Queue a run behind the session's others. `on_job` gets its tree's calls into Python."""
        if spec.tools:
            self._peer.need_bridge("tools=")
        if spec.cwd:
            self._peer.need_bridge("a session's own cwd=")
        if spec.output:
            self._peer.need_bridge("output=")
        self._peer.check_images(spec.blocks)
        tree = self._tree(spec.session_id)
        run = Run(tree, spec, on_job)
        tree.enqueue_run(run)
        return run

    def steer(self, session_id: str, prompt: Prompt) -> Pending[None]:
        """Add input to the session's present run."""
        self._peer.need_bridge("steer()")
        tree = self._trees.get(session_id)
        if tree is None or tree.active is None:
            raise nothing_to_steer(session_id)
        return tree.active.steer(prompt)

    def holds(self, session_id: str) -> bool:
        """Whether this runtime has the session open, or is about to."""
        return session_id in self._trees and not self.dispatcher.closed.done

    def root_of(self, session_id: str) -> str:
        """The top of the tree that this session belongs to."""
        return self.dispatcher.router.lineage.ancestry(session_id)[-1]

    def resume(self, session_id: str) -> Pending[None]:
        """Open a stored session, or fail with SessionNotFoundError."""

        def check(exists: bool) -> None:
            if exists:
                return
            if not tree.can_resume:
                self._peer.need_bridge("on this runtime, resume()")
            raise SessionNotFoundError(-32603, f'session "{session_id}" not found')

        tree = self._tree(session_id)
        return tree.keep_for(lambda: tree.open().then(check))

    def release(self, session_id: str) -> Pending[None]:
        """After its queued runs, stop and free the session in the runtime. It stays stored."""
        self._peer.need_bridge("releasing a session with aclose()")
        tree = self._tree(session_id)
        released: Pending[None] = Pending()

        def start() -> None:
            ended = tree.end(cancel=False, release=True)
            ended.when(lambda _: released.resolve(None), released.reject)

        tree.enqueue(start, released)
        return released

    def working_directory(
        self, session_id: str, change_to: str | None = None, *, cwd: str | None = None
    ) -> Pending[str]:
        """Read the session's working directory, or change it. `cwd` is as in RunSpec."""
        if cwd:
            self._peer.need_bridge("a session's own cwd=")
        tree = self._tree(session_id)

        def create(_: bool) -> Pending[Any] | None:
            return tree.request("trio/session/create", cwd=cwd).then(tree.opened) if cwd else None

        def ask(_: object) -> Pending[str]:
            verb, params = ("get", {}) if change_to is None else ("set", {"path": change_to})
            method = f"session/working-directory/{verb}"
            reply = tree.request(method, shape=Directory, limit="reply", **params)
            return reply.then(answered, failed)

        def answered(directory: Directory) -> str:
            tree.opened(None)
            return directory.cwd

        def failed(error: Exception) -> str:
            if is_unknown_method(error):
                raise UnsupportedError("a session's working directory needs runtime 0.2 or later")
            # The runtime creates the session for this, even if it then fails.
            if isinstance(error, JsonRpcError) and not error.message.endswith("already exists"):
                tree.opened(None)
            raise error

        return tree.keep_for(lambda: tree.open().then(create).then(ask))

    def sessions(self, *, subagents: bool = False) -> Pending[list[SessionInfo]]:
        """The stored sessions, newest first."""
        self._peer.need_bridge("sessions()")
        return list_sessions(self.dispatcher, subagents)

    def history(self, session_id: str) -> Pending[list[Event]]:
        """Every stored event of a session, without opening it."""
        self._peer.need_bridge("history()")
        return read_history(self.dispatcher, check_session_id(session_id))

    def shutdown(self) -> Pending[None]:
        """Ask the runtime to save and exit, which fails all runs. Keep reading until it has."""
        reply = self.dispatcher.request("shutdown", limit="none")
        self._peer.shutting_down = True
        self._fail_runs()
        return reply.then(lambda _: None)

    def _tree(self, session_id: str) -> Tree:
        if session_id not in self._trees:
            tree = Tree(check_session_id(session_id), self._peer, self._forget)
            self._trees[session_id] = self.dispatcher.router.owners[session_id] = tree
        return self._trees[session_id]

    def _forget(self, tree: Tree) -> None:
        if self._trees.get(tree.root) is tree:
            router = self.dispatcher.router
            del self._trees[tree.root], router.owners[tree.root]
            if tree.root not in router.lineage.parents:  # Else they are another root's too.
                router.lineage.forget_descendants(tree.root)

    def _fail_runs(self) -> None:
        for tree in list(self._trees.values()):
            if tree.active and (error := self._peer.end):
                tree.active.fail(error)

    def _take(self, message: Request | Notification) -> bool:
        if message.method == "trio/event" or self.dispatcher.closed.done:
            return False
        try:
            if message.method.startswith("trio/heal/"):
                self._serve_heal(message)
            elif message.method.startswith("trio/request/"):
                answer = self._requests.handle(message.method, message.params)
                if isinstance(message, Request):
                    self.dispatcher.connection.respond(message.id, answer)
            elif message.method == "trio/call" and isinstance(message, Request):
                call = msgspec.convert(message.params, Call)
                chain = self.dispatcher.router.lineage.ancestry(call.session_id)
                tree = next((self._trees[id] for id in chain if id in self._trees), None)
                self._jobs.start(message, call, tree)
            elif message.method == "trio/abort" and isinstance(message, Notification):
                self._jobs.abort(msgspec.convert(message.params, wire.Abort).token)
            else:
                return False
        except (msgspec.ValidationError, ProtocolError) as error:
            if isinstance(message, Request):
                self.dispatcher.connection.respond_error(message.id, -32602, str(error))
        return True

    def _serve_heal(self, message: Request | Notification) -> None:
        answer = self.heal.handle(message.method, message.params)
        if isinstance(message, Request):
            self.dispatcher.connection.respond(message.id, answer)
        for report in self.heal.take_reports():
            data: dict[str, Any] = {"provider": report.provider, "model": report.model}
            if report.healed:
                type, data["evidence"] = "trio/healed", report.evidence or ""
                data["repairs"] = report.repairs
            else:
                type, data["advice"] = "trio/heal-refused", report.advice()
                data.update(code=report.code or "", rule=msgspec.to_builtins(report.suggestion))
            self.dispatcher.router.route(local_event(report.session_id, type, data))
