"""Run the official SDK and dsh_trio in turn, and print medians, spread and ratios.

Usage: python -m benchmarks [--rounds N] [WORD ...]   (only the rows that hold a WORD)
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .gateway import gateway_process

OFFICIAL_PROGRAM = """
from deepseek_harness import DeepSeekHarness
with DeepSeekHarness() as harness:
    assert harness.run("Hi.").final_response == "Hello."
"""
OUR_PROGRAM = """
import trio, dsh_trio
async def main():
    async with dsh_trio.open_harness() as harness:
        assert (await harness.run("Hi.")).final_response == "Hello."
trio.run(main)
"""


@dataclass(frozen=True)
class Row:
    """`work` is a worker's function with its arguments, or "python" with a command line."""

    title: str
    unit: str
    work: tuple
    official: tuple | bool = True
    figure: str | None = None
    rounds: int | None = None


def whole(title, *arguments, official=False):
    return Row(title, "ms", ("python", *arguments), official and ("python", "-c", OFFICIAL_PROGRAM))


def ours(title, unit, *work, **extra):
    return Row(title, unit, work, official=False, **extra)


ROWS = [
    whole("Whole process: start, one turn, close", "-c", OUR_PROGRAM, official=True),
    whole("Whole process: `dsh-trio run`", "-m", "dsh_trio", "run", "Hi.", official=True),
    Row("First text of a 2 s reply", "ms", ("first_text",)),
    Row("A reply with no terminator", "ms", ("third_party_turn", "unterminated"), rounds=3),
    ours("A healthy reply on that route, with no rule", "ms", "third_party_turn", "Hi.", rounds=3),
    Row("Client CPU per event", "µs", ("event_cpu", 100_000, 0, False)),
    Row("Client CPU per event, then reading `events`", "µs", ("event_cpu", 100_000, 0, True)),
    Row("Client CPU per event, 256 subscriptions", "µs", ("event_cpu", 20_000, 256, False)),
    Row("Client CPU per event, 2,560 subscriptions", "µs", ("event_cpu", 5_000, 2560, False)),
    Row("Memory kept per event", "bytes", ("event_memory", 20_000, False), rounds=1),
    Row(
        "Memory kept per event, after reading `events`",
        "bytes",
        ("event_memory", 20_000, True),
        rounds=1,
    ),
    Row("A warm turn in one session", "ms", ("warm_turn", False)),
    Row("A warm turn in a new session", "ms", ("warm_turn", True)),
    Row("128 sessions at once, one runtime", "turns/s", ("throughput", 128, 5, 1)),
    Row("128 sessions at once, our pool of 2", "turns/s", ("throughput", 128, 5, 2)),
    *(Row(f"A {size} MB prompt", "ms", ("large_prompt", size), rounds=3) for size in (5, 10, 50)),
    *(Row(f"A {size} MB reply", "ms", ("large_reply", size), figure="time") for size in (5, 50)),
    Row("A 50 MB reply, added client memory", "MB", ("large_reply", 50), figure="memory"),
    *(ours(f"`stream()` CPU per delta, of {n:,}", "µs", "stream_cpu", n) for n in (5_000, 50_000)),
    *(ours(f"Bare core CPU per event, of {n:,}", "µs", "core_cpu", n) for n in (30_000, 300_000)),
    *(
        ours(f"Python tool round trip, {n:,} bytes", "ms", "tool_round_trip", n)
        for n in (10, 10**5, 10**6)
    ),
    *(ours(f"Cancel, {n} streaming at once", "ms", "cancel", n) for n in (1, 10)),
    *(
        ours(f"`{figure}()` of {n:,} turns", "ms", "stored_session", n, figure=figure, rounds=1)
        for figure in ("resume", "history")
        for n in (100, 1000)
    ),
    *(ours(f"`dsh-trio batch` of {n:,} tasks", "ms", "batch", n, rounds=3) for n in (100, 1000)),
    whole("`dsh-trio --help`", "-m", "dsh_trio", "--help"),
    whole("`import dsh_trio.sansio`", "-c", "import dsh_trio.sansio"),
    whole("`from dsh_trio.sansio import Engine`", "-c", "from dsh_trio.sansio import Engine"),
    whole("Python doing nothing", "-c", "pass"),
]


@cache
def sample(side, work, round, url):
    """One figure. Rows that read different figures of the same work share it."""
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith("DSH_")}
        env |= {
            "DEEPSEEK_BASE_URL": url,
            "DEEPSEEK_API_KEY": "scripted",
            "DSH_HOME": f"{folder}/home",
        }
        # Keeps the official side's telemetry on this machine, without changing its rows.
        env |= {"DSH_TELEMETRY_OTLP_URL": url, "PYTHONPATH": str(Path(__file__).parents[1])}
        # The runtime does not exit before it has swept what earlier ones left in the temp folder.
        env["TMPDIR"] = folder
        workspace = Path(folder, "workspace")
        workspace.mkdir()

        def python(*arguments):
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *arguments],
                cwd=workspace,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            return (time.perf_counter() - start) * 1e3, done.stdout

        name, *arguments = work
        if name == "python":
            python(*arguments)  # Warms the home and the caches.
            return python(*arguments)[0]
        if name == "batch":
            (workspace / "tasks.jsonl").write_text('{"prompt": "Hi."}\n' * arguments[0])
            return python("-m", "dsh_trio", "batch", "tasks.jsonl", "-o", "results.jsonl")[0]
        return json.loads(python("-m", f"benchmarks.{side}", name, json.dumps(arguments))[1])


def summary(figures, unit):
    def show(figure):
        return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"

    spread = f" ({show(min(figures))} to {show(max(figures))})" if len(figures) > 1 else ""
    return f"{show(statistics.median(figures))} {unit}{spread}"


def report(row, rounds, url):
    sides = {"ours": row.work}
    if row.official:
        sides["official"] = row.work if row.official is True else row.official
    figures = {side: [] for side in sides}
    for round in range(min(rounds, row.rounds or rounds)):
        for side in sorted(sides, reverse=round % 2 == 1):
            figure = sample(side, sides[side], round, url)
            figures[side].append(figure[row.figure] if row.figure else figure)
    official = ratio = ""
    if row.official:
        times = statistics.median(figures["official"]) / statistics.median(figures["ours"])
        official = summary(figures["official"], row.unit)
        ratio = f"{1 / times if row.unit.endswith('/s') else times:,.2f}x"
    print(
        f"| {row.title} | {official} | {summary(figures['ours'], row.unit)} | {ratio} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Work | Official SDK | dsh_trio | Ratio |\n|---|---|---|---|")
    with gateway_process() as url:
        for row in ROWS:
            if not args.words or any(word in row.title for word in args.words):
                report(row, args.rounds, url)


main()
