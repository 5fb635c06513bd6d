"""Many runs, with random cancels and runtime kills. Fails on a wrong answer.

Usage: python -m benchmarks.soak [RUNS] [KILL_ONE_IN]
"""

import gc
import os
import random
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import trio

import dsh_trio

from .gateway import gateway_process

WORKERS = 16
CHECKS = 10


def footprint(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    return f"{pages * os.sysconf('SC_PAGESIZE') / 1e6:6.1f} MB, {descriptors:3} descriptors"


async def one_run(harness, number, dice, kill_one_in):
    if kill_one_in and dice.randrange(kill_one_in) == 0 and harness.pid:
        os.kill(harness.pid, signal.SIGKILL)
    # A third of the runs share a few sessions, so that they queue, and resume after a kill.
    session_id = f"shared-{number // 100}-{number % 4}" if dice.random() < 1 / 3 else None
    cancels = kill_one_in and dice.random() < 0.2
    prompt = "hold" if cancels and dice.random() < 0.5 else f"echo {number}"
    try:
        with trio.move_on_after(dice.uniform(0, 0.4) if cancels else 120):
            answer = (await harness.run(prompt, session_id=session_id)).final_response
            assert answer == str(number), f"run {number} got {answer!r}"
            return "right"
        assert cancels, f"run {number} hung"
        return "cancelled"
    except dsh_trio.TransportClosedError:
        assert kill_one_in
        return "runtime killed"


async def soak(runs, kill_one_in, options):
    dice, outcomes, pids = random.Random(0), Counter(), set()

    async def work(numbers):
        for number in numbers:
            outcome = await one_run(harness, number, dice, kill_one_in)
            outcomes[outcome] += 1
            pids.add(harness.pid)

    async with dsh_trio.open_harness(**options) as harness:
        for start in range(0, runs, step := runs // CHECKS):
            numbers = iter(range(start, start + step))
            async with trio.open_nursery() as nursery:
                for _ in range(WORKERS):
                    nursery.start_soon(work, numbers)
            for group in range(start // 100, (start + step) // 100 + 1):
                for member in range(4):
                    await harness.session(f"shared-{group}-{member}").aclose()
            await harness.run("Make sure that a runtime is up.")
            gc.collect()
            print(
                f"{start + step:6} runs | us {footprint('self')} | runtime {footprint(harness.pid)}"
            )
    print(dict(outcomes), f"on {len(pids - {None})} runtimes")


def main(runs=10_000, kill_one_in=250):
    with gateway_process() as url, tempfile.TemporaryDirectory() as folder:
        options = {"base_url": url, "api_key": "scripted", "cwd": folder, "home": f"{folder}/home"}
        trio.run(soak, runs, kill_one_in, options)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
