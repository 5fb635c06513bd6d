"""What the runtime asked the model, read the same way in every dialect."""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

Dialect = Literal["anthropic-messages", "openai-completions", "openai-responses"]

_INJECTED = re.compile(
    r"Current runtime context(\. This snapshot|: none\.)"
    r"|<system-reminder>"
    r'|The working directory (changed from )?"'
    r"|Time sampled while preparing turn \d"
    r'|Image (".*" \()?sha256:'  # the caption that goes before each image
)
# The runtime appends this note to a subagent's task. Some routes join the two into one text.
_SUBAGENT_NOTE = 'Your parent agent id is "'


class ModelRequest:
    """One request to the scripted model. The body is decoded when it is first needed.

    Attributes:
        dialect: The API that the request's path belongs to.
        headers: The HTTP headers, with lower-case names.
        sent_at: The `time.monotonic()` at which each content delta of the answer was sent.
        streaming: Set once the first content delta has been sent.
        disconnected: Set if the client closed the connection before the answer was whole.
    """

    def __init__(self, dialect: Dialect, headers: Mapping[str, str], content: bytes) -> None:
        self.dialect = dialect
        self.headers = headers
        self.sent_at: list[float] = []
        self.streaming = threading.Event()
        self.disconnected = threading.Event()
        self._content = content

    def __repr__(self) -> str:
        return f"<ModelRequest {self.dialect}, session {self.session_id!r}>"

    @cached_property
    def body(self) -> dict[str, Any]:
        """The decoded JSON body."""
        body: dict[str, Any] = json.loads(self._content)  # msgspec refuses lone surrogates
        return body

    @property
    def model(self) -> str:
        """The id of the model that was asked for."""
        return str(self.body["model"])

    @property
    def max_tokens(self) -> int | None:
        """The most tokens that the answer may have."""
        names = ("max_output_tokens", "max_completion_tokens", "max_tokens")
        return next((int(self.body[name]) for name in names if self.body.get(name)), None)

    @property
    def session_id(self) -> str | None:
        """The asking session. Among third-party routes, only `openai-responses` names it."""
        return self.headers.get("x-deepseek-harness-session-id") or self.headers.get("session_id")

    @property
    def system(self) -> str:
        """The system prompt."""
        return "\n\n".join(self._texts("system"))

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def user_texts(self) -> list[str]:
        """All user text in order, without the runtime's context snapshots and notes."""
        texts = (text.partition(_SUBAGENT_NOTE)[0] for text in self._texts("user"))
        return [text for text in texts if text and not _INJECTED.match(text)]

    @property
    def prompt(self) -> str:
        """The last of `user_texts`, or "" if there is none.

        Some routes join the text blocks of one message before sending; others keep them apart.
        """
        return texts[-1] if (texts := self.user_texts) else ""

    @property
    def assistant_texts(self) -> list[str]:
        """The text of each earlier answer that had any."""
        return self._texts("assistant")

    @property
    def tool_results(self) -> list[str]:
        """The text of each tool result since the last assistant message."""
        results: list[str] = []
        for role, text in self._transcript:
            if role == "assistant":
                results.clear()
            elif role == "tool":
                results.append(text)
        return results

    def _texts(self, wanted_role: str) -> list[str]:
        return [text for role, text in self._transcript if role == wanted_role and text]

    @cached_property
    def _transcript(self) -> list[tuple[str, str]]:
        system = self.body.get("system") or self.body.get("instructions")
        transcript = [("system", _text_of(system))]
        messages = self.body.get("messages") or self.body.get("input") or []
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        for message in messages:
            transcript.extend(_roles_and_texts(message))
        return transcript


def _roles_and_texts(message: dict[str, Any]) -> Iterator[tuple[str, str]]:
    match message:
        case {"type": "function_call_output", "output": output}:
            yield "tool", _text_of(output)
        case {"type": "function_call"}:
            yield "assistant", ""
        case {"role": "user", "content": list(blocks)}:
            # Anthropic's dialect packs neighbouring user messages and tool results into one.
            for block in blocks:
                if block.get("type") == "tool_result":
                    yield "tool", _text_of(block.get("content"))
                else:
                    yield "user", block.get("text", "")
        case {"role": role}:
            yield "system" if role == "developer" else role, _text_of(message.get("content"))


def _text_of(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content or ())
