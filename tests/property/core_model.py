"""A model of the runtime and its bridge that moves one step at a time, and knows the right answer.

It follows the real agent loop: an inbox, one turn per message, no next turn after a failed one,
subagents that wake their parent, goals that start rounds, jobs whose end starts a turn, and a
cancel that clears the inbox. All work has a cause: the run that led to it, or None for a client.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tests import core_wire as wire

UNKNOWN = "unknown DeepSeek Harness SDK runtime method"


class Refusal(Exception):
    pass


class Answer(NamedTuple):
    """What a run would return if it ended at this moment."""

    messages: tuple
    failed: bool
    output: object
    steers: frozenset


@dataclass(eq=False)
class Task:
    """One run, as the model sees it."""

    session: str
    until: str
    wants_output: bool
    run: object = None
    id: int = 0
    prompts: int = 0
    messages: list = field(default_factory=list)
    answers: list = field(default_factory=list)
    """One for each moment at which the run could rightly end."""
    failed: bool = False
    may_end_later: bool = False
    """Set if the client cannot know the first such moment when it comes."""


@dataclass(eq=False)
class Child:
    parent: str
    task: Task | None
    cause: Task | None
    silent: bool
    """Parked or external: it never reports that it has finished."""


class Agent:
    def __init__(self, runtime, id):
        self.runtime, self.id, self.emit = runtime, id, runtime.emit
        self.is_open = self.stored = self.running = self.goal = self.deltas = False
        self.inbox, self.children, self.waits, self.steers = [], {}, [], set()
        self.prompted = self.latest = self.turn_of = self.output = None
        self.cause = self.goal_cause = self.hold = None
        self.causes, self.jobs, self.held_notices = [], [], []
        self.turns = 0
        self.has_silent_child = False

    @property
    def working_for(self):
        """The run that what happens now belongs to for certain."""
        return self.latest if self.latest and not self.latest.answers else None

    @property
    def live(self):
        causes = [*self.causes, *self.jobs, *(child.cause for child in self.children.values())]
        causes += [self.cause] * self.running + [self.goal_cause] * self.goal
        return [cause.id for cause in causes if cause]

    def enqueue(self, task=None, cause=None):
        id = f"m{next(self.runtime.serial)}"
        self.emit(wire.spliced(self.id, len(self.inbox), [id]))
        self.inbox.append(task)
        self.causes.append(task or cause)
        self.wake()
        return id

    def wake(self):
        if not self.running:
            self.running = True
            self.emit(wire.status(self.id, "running"))
            self.start_turn()

    def start_turn(self):
        self.turns += 1
        self.turn_of = self.output = None
        self.cause = self.prompted
        self.emit(wire.event(self.id, "turn/start", turn=self.turns))
        if self.inbox:
            self.emit(wire.spliced(self.id, 0, removedCount=1))
            self.turn_of, self.cause = self.inbox.pop(0), self.causes.pop(0)
            self.latest = self.turn_of or self.latest
            if self.latest and self.has_silent_child:
                self.latest.may_end_later = True

    def speak(self, session, damaged=False):
        number = next(self.runtime.serial)
        text = f"{session} says {number}."
        self.runtime.cause_of[text] = self.cause_of(session)
        if self.deltas and session == self.id:
            self.emit(wire.delta(session, text[:3]), wire.delta(session, text[3:]))
        frame = wire.said(session, text, number)
        self.emit(frame[:-9] + b"\n" if damaged else frame, wire.event(session, "step/end"))
        if self.latest:
            self.latest.messages.append((session, text, number))

    def end_turn(self, kind="completed"):
        if kind == "completed":
            self.speak(self.id)
        else:
            self.goal = False
            if self.latest:
                self.latest.failed = True
        self.emit(wire.turn_end(self.id, kind))
        if kind == "completed" and self.inbox:
            self.start_turn()
        else:
            self.running, self.turn_of = False, None
            self.emit(wire.status(self.id, "idle"))
            self.note_rest()

    def set_goal(self, armed):
        self.goal, self.goal_cause = armed, self.cause
        self.emit(wire.event(self.id, "goal/change", operation="create" if armed else "complete"))

    def next_round(self):
        self.enqueue(cause=self.goal_cause)

    def cause_of(self, session):
        return self.cause if session == self.id else self.children[session].cause

    def start_job(self):
        self.jobs.append(self.cause)

    def finish_job(self, cause):
        self.jobs.remove(cause)
        if self.hold is not None and cause is not self.hold:
            self.held_notices.append(cause)
        elif not self.running:  # Else the notice joins the turn.
            self.enqueue(cause=cause)

    def end_hold(self, cancel, release):
        if cancel or release:
            self.jobs = [cause for cause in self.jobs if not release and cause is not self.hold]
        notices, self.held_notices, self.hold = self.held_notices, [], None
        for cause in [] if cancel or release else notices:
            self.enqueue(cause=cause)

    def start_child(self, parent, silent=False):
        id = f"{self.id}.{next(self.runtime.serial)}"
        self.children[id] = Child(parent, self.working_for, self.cause_of(parent), silent)
        self.emit(wire.subagent("started", parent, id), wire.status(id, "running"))
        if silent:
            self.has_silent_child = True
            if self.latest:
                self.latest.may_end_later = True

    def leaves(self):
        parents = {child.parent for child in self.children.values()}
        return [id for id in self.children if id not in parents]

    def finish_child(self, id):
        self.speak(id)
        self.emit(wire.turn_end(id), wire.status(id, "idle"))
        child = self.children.pop(id)
        if not child.silent:
            if child.parent == self.id:
                self.enqueue(cause=child.cause)
            self.emit(wire.subagent("finished", child.parent, id))

    def stop(self):
        if self.inbox:
            self.emit(wire.spliced(self.id, 0, removedCount=len(self.inbox), outcome="canceled"))
        self.inbox, self.causes, self.goal = [], [], False
        if self.latest and (self.children or self.running):
            self.latest.failed = True
        self.runtime.abort_calls(self)
        if self.running:
            self.end_turn("aborted")
        while self.children:
            id, child = self.children.popitem()
            self.emit(wire.subagent("finished", child.parent, id))

    def note_rest(self):
        if self.running:
            return
        task = self.latest
        if task and (task.until == "idle" or not (self.children or self.goal)):
            steers = frozenset(self.steers)
            task.answers.append(Answer(tuple(task.messages), task.failed, self.output, steers))
        if not self.children:
            while self.waits:
                self.emit(wire.frame(id=self.waits.pop(), result={}))


class Call(NamedTuple):
    agent: Agent
    session: str
    cause: Task | None
    turn_of: Task | None


class Runtime:
    def __init__(self, sessions, *, bridge, modern):
        self.bridge, self.modern = bridge, modern
        self.serial = count(1)
        self.stdout = b""
        self.stdin = []
        self.late_reply = None
        self.tasks = {}
        self.cause_of = {}
        self.calls = {}
        """By token, those that the agent waits for."""
        self.unanswered = set()
        self.awaited_answers = []
        self.agents = {id: Agent(self, id) for id in sessions}

    def emit(self, *frames):
        self.stdout += b"".join(frames)

    def call(self, agent, session, name, arguments):
        token = next(self.serial)
        self.calls[token] = Call(agent, session, cause := agent.cause_of(session), agent.turn_of)
        self.unanswered.add(token)
        params = {"sessionId": session, "kind": "tool", "token": token, "name": name}
        params["run"] = cause.id if cause else 0
        params["arguments"] = arguments.replace("TOKEN", str(token))
        self.emit(wire.frame(id=token, method="trio/call", params=params))
        return token

    def abort_calls(self, agent):
        for token in [token for token, call in self.calls.items() if call.agent is agent]:
            del self.calls[token]
            self.emit(wire.note("trio/abort", token=token))

    def is_blocked(self, session):
        return any(call.session == session for call in self.calls.values())

    def handle(self, *, refuse=False, late=False):
        """Take the next frame. Requests are served in order, as the bridge does per session."""
        if self.late_reply:
            self.emit(self.late_reply)
            self.late_reply = None
            return
        message = self.stdin.pop(0)
        id, method, params = message["id"], message.get("method"), message.get("params")
        if method is None:
            self.unanswered.remove(id)  # Raises if a call is answered twice.
            if self.calls.pop(id, None):
                assert "result" in message, "work lost its run's tools"
                self.awaited_answers.append(message["result"]["text"])
            return
        try:
            result = self._serve(id, method, params, refuse)
        except Refusal as refusal:
            self.emit(wire.frame(id=id, error={"code": -32603, "message": str(refusal)}))
            return
        if late and method == "session/prompt":
            self.late_reply = wire.frame(id=id, result=result)
        elif method != "session/wait":
            self.emit(wire.frame(id=id, result=result))

    def _serve(self, id, method, params, refuse):
        assert self.bridge or not method.startswith("trio/")
        if method in ("initialize", "trio/hello"):
            return {"features": ["wait"] if self.modern else []}
        if not self.modern and method.startswith("session/") and method != "session/prompt":
            raise Refusal(UNKNOWN)
        agent = self.agents[params["sessionId"]]
        if method == "trio/run/end":
            agent.deltas = False
            if params["cancel"] or params["release"]:
                agent.stop()
            agent.end_hold(params["cancel"], params["release"])
            agent.is_open &= not params["release"]
        if refuse:
            raise Refusal("the disk is full")
        match method.removeprefix("trio/"):
            case "session/resume":
                if not agent.stored:
                    raise Refusal(f'session "{agent.id}" not found')
                agent.is_open = True
            case "run/begin":
                self._create(agent)
                agent.hold = "no run yet"
            case "run/end":
                return {"live": agent.live}
            case "session/create":
                self._create(agent)
            case "session/working-directory/get":
                self._create(agent)
                return {"cwd": f"/{agent.id}"}
            case "session/prompt":
                self._create(agent)
                if task := self.tasks.get(params["contentBlocks"][0]["text"]):
                    task.prompts += 1
                    agent.prompted = task
                if run := params.get("run"):
                    agent.prompted.id, agent.hold = run["id"], agent.prompted
                    agent.deltas = run["deltas"] != "none"
                return {"messageId": agent.enqueue(agent.prompted)}
            case "steer":
                agent.steers.add(params["contentBlocks"][0]["text"])
                agent.wake()
            case "session/wait":
                agent.waits.append(id)
        return {}

    def _create(self, agent):
        if agent.stored and not (agent.is_open or self.bridge):
            raise Refusal(f'session "{agent.id}" already exists')
        agent.is_open = agent.stored = True
