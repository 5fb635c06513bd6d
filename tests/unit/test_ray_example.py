"""What the Ray example asks of Ray. `nox -s ray` runs it on the real one."""

import os
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

EXAMPLE = Path(__file__).parents[2] / "examples/ray_fanout.py"


def test_a_local_cluster_starts_with_its_reports_and_cloud_probes_off(monkeypatch):
    seen = {}

    def init(address, **options):
        config = Path("~/ray_bootstrap_config.yaml").expanduser().read_text()
        seen.update(os.environ, **options, config=config)

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(init=init, shutdown=lambda: None))
    with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="1"), ExitStack() as stack:
        runpy.run_path(str(EXAMPLE))["start_ray"]("local", stack)
    assert seen["RAY_USAGE_STATS_ENABLED"] == seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert (seen["config"], seen["resources"]) == ("{}\n", {"TPU": 0})
    assert seen["HOME"] != str(Path.home())
