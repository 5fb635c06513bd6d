"""`task.cancel()` and Ctrl-C at each step of Trio's thread. STRIDE=1 makes the whole sweep."""

import asyncio
import functools
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import trio

import dsh_trio
from dsh_trio.testing import Call, Reply
from tests.apis import APIS, drive
from tests.support import is_alive

STRIDE = int(os.environ.get("STRIDE", "53"))


class Striker(trio.abc.Instrument):
    """Interrupts the caller before the chosen steps, and holds Trio until that has arrived."""

    def __init__(self):
        self.steps, self.strike = [], None
        self.taken = self.struck = 0

    def arm(self, steps, strike):
        self.taken = self.struck = 0
        self.steps, self.strike = steps, strike

    def before_task_step(self, task):
        self.taken += 1
        if self.taken in self.steps:
            self.struck += 1
            self.strike()


class Cancels:
    api = APIS["asyncio"]

    async def interrupt(self, striker, steps, work):
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

        def strike():
            seen = threading.Event()
            loop.call_soon_threadsafe(lambda: (task.cancel(), loop.call_soon(seen.set)))
            seen.wait(0.2)  # Unless the loop is waiting for this very thread.

        striker.arm(steps, strike)
        try:
            await task
        except asyncio.CancelledError:
            return True
        finally:
            striker.steps = []
        assert not task.cancelling(), "the cancel was swallowed"
        return False


class CtrlC:
    api = APIS["sync"]

    async def interrupt(self, striker, steps, work):
        main, seen, raised = threading.get_ident(), threading.Event(), []

        def handler(number, frame):
            seen.set()
            if striker.steps:
                raised.append(frame)
                raise KeyboardInterrupt

        def strike():
            # tests/unit/test_other_loops.py strikes the caller between its waits.
            while striker.steps and sys._current_frames()[main].f_code.co_name != "block":
                time.sleep(0.0005)
            seen.clear()
            signal.pthread_kill(main, signal.SIGINT)
            seen.wait()

        signal.signal(signal.SIGINT, handler)
        try:
            striker.arm(steps, strike)
            drive(work)
        except KeyboardInterrupt:
            return True
        finally:
            striker.steps = []
        assert not raised, "Ctrl-C was swallowed"
        return False


@pytest.fixture
def striker(monkeypatch):
    monkeypatch.setattr(trio, "run", functools.partial(trio.run, instruments=[it := Striker()]))
    handler = signal.getsignal(signal.SIGINT)
    yield it
    signal.signal(signal.SIGINT, handler)


def schedules(stride):
    """Once, and then twice, with the second strike while the first is being dealt with."""
    for step in itertools.count(1, stride):
        yield [step]
        yield [step, step + 2 + step % 7]


def script(request):
    if request.prompt in ("work", "ask") and not request.tool_results:
        return Call(request.prompt)
    return Reply(["re: ", request.prompt], interval=0.005)


@pytest.mark.parametrize("way", [Cancels(), CtrlC()], ids=["asyncio", "sync"])
def test_at_every_step_of_a_run(way, striker, gateway, options):
    gateway.script, working = script, []

    async def work() -> str:
        working.append(1)
        try:
            await asyncio.sleep(0.01)
        finally:
            if asyncio.current_task().cancelling():
                await asyncio.sleep(0.005)  # The caller must wait for this too.
            working.pop()
        return "worked"

    async def main():
        async with way.api.open_harness(**options, builtin_tools=[]) as harness:

            @way.api.tool
            async def ask() -> str:
                return (await harness.run("inner", session_id=f"in-{session.id}")).final_response

            async def stream():
                async with session.stream("stream") as run:
                    deltas = [e.text async for e in run if type(e) is dsh_trio.TextDelta]
                    assert "".join(deltas) == (await run.wait()).final_response == "re: stream"

            async def tool():
                assert (await session.run("work", tools=[work])).final_response == "re: work"

            async def nested():
                assert (await session.run("ask", tools=[ask])).final_response == "re: ask"

            pid, interrupted = harness.pid, 0
            [engine] = harness._inner._drivers
            for scenario in stream, tool, nested:
                for steps in schedules(STRIDE):
                    session = harness.session()
                    interrupted += await way.interrupt(striker, steps, scenario())
                    assert (engine.load, working) == (0, []), (scenario, steps)
                    assert (await session.run("next")).final_response == "re: next"
                    await session.aclose()
                    await harness.session(f"in-{session.id}").aclose()
                    if not striker.struck:
                        break
            assert harness.pid == pid
            assert interrupted >= 6
            print(interrupted, "runs were interrupted")

    way.api.run(main)


@pytest.mark.parametrize("way", [Cancels(), CtrlC()], ids=["asyncio", "sync"])
def test_at_every_step_of_opening_and_closing(way, striker, options, monkeypatch):
    pids, popen = [], subprocess.Popen.__init__

    def spy(self, *args, **kwargs):
        popen(self, *args, **kwargs)
        pids.append(self.pid)

    monkeypatch.setattr("subprocess.Popen.__init__", spy)

    async def open_and_close():
        async with way.api.open_harness(**options, builtin_tools=[]):
            pass

    async def main():
        for steps in schedules(STRIDE):
            if len(steps) == 2:
                await way.interrupt(striker, steps, open_and_close())
                assert pids
                assert not any(map(is_alive, pids)), steps
                if not striker.struck:
                    break
        print(steps[0], "steps")

    way.api.run(main)
