"""The scripted model, in a process of its own. The prompt's first word picks the reply."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from dsh_trio.testing import Call, Gateway, Reply

MB = 1_000_000


def script(request):
    verb, _, argument = request.prompt[:80].partition(" ")
    match verb:
        case "slow":
            # The monotonic clock is shared between processes.
            return Reply([f"{time.monotonic()} ", *["word "] * 20], interval=0.1)
        case "unterminated":
            return Reply("Hello.", ending="stop-reason")
        case "megabytes":
            return Reply(["x" * MB] * int(argument))
        case "words":
            return Reply(["word "] * int(argument))
        case "hold":
            return Reply(["Once", " upon"], hold=threading.Event())
        case "tool" if not request.tool_results:
            return Call("repeat", {"text": "x" * int(argument)})
        case "calls" if not request.tool_results:
            name, parameter, count = argument.split()
            return Reply(calls=[Call(name, {parameter: f"Hi {n}."}) for n in range(int(count))])
        case "When":  # The instruction that `output=` adds to the prompt.
            return Call("submit_output", {"output": list(range(int(request.user_texts[0])))})
        case "hi":
            return request.headers["content-length"]
        case "echo":
            return argument
    return "Hello."


@contextmanager
def gateway_process():
    argv = [sys.executable, "-m", "benchmarks.gateway"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        yield child.stdout.readline().strip()


if __name__ == "__main__":
    with Gateway(script, record=False) as gateway:
        print(gateway.url, flush=True)
        sys.stdin.read()
