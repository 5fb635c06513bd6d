"""Small context windows, against a scripted server that enforces one as strictly as vLLM does."""

import json

import pytest

import dsh_trio
from dsh_trio.launch import Model
from dsh_trio.testing import Call, HttpError, RawStream, Reply
from tests.support import CLASSIC, CURRENT, PREVIOUS

DIALECTS = ["anthropic-messages", "openai-completions", "openai-responses"]
VLLM = "This model's maximum context length is {} tokens."
OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"


def output_limit(request):
    names = "max_tokens", "max_completion_tokens", "max_output_tokens"
    return next(request.body[name] for name in names if name in request.body)


def words(tokens, mark="word"):
    return f"{mark} " + "abc " * tokens


class Server:
    """Counts four bytes as a token. `answered` and `summarised` hold the requests that fitted."""

    def __init__(self, window, wording=VLLM, counts_output=True):
        self.window, self.wording, self.counts_output = window, wording, counts_output
        self.summary = "The summary."
        self.answered, self.summarised, self.refused = [], [], []

    def __call__(self, request):
        tokens = len(json.dumps(request.body, ensure_ascii=False, separators=",:").encode()) // 4
        if tokens + self.counts_output * output_limit(request) > self.window:
            self.refused.append(request)
            return HttpError(400, self.wording.format(self.window))
        if "compaction engine" in request.prompt:
            self.summarised.append(request)
            return self.summary
        self.answered.append(request)
        if request.prompt == "Fetch." and len(self.answered) == 1:
            return Reply(calls=[Call("fetch")], input_tokens=tokens)
        return Reply("Fine.", input_tokens=tokens)


@pytest.fixture
def start(options_for, gateway):
    def start(server, window=None, api="openai-completions", version=CURRENT, **options):
        gateway.script = server
        if api:
            models = [Model("small", context_window=window)]
            options["providers"] = {"local": gateway.provider(api, models)}
        return dsh_trio.open_harness(**options_for(version), **options)

    return start


async def converse(session, turns, tokens):
    for turn in range(turns):
        assert (await session.run(words(tokens, f"<{turn}>"))).final_response == "Fine."


@pytest.mark.parametrize(
    ("api", "window", "version", "profile"),
    [
        *((api, 4096, CURRENT, "sdk-minimal") for api in DIALECTS),
        ("openai-completions", 16384, CURRENT, "sdk"),
        ("openai-completions", 16384, PREVIOUS, "sdk"),
    ],
)
async def test_a_declared_window_is_never_exceeded(start, api, window, version, profile):
    server = Server(window)
    async with start(server, window, api, version, profile=profile) as harness:
        await converse(harness.session(), 12, window // 12)
    assert not server.refused
    assert 1 <= len(server.summarised) <= 4
    assert min(map(output_limit, server.answered)) >= window // 16
    assert "The summary." in "".join(server.answered[-1].user_texts)


@pytest.mark.parametrize("api", [None, "anthropic-messages"])
async def test_a_window_is_learnt_from_the_first_refusal(start, api):
    server = Server(16384)
    async with start(server, api=api) as harness:
        session = harness.session()
        await converse(session, 1, 10)
        assert not server.summarised
        await converse(session, 12, 1000)
    assert len(server.refused) == 1
    assert server.summarised


async def test_an_overflow_that_names_no_window_compacts_and_goes_on(start):
    server = Server(20_000, "the input length exceeds the context length", counts_output=False)
    async with start(server, api=None) as harness:
        session = harness.session()
        await converse(session, 5, 3000)
        assert (len(server.refused), len(server.summarised)) == (1, 1)

        with pytest.raises(dsh_trio.TurnError, match="exceeds the context length") as raised:
            await session.run(words(60_000))
        assert raised.value.code == OVERFLOW
        await converse(session, 1, 10)


async def test_an_overflow_inside_a_stream_compacts_too(start):
    server = Server(20_000, counts_output=False)
    error = {"error": {"message": "Context size has been exceeded."}}

    def script(request):
        answer = server(request)
        refused = isinstance(answer, HttpError)
        return RawStream([f"data: {json.dumps(error)}\n\n".encode()]) if refused else answer

    async with start(script) as harness:
        await converse(harness.session(), 5, 3000)
    assert (len(server.refused), len(server.summarised)) == (1, 1)


async def test_a_prompt_that_cannot_fit_is_not_sent_and_costs_no_history(start):
    server = Server(8192)
    async with start(server, 8192, profile="sdk-minimal") as harness:
        session = harness.session()
        await converse(session, 2, 500)
        with pytest.raises(dsh_trio.TurnError, match=r"8,192-token.*shorter prompt") as raised:
            await session.run("😀" * 20_001)
        assert raised.value.code == OVERFLOW
        assert (len(server.answered), len(server.summarised)) == (2, 0)

        await converse(session, 1, 10)
    assert words(500, "<1>") in server.answered[-1].user_texts


@pytest.mark.parametrize("version", [CURRENT, CLASSIC])
async def test_tools_that_fill_the_window_are_named_as_the_cause(start, version):
    server = Server(1024)
    async with start(server, 1024, version=version, system_prompt=words(800)) as harness:
        with pytest.raises(dsh_trio.TurnError, match=r"1,024-token.*fewer tools"):
            await harness.run("Hi.")
    assert not server.answered + server.refused


@pytest.mark.parametrize("profile", ["sdk", "sdk-minimal"])
async def test_a_tool_result_larger_than_the_window_does_not_end_the_run(start, profile):
    def fetch() -> str:
        """Fetch the page."""
        return words(11_000, "Start") + "End"

    server = Server(10_000)
    async with start(server, 10_000, profile=profile, tools=[fetch]) as harness:
        assert (await harness.run("Fetch.")).final_response == "Fine."
    assert not server.refused
    seen = json.dumps([request.body for request in server.summarised + server.answered])
    assert "Start abc" in seen and "abc End" in seen


async def test_a_history_of_several_windows_is_summarised_whole(start):
    async with start(Server(200_000), 200_000, profile="sdk-minimal") as harness:
        await converse(harness.session("long"), 12, 2000)
    server = Server(8192)
    async with start(server, 8192, profile="sdk-minimal") as harness:
        await converse(await harness.resume("long"), 1, 10)
    assert not server.refused
    seen = [text for each in server.summarised + server.answered for text in each.user_texts]
    assert all(words(2000, f"<{turn}>") in seen for turn in range(12))
    assert all("The summary." in each.user_texts[0] for each in server.summarised[1:])


async def test_text_that_is_denser_than_the_estimate_keeps_going(start):
    server = Server(8192)
    async with start(server, 8192, profile="sdk-minimal") as harness:
        session = harness.session()
        for _ in range(12):
            assert (await session.run("窗口" * 700)).final_response == "Fine."
    assert len(server.refused) <= 2


async def test_a_summary_that_hits_its_limit_is_kept_with_a_note(start):
    server = Server(4096)
    server.summary = Reply("It rambles", stop_reason="max_tokens")
    async with start(server, 4096, profile="sdk-minimal") as harness:
        await converse(harness.session(), 10, 400)
    checkpoint = "".join(server.answered[-1].user_texts)
    assert "It rambles" in checkpoint and "length limit" in checkpoint


async def test_a_failed_summary_is_named_and_loses_nothing(start):
    server = Server(4096)
    server.summary = HttpError(402, "No credit")
    async with start(server, 4096, profile="sdk-minimal") as harness:
        session = harness.session()
        with pytest.raises(dsh_trio.TurnError, match=r"Compacting.*No credit") as raised:
            await converse(session, 10, 400)
        assert raised.value.code == "QUOTA"
        server.summary = "The summary."
        await converse(session, 1, 10)
    assert words(400, "<0>") in server.summarised[-2].user_texts + server.summarised[-1].user_texts


async def test_a_patch_can_turn_compaction_off(start, tmp_path):
    patch = tmp_path / "patch.json"
    patch.write_text(json.dumps([{"id": "compaction-basic", "config": {"auto": False}}]))
    server = Server(4096)
    async with start(server, 4096, profile="sdk-minimal", patches=[patch]) as harness:
        with pytest.raises(dsh_trio.TurnError, match="4,096-token"):
            await converse(harness.session(), 5, 1000)
    assert not server.summarised + server.refused


async def test_dense_history_does_not_make_a_plain_prompt_too_long(start):
    server = Server(8192)
    async with start(server, 8192, builtin_tools=[]) as harness:
        session = harness.session()
        for _ in range(2):
            await session.run("\u6f22" * 3400)
        assert (await session.run(words(3000))).final_response == "Fine."
    assert server.summarised


async def test_the_thinking_budget_is_one_that_anthropic_accepts(options, gateway):
    gateway.script = lambda request: "Fine."
    model = Model("small", context_window=8192, reasoning=True)
    options["providers"] = {"local": gateway.provider("anthropic-messages", [model])}
    async with dsh_trio.open_harness(**options, profile="sdk-minimal") as harness:
        for tokens, effort, limit, budget in [
            (10, "low", None, 2048),
            (10, "minimal", 500, 1024),
            (5500, "high", None, 1024),
            (6700, "high", None, None),
        ]:
            await harness.session(reasoning_effort=effort, max_tokens=limit).run(words(tokens))
            body = gateway.requests[-1].body
            assert body["thinking"].get("budget_tokens") == budget
            assert body["thinking"]["type"] == ("enabled" if budget else "disabled")
            assert (budget or 0) < body["max_tokens"] < 8192 - tokens
