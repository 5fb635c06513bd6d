"""A request that fails names its cause and its address, and is retried only if that can help."""

import contextlib
import json
import socket
import ssl

import pytest
import trio

import dsh_trio
from dsh_trio.launch import Provider
from tests.support import CLASSIC, CURRENT, PREVIOUS

ROUTES = [None, "anthropic-messages", "openai-completions", "openai-responses"]
# No test may ask a real resolver.
NO_SUCH_HOST = """
import dns from 'node:dns'
export function apply() {
  dns.lookup = (host, _options, callback) => process.nextTick(callback, Object.assign(
    new Error(`getaddrinfo ENOTFOUND ${host}`), { code: 'ENOTFOUND' }))
}
"""


class Server:
    """Answers each connection with `reply`, whatever it was asked."""

    def __init__(self, reply=b""):
        self.reply = reply
        self.connections = 0

    async def start(self, nursery, tls=None):
        self.tls = tls
        self.scope = trio.CancelScope()
        [self.listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(self._serve)
        return f"127.0.0.1:{self.listener.socket.getsockname()[1]}"

    async def _serve(self):
        with self.scope:
            await trio.serve_listeners(self._answer, [self.listener])

    async def _answer(self, stream):
        self.connections += 1
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True)
        with contextlib.suppress(trio.BrokenResourceError):
            await stream.receive_some()
            await stream.send_all(self.reply)
            async for _ in stream:
                pass


def http(status, body="", header="x: y"):
    head = f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\nconnection: close\r\n{header}"
    return f"{head}\r\n\r\n{body}".encode()


@pytest.fixture
def start(options_for):
    def start(url, api=None, version=CURRENT, **options):
        route = {"base_url": url}
        if api:
            provider = Provider(api=api, base_url=url, api_key_env="DEEPSEEK_API_KEY", models=["m"])
            route = {"providers": {"gw": provider}}
        return dsh_trio.open_harness(**options_for(version) | route | options)

    return start


def retries(result):
    return sum(event.type == "llm/retry" for event in result.events)


async def fails_at_once(harness, code, *words):
    with pytest.raises(dsh_trio.TurnError) as raised:
        await harness.run("Go.")
    assert raised.value.code == code, raised.value
    assert all(each in str(raised.value) for each in words), raised.value
    assert retries(raised.value.result) == 0
    return str(raised.value)


@pytest.mark.parametrize(
    ("api", "version"), [("openai-responses", CURRENT), (None, PREVIOUS), (None, CLASSIC)]
)
async def test_a_refused_port(start, api, version):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        async with start(url, api, version) as harness:
            await fails_at_once(harness, "CONNECTION_REFUSED", url, "refused")


async def test_an_unknown_host(start, tmp_path):
    plugin, patch = tmp_path / "dns.mjs", tmp_path / "patch.json"
    plugin.write_text(NO_SUCH_HOST)
    patch.write_text(json.dumps([{"insert": [{"id": "dns", "name": str(plugin)}]}]))
    async with start("http://gateway.invalid", "openai-completions", patches=[patch]) as harness:
        await fails_at_once(harness, "UNKNOWN_HOST", "http://gateway.invalid/", "unknown")


@pytest.fixture
async def context(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    await trio.run_process(
        [*make.split(), "-keyout", key, "-out", certificate], capture_stderr=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


async def test_plain_http_to_a_tls_port(start, nursery, context):
    url = f"http://{await Server(http(400)).start(nursery, context)}"
    routes = {api: Provider(api, url, models=["m"]) for api in ROUTES[1:]}
    async with start(url, providers=routes, provider="deepseek-official") as harness:
        for provider in "deepseek-official", *routes:
            session = harness.session(provider=provider, model="m")
            await fails_at_once(session, "BAD_ADDRESS", url, "Try https://")


async def test_a_gateway_that_hangs_up_while_it_starts_is_retried(start, gateway):
    def hang_up_once(*_):
        gateway._server._handle = gateway._handle
        raise ConnectionAbortedError

    gateway._server._handle = hang_up_once
    gateway.script = ["Up."]
    async with start(gateway.url) as harness:
        result = await harness.run("Go.")
    assert (result.final_response, retries(result)) == ("Up.", 1)


async def test_an_untrusted_certificate_and_a_server_without_tls(start, nursery, context):
    server = Server(http(400))
    url = f"https://{await server.start(nursery, context)}"
    async with start(url, "anthropic-messages") as harness:
        await fails_at_once(harness, "BAD_CERTIFICATE", url, "not trusted", "SSL_CERT_FILE")
        server.tls = None
        await fails_at_once(harness, "BAD_ADDRESS", url, "http://")


@pytest.mark.parametrize("api", ROUTES)
async def test_answers_that_no_retry_can_change(start, nursery, options, api):
    server = Server(b"SSH-2.0-OpenSSH\r\n")
    url = f"http://{await server.start(nursery)}"
    async with start(url, api) as harness:
        await fails_at_once(harness, "BAD_ADDRESS", url, "does not speak HTTP")
        server.reply = http(404, "<html><title>No such page</title></html>")
        await fails_at_once(harness, "NOT_FOUND", url, "404", "No such page")
        server.reply = http(402, '{"detail": "Top up"}')
        await fails_at_once(harness, "QUOTA", url, "Top up")
        server.reply = http(400, "x" * 200_000)
        assert len(await fails_at_once(harness, "INVALID_REQUEST", url)) < 2000
        server.reply = http(401, f"Bad key {options['api_key']}")
        assert options["api_key"] not in await fails_at_once(harness, "AUTH", url, "Bad key")


async def test_a_route_that_has_answered_is_retried_and_keeps_its_code(start, nursery, tmp_path):
    server = Server(http(400))
    url = f"http://{await server.start(nursery)}"
    quick = {"mode": "normal", "maxRetries": 2, "backoff": {"initialDelayMs": 1, "maxDelayMs": 1}}
    patch = tmp_path / "patch.json"
    patch.write_text(
        json.dumps([{"id": "llm-deepseek", "config": {"baseURL": url, "retryPolicy": quick}}])
    )
    async with start(url, patches=[patch]) as harness:
        await fails_at_once(harness, "INVALID_REQUEST")
        server.scope.cancel()
        await server.listener.aclose()
        with pytest.raises(dsh_trio.TurnError, match=url) as raised:
            await harness.run("Go.")
    assert (raised.value.code, retries(raised.value.result)) == ("CONNECTION_REFUSED", 2)


async def test_a_third_party_route_is_told_of_retry_after(start, nursery):
    address = await Server(http(429, header="retry-after: 3600")).start(nursery)
    async with start(f"http://{address}/v1", "openai-completions") as harness:
        await fails_at_once(harness, "RATE_LIMIT", "a wait of 3600 s")


async def test_no_redirect_takes_the_key_to_another_origin(start, nursery, gateway):
    moved = Server(http(307, header=f"location: {gateway.url}/v1/messages"))
    async with start(f"http://{await moved.start(nursery)}", "anthropic-messages") as harness:
        await fails_at_once(harness, "BAD_ADDRESS", "307")
        assert (moved.connections, gateway.requests) == (1, [])
        moved.reply = http(308, header="location: /elsewhere/messages")
        await fails_at_once(harness, "BAD_ADDRESS", "308")
        assert moved.connections > 2, "its own origin is followed"
