"""What the core checks of a runtime before it trusts it, and what it keeps out of events."""

import json

import pytest

from dsh_trio import ArgumentError, Budget, LaunchError, Subagent, UnsupportedError
from dsh_trio.launch import Provider
from dsh_trio.launch._secrets import redact, secrets_of, spellings_of
from dsh_trio.sansio import Notice, RunSpec
from tests import core_wire as wire
from tests.core_wire import Launched, Wire

KEY = "sk-0123456789abcdef"
HELLO = {
    "tools": ["bash", "read"],
    "permissionMode": "workspace-write",
    "providers": {
        "deepseek-official": {"models": [{"id": "flash"}]},
        "local": {"models": [{"id": "small"}, {"id": "large"}]},
        "other": {"models": [{"id": "only"}]},
    },
}


def launched(provider="local", model="large", **expected):
    launch = Launched(provider=provider, model=model)
    launch.expected, launch.tested_releases = expected, ("0.2.1rc2",)
    return launch


def sent_options(stored, launch=None, **options):
    runtime = Wire(hello=HELLO, launched=launch or launched())
    run = runtime.engine.run(RunSpec("s", "hi", new=True, **options))
    if not run.done:
        runtime.answer("trio/run/begin", stored)
        runtime.confirm_stops()
    return run.result() if run.done else runtime.last("session/prompt")["params"]["run"]


@pytest.mark.parametrize(
    ("stored", "options", "route"),
    [
        ({}, {}, ("local", "large")),
        ({"provider": "local", "model": "small"}, {}, ("local", "large")),
        ({"provider": "other", "model": "only"}, {}, ("other", "only")),
        ({"provider": "gone", "model": "x"}, {"provider": "local"}, ("local", "large")),
        ({}, {"provider": "other"}, ("other", "only")),
        ({}, {"provider": "deepseek-official", "model": "new"}, ("deepseek-official", "new")),
    ],
)
def test_a_stored_session_changes_provider_only_if_one_is_named(stored, options, route):
    run = sent_options(stored, **options)
    assert (run["provider"], run["model"]) == route


@pytest.mark.parametrize("provider", ["gone", "deepseek-official"])
def test_history_goes_to_no_provider_that_the_program_did_not_name(provider):
    with pytest.raises(ArgumentError, match=f"has run on the provider '{provider}'"):
        sent_options({"provider": provider, "model": "x"})


def test_a_read_only_session_widens_only_if_a_mode_is_named():
    assert sent_options({"mode": "read-only"})["permissionMode"] == "read-only"
    assert sent_options({"mode": "danger-full-access"})["permissionMode"] == "workspace-write"
    named = sent_options({"mode": "read-only"}, permission_mode="workspace-write")
    assert named["permissionMode"] == "workspace-write"


@pytest.mark.parametrize(
    ("options", "valid"),
    [
        ({"provider": "locl"}, "deepseek-official, local, other"),
        ({"model": "larg"}, "large, small"),
        ({"builtin_tools": ["raed"]}, "bash, read"),
        ({"subagents": {"a": Subagent("A.", builtin_tools=["raed"])}}, "bash, read"),
        ({"subagents": {"a": Subagent("A.", provider="other", model="small")}}, "only"),
    ],
)
def test_a_misspelt_name_lists_the_valid_ones(options, valid):
    with pytest.raises(ArgumentError, match=f"there are: {valid}$"):
        sent_options({}, **options)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"modle": "x"}, TypeError, "'modle'; did you mean 'model'"),
        ({"subagents": {"a": Subagent("A.", budgt=1)}}, TypeError, "'budgt'"),
        ({"subagents": {"a b": Subagent("A.")}}, ValueError, "cannot name a subagent"),
        ({"subagents": {"a": "A."}}, TypeError, "must be a Subagent"),
        ({"builtin_tools": "read"}, TypeError, "must be a list"),
        ({"budget": 5}, TypeError, "must be a Budget"),
        ({"budget": Budget(steps=-1)}, ValueError, "budget.steps"),
        ({"after_tool": lambda name: ""}, TypeError, r"\(name, arguments, result\)"),
        ({"permission_mode": "readonly"}, ValueError, "read-only, workspace-write"),
    ],
)
def test_bad_options_need_no_runtime(options, error, cause):
    with pytest.raises(error, match=cause):
        RunSpec("s", "hi", **options)


@pytest.mark.parametrize(
    ("missing", "options"),
    [
        ("builtin_tools", {"builtin_tools": []}),
        ("budget", {"budget": Budget(steps=1)}),
        ("route", {"model": "small"}),
        ("after_tool", {"after_tool": lambda name, arguments, result: ""}),
        ("permission_mode", {"permission_mode": "read-only"}),
    ],
)
def test_a_restriction_is_never_ignored(missing, options):
    for runtime in Wire(hello=HELLO | {"missing": [missing]}), Wire(bridge=False):
        with pytest.raises(UnsupportedError, match=next(iter(options))):
            runtime.engine.run(RunSpec("s", "hi", **options)).result()


@pytest.mark.parametrize("in_effect", [None, {"permissionMode": "danger-full-access"}])
def test_a_start_fails_if_the_mode_is_not_the_one_asked_for(in_effect):
    launch = launched(permissionMode="read-only")
    launch.bridge = False
    runtime = Wire(bridge=False, launched=launch, greeting={"trio": in_effect})
    runtime.exit()
    with pytest.raises(LaunchError, match="not read-only as was asked"):
        runtime.started.result()


def test_a_mode_that_the_runtime_would_not_hold_refuses_the_start():
    mode = {"permissionMode": "read-only"}
    hello = {"missing": ["permission_mode"]}
    runtime = Wire(launched=launched(**mode), greeting={"trio": mode}, hello=hello)
    runtime.exit()
    assert isinstance(runtime.started.error, UnsupportedError)


@pytest.mark.parametrize(("release", "warnings"), [("0.2.1rc2", 0), ("0.4.0", 1), (None, 1)])
def test_a_release_that_we_have_not_tested_gets_a_warning(release, warnings):
    runtime = Wire(launched=launched(), greeting={"trio": {"release": release}})
    assert sum(isinstance(event, Notice) for event in runtime.events) == warnings
    assert runtime.started.error is None


def seen(type, secret=KEY, **data):
    launch = launched()
    launch.redact = lambda text: redact(text, spellings_of([secret]))
    runtime = Wire(launched=launch)
    runtime.feed(wire.event("s", type, **data))
    return runtime.engine.dispatcher.router.unmatched.take()


@pytest.mark.parametrize(
    "data",
    [
        {"error": f"bad key {KEY}"},
        {"reason": {"failure": {"message": f'bad "key"\n{KEY}', "code": "AUTH"}}},
        {"failure": {"requestId": KEY}},
        {"status": "failed", "detail": [f"é {KEY}"]},
        {"message": {"isError": True, "content": [{"type": "text", "text": KEY}]}},
        {"source": {"form": "notice"}, "content": [{"type": "text", "text": f"It failed: {KEY}"}]},
    ],
)
def test_any_event_that_reports_a_failure_loses_its_secrets(data):
    expected = json.loads(json.dumps(data).replace(KEY, "[redacted]"))
    assert seen("vendor/new", **data).data == expected


@pytest.mark.parametrize("stray", [b"", b"stray text"])
def test_a_secret_is_found_wherever_a_read_ends(stray):
    harmless = wire.event("s", "step/start", turn=1, step=1)
    failure = wire.event("s", "vendor/new", error=KEY)
    stream = harmless * 3 + stray + failure + harmless * 3
    launch = launched()
    launch.redact = lambda text: redact(text, spellings_of([KEY]))
    runtime = Wire(launched=launch)
    for cut in range(len(stream)):
        runtime.feed(stream[:cut])
        runtime.feed(stream[cut:])
        events = list(iter(runtime.engine.dispatcher.router.unmatched.take, None))
        assert events[3].data == {"error": "[redacted]"}


def test_a_placeholder_key_garbles_neither_an_answer_nor_a_frame():
    text = 'Run it on "local", and look for "error": there.'
    message = {"content": [{"type": "text", "text": text}]}
    assert seen("assistant/message", "local", message=message).text == text
    ended = seen(
        "turn/end", "error", reason={"kind": "error", "error": {"code": "X", "message": "error"}}
    )
    assert (ended.reason, ended.message) == ("error", "[redacted]")


@pytest.mark.parametrize(
    "written",
    [
        *(r"sk-a\/b+c=", r"sk-a/b\u002Bc=", r"sk-a/b+c\u003d", r"sk-a\\/b+c="),
        *("sk-a/b%2Bc%3D", "sk-a%2Fb%2Bc%3D", "sk-a%2fb%2bc%3d"),
    ],
)
def test_a_base64_key_is_found_however_a_server_escapes_it(written):
    event = seen("vendor/new", "sk-a/b+c=", error=f"bad key {written}.")
    assert event.data == {"error": "bad key [redacted]."}


def test_only_a_token_is_split_off_a_header():
    headers = {"X-Title": "My assistant", "X-Pass": "Bearer one", "Authorization": "Custom two"}
    provider = Provider("openai-completions", "http://127.0.0.1:1", None, ["m"], headers)
    assert secrets_of({"providers": {"gw": provider}}, {}) == {*headers.values(), "one", "two"}
    provider = provider._replace(headers={"Cookie": "sid=1a2b3c4d5e; lang=en"})
    assert "1a2b3c4d5e" in secrets_of({"providers": {"gw": provider}}, {})
