"""The OpenAI chat completions dialect."""

from typing import Any

import msgspec

from ._reader import DONE, NEVER, Block, Reader, is_error_name
from ._sse import data_frame

# Chat has no block boundaries: text and reasoning stay open until the finish reason.
_TEXT = Block("text")
_REASONING = Block("reasoning")
_FAILURE_REASONS = frozenset({"error", "network_error", "insufficient_system_resource"})


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    type: str | None = None


class ChatReader(Reader):
    decoder = msgspec.json.Decoder(_Chunk)
    delta_heads = frozenset({b""})

    def __init__(self, first_chunk: dict[str, Any]) -> None:
        super().__init__()
        self._identity = {
            key: value
            for key in ("id", "created", "model")
            if isinstance(value := first_chunk.get(key), str | int)
        }
        self._key_by_call_id: dict[str, object] = {}
        self._usage_rides_on_choices = False

    def read(self, event: _Chunk) -> None:
        choices = event.choices
        if event.error or (event.type and is_error_name(event.type)):
            self.note_error()
        if not choices:
            if event.usage:
                self._read_trailer()
            elif choices is None and not event.type:
                self.note_junk()
            return
        before = self.content
        for choice in choices:
            if choice.index:
                self.note_fault("The stream has more than one choice.")
            if choice.error:
                self.note_error()
            if (delta := choice.delta) is not None:
                if delta.reasoning_content or delta.reasoning or delta.reasoning_text:
                    self.content += 1
                    self.current = _REASONING
                if text := delta.content or delta.refusal:
                    self.content += 1
                    self.current = _TEXT
                    if not self.has_text:
                        self.has_text = not text.isspace()
                if delta.tool_calls:
                    for call in delta.tool_calls:
                        self._read_call(call)
                elif delta.function_call:
                    self._read_call(_ToolCall(index=0, function=delta.function_call))
            if choice.finish_reason:
                self._read_finish_reason(choice.finish_reason)
        if event.usage and not self._usage_rides_on_choices:
            # Some gateways count on every chunk. Only a first count, on an empty one, is a trailer.
            self._usage_rides_on_choices = True
            if self.content == before:
                self._read_trailer()

    def _read_trailer(self) -> None:
        self.signals += 1
        # Once content has followed a trailer, this gateway's trailers mean nothing.
        if self.trailer_at == NEVER and self.content:
            self.trailer_at = self.content

    def _read_finish_reason(self, reason: str) -> None:
        self.signals += 1
        if reason in _FAILURE_REASONS:
            self.note_error()
        if self.reason is None:  # Likewise, only the first reason can be the ending.
            self.stop_at = self.content
        self.reason = reason
        self.hit_token_limit = reason == "length"
        if self.stopped:
            for key in list(self.open):
                self.close(key)

    def _read_call(self, call: _ToolCall) -> None:
        key: object = call.index
        if key is None:
            key = self._key_by_call_id.get(call.id or "", object())
        if call.id:
            self._key_by_call_id[call.id] = key
        self.content += 1
        block = self.current = self.open.get(key) or self.begin(key, "tool")
        if function := call.function or call.custom:
            block.name = block.name or function.name
            if function.arguments:
                block.arguments.append(function.arguments)

    def is_known(self, event: _Chunk) -> bool:
        return bool(event.choices or event.usage or event.error or event.type)

    def is_ending(self, event: _Chunk) -> bool:
        return any(choice.finish_reason for choice in event.choices or ())

    def is_complete(self) -> bool:
        return self.terminated and self.reason is not None

    def missing_frames(self) -> bytes:
        if self.reason is not None:
            return b""
        reason = "tool_calls" if self.has_tool_call else "stop"
        choice = {"index": 0, "delta": {}, "finish_reason": reason}
        return data_frame(
            {**self._identity, "object": "chat.completion.chunk", "choices": [choice]}
        )

    def terminator(self) -> bytes:
        return b"data: " + DONE + b"\n\n"
