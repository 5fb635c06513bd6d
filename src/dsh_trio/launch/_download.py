"""Fetch a runtime wheel with pip, so that the user's mirror, proxy and certificates apply."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import RuntimeResolveError
from ._folders import POLL_SECONDS, Checkpoint, locked
from ._releases import DISTRIBUTION, SHA256

_RUNTIME_FOLDER = "deepseek_harness_runtime/runtime/"
_CHUNK_BYTES = 4 << 20


def download(
    version: str, tag: str, target: Path, ready: Callable[[], object], checkpoint: Checkpoint
) -> None:
    """Put the wheel's runtime folder at `target` in one rename, unless it is `ready` by then."""
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(target.with_name(f"{target.name}.lock"), checkpoint):
            if not ready():
                _install(version, tag, target, checkpoint)
    except (OSError, zipfile.BadZipFile) as error:
        raise RuntimeResolveError(
            f"cannot install runtime {version} in {target.parent}: {error}; "
            "DSH_TRIO_CACHE chooses another folder"
        ) from error


def _install(version: str, tag: str, target: Path, checkpoint: Checkpoint) -> None:
    prefix = f"{target.name}.partial-"
    for abandoned in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as name:
        staging = Path(name)
        with _progress(version, staging, checkpoint) as tick:
            _unpack(_fetch(version, tag, staging, tick), staging / "unpacked", checkpoint)
        if target.exists():
            target.rename(staging / "damaged")
        (staging / "unpacked" / _RUNTIME_FOLDER).rename(target)


def _fetch(version: str, tag: str, staging: Path, checkpoint: Checkpoint) -> Path:
    requirement = f"{DISTRIBUTION}=={version}"
    pinned = staging / "requirements.txt"
    pinned.write_text(f"{requirement} --hash=sha256:{SHA256[version][tag]}\n")
    command = [
        *_pip(),
        *("download", "--require-hashes", "--no-deps", "--only-binary=:all:", "--no-cache-dir"),
        *("--no-input", "--disable-pip-version-check", "--quiet"),
        *("--requirement", str(pinned), "--dest", str(staging)),
    ]
    # pip's own temporary files go into staging, so that killing it leaves nothing elsewhere.
    env = {**os.environ, "TMPDIR": str(staging), "PIP_REQUIRE_VIRTUALENV": "0"}
    log = staging / "pip.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as pip,
    ):
        try:
            while pip.returncode is None:
                checkpoint()
                with suppress(subprocess.TimeoutExpired):
                    pip.wait(POLL_SECONDS)
        finally:
            pip.kill()
    wheel = next(staging.glob("*.whl"), None)
    if pip.returncode or wheel is None:
        raise RuntimeResolveError(_explain(requirement, tag, log.read_text("utf-8", "replace")))
    return wheel


def _explain(requirement: str, tag: str, log: str) -> str:
    if "DO NOT MATCH THE HASHES" in log:
        return f"the download of {requirement} does not have the pinned SHA-256; it was discarded"
    said = "\n".join(f"  {line[:300]}" for line in log.strip().splitlines()[-4:])
    return (
        f"pip could not download {requirement}. Check the network, pip's index settings and "
        f"that this system can run {tag} wheels, or pass runtime_bin. pip said:\n{said}"
    )


def _pip() -> list[str]:
    """A way to run pip, which environments made by uv or pipx do not have."""
    python = [sys.executable, "-P"]  # -P: never import a pip.py from the current directory
    if importlib.util.find_spec("pip"):
        return [*python, "-m", "pip"]
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for folder in (sysconfig.get_config_var("WHEEL_PKG_DIR"), bundled):
        if folder and (wheel := next(Path(folder).glob("pip-*.whl"), None)):
            return [*python, str(wheel / "pip")]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    raise RuntimeResolveError(
        "downloading the runtime needs pip, and there is none: "
        "install pip, or install dsh-trio[runtime]"
    )


def _unpack(wheel: Path, folder: Path, checkpoint: Checkpoint) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            if member.is_dir() or not member.filename.startswith(_RUNTIME_FOLDER):
                continue
            path = folder / member.filename  # a trusted name: the wheel has the pinned hash
            path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, path.open("wb") as file:
                while chunk := source.read(_CHUNK_BYTES):
                    checkpoint()
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could publish an empty executable
            path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)


@contextmanager
def _progress(version: str, staging: Path, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """`checkpoint`, extended on a terminal to show how much has arrived."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield checkpoint
        return
    from rich.console import Console

    title = f"Downloading DeepSeek Harness {version} (first use only)"
    with Console(stderr=True).status(title) as status:

        def tick() -> None:
            checkpoint()
            with suppress(OSError):  # pip moves its files as we look
                size = max((file.stat().st_size for file in staging.rglob("*.whl")), default=0)
                status.update(f"{title}: {size / 1e6:.0f} MB")

        yield tick
