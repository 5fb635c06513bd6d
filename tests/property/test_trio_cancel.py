"""A cancel or a crash at every step of Trio's scheduler, on the fake runtime."""

import itertools
import json
from collections import Counter

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.testing import Call, FakeRuntime, HttpError, Reply
from tests.support import subagent, was_told_of_subagent


class Wire(trio.abc.Stream):
    """Writes in two halves, so that a cancelled writer would leave half a frame."""

    def __init__(self, stream, read_size):
        self.stream, self.read_size = stream, read_size
        self.written, self.closed, self.cut = b"", False, False

    @property
    def frames(self):
        return [json.loads(line) for line in self.written.split(b"\n")[:-1]]

    async def send_all(self, data):
        for half in data[: len(data) // 2], data[len(data) // 2 :]:
            await self.stream.send_all(half)
            self.written += half

    async def wait_send_all_might_not_block(self):
        await self.stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes=None):
        data = await self.stream.receive_some(self.read_size)
        return b"" if self.cut else data

    async def aclose(self):
        self.closed = True
        await self.stream.aclose()


def script(request):
    task = request.user_texts[0] if request.prompt == "child" else request.prompt
    if task == "child":
        return Reply("From the child.", delay=2)
    if was_told_of_subagent(request) and task != "next":
        return "re: delegate"
    if task == "retry" and not script.failed:
        script.failed = True
        return HttpError(500)
    if task in ("tool", "delegate") and not request.tool_results:
        return Reply(calls=[Call("work")] * 2) if task == "tool" else subagent("child")
    if "submit_output" in task:
        return Call("submit_output", {"output": 7})
    return "Waiting." if task == "delegate" else Reply(["re: ", task], delay=1, interval=1)


class Trial(trio.abc.Instrument):
    """One Trio run, in which `fault` strikes before the `step`th task step after `arm`."""

    def __init__(self, step, read_size=None):
        self.fake = FakeRuntime(script)
        self.wires, self.tasks = [], set()
        self.struck = False
        self.tools_running = 0
        self._steps_left, self._read_size, self._fault = step, read_size, None

    def run(self, main, *args):
        async def bounded():
            tasks = set(self.tasks)
            with self.fake, trio.fail_after(200):  # Less than any timeout that would hide a hang.
                await main(self, *args)
            assert self.tasks == tasks
            assert all(wire.closed for wire in self.wires)
            assert self.fake.busy_sessions == []

        script.failed = False
        trio.run(bounded, clock=trio.testing.MockClock(autojump_threshold=0), instruments=[self])
        prompts = Counter(
            json.dumps(frame["params"]["contentBlocks"])
            for wire in self.wires
            for frame in wire.frames
            if frame.get("method") == "session/prompt"
        )
        assert set(prompts.values()) <= {1}
        return self.struck

    def open(self):
        async def connect():
            self.wires.append(Wire(await self.fake.connect(), self._read_size))
            return self.wires[-1]

        async def work() -> str:
            self.tools_running += 1
            try:
                await trio.sleep(1)
            finally:
                self.tools_running -= 1
            return "worked"

        async def before_tool(name, arguments):
            await trio.lowlevel.checkpoint()
            return True

        return open_harness(connect=connect, tools=[work], before_tool=before_tool)

    def arm(self, fault):
        self._fault = fault

    def crash_with_output_unsent(self):
        self.fake.crash()
        for wire in self.wires:
            wire.cut = True

    def before_task_step(self, task):
        if self._fault and not self.struck:
            self._steps_left -= 1
            if self._steps_left < 0:
                self.struck = True
                self._fault()

    def task_spawned(self, task):
        self.tasks.add(task)

    def task_exited(self, task):
        self.tasks.discard(task)


async def ask(session, prompt):
    assert (await session.run(prompt)).final_response == f"re: {prompt}"


async def plain(harness):
    await ask(harness.session("s"), "plain")


async def one_shot(harness):
    assert (await harness.run("once", on_notification=repr)).final_response == "re: once"


async def stream(harness):
    async with harness.session("s").stream("stream") as run:
        deltas = [event.text async for event in run if isinstance(event, dsh_trio.TextDelta)]
        assert "".join(deltas) == (await run.wait()).final_response == "re: stream"


async def steer(harness):
    async with harness.session("s").stream("left") as run:
        await trio.sleep(1.5)
        try:
            await run.steer("right")
        except dsh_trio.HarnessError:
            await run.wait()  # Only a run that has failed refuses it.
        assert (await run.wait()).final_response == "re: right"


async def tools(harness):
    await ask(harness.session("s"), "tool")


async def retry(harness):
    await ask(harness.session("s"), "retry")


async def delegate(harness):
    await ask(harness.session("s"), "delegate")


async def output(harness):
    assert (await harness.session("s").run("count", output=int)).output == 7


async def queued(harness):
    async with trio.open_nursery() as nursery:
        for prompt in ("first", "second"):
            nursery.start_soon(ask, harness.session("s"), prompt)


async def session_calls(harness):
    async with harness.session("s") as session:
        await ask(session, "store")
        assert await session.get_working_directory()
    assert any(isinstance(event, dsh_trio.TurnEnded) for event in await session.history())
    assert [info.id for info in await harness.sessions()] == ["s"]
    await harness.resume("s")


async def client_calls(harness):
    client = harness.client
    with client.subscribe_session_tree("s"):
        await client.notify("note", {"text": "x" * 100})
        assert await client.request("trio/session/list", {}, timeout=5) == []
        assert await client.request("session/working-directory/get", {"sessionId": "other"})


USES = [plain, one_shot, stream, steer, tools, retry, delegate, output, queued]
USES += [session_calls, client_calls]


async def assert_nothing_waits(trial, harness):
    await trio.testing.wait_all_tasks_blocked()
    dispatcher = harness.client._dispatcher
    connection = dispatcher.connection
    assert not (dispatcher._replies or connection._awaited or connection._owed)
    assert not (dispatcher.agenda.limits or dispatcher.router._keys)
    assert trial.wires[-1].written.endswith(b"\n")


async def cancel_a_use(trial, use):
    async with trial.open() as harness:
        await trio.testing.wait_all_tasks_blocked()
        tasks = set(trial.tasks)
        with trio.CancelScope() as scope:
            trial.arm(scope.cancel)
            await use(harness)
        trial.arm(None)
        assert (trial.fake.busy_sessions, trial.tools_running, trial.tasks) == ([], 0, tasks)
        await assert_nothing_waits(trial, harness)
        count = len(trial.fake.requests)
        await ask(harness.session("s"), "next")
        assert [request.prompt for request in trial.fake.requests[count:]] == ["next"]
    assert len(trial.wires) == 1


async def cancel_the_harness(trial, use):
    with trio.CancelScope() as scope:
        trial.arm(scope.cancel)
        opened = False
        async with trial.open() as harness:
            opened = True
            await use(harness)
    trial.arm(None)
    assert trial.tools_running == 0
    if opened:
        assert trial.wires[0].written.endswith(b"\n")
        assert trial.wires[0].frames[-1]["method"] == "shutdown"
    async with trial.open() as harness:
        await ask(harness.session("s"), "next")


async def crash_a_use(trial, use, lossy=False):
    async with trial.open() as harness:
        trial.arm(trial.crash_with_output_unsent if lossy else trial.fake.crash)
        try:
            await use(harness)
        except* dsh_trio.TransportClosedError:
            assert trial.struck
        trial.arm(None)
        assert trial.tools_running == 0
        await ask(harness.session("s"), "next")
        await assert_nothing_waits(trial, harness)


async def crash_the_harness(trial, use):
    trial.arm(trial.fake.crash)
    answered = False
    try:
        async with trial.open() as harness:
            await use(harness)
            answered = True
    except dsh_trio.TransportClosedError, dsh_trio.LaunchError:
        assert trial.struck
        assert not answered
    trial.arm(None)
    async with trial.open() as harness:
        await ask(harness.session("s"), "next")
    if answered:
        assert trial.fake.requests[-1].assistant_texts == ["re: plain"]


def sweep(main, *args):
    for step in itertools.count():
        trio._core._run._r.seed(
            step
        )  # The scheduler's order, which pytest-trio seeds this way too.
        try:
            if not Trial(step).run(main, *args):
                break
        except BaseException as error:
            error.add_note(f"The fault struck at step {step}.")
            raise
    assert step > 10


@pytest.mark.parametrize("use", USES)
def test_a_cancel_at_any_step_stops_the_agent_and_leaves_nothing(use):
    sweep(cancel_a_use, use)


@pytest.mark.parametrize("use", [plain, tools])
def test_a_cancel_at_any_step_from_opening_to_closing_leaves_nothing(use):
    sweep(cancel_the_harness, use)


@pytest.mark.parametrize("use", USES)
def test_a_crash_at_any_step_gives_the_answer_or_an_error_and_no_second_prompt(use):
    for lossy in (False, True):
        sweep(crash_a_use, use, lossy)


def test_a_crash_at_any_step_from_opening_to_closing_keeps_a_returned_answer():
    sweep(crash_the_harness, plain)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    main=st.sampled_from([cancel_a_use, cancel_the_harness, crash_a_use]),
    use=st.sampled_from(USES),
    step=st.integers(0, 200),
    read_size=st.integers(40, 400),
)
def test_the_same_holds_when_frames_arrive_in_pieces(main, use, step, read_size):
    Trial(step, read_size).run(main, use)
