import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dsh_trio import LaunchError, RuntimeResolveError, UnsupportedError
from dsh_trio.launch import (
    LaunchOptions,
    McpServer,
    Model,
    Provider,
    check_options,
    default_home,
    prepare,
    resolve_runtime,
)
from dsh_trio.launch._home import asks_for_read_only
from dsh_trio.launch._sandbox import find_bwrap

ROUTE = Provider("openai-completions", "http://127.0.0.1:1/v1", "GW_AUTH", ["small"])
SEARCH_ROWS = {"web-search-deepseek", "web-deepseek-api"}
CURRENT_NAME = "deepseek-harness-sdk-runtime-linux-x64"
CLASSIC_NAME = "dsh-jsonrpc-agent-pkg-linux-x64"


def executable(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_TRIO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def program(tmp_path):
    return executable(tmp_path / "bin" / CURRENT_NAME)


@pytest.fixture
def install_wheel(tmp_path, monkeypatch):
    def install(name, version):
        site = tmp_path / "site"
        program = executable(site / "deepseek_harness_runtime" / "runtime" / name)
        executable(program.with_name(f"{name}-rg"))
        (site / "deepseek_harness_runtime" / "__init__.py").touch()
        (site / f"deepseek_harness_runtime_bin-{version}.dist-info").mkdir()
        monkeypatch.syspath_prepend(site)
        # A test of the official SDK may have imported the real one in this process.
        monkeypatch.delitem(sys.modules, "deepseek_harness_runtime", raising=False)
        return program

    return install


def our_patch(launch):
    return json.loads(Path(launch.argv[launch.argv.index("--patch") + 1]).read_text())


def disabled_rows(**options):
    with prepare(**options) as launch:
        return {row["id"] for row in our_patch(launch) if row.get("disabled")} - SEARCH_ROWS


def route(**changes):
    return {"providers": {"gw": ROUTE._replace(**changes)}}


def server(**fields):
    return {"mcp_servers": {"files": McpServer(**fields)}}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"modle": "x"}, TypeError, "did you mean 'model'"),
        ({"model": 3}, TypeError, "model must be a string, not int"),
        ({"model": " "}, ValueError, "model must not be empty"),
        ({"max_tokens": -1}, ValueError, "must be positive"),
        ({"max_tokens": 2**53}, ValueError, "must be positive"),
        ({"max_tokens": True}, TypeError, "must be an integer"),
        ({"cwd": "nowhere"}, ValueError, "cwd is not an existing directory"),
        ({"home": __file__}, ValueError, "home is not an existing directory"),
        ({"patches": "a.yml"}, TypeError, "patches must be a list, not str"),
        ({"patches": ["a.yml"]}, ValueError, r"patches\[0\] is not an existing file"),
        ({"launch_args": "dsh --profile sdk"}, TypeError, "must be a list"),
        ({"launch_args": []}, ValueError, "at least the executable"),
        ({"args": ["x"]}, ValueError, "args needs command"),
        ({"env": {"A": 1}}, TypeError, r"env\['A'\] must be a string"),
        ({"env": {"A=B": ""}}, ValueError, "without '='"),
        ({"env": {"A": "hunter2\0"}}, ValueError, "NUL"),
        ({"base_url": "localhost:8000"}, ValueError, "http://"),
        ({"base_url": "http://localhost:port"}, ValueError, "http://"),
        ({"base_url": "http://me:hunter2@localhost"}, ValueError, "user name or password"),
        ({"base_url": "http://localhost?key=hunter2"}, ValueError, "no query"),
        ({"api_key": "Bearer hunter2"}, ValueError, "one word"),
        ({"profile": "../sdk"}, ValueError, "profile must be a name"),
        ({"permission_mode": "full"}, ValueError, "read-only, workspace-write"),
        ({"telemetry": "false"}, TypeError, "True or False"),
        ({"providers": {"gw": {"api": "x"}}}, TypeError, "must be a Provider"),
        ({"providers": {"deepseek-official": ROUTE}}, ValueError, "built in"),
        (route(api="openai"), ValueError, "api must be one of"),
        (route(api_key_env="sk-hunter2"), ValueError, "name of the variable"),
        (route(headers={"A": "hunter2\nB"}), ValueError, "one line"),
        (route(compat={"a": object()}), TypeError, "must be a flag"),
        (route(models=()), ValueError, "at least one model"),
        (route(models=[Model("a", reasoning=["hard"])]), ValueError, "one of off, minimal"),
        (route(models=[Model("a", reasoning=["off"])]), ValueError, "other than 'off'"),
        (server(command="sh", timeout=0), ValueError, "more than 0 seconds"),
        (route(models="small"), TypeError, "models must be a list"),
        (route(models=Model("small")), TypeError, "models must be a list"),
        (route(models=["a", Model("a")]), ValueError, "each once"),
        (route() | {"provider": "gw", "model": "big"}, ValueError, "not among"),
        (route() | {"model": "big"}, ValueError, "not among"),
        ({"providers": {"a": ROUTE, "b": ROUTE}}, ValueError, "which of providers"),
        ({"mcp_servers": {"my files": McpServer("sh")}}, ValueError, "1 to 32"),
        (server(), ValueError, "either command"),
        (server(command="sh", headers={"A": "b"}), ValueError, "either command"),
        (server(command="sh", args="-c x"), TypeError, "args must be a list"),
        (server(url="http://localhost", headers={"A": "hunter2\nB"}), ValueError, "one line"),
    ],
)
def test_bad_options_are_refused_without_quoting_secrets(options, error, message):
    with pytest.raises(error, match=message) as caught:
        check_options(options)
    assert "hunter2" not in str(caught.value)


def test_none_and_zero_mean_unset(program, tmp_path):
    unset = dict.fromkeys(LaunchOptions.__annotations__)
    with prepare(**unset | {"runtime_bin": program, "max_tokens": 0}) as launch:
        assert launch.initialize == {
            "cwd": str(tmp_path),
            "provider": "deepseek-official",
            "model": "deepseek-v4-flash",
        }
        assert launch.bridge and Path(launch.cwd).parent == tmp_path / "cache" / "launches"


def test_environment(program, workspace, monkeypatch):
    monkeypatch.setenv("DROPPED", "1")
    env = {"DROPPED": None, "ADDED": "1", "DEEPSEEK_API_KEY": "loses"}
    with prepare(
        runtime_bin=program, env=env, api_key="sk-1\n", cwd="workspace", runtime_cwd="bin", home="h"
    ) as launch:
        assert "DROPPED" not in launch.env
        assert (launch.env["ADDED"], launch.env["DEEPSEEK_API_KEY"]) == ("1", "sk-1")
        assert (launch.env["DSH_CWD"], launch.cwd) == (str(workspace), str(program.parent))
        assert launch.env["DSH_HOME"] == str(launch.home) == str(workspace.parent / "h")
    with pytest.raises(ValueError, match="DEEPSEEK_BASE_URL must be an http"):
        prepare(runtime_bin=program, env={"DEEPSEEK_BASE_URL": "localhost"})


def test_default_homes(program, tmp_path, monkeypatch):
    monkeypatch.delenv("DSH_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    with (
        prepare(runtime_bin=program) as full,
        prepare(runtime_bin=program, profile="sdk-minimal") as minimal,
    ):
        assert full.home == default_home() != minimal.home
        assert full.home.is_relative_to(tmp_path) and full.home.name == "dsh-trio"


def test_channels_are_tried_in_order(tmp_path, install_wheel, monkeypatch):
    installed = install_wheel(CURRENT_NAME, "9.9")
    first, second, third, fourth = (str(executable(tmp_path / name)) for name in "abcd")
    options = {
        "launch_args": [first],
        "command": second,
        "runtime_bin": third,
        "env": {"DSH_RUNTIME_BIN": fourth},
    }
    for name, expected in zip(list(options), (first, second, third, fourth), strict=True):
        runtime = resolve_runtime(**options)
        assert (runtime.argv, runtime.version) == ((expected,), None)
        del options[name]
    assert resolve_runtime()[:3] == ((str(installed),), "profile", "9.9")
    assert resolve_runtime(runtime_version="9.9").argv == (str(installed),)
    with pytest.raises(RuntimeResolveError, match="not downloaded yet"):
        resolve_runtime(runtime_version="0.1.5rc1", download=False)
    with pytest.raises(RuntimeResolveError, match=r"pip install .*==8\.8"):
        resolve_runtime(runtime_version="8.8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime_bin": "./nowhere/dsh"}, "runtime_bin is not an executable file"),
        ({"runtime_bin": __file__}, "runtime_bin is not an executable file"),
        ({"env": {"DSH_RUNTIME_BIN": "nowhere"}}, "DSH_RUNTIME_BIN is not a program on PATH"),
        ({"command": "wrap --token hunter2"}, "put them in args"),
        ({"command": "wrap --token hunter2 ./dsh"}, "put them in args"),
    ],
)
def test_a_missing_executable_never_falls_through(options, message):
    with pytest.raises(RuntimeResolveError, match=message) as caught:
        resolve_runtime(**options)
    assert "hunter2" not in str(caught.value)


def test_only_a_bundled_classic_runtime_gets_the_default_config(install_wheel, tmp_path):
    program = install_wheel(CLASSIC_NAME, "0.1.1rc1")
    mine = tmp_path / "mine.yml"
    mine.touch()

    def config(**options):
        with prepare(bridge=False, **options) as launch:
            if ours := launch.env.get("DSH_CORDIS_CONFIG"):
                included = json.loads(Path(ours).read_text())[0]
                return included["config"]["path"].removeprefix("file://")
        return None

    assert config(env={"DSH_CORDIS_CONFIG": ""}) == str(program.with_name("cordis.yml"))
    assert config(env={"DSH_CORDIS_CONFIG": "mine.yml"}) == config(cordis=mine) == str(mine)
    assert config(launch_args=[program]) is config(command=program) is None
    with pytest.raises(LaunchError, match="needs cordis"):
        config(runtime_bin=program)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime_version": "0.1.1rc1", "home": "h"}, "use session_root"),
        ({"runtime_version": "0.1.1rc1", "patches": [__file__]}, "use cordis"),
        ({"runtime_version": "0.2.1rc2", "cordis": __file__}, "use profile and patches"),
        ({"runtime_version": "0.2.1rc2", "session_root": "s"}, "use home"),
    ],
)
def test_the_wrong_generation_names_the_right_option(options, message):
    with pytest.raises(ValueError, match=message):
        prepare(**options)


@pytest.mark.parametrize(
    "option",
    [route(), server(command="sh"), {"system_prompt": ""}, {"bridge": True}, {"profile": "sdk"}],
)
def test_launch_args_are_untouched(program, option):
    with prepare(launch_args=[program, "x"]) as launch:
        assert (launch.argv, launch.bridge) == ([str(program), "x"], False)
    with pytest.raises(UnsupportedError, match=f"{next(iter(option))} cannot be applied"):
        prepare(launch_args=[program, "x"], **option)


def test_a_mode_that_cannot_be_enforced_is_refused(program, install_wheel):
    install_wheel(CLASSIC_NAME, "0.1.1rc1")
    for options in ({}, {"runtime_bin": program, "profile": "sdk-minimal"}):
        with pytest.raises(UnsupportedError, match="has no sandbox"):
            prepare(permission_mode="read-only", **options)
        with pytest.raises(UnsupportedError, match="DSH_PERMISSION_MODE='read-only' cannot"):
            prepare(env={"DSH_PERMISSION_MODE": "read-only"}, **options)
    with pytest.raises(ValueError, match="DSH_PERMISSION_MODE must be one of"):
        prepare(env={"DSH_PERMISSION_MODE": "readonly"})


def test_the_users_patches_come_last(program):
    args = ["--profile=mine", "--patch", "first.yml"]
    with prepare(command=program, args=args, patches=[__file__]) as launch:
        assert launch.argv[1:3] == ["--profile=mine", "--patch"]
        assert launch.argv[4:] == ["--patch", "first.yml", "--patch", __file__]


def test_rows_are_left_out_only_where_nothing_can_need_them(install_wheel, tmp_path):
    install_wheel(CURRENT_NAME, "0.2.1rc2")
    options = {"home": tmp_path, "telemetry": True}
    assert disabled_rows(**options) >= {"llm-pi-ai", "session-projection-cache"}
    assert "llm-pi-ai" not in disabled_rows(**options, provider="mine")
    assert not disabled_rows(**options, patches=[__file__])
    (tmp_path / "settings.yaml").write_text("llm-pi-ai:\n  providers: {}")
    assert "llm-pi-ai" not in disabled_rows(**options)
    (tmp_path / "cordis.patch.yml").write_text("- insert: [{id: mine, name: mine}]")
    assert not disabled_rows(**options)


@pytest.mark.parametrize(
    ("version", "shortcuts", "taken"),
    [("0.2.1rc2", None, True), ("0.2.1rc2", False, False), ("0.4.0", True, False)],
)
def test_shortcuts_are_only_for_pinned_releases(version, shortcuts, taken, install_wheel):
    install_wheel(CURRENT_NAME, version)
    assert bool(disabled_rows(shortcuts=shortcuts, telemetry=True)) == taken
    with prepare(shortcuts=shortcuts) as launch:
        assert ("shortcuts" in launch.env["DSH_TRIO_PRELOAD"]) == taken
        assert our_patch(launch)[-1]["insert"][0]["config"]["shortcuts"] == taken


@pytest.mark.parametrize(
    ("options", "saved", "offered"),
    [
        ({}, "", True),
        ({"base_url": "https://api.deepseek.com/anthropic"}, "", True),
        ({"base_url": "https://api.deepseek.com.example"}, "", False),
        (route(), "", False),
        (route() | {"provider": "deepseek-official"}, "", False),
        ({}, "- {id: llm-deepseek, config: {baseURL: 'http://127.0.0.1:1'}}", False),
    ],
)
def test_search_is_left_on_only_for_deepseeks_address(options, saved, offered, program, tmp_path):
    (tmp_path / "cordis.patch.yml").write_text(saved)
    env = {"DEEPSEEK_BASE_URL": None}
    with prepare(runtime_bin=program, home=tmp_path, env=env, **options) as launch:
        assert SEARCH_ROWS.isdisjoint(row.get("id") for row in our_patch(launch)) == offered


def test_an_unwritable_home_names_the_cure(program):
    with pytest.raises(LaunchError, match=r"home \(or DSH_HOME\)"):
        prepare(runtime_bin=program, home=program / "home")


def test_a_single_provider_and_its_first_model_are_the_default(program):
    models = [Model("big", context_window=9000, images=True), "small"]
    with prepare(runtime_bin=program, **route(models=models)) as launch:
        assert (launch.initialize["provider"], launch.initialize["model"]) == ("gw", "big")
        assert our_patch(launch)[0]["config"]["providers"]["gw"]["models"] == [
            {"id": "big", "contextWindow": 9000, "input": ["text", "image"]},
            {"id": "small", "input": ["text"]},
        ]


@pytest.mark.parametrize(
    ("api", "given", "used"),
    [
        ("anthropic-messages", "/v1/", ""),
        ("anthropic-messages", "/anthropic/v1/messages", "/anthropic"),
        ("openai-completions", "", ""),
        ("openai-completions", "/v1/chat/completions", "/v1"),
        ("openai-completions", "/v1beta/openai/", "/v1beta/openai"),
        ("openai-responses", "/", ""),
    ],
)
def test_an_address_is_put_as_its_dialect_wants_it(program, api, given, used):
    with prepare(runtime_bin=program, **route(api=api, base_url=f"http://v1:1{given}")) as launch:
        assert our_patch(launch)[0]["config"]["providers"]["gw"]["baseURL"] == f"http://v1:1{used}"


def test_secrets_reach_no_file_argv_or_repr(program, cache):
    secrets = [f'hunter2-"{n}"/x' for n in range(6)]
    options = {
        "api_key": secrets[0],
        "env": {"GW_AUTH": secrets[1], "SOME_TOKEN": secrets[2], "A_KEY": "1"},
        "mcp_servers": {
            "a": McpServer("sh", env={"DATABASE": secrets[3]}),
            "b": McpServer(url="http://127.0.0.1:1", headers={"Auth": f"Bearer {secrets[4]}"}),
        },
        **route(headers={"X-Auth": f"Token {secrets[5]}", "X-Debug": "1"}),
    }
    with prepare(runtime_bin=program, **options) as launch:
        files = [file.read_text() for file in cache.rglob("*") if file.is_file()]
        shown = [files, launch, launch.argv, launch.runtime, options["mcp_servers"]]
        assert files and "hunter2" not in repr(shown)
        assert launch.redact(f"1 {' '.join(secrets)}") == "1" + " [redacted]" * 6
        assert "hunter2" not in launch.redact(json.dumps(secrets))


def test_a_placeholder_key_does_not_shred_messages(program):
    with prepare(runtime_bin=program, api_key="k") as launch:
        assert launch.redact("unknown key k") == "unknown key [redacted]"


def test_files_go_on_close_and_after_a_kill(program, cache):
    code = f"import os, dsh_trio.launch as l; x = l.prepare(runtime_bin={str(program)!r})"
    killed = subprocess.run([sys.executable, "-c", f"{code}; os.kill(os.getpid(), 9)"])
    assert killed.returncode == -signal.SIGKILL
    launches = cache / "launches"
    [abandoned] = launches.iterdir()
    assert abandoned.stat().st_mode & 0o077 == 0
    with prepare(runtime_bin=program) as living:
        for folder in launches.iterdir():
            os.utime(folder, (0, 0))
        prepare(runtime_bin=program).close()
        assert our_patch(living) and not abandoned.exists()
    assert not list(launches.iterdir())


def test_a_cache_that_others_can_write_is_not_used(program, cache):
    for name in ("boot", "launches"):
        (cache / name).mkdir(parents=True)
        (cache / name).chmod(0o777)
    with prepare(runtime_bin=program) as launch:
        assert str(cache) not in repr([launch.argv, launch.env["DSH_TRIO_PRELOAD"]])
        assert our_patch(launch)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems come with their sandbox")
def test_sandbox_problem(program, workspace):
    def problem(**options):
        options["cwd"] = workspace
        with prepare(runtime_bin=program, env={"PATH": str(program.parent)}, **options) as launch:
            return launch.sandbox_problem()

    assert "install bubblewrap" in problem()
    assert problem(permission_mode="danger-full-access") is problem(profile="sdk-minimal") is None
    executable(program.with_name("bwrap"), "echo no namespaces >&2; exit 1")
    assert "no namespaces" in problem()
    executable(program.with_name("bwrap"))
    assert problem() is None


@pytest.mark.parametrize(
    ("tool", "needs_it"), [("read", False), ("bash", True), ("workflow", True)]
)
def test_only_an_agent_that_runs_commands_needs_bubblewrap(tool, needs_it, install_wheel):
    install_wheel(CURRENT_NAME, "0.2.1rc2")
    with prepare(builtin_tools=[tool], env={"PATH": ""}) as launch:
        assert bool(launch.sandbox_problem()) == needs_it


@pytest.mark.parametrize(
    "noise",
    [
        "",
        "(node:1) ExperimentalWarning: SQLite is an experimental feature\n",
        "dsh: failed to load .env: Error: EISDIR: illegal operation on a directory, read\n",
        "error: an MCP server says so\nTypeError: and goes on\n    at main (/srv/mcp.js:1:1)\n",
    ],
)
def test_noise_is_no_startup_problem(program, noise):
    with prepare(runtime_bin=program) as launch:
        assert launch.startup_problem(noise) is None


def test_an_awaited_mcp_server_is_a_problem_only_once_the_start_is_overdue(program):
    stderr = (
        "dsh-trio: waiting for mcp-slow\ndsh-trio: waiting for mcp-db\n"
        "[mcp-db] Log in first\ndsh-trio: done waiting for mcp-slow\n"
    )
    with prepare(runtime_bin=program) as launch:
        assert launch.startup_problem(stderr) is None
        assert launch.startup_problem(f"{stderr}dsh-trio: it did not answer within 9 s") == (
            "the MCP server 'db' did not answer within 9 s; the server wrote: Log in first"
        )


def test_a_stack_trace_is_reduced_to_its_cause(program):
    trace = "x\n  ^\nError: EACCES sk-12345678\n    at a (file:///snapshot/a.js:1:1)\n\nNode.js v24"
    with prepare(runtime_bin=program, api_key="sk-12345678") as launch:
        assert launch.startup_problem(trace) == "EACCES [redacted]"


def test_the_warm_path_imports_nothing_heavy(install_wheel, tmp_path):
    install_wheel(CURRENT_NAME, "9.9")
    code = "import sys, dsh_trio.launch as l; l.prepare().close(); print(*sys.modules)"
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    modules = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    heavy = {"trio", "msgspec", "yaml", "filelock", "rich", "importlib.metadata", "dataclasses"}
    assert "dsh_trio.launch" in modules and not heavy & set(modules)


@pytest.mark.parametrize(
    ("text", "is_read_only"),
    [
        ("defaultPreset: read-only", True),
        ("defaultPreset: workspace-write  # was defaultPreset: read-only", False),
        ("defaultPreset: safe\npresets:\n  safe:\n    approval: ask\n    sandbox: read-only", True),
        ("defaultPreset: a\npresets: {a: {sandbox: other}, b: {sandbox: read-only}}", False),
    ],
)
def test_whether_a_home_asks_for_read_only(text, is_read_only):
    assert asks_for_read_only(text) == is_read_only


def test_bwrap_is_never_the_workspaces(tmp_path):
    folders = [tmp_path / "ws" / "bin", tmp_path / "tools"]
    for folder in folders:
        folder.mkdir(parents=True)
        executable(folder / "bwrap")
    env = {"PATH": os.pathsep.join(map(str, folders))}
    assert find_bwrap(env, str(tmp_path / "ws")) == str(tmp_path / "tools" / "bwrap")
    assert find_bwrap(env, str(tmp_path)) is None


def test_a_path_is_not_taken_for_a_secret(program, workspace):
    env = {"SSH_KEY_DIR": str(workspace), "SOME_TOKEN": "/b64/looks-like-a-path"}
    with prepare(runtime_bin=program, env=env) as launch:
        assert launch.redact(" ".join(env.values())) == f"{workspace} [redacted]"
