"""The start and the end of a program that uses the asyncio or the blocking API, and notebooks."""

import os
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

from dsh_trio.testing import Call
from tests.apis import APIS
from tests.support import Sleeper, bash, echo, held, is_alive, soon

# Prints the heavy modules that are loaded when a runtime is started.
PRELUDE = """
import sys

def audit(event, arguments):
    if event == "subprocess.Popen" and "--profile" in arguments[1]:
        print(sorted(sys.modules.keys() & {"trio", "msgspec"}), flush=True)

sys.addaudithook(audit)
import dsh_trio

async def wait() -> str:
    import asyncio
    waiting.set()
    await asyncio.sleep(1000)

options = dict(tools=[wait], approve=lambda name, arguments, reason: True, heal="rules.yml")
"""
FORGETFUL = {
    "sync": """
import os
harness = dsh_trio.sync.open_harness(**options).open()
def events():
    with harness.stream("hang") as run:
        yield from run
next(unfinished := events())
if not os.fork():
    try:
        harness.run("From the child.")
    except RuntimeError as error:
        sys.exit(0 if "after the fork" in str(error) else "wrong message")
assert os.wait()[1] == 0
print(harness.pid, harness.run("Hi.").final_response)
""",
    "asyncio": """
import asyncio
loop, waiting = asyncio.new_event_loop(), asyncio.Event()
harness = loop.run_until_complete(dsh_trio.asyncio.open_harness(**options).open())
unfinished = loop.create_task(harness.run("wait"))
loop.run_until_complete(waiting.wait())
print(harness.pid, loop.run_until_complete(harness.run("Hi.")).final_response)
""",
    "start_early": """
async def main():
    async with early.open_harness() as harness:
        print(harness.pid, (await harness.run("Hi.")).final_response)
with dsh_trio.start_early(**options) as early:
    import trio
    trio.run(main)
""",
}


@pytest.fixture
def environment(gateway, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "scripted")


@pytest.mark.parametrize("name", FORGETFUL)
def test_the_runtime_starts_first_and_ends_with_the_program(name, gateway, workspace, environment):
    answers = {"hang": held(), "wait": Call("wait")}
    gateway.script = lambda request: answers.get(request.prompt) or echo(request)
    (workspace / "rules.yml").write_text("rules: []\n")
    argv = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + FORGETFUL[name]]
    done = subprocess.run(argv, cwd=workspace, capture_output=True, text=True, timeout=100)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    loaded, pid, answer = done.stdout.split(maxsplit=2)
    assert (loaded, answer, is_alive(pid)) == ("[]", "re: Hi.\n", False)


@pytest.mark.parametrize("name", APIS)
def test_a_bad_tool_leaves_no_process(name, options, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        "subprocess.Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1]
    )

    async def main():
        with pytest.raises(TypeError, match="list of functions"):
            async with APIS[name].open_pool(2, **options, tools=print):
                pass

    APIS[name].run(main)
    assert [is_alive(process.pid) for process in started] == [False, False]
    assert not os.path.exists(started[0].args[-1])


def test_a_notebook(gateway, workspace, environment, monkeypatch, tmp_path):
    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / name))
    manager, kernel = start_new_kernel(cwd=str(workspace))

    def cell(code, interrupt_when=None):
        sent = kernel.execute(code, stop_on_error=False, user_expressions={"it": "it"})
        if interrupt_when:
            soon(interrupt_when)
            manager.interrupt_kernel()
        # A slow start leaves replies to its repeated questions in the queue.
        messages = iter(kernel.get_shell_msg, None)
        reply = next(it["content"] for it in messages if it["parent_header"]["msg_id"] == sent)
        return reply.get("ename") or reply["user_expressions"]["it"]["data"]["text/plain"]

    pids = []
    try:
        for api, wait, error in (
            ("sync", "", "KeyboardInterrupt"),
            ("asyncio", "await", "CancelledError"),
        ):
            opening = f"{api}_harness = harness = {wait} dsh_trio.{api}.open_harness().open()"
            pids.append(cell(f"import dsh_trio\n{opening}\nit = harness.pid"))
            cell("session = harness.session()")
            sleeper = Sleeper()
            gateway.script = [bash(sleeper.command), "Awake."]
            assert cell(f"it = {wait} session.run('Sleep.')", sleeper.is_running) == error
            soon(lambda: not sleeper.is_running())  # noqa: B023
            assert cell(f"it = ({wait} session.run('Wake.')).final_response") == "'Awake.'"
            assert cell("it = harness.pid") == pids[-1]
        cell("await harness.aclose()")
        assert list(map(is_alive, pids)) == [True, False]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
    soon(lambda: not is_alive(pids[0]))
