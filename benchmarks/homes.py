"""Work in a home that has seen many workspaces."""

import os
import tempfile
from pathlib import Path

import trio

from dsh_trio import open_harness, open_pool

from . import measure
from .measure import TIMED_TURNS, WARM_UP_TURNS, Stopwatch


async def home_with(count):
    """A home in which real runs have left a session in each of `count` workspaces."""
    home = Path(os.environ["BENCHMARK_SHARED"], f"home-{count}")
    numbers = iter(range(count))

    async def work():
        for number in numbers:
            await pool.run(f"Task {number}.", cwd=tempfile.mkdtemp())

    if not home.exists():
        async with open_pool(home=home, builtin_tools=[]) as pool, trio.open_nursery() as nursery:
            for _ in range(16):
                nursery.start_soon(work)
        os.sync()  # Or the next saves would wait behind these.
    return home


async def new_sessions(workspaces):
    watches = {name: Stopwatch() for name in ("first", "new", "named")}
    # Its own runs would soon crowd a small home that was shared between rounds.
    home = await home_with(workspaces) if workspaces > 1 else None
    async with open_harness(home=home):
        pass  # Makes the profile, as a used home has it.
    async with open_harness(home=home) as harness:
        with watches["first"].lap():
            await harness.run("Hi.")
        for _ in range(WARM_UP_TURNS):
            await harness.run("Hi.")
        for name in ("new", "named"):
            for _ in range(TIMED_TURNS // 2):
                cwd, id = tempfile.mkdtemp(), os.urandom(8).hex() if name == "named" else None
                with watches[name].lap():
                    await harness.run("Hi.", cwd=cwd, session_id=id)
    return {name: watch.seconds * 1e3 for name, watch in watches.items()}


if __name__ == "__main__":
    measure.main(globals(), trio.run)
