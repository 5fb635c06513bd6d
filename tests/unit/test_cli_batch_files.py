"""The tasks and results files, as people save, edit and damage them."""

import json

import pytest

from dsh_trio import HarnessError
from dsh_trio._cli._outcome import Outcome
from dsh_trio._cli._results import open_results
from dsh_trio._cli._tasks import TasksFile

A, B, C = ({"id": name, "prompt": f"do {name} é"} for name in "abc")


@pytest.fixture
def load(tmp_path):
    def load(*tasks, raw=None):
        path = tmp_path / "tasks.jsonl"
        path.write_bytes(raw or "".join(json.dumps(task) + "\n" for task in tasks).encode())
        return TasksFile(str(path))

    return load


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def batch(load, output):
    def batch(*tasks, status="ok", retry_failed=False):
        """Record a result for each unfinished task, and return their prompts."""
        file = load(*tasks)
        with open_results(str(output), file, retry_failed=retry_failed) as results:
            results.start()
            pending = [task for key, task in file.tasks.items() if key not in results.statuses]
            for task in pending:
                results.add(task, Outcome().record() | {"status": status})
        return [task.prompt for task in pending]

    return batch


def column(path, name):
    return [json.loads(line)[name] for line in path.read_bytes().splitlines()]


def test_a_bom_crlf_and_blank_lines_change_nothing(load):
    clean = load({"prompt": "one\u2028é"}, {"id": 2, "prompt": "two"})
    text = '\ufeff\r\n{"prompt": "one\u2028é"} \r\n \t\r\n{"prompt":"two","id":2,"timeout":null}'
    assert load(raw=text.encode()).tasks == clean.tasks


@pytest.mark.parametrize(
    "line, cause",
    [
        (b'{"prompt": "x",}', "one JSON object"),
        (b'"x"', "one JSON object"),
        (b'{"id": "x"}', "missing required field `prompt`"),
        (b'{"prompt": " "}', "the prompt is empty"),
        (b'{"prompt": "caf\xe9"}', "not UTF-8"),
        (b'{"prompt": "\\ud83d"}', "lone surrogate"),
        (b'{"prompt": [{"type": "video"}]}', "unknown type"),
        (b'{"prompt": "x", "prompt": "y"}', "'prompt' is repeated"),
        (b'{"prompt": "x", "cwd": "y"}', "unknown key 'cwd'.*workspace"),
        (b'{"prompt": "x", "timeout": 0}', "timeout"),
        (b'{"prompt": "x", "meta": NaN}', "NaN is not JSON"),
        (b'{"prompt": "x", "id": true}', "id"),
        (b'{"prompt": "x", "id": "7"}', "already used on line 1"),
        pytest.param(b"[" * 100_000, "", id="deep"),
    ],
)
def test_a_bad_line_is_reported_by_number(load, line, cause):
    with pytest.raises(ValueError, match=f"line 3: .*{cause}"):
        load(raw=b'{"id": 7, "prompt": "fine"}\n\n' + line)


def test_workspaces_are_relative_to_the_tasks_file(load, workspace):
    file = load(A | {"workspace": "workspace"}, B | {"workspace": "absent"})
    assert file.workspace_of(file.tasks["a"]) == str(workspace)
    file.check_workspaces(["a"])
    with pytest.raises(ValueError, match="line 2: the workspace is not a directory"):
        file.check_workspaces(["a", "b"])


def test_a_file_cut_at_any_byte_ends_with_one_result_for_each_task(batch, output, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    batch(A, B)
    whole = output.read_bytes()
    for cut in range(len(whole)):
        output.write_bytes(whole[:cut])
        assert len(batch(A, B)) == 2 - whole[: cut + 1].count(b"\n")
        assert output.read_bytes() == whole


def test_tasks_without_ids_survive_reordering_and_insertion(batch, output):
    x, y, z = ({"prompt": name} for name in "xyz")
    assert batch(x, y, x) == ["x", "y", "x"]
    assert batch(z, x, x, y, x) == ["z", "x"]
    assert len(set(column(output, "id"))) == 5


@pytest.mark.parametrize("edit", [{"prompt": "new"}, {"workspace": "."}, {"meta": 1}])
def test_an_edited_task_runs_again_and_its_old_result_is_saved(batch, output, edit):
    batch(A, B, C)
    before = output.read_bytes().splitlines(keepends=True)
    assert len(batch(B | edit, A | {"timeout": 5})) == 1
    assert column(output, "id") == ["a", "c", "b"]
    assert output.with_name("results.jsonl.old").read_bytes() == before[1]


def test_failures_are_kept_unless_a_retry_is_asked_for(batch, output):
    batch(A)
    batch(A, B, status="failed")
    assert batch(A, B) == []
    assert batch(A, B, retry_failed=True) == [B["prompt"]]
    assert column(output, "status") == ["ok", "ok"]


@pytest.mark.parametrize("content", [b"my notes", b'{"id": "a", "prompt": "x"}', b'{"id": \n\n'])
def test_another_file_is_never_overwritten(batch, output, content):
    output.write_bytes(content)
    with pytest.raises(ValueError, match="line 1 is not a batch result"):
        batch(A)
    assert output.read_bytes() == content


def test_the_output_cannot_be_the_input(batch, output):
    output.symlink_to("tasks.jsonl")
    with pytest.raises(ValueError, match="would overwrite the tasks file"):
        batch(A)


def test_one_batch_at_a_time_writes_an_output(batch, load, output):
    with (
        open_results(str(output), load(A), retry_failed=False),
        pytest.raises(HarnessError, match="another batch"),
    ):
        batch(A)
    assert batch(A) == [A["prompt"]]
