"""One "process" of the fake: the stream, and the methods of the stock server and the bridge."""

import inspect
import json
from collections.abc import Callable
from typing import Any, Protocol

import trio

from ..launch import DEFAULT_PROVIDER
from ._dialects import encode_json
from ._fake_agent import NEXT_STEP, NEXT_TURN, Agent, Stored
from ._fake_model import Json, Scripted, not_modelled
from ._fake_tools import BUILT_IN
from ._fake_work import Scheduler, Wait, Work

_MODELS = ("deepseek-v4-flash", "deepseek-v4-pro", "deepseek-flash")


class _Refusal(Exception):
    """Becomes an error reply."""


class Owner(Scripted, Protocol):
    """What the servers of one FakeRuntime share."""

    _store: dict[str, Stored]
    _servers: set[Server]


class Server(trio.abc.Stream):
    """The client's end of the stream. The agents work while it is being read."""

    def __init__(self, fake: Owner) -> None:
        self.fake = fake
        self.scheduler = Scheduler()
        self.agents: dict[str, Agent] = {}
        self.model = ""
        self.defaults: Json = {"id": 0, "deltas": "none", "tools": [], "hooks": []}
        self.is_bridged = False
        self._cwd: str | None = None
        self._calls: dict[str, tuple[Agent, int, Json]] = {}
        self._last_token = 0
        self._partial_line = b""
        self._output = bytearray()
        self._reader = trio.lowlevel.ParkingLot()
        self._exited = self._closed = False
        self._methods: dict[str, Callable[[Json], Any]] = {
            "initialize": self._initialize,
            "session/prompt": self._prompt,
            "session/resume": self._resume,
            "session/wait": self._wait,
            "session/working-directory/get": lambda params: {"cwd": self._open(params).stored.cwd},
            "session/working-directory/set": _lacking("changing the working directory"),
            "shutdown": self._shut_down,
            "trio/hello": self._hello,
        }

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.wait_send_all_might_not_block()
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if not self._exited:
                self._receive(line)
        if self._exited:
            self.exit()
        self._reader.unpark_all()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise trio.ClosedResourceError
        if self._exited:
            raise trio.BrokenResourceError from BrokenPipeError("the fake runtime is gone")

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        while not (self._output or self._exited):
            if self.scheduler.step():
                await trio.lowlevel.checkpoint()
            else:
                with trio.move_on_at(self.scheduler.next_deadline):
                    await self._reader.park()
        if self._closed:
            raise trio.ClosedResourceError
        data = bytes(self._output[:max_bytes])
        del self._output[:max_bytes]
        return data

    async def aclose(self) -> None:
        self._closed = True
        self.exit()
        await trio.lowlevel.checkpoint()

    def exit(self) -> None:
        """As a killed process: what it has written can still be read."""
        self._exited = True
        self.scheduler.close()
        for agent in list(self.agents.values()):
            self.release(agent)
        self.fake._servers.discard(self)
        self._reader.unpark_all()

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def call(self, agent: Agent, kind: str, call: Json, answer: Json, **extra: str) -> None:
        """Ask Python, and fill in `answer` when it has replied."""
        token = self._last_token = self._last_token + 1
        self._calls[f"req_{token}"] = agent, token, answer
        params = {"sessionId": agent.id, "kind": kind, "token": token, "name": call["name"]}
        params |= {"run": agent.run["id"], "callId": call["id"]}
        params |= {"arguments": call["arguments"], **extra}
        self._send({"id": f"req_{token}", "method": "trio/call", "params": params})

    def abort_calls(self, agent: Agent) -> None:
        for id, (caller, token, _) in list(self._calls.items()):
            if caller is agent:
                del self._calls[id]
                self.notify("trio/abort", {"token": token})

    def create(self, id: str, cwd: str, parent: Agent | None = None) -> Agent:
        if id in self.fake._store:
            raise _Refusal(f'session "{id}" already exists')
        stored = self.fake._store[id] = Stored(id, cwd, parent.id if parent else None)
        agent = self.agents[id] = Agent(self, stored, parent)
        return agent

    def release(self, agent: Agent) -> None:
        del self.agents[agent.id]
        agent.stored.is_open = False

    def _send(self, body: Json) -> None:
        self._output += encode_json({"jsonrpc": "2.0", **body}) + b"\n"

    def _receive(self, line: bytes | bytearray) -> None:
        try:
            frame = json.loads(line)
        except ValueError:
            return  # The runtime drops it too.
        match frame:
            case {"id": id, "method": str(method)}:
                self.scheduler.resume(self._serve(id, method, frame.get("params") or {}))
            case {"id": str(id)} if id in self._calls:
                refusal = {"ok": False, "text": frame.get("error", {}).get("message", "")}
                self._calls.pop(id)[2].update(frame.get("result") or refusal)

    def _serve(self, id: object, method: str, params: Json) -> Work[None]:
        try:
            if method not in self._methods:
                raise _Refusal(f"unknown DeepSeek Harness SDK runtime method: {method}")
            result = self._methods[method](params)
            if inspect.isgenerator(result):
                result = yield from result
            self._send({"id": id} if result is None else {"id": id, "result": result})
        except (_Refusal, NotImplementedError, KeyError, TypeError) as error:
            if isinstance(error, NotImplementedError):
                self.fake._note_failure(error)
            bad_params = isinstance(error, KeyError | TypeError)
            message = f"bad params for {method}: {error!r}" if bad_params else str(error)
            self._send({"id": id, "error": {"code": -32603, "message": message}})

    def _initialize(self, params: Json) -> Json:
        if params["provider"] != DEFAULT_PROVIDER:
            raise not_modelled(f"providers other than {DEFAULT_PROVIDER!r}")
        self._cwd, self.model = params["cwd"], params["model"]
        return {"serverInfo": {"name": "deepseek-harness-sdk-runtime", "version": "0.0.1"}}

    def _open(self, params: Json) -> Agent:
        if self._cwd is None:
            raise _Refusal("SDK server is not initialized")
        id, cwd = params["sessionId"], params.get("cwd")
        stored = self.fake._store.get(id)
        if cwd and stored and cwd != stored.cwd:
            raise _Refusal(f'invalid: session "{id}" has the workspace {stored.cwd}, not {cwd}')
        if self.is_bridged and stored:
            self._resume_and_clear(params)
        agent = self.agents.get(id) or self.create(id, cwd or self._cwd)
        if agent.parent:
            raise not_modelled("talking to a running subagent")
        return agent

    def _live(self, params: Json) -> Agent:
        if (agent := self.agents.get(params["sessionId"])) is None:
            raise _Refusal(f"unknown SDK session: {params['sessionId']}")
        return agent

    def _stored(self, params: Json) -> Stored:
        if (stored := self.fake._store.get(params["sessionId"])) is None:
            raise _Refusal(f'session "{params["sessionId"]}" not found')
        return stored

    def _prompt(self, params: Json) -> Json:
        content = _content(params)
        agent = self._open(params)
        agent.run = self._checked(params.get("run") or self.defaults)
        agent.stored.mode = agent.run.get("permissionMode", "workspace-write")
        return {"messageId": agent.receive(NEXT_TURN, content)}

    def _resume(self, params: Json) -> Json:
        stored = self._stored(params)
        if stored.id in self.agents:
            raise _Refusal(f"SDK session is already open or opening: {stored.id}")
        if stored.is_open:
            raise _Refusal(f'session "{stored.id}" is already owned by an active write handle')
        self.agents[stored.id] = Agent(self, stored)
        return {}

    def _wait(self, params: Json) -> Work[Json]:
        agent = self._live(params)
        yield Wait(lambda: not agent.busy)
        return {}

    def _shut_down(self, params: Json) -> Json:
        for agent in list(self.agents.values()):
            agent.stop()
        self._exited = True
        return {}

    def _hello(self, params: Json) -> Json:
        self.defaults, self.is_bridged = self._checked(params["defaults"]), True
        self._methods |= {
            "trio/run/begin": self._begin,
            "trio/run/end": self._end,
            "trio/steer": self._steer,
            "trio/session/create": self._create,
            "trio/session/evict": self._evict,
            "trio/ping": lambda params: None,
            "trio/session/compact": _lacking("compaction"),
            "trio/session/delete": self._delete,
            "trio/session/fork": _lacking("forks"),
            "trio/session/title": self._set_title,
            "trio/session/flush": self._flush,
            "trio/session/resume": self._resume_and_clear,
            "trio/session/list": self._list,
            "trio/session/history": self._history,
        }
        models = [{"id": id, "images": id == "deepseek-flash"} for id in _MODELS]
        return {
            "features": ["cancel", "deltas", "tools", "usage", "approvals", "storage", "wait"],
            "tools": sorted(BUILT_IN),
            "providers": {DEFAULT_PROVIDER: {"models": models}},
            "permissionMode": "workspace-write",
        }

    def _checked(self, run: Json) -> Json:
        if run.get("provider", DEFAULT_PROVIDER) != DEFAULT_PROVIDER:
            raise not_modelled(f"providers other than {DEFAULT_PROVIDER!r}")
        return run

    def _create(self, params: Json) -> None:
        self._open(params)

    def _flush(self, params: Json) -> None:
        self._live(params)

    def _begin(self, params: Json) -> Json:
        is_new, parent = params["sessionId"] not in self.fake._store, params.get("parent")
        agent = self._open(params)
        if parent and is_new:
            agent.stored.parent_id = parent
            self.notify("subagent.started", agent.lineage())
        return {"mode": agent.stored.mode, "created": is_new, **agent.stored.last_request}

    def _delete(self, params: Json) -> None:
        stored = self._stored(params)
        self._end({"sessionId": stored.id, "cancel": True, "release": True})
        if stored.is_open:
            raise _Refusal(f'session "{stored.id}" is already owned by an active write handle')
        for child in [s for s in self.fake._store.values() if s.parent_id == stored.id]:
            self._delete({"sessionId": child.id})
        del self.fake._store[stored.id]

    def _set_title(self, params: Json) -> None:
        self._stored(params).title = " ".join(params["text"].split())

    def _evict(self, params: Json) -> Json:
        agent = self.agents.get(params["sessionId"])
        if agent and not agent.busy:
            self.release(agent)
        return {"released": params["sessionId"] not in self.agents}

    def _steer(self, params: Json) -> None:
        self._live(params).receive(NEXT_STEP, _content(params))

    def _end(self, params: Json) -> Json:
        if agent := self.agents.get(params["sessionId"]):
            agent.run["deltas"] = "none"
            if params["cancel"] or params["release"]:
                agent.stop()
            if params["release"]:
                self.release(agent)
                if agent.stored.parent_id:
                    status = "error" if params["cancel"] else "ok"
                    self.notify("subagent.finished", agent.lineage() | {"status": status})
        working = [agent, *agent.children] if agent and agent.busy else []
        return {"live": [each.run["id"] for each in working]}

    def _resume_and_clear(self, params: Json) -> None:
        if params["sessionId"] not in self.agents:
            self._resume(params)
            self._live(params).stop()

    def _list(self, params: Json) -> list[Json]:
        return [
            {"id": s.id, "createdAt": s.created_at, "cwd": s.cwd, "parentId": s.parent_id}
            | {"title": s.title}
            for s in reversed(self.fake._store.values())
        ]

    def _history(self, params: Json) -> Json:
        return {"events": self._stored(params).events[params["offset"] :], "more": False}


def _lacking(what: str) -> Callable[[Json], None]:
    def method(params: Json) -> None:
        raise not_modelled(what)

    return method


def _content(params: Json) -> list[Json]:
    blocks: list[Json] = params["contentBlocks"]
    if any(block["type"] != "text" for block in blocks):
        raise not_modelled("prompt blocks other than text")
    return blocks
