"""Each feature at its usual size and at ten times that. One text serves all three APIs."""

import asyncio
import inspect
from contextlib import AsyncExitStack
from functools import partial

import trio

import dsh_trio
import dsh_trio.asyncio
import dsh_trio.sync

from . import measure
from .homes import home_with
from .measure import WARM_UP_TURNS, Stopwatch

LAPS = 5


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def enter(stack, block):
    if isinstance(block, dsh_trio.sync.Opening | dsh_trio.sync.RunBlock):
        return stack.enter_context(block)
    return await stack.enter_async_context(block)


def repeater(name):
    def repeat(text: str) -> str:
        """Say it again."""
        return text

    repeat.__name__ = name
    return repeat


async def options(harness, scale, lap):
    session = harness.session()
    for number in range(LAPS):
        tools = [repeater(f"tool_{number}_{index}") for index in range(5 * scale)]
        mode = "read-only" if number % 2 else "workspace-write"
        with lap():
            more = {"system_prompt": f"You are number {number}.", "permission_mode": mode}
            await done(session.run("Hi.", tools=tools, **more))


async def hooks(harness, scale, lap):
    agent = {
        "tools": [repeater("repeat")],
        "before_tool": lambda name, arguments: True,
        "after_tool": lambda name, arguments, result: result,
        "budget": dsh_trio.Budget(steps=10),
    }
    for _ in range(LAPS):
        with lap():
            await done(harness.run(f"calls repeat text {3 * scale}", **agent))


async def guard(harness, scale, lap):
    for _ in range(LAPS):
        with lap():
            async with AsyncExitStack() as stack:
                run = await enter(stack, harness.stream(f"words {1000 * scale}"))
                is_blocking = isinstance(run, dsh_trio.sync.RunStream)
                events = list(run) if is_blocking else [event async for event in run]
        assert len(events) > 1000 * scale


async def output(harness, scale, lap):
    for _ in range(LAPS):
        with lap():
            result = await done(harness.run(str(100 * scale), output=list[int]))
        assert len(result.output) == 100 * scale


async def subagents(harness, scale, lap):
    helpers = {"helper": dsh_trio.Subagent("Helps.")}
    for _ in range(LAPS):
        with lap():
            await done(harness.run(f"calls helper prompt {scale}", subagents=helpers))


async def fork(harness, scale, lap):
    session = harness.session()
    for _ in range(10 * scale):
        await done(session.run("Hi."))
    for _ in range(LAPS):
        with lap():
            await done(session.fork())


async def sessions(harness, scale, lap):
    for _ in range(LAPS):
        with lap():
            found = await done(harness.sessions())
    assert sum(bool(each.title) for each in found) >= 500 * scale


async def delete(harness, scale, lap):
    for _ in range(LAPS):
        session = harness.session()
        await done(session.run("Hi."))
        with lap():
            await done(session.delete())


async def _measure(api, homes):
    figures = {}

    async def time(feature, scale):
        await feature(harness, scale, (watch := Stopwatch()).lap)
        figures[f"{feature.__name__} {scale}"] = watch.seconds * 1e3

    async with AsyncExitStack() as stack:
        harness = await enter(stack, api.open_harness())
        for _ in range(WARM_UP_TURNS):
            await done(harness.run("Hi."))
        for feature in (options, hooks, guard, output, subagents, fork):
            for scale in homes:
                await time(feature, scale)
    for scale, home in homes.items():
        async with AsyncExitStack() as stack:
            harness = await enter(stack, api.open_harness(home=home))
            await time(sessions, scale)
            await time(delete, scale)
    return figures


def measure_all(api):
    homes = {scale: trio.run(home_with, 500 * scale) for scale in (1, 10)}
    work = partial(_measure, homes=homes)
    if api == "Trio":
        return trio.run(work, dsh_trio)
    if api == "asyncio":
        return asyncio.run(work(dsh_trio.asyncio))
    try:
        work(dsh_trio.sync).send(None)  # With the blocking API it never suspends.
    except StopIteration as end:
        return end.value


if __name__ == "__main__":
    measure.main(globals())
