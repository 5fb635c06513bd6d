"""The OpenAI responses dialect."""

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from ._blocks import REMOVE, Block, Kind, Place, load_arguments
from ._reader import Envelope, Reader, is_error, is_error_name
from ._sse import typed_frame
from ._words import Stop

_KINDS: dict[str, Kind] = {"message": "text", "reasoning": "reasoning", "function_call": "tool"}
_TERMINAL_EVENTS = frozenset({"response.completed", "response.incomplete"})
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.function_call_arguments.delta": "tool",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}


class _Part(msgspec.Struct, gc=False, omit_defaults=True):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct, gc=False, omit_defaults=True):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    role: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    content: list[_Part] | None = None

    @property
    def text(self) -> str:
        return "".join(part.text or part.refusal or "" for part in self.content or ())


class _Details(msgspec.Struct, gc=False):
    reason: str | None = None


class _Response(msgspec.Struct, gc=False, omit_defaults=True):
    id: str | None = None
    model: str | None = None
    created_at: int | float | None = None
    status: str | None = None
    incomplete_details: _Details | None = None
    output: list[_Item] | None = None
    error: Any = None


class _Event(Envelope, gc=False):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    arguments: str | None = None
    item: _Item | None = None
    response: _Response | None = None


class ResponsesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)
    event_names = (b"response.",)
    delta_heads = frozenset({b""} | {f"event: {name}\n".encode() for name in _DELTAS})
    own_reasons: ClassVar[dict[Stop, tuple[str, ...]]] = {
        "stop": ("completed",),
        "calls": ("completed",),
        "limit": ("max_output_tokens",),
    }

    def __init__(self, texts: deque[str]) -> None:
        super().__init__(texts)
        self._response = _Response()
        self._items: dict[Block, _Item] = {}
        self._by_item_id: dict[str | None, Block] = {}
        self._last_done = _Item()
        self._text_size = 0

    def read(self, event: _Event) -> None:
        kind, response = event.type, event.response
        if event.error and is_error(event.error):
            self.note_error(event.error)
        elif kind in _DELTAS and isinstance(event.delta, str):
            self._read_delta(event, _DELTAS[kind], event.delta)
        elif kind == _ADDED and event.item is not None:
            self._follow(self._begin_item(event.output_index, event.item))
        elif kind == _DONE and event.item is not None:
            self._finish_item(event.output_index, event.item)
        elif is_error_name(kind) or (response and is_error(response.error)):
            self.note_error((response and response.error) or event.message or kind)
        elif kind in _TERMINAL_EVENTS:
            self._read_terminal(kind, response or _Response())
        elif kind == "response.cancelled":
            self.note_reason("cancelled")
        elif kind == "response.created" and response is not None:
            if self.content:
                self.note_second_start()
            self._response = _Response(response.id, response.model, response.created_at)
        elif not kind or kind in _DELTAS:
            self.note_stray(event)
        elif _names_an_item(event) and (block := self._find(event.output_index, event.item_id)):
            if kind == "response.function_call_arguments.done":
                self._settle_arguments(block, event.arguments)
            self._follow(block)

    def _find(self, index: int | None, item_id: str | None) -> Block | None:
        """By its index, unless the item's id shows that the gateway gave that to several."""
        block = self.by_index.get(index)
        if item_id and (block is None or not self._is_called(block, item_id)):
            return self._by_item_id.get(item_id, block)
        return block

    def _is_called(self, block: Block, item_id: str) -> bool:
        return item_id in (self._items[block].id, block.id)

    def _follow(self, block: Block) -> None:
        if block.moved is not None:
            self.hold().block = block

    def _read_delta(self, event: _Event, kind: Kind, delta: str) -> None:
        self.content += 1
        block = self._find(event.output_index, event.item_id)
        if block is None or block.kind != kind or block not in self.open:
            if kind != "text":
                is_lost = kind == "tool" and block is not None
                self.note_fault("mixed-calls" if is_lost else "disordered")
                return
            block = self._begin_unannounced(event.output_index, event.item_id)
        self.current = block
        if not delta:
            self.empty_deltas += 1
        elif kind == "tool":
            block.arguments.append(delta)
        elif kind == "text":
            self.is_refusal |= event.type == "response.refusal.delta"
            self._add_text(block, delta)
        self._follow(block)

    def _add_text(self, block: Block, text: str) -> None:
        block.has_text = True
        self._text_size += len(text)
        self.note_text(text)

    def _begin_unannounced(self, index: int | None, item_id: str | None) -> Block:
        item = _Item("message", item_id, role="assistant", content=[])
        block = self._begin_item(index, item)
        self.move(block, "dropped-content")
        self.hold().before.append({"type": _ADDED, "item": msgspec.to_builtins(item)})
        return block

    def _begin_item(self, index: int | None, item: _Item) -> Block:
        previous = self.by_index.get(index)
        block = self.begin(_KINDS.get(item.type, "other"), index, item.call_id, item.name)
        if previous is not None and previous.kind == "tool" and previous in self.open:
            self.move(block, "call-identity")
        self._items[block] = msgspec.structs.replace(item, content=None, arguments=None)
        self._by_item_id[item.id or item.call_id] = block
        if isinstance(item.arguments, str):
            block.given = item.arguments
        return block

    def _settle_arguments(self, block: Block, final: object) -> None:
        """Clients take the last word on the arguments, so it must agree with the deltas."""
        if not (final and isinstance(final, str)):
            return
        streamed = "".join(block.arguments)
        if streamed.strip() not in ("", "{}") and streamed.strip() not in final:
            parsed = load_arguments(streamed)
            if parsed is None or parsed != load_arguments(final):
                self.note_fault("mixed-calls")
        block.replace_arguments(final)

    def _finish_item(self, index: int | None, item: _Item) -> None:
        block = self._find(index, item.id or item.call_id)
        if item.id and block not in self.open:
            block = self._by_item_id.get(item.id)
        if block is None or block not in self.open or block.kind != _KINDS.get(item.type, "other"):
            block = self._begin_item(index, item)
        self._settle_arguments(block, item.arguments)
        self.close(block)
        self._follow(block)
        if block.kind == "text":
            self._finish_text(block, item)
        self._last_done = _Item(status=item.status, phase=item.phase)
        if item.phase == "final_answer" and item.status != "incomplete":
            self.stop_at = self.content

    def _finish_text(self, block: Block, item: _Item) -> None:
        text = item.text
        self.is_refusal |= any(part.refusal for part in item.content or ())
        if text and not block.has_text:
            self._add_text(block, text)
        elif block.has_text and not text:  # A client would put this nothing in the deltas' place.
            self.repair("dropped-content").changes[()] = REMOVE

    def _read_terminal(self, kind: str, response: _Response) -> None:
        self._read_unstreamed(response.output or [])
        self.stop_at = self.content
        status = response.status or kind.removeprefix("response.")
        if status == "incomplete":
            reason = response.incomplete_details and response.incomplete_details.reason
            self.note_reason(reason or status, "response", "incomplete_details", "reason")
        elif status == "in_progress":  # Left over from response.created.
            self.reason = "completed"
        else:
            self.note_reason(status, "response", "status")
            if self.stop == "limit":
                changes = self.hold().changes
                changes["response", "status"] = "incomplete"
                changes["response", "incomplete_details"] = {"reason": "max_output_tokens"}
        self.note_terminator()
        if self.moved and response.output:  # It has the identities that were replaced.
            self.hold().changes["response", "output"] = []

    def _read_unstreamed(self, output: list[_Item]) -> None:
        """Take the items that are only in the last event's summary, which clients pass over."""
        texts = [item for item in output if item.type == "message" and item.text.strip()]
        if self.has_text:
            # The summary may also divide the same text in another way.
            is_longer = sum(len(item.text.strip()) for item in texts) > self._text_size
            texts = texts[sum(block.has_text for block in self._items) :] if is_longer else []
        calls = [item for item in output if item.type == "function_call"]
        calls = [] if len(calls) <= len(self.calls) else calls
        for item in [*texts, *calls]:
            if item.type == "function_call" and item.call_id in self.by_id:
                continue
            block = self._begin_item(None, item)
            self.move(block, "dropped-content")
            self.close(block)
            whole = msgspec.to_builtins(item)
            block.moved = [{"type": kind, "item": dict(whole)} for kind in (_ADDED, _DONE)]
            if item.type == "message":
                self._finish_text(block, item)

    def is_cut_short(self) -> bool:
        return super().is_cut_short() or self._last_done.status == "incomplete"

    def is_unfinished(self) -> bool:
        last = self._last_done
        return last.status == "incomplete" or (last.phase == "commentary" and not self.open)

    def is_ending(self, event: _Event) -> bool:
        return event.type in _TERMINAL_EVENTS

    def is_complete(self) -> bool:
        return self.reason is not None and self.terminated

    def is_healthy(self) -> bool:
        return super().is_healthy() and not any(block.kind == "tool" for block in self.open)

    def resend(self, block: Block, index: int, call_id: str) -> Iterator[bytes]:
        item_id = f"fc_{call_id}" if block.kind == "tool" else self._items[block].id
        for event in block.moved or ():
            if event.get("item_id"):
                event["item_id"] = item_id
            if block.kind == "tool" and event.get("item"):
                event["item"].update(id=item_id, call_id=call_id)
            yield typed_frame(event["type"], **event | {"output_index": index})
        if block in self.open:
            self._items[block].id = item_id
            yield self.closing(block, index, call_id)

    def closing(self, block: Block, index: int | None, call_id: str | None) -> bytes:
        if block.kind != "tool":  # Closing it would take its text, which is not kept.
            return b""
        item = msgspec.to_builtins(self._items[block])
        item.update(call_id=call_id, status="completed", arguments=block.written)
        place = {} if index is None else {"output_index": index}
        return typed_frame(_DONE, **place, item=item)

    def missing_ending(self) -> dict[Place, bytes]:
        if self.reason is not None:
            return {}
        response = msgspec.to_builtins(self._response)
        response.update(object="response", status="completed", output=[])
        return {"terminator": typed_frame("response.completed", response=response)}


def _names_an_item(event: _Event) -> bool:
    return event.output_index is not None or bool(event.item_id or event.arguments)
