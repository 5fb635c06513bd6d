"""The fake's agent loop: inbox, turns, steps and retries."""

import time
import uuid
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

import trio

from ..launch import DEFAULT_PROVIDER
from ._fake_model import (
    FakeRequest,
    Json,
    Scripted,
    check_content,
    guard,
    play,
    playable,
    text_block,
)
from ._fake_tools import BUILT_IN, NEED_A_STAND_IN, ask, run_calls, tool_result
from ._fake_work import PAUSE, Aborted, Failure, Scheduler, Work, sleep

_RETRIED = ("EMPTY_RESPONSE", "RATE_LIMIT", "SERVER")
_BACKOFF = (0.5, 1, 2, 4, 8)
_LONGEST_RETRY_AFTER = 10
_CRASHED = {"ok": False, "text": "the runtime crashed"}
NEXT_STEP, NEXT_TURN = "next-step", "next-turn"


@dataclass
class Stored:
    """What outlives a crash."""

    id: str
    cwd: str
    parent_id: str | None = None
    created_at: float = field(default_factory=time.time)
    events: list[Json] = field(default_factory=list)
    inbox: dict[str, list[Json]] = field(default_factory=lambda: {NEXT_STEP: [], NEXT_TURN: []})
    title: str | None = None
    mode: str = "workspace-write"
    last_request: Json = field(default_factory=dict)
    turn: int = 0
    in_turn: bool = False
    unanswered_calls: list[str] = field(default_factory=list)
    is_open: bool = False

    def append(self, type: str, data: Json) -> Json:
        event = {"type": type, "seq": len(self.events), "time": int(time.time() * 1000)}
        self.events.append(event | {"data": data})
        return self.events[-1]

    def close_interrupted_turn(self) -> None:
        while self.unanswered_calls:
            result = tool_result(self.unanswered_calls.pop(0), _CRASHED)
            self.append("tool/result", result)
        steps = [event for event in self.events if event["type"] in ("step/start", "step/end")]
        if self.in_turn and steps and steps[-1]["type"] == "step/start":
            self.append("step/end", steps[-1]["data"])
        if self.in_turn:
            self.in_turn = False
            self.append("turn/end", {"turn": self.turn, "reason": {"kind": "interrupted"}})


class Host(Protocol):
    """What an agent needs of the server that it lives in."""

    scheduler: Scheduler
    model: str
    defaults: Json
    is_bridged: bool

    @property
    def fake(self) -> Scripted: ...
    def notify(self, method: str, params: Json) -> None: ...
    def call(self, agent: Agent, kind: str, call: Json, answer: Json, **extra: str) -> None: ...
    def abort_calls(self, agent: Agent) -> None: ...
    def create(self, id: str, cwd: str, parent: Agent | None = None) -> Agent: ...
    def release(self, agent: Agent) -> None: ...


class Agent:
    def __init__(self, server: Host, stored: Stored, parent: Agent | None = None) -> None:
        self.server = server
        self.fake = server.fake
        self.stored = stored
        self.id = stored.id
        self.parent = parent
        self.children: list[Agent] = []
        self.run: Json = parent.run if parent else server.defaults
        self._work: Work[None] | None = None
        self._stopping = False
        self._childs_fault: NotImplementedError | None = None
        stored.close_interrupted_turn()
        stored.is_open = True

    @property
    def busy(self) -> bool:
        return self._work is not None or bool(self.children)

    @property
    def builtin_tools(self) -> frozenset[str]:
        if "builtinTools" in self.run:
            return frozenset(self.run["builtinTools"])
        useless = NEED_A_STAND_IN if self.server.is_bridged else {"web_search"}
        return BUILT_IN - (useless - self.fake.builtins.keys())

    @property
    def model(self) -> str:
        return str(self.run.get("model", self.server.model))

    @property
    def tools(self) -> list[Json]:
        return [tool for tool in self.run["tools"] if not (self.parent and tool.get("rootOnly"))]

    @property
    def mode(self) -> str:
        return self.stored.mode

    @property
    def unanswered_calls(self) -> list[str]:
        return self.stored.unanswered_calls

    def call(self, kind: str, call: Json, answer: Json, **extra: str) -> None:
        self.server.call(self, kind, call, answer, **extra)

    def abort_calls(self) -> None:
        self.server.abort_calls(self)

    def emit(self, type: str, data: Json) -> None:
        event = self.stored.append(type, data)
        self.server.notify("session.event", {"sessionId": self.id, "event": event})

    def receive(self, target: str, content: list[Json], source: str = "user") -> str:
        """Queue a message, wake the agent, and return the message's id."""
        id, queue = str(uuid.uuid4()), self.stored.inbox[target]
        message = {"content": content, "source": {"kind": source}, "role": "user", "id": id}
        self.emit(
            "agent/inbox/spliced", {"target": target, "start": len(queue), "inserted": [message]}
        )
        queue.append(message)
        if self._work is None and not self._stopping:
            self._work = self._run()
            self.server.scheduler.resume(self._work)
        return id

    def spawn(self, prompt: str) -> str:
        child = self.server.create(str(uuid.uuid4()), self.stored.cwd, parent=self)
        self.children.append(child)
        self.server.notify("subagent.started", child.lineage())
        note = f'Your parent agent id is "{self.id}".'
        child.stored.mode = self.stored.mode
        child.receive(NEXT_TURN, [text_block(prompt), text_block(note)])
        return child.id

    def stop(self) -> None:
        """Discard what is queued and abort the turn, here and in every subagent."""
        self._stopping = True
        self._discard_inbox()
        if self._work is not None:
            self.server.scheduler.resume(self._work, Aborted())
        for child in list(self.children):
            child.stop()
        self._discard_inbox()
        self._stopping, self._childs_fault = False, None

    def _discard_inbox(self) -> None:
        for target, queue in self.stored.inbox.items():
            self._take(target, len(queue), outcome="canceled")

    def _take(self, target: str, number: int, **extra: str) -> list[Json]:
        queue = self.stored.inbox[target]
        taken, queue[:number] = queue[:number], []
        if taken:
            splice = {"target": target, "start": 0, "removedCount": len(taken), "inserted": []}
            self.emit("agent/inbox/spliced", splice | extra)
        return taken

    def _take_steering(self) -> list[Json]:
        return self._take(NEXT_STEP, len(self.stored.inbox[NEXT_STEP]))

    def _run(self) -> Work[None]:
        stored, fault = self.stored, None
        self.server.notify("session.status", {"sessionId": self.id, "status": "running"})
        while True:
            stored.turn += 1
            stored.in_turn = True
            self.emit("turn/start", {"turn": stored.turn})
            try:
                reason: Json = {"kind": (yield from self._turn())}
            except Aborted:
                reason = {"kind": "aborted", "reason": {"kind": "user"}}
            except Failure as failure:
                reason = {"kind": "error", "error": failure.wire}
            except NotImplementedError as error:
                self.fake._note_failure(fault := error)
                reason = {"kind": "error", "error": {"code": "NOT_MODELLED", "message": str(error)}}
            stored.in_turn = False
            self.emit("turn/end", {"turn": stored.turn, "reason": reason})
            # As in the runtime, a failed turn strands the prompts that are queued behind it.
            if reason["kind"] in ("aborted", "error") or not any(stored.inbox.values()):
                break
        self._work = None
        self.server.notify("session.status", {"sessionId": self.id, "status": "idle"})
        if self.parent:
            self.parent._childs_fault = self.parent._childs_fault or fault
            self._report_to(self.parent, reason["kind"])

    def _turn(self) -> Work[str]:
        messages = self._take_steering() + self._take(NEXT_TURN, 1)
        yield PAUSE  # The reply to the prompt goes out here.
        ending = "completed"
        for step in count(1):
            place = {"turn": self.stored.turn, "step": step}
            self.emit("step/start", place)
            for message in messages:
                self.emit("user/message", message)
            fault, self._childs_fault = self._childs_fault, None
            if fault:
                raise fault
            try:
                calls, is_cut = yield from self._ask_with_retries()
                concluded = (yield from run_calls(self, calls)) if calls else True
            except Aborted, Failure:
                self.abort_calls()
                self.emit("step/end", place)
                raise
            self.emit("step/end", place)
            ending = "max-tokens" if is_cut else ending
            if not (messages := self._take_steering()) and concluded:
                break
        return ending

    def _ask_with_retries(self) -> Work[tuple[list[Json], bool]]:
        retries = 0
        while True:
            try:
                return (yield from self._ask())
            except Failure as failure:
                finish = {"type": "finish", "reason": {"kind": "error", "failure": failure.wire}}
                self.emit("assistant/attempt", {"stream": [{"type": "chunk", "chunk": finish}]})
                is_final = retries == len(_BACKOFF) or failure.retry_after > _LONGEST_RETRY_AFTER
                if is_final or failure.wire["code"] not in _RETRIED:
                    raise
                delay = failure.retry_after or _BACKOFF[retries]
                retries += 1
                retry = {"retry": retries, "delayMs": delay * 1000, "failure": failure.wire}
                self.emit("llm/retry", retry)
            yield sleep(delay)

    def _ask(self) -> Work[tuple[list[Json], bool]]:
        """Commit one reply of the model. Return its calls, and whether it hit the token limit."""
        server = self.server
        listed = [tool for tool in self.tools if not tool.get("unlisted")]
        self.stored.last_request = {
            "model": self.model,
            "outputTool": next((tool for tool in listed if tool.get("rootOnly")), None),
        }
        tools = [*self.builtin_tools, *(tool["name"] for tool in listed)]
        if "step" in self.run["hooks"]:
            step = {"id": "", "name": self.model, "arguments": "{}"}
            if not (yield from ask(self, "step", step))["ok"]:
                raise Aborted
        system = self.run.get("systemPrompt")
        request = FakeRequest(self.id, self.model, system, tools, self.stored.events)
        started = trio.current_time()
        try:
            reply = playable(self.fake._answer(request))
        except Failure:
            self._report_usage(started)
            raise
        content: list[Json] = []
        try:
            yield from play(reply, request, len(self.fake.requests), content, self._stream)
        except GeneratorExit:
            request.disconnected.set()
            raise
        except Aborted:
            request.disconnected.set()
            self._report_usage(started, reply.input_tokens if request.streaming.is_set() else 0)
            if said := [block for block in content if block.get("text", "").strip()]:
                self._commit(said, {"interrupted": True})
            else:
                self.emit("assistant/attempt", {"stream": []})
            raise
        self._report_usage(started, reply.input_tokens, reply.output_tokens)
        if server.is_bridged:
            guard(reply, content, tools)
        check_content(reply, content)
        usage = {"inputTokens": reply.input_tokens, "outputTokens": reply.output_tokens}
        calls = [block for block in content if block["type"] == "tool-call"]
        is_cut = reply.stop_reason == "max_tokens"
        reason = {"kind": "max-tokens" if is_cut else "tool-calls" if calls else "stop"}
        stream = [{"chunk": {"type": "finish", "reason": reason}}]
        self._commit(content, {"usage": usage, "stream": stream})
        return calls, is_cut

    def _commit(self, content: list[Json], extra: Json) -> None:
        self.emit(
            "assistant/message", {"message": {"role": "assistant", "content": content}} | extra
        )

    def _stream(self, chunk: Json) -> None:
        if self.run["deltas"] in (("tree",) if self.parent else ("tree", "root")):
            self._tell("assistant/chunk", {"chunk": chunk})

    def _report_usage(self, started: float, tokens_in: int = 0, tokens_out: int = 0) -> None:
        if self.server.is_bridged:
            usage = {"inputTokens": tokens_in, "outputTokens": tokens_out}
            data = {"run": self.run["id"], "provider": DEFAULT_PROVIDER, "model": self.model}
            seconds = trio.current_time() - started
            self._tell("trio/request", data | {"seconds": seconds, "usage": usage})

    def _tell(self, type: str, data: Json) -> None:
        event = {"type": type, "data": data}
        self.server.notify("trio/event", {"sessionId": self.id, "event": event})

    def lineage(self) -> Json:
        return {"parentSessionId": self.stored.parent_id, "childSessionId": self.id}

    def _report_to(self, parent: Agent, ending: str) -> None:
        messages = [event for event in self.stored.events if event["type"] == "assistant/message"]
        last = messages[-1]["data"]["message"]["content"] if messages else []
        notice = text_block(f"Background subagent {self.id} ended as {ending}.")
        said = [block for block in last if block["type"] == "text"]
        parent.children.remove(self)
        self.server.release(self)
        parent.receive(
            NEXT_STEP if parent._work else NEXT_TURN, [notice, *said], "subagent-settled"
        )
        outcome = {"status": "ok" if ending == "completed" else "error", "stopReason": ending}
        self.server.notify(
            "subagent.finished", self.lineage() | outcome | {"lastAssistantMessage": last}
        )
