"""The real runtime against a real model. The model is tiny, so what it says is not checked."""

import json
import urllib.request

import pytest
import trio

import dsh_trio
from dsh_trio.launch import Model, Provider
from tests.support import eventually
from tools.model_server import MODEL, WINDOW

pytestmark = pytest.mark.timeout(3600)  # The server gives way to all other work.

DIALECTS = ["anthropic-messages", "openai-completions", "openai-responses"]
LONG_ANSWER = "Write a very long story about a lighthouse keeper."


@pytest.fixture(params=["llama", "litellm"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start(llama, key, workspace, tmp_path):
    def start(url, api, model=None, **options):
        model = model or Model(MODEL, context_window=WINDOW)
        providers = {"local": Provider(api, url, None if url == llama else "PROXY_KEY", [model])}
        options = {"profile": "sdk-minimal", "max_tokens": 24, "env": {"PROXY_KEY": key}, **options}
        return dsh_trio.open_harness(
            providers=providers, cwd=workspace, home=tmp_path / "home", **options
        )

    return start


def slot_of(llama):
    with urllib.request.urlopen(f"{llama}/slots") as response:
        [slot] = json.load(response)
    return slot


async def cancel_at_first_text(session, prompt):
    with trio.CancelScope() as scope:
        async with session.stream(prompt) as run:
            async for event in run:
                if isinstance(event, dsh_trio.TextDelta):
                    scope.cancel()
                    await trio.lowlevel.checkpoint()
    assert scope.cancelled_caught


def log_entry(day):
    """About 130 tokens, so that sixty would overflow the window."""
    readings = (f"At {hour} o'clock the tide stood at {day + hour} feet." for hour in range(1, 8))
    return f"Log of day {day}. {' '.join(readings)} Say in one sentence what the tide did."


@pytest.mark.parametrize("api", DIALECTS)
async def test_a_turn_has_live_text_and_usage(start, url, api):
    async with start(url, api) as harness:
        async with harness.session().stream("What is the capital of France?") as run:
            deltas = [event.text async for event in run if isinstance(event, dsh_trio.TextDelta)]
        result = await run.wait()
    assert len(deltas) > 1
    assert "".join(deltas) == result.final_response
    assert result.usage.input_tokens > 0
    assert 1 < result.usage.output_tokens <= 24


@pytest.mark.parametrize("api", DIALECTS)
async def test_a_cancel_stops_the_server_and_the_session_goes_on(start, llama, url, api):
    # LiteLLM's responses endpoint lets its upstream go on after the client has hung up.
    passes_cancel_on = url == llama or api != "openai-responses"
    limit = 300 if passes_cancel_on else 24
    async with start(url, api, max_tokens=limit) as harness:
        session = harness.session()
        for prompt in LONG_ANSWER, "Start again.":
            await cancel_at_first_text(session, prompt)
            await eventually(lambda: not slot_of(llama)["is_processing"])
            if passes_cancel_on:
                assert 0 < slot_of(llama)["next_token"][0]["n_decoded"] < limit


@pytest.mark.parametrize("api", DIALECTS)
async def test_the_servers_refusal_is_understood_as_an_overflow(start, url, api):
    async with start(url, api, model=MODEL) as harness:
        with pytest.raises(dsh_trio.TurnError, match=r"8,?192") as raised:
            await harness.run("tide " * 10_000)
    assert raised.value.code == "CONTEXT_WINDOW_EXCEEDED"


async def test_a_model_that_the_gateway_lacks_is_named(start, litellm):
    async with start(litellm, "openai-completions", model="absent") as harness:
        with pytest.raises(dsh_trio.TurnError, match="absent") as raised:
            await harness.run("Hi.")
    assert raised.value.code == "NOT_FOUND"


async def test_sixty_turns_compact_and_keep_answering(start, llama):
    compactions = 0
    model = Model(MODEL, context_window=WINDOW, max_tokens=256)  # This limits the summary.
    async with start(llama, "openai-completions", model, max_tokens=12) as harness:
        session = harness.session()
        for day in range(60):
            result = await session.run(log_entry(day))
            assert len(result.final_response.split()) > 1, day
            compactions += sum(event.type == "compaction/summary" for event in result.events)
    assert compactions >= 1
