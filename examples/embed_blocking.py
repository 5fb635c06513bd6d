"""A complete driver with no event loop: tools, deadlines and restarts. It needs no key."""

import os
import select
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired

from dsh_trio import HealRule, TextDelta, sansio
from dsh_trio.launch import Launch, prepare
from dsh_trio.testing import Call, Gateway, Reply, Script


class Driver:
    """The agent makes progress only during `until`, which also makes its calls into Python."""

    def __init__(self, engine: sansio.Engine, launch: Launch) -> None:
        self.engine, self.launch = engine, launch
        self.process: Popen[bytes] | None = None
        self.readers: dict[int, Callable[[bytes], None]] = {}

    def until(self, condition: Callable[[], object]) -> None:
        while True:
            self.engine.handle_time(time.monotonic())
            if events := self.engine.events_received():
                for event in events:
                    self.act(event)
                continue
            if (data := self.engine.data_to_send()) and self.process and self.process.stdin:
                with suppress(BrokenPipeError):  # The runtime reads on while its output is unread.
                    self.process.stdin.write(data)
                    self.process.stdin.flush()
            if condition():
                return
            deadline = self.engine.next_deadline()
            patience = None if deadline is None else max(0, deadline - time.monotonic())
            for pipe in select.select(list(self.readers), [], [], patience)[0][:1]:
                if data := os.read(pipe, 1 << 16):
                    self.readers[pipe](data)
                else:
                    self.stop(patience=1)

    def act(self, event: object) -> None:
        engine, launch = self.engine, self.launch
        match event:
            case sansio.StartRuntime():
                process = self.process = Popen(
                    launch.argv,
                    env=launch.env,
                    cwd=launch.cwd,
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                )
                assert process.stdout and process.stderr
                self.readers[process.stderr.fileno()] = engine.receive_stderr
                self.readers[process.stdout.fileno()] = engine.receive_data
                engine.connect(launch)
            case sansio.StopRuntime(patience):
                self.stop(patience)
            case sansio.CallStarted(job):
                try:
                    job.finish(job.bind()())
                except Exception as error:
                    job.fail(error)

    def stop(self, patience: float) -> None:
        assert self.process
        # Each `communicate` gives it that long to exit, and reads what it still has to say.
        for seconds, insist in (patience, self.process.terminate), (2, self.process.kill):
            with suppress(TimeoutExpired):
                self.process.communicate(timeout=seconds)
            insist()
        stdout, stderr = self.process.communicate()
        self.engine.receive_stderr(stderr)
        self.engine.receive_data(stdout)
        self.engine.receive_eof(self.process.returncode)
        self.process, self.readers = None, {}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def main(launch: Launch) -> None:
    engine = sansio.Engine(tools=[add], heal=[HealRule("*")])
    driver = Driver(engine, launch)
    story = engine.run(sansio.RunSpec("example", "Tell a long story.", watch="root-deltas"))
    driver.until(lambda: any(type(event) is TextDelta for event in iter(story.feed.take, None)))
    story.cancel()
    driver.until(lambda: story.done)
    print("stopped:", story.error)

    assert driver.process
    driver.process.kill()  # The engine asks for a new runtime, and resumes the session there.
    run = engine.run(sansio.RunSpec("example", "What is 2 + 3?"))
    driver.until(lambda: run.done)
    print("answer:", run.result().final_response, "healed:", run.result().heals[0].evidence)
    closed = engine.close()
    driver.until(lambda: closed.done)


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
        main(launch)
