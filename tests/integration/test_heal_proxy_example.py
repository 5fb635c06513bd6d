import http.client
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from dsh_trio.testing import Gateway, HttpError, RawStream, render
from tests.heal_cases import MESSAGES, TEXT

EXAMPLE = Path(__file__).parents[2] / "examples" / "heal_proxy.py"


@pytest.fixture(scope="module")
def post():
    with Gateway() as gateway:
        command = [sys.executable, EXAMPLE, gateway.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:

            def post(answer):
                gateway.script = [answer]
                connection = http.client.HTTPConnection(address)
                connection.request("POST", "/v1/messages", b"{}")
                return connection.getresponse()

            try:
                address = urlsplit(proxy.stdout.readline().strip()).netloc
                yield post
            finally:
                proxy.terminate()


def frames(ending):
    return render(replace(TEXT, ending=ending), MESSAGES)


@pytest.mark.parametrize("close", ["eof", "reset", "keep-alive"])
def test_the_proxy_completes_a_stream(post, close):
    body = post(RawStream(frames("stop-reason"), close)).read()
    assert body.replace(b": keep-alive\n\n", b"") == b"".join(frames("complete"))


def test_the_proxy_passes_failures_on(post):
    assert post(RawStream(frames("junk"))).read() == b"".join(frames("junk"))
    with pytest.raises(http.client.IncompleteRead):
        post(RawStream(frames("closed"), "reset")).read()
    response = post(HttpError(429, "Slow down"))
    assert (response.status, b"Slow down" in response.read()) == (429, True)
