"""The span of one tool call."""

import re
from contextlib import suppress
from functools import cached_property

import msgspec

from ..sansio import ToolCall, ToolResult
from ._spans import CANCELLED, Place, Span

_TOOL_NAME = re.compile(r"[\w.-]{1,128}")


class _Task(msgspec.Struct):
    prompt: str


class Call:
    def __init__(self, event: ToolCall, place: Place, time: int) -> None:
        # A model may garble a call so that its arguments end up in its name.
        name = event.name if _TOOL_NAME.fullmatch(event.name) else "invalid"
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": event.call_id}
        self.span = Span(place, "execute_tool", name, time, attributes)
        self.name = event.name
        self.is_python = self.has_subagent = False
        self.returned: int | None = None
        """When Python answered. The runtime holds a result back until earlier calls have theirs."""
        self.cause: str | None = None
        """Why it fails, if it does and we know more than its result will say."""
        self._arguments = event.arguments

    @cached_property
    def prompt(self) -> str:
        """The task, if it is a call that gives one to a subagent."""
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return msgspec.json.decode(self._arguments, type=_Task).prompt.strip()
        return ""

    def finish(self, result: ToolResult, time: int) -> None:
        self.end(time, (self.cause or _code(result)) if result.is_error else None)

    def end(self, time: int, error: str | None) -> None:
        kind = "function" if self.is_python else "extension"
        self.span.end(self.returned or time, error, {"gen_ai.tool.type": kind})


def _code(result: ToolResult) -> str:
    match result.data:
        case {"error": {"code": str(code)}}:
            return CANCELLED if code.startswith("ABORTED") else code
    return "TOOL_ERROR"
