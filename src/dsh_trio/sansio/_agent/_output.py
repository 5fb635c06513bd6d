"""The model's tries at a structured answer.

The list of tools opens every request, so a change to it loses all that the provider has cached.
A session's list therefore stays as its first request had it. A run whose type is not in that list
asks for the value as the reply's text, and changes the list only if the model fails at that.
"""

from functools import partial
from typing import Any

from ..._errors import ToolError
from .._agenda import Steps
from .._json import as_json
from ._admission import Stored
from ._interval import Interval
from ._mandate import Call, Mandate
from ._result import Failure
from ._tools import OUTPUT_TOOL, OutputTool

MAX_TRIES = 3
_BY_CALL = f"When you are done, call the {OUTPUT_TOOL} tool with your final answer."
_BY_TEXT = "When you are done, reply with only a JSON value, in plain text, that fits this schema:"


def output_tools(stored: Stored, tries: OutputTries | None) -> list[dict[str, Any]]:
    """What to add to a run's tools."""
    if tries and tries.is_listed:
        return [tries.tool.spec]
    if stored.output_tool:
        return [stored.output_tool | {"rootOnly": True}]
    return [tries.tool.spec | {"unlisted": True}] if tries else []


class OutputTries:
    def __init__(self, tool: OutputTool, mandate: Mandate, interval: Interval) -> None:
        self.tool = tool
        self.value: Any = None
        self.is_listed = True
        """Whether the model sees `tool`. It can call it either way."""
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

    @property
    def instruction(self) -> str:
        if self.is_listed:
            return _BY_CALL
        wrapper = self.tool.spec["parameters"]
        definitions = {key: item for key, item in wrapper.items() if key == "$defs"}
        return f"{_BY_TEXT} {as_json(wrapper['properties']['output'] | definitions)}"

    def follow(self, stored: Stored) -> None:
        """Leave the session's list of tools alone, if its model may have it cached."""
        is_cached = stored.model is not None and stored.model == self._mandate.options.model
        listed = (stored.output_tool or {}).get("parameters")
        self.is_listed = not is_cached or listed == self.tool.spec["parameters"]

    def submit(self, arguments: str) -> Steps[None]:
        """Raises ToolError, which is for the model, if the value is invalid."""
        try:
            yield from self._read(arguments)
        except ToolError as error:
            self._miss(str(error))
            if self.is_listed:
                raise
            # A server may hold each call to the listed schema, which is another run's.
            raise ToolError(f"{error}. {self.instruction}") from None

    def reminder(self) -> Steps[str | None]:
        """What to ask of a model that has stopped with no value. None means: look again first."""
        if self._read_as_text == self._interval.replies:
            self._read_as_text, self.is_listed = None, True
            return f"{self._problem} {self.instruction}"
        # Some models write the value as their reply, which is as good.
        self._read_as_text, text = self._interval.replies, self._interval.text.strip()
        if (ending := self._interval.ending) and ending.reason == "max-tokens":
            self._miss("The last reply was cut off at the token limit.")  # A cut 123 reads as 12.
            return None
        if text.startswith("```") and text.endswith("\n```"):
            text = text[text.index("\n") : -3].strip()
        try:
            yield from self._read(f'{{"output":{text}}}')
        except ToolError as error:
            detail = f" {error}." if text.startswith(("{", "[")) else ""
            wanted = f"call of {OUTPUT_TOOL}" if self.is_listed else "value"
            self._miss(f"The last reply was no valid {wanted}.{detail}")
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
