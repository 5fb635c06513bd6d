"""The README's test command, on a PATH where stand-ins record what would be installed and run."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ("bwrap", "chromium", "git", "npx")


@pytest.fixture
def check(tmp_path):
    def stand_in(path, body):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def check(*programs, user=0):
        folder = tmp_path / "bin"
        stand_in(folder / "id", f"echo {user}")
        stand_in(folder / "python3", "")
        for path in [tmp_path / ".nox/nox/bin/nox", *(folder / name for name in programs)]:
            stand_in(path, f'echo {path.name} "$@"')
        for name in ("bash", "dirname", "env"):
            (folder / name).symlink_to(shutil.which(name))
        for script in (".ci/run", "tools/check.sh"):
            (tmp_path / script).parent.mkdir()
            shutil.copy(ROOT / script, tmp_path / script)
        argv = [tmp_path / ".ci/run", "-s", "lint"]
        return subprocess.run(argv, env={"PATH": str(folder)}, capture_output=True, text=True)

    return check


def test_with_every_tool_it_only_runs_nox(check):
    done = check(*TOOLS, "apt-get")
    assert (done.returncode, done.stdout, done.stderr) == (0, "nox -s lint\n", "")


@pytest.mark.parametrize("user, first", [(0, "apt-get"), (1000, "sudo")])
def test_it_installs_what_is_missing_and_says_so(check, user, first):
    done = check("git", "npx", "apt-get", "sudo", user=user)
    _, install, nox = done.stdout.splitlines()
    assert install.startswith(first)
    assert install.endswith("--no-install-recommends bubblewrap chromium")
    assert nox == "nox -s lint"
    assert "installing with apt-get, as the tests need them: bubblewrap chromium" in done.stderr


@pytest.mark.parametrize("installers", [(), ("apt-get",)])
def test_what_it_cannot_install_it_names(check, installers):
    done = check("git", "npx", *installers, user=1000)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith(" bubblewrap chromium\n")
