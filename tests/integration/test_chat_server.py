"""examples/chat_server.py on real servers. DISCONNECTS=200 makes the long run."""

import http.client
import json
import operator
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import pytest

from dsh_trio.testing import Call, Reply
from tests.support import echo, held, soon

DISCONNECTS = int(os.environ.get("DISCONNECTS", "8"))
APP = "examples.chat_server:app"
SERVERS = {
    "uvicorn": ["uvicorn", APP, "--host", "127.0.0.1", "--port", "0", "--no-access-log"],
    "hypercorn": ["hypercorn", APP, "-k", "trio", "--bind", "127.0.0.1:0"],
}


class Server:
    def __init__(self, pid, port):
        self.pid, self.port = pid, port

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sock.connect(("127.0.0.1", self.port))
        return closing(connection)

    @contextmanager
    def post(self, path, **body):
        with self.connect() as connection:
            connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
            with connection.getresponse() as response:
                yield response

    def status(self, path, **body):
        with self.post(path, **body) as response:
            return response.status

    def lines(self, path, **body):
        with self.post(path, **body) as response:
            return list(map(json.loads, response))

    def descriptors(self):
        """How many the worker has open, and how many its runtime has."""
        worker = self.pid
        if forked := [pid for pid in children(worker) if children(pid)]:
            [worker] = forked
        [runtime] = children(worker)
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in (worker, runtime)]


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [child for each in lists for child in each.read_text().split()]


@pytest.fixture(params=SERVERS)
def server(request, gateway, workspace, tmp_path):
    env = os.environ | {"DEEPSEEK_BASE_URL": gateway.url, "DEEPSEEK_API_KEY": "scripted"}
    env["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    log = tmp_path / "server.log"
    argv = [sys.executable, "-W", "default::ResourceWarning", "-m", *SERVERS[request.param]]
    with (
        log.open("w") as file,
        subprocess.Popen(argv, cwd=workspace, env=env, stdout=file, stderr=file) as process,
    ):
        try:
            address = r"unning on http://127.0.0.1:(\d+)"
            found = soon(lambda: re.search(address, log.read_text()) or process.poll() is not None)
            assert found is not True, log.read_text()
            yield Server(process.pid, int(found[1]))
        finally:
            process.send_signal(signal.SIGINT)
    assert not re.search("Traceback|ERROR|Warning", log.read_text()), log.read_text()


def test_chat_server(server, gateway):
    converse(server, gateway)
    disconnect_at_random(server, gateway)


def converse(server, gateway):
    gateway.script = [Reply(["Hel", "lo."]), Call("refund", {"order": 7}), "Refunded."]
    assert server.lines("/chats/a/messages", text="Say hello") == [
        {"chat": "a"},
        {"text": "Hel"},
        {"text": "lo."},
        {"done": "Hello."},
    ]
    with server.post("/chats/a/messages", text="Refund 7") as response:
        asked = next(line for line in map(json.loads, response) if "approve" in line)
        assert server.status("/chats/a/approvals/other", allow=True) == 404
        assert server.status(f"/chats/a/approvals/{asked['approve']}", allow=True) == 204
        assert json.loads(list(response)[-1]) == {"done": "Refunded."}
    assert gateway.requests[-1].tool_results == ["Order 7 is refunded."]

    gateway.script = ["Again."]
    first, *_, last = server.lines("/chats/a/regenerate")
    assert last == {"done": "Again."}
    assert gateway.requests[-1].assistant_texts == ["Hello."]
    assert gateway.requests[-1].prompt == "Refund 7"

    gateway.script = [held()]
    with server.post("/chats/b/messages", text="Talk on") as response:
        next(line for line in map(json.loads, response) if "text" in line)
        assert "error" in server.lines("/chats/b/messages", text="Me too")[0]
        assert server.status("/chats/b/stop") == 204
        assert json.loads(list(response)[-1]) == {"stopped": True}
    assert [server.status(f"/chats/c/{verb}") for verb in ("stop", "regenerate")] == [404, 404]

    with server.connect() as connection:
        connection.request("GET", "/chats")
        titles = {chat["id"]: chat["title"] for chat in json.load(connection.getresponse())}
    assert titles == {"a": "Say hello", first["chat"]: "Say hello", "b": "Talk on"}


def disconnect_at_random(server, gateway):
    kinds = {
        "steady": Reply(["word "] * 5000, interval=0.01),
        "silent": held(),
        "flood": Reply(["x" * 100_000] * 100 + ["."] * 5000, interval=0.005),
        "approval": Call("refund", {"order": 1}),
    }
    delays = defaultdict(list)

    def visit(number):
        chance, kind = random.Random(number), list(kinds)[number % len(kinds)]
        prompt = f"{kind} {number}"

        def requests():
            return [request for request in gateway.requests if request.prompt == prompt]

        with server.connect() as connection:
            body, headers = json.dumps({"text": prompt}), {"content-type": "application/json"}
            connection.request("POST", f"/chats/v{number}/messages", body, headers)
            if kind == "flood":  # It reads nothing, so the server's buffers fill up.
                wanted = chance.randrange(40, 100)
                soon(lambda: any(len(request.sent_at) > wanted for request in requests()))
            elif number // len(kinds) % 2:
                soon(requests)
            time.sleep(chance.random() ** 2 * 0.2)
        left = time.monotonic()
        if kind != "approval":
            soon(lambda: all(request.disconnected.is_set() for request in requests()))
            delays[kind].append(time.monotonic() - left)

    gateway.script = lambda request: kinds[request.prompt.split()[0]]
    before, count = server.descriptors(), len(gateway.requests)
    with ThreadPoolExecutor(2) as visitors:
        list(visitors.map(visit, range(DISCONNECTS)))
    soon(lambda: all(server.status(f"/chats/v{n}/stop") == 404 for n in range(DISCONNECTS)))
    streams = [r for r in gateway.requests[count:] if not r.prompt.startswith("approval")]
    soon(lambda: all(request.disconnected.is_set() for request in streams))
    soon(lambda: all(map(operator.le, server.descriptors(), before, strict=True)))
    after = server.descriptors()
    gateway.script = echo
    assert server.lines("/chats/v1/messages", text="Back")[-1] == {"done": "re: Back"}
    for kind, seconds in delays.items():
        print(f"{kind}: closed in {median(seconds):.3f} s, at most {max(seconds):.3f} s")
    print(f"descriptors {before}, then {after}")
