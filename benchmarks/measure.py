"""What both sides' workers share. Each measurement runs in a fresh process and home."""

import gc
import inspect
import json
import resource
import sys
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

MB = 1_000_000
REPLAY = (sys.executable, str(Path(__file__).with_name("replay.py")))
WARM_UP_TURNS = 20
TIMED_TURNS = 40


class Stopwatch:
    def __init__(self, clock=time.perf_counter):
        self.laps = []
        self._clock = clock

    @contextmanager
    def lap(self):
        start = self._clock()
        yield
        self.laps.append(self._clock() - start)

    @property
    def seconds(self):
        """The median lap."""
        return sorted(self.laps)[len(self.laps) // 2]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def traced_bytes():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB


def main(namespace, run_async=None):
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    work = namespace[name]
    figure = run_async(work, *arguments) if inspect.iscoroutinefunction(work) else work(*arguments)
    print(json.dumps(figure))
