"""The healer's throughput and growth, in CPU time, and what a rule adds to a delta's latency.

Also what the guard costs a healthy reply.

Usage: python benchmarks/healer.py
"""

import statistics
import tempfile
import time
from base64 import b64encode
from collections.abc import Sequence
from typing import get_args

import trio

from dsh_trio import HealRule, TextDelta, open_harness
from dsh_trio.sansio import Healer, HealService
from dsh_trio.testing import Call, Dialect, Gateway, Reply, render

FRAMES = 100_000
READ_BYTES = 16 << 10
REPEATS = 5
DELTAS = 200
VERDICTS = 200


def cpu_seconds(reads: Sequence[bytes]) -> float:
    """The best of several runs over a stream, driven as the service drives it."""
    times = []
    for _ in range(REPEATS):
        healer = Healer("closed")
        start = time.process_time()
        for data in reads:
            healer.feed(data)
            _ = healer.stall_mark
        ending = healer.end("eof")
        times.append(time.process_time() - start)
        assert ending.healed, ending.reason
    return min(times)


def in_reads(body: bytes) -> list[bytes]:
    return [body[at : at + READ_BYTES] for at in range(0, len(body), READ_BYTES)]


def throughput() -> None:
    print(f"{'frames a second':20} {'16 KiB reads':>14} {'with CRLF':>12} {'one a read':>12}")
    for dialect in get_args(Dialect):
        frames = render(Reply([f" word{n % 100}" for n in range(FRAMES)], ending="closed"), dialect)
        body = b"".join(frames)
        forms = in_reads(body), in_reads(body.replace(b"\n", b"\r\n")), frames
        batched, crlf, single = (len(frames) / cpu_seconds(reads) for reads in forms)
        print(f"{dialect:20} {batched:14,.0f} {crlf:12,.0f} {single:12,.0f}")


def growth() -> None:
    print(f"\n{'ms per MB':20} {'small frames':>14} {'1 MB frames':>12} {'one call':>12}")
    for megabytes in (1, 10, 100):
        opening, delta, *closing = render(Reply("word", ending="closed"), "openai-completions")
        small = opening + delta * (megabytes * 10**6 // len(delta)) + b"".join(closing)
        large = render(Reply(["x" * 10**6] * megabytes, ending="closed"), "openai-completions")
        call = Reply(calls=[Call("write", {"text": "@"})], ending="open")
        *start, arguments = render(call, "anthropic-messages")
        head, tail = arguments.split(b"@")
        piece = arguments[: arguments.index(b'"partial_json":"')] + b'"partial_json":"'
        middle = (b'"}}\n\n' + piece + b"x" * 1000) * (megabytes * 1000)
        bodies = small, b"".join(large), b"".join([*start, head, middle, tail])
        costs = [cpu_seconds(in_reads(body)) * 1e9 / len(body) for body in bodies]
        print(f"{f'{megabytes} MB':20} {costs[0]:14.1f} {costs[1]:12.1f} {costs[2]:12.1f}")


def verdicts() -> None:
    """The whole body comes with the question, which is the worst case: a real one streams ahead."""
    sizes = (10, 100, 1000)
    print(f"\n{'ms for a verdict':20}", *(f"{f'{size} deltas':>12}" for size in sizes))
    service = HealService()
    for dialect in get_args(Dialect):
        costs = []
        for size in sizes:
            words = [f" word{n}" for n in range(size)]
            call = Call("read", {"file_path": "notes.txt"})
            body = b"".join(render(Reply(words, calls=[call]), dialect))
            made = {"id": "1", "name": call.name, "arguments": call.raw_arguments}
            tools = {f"tool{n}": True for n in range(25)}
            reply = {"finish": {"kind": "tool-calls"}, "text": "".join(words), "calls": [made]}
            params = {"stream": "1", "offset": 0, "data": b64encode(body).decode()}
            start = time.process_time()
            for _ in range(VERDICTS):
                answer = service.handle(
                    "trio/heal/judge", params | {"reply": reply | {"tools": tools}}
                )
                assert answer == {"finish": None}, answer
            costs.append((time.process_time() - start) * 1000 / VERDICTS)
        print(f"{dialect:20}", *(f"{cost:12.2f}" for cost in costs))


async def latency() -> None:
    """From the gateway's write to the TextDelta, through the real runtime. Arms alternate."""
    arms = {"no rule": [], "matched": [HealRule("*")]}
    samples: dict[str, list[float]] = {name: [] for name in arms}
    with (
        Gateway(lambda _: Reply(["word "] * DELTAS, interval=0.005)) as gateway,
        tempfile.TemporaryDirectory() as folder,
    ):
        async with open_harness(**gateway.options(), cwd=folder, home=f"{folder}/home") as harness:
            await harness.run("Warm up.")
            for name in [*arms] * REPEATS:
                harness.set_heal_rules(arms[name])
                async with harness.session().stream("Go.") as run:
                    seen = [time.monotonic() async for event in run if isinstance(event, TextDelta)]
                pairs = zip(gateway.requests[-1].sent_at, seen, strict=True)
                samples[name] += [(arrived - sent) * 1000 for sent, arrived in pairs]
    print(f"\n{'ms for a delta':20} {'median':>14} {'95th':>12}")
    for name, times in samples.items():
        slow = statistics.quantiles(times, n=20)[-1]
        print(f"{name:20} {statistics.median(times):14.2f} {slow:12.2f}")


if __name__ == "__main__":
    throughput()
    growth()
    verdicts()
    trio.run(latency)
