"""What is measured. A piece of work is a worker module, its function and that one's arguments."""

from dataclasses import dataclass

PROGRAMS = {
    "Trio": """
import trio, dsh_trio
async def main():
    async with dsh_trio.open_harness(%s) as harness:
        assert (await harness.run("Hi.")).final_response == "Hello."
trio.run(main)
""",
    "asyncio": """
import asyncio, dsh_trio.asyncio
async def main():
    async with dsh_trio.asyncio.open_harness(%s) as harness:
        assert (await harness.run("Hi.")).final_response == "Hello."
asyncio.run(main())
""",
    "blocking": """
import dsh_trio.sync
with dsh_trio.sync.open_harness(%s) as harness:
    assert harness.run("Hi.").final_response == "Hello."
""",
}
EARLY_PROGRAM = """
import dsh_trio
async def main(early):
    async with early.open_harness() as harness:
        assert (await harness.run("Hi.")).final_response == "Hello."
with dsh_trio.start_early(%s) as early:
    import trio
    trio.run(main, early)
"""
OFFICIAL_PROGRAM = """
from deepseek_harness import DeepSeekHarness
with DeepSeekHarness(profile=%r) as harness:
    assert harness.run("Hi.").final_response == "Hello."
"""


@dataclass(frozen=True)
class Row:
    """`works` has one for each column. Where a work gives several figures, `figure` picks one."""

    title: str
    unit: str
    works: tuple
    figure: str | None = None
    rounds: int = 3


@dataclass(frozen=True)
class Table:
    """With two columns, it also gives the first's figure as a multiple of the second's."""

    columns: tuple
    rows: list


def python(*arguments):
    return ("python", *arguments)


def both(title, unit, *work, official=None, **extra):
    return Row(title, unit, (("official", *(official or work)), ("ours", *work)), **extra)


def ours(title, unit, *work, **extra):
    return Row(title, unit, (("ours", *work),), **extra)


def whole_process(setting, profile, option, *flags):
    works = {api: python("-c", program % option) for api, program in PROGRAMS.items()}
    works["Trio with `start_early`"] = python("-c", EARLY_PROGRAM % option)
    works["`dsh-trio run`"] = python("-m", "dsh_trio", "run", *flags, "Hi.")
    theirs = python("-c", OFFICIAL_PROGRAM % profile)
    return [
        Row(f"Whole process, {setting}: {api}", "ms", (theirs, work), rounds=9)
        for api, work in works.items()
    ]


def warm_turns(where, one_shot):
    work = ("warm_turn", one_shot)
    title = f"A warm turn in {where} session"
    return [
        both(title, "ms", *work, rounds=9),
        both(f"{title}, no built-in tools", "ms", *work, (), official=work, rounds=9),
    ]


SIDE_BY_SIDE = [
    *whole_process("defaults", "sdk", ""),
    *whole_process("no built-in tools", "sdk-minimal", "builtin_tools=[]", "--tools", "none"),
    *warm_turns("one", False),
    *warm_turns("a new", True),
    both('Request for "hi", one Python tool', "bytes", "request_size", rounds=1),
    both("First text of a 2 s reply", "ms", "first_text"),
    both("A reply with no terminator", "ms", "third_party_turn", "unterminated", rounds=1),
    both("Client CPU per event", "µs", "event_cpu", 100_000, 0, False),
    both(
        "Client CPU per event, then reading `events`", "µs", "event_cpu", 100_000, 0, True, rounds=9
    ),
    both("Client CPU per event, 256 subscriptions", "µs", "event_cpu", 20_000, 256, False),
    both("Client CPU per event, 2,560 subscriptions", "µs", "event_cpu", 5_000, 2560, False),
    both("Memory kept per event", "bytes", "event_memory", 20_000, False, rounds=1),
    both("Memory kept per event, `events` read", "bytes", "event_memory", 20_000, True, rounds=1),
    *(
        both(title, "turns/s", "throughput", 128, 5, size, official=("throughput", 128, 5))
        for size, title in enumerate(["128 sessions at once", "128 sessions, our pool of 2"], 1)
    ),
    *(both(f"A {size} MB prompt", "ms", "large_prompt", size) for size in (5, 10)),
    both("A 50 MB prompt", "ms", "large_prompt", 50, rounds=1),
    *(both(f"A {size} MB reply", "ms", "large_reply", size, figure="time") for size in (5, 50)),
    both("A 50 MB reply, added client memory", "MB", "large_reply", 50, figure="memory"),
    *(
        Row(
            f"llama.cpp, first text, no built-in tools, against `{profile}`",
            "ms",
            (("llama", "official_first_text", profile), ("llama", "first_text")),
            rounds=rounds,
        )
        for profile, rounds in (("sdk", 1), ("sdk-minimal", 3))
    ),
]

WORKSPACES = [
    Row(title, "ms", tuple(("homes", "new_sessions", n) for n in (5000, 1)), figure=figure)
    for figure, title in {
        "first": "Workspaces: a runtime's first run",
        "new": "Workspaces: a run in a new one",
        "named": "Workspaces: the same under an id of your own",
    }.items()
]

BEST_OF = [
    Row(
        "llama.cpp, prompt computed for forks of 20 turns",
        "tokens",
        (("llama", "forks", 8), ("llama", "forks", 1)),
        rounds=1,
    )
]

FEATURES = [
    Row(
        f"Feature: {title.format(size * scale)}",
        "ms",
        tuple(("features", "measure_all", api) for api in PROGRAMS),
        figure=f"{name} {scale}",
        rounds=1,
    )
    for name, size, title in [
        ("options", 5, "a run with other options and {:,} other tools"),
        ("hooks", 3, "{:,} tool calls under both hooks and a budget"),
        ("guard", 1000, "a streamed reply of {:,} deltas, guarded"),
        ("output", 100, "`output=` of {:,} items"),
        ("subagents", 1, "tasks for subagents, {:,} at once"),
        ("fork", 10, "`fork()` of {:,} turns"),
        ("sessions", 500, "`sessions()` with {:,} titles"),
        ("delete", 500, "`delete()` among {:,} sessions"),
    ]
    for scale in (1, 10)
]

ON_OUR_OWN = [
    ours("A healthy reply on a third-party route", "ms", "third_party_turn", "Hi."),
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
    *(ours(f"`dsh-trio batch` of {n:,} tasks", "ms", "batch", n, rounds=1) for n in (100, 1000)),
    Row("`dsh-trio --help`", "ms", (python("-m", "dsh_trio", "--help"),)),
    *(
        Row(f"`{line}`", "ms", (python("-c", line),))
        for line in ("import dsh_trio.sansio", "from dsh_trio.sansio import Engine")
    ),
    Row("Python doing nothing", "ms", (python("-c", "pass"),)),
]

TABLES = [
    Table(("Official SDK", "dsh_trio"), SIDE_BY_SIDE),
    Table(("5,000 workspaces", "One"), WORKSPACES),
    Table(("8 attempts", "One"), BEST_OF),
    Table(tuple(PROGRAMS), FEATURES),
    Table(("dsh_trio",), ON_OUR_OWN),
]
