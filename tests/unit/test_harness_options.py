"""Bad options are refused before any runtime starts."""

import asyncio
import math

import pytest

from dsh_trio import open_harness, open_pool
from dsh_trio.testing import FakeRuntime


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"request_timout": 1}, TypeError, "did you mean 'request_timeout'"),
        ({"request_timeout": math.nan}, ValueError, "request_timeout must be more than 0"),
        ({"shutdown_grace": "5"}, TypeError, "shutdown_grace must be a number"),
        ({"approve": True}, TypeError, "approve must be a function"),
        ({"approve": lambda name, arguments: True}, TypeError, "name, arguments, reason"),
        ({"heal": True}, TypeError, "heal takes rules"),
        ({"timeout": 3}, TypeError, "move_on_after"),
        ({"tools": print}, TypeError, "list of functions"),
        ({"heal": "missing.yml"}, ValueError, "missing.yml"),
        ({"heal": [{"provider": "gw"}]}, TypeError, "must be a HealRule"),
        ({"max_tokens": -1}, ValueError, "max_tokens"),
        ({"cwd": "nowhere"}, ValueError, "nowhere"),
        ({"telemetry": True}, ValueError, "telemetry cannot apply"),
    ],
)
async def test_bad_options(options, error, message):
    with FakeRuntime([]) as fake, pytest.raises(error, match=message):
        async with open_harness(**fake.options(), **options, lazy=True):
            pass


@pytest.mark.parametrize(("size", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
async def test_bad_pool_size(size, error):
    with pytest.raises(error, match="size"):
        async with open_pool(size):
            pass


def test_under_asyncio_the_error_says_so():
    with pytest.raises(RuntimeError, match="needs Trio"):
        asyncio.run(open_harness().__aenter__())
