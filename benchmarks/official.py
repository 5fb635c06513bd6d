"""The work, done with the official SDK on its default settings."""

import json
import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deepseek_harness import DeepSeekHarness

from . import measure
from .measure import MB, REPLAY, TIMED_TURNS, WARM_UP_TURNS, Stopwatch


def first_text():
    with DeepSeekHarness() as harness:
        harness.run("Warm up.")
        sent = float(harness.run("slow").final_response.split()[0])
        return (time.monotonic() - sent) * 1e3


def third_party_turn(prompt):
    """Time until it gives up, for a reply with no terminator."""
    route = {"api": "anthropic-messages", "baseURL": os.environ["DEEPSEEK_BASE_URL"]}
    route |= {"apiKeyEnv": "DEEPSEEK_API_KEY", "models": [{"id": "scripted"}]}
    patch = Path("patch.json")
    patch.write_text(json.dumps([{"id": "llm-pi-ai", "config": {"providers": {"gw": route}}}]))
    watch = Stopwatch()
    with DeepSeekHarness(provider="gw", model="scripted", patches=(str(patch),)) as harness:
        session = harness.start_session()
        session.run("Warm up.")
        with watch.lap():
            assert session.run(prompt).finish_reason == "error"
    return watch.seconds * 1e3


def event_cpu(count, subscriptions, read):
    watch = Stopwatch(time.process_time)
    with DeepSeekHarness(_launch_args=REPLAY) as harness:
        for number in range(subscriptions):
            harness.client.subscribe_session_notifications(f"other-{number}")
        with watch.lap():
            result = harness.run(str(count))
    assert len(result.events) > count
    return watch.seconds / count * 1e6


def event_memory(count, read):
    with DeepSeekHarness(_launch_args=REPLAY) as harness:
        tracemalloc.start()
        result = harness.run(str(count))
        kept = measure.traced_bytes()
    assert len(result.events) > count
    return kept / count


def warm_turn(one_shot):
    watch = Stopwatch()
    with DeepSeekHarness() as harness:
        run = harness.run if one_shot else harness.start_session().run
        for _ in range(WARM_UP_TURNS):
            harness.run("Warm up.")
        for _ in range(TIMED_TURNS):
            with watch.lap():
                assert run("Hi.").final_response == "Hello."
    return watch.seconds * 1e3


def request_size():
    """It takes no Python tools."""
    with DeepSeekHarness() as harness:
        return int(harness.run("hi").final_response)


def throughput(sessions, turns):
    def converse(_):
        session = harness.start_session()
        for _ in range(turns):
            assert session.run("Hi.").final_response == "Hello."

    watch = Stopwatch()
    with DeepSeekHarness() as harness, ThreadPoolExecutor(sessions) as threads:
        list(threads.map(converse, range(4)))
        with watch.lap():
            list(threads.map(converse, range(sessions)))
    return sessions * turns / watch.seconds


def large_prompt(megabytes):
    watch, prompt = Stopwatch(), "x" * MB * megabytes
    with DeepSeekHarness() as harness:
        harness.run("Warm up.")
        with watch.lap():
            assert harness.run(prompt).final_response == "Hello."
    return watch.seconds * 1e3


def large_reply(megabytes):
    watch = Stopwatch()
    with DeepSeekHarness() as harness:
        harness.run("Warm up.")
        before = measure.peak_megabytes()
        with watch.lap():
            assert len(harness.run(f"megabytes {megabytes}").final_response) == megabytes * MB
    return {"time": watch.seconds * 1e3, "memory": measure.peak_megabytes() - before}


if __name__ == "__main__":
    measure.main(globals())
