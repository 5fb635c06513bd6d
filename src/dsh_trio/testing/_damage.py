"""The ways in which gateways spoil a reply, done to the events of a healthy stream."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ._request import Dialect
from ._script import Call, Damage, Reply

Event = dict[str, Any]

WORDS = "Scripted failure in a 200"
_ERROR = json.dumps({"error": {"message": WORDS}}).encode()
ERROR_BODIES: dict[Damage | None, bytes] = {
    "error-json": _ERROR,
    "error-html": f"<html>\n<body><h1>{WORDS}</h1></body>\n</html>\n".encode(),
    "error-line": b"error: %b\n\ndata: [DONE]\n\n" % _ERROR,
    "error-frame": b": keep-alive\n\ndata: %b\n\n" % _ERROR,
}
CONTENT_TYPES: dict[Damage | None, str] = {
    "error-json": "application/json",
    "error-html": "text/html",
    "plain-json": "application/json",
}


def as_spoken(reply: Reply) -> Reply:
    """The reply with the damage that is in the model's words, and not in their framing."""
    match reply.damage:
        case "broken-arguments":
            *whole, last = reply.calls
            return replace(reply, calls=[*whole, Call(last.name, last.raw_arguments[:-1])])
        case "only-reasoning":
            return replace(reply, text="", calls=(), reasoning=reply.reasoning or "Let me think.")
        case "only-white-space":
            return replace(reply, text="\n\n", calls=())
        case "leaked-call":
            markup = [
                f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.raw_arguments}}}\n'
                "</tool_call>"
                for call in reply.calls
            ]
            return replace(reply, text=markup, calls=(), damage=None)
    return reply


def spoil(events: list[Event], damage: Damage | None, dialect: Dialect) -> list[Event]:
    """The events with the damage. `{}` stands for `[DONE]`."""
    match damage:
        case "missing-id":
            for holder, key in _call_ids(events):
                holder[key] = ""
        case "repeated-id":
            ids = list(_call_ids(events))
            for holder, key in ids:
                holder[key] = ids[0][0][key]
        case "repeated-index":
            return _share_an_index(events, dialect)
        case "stop-synonym":
            _use_a_synonym(events, dialect)
        case "late-content":
            return _delay_content(events, dialect)
        case "misplaced-content":
            return _misplace(events, dialect)
    return events


def document(events: list[Event], dialect: Dialect) -> Event:
    """The answer as a server gives it when it does not stream."""
    if dialect == "openai-responses":
        return dict(events[-1]["response"])
    if dialect == "openai-completions":
        *chunks, reason, usage, _ = events
        choice: Event = {"index": 0, "message": _message(chunks)}
        choice["finish_reason"] = reason["choices"][0]["finish_reason"]
        return usage | {"object": "chat.completion", "choices": [choice]}
    blocks = [dict(event["content_block"]) for event in events if "content_block" in event]
    for event in events:
        if event["type"] == "content_block_delta":
            [(key, more)] = (item for item in event["delta"].items() if item[0] != "type")
            blocks[event["index"]][key] = blocks[event["index"]].get(key, "") + more
    for block in blocks:
        if "partial_json" in block:
            block["input"] = json.loads(block.pop("partial_json"))
    message, reason = events[0]["message"], events[-2]
    usage = message["usage"] | reason["usage"]
    return {**message, **reason["delta"], "content": blocks, "usage": usage}


def _message(chunks: list[Event]) -> Event:
    message: Event = {"role": "assistant"}
    for chunk in chunks:
        delta = chunk["choices"][0]["delta"]
        for key in delta.keys() & {"content", "reasoning_content"}:
            message[key] = message.get(key, "") + delta[key]
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                message.setdefault("tool_calls", []).append(call)
                del call["index"]
            else:
                message["tool_calls"][-1]["function"]["arguments"] += call["function"]["arguments"]
    return message


def _fragments(event: Event) -> list[Event]:
    return [call for c in event.get("choices", ()) for call in c["delta"].get("tool_calls", ())]


def _call_ids(events: list[Event]) -> Iterator[tuple[Event, str]]:
    for event in events:
        items = [event.get("item", {}), *event.get("response", {}).get("output", ())]
        yield from ((item, "call_id") for item in items if "call_id" in item)
        calls = [event.get("content_block", {}), *_fragments(event)]
        yield from ((call, "id") for call in calls if "id" in call)


def _share_an_index(events: list[Event], dialect: Dialect) -> list[Event]:
    """Every call gets the first one's index, and the next begins before it has been closed."""
    if dialect == "openai-completions":
        for call in (call for event in events for call in _fragments(event)):
            call["index"] = 0
        return events
    key, id_key = (
        ("index", "id") if dialect == "anthropic-messages" else ("output_index", "call_id")
    )
    first = next(e[key] for e in events if id_key in (e.get("content_block") or e.get("item", {})))
    opening: list[Event] = []
    closing: list[Event] = []
    for event in events:
        is_call = event.get(key, -1) >= first
        if is_call:
            event[key] = first
        is_closing = event["type"].endswith(("_stop", ".done")) if is_call else bool(closing)
        (closing if is_closing else opening).append(event)
    return opening + closing


def _use_a_synonym(events: list[Event], dialect: Dialect) -> None:
    if dialect == "anthropic-messages":
        events[-2]["delta"]["stop_reason"] = "eos"
    elif dialect == "openai-completions":
        events[-3]["choices"][0]["finish_reason"] = "eos"
    else:
        events[-1]["response"]["status"] = "eos"


def _delay_content(events: list[Event], dialect: Dialect) -> list[Event]:
    """The last call or, with none, the last delta of text comes after the terminator."""
    starts = [at for at, event in enumerate(events) if next(_call_ids([event]), None)]
    ending = {"anthropic-messages": -2, "openai-completions": -3, "openai-responses": -1}[dialect]
    if dialect == "openai-responses":
        starts = [at for at in starts if events[at]["type"].endswith(".added")]
        events.append({})  # Without it, a client reads on.
        ending -= 1
        events[ending]["response"]["output"] = []
    if starts:
        return [*events[: starts[-1]], *events[ending:], *events[starts[-1] : ending]]
    last = max(
        at for at, event in enumerate(events[:ending]) if event.keys() & {"delta", "choices"}
    )
    late = events.pop(last)
    if dialect == "openai-responses":
        [part] = events[ending - 1]["item"]["content"]
        part["text"] = part["text"].removesuffix(late["delta"])
    return [*events, late]


def _misplace(events: list[Event], dialect: Dialect) -> list[Event]:
    if dialect == "openai-responses":
        return [events[0], events[-1]]
    if dialect == "openai-completions":
        return [document(events, dialect), {}]
    if not any(_call_ids(events)):
        last = max(at for at, event in enumerate(events) if event["type"].endswith("block_delta"))
        events[last]["unnamed"] = True
        return events
    blocks = document(events, dialect)["content"]
    for event in events:
        if event.get("content_block", {}).get("type") == "tool_use":
            event["content_block"] = blocks[event["index"]]
    return [event for event in events if "partial_json" not in event.get("delta", {})]
