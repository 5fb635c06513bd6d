"""No process outlives the run that was cancelled, the session, or the program."""

import json
import os
import signal
import subprocess
import sys

import pytest
import trio

from dsh_trio import open_harness
from dsh_trio.testing import Call
from tests.support import CLASSIC, CURRENT, Sleeper, bash, eventually, held, is_alive

QUIET = ">/dev/null 2>&1 &"
DETACHED = "setsid env -i"

FORKING_PROGRAM = """
import json, os, sys, trio, dsh_trio

async def main():
    async with dsh_trio.open_harness(**json.loads(sys.argv[1])) as harness:
        if not os.fork():
            os.read(0, 1)  # It holds the runtime's pipes open until the test ends.
            os._exit(0)
        print(harness.pid, flush=True)
        await harness.run("Go.")

trio.run(main)
"""


@pytest.mark.parametrize(
    ("version", "profile"), [(CURRENT, None), (CURRENT, "sdk-minimal"), (CLASSIC, None)]
)
async def test_a_cancel_kills_what_its_own_commands_left(gateway, options_for, version, profile):
    def shell(command):
        return Call("bash", {"command": command}) if profile else bash(command)

    earlier, plain, detached, unmarked = sleepers = [Sleeper() for _ in range(4)]
    # As `su` does, the last has a parent that waits for it, and none of what we marked it with.
    commands = f"""nohup {plain.command} {QUIET} {DETACHED} {detached.command} {QUIET}
        ({DETACHED} prlimit --locks=unlimited {unmarked.command} & wait) {QUIET}"""
    gateway.script = [
        *(shell(f"{DETACHED} {earlier.command} {QUIET}"), "Started."),
        *(shell(commands), held()),
        *(shell("echo usable"), "Done."),
    ]
    options = options_for(version) | {"permission_mode": "danger-full-access", "profile": profile}
    async with open_harness(**options) as harness:
        async with harness.session() as session:
            await session.run("Start a server.")
            async with session.stream("Start three more."):
                await gateway.wait_for_request(4)
                await eventually(lambda: all(each.pid() for each in sleepers))
            assert [each.is_running() for each in sleepers] == [True, False, False, False]
            await session.run("Go on.")
            assert gateway.requests[-1].tool_results[0].startswith("usable")
        assert not earlier.is_running()


@pytest.mark.parametrize("bridge", [True, False])
async def test_the_runtime_ends_with_a_parent_that_had_forked(gateway, options, bridge):
    detached, running = Sleeper(), Sleeper()
    gateway.script = [bash(f"{DETACHED} {detached.command} {QUIET} {running.command}")]
    options |= {"permission_mode": "danger-full-access", "bridge": bridge}
    command = [sys.executable, "-c", FORKING_PROGRAM, json.dumps(options, default=os.fspath)]
    program = await trio.lowlevel.open_process(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    async with program.stdin, program.stdout:
        try:
            runtime = int(await program.stdout.receive_some())
            await eventually(lambda: detached.pid() and running.pid())
        finally:
            program.send_signal(signal.SIGKILL)
            await program.wait()
        await eventually(lambda: not (is_alive(runtime) or detached.pid() or running.pid()))


@pytest.mark.parametrize(("bridge", "crashes"), [(True, False), (True, True), (False, False)])
async def test_a_runtime_takes_only_its_own_processes_with_it(gateway, options, bridge, crashes):
    ours, theirs = Sleeper(), Sleeper()
    first, second = (bash(f"{DETACHED} {each.command} {QUIET}") for each in (theirs, ours))
    gateway.script = [first, "Started.", second, "Started."]
    options |= {"permission_mode": "danger-full-access", "bridge": bridge}
    async with open_harness(**options) as other:
        await other.session().run("Start a server.")
        async with open_harness(**options) as harness:
            await harness.session().run("Start a server.")
            await eventually(lambda: ours.pid() and theirs.pid())
            if crashes:
                os.kill(harness.pid, signal.SIGKILL)
        assert (ours.is_running(), theirs.is_running()) == (False, True)
