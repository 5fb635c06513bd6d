"""The three APIs behind one async face, so that a scenario is written once."""

import asyncio
import functools
import time
from typing import NamedTuple

import trio

import dsh_trio

# The blocking methods whose Trio counterparts are not async.
IMMEDIATE = {"session", "stream", "cancel", "set_heal_rules", "subscribe", "subscribe_session_tree"}


def drive(coroutine):
    """Run a coroutine that only ever blocks."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited for an event loop")


def as_async(value):
    return Blocking(value) if type(value).__module__ == "dsh_trio.sync" else value


class Blocking:
    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        value = getattr(self.real, "close" if name == "aclose" else name)
        if not callable(value):
            return as_async(value)

        def call(*args, **kwargs):
            return as_async(value(*args, **kwargs))

        async def call_async(*args, **kwargs):
            return call(*args, **kwargs)

        return call if name in IMMEDIATE else call_async

    async def __aenter__(self):
        return as_async(self.real.__enter__())

    async def __aexit__(self, *exc_info):
        return self.real.__exit__(*exc_info)

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (event := next(self.real, None)) is None:
            raise StopAsyncIteration
        return event


def blocking_tool(function):
    @functools.wraps(function)
    def tool(*args, **kwargs):
        return drive(function(*args, **kwargs))

    return tool


async def blocking_sleep(seconds):
    time.sleep(seconds)  # noqa: ASYNC251, RUF100


class Api(NamedTuple):
    module: object
    run: object
    sleep: object
    tool: object = lambda function: function
    """Turns an async function into the kind of tool that can use this API."""

    def open_harness(self, **options):
        return as_async(self.module.open_harness(**options))

    def open_pool(self, size, **options):
        return as_async(self.module.open_pool(size, **options))

    async def eventually(self, condition):
        while not condition():
            await self.sleep(0.01)


APIS = {
    "trio": Api(dsh_trio, trio.run, trio.sleep),
    "asyncio": Api(dsh_trio.asyncio, lambda main: asyncio.run(main()), asyncio.sleep),
    "sync": Api(dsh_trio.sync, lambda main: drive(main()), blocking_sleep, blocking_tool),
}
