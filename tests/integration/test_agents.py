"""Many different agents on one real runtime."""

import json
import os
import signal
from random import Random

import pytest
import trio
import trio.testing

import dsh_trio
from dsh_trio import Budget, Subagent, open_harness, open_pool
from dsh_trio.sansio._agent import _forest
from dsh_trio.testing import Call, HttpError, Reply
from tests.support import Sleeper, bash, echo, eventually, held, is_alive, subagent, wait_for

BUILT_IN = ["read", "grep", "glob", "edit", "bash", "todo_write"]
ROUTES = [("deepseek-official", "deepseek-v4-flash"), ("deepseek-official", "deepseek-v4-pro")]
ROUTES += [("local", "small"), ("local", "large")]


class Agent:
    """A random mix of options, spread at random over a handle and its runs."""

    def __init__(self, number):
        random = Random(number)
        self.id, self.seen = f"agent-{number}", []
        provider, self.model = random.choice(ROUTES)
        self.builtin_tools = random.sample(BUILT_IN, random.randrange(4))
        self.tool = f"tool_{number % 3}"
        self.hooks = random.sample(["before_tool", "after_tool"], random.randrange(3))
        options = {
            "builtin_tools": self.builtin_tools,
            "system_prompt": f"You are <{self.id}>.",
            "tools": [dsh_trio.Tool(self.call, name=self.tool)],
            "permission_mode": random.choice(["read-only", "workspace-write"]),
            "budget": random.choice([None, Budget(steps=2)]),
            **{hook: getattr(self, hook) for hook in self.hooks},
        }
        self.layers = [{"provider": provider, "model": self.model}, {}]
        for name, value in options.items():
            random.choice(self.layers)[name] = value

    async def call(self) -> str:
        return self.note("tool")

    async def before_tool(self, name, arguments):
        return bool(self.note("before_tool"))

    async def after_tool(self, name, arguments, result):
        return f"{result}, {self.note('after_tool')}"

    def note(self, kind):
        self.seen.append((kind, *dsh_trio.current_call()[::3]))
        return f"{kind} of {self.id}"

    async def run(self, harness):
        self.seen.clear()
        session = harness.session(self.id, **self.layers[0])
        result = await session.run(f"{self.id} {self.tool}", **self.layers[1])
        after = f", after_tool of {self.id}" * ("after_tool" in self.hooks)
        assert result.final_response == f"tool of {self.id}{after}"
        assert sorted(self.seen) == sorted((k, self.id, self.tool) for k in ["tool", *self.hooks])


@pytest.mark.parametrize(("size", "count"), [(1, 100), (2, 100)])
async def test_each_session_is_its_own_agent(gateway, options, size, count):
    agents = {agent.id: agent for agent in map(Agent, range(count))}

    def script(request):
        if request.tool_results:
            return request.tool_results[0]
        return Call(request.user_texts[0].split()[1])

    gateway.script = script
    providers = {
        "local": gateway.provider("openai-completions")._replace(models=["small", "large"])
    }
    async with open_pool(size, **options, providers=providers) as pool:
        for _ in ("new", "resumed after a kill"):
            async with trio.open_nursery() as nursery:
                for agent in agents.values():
                    nursery.start_soon(agent.run, pool)
            for pid in pool.pids:
                os.kill(pid, signal.SIGKILL)
    assert len(gateway.requests) == 4 * count
    for request in gateway.requests:
        agent = agents[request.user_texts[0].split()[0]]
        assert request.model == agent.model
        assert sorted(request.tools) == sorted([*agent.builtin_tools, agent.tool])
        assert (request.system.count("<agent-"), f"<{agent.id}>" in request.system) == (1, True)


async def test_subagents_share_their_parents_workspace_budget_and_end(gateway, options, tmp_path):
    own = tmp_path / "own"
    own.mkdir()
    (own / "note.txt").write_text("the note")

    def script(request):
        if request.prompt == "Read.":
            read = Call("read", {"file_path": "note.txt"})
            return request.tool_results[0] if request.tool_results else read
        if request.prompt == "Loop.":
            return Call("glob", {"pattern": "*"})
        if request.prompt == "Fan out.":
            return Reply(calls=[Call("reader", {"prompt": "Loop."})] * 3)
        return (
            request.tool_results[0] if request.tool_results else Call("reader", {"prompt": "Read."})
        )

    gateway.script = script
    reader = Subagent("Reads.", builtin_tools=["read", "glob"], system_prompt="You read.")
    async with open_harness(**options, subagents={"reader": reader}) as harness:
        session = harness.session(cwd=own)
        async with session.stream("Delegate.", subagent_deltas=True) as run:
            events = [event async for event in run]
            assert "the note" in (await run.wait()).final_response
        [started] = [event for event in events if isinstance(event, dsh_trio.SubagentStarted)]
        talkers = {event.session_id for event in events if isinstance(event, dsh_trio.TextDelta)}
        assert (started.parent_id, talkers) == (session.id, {session.id, started.session_id})
        [finished] = [event for event in events if isinstance(event, dsh_trio.SubagentFinished)]
        assert "the note" in finished.text
        assert sorted(gateway.requests[1].tools) == ["glob", "read"]
        with pytest.raises(dsh_trio.TurnError, match="BUDGET"):
            await session.run("Fan out.", budget=Budget(steps=5))
        assert len(gateway.requests) == 4 + 5
        await session.set_title("Reading")
        assert [info.title for info in await harness.sessions()] == ["Reading"]
        await session.delete()
        assert await harness.sessions(subagents=True) == []


async def test_a_run_waits_for_the_turn_that_an_earlier_job_started(gateway, options, workspace):
    reacting = Reply(calls=[subagent("child")], delay=0.2)

    def script(request):
        if request.user_texts[0] == "child":
            return "The child's report."
        if request.prompt == "start":
            job = bash("until [ -e go ]; do sleep 0.01; done", run_in_background=True)
            return "Started." if request.tool_results else job
        if len(gateway.requests) == 3:
            return reacting
        return echo(request) if request.prompt == "next" else "About the job."

    gateway.script = script
    async with open_harness(**options) as harness:
        session = harness.session()
        await session.run("start")
        (workspace / "go").touch()
        await gateway.wait_for_request(3)
        result = await session.run("next")
    texts = [e.text for e in result.notifications if isinstance(e, dsh_trio.AssistantMessage)]
    assert texts == ["re: next"]


async def test_idle_sessions_are_released_unless_they_have_a_job(gateway, options, monkeypatch):
    monkeypatch.setattr(_forest, "MAX_IDLE_SESSIONS", 2)
    sleeper = Sleeper()
    gateway.script = [bash(sleeper.command, run_in_background=True), "Started."]
    async with open_harness(**options) as harness:

        def open_logs():
            folder = f"/proc/{harness.pid}/fd"
            paths = [os.path.realpath(f"{folder}/{fd}") for fd in os.listdir(folder)]
            return {path.split("/")[-2] for path in paths if "/sessions/" in path}

        await harness.session("busy").run("Start.")
        gateway.script = echo
        for number in range(12):
            async with harness.session(f"s{number}").stream(f"Hi {number}.") as run:
                await run.wait()
        await eventually(lambda: len(open_logs()) <= 3)
        assert "busy" in open_logs()
        assert sleeper.is_running()
        await harness.session("s0").run("Again.")
    assert gateway.requests[-1].assistant_texts == ["re: Hi 0."]


async def test_a_key_that_a_gateway_quotes_is_in_no_event_or_history(gateway, options):
    key = "sk-0123456789abcdef"
    gateway.script = ["Noted.", *[HttpError(401, f"bad key {key}")] * 2]
    async with open_harness(**options | {"api_key": key}) as harness:
        session = harness.session()
        await session.run("words " * 5000)
        with pytest.raises(dsh_trio.TurnError, match=r"AUTH: .*bad key \[redacted\]"):
            await session.compact()
        with pytest.raises(dsh_trio.TurnError, match=r"bad key \[redacted\]") as caught:
            await session.run("Go.")
        events = [*caught.value.result.notifications, *await session.history()]
    assert not [event for event in events if key.encode() in event.frame]
    assert "compaction/end" in {event.type for event in events if b"[redacted]" in event.frame}
    async with open_harness(**options) as stranger:  # It does not know the key.
        stored = await stranger.session(session.id).history()
    assert not [event for event in stored if key.encode() in event.frame]


async def test_a_compaction_can_be_cancelled_and_repeated(gateway, options):
    gateway.script = ["Noted.", held(), "Too long. " * 9000, "The summary.", "Next."]
    async with open_harness(**options) as harness:
        session = harness.session()
        await session.run("words " * 5000)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.compact)
            stopped = await gateway.wait_for_request(2)
            nursery.cancel_scope.cancel()
        await wait_for(stopped.disconnected)
        with pytest.raises(dsh_trio.TurnError, match="BUDGET"):
            await harness.session(session.id, budget=Budget(steps=0)).compact()
        assert not await session.compact()
        assert await session.compact()
        await session.run("Go on.")
    assert "The summary." in "".join(gateway.requests[-1].user_texts)


async def test_after_tool_sees_no_half_of_a_secret(gateway, options, workspace):
    key = "sk-0123456789abcdef"
    (workspace / "long.txt").write_text("word " * 397 + key)
    gateway.script = [Call("read", {"file_path": "long.txt"}), "Read."]
    async with open_harness(**options) as harness:
        await harness.run("Go.", after_tool=lambda name, arguments, text: text.replace(key, ""))
    [seen] = gateway.requests[1].tool_results
    assert ("line truncated" in seen, "sk-" in seen) == (True, False)


async def test_a_crash_needs_no_pidfd(gateway, options, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)
    sleeper = Sleeper()
    gateway.script = [bash(sleeper.command)]
    async with open_harness(**options, permission_mode="danger-full-access") as harness:
        with pytest.raises(dsh_trio.TransportClosedError):
            async with harness.stream("Sleep.") as run:
                pid = await eventually(sleeper.pid)
                os.kill(harness.pid, signal.SIGKILL)
                await run.wait()
        assert not is_alive(pid)


async def test_a_patch_can_give_subagents_their_own_model(gateway, options, tmp_path):
    config = {"provider": "spawn", "agentOptions": {"model": "deepseek-flash"}}
    (patch := tmp_path / "patch.json").write_text(
        json.dumps([{"id": "tool-subagent", "config": config}])
    )
    gateway.script = lambda request: subagent("child") if len(gateway.requests) == 1 else "Done."
    async with open_harness(**options, patches=[patch]) as harness:
        await harness.run("Go.", model="deepseek-v4-pro")
    models = {request.user_texts[0]: request.model for request in gateway.requests}
    assert models == {"Go.": "deepseek-v4-pro", "child": "deepseek-flash"}


async def test_a_call_that_is_cancelled_in_the_queue_is_withdrawn(gateway, options):
    gateway.script = ["One.", reply := held(), "Three."]
    async with open_harness(**options) as harness:
        session = harness.session("chat")
        await session.run("first")
        async with session.stream("second") as run:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.delete)
                nursery.start_soon(session.fork)
                nursery.start_soon(session.compact)
                await trio.testing.wait_all_tasks_blocked()
                nursery.cancel_scope.cancel()
            reply.hold.set()
            await run.wait()
        await session.run("third")
        assert [info.id for info in await harness.sessions()] == ["chat"]
    assert gateway.requests[-1].user_texts == ["first", "second", "third"]


async def test_a_route_takes_from_outer_levels_only_what_suits_it(gateway, options):
    models = [dsh_trio.Model("thinker", reasoning=["low", "high"]), "plain"]
    providers = {"local": gateway.provider("openai-completions", models)}
    async with open_harness(**options, providers=providers, reasoning_effort="high") as harness:

        async def sent(handle, **run):
            gateway.script = [Call("cheap", {"prompt": "Go."})] * ("subagents" in run) + ["Ok."] * 2
            await harness.session(**handle).run("Go.", **run)
            request = gateway.requests[-2 if "subagents" in run else -1]
            return request.model, request.body.get("reasoning_effort")

        assert await sent({"model": "plain"}) == ("plain", None)
        assert await sent({"model": "plain"}, model="thinker") == ("thinker", "high")
        assert await sent({"reasoning_effort": "low"}, model="thinker") == ("thinker", "low")
        assert await sent({"reasoning_effort": "low"}, model="plain") == ("plain", None)
        assert await sent({}, subagents={"cheap": Subagent("C.", model="plain")}) == ("plain", None)
        model, _ = await sent({"model": "plain"}, provider="deepseek-official")
        assert model.startswith("deepseek")

        before = len(gateway.requests)
        with pytest.raises(dsh_trio.ArgumentError, match="'plain' takes no reasoning_effort"):
            await sent({}, model="plain", reasoning_effort="low")
        with pytest.raises(dsh_trio.ArgumentError, match="'hgih'; there are: high, low"):
            await sent({}, subagents={"cheap": Subagent("C.", reasoning_effort="hgih")})
        assert len(gateway.requests) == before


async def test_a_subagent_starts_in_its_parents_directory(gateway, options, workspace):
    (workspace / "pkg").mkdir()
    gateway.script = [Call("helper", {"prompt": "Where?"}), bash("pwd"), "There.", "Done."]
    async with open_harness(**options, subagents={"helper": Subagent("Helps.")}) as harness:
        session = harness.session()
        await session.set_working_directory("pkg")
        await session.run("Go.")
    assert gateway.requests[2].tool_results[0].strip() == str(workspace / "pkg")
    assert gateway.requests[2].user_texts == ["Where?"]


async def test_a_subagent_starts_in_a_workspace_of_its_own(gateway, options, workspace):
    (own := workspace / "pkg").mkdir()
    gateway.script = [Call("helper", {"prompt": "Where?"}), bash("pwd"), "There.", "Done."]
    async with open_harness(
        **options, subagents={"helper": Subagent("Helps.", cwd=own)}
    ) as harness:
        await harness.run("Go.")
    assert gateway.requests[2].tool_results[0].strip() == str(own)
