"""The sans-IO core with no event loop: live text, a cancel and a healed reply. Needs no key."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import PIPE, Popen
from typing import IO, TypeVar

from dsh_trio import HealRule, TextDelta, TurnError
from dsh_trio.launch import Launch, prepare
from dsh_trio.sansio import Engine, HealService, Pending, Run, RunSpec
from dsh_trio.testing import Gateway, Reply

T = TypeVar("T")


class Driver:
    """The agent makes progress only while one of these methods is pumping."""

    def __init__(self, engine: Engine, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self.engine = engine
        self._stdin = stdin
        self._stdout = stdout

    def wait(self, pending: Pending[T]) -> T:
        while not pending.done:
            self._pump()
        return pending.result()

    def live_text(self, run: Run) -> Iterator[str]:
        while (event := run.feed.take()) or not run.feed.closed:
            if event is None:
                self._pump()
            elif isinstance(event, TextDelta):
                yield event.text

    def _pump(self) -> None:
        # A blocking write cannot deadlock: the runtime reads on while its output is unread.
        self._stdin.write(self.engine.data_to_send())
        self._stdin.flush()
        if data := os.read(self._stdout.fileno(), 1 << 16):
            self.engine.receive_data(data)
        else:
            self.engine.receive_eof()


@contextmanager
def open_driver(launch: Launch, rules: list[HealRule]) -> Iterator[Driver]:
    with Popen(launch.argv, env=launch.env, cwd=launch.cwd, stdin=PIPE, stdout=PIPE) as process:
        assert process.stdin and process.stdout
        engine = Engine(heal=HealService(rules), redact=launch.redact)
        driver = Driver(engine, process.stdin, process.stdout)
        try:
            driver.wait(engine.start(launch.initialize, bridge=launch.bridge))
            yield driver
            driver.wait(engine.shutdown())
        finally:
            process.communicate()  # Ends its input, and drains its output until it exits.


def main(launch: Launch) -> None:
    with open_driver(launch, [HealRule("*")]) as driver:
        run = driver.engine.run(RunSpec("example", "Tell a long story.", watch="root-deltas"))
        for text in driver.live_text(run):
            print("live:", text)
            run.cancel()
        try:
            driver.wait(run)
        except TurnError as error:
            print("stopped:", error.code)

        result = driver.wait(driver.engine.run(RunSpec("example", "A short one, then.")))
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
        main(launch)
