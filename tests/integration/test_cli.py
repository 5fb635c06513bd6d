"""The commands as a user runs them, through pipes and on a pseudo-terminal."""

import base64
import json
import os
import select
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib.metadata import version

import pytest

from dsh_trio import open_harness
from dsh_trio.testing import Call, HttpError, Reply
from tests.support import CURRENT, bash, echo, held, subagent, was_told_of_subagent

COMMAND = [sys.executable, "-m", "dsh_trio"]
KEY = "sk-not-to-be-shown"
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ON_OWN_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(2, termios.TIOCSCTTY, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def user(isolated_environment, monkeypatch, gateway, workspace):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.chdir(workspace)


def cli(*arguments, stdin="", code=0):
    done = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    assert KEY not in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def escalation(command):
    return bash(command, sandbox_permissions="workspace-write", justification="To save.")


class Terminal:
    def __init__(self, master, process):
        self.master, self.process, self.shown = master, process, b""

    def expect(self, text, times=1):
        while self.shown.count(text.encode()) < times:
            assert select.select([self.master], [], [], 60)[0], self.shown
            self.shown += os.read(self.master, 65536)

    def type(self, text):
        os.write(self.master, text.encode())

    def wait(self):
        with suppress(OSError):  # Linux's way to say that the other side has closed.
            while data := os.read(self.master, 65536):
                self.shown += data
        return self.process.wait()


@contextmanager
def on_terminal(*arguments, stdin=None):
    master, slave = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", ON_OWN_TERMINAL, *COMMAND, *arguments],
        stdin=slave if stdin is None else subprocess.PIPE,
        stdout=slave,
        stderr=slave,
        start_new_session=True,
    ) as process:
        os.close(slave)
        try:
            if stdin is not None:
                process.stdin.write(stdin.encode())
                process.stdin.close()
            yield Terminal(master, process)
        finally:
            process.kill()
            os.close(master)


def test_demo_needs_no_key_or_sandbox_and_leaves_nothing(monkeypatch, tmp_path, gateway):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.setenv("PATH", str(empty))
    monkeypatch.setenv("TMPDIR", str(empty))
    done = cli("demo")
    assert "is scripted" in done.stdout
    assert "ok      total.txt holds 77" in done.stdout
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["[tool]"] * 2 + ["[healed]"]
    assert not list(empty.glob("dsh-trio-demo-*"))
    assert not gateway.requests
    assert not (tmp_path / "default-home").exists()


def test_a_pipe_gets_the_answer_alone(gateway):
    attempts = iter([Reply("Wrong", ending="open", close="reset"), "Right\x1b[0m é"])

    def script(request):
        if request.prompt == "child":
            return "Child's text."
        if was_told_of_subagent(request):
            return next(attempts)
        if request.tool_results:
            return "Waiting."
        return Reply("Let me \x1b[2Jdelegate.", calls=[subagent("child")])

    gateway.script = script
    done = cli("run", "Review:", "-", stdin="\ufeffthe diff")
    assert gateway.requests[0].prompt == "Review:\n\nthe diff"
    assert done.stdout == "Right\x1b[0m é\n"
    for shown in ("Let me delegate.", "[tool] subagent", "[subagent finished: ok]", "[retry 1"):
        assert shown in done.stderr
    assert "\x1b" not in done.stderr
    # The attempt that was lost had been charged for its input.
    assert f"[done] {11 * len(gateway.requests)} tokens in" in done.stderr


def test_a_failed_turn_gives_no_answer_and_approvals_are_refused(gateway, workspace):
    gateway.script = [Reply("Saving.", calls=[escalation("touch made")]), HttpError(401, KEY)]
    done = cli("run", "Save.", "--permission-mode", "read-only", stdin="y\n", code=1)
    assert done.stdout == ""
    for shown in (
        "[refused] bash",
        "[approval] rejected",
        "dsh-trio: AUTH",
        "stdin is not part of the prompt",
    ):
        assert shown in done.stderr
    assert not (workspace / "made").exists()


def test_json_from_a_third_party_gateway_with_an_image(gateway, monkeypatch, workspace):
    monkeypatch.setenv("OTHER_KEY", "other")
    (workspace / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    gateway.script = [Reply(["A ", "dot."], ending="stop-reason")]
    route = ["--api", "openai-completions", "--base-url", f"{gateway.url}/v1", "--model", "eye"]
    flags = ["--api-key-env", "OTHER_KEY", "--heal", "--image", "pixel.png", "--json"]
    *events, result = records(cli("run", "Look.", *route, *flags).stdout)
    assert [event["text"] for event in events if event["type"] == "text_delta"] == ["A ", "dot."]
    assert (result["status"], result["response"], result["heals"]) == ("ok", "A dot.", 1)
    assert result["usage"]["output_tokens"] == 7
    by_type = {event["type"]: event for event in events}
    assert by_type["request_ended"]["usage"] == result["usage"]
    assert by_type["step_started"]["step"] == by_type["step_ended"]["step"]
    [request] = gateway.requests
    assert (request.model, request.headers["authorization"]) == ("eye", "Bearer other")
    assert "data:image/" in json.dumps(request.body)


def test_a_timeout_and_a_cut_answer_have_their_own_codes(gateway):
    gateway.script = lambda request: held()
    assert cli("run", "Hi.", "--timeout", "0.3", code=124).stdout == ""
    gateway.script = lambda request: Reply("Half", stop_reason="max_tokens")
    assert cli("run", "Hi.", code=3).stdout == "Half\n"


@pytest.mark.parametrize("limit", ["--max-steps=3", "--token-budget=40"])
def test_a_looping_model_gets_only_the_named_tools_and_is_stopped(gateway, limit):
    gateway.script = lambda request: Call("glob", {"pattern": "*"})
    done = cli("run", "Loop.", "--tools", "read, glob", limit, "--json", code=1)
    result = records(done.stdout)[-1]
    assert (result["error"]["code"], result["usage"]["input_tokens"]) == ("BUDGET", 33)
    assert [sorted(request.tools) for request in gateway.requests] == [["glob", "read"]] * 3
    assert f"--tools=read,glob {limit}" in done.stderr


def test_a_misspelt_tool_is_misuse(gateway):
    said = cli("run", "Hi.", "--tools", "raed", code=2).stderr
    assert "raed" in said
    assert "there are: bash" in said
    assert not gateway.requests


async def test_sessions_are_listed_by_title_forked_and_deleted(gateway):
    gateway.script = echo
    async with open_harness() as harness:
        session = harness.session("s")
        for prompt in ("One.", "Two.\x1b[2J"):
            await session.run(prompt)
        await session.set_title("A \u202etitle")
        assert "cannot delete s: " in cli("sessions", "delete", "s", code=1).stderr
    assert "has only 2 prompts" in cli("sessions", "fork", "s", "--before", "3", code=2).stderr
    assert cli("sessions", "fork", "s", "copy", "--before", "2").stdout == "copy\n"
    listed = {line.split()[0]: line for line in cli("sessions", "list").stdout.splitlines()}
    assert listed.keys() == {"s", "copy"}
    assert listed["s"].endswith("  A title")

    assert "cannot delete absent" in cli("sessions", "delete", "absent", "s", code=1).stderr
    async with open_harness() as harness:
        assert [info.id for info in await harness.sessions()] == ["copy"]
        await harness.run("Three.", session_id="copy")
    assert gateway.requests[-1].user_texts == ["One.", "Three."]


def test_a_closed_pipe_stops_the_agent_quietly(gateway):
    gateway.script = [Reply(["word "] * 10_000, interval=0.01)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "run", "--json", "Talk."], **pipes) as process:
        next(line for line in process.stdout if b"text_delta" in line)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert gateway.requests[0].disconnected.wait(60)


def test_a_missing_key_is_taken_from_an_ordinary_dotenv(gateway, monkeypatch, workspace):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    gateway.script = echo
    (workspace / ".env").write_text("OTHER=1\n")
    [line] = cli("run", "Hi.", code=2).stderr.splitlines()
    assert "no API key" in line
    (workspace / ".env").write_text(f"PYTHONPATH=src\nDEEPSEEK_API_KEY={KEY}\n")
    assert cli("run", "Hi.").stdout == "re: Hi.\n"


def test_doctor_finds_a_lossy_route_and_verifies_its_repair(gateway, workspace):
    gateway.script = lambda request: Reply("Whole.\x1b[2J", ending="stop-reason")
    assert "--heal-trust stop-reason" in cli("run", "One.", "--session", "s", code=1).stderr
    report = cli("doctor", code=1).stdout
    assert "PROBLEM streams   deepseek-official/deepseek-v4-flash lost 1 reply" in report
    for topic in ("runtime", "key", "sandbox", "bridge"):
        assert f"ok      {topic}" in report

    (workspace / "rules.yml").write_text(report[report.index("rules:\n") :].split("\n\n")[0])
    assert "[healed]" in cli("run", "Two.", "--session", "s", "--heal-rules", "rules.yml").stderr
    report = cli("doctor", "--heal-rules", "rules.yml").stdout
    assert "1 arrived since, and none was lost" in report
    assert "covers this route" in report

    [listed] = records(cli("sessions", "list", "--json").stdout)
    assert (listed["id"], listed["cwd"], listed["prompt"]) == ("s", str(workspace), "One.")
    first, failure, *rest = cli("sessions", "show", "s").stdout.splitlines()
    assert (first, rest) == ("> One.", ["> Two.", "Whole."])
    assert "STREAM_CLOSED" in failure
    assert "not found" in cli("sessions", "show", "absent", code=1).stderr


def test_runtime_install_prints_the_executable():
    assert os.access(cli("runtime", "install", "--version", CURRENT).stdout.strip(), os.X_OK)
    assert "not one that" in cli("runtime", "install", "--version", "9", code=1).stderr


def test_a_terminal_streams_text_without_its_codes(gateway, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    hold = threading.Event()
    gateway.script = [
        Reply("Lost", ending="open", close="reset"),
        Call("read", {"file_path": "[bold]\x1b]0;title\x07\x9b2Jabsent"}),
        Reply(["First \x1b[3", "1m[red]second\x9b", "2J."], hold=hold),
    ]
    with on_terminal("run", "Hi.") as terminal:
        terminal.expect("First ")
        hold.set()
        assert terminal.wait() == 0
    shown = terminal.shown.decode()
    assert "First [red]second.\r\n" in shown
    assert "[tool] read [bold]absent" in shown
    assert shown.replace("\r\n", "").isprintable()


def test_approvals_come_from_the_terminal_while_the_prompt_is_piped(gateway, workspace):
    hold = threading.Event()
    gateway.script = [
        Reply(["Early", "."], calls=[escalation("touch refused #\r\x1b[2Kls")], hold=hold),
        escalation("touch allowed"),
        "Done.",
    ]
    with on_terminal("run", "--permission-mode", "read-only", stdin="y\ny\n") as terminal:
        terminal.expect("Early")
        terminal.type("y\n")  # Before the question, so no answer to it.
        terminal.expect("y\r\n")
        hold.set()
        terminal.expect("[y/N]")
        terminal.type("\n")
        terminal.expect("[y/N]", times=2)
        terminal.type("y\n")
        assert terminal.wait() == 0
    assert rb"command (escaped): 'touch refused #\r\x1b[2Kls'" in terminal.shown
    assert [path.name for path in workspace.iterdir()] == ["allowed"]


@pytest.mark.parametrize("answer, cue", [(held("Busy"), "Busy"), (escalation("touch x"), "[y/N]")])
def test_ctrl_c_stops_the_agent_and_says_how_to_continue(gateway, tmp_path, workspace, answer, cue):
    gateway.script = [answer, "Continued."]
    flags = ["--home", str(tmp_path / "my home"), "--permission-mode", "read-only"]
    with on_terminal("run", "Start.", *flags) as terminal:
        terminal.expect(cue)
        terminal.type("\x03")
        assert terminal.wait() == -signal.SIGINT
    assert b"Traceback" not in terminal.shown
    _, *arguments = shlex.split(terminal.shown.decode().partition("To continue: ")[2])
    assert cli(*arguments).stdout == "Continued.\n"
    assert gateway.requests[-1].user_texts == ["Start.", "Go on."]
    assert not list(workspace.iterdir())


def test_a_continued_session_takes_this_commands_permission_mode(gateway, workspace):
    gateway.script = ["Ready.", bash("touch made"), "Refused."]
    assert "this starts one" in cli("run", "One.", "--session", "s").stderr
    done = cli("run", "Two.", "--session", "s", "--permission-mode", "read-only")
    assert done.stdout == "Refused.\n"
    assert not (workspace / "made").exists()


def test_a_private_gateways_session_goes_nowhere_else_unasked(gateway):
    gateway.script = echo
    route = ["--api", "openai-completions", "--base-url", f"{gateway.url}/v1", "--model", "m"]
    cli("run", "A secret.", "--session", "s", *route, "--api-key-env", "DEEPSEEK_API_KEY")
    said = cli("run", "Next.", "--session", "s", code=2).stderr
    assert "provider 'gateway'" in said
    assert "or --provider deepseek-official" in said
    assert len(gateway.requests) == 1
    assert cli("run", "Next.", "--session", "s", "--provider", "deepseek-official").stdout


def test_doctor_is_not_fooled_by_one_lucky_reply(gateway):
    gateway.script = [Reply("Lost.", ending="closed"), "Whole."] * 2
    for code in (1, 0, 1, 0):
        done = cli("run", "Go.", code=code)
        assert ("--heal-trust=closed" in done.stderr) == bool(code)
    assert "which may be luck" in cli("doctor", code=1).stdout


def test_run_works_on_a_runtime_with_nothing_to_approve(gateway):
    gateway.script = ["Hi."]
    minimal = "run", "Go.", "--profile", "sdk-minimal"
    assert "give --permission-mode danger-full-access" in cli(*minimal, code=2).stderr
    assert cli(*minimal, "--permission-mode", "danger-full-access").stdout == "Hi.\n"
    assert cli("--version").stdout == f"dsh-trio {version('dsh-trio')}\n"
