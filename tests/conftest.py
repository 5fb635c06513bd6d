import logging
import os

import pytest

from dsh_trio._trio.launcher import warn_once
from dsh_trio.testing import Gateway

pytest_plugins = ["dsh_trio.testing.fixtures"]


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """No test sees the developer's key or sessions, or can reach a real gateway."""
    for name in list(os.environ):
        if name.startswith(("DEEPSEEK_", "DSH_")) and name != "DSH_TRIO_CACHE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "default-home"))
    with Gateway() as unscripted:
        monkeypatch.setenv("DEEPSEEK_BASE_URL", unscripted.url)
        yield


@pytest.fixture(autouse=True)
def isolated_logging(monkeypatch):
    """The command line sets up logging for its whole process, and some tests run it in theirs."""
    monkeypatch.setattr(logging, "lastResort", logging.lastResort)
    logging.getLogger("dsh_trio.sandbox").setLevel(logging.NOTSET)
    warn_once.cache_clear()


@pytest.fixture
def options_for(gateway, workspace, tmp_path):
    """Options for `open_harness` on a given runtime version, all inside this test's folder."""

    def options_for(version):
        storage = "session_root" if version == "0.1.1rc1" else "home"
        return {
            **gateway.options(),
            "cwd": workspace,
            "runtime_version": version,
            storage: tmp_path / "home",
        }

    return options_for


@pytest.fixture
def options(options_for):
    return options_for("0.2.1rc2")
