"""Runs one piece of work in a fresh process, home, workspace and temp folder."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
STRAY_FILES = 1000
EARLIER_RUNTIMES = 25


def sample(work, url, shared):
    """`shared` is a folder that outlives the sample, for what takes long to make."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = _environment(folder, url) | {"BENCHMARK_SHARED": shared}
        (workspace := folder / "workspace").mkdir()
        _clutter(folder / "tmp")

        def python(*arguments):
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *arguments],
                cwd=workspace,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            return (time.perf_counter() - start) * 1e3, done.stdout

        module, *arguments = work
        if module == "python":
            python(*arguments)  # Warms the home and the caches.
            return python(*arguments)[0]
        function, *arguments = arguments
        return json.loads(python("-m", f"benchmarks.{module}", function, json.dumps(arguments))[1])


def _environment(folder, url):
    # An installed package has its bytecode, so a checkout must be allowed to write it.
    dropped = ("DSH_", "DEEPSEEK_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)} | {
        "DEEPSEEK_BASE_URL": url,
        "DEEPSEEK_API_KEY": "scripted",
        "DSH_HOME": str(folder / "home"),
        "DSH_TELEMETRY_DISABLED": "1",
        "DSH_TELEMETRY_OTLP_URL": url,
        "PYTHONPATH": str(ROOT),
        "TMPDIR": str(folder / "tmp"),
    }


def _clutter(temp):
    """Other programs' files, and the long tool results that earlier runtimes have left."""
    for number in range(EARLIER_RUNTIMES):
        session = temp / f"dsh-spill-{number:06}" / f"session-{number:012}"
        session.parent.mkdir(mode=0o700, parents=True)
        session.mkdir(mode=0o700)
        (session / "result.txt").write_text("output")
    for number in range(STRAY_FILES):
        (temp / f"tmp{number:08}").touch()
