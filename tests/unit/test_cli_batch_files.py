"""The tasks and results files, as people save, edit and damage them."""

import shutil
from pathlib import Path

import pytest

from dsh_trio import HarnessError
from dsh_trio._cli._tasks import TasksFile
from tests.batch_files import A, B, C, Folder, column

RELEASED = Path(__file__).parents[1] / "data/batch-0.1.0"


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, tmp_path / "home")


@pytest.fixture
def load(folder):
    return folder.load


@pytest.fixture
def output(folder):
    return folder.output


@pytest.fixture
def batch(folder):
    return folder.batch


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
        (b'{"prompt": "x", "id": 7.0}', "already used on line 1"),
        (b'{"prompt": "x", "id": 7.5}', "not an exact integer"),
        (b'{"prompt": "x", "id": 9007199254740993.0}', "not an exact integer"),
        (b'{"prompt": "x", "tools": []}', "unknown key 'tools'.*builtin_tools"),
        (b'{"prompt": "x", "options": {}}', "unknown key 'options'"),
        (b'{"prompt": "x", "model": 4}', "model must be"),
        (b'{"prompt": "x", "permission_mode": "all"}', "read-only"),
        (b'{"prompt": "x", "builtin_tools": "read"}', "builtin_tools must be a list"),
        (b'{"prompt": "x", "budget": 5}', "budget must be an object of steps, tokens"),
        (b'{"prompt": "x", "budget": {"step": 5}}', "unknown key 'step' in budget.*steps"),
        (b'{"prompt": "x", "budget": {"steps": "5"}}', "steps must be an integer"),
        (b'{"prompt": "x", "subagents": {"a": {}}}', "description"),
        (b'{"prompt": "x", "subagents": {"a": {"cwd": "/"}}}', "unknown key 'cwd' in the subagent"),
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


@pytest.mark.parametrize("ending", [b"\r", b"\r\n", b"\n\n\xef\xbb\xbf"])
def test_results_saved_with_other_line_endings_are_all_kept(batch, output, ending):
    batch(A, B)
    whole = output.read_bytes()
    output.write_bytes(whole.replace(b"\n", ending))
    assert batch(A, B) == []
    assert output.read_bytes() == whole


def test_results_joined_on_one_line_are_not_dropped_as_torn(batch, output):
    batch(A, B)
    output.write_bytes(output.read_bytes().replace(b"\n", b""))
    with pytest.raises(ValueError, match="line 1 is not a batch result"):
        batch(A, B)


def test_an_id_that_pandas_wrote_as_a_float_is_the_same_id(batch, output):
    batch(A | {"id": 1})
    assert batch(A | {"id": 1.0}, B | {"id": 2.0}) == [B["prompt"]]
    assert list(map(repr, column(output, "id"))) == ["1", "2"]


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
    assert batch(A, B, flags=["--retry-failed"]) == [B["prompt"]]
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


def test_one_batch_at_a_time_writes_an_output(batch, folder):
    with (
        folder.open(folder.load(A)),
        pytest.raises(HarnessError, match="another batch"),
    ):
        batch(A)
    assert batch(A) == [A["prompt"]]


@pytest.mark.parametrize(
    "flags, change",
    [
        ("--model pro", 'model was "deepseek-v4-flash" and is now "pro"'),
        ("--provider mine", 'provider was "deepseek-official" and is now "mine"'),
        ("--max-tokens 9", "max_tokens was unset and is now 9"),
        ("--reasoning-effort high", "reasoning_effort was unset"),
        ("--system-prompt Brief.", 'system_prompt was unset and is now "Brief."'),
        ("--permission-mode read-only", 'permission_mode was "workspace-write"'),
        ("--tools none", r"builtin_tools was unset and is now \[\]"),
        ("--profile sdk-minimal", 'profile was "sdk"'),
        ("--patch {}/tasks.jsonl", "patches was unset"),
        ("--mcp db=http://127.0.0.1:1", r'mcp_servers was unset and is now \["db"\]'),
        ("--cwd {}/workspace", 'cwd was "." and is now "workspace"'),
    ],
)
def test_results_of_other_options_are_not_mixed(batch, output, workspace, flags, change):
    flags = flags.format(output.parent).split()
    batch(A)
    before = output.read_bytes()
    with pytest.raises(ValueError, match=f"line 1 was produced with other options: {change}"):
        batch(A, B, flags=flags)
    assert output.read_bytes() == before
    assert batch(A, B, flags=[*flags, "--allow-mixed"]) == [B["prompt"]]
    first, second = column(output, "agent")
    assert first == {"provider": "deepseek-official", "model": "deepseek-v4-flash"} != second


def test_the_mode_in_the_environment_is_recorded(batch, monkeypatch):
    monkeypatch.setenv("DSH_PERMISSION_MODE", "read-only")
    batch(A)
    monkeypatch.delenv("DSH_PERMISSION_MODE")
    assert batch(A, flags=["--permission-mode", "read-only"]) == []
    with pytest.raises(ValueError, match='permission_mode was "read-only"'):
        batch(A)


@pytest.mark.parametrize("task", [A, A | {"workspace": "."}])
def test_one_checkouts_result_does_not_count_for_another(tmp_path, task):
    first, second = (Folder(tmp_path / "all" / name, tmp_path / "home") for name in "ab")
    for each in (first, second):
        each.path.mkdir(parents=True)
        each.output = tmp_path / "all" / "results.jsonl"
    first.batch(task)
    with pytest.raises(ValueError, match='cwd was "a" and is now "b"'):
        second.batch(task)
    moved = Folder((tmp_path / "all").rename(tmp_path / "moved") / "a", tmp_path / "home")
    moved.output = tmp_path / "moved" / "results.jsonl"
    assert moved.batch(task) == []


def test_options_that_do_not_shape_an_answer_may_change(batch):
    batch(A)
    flags = "--model deepseek-v4-flash --permission-mode workspace-write -j 2 --timeout 5 --heal"
    flags += " --max-steps 9 --token-budget 9"
    assert batch(A, flags=[*flags.split(), "--base-url", "http://127.0.0.1:1"]) == []


def test_a_tasks_own_options_are_part_of_it_but_for_its_budget(batch, output):
    big, small = ({"prompt": "x", "model": model} for model in ("big", "small"))
    batch(big, small, A)
    assert batch(small, big | {"budget": {"steps": 5}}, A | {"model": None}) == []
    assert batch(small, big, flags=["--model", "unused"]) == []
    assert batch(small, big, A | {"model": "big"}) == [A["prompt"]]
    assert [agent["model"] for agent in column(output, "agent")] == ["big", "small", "big"]


def test_counts_may_be_written_with_a_point(load):
    whole = load({"prompt": "x", "max_tokens": 9, "budget": {"steps": 2}})
    pointed = load({"prompt": "x", "max_tokens": 9.0, "budget": {"steps": 2.0}})
    assert pointed.fingerprints == whole.fingerprints


def test_a_task_may_only_narrow_the_permission_mode(load):
    tasks = load(A | {"permission_mode": "read-only"}, B | {"permission_mode": "workspace-write"})
    tasks.check_modes("workspace-write")
    with pytest.raises(ValueError, match=r"line 2: .*give --permission-mode workspace-write"):
        tasks.check_modes("read-only")


def test_results_that_are_all_redone_may_get_another_model(batch, output):
    batch(A, status="failed")
    batch(A, flags=["--retry-failed", "--model", "pro"])
    assert column(output, "agent")[0]["model"] == "pro"


def test_files_that_0_1_0_wrote_open_unchanged(folder, output, capsys):
    shutil.copytree(RELEASED, folder.path, dirs_exist_ok=True)
    tasks = TasksFile(str(folder.path / "tasks.jsonl"))
    with folder.open(tasks) as results:
        assert list(results.statuses) == list(tasks.tasks)
        assert list(results.statuses.values()) == [*["ok"] * 5, "failed", "truncated", "timeout"]
        assert results.usage.input_tokens == 66
    assert output.read_bytes() == (RELEASED / "results.jsonl").read_bytes()
    assert "8 earlier results kept, with no record of the model" in capsys.readouterr().err
    with folder.open(tasks, "--retry-failed") as results:
        assert len(results.statuses) == 5
    retired = output.with_name("results.jsonl.old").read_bytes()
    assert output.read_bytes() + retired == (RELEASED / "results.jsonl").read_bytes()
