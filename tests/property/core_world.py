"""An Engine, its user and the model runtime, interleaved as a tape of choices says."""

import copy
import json
from functools import partial

from dsh_trio import AssistantMessage, HarnessError, TextDelta, ToolError, TransportClosedError
from dsh_trio.sansio import (
    CallStarted,
    Engine,
    Phase,
    Ready,
    Run,
    RunSpec,
    StartRuntime,
    StopRuntime,
)
from dsh_trio.sansio._agent._tools import Tool
from tests import core_wire as wire
from tests.property.core_model import Runtime, Task

FEATURES = ["subagents", "goals", "foreign", "idle", "tools", "output", "steer", "sessions", "junk"]
FEATURES += ["jobs"]
FAULTS = ["cancel", "turn-error", "refusal", "timeout", "lost-frame", "tool-bug", "abort", "eof"]


def lookup(token: int):
    """The test answers in its place."""


LOOKUP = Tool(lookup)


def tool_of(task):
    """Every run has its own function under the same name."""
    tool = copy.copy(LOOKUP)
    tool.function = partial(lookup, task=task)
    return tool


class Bug(Exception):
    pass


class World:
    def __init__(self, tape, *, bridge, modern, enabled, sessions="ab"):
        self.tape, self.enabled, self.bridge = iter(tape), enabled, bridge
        self.runtime = Runtime(sessions, bridge=bridge, modern=modern)
        self.jobs, self.others, self.calls = [], [], {}
        self.steers, self.endings, self.never_prompted = {}, [], []
        self.troubled, self.excused = set(), set()
        self.engine, self.link, self.is_over = Engine(), None, False
        started = self.engine.start()
        self.exchange()
        started.result()

    @property
    def usable(self):
        return self.link.usable

    @property
    def tasks(self):
        return list(self.runtime.tasks.values())

    def choose(self, options):
        return options[next(self.tape, 0) % len(options)]

    def play(self):
        for choice in self.tape:
            moves = [*self.user_moves(), *self.wire_moves()]
            for agent in self.runtime.agents.values():
                moves += self.agent_moves(agent)
            moves[choice % len(moves)]()
            self.after_move()
            if self.is_over:
                break
        self.settle()

    def after_move(self):
        while events := self.engine.events_received():
            for event in events:
                self.act(event)
        self.runtime.stdin += [m for m in wire.sent(self.engine) if not self.says_goodbye(m)]
        for agent in self.runtime.agents.values():
            agent.note_rest()
            self.check_nobody_works_for_an_ended_run(agent)
        self.excused |= {t for t in self.tasks if t.session in self.troubled and not t.run.done}

    def act(self, event):
        match event:
            case StartRuntime() if self.link is None:
                self.engine.connect(wire.Launched(self.bridge))
                self.link = self.engine._life.link
            case StartRuntime():
                self.engine.start_failed(TransportClosedError("there is no second runtime"))
            case StopRuntime():
                self.exit()
            case CallStarted(job):
                self.take_job(job)
            case Ready(Run() as run):
                self.endings.append(run.spec.context)

    def says_goodbye(self, message):
        if message.get("method") == "shutdown":
            self.exit()
            self.after_move()
        return self.is_over

    def exit(self):
        self.is_over = True
        self.engine.receive_eof()

    def trouble(self, *sessions):
        """Until all has settled, runs on these sessions (by default, on all) may fail."""
        self.troubled.update(sessions or self.runtime.agents)
        self.excused |= {t for t in self.tasks if t.session in self.troubled and not t.run.done}

    # The user

    def user_moves(self):
        on, going = self.enabled, [task for task in self.tasks if not task.run.done]
        if len(going) < 3:
            yield self.start_run
        if going and "cancel" in on:
            yield lambda: self.cancel(self.choose(going))
        working = [task for task in going if task.run.phase is Phase.WORKING]
        if working and self.bridge and "steer" in on:
            yield lambda: self.steer(self.choose(working))
        if "sessions" in on:
            yield self.use_session
        if jobs := [job for job in self.jobs if not job.done]:
            yield lambda: self.do(self.choose(jobs))
            yield lambda: self.do(self.choose(jobs), ToolError("no such thing"))
            if "eof" in on:
                yield lambda: (self.trouble(), self.exit())
            if "tool-bug" in on:
                yield lambda: self.crash(self.choose(jobs))

    def start_run(self):
        on = self.enabled
        task = Task(
            self.choose(list(self.runtime.agents)),
            self.choose(["settled", "idle"]) if "idle" in on else "settled",
            self.bridge and "output" in on and self.choose([True, False]),
        )
        prompt = f"prompt {len(self.tasks)}"
        self.runtime.tasks[prompt] = task
        spec = RunSpec(
            task.session,
            prompt,
            until=task.until,
            output=int if task.wants_output else None,
            watch=self.choose(["nothing", "events", "root-deltas"]),
            release="sessions" in on and self.choose([False, True]),
            tools=[tool_of(task)] if self.bridge else [],
            context=task,
        )
        task.run = self.engine.run(spec)

    def cancel(self, task):
        self.trouble(task.session)
        if not task.run.prompted.done:
            self.never_prompted.append(task)
        task.run.cancel()

    def steer(self, task):
        text = f"steer {len(self.steers)}"
        task.may_end_later = True
        self.steers[text] = task, task.run.steer(text)

    def use_session(self):
        engine = self.engine
        uses = [engine.resume, engine.working_directory] + [engine.release] * self.bridge
        self.others.append(self.choose(uses)(self.choose(list(self.runtime.agents))))

    def take_job(self, job):
        if job.kind == "tool":
            bound = job.bind()
            call = self.calls[bound.keywords["token"]]
            assert bound.keywords["task"] is call.cause is job.context, "another run's function"
            assert job.run in (None, call.cause.run), "a call went to the wrong run"
            if call.turn_of and call.session == call.agent.id and not job.done:
                assert job.run or call.turn_of.run.done, "a run's own call did not go to it"
        self.jobs.append(job)

    def do(self, job, error=None):
        if job.kind != "tool":
            wire.do(job)
        elif error:
            job.fail(error)
        else:
            job.finish({"found": 1})

    def crash(self, job):
        self.trouble(job.session_id[0])
        self.jobs.remove(job)
        job.fail(Bug())

    # The pipes and the clock

    def wire_moves(self):
        on, runtime = self.enabled, self.runtime
        if runtime.stdout:
            yield self.deliver
            yield lambda: self.deliver(self.choose(range(1, 256)))
            yield lambda: self.deliver(runtime.stdout.index(b"\n") + 1)
        if runtime.stdin or runtime.late_reply:
            yield runtime.handle
            yield partial(runtime.handle, late=True)
            if "refusal" in on:
                yield self.refuse
        yield from [self.exchange] * 2
        if "junk" in on:
            junk = [b"hello\n", b"glued \xff", b'{"id":4,"error":"log"}\n', wire.frame(id=1)]
            yield lambda: runtime.emit(self.choose(junk), wire.note("vendor/ping"))
        if "timeout" in on and (due := list(self.engine.agenda.limits)):
            yield lambda: self.expire(self.choose(due))
        yield self.rare_move

    def rare_move(self):
        match self.choose(range(8)):
            case 1 if "eof" in self.enabled:
                self.trouble()
                self.exit()
            case 2 | 3:
                self.settle()

    def deliver(self, size=None):
        data = self.runtime.stdout[:size]
        self.runtime.stdout = self.runtime.stdout[len(data) :]
        self.engine.receive_data(data)

    def exchange(self):
        runtime = self.runtime
        self.after_move()
        while not self.is_over and (runtime.stdout or runtime.stdin or runtime.late_reply):
            while runtime.stdin or runtime.late_reply:
                runtime.handle()
                self.after_move()
            self.deliver()
            self.after_move()

    def refuse(self):
        self.trouble()
        self.runtime.handle(refuse=True)

    def expire(self, reply):
        self.trouble()
        reply.fail(self.engine.agenda.limits[reply].error)

    # The agents

    def agent_moves(self, agent):
        on, runtime = self.enabled, self.runtime
        if agent.running and not runtime.is_blocked(agent.id):
            yield from [agent.end_turn] * 2
            yield from self.tool_moves(agent, agent.id)
            if "goals" in on:
                yield lambda: agent.set_goal(not agent.goal)
            if self.bridge and "jobs" in on and agent.cause and len(agent.jobs) < 2:
                yield from [agent.start_job] * 2
            if "turn-error" in on:
                yield partial(self.fail_turn, agent)
            if self.bridge and "output" in on and not runtime.late_reply:
                yield partial(self.submit, agent)
        elif agent.goal and not agent.running:
            yield agent.next_round
        if agent.jobs:
            yield from [lambda: agent.finish_job(self.choose(agent.jobs))] * 2
        if agent.is_open and "foreign" in on and len(agent.inbox) < 2:
            yield agent.enqueue
        if leaves := [id for id in agent.leaves() if not runtime.is_blocked(id)]:
            yield from [lambda: agent.finish_child(self.choose(leaves))] * 2
            yield from self.tool_moves(agent, leaves[-1])
        if "abort" in on and any(call.agent is agent for call in runtime.calls.values()):
            yield partial(runtime.abort_calls, agent)

    def tool_moves(self, agent, session):
        on, runtime = self.enabled, self.runtime
        if "subagents" in on and len(agent.children) < 3:
            parked = [False, False, runtime.modern]
            yield lambda: agent.start_child(session, self.choose(parked))
        if self.bridge and "tools" in on and not runtime.late_reply:
            yield partial(self.call, agent, session, "lookup", '{"token":TOKEN}')
        if "lost-frame" in on:
            yield lambda: (self.trouble(agent.id), agent.speak(session, damaged=True))

    def call(self, *arguments):
        token = self.runtime.call(*arguments)
        self.calls[token] = self.runtime.calls[token]

    def submit(self, agent, valid=None):
        agent.output = next(self.runtime.serial) if valid or self.choose([1, 1, 0]) else None
        self.call(agent, agent.id, "submit_output", json.dumps({"output": agent.output}))

    def fail_turn(self, agent):
        self.trouble(agent.id)
        agent.end_turn(self.choose(["error", "aborted"]))
        if agent.inbox and self.choose([False, True]):
            agent.wake()

    def settle(self):
        """Let everything run to its end, with no further fault."""
        for _ in range(200):
            self.exchange()
            if self.is_over and all(job.done or job.kind == "tool" for job in self.jobs):
                return
            if not any(self.wind_down(agent) for agent in self.runtime.agents.values()):
                self.troubled.clear()
                return
        raise AssertionError("the engine keeps the runtime busy for ever")

    def wind_down(self, agent):
        if jobs := [job for job in self.jobs if not job.done]:
            self.do(jobs[0])
        elif any(call.agent is agent for call in self.runtime.calls.values()):
            raise AssertionError("the agent waits for a call that nobody will answer")
        elif agent.children:
            agent.finish_child(agent.leaves()[0])
        elif agent.running:
            if agent.goal:
                agent.set_goal(False)
            if agent.latest and agent.latest.wants_output:
                self.submit(agent, valid=True)
                self.exchange()
                while jobs := [job for job in self.jobs if not job.done]:
                    self.do(jobs[0])
                self.exchange()
            if agent.running:
                agent.end_turn()
        elif agent.goal:
            agent.next_round()
        else:
            return False
        return True

    # What must hold

    def check_nobody_works_for_an_ended_run(self, agent):
        if self.usable:
            children = [c.task for c in agent.children.values() if c.task]
            tasks = [agent.turn_of, *agent.inbox, *(t for t in children if t.until == "settled")]
            assert not any(task and task.run.done for task in tasks), "work outlived its run"

    def check_everything_ended(self):
        assert sorted(map(id, self.endings)) == sorted(map(id, self.tasks))
        for task in self.tasks:
            assert task.run.phase is Phase.DONE
            assert task.run.feed.closed
            assert task.run.prompted.done
            assert task.prompts <= (task.run.prompted.error is None)
        assert not any(task.prompts for task in self.never_prompted), "a prompt after its cancel"
        steers = [reply for _, reply in self.steers.values()]
        assert all(pending.done for pending in [*self.others, *steers])
        assert all(job.done for job in self.jobs)
        if self.usable:
            assert not self.runtime.unanswered
            assert "The call was cancelled." not in self.runtime.awaited_answers

    def check_outcome(self, task):
        run = task.run
        if run.error is None:
            self.check_answer(task, run.result())
        else:
            assert isinstance(run.error, HarnessError | Bug)
            no_output = task.wants_output and getattr(run.error, "code", "") == "INVALID_OUTPUT"
            runtime_lost = not self.usable and set(FAULTS) & set(self.enabled)
            assert task in self.excused or no_output or runtime_lost, run.error

    def check_answer(self, task, result):
        found = [e for e in result.notifications if isinstance(e, AssistantMessage)]
        messages = tuple((e.session_id, e.text, e.usage.output_tokens) for e in found)
        if task.wants_output:
            # What happens between a turn with no output and our reminder is nobody's.
            right = [a for a in task.answers if a.output == result.output and a.output]
            right = [a for a in right if set(messages) <= set(a.messages)]
            right = [a for a in right if last_text(a.messages, task) == result.final_response]
        else:
            right = task.answers if task.may_end_later else task.answers[:1]
            right = [a for a in right if a.messages == messages and not a.failed]
        assert right, "the run ended at the wrong moment, or has another's messages"
        # Only the bridge can clear what a failed turn has left in the inbox.
        if task.until == "settled" and (self.bridge or "turn-error" not in self.enabled):
            causes = {self.runtime.cause_of[text] for _, text, _ in messages}
            assert causes <= {task, None}, "an earlier run's work is in the answer"
        heard = {text for text, (t, r) in self.steers.items() if t is task and r.error is None}
        assert heard <= right[-1].steers, "the run ended before a steer was heard"
        assert result.final_response == last_text(messages, task)
        assert result.usage.output_tokens == sum(tokens for *_, tokens in messages)
        assert {event.session_id for event in result.events} == {task.session}
        watched = list(iter(task.run.feed.take, None))
        deltas = "".join(event.text for event in watched if isinstance(event, TextDelta))
        own = "".join(text for session, text, _ in messages if session == task.session)
        assert deltas == (own if task.run.spec.watch == "root-deltas" else "")
        others = [event for event in watched if not isinstance(event, TextDelta)]
        assert others == ([] if task.run.spec.watch == "nothing" else result.notifications)

    def check_nothing_is_left(self):
        engine = self.engine
        if self.usable and not {"timeout", "refusal"} & set(self.enabled):
            for id, agent in self.runtime.agents.items():
                assert engine.holds(id) == agent.is_open
        if self.usable and self.bridge:
            for id in self.runtime.agents:
                engine.release(id)
            self.exchange()
            router, forest = self.link.router, engine._life.forest
            assert not any(agent.is_open for agent in self.runtime.agents.values())
            assert not (forest.trees or forest._idle or router.owners)
            assert list(self.link.mandates) == [0]
            assert not (router.lineage.parents or router.lineage._children)
        connection = self.link.connection
        assert not (self.link._replies or engine.agenda.limits or engine._supervisor.load)
        assert not (connection._awaited or connection._owed or connection.buffered)


def last_text(messages, task):
    return next((text for session, text, _ in reversed(messages) if session == task.session), None)
