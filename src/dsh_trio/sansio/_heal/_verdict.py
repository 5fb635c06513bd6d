"""One verdict for all dialects: what a stream's evidence amounts to, and who accepts it."""

import reprlib
from typing import Literal, NamedTuple, get_args

from ._reader import Reader

Trust = Literal["stop-reason", "closed", "open-text"]
"""A kind of evidence that an answer is whole. As a setting, the weakest kind to accept."""

How = Literal["eof", "reset", "stall"]

TRUST_LEVELS: tuple[Trust, ...] = get_args(Trust)
"""From the strictest to the weakest."""

SHORTFALLS: dict[Trust, str] = {"closed": "no-stop-reason", "open-text": "open-text"}


class Verdict(NamedTuple):
    """Either the evidence that the stream is whole, or the code of why no trust can accept it."""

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
    if reader.stopped or (reader.is_complete() and (how == "eof" or not reader.has_late_content)):
        return Verdict("stop-reason")
    if how != "eof":
        return Verdict(refusal=how)
    if reader.is_unfinished():
        return Verdict(refusal="unfinished")
    is_open = reader.ends_in_open_text() and reader.trailer_at != reader.content
    return Verdict("open-text" if is_open else "closed")


def _damage(reader: Reader) -> str | None:
    """What rules out healing, even after a stop reason."""
    if reader.faults:
        return next(iter(reader.faults))
    for call in reader.calls:
        if not call.name:
            return "nameless-call"
        if call in reader.open and not (call.arguments and call.has_whole_arguments()):
            return "cut-arguments"
        # At the token limit a cut call is the model's real output, and the kept reason says so.
        if call.has_cut_arguments() and reader.stop != "limit":
            return "cut-arguments"
    if not (reader.has_text or reader.calls):
        return "no-answer"
    if reader.junk_at == reader.content:
        return "partial-frame"
    ends_early = reader.current is not None and reader.current.kind in ("reasoning", "other")
    if reader.is_refusal or (ends_early and reader.stop != "limit"):
        return "unfinished"
    return None
