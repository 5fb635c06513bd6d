"""Asking the person at the terminal whether a tool call may leave the sandbox."""

import json
import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import trio

from dsh_trio._cli._screen import counted, note, one_line

_POLL_SECONDS = 0.1
_CATCH_UP_SECONDS = 1


class Approver:
    def __init__(self) -> None:
        self.screen = trio.Lock()
        """Held during a question, so that no other output can cover it."""
        self.announced = trio.Semaphore(0)
        """Released for each ApprovalAsked, once all before it has been shown."""
        self.make_way: Callable[[], None] = lambda: None

    async def approve(self, name: str, arguments: dict[str, Any], reason: str) -> bool:
        with trio.move_on_after(_CATCH_UP_SECONDS):
            await self.announced.acquire()
        async with self.screen:
            self.make_way()
            with _terminal() as terminal:
                if terminal is None:
                    note(f"[refused] {one_line(name)} needs approval on a terminal", "warn")
                    return False
                return await _ask(terminal, describe_call(name, arguments, reason))


def describe_call(name: str, arguments: dict[str, Any], reason: str) -> list[str]:
    """Every argument in full. What runs comes last, next to the question."""
    fields = sorted(arguments.items(), key=lambda field: field[0] == "command")
    lines = [f"Approval needed for {_escaped(name)}"]
    for label, value in [("reason", reason), *fields]:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        rows, label = text.split("\n"), _escaped(label)
        if not all(row.isprintable() for row in rows):
            # Stripping would hide a part of what runs, so show every line as a Python literal.
            rows, label = [repr(row) for row in rows], f"{label} (escaped)"
        if len(rows) == 1:
            lines.append(f"  {label}: {rows[0]}")
        else:
            lines += [f"  {label}:", *(f"    | {row}" for row in rows)]
    return lines


def _escaped(name: str) -> str:
    return name if name.isprintable() else repr(name)


@contextmanager
def _terminal() -> Iterator[int | None]:
    """The keyboard of the terminal that shows stderr. Not stdin, which may be the prompt."""
    descriptor = None
    try:
        with suppress(OSError):
            # This fails unless stderr is our terminal. In the background, a read would stop us.
            if sys.platform != "win32" and os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp():
                descriptor = os.open("/dev/tty", os.O_RDONLY)
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


async def _ask(terminal: int, lines: list[str]) -> bool:
    import termios

    note(lines[0], "bold")
    note("\n".join(lines[1:]), "plain")
    columns, height = os.get_terminal_size(terminal)
    rows = sum(len(line) // (columns or 80) + 1 for line in lines)
    if rows >= (height or 24) - 1:
        note(f"This call takes {counted(rows, 'line')}: scroll up to read all of it.", "warn")
    # What was typed before the question is no answer to it.
    termios.tcflush(terminal, termios.TCIFLUSH)
    print("Allow it once? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = b""
    try:
        answer = await _read_line(terminal)
    finally:
        if not answer.endswith(b"\n"):
            print(file=sys.stderr)
    return answer.strip().lower() in (b"y", b"yes")


async def _read_line(terminal: int) -> bytes:
    # Not wait_readable, as kqueue refuses /dev/tty; and a blocked read cannot be cancelled.
    while True:
        ready, _, _ = await trio.to_thread.run_sync(
            select.select, [terminal], [], [], _POLL_SECONDS
        )
        if ready:
            return os.read(terminal, 4096)
