"""The Anthropic messages dialect."""

from typing import Any

import msgspec

from ._reader import STRAY_DELTA, Kind, Reader, is_error_name
from ._sse import typed_frame

_KINDS: dict[str, Kind] = {
    "text": "text",
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "tool_use": "tool",
}


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _ContentBlock(msgspec.Struct, gc=False):
    type: str = ""
    text: str | None = None
    name: str | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Delta | None = None
    content_block: _ContentBlock | None = None
    error: Any = None


class MessagesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)
    event_names = (b"message_", b"content_block_")
    delta_heads = frozenset({b"event: content_block_delta\n", b"event:content_block_delta\n"})

    def __init__(self) -> None:
        super().__init__()
        self._started = False
        self._has_message_stop = False

    def read(self, event: _Event) -> None:
        kind, delta = event.type, event.delta
        if event.error:
            self.note_error()
        elif kind == "content_block_delta" and delta is not None:
            self.content += 1
            block = self.current = self.open.get(event.index)
            if block is None:
                self.note_fault(STRAY_DELTA)
            elif delta.partial_json:
                block.arguments.append(delta.partial_json)
            elif not self.has_text and delta.text:
                self.has_text = not delta.text.isspace()
        elif kind == "content_block_start" and event.content_block is not None:
            self._begin_block(event.index, event.content_block)
        elif kind == "content_block_stop":
            self.close(event.index)
        elif kind == "message_start":
            if self._started:
                self.note_fault("A second message began in the stream.")
            self._started = True
        elif kind == "message_delta":
            self.signals += 1
            if delta is not None and delta.stop_reason:
                self.reason, self.stop_at = delta.stop_reason, self.content
                self.hit_token_limit = self.reason == "max_tokens"
        elif kind == "message_stop":
            self._has_message_stop = True
            self.note_terminator()
        elif is_error_name(kind):
            self.note_error()
        elif not kind or kind.startswith("content_block_"):
            self.note_junk()

    def _begin_block(self, index: int | None, block: _ContentBlock) -> None:
        if not self._started:
            self.note_fault("Content came before message_start.")
        self.begin(index, _KINDS.get(block.type, "other"), block.name)
        self.has_text |= bool(block.text and block.text.strip())

    def is_known(self, event: _Event) -> bool:
        return bool(event.type or event.error)

    def is_ending(self, event: _Event) -> bool:
        return event.type == "message_stop" or bool(event.delta and event.delta.stop_reason)

    def is_complete(self) -> bool:
        return self._has_message_stop and self.reason is not None and not self.open

    def missing_frames(self) -> bytes:
        frames = [typed_frame("content_block_stop", index=index) for index in self.open]
        if self.reason is None:
            reason = "tool_use" if self.has_tool_call else "end_turn"
            delta = {"stop_reason": reason, "stop_sequence": None}
            # Consumers expect the key. No count goes in it, as none was sent.
            frames.append(typed_frame("message_delta", delta=delta, usage={}))
        if self.terminated and not self._has_message_stop:  # [DONE] came in its place.
            frames.append(self.terminator())
        return b"".join(frames)

    def terminator(self) -> bytes:
        return typed_frame("message_stop")
