"""What the asyncio and blocking APIs add to the Trio API's cost: `python -m benchmarks.loops`.

The APIs take turns in one process, on the real runtime. Each figure is the median of the rounds.
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import contextmanager

import trio

import dsh_trio

from .gateway import gateway_process
from .measure import REPLAY

ROUNDS, TURNS, DELTAS = 5, 100, 20_000
# Name, prompt, repeats, whether it is streamed, and how many units one run has.
ON_THE_RUNTIME = [
    ("turn", "Hi.", TURNS, False, 1),
    ("streamed turn", "Hi.", TURNS, True, 1),
    ("delta of a fast reply", f"words {DELTAS}", 2, True, DELTAS),
    ("delta that comes alone", "slow", 1, True, 21),
]
# A peer that answers at once shows the added delay, which the runtime's own noise would hide.
ON_A_REPLAY = [
    ("turn, with no runtime", "0", 10 * TURNS, False, 1),
    ("streamed turn, with no runtime", "0", 10 * TURNS, True, 1),
]


@contextmanager
def timed(figures, name, units):
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    figures.setdefault((name, "CPU"), []).append((time.process_time() - cpu) / units)
    figures.setdefault((name, "wall"), []).append((time.perf_counter() - wall) / units)


async def with_a_loop(api, options, works, figures):
    async with api.open_harness(**options) as harness:
        for name, prompt, repeats, is_streamed, units in works:
            session = harness.session()
            await session.run(prompt)
            for _ in range(repeats):
                with timed(figures, name, units):
                    if is_streamed:
                        async with session.stream(prompt) as run:
                            async for _ in run:
                                pass
                    else:
                        await session.run(prompt)


def blocking(options, works, figures):
    with dsh_trio.sync.open_harness(**options) as harness:
        for name, prompt, repeats, is_streamed, units in works:
            session = harness.session()
            session.run(prompt)
            for _ in range(repeats):
                with timed(figures, name, units):
                    if is_streamed:
                        with session.stream(prompt) as run:
                            for _ in run:
                                pass
                    else:
                        session.run(prompt)


APIS = {
    "trio": lambda *arguments: trio.run(with_a_loop, dsh_trio, *arguments),
    "asyncio": lambda *arguments: asyncio.run(with_a_loop(dsh_trio.asyncio, *arguments)),
    "sync": blocking,
}


def measure(url, rounds=ROUNDS):
    """Median seconds, by API and then by (work, clock)."""
    figures = {api: {} for api in APIS}
    for _ in range(rounds):
        for api, run in APIS.items():
            with tempfile.TemporaryDirectory() as folder:
                here = {"cwd": folder, "home": f"{folder}/home"}
                model = {"base_url": url, "api_key": "scripted", "builtin_tools": []}
                run(here | model, ON_THE_RUNTIME, figures[api])
                run(here | {"launch_args": REPLAY}, ON_A_REPLAY, figures[api])
    return {
        api: {key: statistics.median(laps) for key, laps in found.items()}
        for api, found in figures.items()
    }


if __name__ == "__main__":
    with gateway_process() as url:
        medians = measure(url)
    print("| Work | Clock | Trio, µs | asyncio adds | Blocking adds |\n|---|---|---|---|---|")
    for key, base in medians["trio"].items():
        if key == ("delta that comes alone", "wall"):  # That is the model's pace.
            continue
        added = (f"{(medians[api][key] - base) * 1e6:.1f}" for api in ("asyncio", "sync"))
        print(f"| {key[0]} | {key[1]} | {base * 1e6:.1f} | {' | '.join(added)} |")
