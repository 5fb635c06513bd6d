"""Whatever breaks, a run ends in the right result or a clear error, and leaves no process."""

import json
import os
import signal
import subprocess
import sys

import pytest
import trio

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.launch import install_runtime
from dsh_trio.testing import Reply
from tests.support import Sleeper, bash, echo, eventually, held, is_alive, wait_for

MB = 1_000_000


@pytest.fixture
def misbehave(tmp_path):
    """Options that make the real runtime run some JavaScript as each model step starts."""

    def misbehave(code):
        plugin, patch = tmp_path / "fault.mjs", tmp_path / "fault.json"
        plugin.write_text(f"""
            import {{ spawn }} from 'node:child_process'
            export function apply(ctx) {{
              const out = (data) => process.stdout.write(data)
              ctx.on('session/event', (session, event) => {{
                if (event.type !== 'step/start') return
                const frame = (type, data) => '{{"jsonrpc":"2.0","method":"session.event",' +
                  `"params":{{"sessionId":"${{session.id}}",` +
                  `"event":{{"type":"${{type}}","data":${{data}}}}}}}}\\n`
                const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth)
                {code}
              }})
            }}
        """)
        patch.write_text(json.dumps([{"insert": [{"id": "fault", "name": str(plugin)}]}]))
        return {"patches": [patch]}

    return misbehave


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
async def test_killed_mid_sleep(gateway, options, mode):
    tool, stranger = Sleeper(), Sleeper()
    gateway.script = [bash(f"setsid {tool.command} & wait"), "Back."]
    bystander = await trio.lowlevel.open_process(stranger.command.split())
    try:
        async with open_harness(**options, permission_mode=mode) as harness:
            session = harness.session()
            with pytest.raises(dsh_trio.TransportClosedError, match="signal 9"):
                async with session.stream("Sleep.") as run:
                    await eventually(tool.is_running)
                    os.kill(harness.pid, signal.SIGKILL)
                    await run.wait()
            assert not tool.is_running()
            assert stranger.is_running()
            assert (await session.run("Again.")).final_response == "Back."
    finally:
        bystander.kill()
        await bystander.wait()


async def test_stopped_during_a_large_write(gateway, options):
    gateway.script = lambda request: held() if request.prompt == "hold" else echo(request)
    async with open_harness(**options, shutdown_grace=0.5) as harness:
        pid, session = harness.pid, harness.session()
        async with session.stream("hold"):
            await wait_for((await gateway.wait_for_request()).streaming)
            os.kill(pid, signal.SIGSTOP)
            with pytest.raises(dsh_trio.RequestTimeoutError, match="session/prompt"):
                params = {"sessionId": "big", "contentBlocks": [{"type": "text", "text": "x" * MB}]}
                await harness.client.request("session/prompt", params, timeout=0.1)
        assert not is_alive(pid)
        assert (await session.run("next")).final_response == "re: next"
        pid = harness.pid
        os.kill(pid, signal.SIGSTOP)
    assert not is_alive(pid)


OWNER = """
import trio, dsh_trio

async def main():
    mode = "danger-full-access"
    async with dsh_trio.open_harness(api_key="key", permission_mode=mode) as harness:
        print(harness.pid, flush=True)
        await harness.run("Sleep.")

trio.run(main)
"""


async def test_our_own_process_is_killed(gateway, workspace, monkeypatch):
    sleeper = Sleeper()
    gateway.script = [bash(sleeper.command)]
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    argv = [sys.executable, "-c", OWNER]
    owner = await trio.lowlevel.open_process(argv, cwd=workspace, stdout=subprocess.PIPE)
    async with owner.stdout:
        await eventually(sleeper.is_running)
        pid = int(await owner.stdout.receive_some())
    owner.kill()
    assert await owner.wait() == -signal.SIGKILL
    await eventually(lambda: not is_alive(pid) and not sleeper.is_running())


@pytest.mark.parametrize(
    ("sheds", "provably_ours"),
    [
        ("setsid prlimit --locks=unlimited", True),
        ("env -i prlimit --locks=unlimited", True),
        ("setsid env -i", True),
        ("setsid env -i prlimit --locks=unlimited", False),
    ],
)
async def test_a_grandchild_holds_stdout(gateway, options, misbehave, sheds, provably_ours):
    holder = Sleeper()
    gateway.script = [held()]
    fault = misbehave(f"spawn('sh', ['-c', 'exec {sheds} {holder.command}'], {{stdio: 'inherit'}})")
    async with open_harness(**options, **fault) as harness:
        with pytest.raises(dsh_trio.TransportClosedError, match="signal 9"):
            async with harness.session().stream("Go.") as run:
                await eventually(holder.is_running)
                os.kill(harness.pid, signal.SIGKILL)
                await run.wait()
    if survivor := holder.pid():
        os.kill(survivor, signal.SIGKILL)
    assert (survivor is None) == provably_ours


async def test_noise_on_both_pipes_costs_nothing(gateway, options, misbehave):
    gateway.script = echo
    fault = misbehave(r"""
        out('a log line\n{"level":"info"}\n[1]\n\n')
        out(Buffer.from([0xff, 0xfe, 10]))
        out(Buffer.from(frame('odd/bytes', '"\xff"'), 'latin1'))
        out(frame('odd/deep', nested(2000)) + frame('odd/deeper', nested(100000)))
        process.stderr.write(Buffer.alloc(21e6, '\xffnoise\n', 'latin1'))
        const leak = `key ${process.env.DEEPSEEK_API_KEY}\n`
        process.stderr.write(leak, () => out(frame('odd/told', 0)))
        out('glued to the next frame: ')
    """)
    async with open_harness(**options, **fault) as harness:
        with harness.client.subscribe() as events:
            result = await harness.run("hello")
            async for event in events:
                if event.type == "odd/told":
                    break
            os.kill(harness.pid, signal.SIGKILL)
            with pytest.raises(dsh_trio.TransportClosedError) as caught:
                async for _ in events:
                    pass
    assert result.final_response == "re: hello"
    odd = {event.type: event for event in result.events if event.type.startswith("odd/")}
    assert {"odd/bytes", "odd/deep", "odd/deeper"} <= odd.keys()
    assert odd["odd/bytes"].data == "\ufffd"
    assert "step/start" in [event.type for event in result.events]
    lines = caught.value.stderr.split("\n")
    assert (len(lines), lines[0]) == (400, "\ufffdnoise")
    assert lines[-1].startswith("key ")
    assert options["api_key"] not in lines[-1]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("out(frame('assistant/message', nested(100000)))", dsh_trio.ProtocolError),
        ("out(frame('turn/end', '{\"reason\":{}}'))", dsh_trio.ProtocolError),
        ("out(frame('tool/call', '{').slice(0, -4) + '\\n')", dsh_trio.ProtocolError),
        ('out(\'{"jsonrpc":"2.0","meth\\n\')', dsh_trio.ProtocolError),
        (
            "process.stdout.write(frame('assistant/message', '{}').slice(0, -9),"
            " () => process.reallyExit(3)); process.stdout.write = () => {}",
            dsh_trio.TransportClosedError,
        ),
    ],
    ids=["deep answer", "no finish reason", "cut frame", "cut frame of nobody's", "cut by EOF"],
)
async def test_a_lost_frame_is_an_error_and_the_harness_goes_on(
    gateway, options, misbehave, code, error
):
    gateway.script = echo
    fault = misbehave(f"if (session.id === 'victim') {{ {code} }}")
    async with open_harness(**options, **fault) as harness:
        with pytest.raises(error):
            await harness.run("hello", session_id="victim")
        assert (await harness.run("next")).final_response == "re: next"


async def test_a_50_mb_reply_and_a_10_mb_prompt(gateway, options):
    gateway.script = [Reply(["x" * MB] * 50), "Read."]
    streamed = 0
    async with open_harness(**options) as harness:
        async with harness.session().stream("Write.") as run:
            async for event in run:
                if isinstance(event, dsh_trio.TextDelta):
                    streamed += len(event.text)
            result = await run.wait()
        assert streamed == len(result.final_response) == 50 * MB
        gateway.script = lambda request: "Read."
        assert (await harness.run("é" * 5 * MB)).final_response == "Read."
    assert gateway.requests[-1].user_texts[0] == "é" * 5 * MB


ENDLESS_LINE = """
import resource, sys, trio, dsh_trio

PEER = "import os\\nwhile True: os.write(1, b'x' * 65536)"
resource.setrlimit(resource.RLIMIT_DATA, (450 << 20, 450 << 20))

async def main():
    async with dsh_trio.open_harness(launch_args=[sys.executable, "-c", PEER]):
        pass

try:
    trio.run(main)
except dsh_trio.HarnessError as error:
    print(error)
"""


def test_an_endless_line_is_refused_under_a_memory_cap():
    done = subprocess.run([sys.executable, "-c", ENDLESS_LINE], capture_output=True, text=True)
    assert "larger than the limit of 268435456 bytes" in done.stdout, done.stderr


async def test_a_subscriber_that_never_reads_fails_alone(gateway, options):
    gateway.script = lambda request: request.prompt + "x" * 250_000
    answers = {}

    async def run(name):
        answers[name] = (await harness.run(name)).final_response.rstrip("x")

    async with open_harness(**options) as harness:
        with harness.client.subscribe() as stalled:
            async with trio.open_nursery() as nursery:
                for number in range(100):
                    nursery.start_soon(run, str(number))
            with pytest.raises(dsh_trio.SlowConsumerError):
                await anext(stalled)
    assert answers == {str(number): str(number) for number in range(100)}


async def test_a_request_from_inside_an_event_loop(gateway, options, workspace):
    gateway.script = echo
    directories = set()
    async with open_harness(**options) as harness, harness.session().stream("Go.") as run:
        async for _ in run:
            params = {"sessionId": run.session_id}
            answer = await harness.client.request("session/working-directory/get", params)
            directories.add(answer["cwd"])
    assert directories == {str(workspace)}


@pytest.mark.parametrize("profile", ["sdk", "sdk-minimal"])
@pytest.mark.parametrize("bridge", [True, False])
async def test_a_read_only_session_folder_is_an_error(gateway, options, profile, bridge):
    gateway.script = echo
    sessions = options["home"] / "sessions"
    sessions.mkdir(parents=True)
    # A mount, because permissions would not stop root.
    wrapper = ["--dev-bind", "/", "/", "--ro-bind", sessions, sessions]
    launch = {"command": "bwrap", "args": [*wrapper, install_runtime()], "runtime_version": None}
    with pytest.raises(dsh_trio.HarnessError, match=r"(mkdir|open) .*/sessions/"):
        async with open_harness(**options | launch, profile=profile, bridge=bridge) as harness:
            await harness.run("Go.")
            assert not bridge, "with the bridge, the run itself must fail"


async def test_a_deleted_workspace_is_named(options, workspace):
    async with open_harness(**options) as harness:
        os.kill(harness.pid, signal.SIGKILL)
        workspace.rmdir()
        with pytest.raises(dsh_trio.HarnessError, match=f"does not exist: .{workspace}"):
            await harness.run("Go.")
