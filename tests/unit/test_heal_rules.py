import os

import pytest

from dsh_trio._heal_file import RuleFile
from dsh_trio.sansio._heal import HealRule, parse_rules

BARE = "rules:\n  - provider: gw\n    models: gpt-x\n"
CONFIG = """\
- id: sessions
  config:
    root: !!js process.env.ROOT ?? './.sessions'
- id: missing-stop-heal
  config:
    rules:
      - provider: gw
        models: ['gpt-x']
        enabled: true
"""
RULES = (HealRule("gw", "gpt-x"),)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "heal.yml"
    path.write_text(BARE)
    return path


@pytest.mark.parametrize(
    ("rule", "matches"),
    [
        (HealRule("gw"), True),
        (HealRule("gw", []), True),
        (HealRule("gw", ""), True),
        (HealRule(" g* ", ["other", "org/*[1m]"]), True),
        (HealRule("gw", "org/model[1m]"), True),
        (HealRule("gw", "org/mode?[1m]"), False),
        (HealRule("gw", "org"), False),
        (HealRule("g"), False),
        (HealRule("gw", enabled=False), False),
    ],
)
def test_only_the_star_is_a_wildcard(rule, matches):
    assert rule.matches("gw", "org/model[1m]") == matches


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"provider": "gw"}, "rules must be a list"),
        (["gw"], "rule 1: expected a mapping"),
        ([{"provider": "a"}, {"provider": "b", "modles": []}], "rule 2: unknown key 'modles'"),
        ([{"models": ["m"]}], "'provider' is missing"),
        ([{"provider": " "}], "provider must not be empty"),
        ([{"provider": "gw", "models": [4.1]}], "each of models must be a string"),
        ([{"provider": "gw", "models": "a, b"}], "list several one by one"),
        ([{"provider": "gw", "models": {"a": 1}}], "models must be a string or a list"),
        ([{"provider": "gw", "enabled": "false"}], "enabled must be true or false"),
        ([{"provider": "gw", "trust": "open"}], "trust must be one of"),
    ],
)
def test_a_bad_rule_names_its_key(data, message):
    with pytest.raises(ValueError, match=message):
        parse_rules(data)


@pytest.mark.parametrize(
    "source",
    [
        BARE.encode(),
        CONFIG.encode(),
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        b'{"rules": [{"provider": "gw", "models": ["gpt-x"]}]}',
        b"- insert: [{id: missing-stop-heal, config: {rules: [{provider: gw, models: gpt-x}]}}]",
        b"- {id: missing-stop-heal, config: {rules: [{provider: old}]}}\n" + CONFIG.encode(),
    ],
)
def test_each_form_of_file_gives_the_same_rules(path, source):
    path.write_bytes(source)
    assert RuleFile(path)() == RULES


@pytest.mark.parametrize(
    "text", ["rules:", "rules: []", CONFIG + "- {id: missing-stop-heal, disabled: true}"]
)
def test_files_with_no_rules(path, text):
    path.write_text(text)
    assert RuleFile(path)() == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a 'rules:' mapping"),
        ("&rows [{insert: *rows}]", "expected a 'rules:' mapping"),
        ("rule: []", "unknown key 'rule'"),
        (CONFIG.replace("    rules", "    rulez"), "unknown key 'rulez'"),
        ("- {id: missing-stop-heal, confg: {}}", "unknown key 'confg'"),
        (BARE + "    provider: other\n", "line 4: the key 'provider' is repeated"),
        (BARE.replace("gpt-x", "*"), r"line 3: .*write \* in quotes"),
        (BARE.replace("gw", "!!js process.env.GW"), "provider must be a string, not JavaScript"),
        ("rules: !!python/name:os.getcwd", "could not determine a constructor"),
        ("[" * 5000, "nested too deeply"),
        ("\0", "not YAML text"),
        ("#" * (1 << 21), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(path, text, message):
    path.write_text(text)
    with pytest.raises(ValueError, match=rf"heal\.yml: .*{message}"):
        RuleFile(path)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.yml: No such file"):
        RuleFile(tmp_path / "absent.yml")


def test_a_syntax_error_does_not_quote_the_file(path):
    path.write_text("- apiKey: sk-secret: oops")
    with pytest.raises(ValueError, match="line 1") as caught:
        RuleFile(path)
    assert "sk-secret" not in str(caught.value)


def test_an_edit_of_the_same_size_and_time_is_seen(path):
    rules, before = RuleFile(path), path.stat()
    path.write_text(BARE.replace("gpt-x", "gpt-y"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rules() == (HealRule("gw", "gpt-y"),)


def test_a_broken_edit_is_reported_once_and_the_last_good_rules_stay(path):
    errors = []
    rules = RuleFile(path, errors.append)
    path.write_text("rules: [{provder: gw}]")
    assert rules() == rules() == RULES
    path.unlink()
    assert rules() == rules() == RULES
    path.write_text("rules: []")
    assert rules() == ()
    [misspelt, missing] = errors
    assert "'provder'" in misspelt
    assert "No such file" in missing


def test_a_broken_edit_is_logged_by_default(path, caplog):
    rules = RuleFile(path)
    path.write_text("rules: 100%s")
    assert rules() == RULES
    [record] = caplog.records
    assert (record.name, record.levelname) == ("dsh_trio", "WARNING")


def test_the_default_trust_is_the_strictest_and_a_named_one_stays():
    unnamed, named = parse_rules([{"provider": "gw"}, {"provider": "gw", "trust": "closed"}])
    assert (unnamed.trust, named.trust) == ("stop-reason", "closed")
