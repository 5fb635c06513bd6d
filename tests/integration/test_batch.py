"""`dsh-trio batch` on the real runtime."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from dsh_trio._cli._blame import CHECK_PROMPT
from dsh_trio.testing import Call, Gateway, HttpError, Reply
from tests.support import bash, echo, held

COMMAND = [sys.executable, "-m", "dsh_trio", "batch", "tasks.jsonl", "-o", "results.jsonl"]
TASKS = int(os.environ.get("TASKS", "200"))


@pytest.fixture(autouse=True)
def user(isolated_environment, monkeypatch, gateway, workspace):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "scripted-key")
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    monkeypatch.chdir(workspace)


def write_tasks(tasks):
    Path("tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))


def named(*names):
    return [{"id": name, "prompt": name} for name in names]


def batch(*flags, code=0):
    done = subprocess.run([*COMMAND, *flags], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def results():
    found = [json.loads(line) for line in Path("results.jsonl").read_bytes().splitlines()]
    by_id = {result["id"]: result for result in found}
    assert len(by_id) == len(found)
    return by_id


def statuses():
    return {id: result["status"] for id, result in results().items()}


@pytest.mark.timeout(400)
def test_many_tasks_killed_half_way_end_with_one_result_each():
    tasks = [{"id": number, "prompt": f"task {number}"} for number in range(TASKS)]
    write_tasks(tasks)
    half_way, asked = threading.Event(), []

    def first_script(request):
        if int(request.prompt.split()[1]) >= TASKS // 2:
            half_way.set()
        return echo(request)

    with Gateway(first_script, record=False) as first:
        with subprocess.Popen([*COMMAND, "-j", "32", "--base-url", first.url]) as process:
            reached = half_way.wait(180)
            process.kill()
        assert reached
    whole_lines = Path("results.jsonl").read_bytes().split(b"\n")[:-1]
    finished = {json.loads(line)["prompt"] for line in whole_lines}
    assert TASKS // 2 - 50 < len(finished) < TASKS

    write_tasks(reversed(tasks))
    with Gateway(lambda r: asked.append(r.prompt) or echo(r), record=False) as second:
        summary = batch("-j", "32", "--base-url", second.url)
    assert sorted(asked) == sorted({task["prompt"] for task in tasks} - finished)
    responses = {id: result["response"] for id, result in results().items()}
    assert responses == {number: f"re: task {number}" for number in range(TASKS)}
    assert f"{TASKS:,} tasks: {TASKS:,} ok; {11 * TASKS:,} tokens in, {7 * TASKS:,} out" in summary


def test_failures_do_not_stop_the_rest_and_can_be_retried(gateway):
    answers = {
        "denied": HttpError(400),
        "slow": held(),
        "cut": Reply("H", stop_reason="max_tokens"),
    }
    gateway.script = lambda request: answers.get(request.prompt, "Fine.")
    tasks = named("denied", "slow", "cut", "good")
    tasks[1]["timeout"] = 0.5
    tasks[3]["meta"] = {"label": [1]}
    write_tasks(tasks)
    assert "[failed] denied: INVALID_REQUEST" in batch(code=1)
    assert statuses() == {"denied": "failed", "slow": "timeout", "cut": "truncated", "good": "ok"}
    assert results()["slow"]["response"] is None
    assert results()["good"]["meta"] == {"label": [1]}

    gateway.script = echo
    write_tasks([*named("denied", "slow", "cut"), tasks[3]])
    batch(code=1)
    batch("--retry-failed")
    responses = [results()[task["id"]]["response"] for task in tasks]
    assert responses == ["re: denied", "re: slow", "re: cut", "Fine."]


def test_time_in_the_queue_does_not_count_against_a_task(gateway):
    gateway.script = lambda request: held() if request.prompt == "stuck" else "Fine."
    write_tasks(named("stuck", "queued"))
    batch("-j", "1", "--timeout", "3", code=1)
    assert statuses() == {"stuck": "timeout", "queued": "ok"}


def test_a_tasks_workspace_is_its_sandbox(gateway, workspace):
    def script(request):
        if request.tool_results:
            return request.tool_results[0]
        command = f"echo {request.prompt} > own; echo x > ../escaped"
        return Call("bash", {"description": "Write", "command": command})

    gateway.script = script
    for name in "ab":
        (workspace / name).mkdir()
    write_tasks([{"id": name, "prompt": name, "workspace": name} for name in "ab"])
    batch()
    assert [(workspace / name / "own").read_text() for name in "ab"] == ["a\n", "b\n"]
    assert not (workspace / "escaped").exists()


def test_a_bad_line_costs_no_model_call(gateway):
    write_tasks([*named("a"), {"promt": "b"}, *named("a")])
    assert [line.split(", line ")[1][0] for line in batch(code=2).splitlines()] == ["2", "3"]
    assert not gateway.requests
    assert not Path("results.jsonl").exists()


def test_ctrl_c_keeps_what_is_done_and_a_second_batch_is_refused(gateway):
    stuck = threading.Event()
    gateway.script = lambda request: "Fine." if request.prompt == "a" else stuck.set() or held()
    write_tasks(named("a", "b", "c"))
    master, slave = os.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen([*COMMAND, "-j", "1"], stderr=slave, env=environment) as process:
        try:
            assert stuck.wait(60)
            assert "another batch is writing" in batch(code=1)
        finally:
            process.send_signal(signal.SIGINT)
        shown = b""
        while b"same command again" not in shown:
            shown += os.read(master, 65536)
    os.close(master)
    os.close(slave)
    assert process.returncode == -signal.SIGINT
    assert b"1/3" in shown
    assert b"3 tasks: 2 not run, 1 ok" in shown
    assert statuses() == {"a": "ok"}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_a_background_job_puts_the_files_back(gateway, workspace, stop):
    stuck = threading.Event()

    def script(request):
        if request.prompt == "a":
            return "Fine."
        return stuck.set() or held() if request.tool_results else bash("rm *.jsonl")

    gateway.script = script
    write_tasks(named("a", "b"))
    in_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    with subprocess.Popen([*in_background, *COMMAND, "-j1"], stderr=subprocess.PIPE) as process:
        try:
            assert stuck.wait(60)
        finally:
            for number in (signal.SIGINT, stop, stop):
                process.send_signal(number)
        assert b"2 tasks: 1 ok, 1 not run" in process.communicate()[1]
    assert process.returncode == -stop
    assert statuses() == {"a": "ok"}
    assert {path.name for path in workspace.iterdir()} == {"results.jsonl", "tasks.jsonl"}


def test_a_task_whose_workspace_vanishes_under_it_is_left_to_do(gateway, workspace):
    (workspace / "own").mkdir()
    gateway.script = lambda request: shutil.rmtree(workspace / "own", True) or bash("pwd")
    write_tasks([{"id": "a", "prompt": "a", "workspace": "own"}])
    assert "[left to do] a: its workspace is gone" in batch("--max-steps", "3", code=1)
    assert statuses() == {}


def test_no_result_is_lost_to_git_stash_or_to_a_kill_after_git_clean(gateway):
    git = "git -c user.name=a -c user.email=a@example.com"
    commands = {"b": f"{git} stash -u && {git} stash pop", "d": f"{git} clean -fdx"}
    cleaned = threading.Event()

    def script(request):
        if request.prompt in commands and not request.tool_results:
            return bash(commands[request.prompt])
        return cleaned.set() or held() if request.prompt == "d" else "Fine."

    gateway.script = script
    subprocess.run(f"git init -q && {git} commit -q --allow-empty -m x", shell=True, check=True)
    write_tasks(named(*"abcde"))
    with subprocess.Popen([*COMMAND, "-j", "1"]) as process:
        reached = cleaned.wait(60)
        process.kill()
    assert reached
    assert os.listdir() == [".git"]

    gateway.script = echo
    assert "was put back with its 3 results" in batch()
    responses = {id: result["response"] for id, result in results().items()}
    assert responses == dict.fromkeys("abc", "Fine.") | {"d": "re: d", "e": "re: e"}
    assert 'is now "other"' in batch("--model", "other", code=2)


@pytest.mark.parametrize(
    "fault, flags",
    [
        (HttpError(401), ""),
        (HttpError(400, "No such model"), "--runtime-version 0.1.5rc1"),
        (HttpError(402), "--api openai-completions --model m --api-key-env DEEPSEEK_API_KEY"),
        (Reply("Cut", ending="stop-reason"), ""),
    ],
    ids=["key", "model", "credit", "stream"],
)
def test_a_fault_that_strikes_every_task_leaves_them_to_do(gateway, fault, flags):
    gateway.script = lambda request: "Fine." if request.prompt == "a" else fault
    write_tasks(named(*"abcd"))
    said = batch("-j", "1", "--base-url", gateway.url, *flags.split(), code=1)
    assert "stopped, as no task can succeed" in said
    assert "Fix that, and run the same command again" in said
    assert statuses() == {"a": "ok"}
    assert {request.prompt for request in gateway.requests} <= {"a", "b", CHECK_PROMPT}


def test_a_task_that_could_not_be_tried_is_left_to_do_and_stops_no_other(gateway, workspace):
    def script(request):
        if request.prompt == "a":
            (workspace / "own").rmdir()
        return HttpError(403) if request.prompt == "b" else "Fine."

    gateway.script = script
    (workspace / "own").mkdir()
    write_tasks([*named("a", "b"), {"id": "c", "prompt": "c", "workspace": "own"}, *named("d")])
    said = batch("-j", "1", code=1)
    assert "[left to do] b: AUTH" in said
    assert "[left to do] c: its workspace is gone" in said
    assert statuses() == {"a": "ok", "d": "ok"}


def test_each_task_is_its_own_agent_and_a_broken_model_stops_no_other(gateway):
    def script(request):
        if request.model == "absent":
            return HttpError(400, "No such model")
        return Call("glob", {"pattern": "*"}) if request.prompt == "loop" else "Fine."

    gateway.script = script
    helper = {"description": "Helps.", "model": "tiny"}
    own = {"model": "big", "system_prompt": "Be brief.", "subagents": {"helper": helper}}
    write_tasks(
        [
            *({"id": id, "prompt": id, "model": "absent"} for id in ("lost", "skipped")),
            {"id": "own", "prompt": "own", **own, "builtin_tools": ["read", "bash"]},
            {"id": "loop", "prompt": "loop", "budget": {"steps": 9, "tokens": 1000}},
            {"id": "typo", "prompt": "typo", "builtin_tools": ["raed"]},
            *named("plain"),
        ]
    )
    route = ["--api", "openai-completions", "--base-url", gateway.url, "--model", "small"]
    said = batch(*route, "-j", "1", "--tools", "read,glob", "--max-steps", "2", code=1)
    assert "no task on absent can succeed" in said
    codes = {id: (result["error"] or {}).get("code") for id, result in results().items()}
    assert codes == {"own": None, "loop": "BUDGET", "typo": "BAD_OPTION", "plain": None}
    assert [(request.prompt, request.model) for request in gateway.requests] == [
        *[("lost", "absent"), (CHECK_PROMPT, "absent"), ("own", "big")],
        *[("loop", "small"), ("loop", "small"), (CHECK_PROMPT, "small"), ("plain", "small")],
    ]
    request = gateway.requests[2]
    assert (sorted(request.tools), "Be brief." in request.system) == (["helper", "read"], True)
    assert results()["own"]["agent"] == {"provider": "gateway", **own, "builtin_tools": ["read"]}


def test_an_outage_that_spends_the_steps_is_not_the_tasks_failure(gateway):
    gateway.script = lambda request: "OK" if request.prompt == CHECK_PROMPT else HttpError(500)
    write_tasks(named("a"))
    assert "[left to do] a: BUDGET" in batch("--max-steps", "1", code=1)
    assert "there are: bash" in batch("--tools", "raed", code=2)
    assert statuses() == {}
