"""`nox` lints and tests. The other sessions are slower, and run only when named."""

from pathlib import Path

import nox

nox.needs_version = ">=2026.12.24"
nox.options.sessions = ["lint", "tests"]

PROJECT = nox.project.load_toml("pyproject.toml")
BIOME = "@biomejs/biome@2.6.13"
RUNTIMES = ("0.2.1rc2", "0.1.5rc1", "0.1.1rc1")


def group(name):
    return nox.project.dependency_groups(PROJECT, name)


def run_tests(session):
    # The tests start hundreds of interpreters, which must not each compile the package.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    for version in RUNTIMES:
        session.run("dsh-trio", "runtime", "install", "--version", version)
    session.run("pytest", *(session.posargs or ["-q", "-n", "3", "--dist", "worksteal"]))


@nox.session
def lint(session):
    session.install("-e", ".[testing]", *group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")
    session.run("mypy")
    programs = session.create_tmp()
    session.run("python", "tools/doc_programs.py", programs)
    session.run("mypy", programs, "examples")
    session.run("npx", "--yes", BIOME, "ci", "--error-on-warnings", external=True)


@nox.session
def tests(session):
    session.install("-e", ".[testing]", *group("test"))
    run_tests(session)


@nox.session(python="3.15")
def newest(session):
    """The tests on Python 3.15."""
    session.install("-e", ".[testing]", *group("test"))
    run_tests(session)


@nox.session
def lowest(session):
    """The tests on the lowest dependency versions that we declare."""
    declared = PROJECT["project"]["dependencies"]
    declared += PROJECT["project"]["optional-dependencies"]["testing"]
    pinned = [bound.replace(">=", "==") for bound in declared]
    session.install("-e", ".", *pinned, *group("test"))
    run_tests(session)


@nox.session
def soak(session):
    """10,000 runs with random cancels and runtime kills."""
    session.install(".")
    session.run("python", "-m", "benchmarks.soak", *session.posargs)


@nox.session
def replies(session):
    """2,000 generated conversations of damaged replies, on the real runtime."""
    session.install("-e", ".[testing]", *group("test"))
    test = "tests/integration/test_damaged_conversations.py"
    session.run("pytest", test, *session.posargs, env={"CONVERSATIONS": "2000"})


@nox.session
def sweeps(session):
    """An interrupt at every step, 200 lost clients of each web server, and a long killed batch."""
    session.install("-e", ".[testing]", *group("test"))
    files = [f"tests/integration/test_{name}.py" for name in ("interrupts", "chat_server", "batch")]
    sizes = {"STRIDE": "1", "DISCONNECTS": "200", "TASKS": "1000"}
    session.run("pytest", "-s", "--timeout=0", *files, env=sizes)


@nox.session
def bench(session):
    """Us and the official SDK, side by side."""
    session.install(".", "deepseek-harness-sdk==0.2.1rc2")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def ray(session):
    """The Ray example, on a local cluster that stays on loopback."""
    session.install(".[runtime]", "ray>=2.61")
    session.run("python", "examples/ray_fanout.py")


@nox.session
def mutants(session):
    """Plant bugs in a copy of the core, one at a time, and see that the properties catch each."""
    session.install("-e", ".[testing]", "pytest-timeout>=2.4")
    session.run("python", "-m", "tools.mutants", *session.posargs)


@nox.session
def fuzz(session):
    """Fuzz the line framer and the SSE reader, for 90 s each. Arguments go to libFuzzer."""
    session.install(".", "atheris>=3.1")
    options = session.posargs or ["-max_total_time=90"]
    for target in ("framer", "sse"):
        session.run("python", "-m", "tools.fuzz", target, *options)


@nox.session
def real(session):
    """A real model behind llama.cpp's server and LiteLLM, on loopback."""
    converter = ["gguf>=0.19", "huggingface_hub", "numpy"]
    session.install("-e", ".[runtime,testing]", "pytest-timeout>=2.4", *converter)
    # LiteLLM pins older libraries than ours, and is only a server here, so it lives apart.
    apart = Path(session.create_tmp(), "litellm").resolve()
    session.run("python", "-m", "venv", apart)
    session.run(apart / "bin/pip", "install", "--quiet", "litellm[proxy]>=1.100", external=True)
    Path(session.bin, "litellm").unlink(missing_ok=True)
    Path(session.bin, "litellm").symlink_to(apart / "bin/litellm")
    session.run("python", "-m", "tools.model_server", "build")
    session.run("pytest", "tests/real", *session.posargs)
