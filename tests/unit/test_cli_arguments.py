"""Misuse is refused before a runtime starts."""

import io
import signal
import subprocess
import sys
from typing import get_args

import pytest

from dsh_trio._cli import _options, _parser, main
from dsh_trio._options import PermissionMode
from dsh_trio.launch._options import Api, Instructions
from dsh_trio.sansio._heal._verdict import TRUST_LEVELS

THIRD_PARTY = ["--api", "openai-completions", "--base-url", "http://127.0.0.1:1", "--model", "m"]


@pytest.fixture(autouse=True)
def no_runtime(monkeypatch, tmp_path):
    monkeypatch.setenv("DSH_RUNTIME_BIN", str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)


def test_choices_are_the_librarys():
    ours = _parser.APIS, _parser.PERMISSION_MODES, _parser.INSTRUCTIONS, _parser.TRUST_LEVELS
    assert ours == (get_args(Api), get_args(PermissionMode), get_args(Instructions), TRUST_LEVELS)


@pytest.mark.parametrize(
    "statement, unwanted",
    [
        ("from dsh_trio._cli._parser import *; build_parser().format_help()", "trio"),
        ("import dsh_trio._cli.run", "dsh_trio.sansio"),
    ],
)
def test_start_up_loads_nothing_heavy(statement, unwanted):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {unwanted, "rich", "msgspec", "yaml", "filelock"} & set(loaded)


@pytest.mark.parametrize("words", ["run Hi.", "sessions list", "batch tasks -o results"])
def test_the_runtime_is_started_before_trio_is_imported(words, monkeypatch, tmp_path):
    monkeypatch.delenv("DSH_RUNTIME_BIN")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "unused")
    (tmp_path / "tasks").write_text('{"prompt": "Hi."}')
    code = """
import sys
from dsh_trio._cli import main

def stop_at_the_start(event, arguments):
    if event == "subprocess.Popen":
        sys.exit(f"trio is loaded: {'trio' in sys.modules}")

sys.addaudithook(stop_at_the_start)
main(sys.argv[1:])
"""
    command = [sys.executable, "-c", code, *words.split()]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stderr == "trio is loaded: False\n"


def test_a_missing_key_is_one_line(capsys):
    assert main(["run", "Hi."]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "set DEEPSEEK_API_KEY" in err


@pytest.mark.parametrize(
    "arguments, stdin, cause",
    [
        ([" "], b"", "the prompt is empty"),
        (["Review:", "-"], b"\n", "stdin is empty"),
        ([], b"caf\xe9", "stdin is not UTF-8"),
        (["Hi.", "--image", "absent.png"], b"", "cannot use absent.png as an image"),
        (["Hi.", "--cwd", "absent"], b"", "not an existing directory"),
        (["Hi.", *THIRD_PARTY[:4]], b"", "also needs --base-url and --model"),
        (["Hi.", "--context-window", "8192"], b"", "also need --api"),
        (["Hi.", *THIRD_PARTY, "--header-env", "X-Key=secret"], b"", "is not set"),
        (["Hi.", *THIRD_PARTY, "--header-env", "X-Key: secret"], b"", "then '='"),
        (["Hi.", "--mcp", "db=python 'secret"], b"", "not a command line"),
        (["Hi.", *THIRD_PARTY, "--api-key-env", "sk_secret"], b"", "no API key"),
        (["Hi.", "--api-key-env", "sk-secret"], b"", "no API key"),
        (["Hi.", "--provider", "gw", "--base-url", "http://127.0.0.1:1"], b"", "need --api"),
        (["Hi.", "--heal", "--heal-rules", "rules.yml"], b"", "give only one"),
    ],
)
def test_misuse_names_its_cause(monkeypatch, capsys, arguments, stdin, cause):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-secret")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    assert main(["run", *arguments]) == 2
    err = capsys.readouterr().err
    assert cause in err
    assert "secret" not in err


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--api-key", "sk-secret"], "DEEPSEEK_API_KEY"),
        (["--api-key=sk-secret"], "DEEPSEEK_API_KEY"),
        (["--header", "X-Key: secret"], "--header-env"),
        (["--timeout", "nan"], "seconds above 0"),
        (["--max-tokens", "0"], "number above 0"),
    ],
)
def test_bad_flags(capsys, flags, cause):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "Hi.", *flags])
    err = capsys.readouterr().err
    assert cause in err
    assert "secret" not in err


@pytest.mark.parametrize("text, names", [("", []), ("none", []), ("a, b c,", ["a", "b", "c"])])
def test_tool_lists(text, names):
    args = _parser.build_parser().parse_args(["run", "--tools", text])
    assert _options.builtin_tools(args) == names


def test_a_repeated_tool_list_adds_up():
    args = _parser.build_parser().parse_args(["run", "--tools", "a,b", "--tools", "c"])
    assert _options.builtin_tools(args) == ["a", "b", "c"]


def test_a_logged_warning_stays_text():
    code = (
        "import logging; from dsh_trio._cli import main; main(['run', ' ']);"
        "logging.getLogger('dsh_trio').warning('a\\x1b[2Jb')"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert said.splitlines()[-1] == "ab"


def chosen_key(*flags):
    words = ["run", "Hi.", "--permission-mode", "read-only", *flags]
    return _options.agent_options(_parser.build_parser().parse_args(words)).get("env")


@pytest.mark.parametrize(
    "text",
    [
        "DEEPSEEK_API_KEY=sk-1",
        "\ufeffDEEPSEEK_API_KEY=sk-1\r\nTMPDIR=/\r\n",
        "# Keys\nexport DEEPSEEK_API_KEY = 'sk-1' # mine\nDEEPSEEK_BASE_URL=http://127.0.0.1:1\n",
        "# caf\udce9, in Latin-1\nDEEPSEEK_API_KEY=sk-1",
    ],
)
def test_only_a_missing_key_is_taken_from_dotenv(text, tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes(text.encode(errors="surrogateescape"))
    assert chosen_key() == {"DEEPSEEK_API_KEY": "sk-1"}
    assert chosen_key(*THIRD_PARTY) is None
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    (tmp_path / ".credentials.yaml").write_text("refs: {DEEPSEEK_API_KEY: sk-saved}")
    assert chosen_key("--home", str(tmp_path)) is None
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-2")
    assert chosen_key() == {"DEEPSEEK_API_KEY": "sk-2"}


def test_a_gateways_key_in_dotenv_does_not_go_to_deepseek(tmp_path, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    dotenv, key = tmp_path / ".env", "DEEPSEEK_API_KEY=sk-1\n"
    for address in (
        "https://api.deepseek.com.gateway.test",
        "https://gateway.test/https://api.deepseek.com",
        "http://[broken",
        "http://127.0.0.1:1",
    ):
        dotenv.write_text(f"{key}DEEPSEEK_BASE_URL={address}")
        with pytest.raises(ValueError, match="export it or give --base-url"):
            chosen_key()
    assert chosen_key("--base-url", "http://127.0.0.1:1") == {"DEEPSEEK_API_KEY": "sk-1"}
    dotenv.write_text(f"{key}DEEPSEEK_BASE_URL=https://API.deepseek.com/anthropic")
    assert chosen_key() == {"DEEPSEEK_API_KEY": "sk-1"}


def test_doctor_reports_a_missing_runtime_and_key(capsys):
    assert main(["doctor"]) == 1
    out = capsys.readouterr().out
    assert "PROBLEM runtime   DSH_RUNTIME_BIN is not an executable file" in out
    assert "PROBLEM key       DEEPSEEK_API_KEY is not set" in out


def test_a_dash_counts_after_a_flag(capsys):
    assert _parser.parse_arguments(["run", "Hi", "--tools", "read", "-"]).prompt == ["Hi", "-"]
    with pytest.raises(SystemExit):
        _parser.parse_arguments(["run", "Hi", "--tools", "read", "grep"])
    assert "unrecognized arguments: grep" in capsys.readouterr().err


def test_an_empty_name_for_the_heal_rules_is_refused(capsys):
    assert main(["run", "Hi", "--heal-rules", ""]) == 2
    assert "--heal-rules is empty" in capsys.readouterr().err


def test_sigterm_ends_a_command_whose_clean_up_is_stuck():
    code = """
import signal
from dsh_trio._cli import _signals

def stuck():
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        while True:
            signal.pause()

_signals.CLEAN_UP_SECONDS = 0.01
_signals.run_as_process(stuck)
"""
    done = subprocess.run([sys.executable, "-c", code])
    assert done.returncode == -signal.SIGTERM
