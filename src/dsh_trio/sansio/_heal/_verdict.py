"""One verdict for all dialects: what a stream's evidence amounts to, and who accepts it."""

import reprlib
from typing import Literal, NamedTuple, get_args

from ._reader import NAMELESS_CALL, Reader

Trust = Literal["stop-reason", "closed", "open-text"]
"""A kind of evidence that an answer is whole. As a setting, the weakest kind to accept."""

How = Literal["eof", "reset", "stall"]

TRUST_LEVELS: tuple[Trust, ...] = get_args(Trust)
"""From the strictest to the weakest."""

_CUT_ARGUMENTS = "A tool call's arguments are missing or incomplete."
_UNCLEAN_ENDS = {
    "reset": "The connection broke before the model gave a stop reason.",
    "stall": "The stream went silent before the model gave a stop reason.",
}
SHORTFALLS: dict[Trust, str] = {
    "closed": "The model gave no stop reason, and the rule's trust asks for one.",
    "open-text": "The text was still open, which looks the same as an answer cut short.",
}


class Verdict(NamedTuple):
    """Either the evidence that the stream is whole, or why no trust can accept it."""

    evidence: Trust | None = None
    refusal: str | None = None


def check_trust(trust: object) -> None:
    if trust not in TRUST_LEVELS:
        levels = ", ".join(TRUST_LEVELS)
        raise ValueError(f"trust must be one of {levels}, not {reprlib.repr(trust)}")


def accepts(trust: Trust, evidence: Trust | None) -> bool:
    return evidence is not None and TRUST_LEVELS.index(evidence) <= TRUST_LEVELS.index(trust)


def judge(reader: Reader, how: How) -> Verdict:
    if refusal := _damage(reader):
        return Verdict(refusal=refusal)
    if reader.stopped or reader.is_complete():
        return Verdict("stop-reason")
    if how != "eof":
        return Verdict(refusal=_UNCLEAN_ENDS[how])
    if refusal := reader.unfinished():
        return Verdict(refusal=refusal)
    last = reader.current or next(reversed(reader.open.values()), None)
    if last is None or last.kind == "tool":
        return Verdict("closed")
    if last.kind == "text":
        return Verdict("closed" if reader.trailer_at == reader.content else "open-text")
    return Verdict(refusal="The stream ended in the middle of reasoning or another non-text block.")


def _damage(reader: Reader) -> str | None:
    """What rules out healing, even after a stop reason."""
    if reader.fault:
        return reader.fault
    if reader.terminated and reader.terminator_at != reader.content:
        return "Content came after the stream's terminator."
    for block in reader.open.values():
        if block.kind == "tool" and not block.name:
            return NAMELESS_CALL
        if block.kind == "tool" and not block.has_whole_arguments():
            return _CUT_ARGUMENTS
    # At the token limit a cut call is the model's real output, and the kept reason says so.
    if reader.closed_a_cut_call and not reader.hit_token_limit:
        return _CUT_ARGUMENTS
    if not (reader.has_text or reader.has_tool_call):
        return "The stream has no answer text and no tool call."
    if reader.junk_at == reader.content:
        return "A partial or unreadable frame came after the last content."
    return None
