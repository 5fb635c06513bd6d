"""Bad options are refused before any runtime starts."""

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
        ({"tools": print}, TypeError, "list of functions"),
        ({"heal": "missing.yml"}, ValueError, "missing.yml"),
        ({"heal": [{"provider": "gw"}]}, TypeError, "must be a HealRule"),
        ({"max_tokens": -1}, ValueError, "max_tokens"),
        ({"cwd": "nowhere"}, ValueError, "nowhere"),
        ({"permission_mode": "read-only"}, ValueError, "permission_mode cannot apply"),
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
