"""The sans-IO core under asyncio: live text, a cancel and a healed reply. Needs no key."""

import asyncio
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import PIPE
from typing import TypeVar

from dsh_trio import HealRule, TextDelta, TurnError
from dsh_trio.launch import Launch, prepare
from dsh_trio.sansio import Engine, HealService, Pending, Run, RunSpec
from dsh_trio.testing import Gateway, Reply

T = TypeVar("T")


async def wait(pending: Pending[T]) -> T:
    settled = asyncio.Event()
    pending.add_done_callback(settled.set)
    await settled.wait()
    return pending.result()


async def live_text(run: Run) -> AsyncIterator[str]:
    ready = asyncio.Event()
    run.feed.on_ready = ready.set
    while (event := run.feed.take()) or not run.feed.closed:
        if event is None:
            ready.clear()
            await ready.wait()
        elif isinstance(event, TextDelta):
            yield event.text


@asynccontextmanager
async def open_engine(launch: Launch, rules: list[HealRule]) -> AsyncIterator[Engine]:
    process = await asyncio.create_subprocess_exec(
        *launch.argv, env=launch.env, cwd=launch.cwd, stdin=PIPE, stdout=PIPE
    )
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout
    engine = Engine(heal=HealService(rules), redact=launch.redact)
    engine.dispatcher.connection.on_output = lambda: stdin.write(engine.data_to_send())

    async def read() -> None:
        while data := await stdout.read(1 << 16):
            engine.receive_data(data)
        engine.receive_eof()

    reader = asyncio.create_task(read())
    try:
        await asyncio.wait_for(wait(engine.start(launch.initialize, bridge=launch.bridge)), 60)
        yield engine
        await asyncio.wait_for(wait(engine.shutdown()), 10)
    finally:
        stdin.close()  # The runtime stops its work and exits when its input ends.
        await process.wait()
        await reader


async def main(launch: Launch) -> None:
    async with open_engine(launch, [HealRule("*")]) as engine:
        run = engine.run(RunSpec("example", "Tell a long story.", watch="root-deltas"))
        async for text in live_text(run):
            print("live:", text)
            run.cancel()
        try:
            await wait(run)
        except TurnError as error:
            print("stopped:", error.code)

        result = await wait(engine.run(RunSpec("example", "A short one, then.")))
        print("answer:", result.final_response)
        print("healed:", result.heals[0].evidence)


if __name__ == "__main__":
    endless = Reply(["Once upon a time", "..."], hold=threading.Event())
    unterminated = Reply("The end.", ending="stop-reason")
    with (
        Gateway([endless, unterminated]) as gateway,
        tempfile.TemporaryDirectory() as folder,
        prepare(**gateway.options(), cwd=folder, home=f"{folder}/home") as launch,
    ):
        asyncio.run(main(launch))
