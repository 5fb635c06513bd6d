"""The OpenAI chat completions dialect."""

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from ._blocks import REMOVE, Block, Place
from ._parts import split_parts
from ._reader import NEVER, Envelope, Reader, is_error, is_error_name
from ._sse import DONE, data_frame, dump_json, write_frame
from ._words import Stop

# Chat has no block boundaries: text and reasoning stay open until the finish reason.
_TEXT = Block("text")
_REASONING = Block("reasoning")
_FAILURE_REASONS = frozenset({"error", "network_error", "insufficient_system_resource"})
_DELTA = ("choices", 0, "delta")


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None

    @property
    def text(self) -> str:
        given = self.arguments
        return dump_json(given).decode() if isinstance(given, dict) else given or ""


class _ToolCall(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Delta(msgspec.Struct, gc=False, omit_defaults=True):
    role: Any = None
    content: str | list[Any] | dict[str, Any] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Envelope, gc=False):
    id: Any = None
    choices: list[_Choice] | None = None
    usage: Any = None
    type: str | None = None


class ChatReader(Reader):
    decoder = msgspec.json.Decoder(_Chunk)
    delta_heads = frozenset({b""})
    done_place = "terminator"
    own_reasons: ClassVar[dict[Stop, tuple[str, ...]]] = {
        "stop": ("stop", "end"),
        "calls": ("tool_calls", "function_call"),
        "limit": ("length",),
    }

    def __init__(self, texts: deque[str], first_chunk: dict[str, Any]) -> None:
        super().__init__(texts)
        self._identity = {
            key: value
            for key in ("id", "created", "model")
            if isinstance(value := first_chunk.get(key), str | int)
        }
        self._usage_rides_on_choices = False
        self._checked_calls = 0
        self._start_id: object = None
        """The id of the last chunk that named the role."""
        self._has_new_start = False

    def read(self, event: _Chunk) -> None:
        choices = event.choices
        if (event.error and is_error(event.error)) or (event.type and is_error_name(event.type)):
            self.note_error(event.error or event.message or event.type)
        if not choices:
            if event.usage:
                self._read_trailer()
            elif choices is None and not event.type:
                self.note_stray(event)
            return
        before = self.content
        choice = choices[0]  # Clients read no other.
        if choice.index or len(choices) > 1:
            self.note_fault("disordered")
        if choice.error and is_error(choice.error):
            self.note_error(choice.error)
        delta = choice.delta
        if choice.message is not None and not self.content:
            delta = self._prefer_message(delta, choice.message)
        if delta is not None:
            content = delta.content
            if delta.role or (content and self._has_new_start):
                self._watch_for_restart(event.id, delta.role)
            if content is not None and not isinstance(content, str):
                content = self._read_parts(delta, content)
            if delta.reasoning_content or delta.reasoning or delta.reasoning_text:
                self.content += 1
                self.current = _REASONING
            if text := content or delta.refusal:
                self.content += 1
                self.current = _TEXT
                self.note_text(text)
                if delta.refusal:
                    self.is_refusal = True
            if delta.tool_calls:
                self._read_calls(delta.tool_calls)
            elif (function := delta.function_call) and (function.name or function.arguments):
                self._read_old_call(function)
        if choice.finish_reason:
            self._read_finish_reason(choice.finish_reason, delta)
        if event.usage and not self._usage_rides_on_choices:
            # Some gateways count on every chunk. Only a first count, on an empty one, is a trailer.
            self._usage_rides_on_choices = True
            if self.content == before:
                self._read_trailer()

    def _watch_for_restart(self, id: object, role: object) -> None:
        """Some gateways put the role, or a new id, in each chunk. So plain text must follow."""
        if role:
            self._has_new_start |= self.has_text and not self.reason and id != self._start_id
            self._start_id = id
        elif id and id == self._start_id:
            self.note_second_start()

    def _prefer_message(self, delta: _Delta | None, message: _Delta) -> _Delta | None:
        """Some gateways put the whole message in a chunk, where no client looks for it."""
        if not (message.content or message.tool_calls):
            return delta
        if delta is not None and (delta.content or delta.tool_calls):
            return delta
        for index, call in enumerate(message.tool_calls or ()):
            call.index = index
        self.repair("dropped-content").changes[_DELTA] = msgspec.to_builtins(message)
        return message

    def _read_parts(self, delta: _Delta, parts: list[Any] | dict[str, Any]) -> str:
        """The text of one part or several. Reasoning goes into `delta`, where clients read it."""
        if not parts:
            return ""
        self.has_parts = True
        changes = self.repair("dropped-content").changes
        if (split := split_parts(parts if isinstance(parts, list) else [parts])) is None:
            self.note_fault("unknown-part")
            return ""
        text, reasoning = split
        changes[*_DELTA, "content"] = text
        if reasoning and not delta.reasoning_content:
            delta.reasoning_content = changes[*_DELTA, "reasoning_content"] = reasoning
        return text

    def _read_trailer(self) -> None:
        # Once content has followed a trailer, this gateway's trailers mean nothing.
        if self.trailer_at == NEVER and self.content:
            self.signals += 1
            self.trailer_at = self.content

    def _read_finish_reason(self, reason: str, delta: _Delta | None) -> None:
        if reason in _FAILURE_REASONS:
            self.note_error(f"finish_reason: {reason}")
        if self.reason is None:  # Likewise, only the first reason can be the ending.
            self.signals += 1
            self.stop_at = self.content
        self.note_reason(reason, "choices", 0, "finish_reason")
        if self.moved and not (delta and delta.content):
            self.hold().place = "reason"
        if self.stopped:
            self.open.clear()

    def _read_calls(self, calls: list[_ToolCall]) -> None:
        leaving = []
        for position, call in enumerate(calls):
            path = (*_DELTA, "tool_calls", position)
            if call.function and isinstance(call.function.arguments, dict):
                changes = self.reshape("tool arguments as an object, not a string").changes
                changes[*path, "function", "arguments"] = call.function.text
            block, is_astray = self._read_call(call)
            if block.moved is not None:
                leaving.append(path)
            elif is_astray:
                changes = self.repair("call-identity").changes
                changes[*path, "index"], changes[*path, "id"] = block.index, block.id
        for path in reversed(leaving):
            self.hold().changes[path] = REMOVE

    def _read_old_call(self, function: _Function) -> None:
        """`function_call` came before `tool_calls`. It has no id, so it is always moved."""
        self._read_call(_ToolCall(index=0, function=function))
        self.hold().changes[*_DELTA, "function_call"] = REMOVE

    def _read_call(self, call: _ToolCall) -> tuple[Block, bool]:
        """The call that a fragment is part of, and whether a client would take it for another."""
        function = call.function or call.custom or _Function()
        self.content += 1
        # A client joins a fragment to the call with its index or, failing that, with its id.
        joined = self.by_index.get(call.index) if call.index is not None else None
        joined = joined or (self.by_id.get(call.id) if call.id else None)
        block = self._continued(call, function, joined)
        is_astray = block is not joined
        if block is None:
            block = self.begin("tool", call.index, call.id)
            if is_astray:
                self.move(block, "call-identity")
        self.current = block
        if call.id and not block.id:
            block.id = call.id
            self.by_id.setdefault(call.id, block)
        block.name = block.name or function.name
        if arguments := function.text:
            block.arguments.append(arguments)
        return block, is_astray

    def _continued(
        self, call: _ToolCall, function: _Function, joined: Block | None
    ) -> Block | None:
        """The call that a fragment belongs to, or None if it starts one."""
        namesake = self.by_id.get(call.id) if call.id else None
        if namesake is not None and namesake.index == call.index:
            joined = namesake
        if joined is None:
            return None if function.name or call.id else self._only_unfinished_call()
        if not (function.name and joined.name):
            return joined
        has_other_id = bool(call.id and joined.id and call.id != joined.id)
        has_other_index = call.index is not None and call.index != joined.index
        arguments = function.text.lstrip()
        may_start = not arguments or arguments.startswith("{")
        if may_start and joined.has_whole_arguments():
            is_echo = function.name == joined.name and not (has_other_id or has_other_index)
            return joined if is_echo and not arguments else None
        if function.name != joined.name and (has_other_id or has_other_index):
            return None
        if function.name != joined.name or (
            (has_other_id or has_other_index) and may_start and not joined.arguments
        ):
            self.note_fault("mixed-calls")
        return joined

    def _only_unfinished_call(self) -> Block | None:
        if not self.calls:
            return None
        if not all(call.has_whole_arguments() for call in self.calls[self._checked_calls : -1]):
            self.note_fault("mixed-calls")
        self._checked_calls = len(self.calls) - 1
        return self.calls[-1]

    def is_known(self, event: _Chunk) -> bool:
        return bool(event.choices or event.usage or event.error or event.type)

    def ends_in_open_text(self) -> bool:
        return self.current is _TEXT

    def is_ending(self, event: _Chunk) -> bool:
        return any(choice.finish_reason for choice in event.choices or ())

    def is_complete(self) -> bool:
        return self.terminated and self.reason is not None

    def resend(self, block: Block, index: int, call_id: str) -> Iterator[bytes]:
        function = {"name": block.name, "arguments": block.written}
        call = {"index": index, "id": call_id, "type": "function", "function": function}
        yield self._chunk({"tool_calls": [call]}, None)

    def missing_ending(self) -> dict[Place, bytes]:
        ending: dict[Place, bytes] = {}
        if self.reason is None:
            ending["reason"] = self._chunk({}, "tool_calls" if self.calls else "stop")
        if not self.terminated:
            ending["terminator"] = write_frame(b"", DONE)
        return ending

    def _chunk(self, delta: dict[str, Any], reason: str | None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return data_frame(
            {**self._identity, "object": "chat.completion.chunk", "choices": [choice]}
        )
