"""A reply as server-sent events, in each dialect and with each ending."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, assert_never

from ._damage import ERROR_BODIES, Event, as_spoken, document, spoil
from ._request import Dialect
from ._script import Reply, check_choice


class Frame(NamedTuple):
    data: bytes
    is_delta: bool = False


_MODEL = "scripted"
_DONE = Frame(b"data: [DONE]\n\n")
_JUNK = Frame(b"upstream connect error or disconnect\n")
_ERROR_MESSAGE = "Scripted failure in mid-stream"


@dataclass
class _Block:
    kind: Literal["reasoning", "text", "call"]
    id: str
    deltas: Sequence[str]
    name: str = ""


@dataclass
class _Message:
    """A reply with its shorthands and defaults worked out."""

    reply: Reply
    id: str
    blocks: list[_Block]
    stop_reason: str


@dataclass
class _Stream:
    """The parts from which every ending is put together."""

    content: list[Frame]  # up to the last delta of the last block
    closing: list[Frame]  # closes that block and gives no reason
    stopping: list[Frame]  # closes that block and gives the reason
    terminal: Frame
    error: Frame
    usage_trailer: Sequence[Frame] = ()


def render(reply: Reply, dialect: Dialect) -> list[bytes]:
    """The SSE frames that a gateway sends for `reply`. Pacing and `close` play no part."""
    check_choice("dialect", dialect, Dialect)
    return [frame.data for frame in frames(reply, dialect, serial=1)]


def frames(reply: Reply, dialect: Dialect, *, serial: int) -> list[Frame]:
    """Render `reply`. `serial` keeps ids apart from those of other replies."""
    if reply.damage in ERROR_BODIES:
        return [Frame(ERROR_BODIES[reply.damage])]
    rendered = _undamaged(as_spoken(reply), dialect, serial)
    if reply.damage is None:
        return rendered
    events = [_event_in(frame) for frame in rendered]
    if reply.damage == "plain-json":
        return [Frame(encode_json(document(events, dialect)))]
    return [_frame_for(event) for event in spoil(events, reply.damage, dialect)]


def _event_in(frame: Frame) -> Event:
    return {} if frame == _DONE else json.loads(frame.data.partition(b"data: ")[2])


def _frame_for(event: Event) -> Frame:
    if not event:
        return _DONE
    is_named = "type" in event and not event.pop("unnamed", False)
    name = f"event: {event['type']}\n".encode() if is_named else b""
    is_delta = event.get("type", "").endswith(("block_delta", ".delta")) or bool(
        event.get("choices")
    )
    return Frame(b"%bdata: %b\n\n" % (name, encode_json(event)), is_delta)


def _undamaged(reply: Reply, dialect: Dialect, serial: int) -> list[Frame]:
    stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
    message = _Message(reply, str(serial), _blocks(reply, serial), stop_reason)
    stream = _WRITERS[dialect](message)
    terminal = stream.terminal.data
    match reply.ending:
        case "complete":
            tail = [*stream.stopping, stream.terminal]
        case "unterminated-frame":
            tail = [*stream.stopping, Frame(terminal[:-1])]
        case "stop-reason":
            tail = stream.stopping
        case "half-frame":
            tail = [*stream.stopping, Frame(terminal[: len(terminal) // 2])]
        case "closed":
            tail = [*stream.closing, *stream.usage_trailer]
        case "done-only":
            tail = [*stream.closing, _DONE]
        case "open" | "cut-arguments" | "no-arguments":
            tail = []
        case "error-event":
            tail = [stream.error]
        case "junk":
            tail = [_JUNK]
        case "empty":
            return []
        case unknown:
            assert_never(unknown)
    return stream.content + tail


def encode_json(value: object) -> bytes:
    # UTF-8 cannot carry a lone surrogate; its backslash escape is also its JSON escape.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(
        errors="backslashreplace"
    )


def _blocks(reply: Reply, serial: int) -> list[_Block]:
    blocks = []
    if reply.reasoning:
        blocks.append(_Block("reasoning", f"rs_{serial}", _deltas(reply.reasoning)))
    if reply.text:
        blocks.append(_Block("text", f"msg_{serial}", _deltas(reply.text)))
    for number, call in enumerate(reply.calls, 1):
        arguments = call.raw_arguments
        if number == len(reply.calls):
            kept = {"cut-arguments": len(arguments) // 2, "no-arguments": 0}.get(reply.ending)
            arguments = arguments[:kept]
        blocks.append(_Block("call", f"call_{serial}_{number}", _deltas(arguments), call.name))
    return blocks


def _deltas(text: str | Sequence[str]) -> Sequence[str]:
    return [text] if text and isinstance(text, str) else text


def _event(kind: str, /, *, is_delta: bool = False, **fields: object) -> Frame:
    data = encode_json({"type": kind, **fields})
    return Frame(b"event: %b\ndata: %b\n\n" % (kind.encode(), data), is_delta)


def _anthropic_messages(message: _Message) -> _Stream:
    reply = message.reply
    opening: dict[str, object] = {
        "id": f"msg_{message.id}",
        "type": "message",
        "role": "assistant",
        "model": _MODEL,
        "content": [],
        "stop_reason": None,
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": 0},
    }
    content = [_event("message_start", message=opening)]
    closing: list[Frame] = []
    for index, block in enumerate(message.blocks):
        start: dict[str, object]
        match block.kind:
            case "reasoning":
                start = {"type": "thinking", "thinking": ""}
                kind, key = "thinking_delta", "thinking"
            case "text":
                start = {"type": "text", "text": ""}
                kind, key = "text_delta", "text"
            case "call":
                start = {"type": "tool_use", "id": block.id, "name": block.name, "input": {}}
                kind, key = "input_json_delta", "partial_json"
        content += [*closing, _event("content_block_start", index=index, content_block=start)]
        content += (
            _event("content_block_delta", is_delta=True, index=index, delta={"type": kind, key: d})
            for d in block.deltas
        )
        if block.kind == "reasoning" and reply.signature:
            signature = {"type": "signature_delta", "signature": reply.signature}
            content.append(_event("content_block_delta", index=index, delta=signature))
        closing = [_event("content_block_stop", index=index)]
    reason = _event(
        "message_delta",
        delta={"stop_reason": message.stop_reason, "stop_sequence": None},
        usage={"output_tokens": reply.output_tokens},
    )
    error = _event("error", error={"type": "api_error", "message": _ERROR_MESSAGE})
    return _Stream(content, closing, [*closing, reason], _event("message_stop"), error)


def _openai_completions(message: _Message) -> _Stream:
    reply = message.reply
    envelope = {
        "id": f"chatcmpl-{message.id}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": _MODEL,
    }

    def chunk(*choices: object, is_delta: bool = False, **fields: object) -> Frame:
        data = encode_json({**envelope, "choices": choices, **fields})
        return Frame(b"data: %b\n\n" % data, is_delta)

    def choice(finish_reason: str | None = None, **delta: object) -> object:
        return {"index": 0, "delta": delta, "finish_reason": finish_reason}

    content = [chunk(choice(role="assistant", content=""))]
    index = 0
    for block in message.blocks:
        if block.kind != "call":
            key = "content" if block.kind == "text" else "reasoning_content"
            content += (chunk(choice(**{key: delta}), is_delta=True) for delta in block.deltas)
            continue
        function = {"name": block.name, "arguments": ""}
        call = {"index": index, "id": block.id, "type": "function", "function": function}
        content.append(chunk(choice(tool_calls=[call])))
        for delta in block.deltas:
            call = {"index": index, "function": {"arguments": delta}}
            content.append(chunk(choice(tool_calls=[call]), is_delta=True))
        index += 1
    reasons = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
    reason = chunk(choice(reasons.get(message.stop_reason, message.stop_reason)))
    usage = chunk(
        usage={
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
    )
    error = chunk(error={"type": "server_error", "message": _ERROR_MESSAGE})
    return _Stream(content, [], [reason, usage], _DONE, error, usage_trailer=[usage])


def _openai_responses(message: _Message) -> _Stream:
    reply = message.reply
    response: dict[str, object] = {
        "id": f"resp_{message.id}",
        "object": "response",
        "model": _MODEL,
        "status": "in_progress",
        "output": [],
    }
    content = [_event("response.created", response=response)]
    closing: list[Frame] = []
    items: list[dict[str, Any]] = []
    for index, block in enumerate(message.blocks):
        opened, parts_done, item = _output_item(index, block, reply.signature)
        content += [*closing, *opened]
        closing = [*parts_done, _event("response.output_item.done", output_index=index, item=item)]
        items.append(item)

    status = "completed" if message.stop_reason in ("end_turn", "tool_use") else "incomplete"
    stopping = []
    if items:
        last = items[-1]
        last["status"] = status
        if last["type"] == "message" and status == "completed":
            last["phase"] = "final_answer"
        done = _event("response.output_item.done", output_index=len(items) - 1, item=last)
        stopping = [*closing[:-1], done]
    usage = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    response.update(status=status, output=items, usage=usage)
    if status == "incomplete":
        reason = {"max_tokens": "max_output_tokens"}.get(message.stop_reason, message.stop_reason)
        response["incomplete_details"] = {"reason": reason}
    terminal = _event(f"response.{status}", response=response)
    error = _event("error", code="server_error", message=_ERROR_MESSAGE)
    return _Stream(content, closing, stopping, terminal, error)


def _output_item(
    index: int, block: _Block, signature: str
) -> tuple[list[Frame], list[Frame], dict[str, Any]]:
    """An item's frames up to its last delta, the frames that end its part, and the whole item."""
    text = "".join(block.deltas)
    item: dict[str, Any] = {"id": block.id, "status": "in_progress"}
    place: dict[str, Any] = {"item_id": block.id, "output_index": index}
    whole: dict[str, Any]
    match block.kind:
        case "reasoning":
            item.update(type="reasoning", summary=[])
            part = {"type": "summary_text", "text": text}
            whole = {"summary": [part], "encrypted_content": signature or None}
            place["summary_index"] = 0
            stem, part_stem, key = "reasoning_summary_text", "reasoning_summary_part", "text"
        case "text":
            item.update(type="message", role="assistant", content=[])
            part = {"type": "output_text", "text": text}
            whole = {"content": [part]}
            place["content_index"] = 0
            stem, part_stem, key = "output_text", "content_part", "text"
        case "call":
            place["item_id"] = item["id"] = f"fc_{block.id}"
            item.update(type="function_call", call_id=block.id, name=block.name, arguments="")
            whole = {"arguments": text}
            stem, part_stem, key = "function_call_arguments", "", "arguments"
    opened = [_event("response.output_item.added", output_index=index, item=item)]
    final: dict[str, Any] = {key: text}
    done = [_event(f"response.{stem}.done", **place, **final)]
    if part_stem:
        opened.append(_event(f"response.{part_stem}.added", **place, part=part | {"text": ""}))
        done.append(_event(f"response.{part_stem}.done", **place, part=part))
    opened += (
        _event(f"response.{stem}.delta", is_delta=True, **place, delta=delta)
        for delta in block.deltas
    )
    return opened, done, item | whole | {"status": "completed"}


_WRITERS: dict[Dialect, Callable[[_Message], _Stream]] = {
    "anthropic-messages": _anthropic_messages,
    "openai-completions": _openai_completions,
    "openai-responses": _openai_responses,
}
