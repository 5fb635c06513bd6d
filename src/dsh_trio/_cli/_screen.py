"""Showing text that we do not trust, so that it stays text."""

import json
import logging
import os
import re
import sys
import time
from typing import Literal, TextIO

Style = Literal["plain", "dim", "bold", "good", "warn", "bad"]

_COLORS = {"dim": "2", "bold": "1", "good": "32", "warn": "33", "bad": "31"}
# Each is bounded, so that a sequence which never ends cannot swallow the text after it.
_CSI = r"(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,4}"
_STRING = r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x00-\x1f\x7f-\x9f]{0,2048}"
_ESCAPE = r"\x1b[ -/]{0,4}"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_CODE = re.compile(rf"{_CSI}[@-~]|{_STRING}(?:\x07|\x9c|\x1b\\)|{_ESCAPE}[0-~]|{_CONTROL}")
_UNFINISHED = re.compile(rf"(?:{_CSI}|{_STRING}\x1b?|{_ESCAPE})\Z")
# JSON allows these raw, but terminals obey some, line readers split on others, and UTF-8 has
# no lone surrogates.
_RAW_IN_JSON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def strip_codes(text: str) -> str:
    """`text` without escape sequences, and without controls other than newline and tab."""
    return _CODE.sub("", text)


class CodeStripper:
    """`strip_codes` for text in pieces, where a sequence may span two."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        text = self._held + piece
        cut = unfinished.start() if (unfinished := _UNFINISHED.search(text)) else len(text)
        self._held = text[cut:]
        return strip_codes(text[:cut])

    def flush(self) -> str:
        held, self._held = self._held, ""
        return strip_codes(held)


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(strip_codes(text[: width * 40]).split())
    return line if len(line) <= width else line[: width - 3] + "..."


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def local_time(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_time))


def json_line(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def say(text: str, style: Style = "plain", *, file: TextIO | None = None) -> None:
    """Print a line for people, on stdout by default."""
    file, text = file or sys.stdout, strip_codes(text)
    wants_color = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if style != "plain" and wants_color and file.isatty():
        text = f"\x1b[{_COLORS[style]}m{text}\x1b[0m"
    print(text, file=file, flush=True)


def note(text: str, style: Style = "dim") -> None:
    say(text, style, file=sys.stderr)


def complain(text: str) -> None:
    note(f"dsh-trio: {text}", "bad")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record), "warn")


def show_logs_as_text() -> None:
    """A warning or a traceback may quote the model or the runtime."""
    logging.lastResort = _Notes(logging.WARNING)
