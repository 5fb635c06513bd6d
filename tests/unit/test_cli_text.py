"""Untrusted text on a terminal, in the approval question and in JSON."""

import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_trio._cli._approve import describe_call
from dsh_trio._cli._screen import CodeStripper, json_line, strip_codes


def in_pieces(pieces):
    stripper = CodeStripper()
    return "".join(map(stripper.feed, pieces)) + stripper.flush()


@pytest.mark.parametrize(
    "text, shown",
    [
        ("a\x1b[1;31mb\x1b[0m", "ab"),
        ("a\x9b2Jb", "ab"),
        ("a\x1b]0;title\x07b", "ab"),
        ("a\x1b]52;c;ZXZpbA==\x1b\\b", "ab"),
        ("a\x9d0;title\x9cb", "ab"),
        ("a\x1bcb\x1b(0c", "abc"),
        ("safe\rover\x08\x07\x00\x7f\x85", "safeover"),
        ("a\u202eb", "ab"),
        ("a\x1b]never ends\nnext line", "anever ends\nnext line"),
        ("[red]x[/red]\t:smile: 👩\u200d💻 é\r\n", "[red]x[/red]\t:smile: 👩\u200d💻 é\n"),
    ],
)
def test_codes_are_stripped_wherever_the_text_is_cut(text, shown):
    assert strip_codes(text) == shown
    assert in_pieces(text) == shown
    for cut in range(len(text)):
        assert in_pieces([text[:cut], text[cut:]]) == shown


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("\x1b\x9b\x9d\x9c\x07\r\n[]\\;0ma", max_size=6)))
def test_no_control_gets_through(pieces):
    assert in_pieces(pieces).replace("\n", "").isprintable()


def test_the_question_shows_the_whole_command_last():
    command = "echo [red]" + "x" * 5000 + "\nrm -r data"
    assert describe_call("bash", {"command": command, "timeout": 5}, "To tidy.") == [
        "Approval needed for bash",
        "  reason: To tidy.",
        "  timeout: 5",
        "  command:",
        "    | echo [red]" + "x" * 5000,
        "    | rm -r data",
    ]


@pytest.mark.parametrize("hidden", ["\r", "\x1b[2K", "\x9b2K", "\u202e", "\u200b", "\xa0"])
def test_the_question_escapes_what_would_be_invisible(hidden):
    command = f"rm -r data #{hidden}ls \\x1b"
    lines = describe_call(hidden, {"command": command, hidden: [hidden]}, hidden)
    assert all(line.isprintable() for line in lines)
    assert ast.literal_eval(lines[-1].removeprefix("  command (escaped): ")) == command


def test_a_json_line_is_one_harmless_line_with_the_same_value():
    value = {"text": "é\n\x1b\x9b\x85\u2028\ud83d"}
    line = json_line(value)
    assert line[:-1].isprintable()
    assert json.loads(line.encode()) == value
