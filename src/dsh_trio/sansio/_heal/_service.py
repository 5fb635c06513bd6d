"""The healer and the guard, behind the `trio/heal/*` methods that the runtime's hooks call."""

import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import msgspec

from ._guard import UNEXPLAINED, Assembled, Failure, judge_reply
from ._healer import STALL_GRACE, Ending, Healer
from ._report import HealReport, lacks_terminator
from ._rules import Rules, checked_rules, rule_for, trust_for
from ._transcript import Transcript
from ._verdict import How, Trust
from ._words import REASONS

_MAX_STREAMS = 4096  # A runtime that dies never closes its streams.
_UNPARSABLE = re.compile("^Could not parse|malformed server-sent|SSE contains invalid JSON")


class _Route(msgspec.Struct, rename="camel"):
    provider: str
    model: str


class _Open(_Route):
    stream: str
    session_id: str | None = None
    trust: Trust | None = None


class _Feed(msgspec.Struct):
    stream: str
    data: bytes


class _End(msgspec.Struct):
    stream: str
    how: How


class _Close(msgspec.Struct):
    stream: str
    applied: bool = False
    failure: Failure | None = None
    lost: str | None = None


class _Piece(msgspec.Struct, rename="camel"):
    stream: str
    offset: int
    data: bytes


class _Watch(_Piece):
    text_hash: str | None = None


class _Judge(_Piece):
    reply: Assembled


_PARAMS: dict[str, type[_Route | _Feed | _End | _Close | _Watch | _Judge]] = {
    "trio/heal/match": _Route,
    "trio/heal/open": _Open,
    "trio/heal/feed": _Feed,
    "trio/heal/end": _End,
    "trio/heal/close": _Close,
    "trio/heal/watch": _Watch,
    "trio/heal/judge": _Judge,
}
_LOSSES = {"peer": "healer-silent", "size": "too-long-to-diagnose"}


@dataclass
class _Stream:
    route: _Open
    healer: Healer
    how: How | None = None
    ending: Ending | None = None

    def end(self, how: How) -> Ending:
        if self.ending is None:
            self.how, self.ending = how, self.healer.end(how)
        return self.ending


class HealService:
    """Answers the runtime's heal hook and its guard, and collects a report for each damaged stream.

    `rules` is a sequence, or a function that returns the current one. It is consulted once per
    model request, so a change never affects a request in flight.
    """

    def __init__(self, rules: Rules = ()) -> None:
        self.rules = rules
        self._streams: dict[str, _Stream] = {}
        self._transcripts: dict[str, Transcript] = {}
        self._reports: list[HealReport] = []

    @property
    def rules(self) -> Rules:
        return self._rules

    @rules.setter
    def rules(self, rules: Rules) -> None:
        self._rules = checked_rules(rules)

    def handle(self, method: str, params: dict[str, Any]) -> Any:
        """Answer a request or notification. Call it in wire order.

        What it cannot use gets None, on which the heal hook leaves the stream alone, and the
        guard fails the call.
        """
        try:
            message = msgspec.convert(params, _PARAMS[method])
        except KeyError, ValueError:
            return None
        if isinstance(message, _Open):
            self._open(message)
            return None
        if isinstance(message, _Route):
            rules = self._rules() if callable(self._rules) else self._rules
            return {"trust": trust_for(rules, message.provider, message.model)}
        if isinstance(message, _Watch | _Judge):
            return self._guard(message)
        if isinstance(message, _Close):
            self._transcripts.pop(message.stream, None)
        stream = self._streams.get(message.stream)
        if stream is None:
            return None
        if isinstance(message, _Close):
            del self._streams[message.stream]
            if report := _report(stream, message):
                self._reports.append(report)
            return None
        if stream.ending is not None:
            return None
        if isinstance(message, _End):
            ending = stream.end(message.how)
            return {"tail": b64encode(ending.tail).decode() if ending.healed else None}
        forward = len(stream.healer.feed(message.data))
        mark = stream.healer.stall_mark
        stall = None if mark is None else {"mark": mark, "ms": STALL_GRACE * 1000}
        return {"forward": forward, "stall": stall, "progress": stream.healer.progress}

    def take_reports(self) -> list[HealReport]:
        """Return the reports made since the last call."""
        reports, self._reports = self._reports, []
        return reports

    def _guard(self, message: _Watch | _Judge) -> dict[str, Any] | None:
        body = self._transcripts.pop(message.stream, None) or Transcript()
        if body.received != message.offset:
            return None  # No verdict on a body with a hole in it.
        body.feed(message.data)
        if isinstance(message, _Judge):
            body.end()
            message.reply.text = message.reply.text or body.confirmed_text
            return {"finish": msgspec.to_builtins(judge_reply(message.reply, body))}
        _make_room(self._transcripts)
        self._transcripts[message.stream] = body
        if message.text_hash:
            return {"hasText": body.confirm_text(message.text_hash)}
        return {"progress": body.progress, "terminated": body.is_terminated}

    def _open(self, route: _Open) -> None:
        _make_room(self._streams)
        # With no rule the stream is a replay of a failed call: ask what any rule could accept.
        healer = Healer(route.trust or "open-text", salt=route.stream)
        self._streams[route.stream] = _Stream(route, healer)


def _make_room(streams: dict[str, Any]) -> None:
    if len(streams) >= _MAX_STREAMS:
        del streams[next(iter(streams))]


def _report(stream: _Stream, close: _Close) -> HealReport | None:
    route, failure = stream.route, close.failure
    who = (route.session_id, route.provider, route.model)

    def refusal(code: str, enough: Trust | None = None) -> HealReport:
        rule = rule_for(route.provider, route.model, enough) if enough else None
        return HealReport(*who, healed=False, reason=REASONS[code], suggestion=rule, code=code)

    if failure is None:
        if close.applied and (healed := stream.ending) is not None:
            return HealReport(*who, healed=True, evidence=healed.evidence, repairs=healed.repairs)
        return None

    is_missing = lacks_terminator(failure.code, failure.message)
    if close.applied or close.lost:
        return refusal(_LOSSES.get(close.lost or "", "rejected")) if is_missing else None
    # A consumer that stops at a terminator leaves before the body ends.
    ending = stream.end("stall" if failure.code == "TIMEOUT" else "eof")
    is_repairable = failure.code in UNEXPLAINED and set(ending.repairs) - {"terminator"}
    if not (is_missing or is_repairable or _is_caused_by_ending(failure, stream)):
        return None
    enough = ending.would_heal_with or (ending.evidence if route.trust is None else None)
    return refusal(ending.code or ("no-rule" if enough else "nothing-to-repair"), enough)


def _is_caused_by_ending(failure: Failure, stream: _Stream) -> bool:
    """Whether a failure that names no terminator still comes from how the stream ended."""
    if _UNPARSABLE.search(failure.message):  # A half frame, or [DONE] where it does not belong.
        return not stream.healer.unreadable_frames
    return (stream.how, failure.code) in (("reset", "TRANSPORT"), ("stall", "TIMEOUT"))
