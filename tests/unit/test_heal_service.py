from base64 import b64decode, b64encode
from dataclasses import replace

import msgspec
import pytest

from dsh_trio.sansio._heal import HealReport, HealRule, HealService, lacks_terminator
from dsh_trio.testing import render
from tests.heal_cases import MESSAGES, TEXT

ROUTE = {"provider": "gw", "model": "m"}
MISSING = {"code": "TRANSPORT", "message": "Anthropic stream ended before message_stop"}
UNPARSABLE = {"code": "PI_AI_ERROR", "message": "Could not parse Anthropic SSE event"}


def body(ending):
    return b"".join(render(replace(TEXT, ending=ending), MESSAGES))


def call(service, data, failure=None, how="eof", during=lambda: None):
    """Play the hook's part in one model call. Return the tail to send, if any."""

    def ask(method, **params):
        return service.handle(f"trio/heal/{method}", {"stream": "1", **params})

    trust = ask("match", **ROUTE)["trust"]
    during()
    ask("open", **ROUTE, sessionId="s", trust=trust)
    ask("feed", data=b64encode(data).decode())
    tail = ask("end", how=how)["tail"]
    ask("close", applied=bool(trust and tail), failure=failure)
    return tail and b64decode(tail)


def test_a_heal_is_reported_once():
    service = HealService([HealRule("gw")])
    assert call(service, body("stop-reason")) == b"".join(render(TEXT, MESSAGES)[-2:])
    [report] = service.take_reports()
    assert report == HealReport("s", "gw", "m", True, "stop-reason", repairs=("terminator",))
    assert (report.advice(), service.take_reports()) == ("", [])


def test_a_healthy_stream_makes_no_report():
    service = HealService([HealRule("gw")])
    assert call(service, body("complete")) is None
    assert service.take_reports() == []


@pytest.mark.parametrize(
    ("rules", "ending", "trust"),
    [
        ([], "stop-reason", "stop-reason"),
        ([HealRule("gw", enabled=False)], "closed", "closed"),
        ([HealRule("*")], "closed", "closed"),
        ([HealRule("gw")], "open", "open-text"),
    ],
)
def test_adding_the_suggested_rule_heals(rules, ending, trust):
    service = HealService(rules)
    call(service, body(ending), MISSING)
    [report] = service.take_reports()
    assert report.suggestion == HealRule("gw", "m", trust=trust)
    assert f"HealRule('gw', models=['m'], trust='{trust}')" in report.advice()
    assert msgspec.to_builtins(report)["suggestion"]["trust"] == trust
    service.rules = [*rules, report.suggestion]
    call(service, body(ending))
    assert [report.healed for report in service.take_reports()] == [True]


@pytest.mark.parametrize(
    ("data", "failure", "how"),
    [
        (body("junk"), MISSING, "eof"),
        (body("closed"), {"code": "TRANSPORT", "message": "terminated"}, "reset"),
        (body("stop-reason"), {"code": "UNSUPPORTED_CONTENT", "message": "a block"}, "eof"),
        (b"\n\ndata: {\n\n".join(body("half-frame").split(b"\n\n", 1)), UNPARSABLE, "eof"),
    ],
    ids=["junk", "reset", "another-cause", "bad-frame-earlier"],
)
def test_no_rule_is_suggested_where_none_would_help(data, failure, how):
    service = HealService()
    call(service, data, failure, how)
    assert not any(r.suggestion or "HealRule" in r.advice() for r in service.take_reports())


def test_rules_are_read_once_per_request_and_hold_until_it_ends():
    answers = iter([[HealRule("gw", trust="closed")], []])
    service = HealService(lambda: next(answers))
    assert call(service, body("closed"), during=lambda: setattr(service, "rules", []))
    assert list(answers) == [[]]
    assert service.handle("trio/heal/match", ROUTE) == {"trust": None}


@pytest.mark.parametrize("rules", [HealRule("gw"), "heal.yml", [{"provider": "gw"}]])
def test_rules_must_be_heal_rules(rules):
    with pytest.raises(TypeError, match="HealRule"):
        HealService(rules)


def test_a_stream_that_was_never_opened_is_left_alone():
    assert HealService().handle("trio/heal/feed", {"stream": "1", "data": ""}) is None


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        ("STREAM_CLOSED", "SSE stream ended without [DONE]", True),
        ("TRANSPORT", "Stream ended without finish_reason", True),
        ("TRANSPORT", "OpenAI Responses stream ended before a terminal response event", True),
        ("MALFORMED_RESPONSE", "message_stop without settled blocks and stop reason", True),
        ("TRANSPORT", "terminated", False),
        ("SERVER", "500: the upstream stream ended before its time", False),
    ],
)
def test_lacks_terminator(code, message, expected):
    assert lacks_terminator(code, message) is expected
