"""Spans nest across the threads of `dsh_trio.asyncio` and `dsh_trio.sync`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import dsh_trio.asyncio
import dsh_trio.sync
from dsh_trio.testing import Call, Reply
from tests.spans import CHAT, Spans


@pytest.fixture
def spans():
    return Spans()


@pytest.fixture
def traced(fake_runtime, fake_options, spans):
    def script(request):
        if request.tool_results or request.prompt == "inner":
            return "Done."
        return Reply(calls=[Call("ask"), Call("look")])

    def look() -> str:
        with spans.span("query"):
            return "row"

    fake_runtime.script = script
    return {**fake_options, "tracer_provider": spans.provider, "tools": [look]}


def trace_of(caller):
    run = f"{caller} > invoke_agent"
    ask, look = f"{run} > execute_tool ask", f"{run} > execute_tool look"
    inner = [f"{ask} > own", f"{ask} > own > invoke_agent", f"{ask} > own > invoke_agent > {CHAT}"]
    return [caller, run, *[f"{run} > {CHAT}"] * 2, ask, *inner, look, f"{look} > query"]


def test_asyncio(traced, spans):
    async def main():
        async def ask() -> str:
            with spans.span("own"):
                return (await harness.run("inner")).final_response

        async def run():
            with spans.span("run"):
                await harness.run("Go.", tools=[ask])

        async def stream():
            with spans.span("stream"):
                async with harness.stream("Go.", tools=[ask]) as events:
                    await events.wait()

        with spans.span("opener"):
            async with dsh_trio.asyncio.open_harness(**traced) as harness:
                await asyncio.gather(run(), stream())

    asyncio.run(main())
    assert spans.paths() == ["opener", *trace_of("opener > run"), *trace_of("opener > stream")]


def test_blocking(traced, spans):
    def ask() -> str:
        with spans.span("own"):
            return harness.run("inner").final_response

    def run():
        with spans.span("run"):
            harness.run("Go.", tools=[ask])

    def stream():
        with spans.span("stream"), harness.stream("Go.", tools=[ask]) as events:
            events.wait()

    with (
        spans.span("opener"),
        dsh_trio.sync.open_harness(**traced) as harness,
        ThreadPoolExecutor() as threads,
    ):
        for work in [threads.submit(run), threads.submit(stream)]:
            work.result()
    assert spans.paths() == ["opener", *trace_of("run"), *trace_of("stream")]
