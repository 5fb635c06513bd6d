"""How a run looks while it happens."""

import json
import re
import sys
from typing import Any

import msgspec

from dsh_trio import (
    ApprovalDecided,
    AssistantMessage,
    AttemptDiscarded,
    Compacted,
    Event,
    Healed,
    Retry,
    SubagentFinished,
    SubagentStarted,
    TextDelta,
    ToolCall,
    ToolResult,
    TurnStarted,
    UnknownEvent,
)
from dsh_trio._cli._screen import CodeStripper, Style, json_line, note, one_line

_MAIN_ARGUMENTS = ("command", "file_path", "pattern", "path", "url", "query", "description")


def describe(event: Event) -> tuple[str, Style] | None:
    """One line on what the agent does, for the events that people care about."""
    match event:
        case ToolCall():
            return f"[tool] {one_line(f'{event.name} {_gist(event.arguments)}')}", "dim"
        case ToolResult(is_error=True):
            return f"[tool failed] {one_line(event.text, 200)}", "warn"
        case ApprovalDecided(outcome=outcome):
            return f"[approval] {one_line(outcome)}", "dim"
        case SubagentStarted():
            return f"[subagent started] {event.session_id}", "dim"
        case SubagentFinished():
            return f"[subagent finished: {event.status}] {one_line(event.text)}", "dim"
        case Retry():
            cause = one_line(f"{event.code}: {event.message}", 200)
            return f"[retry {event.attempt} in {event.delay:.1f} s] {cause}", "warn"
        case Healed():
            route = one_line(f"{event.provider}/{event.model}")
            return (
                f"[healed] {route}: {', '.join(event.repairs)}; evidence: {event.evidence}",
                "good",
            )
        case Compacted():
            return "[compacted] older history was summarised", "dim"
    return None


def event_record(event: Event) -> dict[str, Any]:
    """An event as JSON: its class's name in snake case, and its fields."""
    if isinstance(event, UnknownEvent):
        fields = {"name": event.type, "data": event.data}
    else:
        fields = msgspec.structs.asdict(event)
        del fields["type"], fields["frame"]
        if "usage" in fields:
            fields["usage"] = msgspec.structs.asdict(fields["usage"])
    kind = re.sub("(?<=.)(?=[A-Z])", "_", type(event).__name__).lower()
    return {"type": kind, "session_id": event.session_id, **fields}


class View:
    """Notes go to stderr. What goes to stdout is up to the subclass."""

    def __init__(self, root: str) -> None:
        self._root = root

    def show(self, event: Event) -> None:
        if described := describe(event):
            self.end_line()
            text, style = described
            is_nested = event.session_id != self._root and not text.startswith("[subagent")
            note(f"  {text}" if is_nested else text, style)

    def end_line(self) -> None:
        """Make way for other output."""

    def finish(self, record: dict[str, Any]) -> None:
        self.end_line()


class LiveView(View):
    """For a terminal: text as the model writes it."""

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._stripper = CodeStripper()
        self._mid_line = False
        self._uncommitted = False

    def show(self, event: Event) -> None:
        match event if event.session_id == self._root else None:
            case TextDelta(text=text):
                self._uncommitted = True
                self._write(self._stripper.feed(text))
            case AssistantMessage():
                self._uncommitted = False
                self.end_line()
            case AttemptDiscarded() if self._uncommitted:
                self._uncommitted = False
                self.end_line()
                note("[discarded] the reply above did not complete", "warn")
            case _:
                super().show(event)

    def end_line(self) -> None:
        self._write(self._stripper.flush())
        if self._mid_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        if text:
            print(text, end="", flush=True)
            self._mid_line = not text.endswith("\n")


class AnswerView(View):
    """For a pipe or file, which cannot take text back: the answer alone, once it is certain."""

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._latest = ""

    def show(self, event: Event) -> None:
        supersedes = AssistantMessage | ToolCall | TurnStarted
        if event.session_id == self._root and isinstance(event, supersedes):
            self._set_aside()
            if isinstance(event, AssistantMessage):
                self._latest = event.text
        super().show(event)

    def finish(self, record: dict[str, Any]) -> None:
        answer = record["response"]
        if answer is None:
            self._set_aside()
        elif answer:
            print(answer, end="" if answer.endswith("\n") else "\n", flush=True)

    def _set_aside(self) -> None:
        if self._latest.strip():
            note(self._latest.rstrip(), "plain")
        self._latest = ""


class JsonView(View):
    def show(self, event: Event) -> None:
        if not isinstance(event, UnknownEvent):
            print(json_line(event_record(event)), end="", flush=True)

    def finish(self, record: dict[str, Any]) -> None:
        print(json_line({"type": "result", **record}), end="", flush=True)


def choose_view(root: str, *, as_json: bool) -> View:
    if as_json:
        return JsonView(root)
    return LiveView(root) if sys.stdout.isatty() else AnswerView(root)


def _gist(arguments: str) -> str:
    try:
        values = json.loads(arguments)
    except ValueError, RecursionError:
        return arguments
    if not isinstance(values, dict):
        return arguments
    return str(next((values[name] for name in _MAIN_ARGUMENTS if name in values), arguments))
