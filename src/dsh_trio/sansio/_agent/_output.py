"""The model's tries at a structured answer."""

from __future__ import annotations

from typing import Any

from ..._errors import ToolError
from ._tools import OutputTool

MAX_TRIES = 3


class OutputTries:
    def __init__(self, tool: OutputTool) -> None:
        self.tool = tool
        self.value: Any = None
        self.problem = ""
        self._misses = 0
        self._accepted_in_reply: int | None = None

    @property
    def exhausted(self) -> bool:
        return self._misses >= MAX_TRIES

    def submit(self, arguments: str, reply: int) -> None:
        """Raises ToolError, which is for the model, if the value is invalid."""
        try:
            self.value = self.tool.read(arguments)
        except ToolError as error:
            self._miss(str(error))
            raise
        self._accepted_in_reply = reply

    def conclude(self, reply: int, text: str) -> bool:
        """Whether the run's last reply gave a value. One from an earlier reply may be stale."""
        if self._accepted_in_reply == reply:
            return True
        # Some models write the value as their reply, which is as good.
        text = text.strip()
        if text.startswith("```") and text.endswith("\n```"):
            text = text[text.index("\n") : -3].strip()
        try:
            self.value = self.tool.read(f'{{"output":{text}}}')
        except ToolError as error:
            detail = f" {error}." if text.startswith(("{", "[")) else ""
            self._miss(f"The last reply was no valid call of {self.tool.spec['name']}.{detail}")
            return False
        return True

    def _miss(self, problem: str) -> None:
        self.value, self._accepted_in_reply, self.problem = None, None, problem
        self._misses += 1
