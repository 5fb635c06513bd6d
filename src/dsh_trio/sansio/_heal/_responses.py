"""The OpenAI responses dialect."""

from typing import Any

import msgspec

from ._reader import STRAY_DELTA, Kind, Reader, is_error_name
from ._sse import typed_frame

_KINDS: dict[str, Kind] = {"message": "text", "reasoning": "reasoning", "function_call": "tool"}
_TERMINAL_EVENTS = frozenset({"response.completed", "response.incomplete"})
_TEXT_DELTAS = frozenset({"response.output_text.delta", "response.refusal.delta"})
_ARGUMENTS_DELTA = "response.function_call_arguments.delta"
_DELTAS = _TEXT_DELTAS | {
    _ARGUMENTS_DELTA,
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
}


class _Part(msgspec.Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct, gc=False, omit_defaults=True):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    content: list[_Part] | None = None


class _Response(msgspec.Struct, gc=False, omit_defaults=True):
    id: str | None = None
    model: str | None = None
    created_at: int | float | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    output_index: int | None = None
    delta: Any = None
    arguments: str | None = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


class ResponsesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)
    event_names = (b"response.",)
    delta_heads = frozenset({b""} | {f"event: {name}\n".encode() for name in _DELTAS})

    def __init__(self) -> None:
        super().__init__()
        self._response = _Response()
        self._open_calls: dict[object, _Item] = {}
        self._has_terminal_event = False
        self._last_done = _Item()

    def read(self, event: _Event) -> None:
        kind = event.type
        if event.error:
            self.note_error()
        elif kind in _DELTAS and isinstance(delta := event.delta, str):
            self.content += 1
            block = self.current = self.open.get(event.output_index)
            if block is None:
                self.note_fault(STRAY_DELTA)
            elif kind == _ARGUMENTS_DELTA:
                block.arguments.append(delta)
            elif not self.has_text and kind in _TEXT_DELTAS:
                self.has_text = bool(delta.strip())
        elif kind == "response.output_item.added" and event.item is not None:
            self._begin_item(event.output_index, event.item)
        elif kind == "response.output_item.done" and event.item is not None:
            self._finish_item(event.output_index, event.item)
        elif kind == "response.function_call_arguments.done":
            self._replace_arguments(event.output_index, event.arguments)
        elif is_error_name(kind) or (event.response and event.response.error):
            self.note_error()
        elif kind in _TERMINAL_EVENTS:
            self._has_terminal_event = True
            self.hit_token_limit = kind == "response.incomplete"
            self.stop_at = self.content
            self.note_terminator()
        elif kind == "response.created" and event.response is not None:
            self._response = event.response
        elif not kind or kind in _DELTAS:
            self.note_junk()

    def _begin_item(self, index: int | None, item: _Item) -> None:
        self.begin(index, _KINDS.get(item.type, "other"), item.name)
        self.has_tool_call |= item.type == "custom_tool_call"
        if item.type == "function_call":
            self._open_calls[index] = item
            self._replace_arguments(index, item.arguments)

    def _replace_arguments(self, index: int | None, arguments: object) -> None:
        if arguments and isinstance(arguments, str) and index in self.open:
            self.open[index].arguments = [arguments]

    def _finish_item(self, index: int | None, item: _Item) -> None:
        if index not in self.open:
            self._begin_item(index, item)
        self._replace_arguments(index, item.arguments)
        self._open_calls.pop(index, None)
        self.close(index)
        if item.type == "message":
            parts = item.content or ()
            self.has_text |= any((part.text or part.refusal or "").strip() for part in parts)
        self._last_done = _Item(status=item.status, phase=item.phase)
        if item.phase == "final_answer" and item.status != "incomplete":
            self.stop_at = self.content

    def unfinished(self) -> str | None:
        if self._last_done.status == "incomplete":
            return "The gateway marked the last item as incomplete."
        if self._last_done.phase == "commentary" and not self.open:
            return "The stream ended on commentary, before the model's answer."
        return None

    def is_known(self, event: _Event) -> bool:
        return bool(event.type or event.error)

    def is_ending(self, event: _Event) -> bool:
        return event.type in _TERMINAL_EVENTS

    def is_complete(self) -> bool:
        return self._has_terminal_event

    def missing_frames(self) -> bytes:
        if self._has_terminal_event:
            return b""
        frames = []
        for index, call in self._open_calls.items():
            arguments = "".join(self.open[index].arguments)
            item = {**msgspec.to_builtins(call), "status": "completed", "arguments": arguments}
            frames.append(typed_frame("response.output_item.done", output_index=index, item=item))
        response = msgspec.to_builtins(self._response)
        response.update(object="response", status="completed", output=[])
        frames.append(typed_frame("response.completed", response=response))
        return b"".join(frames)

    def terminator(self) -> bytes:
        return b""  # response.completed is the last frame that the dialect needs.
