"""Choose the runtime's executable."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

from .._errors import RuntimeResolveError
from ._folders import Checkpoint, cache_root
from ._options import LaunchOptions, StrPath, absolute, check_options
from ._releases import CLASSIC_VERSION, DEFAULT_VERSION, DISTRIBUTION, SHA256, wheel_tag

Generation = Literal["classic", "profile"]
_CLASSIC_NAME = "dsh-jsonrpc-agent"
_PROFILE_NAME = "deepseek-harness-sdk-runtime"


class Runtime(NamedTuple):
    """A runtime that can be started."""

    argv: tuple[str, ...]
    """The start of the command line."""
    generation: Generation
    version: str | None
    """None for an executable that the user named."""
    source: str
    """Which channel gave it and why, for people."""

    def __repr__(self) -> str:
        # A wrapper's arguments may hold a secret.
        return f"<Runtime {self.argv[0]} ({self.generation}, {self.version}) from {self.source}>"


def environment(options: LaunchOptions) -> dict[str, str]:
    """Our environment under the `env` option."""
    merged = {**os.environ, **(options.get("env") or {})}
    return {name: value for name, value in merged.items() if value is not None}


def resolve_runtime(
    *,
    download: bool = True,
    checkpoint: Checkpoint | None = None,
    **options: Unpack[LaunchOptions],
) -> Runtime:
    """The runtime that `options` select.

    With `download=False`, one that is not on this machine raises RuntimeResolveError.
    `checkpoint` is called often during a download, and may raise to stop it.
    """
    check_options(options)
    return find_runtime(options, environment(options), checkpoint, download=download)


def find_runtime(
    options: LaunchOptions,
    env: Mapping[str, str],
    checkpoint: Checkpoint | None,
    *,
    download: bool = True,
) -> Runtime:
    wanted = options.get("runtime_version")
    if runtime := _explicit(options, env) or _installed(wanted):
        _check_generation(options, runtime.generation)
        return runtime
    version = wanted or DEFAULT_VERSION
    generation: Generation = "classic" if version == CLASSIC_VERSION else "profile"
    _check_generation(options, generation)  # before a download that would be wasted
    program = install_runtime(version, checkpoint=checkpoint) if download else _cached(version)
    if program is None:
        raise RuntimeResolveError(f"runtime {version} is not downloaded yet; first use fetches it")
    why = f"runtime_version is {wanted}" if wanted else "no runtime is named or installed"
    return Runtime((str(program),), generation, version, f"the download cache, as {why}")


def install_runtime(version: str | None = None, *, checkpoint: Checkpoint | None = None) -> Path:
    """The executable of `version` in the per-user cache, downloaded and verified if need be."""
    version = version or DEFAULT_VERSION
    if program := _cached(version):
        return program
    from ._download import download

    folder = _cache_folder(version)
    download(
        version,
        wheel_tag(version),
        folder,
        lambda: _program_in(folder),
        checkpoint or (lambda: None),
    )
    if program := _cached(version):
        return program
    raise RuntimeResolveError(f"{folder} holds no runtime that can be executed there")


def pinned_release(runtime: Runtime) -> str | None:
    """Which of the releases that we test it is, by its wheel or its place in a download cache."""
    folder = Path(runtime.argv[0]).parent
    cached = folder.name.partition("-")[0] if folder.parent.name == "runtimes" else None
    release = runtime.version or cached
    return release if release in SHA256 else None


def find_program(program: StrPath, env: Mapping[str, str], label: str) -> str:
    """The absolute path of `program`: a path from the current directory, or a name on PATH."""
    name = os.fspath(program)
    found = absolute(name)
    # Path("./x") drops its dot, so a Path is a file here before it is a name.
    if not (os.path.dirname(name) or (isinstance(program, os.PathLike) and os.path.isfile(found))):
        import shutil

        found = shutil.which(name, path=env.get("PATH", os.defpath)) or ""
    if _executable(found):
        return os.path.abspath(found)
    if re.search(r"\s-", name):  # a whole command line, which may hold a secret
        raise RuntimeResolveError(f"{label} is a program without arguments: put them in args")
    problem = f"an executable file: {found}" if found else f"a program on PATH: {name}"
    raise RuntimeResolveError(f"{label} is not {problem}")


def _explicit(options: LaunchOptions, env: Mapping[str, str]) -> Runtime | None:
    if launch_args := options.get("launch_args"):
        source, argv = "launch_args", [os.fspath(each) for each in launch_args]
    elif command := options.get("command"):
        source = "command"
        argv = [find_program(command, env, source)]
        argv += [os.fspath(each) for each in options.get("args") or ()]
    elif program := options.get("runtime_bin") or env.get("DSH_RUNTIME_BIN"):
        source = "runtime_bin" if options.get("runtime_bin") else "DSH_RUNTIME_BIN"
        argv = [find_program(Path(program), env, source)]
    else:
        return None
    classic = options.get("cordis") is not None or any(map(_named_classic, argv))
    if any(os.path.basename(each).startswith(_PROFILE_NAME) for each in argv):
        classic = False
    return Runtime(
        tuple(argv), "classic" if classic else "profile", None, f"{source}, which is set"
    )


def _installed(wanted: str | None) -> Runtime | None:
    spec = importlib.util.find_spec("deepseek_harness_runtime")
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent
    # The folder's name holds the version; importlib.metadata would cost 20 ms a start.
    record = next(package.parent.glob("deepseek_harness_runtime_bin-*.dist-info"), None)
    version = record.stem.partition("-")[2] if record else "unknown"
    if wanted not in (None, version):
        return None
    program = _program_in(package / "runtime")
    if program is None:
        raise RuntimeResolveError(f"{package} lacks its executables: reinstall {DISTRIBUTION}")
    generation: Generation = "classic" if _named_classic(program) else "profile"
    source = f"the installed {DISTRIBUTION}, as no other runtime is asked for"
    return Runtime((str(program),), generation, version, source)


def _check_generation(options: LaunchOptions, generation: Generation) -> None:
    if generation == "classic":
        instead = {"home": "session_root", "profile": "cordis", "patches": "cordis"}
        version = DEFAULT_VERSION
    else:
        instead = {"session_root": "home", "cordis": "profile and patches"}
        version = CLASSIC_VERSION
    for name, right in instead.items():
        if options.get(name):
            raise ValueError(
                f"{name} does not apply to a {generation} runtime: "
                f"use {right}, or runtime_version={version!r}"
            )


def _cache_folder(version: str) -> Path:
    return cache_root() / "runtimes" / f"{version}-{wheel_tag(version)}"


def _cached(version: str) -> Path | None:
    return _program_in(_cache_folder(version))


def _program_in(folder: Path) -> Path | None:
    """The executable in a wheel's runtime folder, known by the ripgrep sidecar named after it."""
    suffix = ".exe" if os.name == "nt" else ""
    for sidecar in folder.glob(f"*-rg{suffix}"):
        program = folder / (sidecar.name.removesuffix(f"-rg{suffix}") + suffix)
        if _executable(program):
            return program
    return None


def _executable(path: StrPath) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _named_classic(path: StrPath) -> bool:
    return os.path.basename(path).startswith(_CLASSIC_NAME)
