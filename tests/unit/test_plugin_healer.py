"""The plugin's healer process, as its host module sees it."""

import json

import yaml

from dsh_trio._plugin._child import PluginHealer

RULE = "- id: missing-stop-heal\n  config:\n    rules:\n      - provider: gateway\n"


def match(healer, text, **params):
    """The trust for a request to `gw`, and the lines for the log."""
    layer = {"file": "patch.yml", "text": text, "json": json.dumps(yaml.safe_load(text))}
    params |= {"provider": "gw", "model": "m", "providers": ["gw"], "row": {"layers": [layer]}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "trio/heal/match", "params": params}
    sent = healer.receive(json.dumps(request).encode() + b"\n")
    *logs, answer = map(json.loads, sent.splitlines())
    return answer["result"]["trust"], [log["params"]["message"] for log in logs]


def test_a_provider_that_does_not_exist_is_logged_once_for_each_edit():
    healer = PluginHealer()
    hint = "rule 1: No provider is named “gateway”. The providers are: gw."
    assert match(healer, RULE) == (None, [hint])
    assert match(healer, RULE) == (None, [])
    assert match(healer, RULE.replace("gateway", "GW")) == ("stop-reason", [])
    assert match(healer, RULE) == (None, [hint])


def test_the_log_says_whether_any_rule_outlives_a_bad_edit():
    bad = RULE.replace("rules", "rule")
    cause = "bad heal rules in patch.yml: line 3: unknown key 'rule' (expected rules)"
    assert match(PluginHealer(), bad, lastGood=[]) == (None, [f"{cause}; no rule applies"])
    kept = match(PluginHealer(), bad, lastGood=[{"provider": "gw", "trust": "closed"}])
    assert kept == ("closed", [f"{cause}; the last good rules stay"])
