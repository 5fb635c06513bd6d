"""All heal policy, behind the `trio/heal/*` methods that the runtime's hook calls."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ._healer import STALL_GRACE, Ending, Healer
from ._report import HealReport, lacks_terminator
from ._rules import HealRule, trust_for
from ._verdict import How, Trust

Rules = Sequence[HealRule] | Callable[[], Sequence[HealRule]]

_MAX_STREAMS = 4096  # A runtime that dies never closes its streams.
_UNPARSABLE = re.compile("^Could not parse|malformed server-sent|SSE contains invalid JSON")
_NO_RULE = "No enabled heal rule matches this provider and model."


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


class _Failure(msgspec.Struct):
    code: str = ""
    message: str = ""


class _Close(msgspec.Struct):
    stream: str
    applied: bool = False
    failure: _Failure | None = None
    lost: str | None = None


_PARAMS: dict[str, type[_Route | _Feed | _End | _Close]] = {
    "trio/heal/match": _Route,
    "trio/heal/open": _Open,
    "trio/heal/feed": _Feed,
    "trio/heal/end": _End,
    "trio/heal/close": _Close,
}
_LOSSES = {
    "peer": "The healer did not answer in time.",
    "size": "No enabled heal rule matches, and the stream was too long to keep for a diagnosis.",
}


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
    """Answers the runtime's heal hook, and collects a report for each damaged stream.

    `rules` is a sequence, or a function that returns the current one. It is consulted once per
    model request, so a change never affects a request in flight.
    """

    def __init__(self, rules: Rules = ()) -> None:
        self.rules = rules
        self._streams: dict[str, _Stream] = {}
        self._reports: list[HealReport] = []

    @property
    def rules(self) -> Rules:
        return self._rules

    @rules.setter
    def rules(self, rules: Rules) -> None:
        if not callable(rules):
            if isinstance(rules, HealRule | str):
                raise TypeError(f"heal rules must be a list of HealRule, not {rules!r}")
            rules = tuple(rules)
            for rule in rules:
                if not isinstance(rule, HealRule):
                    raise TypeError(f"each heal rule must be a HealRule, not {rule!r}")
        self._rules: Rules = rules

    def handle(self, method: str, params: dict[str, Any]) -> Any:
        """Answer a request or notification. Call it in wire order.

        What it cannot use gets None, on which the hook leaves the stream alone.
        """
        try:
            message = msgspec.convert(params, _PARAMS[method])
        except (KeyError, ValueError):
            return None
        if isinstance(message, _Open):
            self._open(message)
            return None
        if isinstance(message, _Route):
            rules = self._rules() if callable(self._rules) else self._rules
            return {"trust": trust_for(rules, message.provider, message.model)}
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
        return {"forward": forward, "stall": stall}

    def take_reports(self) -> list[HealReport]:
        """Return the reports made since the last call."""
        reports, self._reports = self._reports, []
        return reports

    def _open(self, route: _Open) -> None:
        if len(self._streams) >= _MAX_STREAMS:
            del self._streams[next(iter(self._streams))]
        # With no rule the stream is a replay of a failed call: ask what any rule could accept.
        self._streams[route.stream] = _Stream(route, Healer(route.trust or "open-text"))


def _report(stream: _Stream, close: _Close) -> HealReport | None:
    route, failure = stream.route, close.failure
    who = (route.session_id, route.provider, route.model)
    if failure is None:
        if close.applied and stream.ending is not None:
            return HealReport(*who, healed=True, evidence=stream.ending.evidence)
        return None

    is_missing = lacks_terminator(failure.code, failure.message)
    if close.applied or close.lost:
        reason = _LOSSES.get(close.lost or "", "The runtime rejected the repaired stream.")
        return HealReport(*who, healed=False, reason=reason) if is_missing else None
    # A consumer that stops at a terminator leaves before the body ends.
    ending = stream.end("stall" if failure.code == "TIMEOUT" else "eof")
    if not (is_missing or _is_caused_by_ending(failure, stream)):
        return None
    enough = ending.would_heal_with or (ending.evidence if route.trust is None else None)
    reason = ending.reason or (_NO_RULE if enough else "The stream has no ending to repair.")
    return HealReport(*who, healed=False, reason=reason, suggestion=_suggest(route, enough))


def _is_caused_by_ending(failure: _Failure, stream: _Stream) -> bool:
    """Whether a failure that names no terminator still comes from how the stream ended."""
    if _UNPARSABLE.search(failure.message):  # A half frame, or [DONE] where it does not belong.
        return not stream.healer.unreadable_frames
    return (stream.how, failure.code) in (("reset", "TRANSPORT"), ("stall", "TIMEOUT"))


def _suggest(route: _Route, trust: Trust | None) -> HealRule | None:
    if trust is None:
        return None
    # A rule's name cannot be blank or hold a comma; a wildcard covers those that do.
    provider, model = (
        name.strip().replace(",", "*") or "*" for name in (route.provider, route.model)
    )
    return HealRule(provider, model, trust=trust)
