"""Which failures become a task's result."""

import math

import pytest
import trio

from dsh_trio import open_pool
from dsh_trio._cli._blame import Blame, Stopped
from dsh_trio._cli._outcome import Outcome
from dsh_trio.testing import Call, HttpError
from tests.support import held


def failure(code, status="failed", retried=None):
    outcome = Outcome()
    outcome.retried = {"s": retried} if retried else {}
    outcome.status, outcome.code = status, code
    return outcome


@pytest.fixture
async def blame(fake_options):
    async with open_pool(1, **fake_options) as pool:
        yield Blame(pool)


@pytest.mark.parametrize(
    "outcome, if_check_passes, if_check_fails",
    [
        (failure("CONTEXT_WINDOW_EXCEEDED"), "result", "stop"),
        (failure("BUDGET"), "result", "result"),
        (failure("INVALID_REQUEST"), "result", "stop"),
        (failure("A_NEW_CODE"), "result", "stop"),
        (failure("TIMEOUT", "timeout"), "result", "stop"),
        (failure("TIMEOUT"), "to do", "stop"),
        (failure("RATE_LIMIT"), "to do", "stop"),
        (failure("STREAM_CLOSED"), "to do", "stop"),
        (failure("GATEWAY_ERROR"), "to do", "stop"),
        (failure("TIMEOUT", "timeout", retried="RATE_LIMIT"), "to do", "stop"),
        (failure("RUNTIME_LOST"), "to do", "stop"),
        (failure("NOT_SAVED"), "stop", "stop"),
        (failure("QUOTA"), "stop", "stop"),
    ],
)
async def test_verdicts(blame, fake_runtime, outcome, if_check_passes, if_check_fails):
    for reply, expected in (("OK", if_check_passes), (HttpError(400), if_check_fails)):
        fake_runtime.script = [reply]
        try:
            verdict = "result" if await blame.is_result(outcome, math.inf) else "to do"
        except Stopped:
            verdict = "stop"
        assert verdict == expected


async def test_a_model_that_never_answers_stops_the_batch(blame, fake_runtime, autojump_clock):
    fake_runtime.script = [held()]
    with pytest.raises(Stopped, match="TIMEOUT"):
        await blame.is_result(failure("TIMEOUT", "timeout"), 5)


async def test_a_check_ends_at_the_models_first_call(fake_options, fake_runtime):
    def work():
        """Work for ever."""

    fake_runtime.script = lambda request: Call("work", {})
    async with open_pool(1, **fake_options, tools=[work]) as pool:
        assert await Blame(pool).is_result(failure("INVALID_REQUEST"), math.inf)


async def test_tasks_that_fail_together_share_checks(blame, fake_runtime):
    asked = []
    fake_runtime.script = lambda request: asked.append(request) or "OK"
    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(blame.is_result, failure("RATE_LIMIT"), math.inf)
    assert 1 <= len(asked) <= 2


async def test_a_check_leaves_no_session(fake_options, fake_runtime):
    fake_runtime.script = ["OK"]
    async with open_pool(1, **fake_options) as pool:
        assert await Blame(pool).is_result(failure("INVALID_REQUEST"), math.inf)
        assert (len(fake_runtime.requests), await pool.sessions()) == (1, [])
