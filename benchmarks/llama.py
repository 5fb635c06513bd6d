"""Work on a real model server. Each sample starts its own, so that the cache is cold."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import trio
from deepseek_harness import DeepSeekHarness

from dsh_trio import TextDelta, open_harness
from tools import model_server

from . import measure
from .measure import Stopwatch, add

# The model's own template has no place for tools.
TEMPLATE = Path(__file__).with_name("tools.jinja")
# The official SDK shows no text before the reply has ended, so the reply is kept short.
ROUTE = {"model": model_server.MODEL, "max_tokens": 2}


@contextmanager
def server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = ["--port", str(port), "--chat-template-file", TEMPLATE, "--metrics", "-t", "2"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(model_server.command(*flags), **quiet) as process:
        try:
            while computed_tokens(url) is None:
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.05)
            yield url
        finally:
            process.kill()


def computed_tokens(url):
    with suppress(OSError), urlopen(f"{url}/metrics") as response:
        return float(re.search(rb"(?m)^llamacpp:prompt_tokens_total (\S+)", response.read())[1])


def official_first_text(profile):
    watch = Stopwatch()
    with (
        server() as url,
        DeepSeekHarness(base_url=url, profile=profile, **ROUTE) as harness,
        watch.lap(),
    ):
        assert harness.run("hi").final_response
    return watch.seconds * 1e3


async def first_text():
    with server() as url:
        async with open_harness(base_url=url, builtin_tools=[], tools=[add], **ROUTE) as harness:
            start = time.perf_counter()
            async with harness.stream("hi") as run:
                async for event in run:
                    if isinstance(event, TextDelta):
                        return (time.perf_counter() - start) * 1e3
    raise AssertionError("no text came")


async def forks(count):
    """The history comes from the scripted model, so the real one has seen none of it."""
    async with open_harness(builtin_tools=[], **ROUTE | {"max_tokens": None}) as harness:
        for turn in range(20):
            await harness.run(
                f"Note {turn}: the parcel left the depot at dawn.", session_id="notes"
            )

    async def attempt(number):
        fork = await harness.session("notes").fork()
        await fork.run(f"Attempt {number}: when did it leave?")

    with server() as url:
        async with (
            open_harness(base_url=url, builtin_tools=[], **ROUTE) as harness,
            trio.open_nursery() as nursery,
        ):
            for number in range(count):
                nursery.start_soon(attempt, number)
        return computed_tokens(url)


if __name__ == "__main__":
    measure.main(globals(), trio.run)
