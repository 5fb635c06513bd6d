"""The healer's throughput and growth, in CPU time, and what a rule adds to a delta's latency.

Usage: python benchmarks/healer.py
"""

import time
from collections.abc import Sequence
from typing import get_args

from dsh_trio.sansio._heal import Healer
from dsh_trio.testing import Call, Dialect, Reply, render

FRAMES = 100_000
READ_BYTES = 16 << 10
REPEATS = 5


def cpu_seconds(reads: Sequence[bytes]) -> float:
    """The best of several runs over a stream, driven as the service drives it."""
    times = []
    for _ in range(REPEATS):
        healer = Healer()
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


if __name__ == "__main__":
    throughput()
    growth()
