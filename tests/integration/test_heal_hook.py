"""heal.mjs in the real runtime: installed twice, and with a peer that fails."""

import json
import shutil
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import dsh_trio
from dsh_trio.launch import prepare
from dsh_trio.sansio._heal import HealRule, HealService
from dsh_trio.testing import Gateway, RawStream, render
from tests.heal_cases import MESSAGES, TEXT

HOOK = Path(dsh_trio.__file__).with_name("_js") / "bridge/heal.mjs"
PLUGIN = """
import * as first from './first.mjs'
import * as second from './second.mjs'

export async function apply(ctx) {
  const sdk = await ctx.loader.import('@deepseek-ai/dsh-sdk-jsonrpc-server')
  const server = sdk.HarnessSdkJsonRpcServer.prototype
  const { handleRequest } = server
  const { fetch } = globalThis
  let transport
  const copies = Object.entries({ first, second }).map(([name, { installHeal }]) =>
    ctx.plugin((scope) =>
      installHeal(scope, {
        request: (method, ...rest) => transport.request(`${name}:${method}`, ...rest),
        notify: (method, params) => transport.notify(`${name}:${method}`, params),
      }),
    ),
  )
  async function dispose() {
    for (const copy of copies.reverse()) await copy.dispose()
  }
  async function* disposeThenFetch(_, next) {
    await dispose()
    yield* next()
  }
  server.handleRequest = async function (method, ...rest) {
    transport = this.transport
    if (method === 'dispose-in-a-call') {
      return Boolean(ctx.on('llm/stream', disposeThenFetch, { global: true }))
    }
    if (method !== 'dispose') return handleRequest.call(this, method, ...rest)
    await dispose()
    return { restored: globalThis.fetch === fetch }
  }
}
"""
ANSWER = "".join(TEXT.text)
HANG, REJECT = object(), object()


class Runtime:
    """A blocking client that serves each copy of the hook with a service of its own."""

    def __init__(self, process, gateway):
        self.process, self.gateway = process, gateway
        self.sessions = 0
        self.reset()

    def reset(self):
        self.services = {"first": HealService(), "second": HealService()}
        self.seen = defaultdict(list)
        self.tamper = lambda method, answer: answer

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def messages(self):
        for line in self.process.stdout:
            message = json.loads(line)
            copy, _, method = message.get("method", "").partition(":")
            if not method:
                yield message
                continue
            self.seen[copy].append(method.rpartition("/")[2])
            answer = self.services[copy].handle(method, message["params"])
            if "id" in message:
                answer = self.tamper(self.seen[copy][-1], answer)
                if answer is REJECT:
                    self.send(id=message["id"], error={"code": -32603, "message": "broken"})
                elif answer is not HANG:
                    self.send(id=message["id"], result=answer)
        pytest.fail("the runtime exited")

    def request(self, method, params):
        self.send(id=method, method=method, params=params)
        return next(reply for reply in self.messages() if reply.get("id") == method)["result"]

    def run(self, ending, close="eof", reply=TEXT):
        """The answer of a turn with this stream, or the code of its failure."""
        body = b"".join(render(replace(reply, ending=ending), MESSAGES))
        size = max(97, len(body) // 64)
        chunks = [body[at : at + size] for at in range(0, len(body), size)]
        self.gateway.script = [RawStream(chunks, close)]
        self.sessions += 1
        blocks = [{"type": "text", "text": "Hi"}]
        prompt = {"sessionId": f"s{self.sessions}", "contentBlocks": blocks}
        self.send(id=self.sessions, method="session/prompt", params=prompt)
        for message in self.messages():
            match message.get("params", {}).get("event"):
                case {"type": "assistant/message", "data": data}:
                    text = data["message"]["content"][-1]["text"]
                case {"type": "turn/end", "data": {"reason": reason}}:
                    return reason["error"]["code"] if "error" in reason else text
        return None

    def reports(self):
        return [r for service in self.services.values() for r in service.take_reports()]


@contextmanager
def start(folder):
    for name in ("first.mjs", "second.mjs"):
        shutil.copy(HOOK, folder / name)
    shutil.copy(HOOK.with_name("heal-streams.mjs"), folder)
    (folder / "plugin.mjs").write_text(PLUGIN)
    patch = folder / "patch.json"
    patch.write_text(json.dumps([{"insert": [{"id": "two", "name": str(folder / "plugin.mjs")}]}]))
    options = {"cwd": folder, "home": folder / "home", "patches": [patch], "bridge": False}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        Gateway() as gateway,
        prepare(**options, **gateway.options()) as launch,
        subprocess.Popen(launch.argv, env=launch.env, cwd=launch.cwd, **pipes) as process,
    ):
        try:
            runtime = Runtime(process, gateway)
            runtime.request("initialize", launch.initialize)
            yield runtime
        finally:
            process.kill()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with start(tmp_path_factory.mktemp("hook")) as runtime:
        yield runtime


@pytest.fixture
def runtime(started):
    started.reset()
    return started


def test_a_healthy_stream_with_no_rule_costs_one_question(runtime):
    assert runtime.run("complete") == ANSWER
    assert runtime.seen == {"first": ["match"], "second": ["match"]}


def test_a_failed_stream_with_no_rule_is_diagnosed_before_the_turn_ends(runtime):
    assert runtime.run("closed") == "STREAM_CLOSED"
    assert {report.suggestion.trust for report in runtime.reports()} == {"closed"}


@pytest.mark.parametrize(
    ("first", "second", "ending", "close"),
    [
        ("closed", None, "closed", "eof"),
        (None, "closed", "half-frame", "reset"),
        ("closed", "closed", "done-only", "eof"),
        ("closed", "closed", "stop-reason", "keep-alive"),
        ("stop-reason", "open-text", "open", "eof"),
        ("open-text", "stop-reason", "open", "eof"),
    ],
)
def test_two_copies_heal_once(runtime, first, second, ending, close):
    for service, trust in zip(runtime.services.values(), (first, second), strict=True):
        service.rules = [HealRule("*", trust=trust)] if trust else []
    assert runtime.run(ending, close) == ANSWER
    assert [report.healed for report in runtime.reports()] == [True]


def test_an_answer_of_several_megabytes_is_healed_whole(runtime):
    runtime.services["first"].rules = [HealRule("*", trust="closed")]
    reply = replace(TEXT, text=["é" * 800_000, "x" * 1_500_000])
    assert runtime.run("closed", reply=reply) == "".join(reply.text)


@pytest.mark.parametrize("fault", [REJECT, None], ids=["rejects", "has-no-answer"])
@pytest.mark.parametrize("failing", ["match", "feed", "end"])
def test_with_a_failing_peer_the_stream_is_as_without_us(runtime, failing, fault):
    runtime.services["first"].rules = [HealRule("*", trust="closed")]
    runtime.tamper = lambda method, answer: fault if method == failing else answer
    assert runtime.run("complete") == ANSWER
    assert runtime.run("closed") == "STREAM_CLOSED"
    reports = runtime.reports()
    assert not any(report.healed for report in reports)
    assert "The healer did not answer in time." in [report.reason for report in reports]


def test_bytes_held_for_a_peer_that_then_fails_are_not_lost(runtime):
    runtime.services["first"].rules = [HealRule("*", trust="closed")]
    feeds = iter([{"forward": 10, "stall": None}])
    runtime.tamper = lambda method, answer: next(feeds, REJECT) if method == "feed" else answer
    assert runtime.run("complete") == ANSWER


def test_a_peer_that_hangs_is_given_up_on_and_used_again_when_it_recovers(runtime):
    runtime.services["first"].rules = [HealRule("*", trust="closed")]
    runtime.tamper = lambda method, answer: HANG if method == "feed" else answer
    assert runtime.run("complete") == ANSWER
    runtime.tamper = lambda method, answer: answer
    runtime.run("complete")
    assert runtime.run("closed") == ANSWER


def test_disposing_removes_the_hook(tmp_path):
    with start(tmp_path) as runtime:
        assert runtime.request("dispose", {}) == {"restored": True}
        assert runtime.run("closed") == "STREAM_CLOSED"
        assert not runtime.seen


def test_a_call_that_has_begun_keeps_its_repair_if_the_hook_is_disposed_before_it_fetches(tmp_path):
    with start(tmp_path) as runtime:
        runtime.services["first"].rules = [HealRule("*")]
        runtime.request("dispose-in-a-call", {})
        assert runtime.run("stop-reason") == ANSWER
        assert runtime.run("stop-reason") == "STREAM_CLOSED"
