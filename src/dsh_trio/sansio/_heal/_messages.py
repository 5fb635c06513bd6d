"""The Anthropic messages dialect."""

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from ._blocks import REMOVE, Block, Kind, Place
from ._reader import NEVER, Envelope, Reader, is_error, is_error_name
from ._sse import Frame, dump_json, typed_frame
from ._words import Stop

_KINDS: dict[str, Kind] = {
    "text": "text",
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "tool_use": "tool",
}
_EVENT_TYPES = ("message_", "content_block_")


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _ContentBlock(msgspec.Struct, gc=False):
    type: str = ""
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Event(Envelope, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Delta | None = None
    content_block: _ContentBlock | None = None


class MessagesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)
    event_names = tuple(name.encode() for name in _EVENT_TYPES)
    delta_heads = frozenset({b"event: content_block_delta\n", b"event:content_block_delta\n"})
    own_reasons: ClassVar[dict[Stop, tuple[str, ...]]] = {
        "stop": ("end_turn", "stop_sequence"),
        "calls": ("tool_use",),
        "limit": ("max_tokens",),
    }

    def __init__(self, texts: deque[str]) -> None:
        super().__init__(texts)
        self._started = False
        self._has_message_stop = False
        self._awaiting_arguments: set[Block] = set()

    def read_event(self, event: _Event, frame: Frame) -> None:
        if event.type.startswith(_EVENT_TYPES) and not frame.event.startswith(self.event_names):
            # Some clients go by the frame's name alone. An edited frame is named after its type.
            self.repair("dropped-content").changes["type",] = event.type
        self.read(event)

    def read(self, event: _Event) -> None:
        kind, delta = event.type, event.delta
        if event.error and is_error(event.error):
            self.note_error(event.error)
        elif kind == "content_block_delta" and delta is not None:
            self.content += 1
            block = self.by_index.get(event.index)
            if block is None or block not in self.open or self.stop_at != NEVER:
                block = self._block_for_late(delta, event.index, block)
            self.current = block
            if delta.text:
                self.note_text(delta.text)
            elif delta.partial_json:
                block.arguments.append(delta.partial_json)
            elif "" in (delta.text, delta.thinking, delta.partial_json):
                self.empty_deltas += 1
            if block.moved is not None:
                self.hold().block = block
        elif kind == "content_block_start" and event.content_block is not None:
            self._begin_block(event.index, event.content_block)
        elif kind == "content_block_stop":
            self._stop_block(self.by_index.get(event.index))
        elif kind == "message_start":
            if self._started:
                self.note_second_start()
            self._started = True
            if isinstance(event.message, dict) and event.message.get("usage") is None:
                self.reshape("a message_start with no usage").changes["message", "usage"] = {}
        elif kind == "message_delta":
            if delta is not None and delta.stop_reason:
                self.signals += not self.stopped
                self.stop_at = self.content
                self.note_reason(delta.stop_reason, "delta", "stop_reason")
            if self.reason is not None:
                self.hold().place = "reason"
        elif kind == "message_stop":
            self._has_message_stop = True
            self.note_terminator()
        elif is_error_name(kind):
            self.note_error(event.message or kind)
        elif not kind or kind.startswith("content_block_"):
            self.note_stray(event)

    def _block_for_late(self, delta: _Delta, index: int | None, block: Block | None) -> Block:
        """The block for a delta that comes after its block's end, or after the stop reason."""
        edit = self.repair("dropped-content")
        if block is not None and (block in self.open or block in self._awaiting_arguments):
            return block
        if delta.text is not None:
            start = {"type": "text", "text": ""}
            edit.before.append({"type": "content_block_start", "content_block": start})
            block = self.begin("text", index)
            self.move(block)
            return block
        self.note_fault("mixed-calls" if delta.partial_json else "disordered")
        return block or Block("other")

    def _begin_block(self, index: int | None, start: _ContentBlock) -> None:
        if not self._started:
            self.note_fault("disordered")
        previous = self.by_index.get(index)
        block = self.begin(_KINDS.get(start.type, "other"), index, start.id, start.name)
        if previous is not None:
            if previous in self.open and previous.kind == "tool" and not previous.arguments:
                self.note_fault("mixed-calls")
            self.move(block, "call-identity" if block.kind == "tool" else "dropped-content")
        if self.reason is not None:
            self.repair("dropped-content")
        if start.text:
            self.note_text(start.text)
        if start.input is not None:
            block.given = dump_json(start.input).decode()
        if block.moved is not None:
            self.hold().block = block

    def _stop_block(self, block: Block | None) -> None:
        if block is None or block not in self.open:
            self.hold().changes[()] = REMOVE
            return
        self.close(block)
        if block.kind == "tool" and not block.arguments and block.given not in ("", "{}"):
            # Clients read arguments only from deltas.
            delta = {"type": "input_json_delta", "partial_json": block.given}
            event = {"type": "content_block_delta", "index": block.index, "delta": delta}
            self.repair("dropped-content").before.append(event)
        elif block.kind == "tool" and not (block.arguments and block.has_whole_arguments()):
            self._awaiting_arguments.add(block)
            self.hold().place = "closing"
        if block.moved is not None:
            edit = self.hold()
            edit.block, edit.changes[()] = block, REMOVE

    def is_ending(self, event: _Event) -> bool:
        return event.type == "message_stop" or bool(event.delta and event.delta.stop_reason)

    def is_complete(self) -> bool:
        return self._has_message_stop and self.reason is not None

    def resend(self, block: Block, index: int, call_id: str) -> Iterator[bytes]:
        for event in block.moved or ():
            if block.kind == "tool" and event.get("content_block"):
                event["content_block"]["id"] = call_id
            yield typed_frame(event["type"], **event | {"index": index})
        yield self.closing(block, index, call_id)

    def closing(self, block: Block, index: int | None, call_id: str | None) -> bytes:
        return typed_frame("content_block_stop", index=index)

    def missing_ending(self) -> dict[Place, bytes]:
        ending: dict[Place, bytes] = {}
        if self.reason is None:
            delta = {"stop_reason": "tool_use" if self.calls else "end_turn", "stop_sequence": None}
            # Consumers expect the key. No count goes in it, as none was sent.
            ending["reason"] = typed_frame("message_delta", delta=delta, usage={})
        if not self._has_message_stop:
            ending["terminator"] = typed_frame("message_stop")
        return ending

    def is_healthy(self) -> bool:
        return super().is_healthy() and not self.open
