import json
import os

import pytest

from dsh_trio._heal_file import RuleFile
from dsh_trio.sansio._heal import HealRule, parse_rules, review_rules
from dsh_trio.sansio._heal._rules import rule_for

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
        ([{"provider": "gw", "models": " , "}], "models holds no name"),
        ([{"provider": "a, b"}], "write a rule for each"),
        ([{"provider": "gw", "models": {"a": 1}}], "models must be a string or a list"),
        ([{"provider": "gw", "enabled": "maybe"}], "enabled must be true or false"),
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
        json.dumps({"rules": [{"provider": "gw", "models": ["gpt-x"]}]}, indent="\t").encode(),
        b"rules:\t# mine\n\t\n\t# one\n  - provider:\tgw\t# why\n    models: gpt-x\t\n",
        f"---\n{BARE}---\n".encode(),
        b"- insert: [{id: missing-stop-heal, config: {rules: [{provider: gw, models: gpt-x}]}}]",
        b"- {id: missing-stop-heal, config: {rules: [{provider: old}]}}\n" + CONFIG.encode(),
    ],
)
def test_each_form_of_file_gives_the_same_rules(path, source):
    path.write_bytes(source)
    assert RuleFile(path)() == RULES


def test_rules_from_a_pipe_are_read_once():
    reader, writer = os.pipe()
    os.write(writer, BARE.encode())
    os.close(writer)
    rules = RuleFile(f"/dev/fd/{reader}", on_error=pytest.fail)
    assert rules() == rules() == RULES
    os.close(reader)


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
        ("rule: []", "line 1: unknown key 'rule'"),
        (BARE + "  - provider: b\n    trust: loose", "line 5: rule 2: trust must be one of"),
        (BARE + "  - models: b", "line 4: rule 2: the key 'provider' is missing"),
        (BARE.replace("gpt-x", "4.10"), "line 3: .*write it in quotes"),
        (CONFIG.replace("    rules", "  rules"), "line 6: 'rules' must be indented under 'config'"),
        (CONFIG.replace("    rules", "    rulez"), "unknown key 'rulez'"),
        ("- {id: missing-stop-heal, confg: {}}", "unknown key 'confg'"),
        ("- {id: missing-stop-heal, disabled: no}", "line 1: disabled must be true or false"),
        (BARE + "    provider: other\n", "line 4: the key 'provider' is repeated"),
        (BARE.replace("gpt-x", "*"), r"line 3: .*write \* in quotes"),
        (BARE.replace("gw", "!!js process.env.GW"), "provider must be a string, not JavaScript"),
        ("rules: !!python/name:os.getcwd", "could not determine a constructor"),
        (BARE.replace("  - ", "\t- "), "line 2: .*in place of tabs"),
        (BARE.replace(": gw", ":\xa0gw"), "line 3: .*no-break space"),
        (BARE.replace(": gw", "\N{FULLWIDTH COLON}gw"), "line 3: .*full-width colon"),
        (f"```yaml\n{BARE}```", "line 1: .*Markdown fence"),
        (f"{BARE}---\n{BARE}", "line 5: a second document"),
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


@pytest.mark.parametrize(
    "models",
    ["a,b", "a b", "A\N{FULLWIDTH COMMA}B", "a、b", "a; b;", "a\r\n\nb", "a\u3000b", "\uff41, b"],
)
def test_a_list_of_models_reads_the_same_in_python_and_in_a_file(path, models):
    rule = HealRule("GW", models, trust="Open text")
    path.write_text(
        json.dumps({"rules": [{"provider": "GW", "models": [models], "trust": "OPEN_TEXT"}]})
    )
    assert RuleFile(path)() == (rule,)
    assert rule.trust == "open-text"
    assert [rule.matches("gw", model) for model in ("a", "b", "c")] == [True, True, False]


@pytest.mark.parametrize("name", ["Llama 3 8B", "vendor,model", "a、b", " ", "x[1m]?"])
def test_any_name_has_a_rule_that_matches_it(name):
    assert rule_for(name, name, "closed").matches(name, name)


def test_a_wildcard_after_a_space_does_not_match_every_model():
    rule = HealRule("gw", "Llama 3 *")
    assert [rule.matches("gw", model) for model in ("Llama 3 8B", "qwen")] == [True, False]


def test_a_file_reads_plain_words_as_the_runtime_does(path):
    path.write_text("rules: [{provider: no, models: [12:30, 2027-01-02, 1_000], enabled: Off}]")
    assert RuleFile(path)() == (HealRule("no", ["12:30", "2027-01-02", "1_000"], enabled=False),)


@pytest.mark.parametrize(
    ("rules", "notes"),
    [
        ([HealRule("gw", "m1"), HealRule("GW", "M1")], {2: "repeats"}),
        ([HealRule("gw", "m1"), HealRule("gw")], {1: "repeats"}),
        ([HealRule("gw", "m1"), HealRule("gw", trust="closed")], {1: "overridden"}),
        ([HealRule("*", "m*"), HealRule("gw", "*1", trust="closed")], {1: "overridden"}),
        ([HealRule("gw", "m1, m2"), HealRule("gw", "m1", trust="closed")], {1: "overridden"}),
        ([HealRule("gw", "m1", enabled=False), HealRule("*")], {1: "still-on"}),
        ([HealRule("gw"), HealRule("gw", "m1", trust="closed")], {}),
        ([HealRule("gw", "*1"), HealRule("gw", "*2", trust="closed")], {}),
        ([HealRule("gw", "m1"), HealRule("gw", trust="closed", enabled=False)], {}),
        ([HealRule("gateway")], {1: "no-provider"}),
        ([HealRule("gw", "m1 zzz")], {1: "no-model"}),
        ([HealRule("gw", "m-1")], {1: "near-model"}),
        ([HealRule("unlisted", "anything")], {}),
    ],
)
def test_rules_that_have_no_effect_are_noted(rules, notes):
    found = review_rules(dict(enumerate(rules, 1)), {"gw": ["m1", "m2"], "unlisted": []})
    assert [(note.number, note.code) for note in found] == list(notes.items())


def test_what_has_no_effect_in_a_file_is_reported_once(path):
    row = "- {id: missing-stop-heal, config: {rules: [{provider: gw}, {provider: gw}]}}\n"
    path.write_text(CONFIG + row + row.replace("heal", "hael"))
    said = []
    rules = RuleFile(path, said.append, providers=["gateway"])
    assert rules() == (HealRule("gw"),) * 2
    assert [text.removeprefix(f"heal rules in {path}: ") for text in said] == [
        "line 11: this row is skipped, because its id is not 'missing-stop-heal'",
        "line 4: a later row of id 'missing-stop-heal' replaces this row's rules",
        "rule 1: No provider is named “gw”. The providers are: gateway.",
        "rule 2: No provider is named “gw”. The providers are: gateway.",
        "rule 2: It adds nothing, because rule 1 already does the same.",
    ]
