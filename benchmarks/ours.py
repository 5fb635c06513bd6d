"""The work, done with dsh_trio on its default settings."""

import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import trio

from dsh_trio import HealRule, Provider, TextDelta, open_harness, open_pool
from dsh_trio.launch import prepare
from dsh_trio.sansio import Engine, RunSpec

from . import measure, replay
from .measure import MB, REPLAY, TIMED_TURNS, WARM_UP_TURNS, Stopwatch


async def first_text():
    async with open_harness() as harness:
        await harness.run("Warm up.")
        async with harness.session().stream("slow") as run:
            async for event in run:
                if isinstance(event, TextDelta):
                    return (time.monotonic() - float(event.text)) * 1e3
    raise AssertionError("no text came")


async def third_party_turn(prompt):
    url = os.environ["DEEPSEEK_BASE_URL"]
    providers = {"gw": Provider("anthropic-messages", url, "DEEPSEEK_API_KEY", ["scripted"])}
    heal = [HealRule("gw")] if prompt == "unterminated" else []
    async with open_harness(providers=providers, heal=heal) as harness:
        return await _median_turn(harness, harness.session().run, prompt)


async def request_size():
    async with open_harness(builtin_tools=[], tools=[measure.add]) as harness:
        return int((await harness.run("hi")).final_response)


async def warm_turn(one_shot, builtin_tools=None):
    async with open_harness(builtin_tools=builtin_tools) as harness:
        return await _median_turn(
            harness, harness.run if one_shot else harness.session().run, "Hi."
        )


async def _median_turn(harness, run, prompt):
    watch = Stopwatch()
    for _ in range(WARM_UP_TURNS):
        await harness.run(prompt)
    for _ in range(TIMED_TURNS):
        with watch.lap():
            assert (await run(prompt)).final_response == "Hello."
    return watch.seconds * 1e3


async def event_cpu(count, subscriptions, read):
    watch = Stopwatch(time.process_time)
    async with open_harness(launch_args=REPLAY) as harness:
        for number in range(subscriptions):
            harness.client.subscribe_session_tree(f"other-{number}")
        with watch.lap():
            result = await harness.run(str(count))
            assert not read or result.events
    assert len(result.events) > count
    return watch.seconds / count * 1e6


async def event_memory(count, read):
    async with open_harness(launch_args=REPLAY) as harness:
        tracemalloc.start()
        result = await harness.run(str(count))
        assert not read or result.events
        kept = measure.traced_bytes()
    assert len(result.events) > count
    return kept / count


async def throughput(sessions, turns, runtimes):
    async def converse():
        session = pool.session()
        for _ in range(turns):
            assert (await session.run("Hi.")).final_response == "Hello."

    async def at_once(count):
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(converse)

    watch = Stopwatch()
    async with open_pool(runtimes) as pool:
        await at_once(4)
        with watch.lap():
            await at_once(sessions)
    return sessions * turns / watch.seconds


async def large_prompt(megabytes):
    watch, prompt = Stopwatch(), "x" * MB * megabytes
    async with open_harness() as harness:
        await harness.run("Warm up.")
        with watch.lap():
            assert (await harness.run(prompt)).final_response == "Hello."
    return watch.seconds * 1e3


async def large_reply(megabytes):
    watch = Stopwatch()
    async with open_harness() as harness:
        await harness.run("Warm up.")
        before = measure.peak_megabytes()
        with watch.lap():
            result = await harness.run(f"megabytes {megabytes}")
    assert len(result.final_response) == megabytes * MB
    return {"time": watch.seconds * 1e3, "memory": measure.peak_megabytes() - before}


async def stream_cpu(count):
    watch = Stopwatch(time.process_time)
    async with open_harness() as harness:
        await harness.run("Warm up.")
        with watch.lap():
            async with harness.session().stream(f"words {count}") as run:
                deltas = sum([isinstance(event, TextDelta) async for event in run])
    assert deltas == count
    return watch.seconds / count * 1e6


def core_cpu(count):
    watch, engine = Stopwatch(time.process_time), Engine()
    run = engine.run(RunSpec("session", "Hi.", new=True))
    engine.events_received()
    with prepare(launch_args=[sys.executable, replay.__file__]) as launch:
        engine.connect(launch)
    engine.data_to_send()
    engine.receive_data(replay.frame(id=1, result={}))
    engine.data_to_send()
    data = replay.turn(2, "session", count)
    with watch.lap():
        for start in range(0, len(data), 1 << 16):
            engine.receive_data(data[start : start + (1 << 16)])
    assert run.result().final_response == "Hello."
    return watch.seconds / count * 1e6


async def tool_round_trip(size):
    """From the runtime's `tool/call` event to its `tool/result`."""

    async def repeat(text: str) -> str:
        return text

    seen, laps = {}, []
    async with open_harness(tools=[repeat]) as harness:
        for _ in range(15):
            await harness.run(
                f"tool {size}", on_notification=lambda e: seen.update({e.type: time.perf_counter()})
            )
            laps.append(seen["tool/result"] - seen["tool/call"])
    return sorted(laps)[len(laps) // 2] * 1e3


async def cancel(sessions):
    """From the cancel until every scope has been left, each with its agent stopped."""

    async def hold(task_status):
        async with harness.session().stream("hold") as run:
            async for event in run:
                if isinstance(event, TextDelta):
                    task_status.started()

    laps = []
    async with open_harness() as harness:
        for _ in range(5):
            async with trio.open_nursery() as nursery:
                for _ in range(sessions):
                    await nursery.start(hold)
                start = time.perf_counter()
                nursery.cancel_scope.cancel()
            laps.append(time.perf_counter() - start)
    return sorted(laps)[2] * 1e3


async def stored_session(turns):
    resume, history = Stopwatch(), Stopwatch()
    async with open_harness() as harness:
        for _ in range(turns):
            await harness.run("Hi.", session_id="long")
    for _ in range(3):
        async with open_harness() as harness:
            with resume.lap():
                await harness.resume("long")
        async with open_harness() as harness:
            with history.lap():
                assert len(await harness.session("long").history()) > turns
    return {"resume": resume.seconds * 1e3, "history": history.seconds * 1e3}


def batch(tasks):
    Path("tasks.jsonl").write_text('{"prompt": "Hi."}\n' * tasks)
    command = [sys.executable, "-m", "dsh_trio", "batch", "tasks.jsonl", "-o", "results.jsonl"]
    with (watch := Stopwatch()).lap():
        subprocess.run(command, check=True, capture_output=True)
    return watch.seconds * 1e3


if __name__ == "__main__":
    measure.main(globals(), trio.run)
