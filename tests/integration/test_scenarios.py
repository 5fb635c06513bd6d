"""One set of scenarios, on the real runtime and on the fake. All that they see must be equal."""

import os
import re
import signal
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec
import pytest
import trio

import dsh_trio
from dsh_trio import ToolError, open_client, open_harness, open_pool
from dsh_trio.testing import Call, FakeRuntime, HttpError, RawStream, Reply
from tests.support import bash, echo, held, subagent, was_told_of_subagent

# What the runtime words itself, and the fake words otherwise.
PROSE = {
    r" \((at http://\S+|it asks for a wait of \d+ s)\)": "",
    r'(?s)Your parent agent id is ".*': "<note>",
    r"Background subagent \S+ [^.]*\.(Its closing message:|It left no closing message\.)?": "<end>",
    r"(?s)Error: (.*rejected.*|.*requires approval.*)": "<not approved>",
    r"Error: (.*aborted.*|the call was cancelled)": "<cancelled>",
    r"The tool call was interrupted.*|Error: the runtime crashed": "<crashed>",
    r".*(returned no content|reply was empty|no answer text and no tool call.)": "<empty>",
    r".*(input is invalid JSON|(a|no|whole) JSON object.?)": "<malformed>",
    r"http://\S+ answered HTTP \d+: |\. Check the (key|address).*": "",  # The fake has no address.
}
RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|call_\d+_\d+|session-[0-9a-f]{32}")


def is_modelled(event):
    return not isinstance(event, dsh_trio.UnknownEvent) and (
        getattr(event, "source", None) != "runtime-context"
    )


class World:
    """A harness with its scripted model, and a log of what a scenario saw of them."""

    def __init__(self, model, options, crash):
        self.model, self.options, self.crash = model, options, crash
        self.log, self._ids = [], {}

    def note(self, *values):
        self.log.append(self._plain(values))

    def note_events(self, events):
        """By session, as the order between a parent's and a child's events is a race."""
        events = list(filter(is_modelled, events))
        for session_id in dict.fromkeys(event.session_id for event in events):
            for event in events:
                if event.session_id == session_id:
                    fields = msgspec.structs.asdict(event)
                    del fields["frame"]
                    fields.pop("delay", None)  # The runtime adds jitter.
                    fields.pop("seconds", None)
                    self.note(type(event).__name__, *fields.values())

    async def run(self, session, prompt, *, on=None, **options):
        """Note a run's events and outcome. It is cancelled when `on` returns true."""
        events = []
        try:
            async with session.stream(prompt, **options) as run:
                async for event in run:
                    events.append(event)
                    if on and await on(event):
                        return "cancelled"
                result = await run.wait()
            self.note(result.finish_reason, result.usage, result.output)
            return result.final_response
        except dsh_trio.TurnError as error:
            return error.code
        except dsh_trio.TransportClosedError:
            return "crashed"
        finally:
            self.note_events(events)

    async def refusal(self, call):
        with pytest.raises(dsh_trio.HarnessError) as caught:
            await call
        self.note(caught.type.__name__, str(caught.value))
        return caught.type

    def _plain(self, value):
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        if not isinstance(value, str):
            return value
        for pattern, name in PROSE.items():
            value = re.sub(pattern, name, value)
        return RANDOM_ID.sub(lambda id: self._ids.setdefault(id[0], f"#{len(self._ids)}"), value)


@asynccontextmanager
async def open_world(model, options, crash, bridge):
    world = World(model, options, lambda: crash(world.harness))

    async def add(a: int) -> int:
        if a == 0:  # Outlasts a later call, which shows that they run side by side.
            await world.refused.wait()
        if a < 0:
            world.refused.set()
            raise ToolError("Only positive numbers.")
        return a + 1

    async def hang() -> None:
        world.hanging.set()
        await trio.sleep_forever()

    async def approve(name, arguments, reason):
        world.note("approve", name, arguments, reason)
        return arguments["justification"] == "Good reason."

    async def before_tool(name, arguments):
        return arguments != {"a": 13}

    hooks = {"tools": [add, hang], "approve": approve} if bridge else {"bridge": False}
    if bridge == "gated":
        hooks["before_tool"] = before_tool
    async with open_harness(**options, **hooks) as world.harness:
        yield world


async def at_text(event):
    return isinstance(event, dsh_trio.TextDelta)


async def answers(world, session):
    world.model.script = [
        Reply(["Grüße ", "\ud83d", "\ude00"], reasoning=["Let me", " see."], input_tokens=5),
        Reply("Cut", stop_reason="max_tokens"),
    ]
    assert await world.run(session, ["One.", "Two."]) == "Grüße \U0001f600"
    assert await world.run(session, "More.") == "Cut"
    world.model.script = [Reply(stop_reason="max_tokens"), Reply(reasoning="Only thought."), "Now."]
    assert await world.run(session, "Say nothing.") == ""
    assert await world.run(session, "Think.") in ("Now.", "EMPTY_RESPONSE")  # Stock has no guard.
    world.note(await session.get_working_directory())


async def failures(world, session):
    for answer, code in (
        (HttpError(400), "INVALID_REQUEST"),
        (HttpError(401), "AUTH"),
        (HttpError(402), "QUOTA"),
        (HttpError(403), "AUTH"),
        (HttpError(404), "NOT_FOUND"),
        (HttpError(422), "INVALID_REQUEST"),
        (HttpError(429, headers={"Retry-After": "11"}), "RATE_LIMIT"),
    ):
        world.model.script = [answer]
        assert await world.run(session, "Fail.") == code
    world.model.script = []
    assert await world.run(session, "Run out.") == "INVALID_REQUEST"


async def refusals(world, session):
    for refused in Reply(reasoning="Only thought."), Call("add", '{"a'), Call("add", "[]"):
        world.model.script = [refused, "At last."]
        assert await world.run(session, "Try.") == "At last."


async def retries(world, session):
    soon = {"retry-after": "0.01"}
    world.model.script = ["", HttpError(429, headers=soon), "At last."]
    assert await world.run(session, "Try.") == "At last."
    world.model.script = [Call("add", '{"a'), "Mended."]
    assert await world.run(session, "Try.") == "Mended."
    world.model.script = [HttpError(503, headers=soon)] * 6
    assert await world.run(session, "Try.") == "SERVER"


async def tools(world, session):
    calls = [Call("add", {"a": a}) for a in (0, "x", -1)] + [Call("nope"), Call("add", {"a": 2})]
    world.refused = trio.Event()
    world.model.script = [Reply("Adding.", calls=calls), "Done."]
    assert await world.run(session, "Add.") == "Done."

    def read() -> None: ...

    await world.refusal(world.harness.run("Shadow.", tools=[read]))


async def gate(world, session):
    world.model.script = [Call("add", {"a": 13}), Call("add", {"a": 1}), Call("nope"), "Done."]
    assert await world.run(session, "Add.") == "Done."


async def approvals(world, session):
    def escalate(why):
        return bash("echo ran", sandbox_permissions="danger-full-access", justification=why)

    world.model.script = [escalate("Good reason."), escalate("Bad reason."), "Done."]
    assert await world.run(session, "Escalate.") == "Done."


async def structured_output(world, session):
    def submit(value):
        return Call("submit_output", {"output": value})

    world.model.script = [submit("x"), "Prose.", submit([1])]
    assert await world.run(session, "List.", output=list[int]) == ""
    world.model.script = ["No."] * 3
    assert await world.run(session, "List.", output=list[int]) == "INVALID_OUTPUT"


async def steering(world, session):
    world.model.script = [first := held("Left"), "Right."]

    async def steer(event):
        if await at_text(event) and event.text == "Left":
            await session.steer("Go right.")
            first.hold.set()

    assert await world.run(session, "Walk.", on=steer) == "Right."
    # The steer makes a cut reply good, although the runtime remembers it for the whole turn.
    world.model.script = [first := replace(held("Left"), stop_reason="max_tokens"), "42"]
    assert await world.run(session, "Count.", on=steer, output=int) == "42"


async def cancels(world, session):
    async def in_tool(event):
        if isinstance(event, dsh_trio.ToolCall):
            await world.hanging.wait()
            return True
        return False

    async def after_steering(event):
        if await at_text(event):
            await session.steer("Never seen.")
            return True
        return False

    world.hanging = trio.Event()
    world.model.script = [held(), held(), Reply(calls=[Call("hang"), Call("nope")]), "Usable."]
    for when in (at_text, after_steering, in_tool):
        assert await world.run(session, "Talk.", on=when) == "cancelled"
    assert await world.run(session, "Again.") == "Usable."
    world.note_events(await session.history())


def delegating(child, waiting="Waiting."):
    def script(request):
        if request.user_texts[0] == "child":
            return child
        if was_told_of_subagent(request):
            return "Heard."
        return waiting if request.tool_results else subagent("child")

    return script


async def subagent_ends_after_its_parent_rests(world, session):
    world.model.script = delegating(child := held("Child"))

    async def release(event):
        if isinstance(event, dsh_trio.StatusChanged) and event.status == "idle":
            child.hold.set()

    assert await world.run(session, "Delegate.", on=release, subagent_deltas=True) == "Heard."


async def subagent_ends_while_its_parent_talks(world, session):
    child, waiting = held("Child"), held("Waiting")
    world.model.script = delegating(child, waiting)

    async def release(event):
        if await at_text(event):
            child.hold.set()
        elif isinstance(event, dsh_trio.SubagentFinished):
            waiting.hold.set()

    assert await world.run(session, "Delegate.", on=release) == "Heard."


async def subagent_fails(world, session):
    child, waiting = held("Child"), held("Waiting")
    script = delegating(replace(child, calls=[Call("nope")]), waiting)
    is_second_step = lambda request: request.prompt == "child" and request.tool_results  # noqa: E731
    world.model.script = lambda r: HttpError(401) if is_second_step(r) else script(r)

    async def release(event):
        if await at_text(event):
            child.hold.set()
        elif isinstance(event, dsh_trio.SubagentFinished):
            waiting.hold.set()

    assert await world.run(session, "Delegate.", on=release) == "Heard."


async def cancel_with_a_subagent(world, session):
    world.model.script = delegating(held("Child"))
    async with session.stream("Delegate.", subagent_deltas=True) as run:
        missing = {"Child", "idle"}
        async for event in run:
            missing -= {getattr(event, "text", None), getattr(event, "status", None)}
            if not missing:
                break
    world.model.script = echo
    assert await world.run(session, "Again.") == "re: Again."


async def crash_in_a_tool(world, session):
    async def crash(event):
        if isinstance(event, dsh_trio.ToolCall):
            await world.hanging.wait()
            world.crash()

    world.hanging = trio.Event()
    world.model.script = [Call("hang"), "Resumed."]
    assert await world.run(session, "First.", on=crash) == "crashed"
    assert await world.run(session, "Second.") == "Resumed."
    world.note_events(await session.history())


async def nobody_approves(world, session):
    escalation = bash("true", sandbox_permissions="danger-full-access", justification="Why not.")
    world.model.script = [escalation, "Done."]
    assert await world.run(session, "Escalate.") == "Done."


async def crash_and_resume(world, session):
    async def crash(event):
        if await at_text(event):
            await session.steer("Left queued.")
            await session.history()
            world.crash()

    world.model.script = ["Kept.", held(), "Resumed."]
    assert await world.run(session, "First.") == "Kept."
    assert await world.run(session, "Second.", on=crash) == "crashed"
    assert await world.run(session, "Third.") == "Resumed."
    world.note_events(await session.history())


async def stored_sessions(world, session):
    harness = world.harness
    world.model.script = echo
    one_shot = await harness.run("Once.")
    assert await world.run(session, "Hello.") == "re: Hello."
    await session.aclose()
    world.note_events(await session.history())
    assert await world.run(await harness.resume(one_shot.session_id), "Twice.") == "re: Twice."
    world.note([(info.id, info.cwd) for info in await harness.sessions()][:2])
    assert await world.refusal(harness.resume("missing")) is dsh_trio.SessionNotFoundError
    await world.refusal(harness.session("missing").history())
    await world.refusal(harness.session(session.id, cwd="/").run("Elsewhere."))
    async with open_harness(**world.options) as other:
        await other.resume(session.id)  # The refused run has left it shut.
        assert await world.refusal(harness.resume(session.id)) is dsh_trio.SessionBusyError
        assert await world.refusal(session.run("Taken.")) is dsh_trio.SessionBusyError


async def stock_methods(world, session):
    client, params = world.harness.client, {"sessionId": session.id}
    world.model.script = [first := held("One"), "Two."]
    with client.subscribe(session.id) as subscription:
        await client.session_prompt(session.id, "First.")
        events = []
        async for event in subscription:
            events.append(event)
            if isinstance(event, dsh_trio.UserMessage) and event.text == "First.":
                await world.model.wait_for_request(world.requests_before + 1)
                await client.session_prompt(session.id, "Second.")
                first.hold.set()
            elif isinstance(event, dsh_trio.StatusChanged) and event.status == "idle":
                break
    world.note_events(events)
    assert await client.request("session/wait", params) == {}
    for method, id in (("session/resume", session.id), ("session/wait", "x"), ("no/such", "x")):
        await world.refusal(client.request(method, {"sessionId": id}))


SCENARIOS = {
    True: [
        answers,
        failures,
        refusals,
        retries,
        tools,
        structured_output,
        steering,
        cancels,
        crash_in_a_tool,
    ],
    "gated": [
        gate,
        approvals,
        subagent_ends_after_its_parent_rests,
        subagent_ends_while_its_parent_talks,
        subagent_fails,
        cancel_with_a_subagent,
        stored_sessions,
        crash_and_resume,
    ],
    False: [answers, stock_methods, nobody_approves, subagent_ends_after_its_parent_rests],
}


async def play(world, scenario):
    world.log, world.requests_before = [], len(world.model.requests)
    await scenario(world, world.harness.session(scenario.__name__))
    requests = world.model.requests[world.requests_before :]
    for request in sorted(requests, key=lambda request: request.user_texts[0] == "child"):
        seen = "".join(request.user_texts), request.assistant_texts, request.tool_results
        world.note("request", request.session_id, request.model, request.tools, *seen)
    return world.log


@pytest.mark.parametrize("bridge", SCENARIOS, ids=["bridge", "gated", "stock"])
async def test_the_fake_matches_the_runtime(gateway, options, fake_runtime, fake_options, bridge):
    fake_runtime.builtins["bash"] = lambda arguments: "ran\n"
    async with (
        open_world(gateway, options, lambda h: os.kill(h.pid, signal.SIGKILL), bridge) as real,
        open_world(fake_runtime, fake_options, lambda _: fake_runtime.crash(), bridge) as fake,
    ):
        for scenario in SCENARIOS[bridge]:
            expected = await play(real, scenario)
            assert await play(fake, scenario) == expected, scenario.__name__


# The rest is about the fake alone.


async def test_time_passes_on_the_trio_clock(fake_runtime, fake_options, autojump_clock):
    fake_runtime.script = [
        *[HttpError(500)] * 5,
        Reply(["a", "b"], delay=3600, interval=60),
        held(),
    ]
    async with open_harness(**fake_options) as harness:
        assert (await harness.run("Go.")).final_response == "ab"
        assert fake_runtime.requests[5].sent_at == [3615.5, 3675.5]
        with trio.move_on_after(600) as scope:
            await harness.run("Go.")
        assert scope.cancelled_caught
        assert fake_runtime.requests[6].disconnected.is_set()


@pytest.mark.parametrize(
    ("script", "what"),
    [
        ([Reply("x", ending="open")], "damaged model streams"),
        ([Reply("x", close="reset")], "damaged model streams"),
        ([RawStream([b"x"])], "damaged model streams"),
        ([Reply("x", stop_reason="refusal")], "stop reason 'refusal'"),
        ([HttpError(429, "insufficient quota")], "'quota'"),
        ([HttpError(429, headers={"retry-after": "tomorrow"})], "Retry-After"),
        ([bash("ls")], "built-in tool 'bash'"),
        ([Call("write", {"sandbox_permissions": "workspace-write"})], "escalation"),
        ([Call("subagent", {"prompt": "child"})], "subagent arguments"),
        (delegating(subagent("grandchild")), "own subagents"),
        (delegating(bash("ls")), "built-in tool 'bash'"),
        (lambda request: request.system, "system prompt"),
    ],
)
async def test_what_is_not_modelled_fails_the_run_and_the_block(script, what):
    fake = FakeRuntime(script, builtins={"write": str})
    async with open_harness(**fake.options()) as harness:
        with pytest.raises(dsh_trio.TurnError, match=f"NOT_MODELLED: .*{what}"):
            await harness.run("Go.", session_id="s")
        fake.script = echo
        assert (await harness.run("next", session_id="s")).final_response == "re: next"
    with pytest.raises(NotImplementedError, match=what), fake:
        pass


async def test_requests_that_are_not_modelled_are_refused():
    fake = FakeRuntime()
    with pytest.raises(dsh_trio.LaunchError, match="does not model providers"):
        async with open_harness(**fake.options(), provider="other"):
            pass
    async with open_harness(**fake.options(), model="deepseek-flash") as harness:
        with pytest.raises(dsh_trio.JsonRpcError, match="does not model prompt blocks"):
            await harness.run([dsh_trio.image(b"GIF89a")])
        with pytest.raises(dsh_trio.JsonRpcError, match="does not model changing"):
            await harness.session().set_working_directory("sub")


@pytest.mark.parametrize("script", [lambda request: 1 / 0, [bash("ls")]], ids=["script", "builtin"])
async def test_a_fault_in_the_tests_own_code_ends_the_block(script):
    with pytest.raises(ZeroDivisionError) as caught:  # noqa: SIM117
        with FakeRuntime(script, builtins={"bash": lambda arguments: 1 / 0}) as fake:
            async with open_harness(**fake.options()) as harness:
                await harness.run("Go.")
    assert isinstance(caught.value.__context__, dsh_trio.TurnError)


async def test_the_fake_serves_pools_and_clients(fake_runtime, fake_options):
    fake_runtime.script = echo
    async with open_pool(2, **fake_options) as pool:
        assert [(await pool.run(text)).final_response for text in "ab"] == ["re: a", "re: b"]
    async with open_client(await fake_runtime.connect()) as client:
        await client.initialize()
        await client.session_prompt("s", "c")
        assert (await fake_runtime.wait_for_request(3)).prompt == "c"
