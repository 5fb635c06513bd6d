"""One model request of the fake: from a script's answer to deltas and a message."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import trio

from ..sansio import HealService
from ._dialects import encode_json
from ._fake_work import PAUSE, Failure, Work, sleep, until_set
from ._request import ModelRequest
from ._script import HttpError, RawStream, Reply

Json = dict[str, Any]

_CODES = {401: "AUTH", 402: "QUOTA", 403: "AUTH", 404: "NOT_FOUND", 405: "NOT_FOUND", 407: "AUTH"}
_CODES |= {408: "TIMEOUT", 413: "CONTEXT_WINDOW_EXCEEDED", 429: "RATE_LIMIT"}
# The runtime lets such words in the message overrule the status.
_LOADED_WORDS = re.compile(r"quota|balance|credit|budget|usage.limit|context|for th\w+ model", re.I)
_ROLES = {"user/message": "user", "assistant/message": "assistant", "tool/result": "user"}


class FakeRequest(ModelRequest):
    def __init__(
        self, session_id: str, model: str, system: str | None, tools: list[str], events: list[Json]
    ) -> None:
        self._system = system
        body = {
            "model": model,
            "tools": [{"name": name} for name in sorted(tools)],
            "messages": [_message(event) for event in events if event["type"] in _ROLES],
        }
        headers = {"x-deepseek-harness-session-id": session_id}
        super().__init__("anthropic-messages", headers, encode_json(body))

    @property
    def system(self) -> str:
        if self._system is None:
            raise not_modelled("the runtime's own system prompt")
        return self._system


class Scripted(Protocol):
    """What agents need of the FakeRuntime: its script and its stand-ins."""

    requests: list[ModelRequest]
    builtins: dict[str, Callable[[Json], str]]

    def _answer(self, request: ModelRequest) -> Reply | HttpError | RawStream: ...
    def _stand_in(self, name: str, arguments: Json) -> Json: ...
    def _note_failure(self, error: BaseException) -> None: ...


def not_modelled(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"FakeRuntime does not model {what}; test that on the real runtime with a Gateway"
    )


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def playable(answer: Reply | HttpError | RawStream) -> Reply:
    """Raises Failure as the runtime's adapter would, or NotImplementedError."""
    if isinstance(answer, HttpError):
        raise _http_failure(answer)
    if (
        isinstance(answer, RawStream)
        or answer.damage
        or (answer.ending, answer.close) != ("complete", "eof")
    ):
        raise not_modelled("raw or damaged model streams")
    usual = ("tool_use",) if answer.calls else ("end_turn", "max_tokens")
    if answer.stop_reason not in (None, *usual):
        raise not_modelled(f"the stop reason {answer.stop_reason!r} for this reply")
    return answer


def play(
    reply: Reply,
    request: ModelRequest,
    serial: int,
    content: list[Json],
    emit: Callable[[Json], None],
) -> Work[None]:
    """Stream the reply. `content` grows as it goes, so that a cancel finds what was said."""
    yield sleep(reply.delay)
    pieces: list[tuple[Json, str, str]] = []
    for kind, text in ("reasoning", reply.reasoning), ("text", reply.text):
        block = {"type": kind, "text": ""}
        pieces += [(block, "text", delta) for delta in _deltas(text)]
    for number, call in enumerate(reply.calls, 1):
        block = {"type": "tool-call", "id": f"call_{serial}_{number}", "name": call.name}
        pieces.append((block | {"arguments": ""}, "arguments", call.raw_arguments))
    for index, (block, field, delta) in enumerate(pieces):
        if index:
            yield sleep(reply.interval) if reply.interval else PAUSE
        if not content or content[-1] is not block:
            content.append(block)
        block[field] += delta
        if field == "text":
            emit({"type": f"{block['type']}-delta", "text": delta})
        else:
            chunk = {"type": "tool-call-delta", "id": block["id"]}
            emit(chunk | {"name": block["name"], "argumentsDelta": ""})
            emit(chunk | {"argumentsDelta": delta})
        request.sent_at.append(trio.current_time())
        request.streaming.set()
        if reply.hold and not index:
            yield from until_set(reply.hold)
    if reply.hold and not pieces:
        yield from until_set(reply.hold)


def guard(reply: Reply, content: list[Json], tools: list[str]) -> None:
    """Raises Failure if the real guard refuses the reply."""
    if not content or reply.stop_reason == "max_tokens":
        return
    assembled = {
        "finish": {"kind": "stop"},
        "text": "".join(reply.text),
        "calls": [block for block in content if block["type"] == "tool-call"],
        "tools": dict.fromkeys(tools, True),
    }
    question = {"stream": "", "offset": 0, "data": "", "reply": assembled}
    if finish := HealService().handle("trio/heal/judge", question)["finish"]:
        raise Failure(finish["failure"]["code"], finish["failure"]["message"])


def check_content(reply: Reply, content: list[Json]) -> None:
    if not content and reply.stop_reason != "max_tokens":
        raise Failure("EMPTY_RESPONSE", "the model's reply was empty")
    for call in reply.calls:
        try:
            is_object = isinstance(json.loads(call.raw_arguments), dict)
        except ValueError:
            is_object = False
        if not is_object:
            raise Failure("MALFORMED_RESPONSE", "the model's tool arguments are no JSON object")


def _deltas(text: str | Sequence[str]) -> Sequence[str]:
    return ([text] if text else []) if isinstance(text, str) else text


def _http_failure(error: HttpError) -> Exception:
    code = _CODES.get(error.status, "SERVER" if error.status >= 500 else "INVALID_REQUEST")
    if code not in ("AUTH", "QUOTA") and (word := _LOADED_WORDS.search(error.message)):
        return not_modelled(f"what the runtime makes of {word[0]!r} in an HTTP error's message")
    headers = {name.lower(): value for name, value in error.headers.items()}
    wait = headers.get("retry-after", "0")
    if not re.fullmatch(r"\d+(\.\d+)?", wait):
        return not_modelled("a Retry-After header that is not a number of seconds")
    return Failure(code, error.message, float(wait))


def _message(event: Json) -> Json:
    content = event["data"].get("message", event["data"])["content"]
    if event["type"] == "tool/result":
        content = [{"type": "tool_result", "content": content}]
    elif event["type"] == "assistant/message":
        content = [block for block in content if block["type"] == "text"]
    return {"role": _ROLES[event["type"]], "content": content}
