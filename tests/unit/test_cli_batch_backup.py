"""No result is lost, whatever tasks do to the batch's files, and even if it is then killed."""

import errno
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from dsh_trio import HarnessError
from dsh_trio._cli._backup import Backup, recover
from dsh_trio._cli._kept import KeptFile
from tests.batch_files import A, B, C, Folder, column, record

DAMAGE = [
    "rm results.jsonl",
    "mv results.jsonl elsewhere",
    "cp results.jsonl copy && mv copy results.jsonl",
    ": > results.jsonl",
    "truncate -s 20 results.jsonl",
    "cp results.jsonl.old results.jsonl",
    "echo notes >> results.jsonl",
    "tr a z < results.jsonl > copy && cat copy > results.jsonl",
    "rm results.jsonl && mkdir results.jsonl",
    "rm results.jsonl && mkfifo results.jsonl",
    "ln -sf ../outside/results.jsonl results.jsonl",
    "rm tasks.jsonl results.jsonl.old",
    ": > tasks.jsonl",
    "cd .. && rm -r work",
    "cd .. && mv work moved",
    "cd .. && rm -r work && ln -s outside work",
    "cd .. && rm -r work && touch work",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    (tmp_path / "work").mkdir()
    return Folder(tmp_path / "work", tmp_path / "home")


@contextmanager
def running(folder, *flags, killed=False):
    """A batch of A, B and C. It gives a function that ends one of them."""
    tasks = folder.load(A, B, C)
    finish = (lambda backup: None) if killed else Backup.finish
    with patch.object(Backup, "finish", finish), folder.open(tasks, *flags) as results:
        yield lambda key, *others: results.add(tasks.tasks[key], record(), set(others))


def rerun(folder):
    recover(folder.homes, str(folder.output))


@pytest.mark.parametrize("killed", [False, True], ids=["ends", "killed"])
@pytest.mark.parametrize("goes_on", [False, True], ids=["last", "midway"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_the_files_are_put_back(folder, tmp_path, damage, goes_on, killed):
    outside = tmp_path / "outside/results.jsonl"
    outside.parent.mkdir()
    outside.write_text("not ours")
    folder.batch(A, status="failed")
    folder.output.chmod(0o640)
    with running(folder, "--retry-failed", killed=killed) as end:
        given = folder.tasks.read_bytes()
        end("a")
        subprocess.run(damage, shell=True, cwd=folder.path, check=True)
        if goes_on:
            end("b", "c")
    rerun(folder)
    assert column(folder.output, "id") == (["a", "b"] if goes_on else ["a"])
    assert set(column(folder.output, "status")) == {"ok"}
    assert folder.output.stat().st_mode & 0o777 == 0o640
    assert column(folder.path / "results.jsonl.old", "status") == ["failed"]
    assert folder.tasks.read_bytes() == given
    assert [path.read_text() for path in outside.parent.iterdir()] == ["not ours"]


def test_what_another_wrote_in_the_results_file_is_set_aside(folder):
    with running(folder) as end:
        for key in "ab":
            folder.output.write_text(f"before {key}")
            end(key)
    assert column(folder.output, "id") == ["a", "b"]
    found = sorted(folder.path.glob("results.jsonl.found*"))
    assert [path.read_text() for path in found] == ["before a", "before b"]


@pytest.mark.parametrize("killed", [False, True])
def test_an_edited_tasks_file_stays_and_the_given_one_is_saved(folder, killed):
    with running(folder, killed=killed):
        folder.load(A)
    rerun(folder)
    assert column(folder.tasks, "id") == ["a"]
    assert column(folder.path / "tasks.jsonl.old", "id") == ["a", "b", "c"]


def test_the_file_is_left_alone_while_the_task_that_took_it_may_bring_it_back(folder):
    with running(folder) as end:
        folder.output.unlink()
        end("a", "b")
        assert not folder.output.exists()
        end("b", "c")
        assert column(folder.output, "id") == ["a", "b"]


def test_deleting_the_results_of_a_batch_that_ended_starts_afresh(folder):
    folder.batch(A)
    folder.output.unlink()
    rerun(folder)
    assert folder.batch(A) == [A["prompt"]]


def test_results_added_since_the_kill_are_kept(folder, tmp_path):
    with running(folder, killed=True) as end:
        end("a")
    Folder(folder.path, tmp_path / "other-home").batch(A, B, C)
    rerun(folder)
    assert column(folder.output, "id") == ["a", "b", "c"]


def test_a_home_in_the_workspace_does_not_hold_the_backup(folder):
    folder.homes.insert(0, folder.path / "home")
    with running(folder, killed=True) as end:
        end("a")
        subprocess.run(["rm", "-r", folder.path], check=True)
    rerun(folder)
    assert column(folder.output, "id") == ["a"]


def test_deleting_the_lock_lets_no_second_batch_in(folder):
    with running(folder):
        (folder.path / ".results.jsonl.lock").unlink()
        with pytest.raises(HarnessError, match="another batch"):
            rerun(folder)


@contextmanager
def full_disk(under):
    def failing(method):
        def fail(file, *line):
            if under not in file.path.parents:
                return method(file, *line)
            file.lines += line
            raise OSError(errno.ENOSPC, "No space left on device")

        return fail

    with patch.multiple(KeptFile, append=failing(KeptFile.append), write=failing(KeptFile.write)):
        yield


def test_a_result_that_the_home_has_no_room_for_reaches_the_output(folder):
    with pytest.raises(OSError, match="No space"), running(folder) as end, full_disk(*folder.homes):
        end("a")
    assert column(folder.output, "id") == ["a"]


def test_a_result_that_the_output_has_no_room_for_waits_in_the_backup(folder):
    folder.output.touch()
    with full_disk(folder.path), pytest.raises(HarnessError, match="safe"), running(folder) as end:
        end("a")
    rerun(folder)
    assert column(folder.output, "id") == ["a"]


def test_a_stale_backup_leaves_results_that_were_retried_since(folder, tmp_path):
    tasks = folder.load(A, B)
    with patch.object(Backup, "finish", lambda backup: None), folder.open(tasks) as results:
        results.add(tasks.tasks["a"], record("failed"))
    Folder(folder.path, tmp_path / "other-home").batch(A, B, flags=["--retry-failed"])
    recover(folder.homes, str(folder.output))
    assert column(folder.output, "status") == ["ok", "ok"]
    assert not list((tmp_path / "home" / "batches").iterdir())
