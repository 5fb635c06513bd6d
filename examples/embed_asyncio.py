"""A complete driver on asyncio: tools, deadlines and restarts. It needs no key."""

import asyncio
import tempfile
import threading
from collections.abc import Callable
from typing import cast

from dsh_trio import HealRule, TextDelta, sansio
from dsh_trio.launch import Launch, prepare
from dsh_trio.testing import Call, Gateway, Reply, Script


class Driver(asyncio.SubprocessProtocol):
    def __init__(self, engine: sansio.Engine, launch: Launch) -> None:
        self.engine, self.launch, self.loop = engine, launch, asyncio.get_running_loop()
        self.process: asyncio.SubprocessTransport | None = None
        self.tasks: dict[object, asyncio.Task[None]] = {}
        self.news = asyncio.Event()
        self.alarm = self.loop.call_soon(self.flush)

    async def until(self, condition: Callable[[], object]) -> None:
        self.flush()
        while not condition():
            self.news.clear()
            await self.news.wait()

    def flush(self) -> None:
        """Follows every call into the engine."""
        self.engine.handle_time(self.loop.time())
        for event in self.engine.events_received():
            match event:
                case sansio.Ready():
                    self.news.set()
                case sansio.StartRuntime():
                    self.tasks["start"] = self.loop.create_task(self.start())
                case sansio.StopRuntime(patience) if self.process:
                    self.stdin.close()
                    self.loop.call_later(patience, self.process.close)
                case sansio.CallStarted(job):
                    self.tasks[job] = self.loop.create_task(self.call(job))
                case sansio.CallDropped(job) if job in self.tasks:
                    self.tasks.pop(job).cancel()
        if (data := self.engine.data_to_send()) and self.process:
            self.stdin.write(data)
        self.alarm.cancel()
        if (deadline := self.engine.next_deadline()) is not None:
            self.alarm = self.loop.call_at(deadline, self.flush)

    async def start(self) -> None:
        launch = self.launch
        try:
            await self.loop.subprocess_exec(
                lambda: self, *launch.argv, env=launch.env, cwd=launch.cwd
            )
        except OSError as error:
            self.engine.start_failed(error)
            self.flush()

    async def call(self, job: sansio.Job) -> None:
        try:
            job.finish(await asyncio.to_thread(job.bind()))
        except Exception as error:
            job.fail(error)
        del self.tasks[job]
        self.flush()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.process = cast(asyncio.SubprocessTransport, transport)
        self.stdin = cast(asyncio.WriteTransport, self.process.get_pipe_transport(0))
        self.engine.connect(self.launch)
        self.flush()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self.engine.receive_data if fd == 1 else self.engine.receive_stderr)(data)
        self.flush()

    def connection_lost(self, error: Exception | None) -> None:
        assert self.process
        self.process.close()
        self.engine.receive_eof(self.process.get_returncode())
        self.process = None
        self.flush()


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def main(launch: Launch) -> None:
    engine = sansio.Engine(tools=[add], heal=[HealRule("*")])
    driver = Driver(engine, launch)
    story = engine.run(sansio.RunSpec("example", "Tell a long story.", watch="root-deltas"))
    await driver.until(lambda: any(type(e) is TextDelta for e in iter(story.feed.take, None)))
    story.cancel()
    await driver.until(lambda: story.done)
    print("stopped:", story.error)

    assert driver.process
    driver.process.kill()  # The engine asks for a new runtime, and resumes the session there.
    run = engine.run(sansio.RunSpec("example", "What is 2 + 3?"))
    await driver.until(lambda: run.done)
    print("answer:", run.result().final_response, "healed:", run.result().heals[0].evidence)
    closed = engine.close()
    await driver.until(lambda: closed.done)


if __name__ == "__main__":
    script: Script = [
        Reply(["Once upon a time", "..."], hold=threading.Event()),
        Call("add", {"a": 2, "b": 3}),
        Reply("It is 5.", ending="stop-reason"),
    ]
    with (
        Gateway(script) as gateway,
        tempfile.TemporaryDirectory() as folder,
        prepare(**gateway.options(), cwd=folder, home=f"{folder}/home") as launch,
    ):
        asyncio.run(main(launch))
