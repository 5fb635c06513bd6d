"""Pytest fixtures. Switch them on with `pytest_plugins = ["dsh_trio.testing.fixtures"]`."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import pytest

from .. import HarnessOptions
from ._fake import FakeRuntime
from ._gateway import Gateway


@pytest.fixture
def gateway() -> Iterator[Gateway]:
    """An open Gateway. Assign its `script`."""
    with Gateway() as gateway:
        yield gateway


@pytest.fixture
def fake_runtime() -> Iterator[FakeRuntime]:
    """A FakeRuntime. Assign its `script`."""
    with FakeRuntime() as fake:
        yield fake


@pytest.fixture
def workspace(tmp_path: Path) -> Path:
    """An empty folder for the agent to work in."""
    path = tmp_path / "workspace"
    path.mkdir()
    return path


@pytest.fixture
def harness_options(gateway: Gateway, workspace: Path, tmp_path: Path) -> HarnessOptions:
    """Options for the real runtime: `gateway` as its model, and its files in this test's folder."""
    return cast(HarnessOptions, {**gateway.options(), "cwd": workspace, "home": tmp_path / "home"})


@pytest.fixture
def fake_options(fake_runtime: FakeRuntime, workspace: Path) -> HarnessOptions:
    """Options that put `fake_runtime` in the runtime's place."""
    return {"connect": fake_runtime.connect, "cwd": workspace}
