"""What is particular to the asyncio and blocking APIs, on the fake runtime."""

import asyncio
import contextvars
import gc
import inspect
import itertools
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import dsh_trio
from dsh_trio import TextDelta, sync
from dsh_trio import asyncio as aio
from dsh_trio._trio.client import InitializeOptions
from dsh_trio.testing import Call, Reply
from tests.apis import APIS
from tests.support import echo, soon

NEVER = Reply(["never", " finished"], interval=1000)


def script(request):
    verb, _, name = request.prompt.partition(" ")
    if verb == "call" and not request.tool_results:
        return Call(name)
    return NEVER if verb == "hang" else echo(request)


@pytest.fixture
def options(fake_runtime, fake_options):
    fake_runtime.script = script
    return fake_options


@pytest.fixture
def harness(options):
    with sync.open_harness(**options) as harness:
        yield harness


def parameters(member):
    if not inspect.isfunction(member):
        return "a value"
    found = {p.name: (p.kind, p.default) for p in inspect.signature(member).parameters.values()}
    if member.__name__ == "initialize":
        keywords = InitializeOptions.__optional_keys__ if "options" in found else found.keys()
        return keywords - {"self"}
    return {name: it for name, it in found.items() if name != "timeout"}


@pytest.mark.parametrize("name", sync.__all__)
def test_the_three_apis_do_not_drift_apart(name):
    def members(module):
        owner = getattr(module, name)
        if inspect.isfunction(owner):
            return {name: owner}
        names = {*dir(owner), *owner.__annotations__}
        return {n: getattr(owner, n, None) for n in names if not n.startswith("_")}

    trios, asyncios, blocking = members(dsh_trio), members(aio), members(sync)
    if name in ("Harness", "Pool"):  # Under Trio, only a block can own one.
        del asyncios["aclose"], blocking["close"]
    if name == "Session":
        blocking["aclose"] = blocking.pop("close")
    assert aio.__all__ == sync.__all__
    assert trios.keys() == asyncios.keys() == blocking.keys()
    for key, member in trios.items():
        assert parameters(member) == parameters(asyncios[key]) == parameters(blocking[key]), key
        waits = inspect.iscoroutinefunction(member)
        assert inspect.iscoroutinefunction(asyncios[key]) == waits
        assert not waits or "timeout" in inspect.signature(blocking[key]).parameters


async def misuses(thing):
    """The message for each protocol that `thing` refuses."""

    async def use(form):
        match form:
            case "with":
                with thing:
                    pass
            case "async with":
                async with thing:
                    pass
            case "await":
                await thing
            case "for":
                iter(thing)
            case "async for":
                aiter(thing)
            case "attribute":
                thing.run("Hi.")

    async def message(form):
        with pytest.raises((TypeError, AttributeError)) as caught:
            await use(form)
        return str(caught.value)

    return message


@pytest.mark.parametrize("name", APIS)
def test_a_wrong_form_is_told_the_right_one(name, options):
    api = APIS[name]
    right, wrong = ("", "async ") if name == "sync" else ("async ", "")

    async def main():
        async with api.open_harness(**options) as harness, harness.stream("Hi.") as run:
            harness, run = (getattr(it, "real", it) for it in (harness, run))
            for block, advice in (
                (api.module.open_harness(), f"{api.module.__name__}.open_harness(...) as"),
                (api.module.open_pool(), f"{api.module.__name__}.open_pool(...) as"),
                (harness.stream("Hi."), "session.stream(...) as run:"),
            ):
                message = await misuses(block)
                for form in f"{wrong}with", "await", "for", "async for", "attribute":
                    assert f"write `{right}with {advice}" in await message(form)
            message = await misuses(harness.session())
            assert f"write `{right}with harness.session()" in await message(f"{wrong}with")
            assert f"`{right}for`" in await (await misuses(run))(f"{wrong}for")

    api.run(main)


@pytest.mark.parametrize(("loop", "api"), list(itertools.permutations(APIS, 2)))
def test_the_wrong_api_for_the_loop_names_the_right_one(loop, api, options, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)

    async def main():
        with pytest.raises(RuntimeError, match=rf"{APIS[loop].module.__name__}\.open_harness\(\)"):
            async with APIS[api].open_harness(**options) as harness:
                await harness.run("Hi.")

    APIS[loop].run(main)


def test_a_timeout_stops_the_agent(harness, fake_runtime):
    session = harness.session()
    for keywords in {}, {"on_notification": repr}:
        with pytest.raises(TimeoutError, match=r"0\.02 seconds"):
            session.run("hang", timeout=0.02, **keywords)
        assert fake_runtime.busy_sessions == []
    with pytest.raises(TimeoutError), session.stream("hang", timeout=0.02) as run:
        list(run)
    with session.stream("hang") as run:
        with pytest.raises(TimeoutError):
            run.wait(timeout=0)
        with pytest.raises(TimeoutError), session.stream("queued", timeout=0.02):
            pass
        assert fake_runtime.busy_sessions == [session.id]
    assert session.run("next", timeout=math.inf).final_response == "re: next"
    with harness.client.subscribe("idle", timeout=0.01) as events, pytest.raises(TimeoutError):
        next(events)


@pytest.mark.parametrize("timeout", [-1, math.nan, "5", True])
def test_a_bad_timeout(harness, timeout):
    for call in harness.run, harness.stream, harness.client.subscribe:
        with pytest.raises((TypeError, ValueError), match="timeout must be"):
            call("x", timeout=timeout)


def test_many_threads_share_a_harness_and_their_tools_nest(harness):
    everyone = threading.Barrier(48)  # More than Trio lends threads by default.

    def nest() -> str:
        everyone.wait()
        return harness.run("call leaf", tools=[leaf]).final_response

    def leaf() -> str:
        return "leaf"

    def ask(number):
        callers = set()
        note = lambda event: callers.add(threading.get_ident())  # noqa: E731
        result = harness.run(f"call nest{number}", tools=[tool(number)], on_notification=note)
        assert callers == {threading.get_ident()}
        return result.final_response

    def tool(number):
        return dsh_trio.Tool(nest, name=f"nest{number}")

    with ThreadPoolExecutor(48) as threads:
        assert list(threads.map(ask, range(48))) == [f"re: call nest{n}" for n in range(48)]


def test_async_tools_of_blocking_code_share_one_loop(harness):
    loops = set()

    async def note() -> str:
        loops.add(asyncio.get_running_loop())
        with pytest.raises(RuntimeError, match="make it a plain function"):
            harness.run("Hi.")
        with pytest.raises(RuntimeError, match="cannot close its harness"):
            harness.close()
        return (await asyncio.to_thread(harness.run, "Hi.")).final_response

    for _ in range(2):
        harness.run("call note", tools=[note])
    assert len(loops) == 1
    with pytest.raises(TypeError, match="must not be async"):
        harness.run("Hi.", on_notification=note_event)


async def note_event(event):
    pass


def test_an_async_tool_has_the_callers_loop_and_variables(options):
    user = contextvars.ContextVar("user")

    async def ask(harness, name):
        questions, answer = asyncio.Queue(), asyncio.get_running_loop().create_future()

        async def consult() -> str:
            await questions.put(user.get())
            return await answer

        user.set(name)
        async with harness.stream("call consult", tools=[consult]) as run:
            answer.set_result(f"for {await questions.get()}")
            return [e.text async for e in run if type(e) is dsh_trio.ToolResult]

    async def main():
        async with aio.open_harness(**options) as harness:
            elsewhere = asyncio.to_thread(asyncio.run, ask(harness, "cy"))
            results = await asyncio.gather(ask(harness, "ada"), ask(harness, "bo"), elsewhere)
        assert results == [["for ada"], ["for bo"], ["for cy"]]

    asyncio.run(main())


def test_each_kind_of_asyncio_cancel_stops_the_agent(options, fake_runtime):
    async def main():
        started, cleaned = asyncio.Event(), []

        async def work() -> str:
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                cleaned.append(True)

        async def when_started(action):
            await started.wait()
            started.clear()
            action()

        async with aio.open_harness(**options, tools=[work]) as harness:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    alarm = asyncio.create_task(when_started(lambda: timeout.reschedule(0)))
                    await harness.run("call work")
            assert (cleaned, fake_runtime.busy_sessions, alarm.done()) == ([True], [], True)
            with pytest.raises(ExceptionGroup) as caught:
                async with asyncio.TaskGroup() as group:
                    group.create_task(harness.run("call work"))
                    group.create_task(when_started(lambda: 1 / 0))
            assert [type(error) for error in caught.value.exceptions] == [ZeroDivisionError]
            assert (cleaned, fake_runtime.busy_sessions) == ([True] * 2, [])

            task = asyncio.create_task(harness.run("call work"))
            await started.wait()
            while task.cancel():  # noqa: ASYNC110 (anyio cancels at each turn of the loop)
                await asyncio.sleep(0)
            assert (cleaned, fake_runtime.busy_sessions, task.cancelled()) == ([True] * 3, [], True)

    asyncio.run(main())


def test_a_tool_that_fails_or_is_cancelled_by_others_fails_its_run(options):
    async def main():
        async def vanish() -> str:
            raise asyncio.CancelledError

        async def spoil() -> str:
            try:
                task.cancel()
                await asyncio.Event().wait()
            finally:
                raise KeyError("in the clean-up")

        async with aio.open_harness(**options, tools=[vanish, spoil]) as harness:
            with pytest.raises(RuntimeError, match="was cancelled, and its run was not"):
                await harness.run("call vanish")
            with pytest.raises(KeyError, match="clean-up"):
                await (task := asyncio.create_task(harness.run("call spoil")))

    asyncio.run(main())


def test_a_cancelled_read_loses_no_event(options, fake_runtime):
    words = [f"{n} " for n in range(100)]
    fake_runtime.script = [Reply(words, interval=0.0005)]

    async def main():
        events = []
        async with aio.open_harness(**options) as harness, harness.stream("Count.") as run:
            for turn in itertools.count():
                try:
                    async with asyncio.timeout(turn % 5 * 0.0003 if turn % 50 else None):
                        events.append(await anext(run))
                except TimeoutError:
                    pass
                except StopAsyncIteration:
                    break
        assert [event.text for event in events if type(event) is TextDelta] == words

    asyncio.run(main())


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_reader_that_is_many_batches_behind_gets_every_event(harness, fake_runtime, has_ended):
    words = [f"{n} " for n in range(2000)]
    fake_runtime.script = [Reply(words) if has_ended else Reply(words, interval=0.0001)]
    with harness.stream("Count.") as run:
        if has_ended:
            run.wait()
        assert [event.text for event in run if type(event) is TextDelta] == words
        assert list(run) == []


def test_a_finished_runs_events_outlast_its_harness(harness, fake_runtime):
    fake_runtime.script = [Reply(["w "] * 600)]
    with harness.stream("Count.") as run:
        run.wait()
    harness.close()
    assert sum(type(event) is TextDelta for event in run) == 600


def test_a_cancelled_tool_is_freed_from_reading_another_run(harness):
    reading, freed = threading.Event(), threading.Event()

    def follow() -> None:
        reading.set()
        with pytest.raises(dsh_trio.HarnessError, match="cancelled"):
            list(other)
        freed.set()

    with harness.stream("hang") as other:
        with harness.stream("call follow", tools=[follow]):
            assert reading.wait(20)
        assert freed.wait(20)


def test_ctrl_c_in_each_function_of_a_blocking_call(harness, fake_runtime):
    """Python acts on a signal when a function starts or a built-in one returns."""
    session = harness.session()
    gc.collect()  # Python drops an interrupt that strikes an earlier harness's finalizer.

    def read():
        with session.stream("Hi.") as run:
            next(run)

    for work in read, lambda: session.run("Hi."):
        for target in itertools.count():
            moments = itertools.count()

            def strike(frame, event, argument):
                is_ours = frame.f_globals["__name__"].startswith(
                    ("dsh_trio.sync", "dsh_trio._portal")
                )
                if is_ours and event in ("call", "c_return") and next(moments) == target:  # noqa: B023
                    raise KeyboardInterrupt

            sys.setprofile(strike)
            try:
                work()
            except KeyboardInterrupt:
                pass
            else:
                assert next(moments) <= target, "Ctrl-C was swallowed"
                break
            finally:
                sys.setprofile(None)
            assert session.run("next", timeout=20).final_response == "re: next"
        assert target > 15


def test_closing_ends_the_calls_of_other_threads(harness, fake_runtime):
    with ThreadPoolExecutor(1) as thread, harness.stream("hang") as run:
        other = thread.submit(harness.run, "hang")
        soon(lambda: len(fake_runtime.busy_sessions) == 2)
        harness.close()
        for wait in other.result, run.wait:
            with pytest.raises(dsh_trio.TransportClosedError):
                wait()


def test_dropping_the_last_handle_closes_the_harness(options):
    before = set(threading.enumerate())
    session = sync.open_harness(**options).open().session()
    [thread] = [t for t in set(threading.enumerate()) - before if t.name == "dsh_trio"]
    gc.collect()
    assert session.run("Hi.").final_response == "re: Hi."
    del session
    gc.collect()
    thread.join()


async def test_blocking_calls_work_from_a_thread_of_trio(options):
    with sync.open_harness(**options) as harness:
        assert (await trio.to_thread.run_sync(harness.run, "Hi.")).final_response == "re: Hi."
