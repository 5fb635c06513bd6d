"""What ordinary gateways and MCP servers need, through the real runtimes."""

import json
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dsh_trio import LaunchError, McpServer, Model, Provider, TurnError, open_harness
from dsh_trio._cli import main
from dsh_trio.testing import Call, Gateway, HttpError
from tests.integration.test_launch_runtime import calls, plugin_patch, run
from tests.support import CURRENT, PREVIOUS, echo

SLOW_MCP_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    answer = {"error": {"code": -32601, "message": "unknown"}}
    if request.get("method") == "initialize":
        version, info = request["params"]["protocolVersion"], {"name": "slow", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
        answer = {"result": result}
    elif request.get("method") == "tools/list":
        answer = {"result": {"tools": [{"name": "wait", "inputSchema": {"type": "object"}}]}}
    if "id" in request and request.get("method") != "tools/call":
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def paths(monkeypatch):
    """The path of each request that a gateway opened after this gets."""
    seen, handle = [], Gateway._handle

    def record(gateway, request, *rest):
        seen.append(request.path.partition("?")[0])
        return handle(gateway, request, *rest)

    monkeypatch.setattr(Gateway, "_handle", record)
    return seen


@pytest.mark.parametrize(
    ("api", "suffix", "path", "effort"),
    [
        ("openai-completions", "", "/chat/completions", "reasoning_effort"),
        ("openai-responses", "/v1", "/v1/responses", "reasoning"),
        ("anthropic-messages", "/v1", "/v1/messages", "thinking"),
    ],
)
async def test_headers_reasoning_and_no_key(api, suffix, path, effort, paths, options, gateway):
    models = [Model("m", reasoning=True)]
    headers = {"X-Team": "blue-hunter2", "User-Agent": "my-app/1.0"}
    route = Provider(api, gateway.url + suffix, models=models, headers=headers)
    gateway.script = ["ok", HttpError(400, "Unknown team blue-hunter2")]
    async with open_harness(**options, providers={"gw": route}, reasoning_effort="high") as harness:
        await harness.run("hi")
        with pytest.raises(TurnError, match=r"Unknown team \[redacted\]"):
            await harness.run("again")
    request = gateway.requests[0]
    assert (paths[0], request.headers["x-team"]) == (path, "blue-hunter2")
    assert [name for name, value in request.headers.items() if "my-app" in value] == ["user-agent"]
    assert request.headers["user-agent"] == "my-app/1.0"
    assert not {"authorization", "x-api-key"} & request.headers.keys()
    assert request.body[effort] and request.system


@pytest.mark.parametrize(
    ("version", "given"), [(CURRENT, "/api"), (CURRENT, "/"), (PREVIOUS, None)]
)
async def test_a_missing_v1_is_found_once(version, given, paths, options_for, gateway):
    gateway.script = lambda request: "ok" if "/v1/" in paths[-1] else HttpError(404, "No.")
    route = Provider("openai-completions", f"{gateway.url}{given}", models=["m"])
    async with open_harness(**options_for(version), providers=given and {"gw": route}) as harness:
        await harness.run("one")
        await harness.run("two")
    base = (given or "").rstrip("/")
    assert paths == [f"{base}{end}/chat/completions" for end in ("", "/v1", "/v1")]


async def test_a_wrong_switch_stops_the_start(options, gateway):
    route = gateway.provider("openai-completions")._replace(compat={"supportsStoer": False})
    with pytest.raises(LaunchError, match=r"supportsStoer.*supportsStore"):
        await run(**options, providers={"gw": route})


def test_the_flags(gateway, workspace, monkeypatch, capsys):
    monkeypatch.setenv("TEAM", "blue")
    gateway.script = echo
    flags = f"""run hi --cwd {workspace} --api openai-completions --base-url {gateway.url} --model m
        --header-env X-Team=TEAM --compat maxTokensField=max_tokens --compat supportsStore=false
        --reasoning-effort low --context-window 100000 --max-tokens 999 --stall-timeout 900"""
    assert main(flags.split()) == 0
    assert capsys.readouterr().out.strip() == "re: hi"
    [request] = gateway.requests
    assert (request.body["max_tokens"], request.body["reasoning_effort"]) == (999, "low")
    assert "store" not in request.body and request.headers["x-team"] == "blue"


@pytest.mark.parametrize(("bridge", "limit"), [(True, 2**31 - 1), (False, 900_000)])
async def test_no_other_timer_comes_before_stall_timeout(bridge, limit, options, gateway, tmp_path):
    source = """
        import { subscribe } from 'node:diagnostics_channel'
        import { writeFileSync } from 'node:fs'
        export const inject = ['llm']
        export function apply(ctx) {
          subscribe('undici:request:create', ({ request }) => {
            const adapter = (name) => ctx.llm.adapters.get(name).adapter
            const route = adapter('gw').config.profiles().get('gw')
            const native = adapter('deepseek-official').dependencies.options()
            const timers = [request.headersTimeout, request.bodyTimeout, route.timeoutMs,
              route.streamIdleTimeoutMs, native.streamIdleTimeoutMs]
            writeFileSync(new URL('timers', import.meta.url), timers.join(' '))
          })
        }
    """
    gateway.script = echo
    options |= {"providers": {"gw": gateway.provider()}, "bridge": bridge, "stall_timeout": 900}
    await run(**options, patches=[plugin_patch(tmp_path, source)])
    assert (tmp_path / "timers").read_text() == f"0 0 {limit} {limit} {limit}"


async def test_ssl_cert_file(options, tmp_path):
    key, certificate, other = tmp_path / "key.pem", tmp_path / "cert.pem", tmp_path / "other.pem"
    other.touch()
    make = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a
        -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"""
    subprocess.run(make.split(), check=True, capture_output=True)

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        options["base_url"] = f"https://127.0.0.1:{server.server_port}"
        env = {"SSL_CERT_FILE": str(certificate), "NODE_EXTRA_CA_CERTS": str(other)}
        with pytest.raises(TurnError, match="401"):
            await run(**options, env=env)


async def test_an_mcp_timeout(options, gateway):
    gateway.script = calls(Call("mcp__slow__wait"))
    server = McpServer(sys.executable, ["-c", SLOW_MCP_SERVER], timeout=0.1)
    await run(**options, mcp_servers={"slow": server})
    assert "timed out" in gateway.requests[-1].tool_results[0]


@pytest.mark.parametrize("version", [CURRENT, PREVIOUS])
async def test_a_failed_mcp_server_is_quoted(version, options_for):
    chatty = f"import sys; print('all is well', file=sys.stderr)\n{SLOW_MCP_SERVER}"
    servers = {
        "db": McpServer("sh", ["-c", "printf 'no database at\\n%s' $AT >&2"], {"AT": "db-hunter2"}),
        "chatty": McpServer(sys.executable, ["-c", chatty]),
    }
    with pytest.raises(
        LaunchError, match=r"'mcp-db' did not.*no database at \[redacted\]$"
    ) as caught:
        await run(**options_for(version), mcp_servers=servers)
    assert "all is well" not in str(caught.value)


async def test_mcp_servers_that_hang_at_start_are_named(options):
    def send_only_headers():
        connection, _ = mute.accept()
        with connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            with suppress(ConnectionError):
                while connection.recv(65536):
                    pass

    loopback = ("127.0.0.1", 0)
    with socket.create_server(loopback) as deaf, socket.create_server(loopback) as mute:
        threading.Thread(target=send_only_headers, daemon=True).start()
        servers = {
            "fine": McpServer(sys.executable, ["-c", SLOW_MCP_SERVER]),
            "db": McpServer("sh", ["-c", """read a; echo '{"id": "a log"}'; cat >/dev/null"""]),
            "docs": McpServer(url=f"http://127.0.0.1:{deaf.getsockname()[1]}"),
            "wiki": McpServer(url=f"http://127.0.0.1:{mute.getsockname()[1]}"),
        }
        with pytest.raises(LaunchError, match="'db' did not answer within startup_") as caught:
            await run(**options, mcp_servers=servers, startup_timeout=6)
    assert "'docs' did not answer" in str(caught.value)
    assert "'wiki' did not answer" in str(caught.value)
    assert "fine" not in str(caught.value)


@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
async def test_an_mcp_server_over_http_is_used(options, gateway, media_type):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "docs", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "found"}]},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if "id" in request else 202)
            self.send_header("content-type", media_type)
            self.end_headers()
            if "id" in request:
                result = results.get(request["method"])
                answer = (
                    {"result": result} if result else {"error": {"code": -32601, "message": "?"}}
                )
                body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})
                self.wfile.write((body if "json" in media_type else f"data: {body}\n\n").encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        servers = {"docs": McpServer(url=f"http://127.0.0.1:{server.server_port}/mcp")}
        gateway.script = [Call("mcp__docs__find", {}), "Done."]
        await run(**options, mcp_servers=servers)
        server.shutdown()
    assert gateway.requests[-1].tool_results == ["found"]


async def test_the_parts_of_a_prompt_are_not_run_together(options, gateway):
    gateway.script = ["7"]
    providers = {"gw": gateway.provider("openai-completions")}
    async with open_harness(**options, providers=providers, builtin_tools=[]) as harness:
        await harness.run(["Count ", "the lines of", "notes.txt"], output=int)
    assert gateway.requests[0].prompt.startswith("Count the lines of\n\nnotes.txt\n\nWhen")
