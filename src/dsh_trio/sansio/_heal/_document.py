"""A whole answer in plain JSON, as the stream that was asked for."""

from collections.abc import Iterator
from typing import Any

from ._sse import BOM, DONE, UNREADABLE, data_frame, dump_json, load_json, typed_frame, write_frame


def stream_of(body: bytes) -> bytes | None:
    """The stream that says the same as `body`, or None if that is no answer of a known dialect."""
    try:
        match document := load_json(body.removeprefix(BOM)):
            case {"choices": [{"message": dict()}]}:
                return data_frame(_chunk(document)) + write_frame(b"", DONE)
            case {"role": "assistant", "content": list(blocks)} if _are_objects(blocks):
                return b"".join(_messages(document, blocks))
            case {"output": list(items)} if _are_objects(items):
                return b"".join(_responses(document, items))
    except UNREADABLE:
        pass
    return None


def _are_objects(values: list[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _chunk(document: dict[str, Any]) -> dict[str, Any]:
    [choice] = document["choices"]
    delta = choice["delta"] = choice.pop("message")
    if isinstance(calls := delta.get("tool_calls"), list) and _are_objects(calls):
        for index, call in enumerate(calls):
            call["index"] = index
    return document | {"object": "chat.completion.chunk"}


def _messages(document: dict[str, Any], blocks: list[dict[str, Any]]) -> Iterator[bytes]:
    usage = document.get("usage") or {}
    opening: dict[str, Any] = document | {"content": [], "stop_reason": None, "usage": usage}
    yield typed_frame("message_start", message=opening)
    for index, block in enumerate(blocks):
        delta = None
        match block:
            case {"type": "text", "text": text}:
                block["text"], delta = "", {"type": "text_delta", "text": text}
            case {"type": "tool_use", "input": value}:
                arguments = value if isinstance(value, str) else dump_json(value).decode()
                block["input"], delta = {}, {"type": "input_json_delta", "partial_json": arguments}
        yield typed_frame("content_block_start", index=index, content_block=block)
        if delta:
            yield typed_frame("content_block_delta", index=index, delta=delta)
        yield typed_frame("content_block_stop", index=index)
    if reason := document.get("stop_reason"):
        yield typed_frame("message_delta", delta={"stop_reason": reason}, usage=usage)
    yield typed_frame("message_stop")


def _responses(document: dict[str, Any], items: list[dict[str, Any]]) -> Iterator[bytes]:
    yield typed_frame("response.created", response=document | {"output": []})
    for index, item in enumerate(items):
        yield typed_frame("response.output_item.added", output_index=index, item=item)
        match item:
            case {"type": "message", "content": list(parts)} if _are_objects(parts):
                for text in filter(None, (part.get("text") for part in parts)):
                    yield typed_frame("response.output_text.delta", output_index=index, delta=text)
        yield typed_frame("response.output_item.done", output_index=index, item=item)
    match document.get("status"):
        case "in_progress" | "queued":
            yield typed_frame("response.cancelled")
        case "incomplete":
            yield typed_frame("response.incomplete", response=document)
        case str():
            yield typed_frame("response.completed", response=document)
