"""The downloader with the real pip, on small wheels from a folder or a loopback index."""

import hashlib
import importlib.util
import io
import os
import socket
import subprocess
import sys
import zipfile

import pytest

from dsh_trio import RuntimeResolveError
from dsh_trio.launch import _releases, install_runtime, resolve_runtime
from tests.support import echo

VERSION = "0.1.5rc1"
NAME = "deepseek-harness-sdk-runtime-test"


@pytest.fixture(scope="module")
def real_runtime():
    """From the usual cache: a module's fixtures run before `wheel` hides it."""
    return install_runtime()


@pytest.fixture(autouse=True)
def wheel(tmp_path, monkeypatch):
    tag = _releases.wheel_tag(VERSION)
    stem = f"deepseek_harness_runtime_bin-{VERSION}"
    path = tmp_path / "links" / f"{stem}-py3-none-{tag}.whl"
    path.parent.mkdir()
    metadata = f"Metadata-Version: 2.1\nName: deepseek-harness-runtime-bin\nVersion: {VERSION}\n"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", metadata)
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        for name, mode in ((NAME, 0o755), (f"{NAME}-rg", 0o755), ("data/skill.md", 0o644)):
            member = zipfile.ZipInfo(f"deepseek_harness_runtime/runtime/{name}")
            member.external_attr = mode << 16
            archive.writestr(member, '#!/bin/sh\nexec "$REAL_RUNTIME" "$@"\n')
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(_releases.SHA256[VERSION], tag, digest)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(path.parent))
    monkeypatch.setenv("DSH_TRIO_CACHE", str(tmp_path / "cache"))
    return path


@pytest.fixture
def cached(tmp_path):
    folder = tmp_path / "cache" / "runtimes"
    return lambda: [path for path in folder.iterdir() if path.suffix != ".lock"]


@pytest.fixture
def index(monkeypatch):
    """A package index that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener, monkeypatch.context() as patch:
        patch.delenv("PIP_NO_INDEX")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("PIP_INDEX_URL", f"http://me:hunter2@127.0.0.1:{listener.getsockname()[1]}")
        yield listener


def test_later_starts_need_no_index(wheel, cached):
    runtime = resolve_runtime(runtime_version=VERSION)
    assert subprocess.check_output([*runtime.argv, "ran"], env={"REAL_RUNTIME": "echo"}) == b"ran\n"
    [folder] = cached()
    assert os.access(folder / f"{NAME}-rg", os.X_OK) and (folder / "data/skill.md").is_file()
    wheel.unlink()
    assert resolve_runtime(runtime_version=VERSION) == runtime


def test_a_wrong_hash_is_refused(wheel, cached):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("extra", "")
    with pytest.raises(RuntimeResolveError, match="pinned SHA-256"):
        install_runtime(VERSION)
    assert not cached()


def test_no_network(wheel, index, cached, monkeypatch):
    wheel.unlink()
    index.close()
    monkeypatch.setenv("PIP_RETRIES", "0")
    with pytest.raises(RuntimeResolveError, match="Check the network") as caught:
        install_runtime(VERSION)
    assert not cached() and "hunter2" not in str(caught.value)


def test_a_checkpoint_stops_pip(index, cached):
    index.setblocking(False)
    connections = []

    def checkpoint():
        try:
            connections.append(index.accept()[0])
        except BlockingIOError:
            return
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install_runtime(VERSION, checkpoint=checkpoint)
    with connections[0] as connection:
        connection.settimeout(30)
        while connection.recv(4096):  # ends only if pip is gone
            pass
    assert not cached()


def test_damage_and_leftovers_are_replaced(cached):
    program = install_runtime(VERSION)
    program.with_name(f"{NAME}-rg").unlink()
    program.parent.with_name(f"{program.parent.name}.partial-killed").mkdir()
    assert install_runtime(VERSION) == program
    assert cached() == [program.parent] and program.with_name(f"{NAME}-rg").exists()


def test_eight_processes_on_an_empty_cache_and_home(real_runtime, gateway, workspace, tmp_path):
    code = f"""if True:
        import trio, dsh_trio, dsh_trio.launch._releases as releases
        releases.SHA256 |= {_releases.SHA256!r}
        async def main():
            options = {gateway.options()}
            async with dsh_trio.open_harness(runtime_version={VERSION!r}, **options) as harness:
                print((await harness.run("hi")).final_response)
        trio.run(main)
    """
    env = os.environ | {"REAL_RUNTIME": str(real_runtime), "PIP_LOG": str(tmp_path / "pip.log")}
    gateway.script = echo
    command = [sys.executable, "-c", code]
    processes = [
        subprocess.Popen(command, env=env, cwd=workspace, stdout=subprocess.PIPE) for _ in range(8)
    ]
    assert [process.communicate()[0] for process in processes] == [b"re: hi\n"] * 8
    assert (tmp_path / "pip.log").read_text().count("Successfully downloaded") == 1
    assert not list((tmp_path / "cache" / "launches").iterdir())


def test_an_environment_without_pip_shows_progress_on_a_terminal(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "pip" and find_spec(name, *rest)
    )
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert install_runtime(VERSION).name == NAME
    assert f"Downloading DeepSeek Harness {VERSION}" in terminal.getvalue()


def test_an_unsupported_platform(monkeypatch):
    monkeypatch.setattr(_releases, "_platform", lambda: ("linux", "riscv64"))
    with pytest.raises(RuntimeResolveError, match="no build for linux on riscv64"):
        install_runtime(VERSION)


def test_a_cache_that_cannot_be_written(wheel, monkeypatch):
    monkeypatch.setenv("DSH_TRIO_CACHE", str(wheel))
    with pytest.raises(RuntimeResolveError, match="DSH_TRIO_CACHE"):
        install_runtime(VERSION)
