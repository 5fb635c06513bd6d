"""The model's tries at a structured answer."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._errors import ToolError
from .._agenda import Steps
from ._interval import Interval
from ._mandate import Call, Mandate
from ._result import Failure
from ._tools import OUTPUT_TOOL, OutputTool

MAX_TRIES = 3


class OutputTries:
    def __init__(self, tool: OutputTool, mandate: Mandate, interval: Interval) -> None:
        self.tool = tool
        self.value: Any = None
        self._mandate = mandate
        self._interval = interval
        self._problem = ""
        self._misses = 0
        self._accepted_in_reply: int | None = None
        self._read_as_text: int | None = None

    @property
    def is_accepted(self) -> bool:
        """Whether the run's last reply gave a value. One from an earlier reply may be stale."""
        return self._accepted_in_reply == self._interval.replies

    def submit(self, arguments: str) -> Steps[None]:
        """Raises ToolError, which is for the model, if the value is invalid."""
        try:
            yield from self._read(arguments)
        except ToolError as error:
            self._miss(str(error))
            raise

    def reminder(self) -> Steps[str | None]:
        """What to ask of a model that has stopped with no value. None means: look again first."""
        if self._read_as_text == self._interval.replies:
            self._read_as_text = None
            return f"{self._problem} {self.tool.INSTRUCTION}"
        # Some models write the value as their reply, which is as good.
        self._read_as_text, text = self._interval.replies, self._interval.text.strip()
        if text.startswith("```") and text.endswith("\n```"):
            text = text[text.index("\n") : -3].strip()
        try:
            yield from self._read(f'{{"output":{text}}}')
        except ToolError as error:
            detail = f" {error}." if text.startswith(("{", "[")) else ""
            self._miss(f"The last reply was no valid call of {OUTPUT_TOOL}.{detail}")
        return None

    def _read(self, arguments: str) -> Steps[None]:
        reply, read = self._interval.replies, partial(self.tool.read, arguments)
        call = Call("output", self._mandate.root_id, OUTPUT_TOOL)
        self.value = yield from self._mandate.ask(call, lambda: read)
        self._accepted_in_reply = reply

    def _miss(self, problem: str) -> None:
        self.value, self._accepted_in_reply, self._problem = None, None, problem
        self._misses += 1
        if self._misses >= MAX_TRIES:
            message = f"the model gave no valid output in {MAX_TRIES} tries. {problem}"
            raise Failure("INVALID_OUTPUT", message)
