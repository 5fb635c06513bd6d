import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["embed_asyncio.py", "embed_blocking.py"])
def test_the_core_runs_in_another_loop(name):
    argv = [sys.executable, "-X", "importtime", EXAMPLES / name]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        "stopped: CANCELLED: the run was cancelled",
        "answer: It is 5. healed: stop-reason",
    ]
    imported = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    assert "msgspec" in imported
    assert "trio" not in imported
