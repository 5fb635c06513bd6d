"""The verdict on a reply, before any tool runs or anything is stored. See spec/heal.md."""

import json
import re
from typing import Any

import msgspec

from .._quote import quote, words_of
from ._blocks import load_arguments
from ._markup import is_only_thought, leaked_call
from ._reader import Reader
from ._sse import parse_frame
from ._transcript import Transcript
from ._words import REASONS

REFUSED = "EMPTY_RESPONSE"
"""The failure code on which the runtime asks the model again."""

_BAD_IDENTITY = "A tool call's id or index is missing, repeated or mixed up with another's."
_DROPPED = "The gateway sent content where the runtime does not read it."
_PLAIN_JSON = "The gateway answered with plain JSON, not a stream:"
_PARTS = "The gateway sent content as a part or a list of parts, which the runtime cannot read."
_SYNONYM = "The runtime does not know the stop reason"
_REFUSAL = "The model's reply was refused."
_SHAPE = "The runtime cannot read a frame that has"
HEALABLE = (
    *(f"{_REFUSAL} {_BAD_IDENTITY}", f"{_REFUSAL} {_DROPPED}"),
    *(_PLAIN_JSON, _PARTS, _SYNONYM, _SHAPE),
)
"""How the messages start that are about damage of a kind that heal repairs."""

_PASSING_TROUBLE = (
    r"(?i)\b(?:408|429|5\d\d)\b|overload|rate.?limit|server.?error|api_error|time.?d? ?out|"
    r"unavailable|try again|busy|capacity|too.many.requests|throttl"
)
_UNREADABLE = ("MALFORMED_RESPONSE", "PI_AI_ERROR")
UNEXPLAINED = (*_UNREADABLE, "STREAM_CLOSED", "TRANSPORT", REFUSED)
"""The codes of the failures in which an adapter says only that it could not use a stream."""


class Failure(msgspec.Struct):
    code: str = ""
    message: str = ""


class Finish(msgspec.Struct, omit_defaults=True):
    """How a model call ended: `stop`, `tool-calls`, `max-tokens` or `error`."""

    kind: str
    failure: Failure | None = None


class AssembledCall(msgspec.Struct):
    id: str = ""
    name: str = ""
    arguments: str = ""
    """What the tool would be given."""
    streamed: str = ""
    """The deltas, before the adapter parsed them."""


class Assembled(msgspec.Struct, rename="camel"):
    """What the runtime made of a reply, and would act on."""

    finish: Finish
    text: str = ""
    calls: list[AssembledCall] = []
    tools: dict[str, bool] = {}
    """For each tool on offer, whether it has parameters."""
    purpose: str | None = None
    at_limit: bool = False
    """Whether the reply has exactly as many tokens as the request allowed."""


def judge_reply(reply: Assembled, body: Transcript) -> Finish | None:
    """The ending to put in place of the reply's own, or None to let that stand."""
    wire, failure = body.reader, reply.finish.failure
    # The runtime goes by any "400" in an error's words. But a request that got an answer was valid.
    is_misread = failure is not None and failure.code == "INVALID_REQUEST" and wire.content
    if failure is not None and failure.code not in UNEXPLAINED and not is_misread:
        return None
    if wire.error is not None:
        return _gateway_error(wire.error, failure, mid_answer=bool(wire.content))
    if failure is not None and wire.first_unreadable and failure.code in _UNREADABLE:
        words = quote(words_of(wire.first_unreadable))
        return _fail("MALFORMED_RESPONSE", f"The gateway sent a frame that is no event: {words}")
    if failure is not None and not body.is_stream:
        return _not_a_stream(body)
    if wire.is_refusal or (wire.reason is not None and wire.stop is None):
        return _stopped_early(wire)
    if wire.has_parts:
        is_unknown = "unknown-part" in wire.faults
        return _fail("MALFORMED_RESPONSE", REASONS["unknown-part"] if is_unknown else _PARTS)
    if failure is not None:
        return _explain(reply, wire)

    is_cut = reply.finish.kind == "max-tokens" or reply.at_limit or wire.is_cut_short()
    if body.is_stream and (wire.lost_an_event or _lacks_text(reply.text, wire)):
        return _refuse(_DROPPED)
    if wire.has_restarted:
        return _refuse("The gateway began it again in the middle.")
    if is_cut:  # The runtime then runs none of the calls.
        return None if reply.finish.kind == "max-tokens" else Finish("max-tokens")
    flaw = _flaw_on_the_wire(reply, wire) or _flaw_in_calls(reply, body) or _flaw_in_text(reply)
    if flaw == _DROPPED and wire.bad_shape:
        return _bad_shape(wire)
    return _refuse(flaw) if flaw else None


def _fail(code: str, message: str) -> Finish:
    return Finish("error", Failure(code, message))


def _refuse(flaw: str) -> Finish:
    return _fail(REFUSED, f"{_REFUSAL} {flaw}")


def _bad_shape(wire: Reader) -> Finish:
    return _fail("MALFORMED_RESPONSE", f"{_SHAPE} {wire.bad_shape}.")


def _gateway_error(error: bytes, failure: Failure | None, mid_answer: bool) -> Finish | None:
    words = words_of(error)
    if failure is not None and failure.code == "TRANSPORT" and words in failure.message:
        return None
    # JSON may have a status beside its message, but a page's markup says nothing.
    said = words if error.startswith(b"<") else error.decode(errors="replace")
    may_pass = mid_answer or re.search(_PASSING_TROUBLE, said)
    message = f"The gateway sent an error with status 200: {quote(words)}"
    if error.startswith(b"<") and not words.strip():
        message = "The gateway sent a web page, not a reply. Check the address."
    return _fail("SERVER" if may_pass else "GATEWAY_ERROR", message)


def _not_a_stream(body: Transcript) -> Finish | None:
    head = bytes(body.head)
    if answer := body.document():
        words = "".join(answer.reader.texts).strip() or words_of(head)
        message = f"{_PLAIN_JSON} {quote(words)}"
        return _fail("MALFORMED_RESPONSE", message)
    first = parse_frame(head)
    if not first.junk or first.data is not None or first.event:
        return None  # Empty, cut in its first frame, or a stream of some other dialect.
    return _gateway_error(head, None, mid_answer=False)


def _stopped_early(wire: Reader) -> Finish:
    if wire.is_refusal:
        return _fail("STOPPED_EARLY", f"The model sent a refusal: {quote(''.join(wire.texts))}")
    is_overflow = wire.reason == "model_context_window_exceeded"
    message = f"The model stopped before its answer was whole, with {quote(wire.reason or '')}."
    return _fail("CONTEXT_WINDOW_EXCEEDED" if is_overflow else "STOPPED_EARLY", message)


def _explain(reply: Assembled, wire: Reader) -> Finish | None:
    """For a stream that the adapter gave up on: the cause, where the bytes show it."""
    if "stop-reason" in wire.repairs:
        message = f"{_SYNONYM} {quote(wire.reason or '')}."
        return _fail("MALFORMED_RESPONSE", message)
    if not wire.is_complete():
        return None
    if wire.bad_shape:
        return _bad_shape(wire)
    if flaw := _flaw_on_the_wire(reply, wire):
        return _refuse(flaw)
    if "call-identity" in wire.repairs:
        return _refuse(_BAD_IDENTITY)
    if wire.repairs or wire.has_late_content:
        return _refuse(_DROPPED)
    return None


def _flaw_on_the_wire(reply: Assembled, wire: Reader) -> str | None:
    if "mixed-calls" in wire.faults or not _are_distinct([call.id for call in wire.calls]):
        return _BAD_IDENTITY
    for call in wire.calls:
        if not call.name:
            return REASONS["nameless-call"]
        # Some gateways send nothing for a tool that takes nothing.
        is_needed = call.written.strip() or reply.tools.get(call.name)
        if is_needed and not call.has_whole_arguments():
            return _cut_arguments(call.name)
    return None


def _flaw_in_calls(reply: Assembled, body: Transcript) -> str | None:
    calls, wire = reply.calls, body.reader
    if not _are_distinct([call.id for call in calls]):
        return _BAD_IDENTITY
    if not all(call.name for call in calls):
        return REASONS["nameless-call"]
    # An adapter that does not use `fetch`, or that speaks another dialect, leaves only its deltas.
    written = [call.streamed.strip() or call.arguments for call in calls]
    if body.is_stream:
        written = [call.written for call in wire.calls]
    misread = _BAD_IDENTITY if "call-identity" in wire.repairs else _DROPPED
    if len(written) != len(calls):
        return misread
    for call, arguments in zip(calls, written, strict=True):
        meant = load_arguments(arguments.strip() or "{}")
        if meant is None:
            return _cut_arguments(call.name)
        if not _are_equal(meant, load_arguments(call.arguments.strip() or "{}")):
            return misread
    if reply.finish.kind == "tool-calls" and not calls:
        return "The model stopped to call a tool, but no call arrived."
    return None


def _flaw_in_text(reply: Assembled) -> str | None:
    if reply.calls and reply.purpose == "compaction":
        return "The model called a tool when it was asked for a summary."
    if not reply.calls and is_only_thought(reply.text):
        return REASONS["no-answer"]
    if name := leaked_call(reply.text, reply.tools):
        return f"The model wrote a call of {quote(name)} as text, and the server did not parse it."
    return None


def _cut_arguments(name: str) -> str:
    return f"The arguments of its call of {quote(name)} are not one whole JSON object."


def _are_distinct(ids: list[str] | list[str | None]) -> bool:
    return all(ids) and len(set(ids)) == len(ids)


def _lacks_text(text: str, wire: Reader) -> bool:
    sent = "".join(wire.texts)
    if text == sent:
        return False
    if not (wire.repairs or wire.has_late_content):
        # In a stream that is in order, a gateway may trim the text that it repeats at the end.
        text, sent = "".join(text.split()), "".join(sent.split())
    return len(_well_formed(text)) < len(_well_formed(sent))


def _are_equal(meant: dict[str, Any], given: dict[str, Any] | None) -> bool:
    if meant == given:
        return True
    first, second = (json.dumps(value, ensure_ascii=False) for value in (meant, given))
    return load_arguments(_well_formed(first)) == load_arguments(_well_formed(second))


def _well_formed(text: str) -> str:
    """Deltas may split a surrogate pair, and a lone half does not survive the way to Python."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
