"""The plugin in the sdk profile, under the official SDK and under ours."""

import json
import shutil

import pytest
from deepseek_harness import DeepSeekHarness

import dsh_trio
from dsh_trio._cli import main
from dsh_trio.launch._rows import TELEMETRY_ROWS
from dsh_trio.testing import Reply

RULE = """\
- id: missing-stop-heal
  config:
    rules:
      - provider: deepseek-official
"""
NO_TELEMETRY = [{"id": row, "disabled": True} for row in TELEMETRY_ROWS]


def plugin(action, home):
    assert main(["plugin", action, "--profile", "sdk", "--home", str(home)]) == 0


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "home"
    plugin("add", home)
    (home / "profiles/sdk/cordis.patch.yml").write_text(RULE)
    return home


@pytest.fixture
def official(home, gateway, workspace, tmp_path):
    patch = tmp_path / "no-telemetry.json"
    patch.write_text(json.dumps(NO_TELEMETRY))
    gateway.script = lambda request: Reply(f"re: {request.prompt}", ending="stop-reason")
    return DeepSeekHarness(
        dsh_home=str(home), cwd=str(workspace), patches=(str(patch),), **gateway.options()
    )


def test_the_official_sdk_gets_a_healed_answer_and_edits_apply_at_once(official, home, gateway):
    patch = home / "profiles/sdk/cordis.patch.yml"
    with official:
        result = official.run("one")
        assert (result.final_response, result.finish_reason) == ("re: one", "completed")
        assert len(gateway.requests) == 1

        for text, outcome in [
            (RULE + "        enabled: false\n", "error"),
            ("\ufeff" + RULE.replace("\n", "\r\n"), "completed"),
            (RULE + "        enabeld: false\n", "completed"),  # the last good rules stay
            (RULE + "        enabled: no\n", "error"),
            (RULE.replace("deepseek-official", "DeepSeek-Official"), "completed"),
            ("[]\n", "error"),
        ]:
            patch.write_text(text)
            assert official.run("again").finish_reason == outcome, text

        (home / "cordis.patch.yml").write_text(RULE)  # the layer that all profiles share
        assert official.run("again").finish_reason == "completed"


def test_chat_goes_on_while_the_healer_is_missing(official, home, gateway):
    command = home / "profiles/sdk/node_modules/dsh-trio-heal/healer.json"
    command.write_text(json.dumps({"command": [shutil.which("false")]}))
    gateway.script = ["whole", *[Reply("cut", ending="stop-reason")] * 2]
    with official:
        assert official.run("one").final_response == "whole"
        assert official.run("two").finish_reason == "error"
        plugin("add", home)
        assert official.run("three").finish_reason == "completed"


async def test_a_stream_is_healed_once_beside_the_sdks_own_rules(home, options, gateway):
    gateway.script = [Reply(["an ", "answer"], ending="stop-reason")] * 3
    async with dsh_trio.open_harness(**options, heal=[dsh_trio.HealRule("*")]) as harness:
        by_sdk = await harness.run("hi")
        harness.set_heal_rules([])
        by_plugin = await harness.run("hi")
    async with dsh_trio.open_harness(**options) as harness:
        resumed = await harness.run("hi", session_id=by_sdk.session_id)
    assert [result.final_response for result in (by_sdk, by_plugin, resumed)] == ["an answer"] * 3
    assert [heal.evidence for heal in by_sdk.heals] == ["stop-reason"]
    assert not by_plugin.heals
    assert len(gateway.requests) == 3


async def test_a_profile_boots_cleanly_after_remove(home, options, gateway):
    plugin("remove", home)
    assert (home / "profiles/sdk/cordis.patch.yml").read_text() == RULE
    gateway.script = ["whole", Reply("cut", ending="stop-reason")]
    # Start-up fails if any plugin did not load.
    async with dsh_trio.open_harness(**options) as harness:
        assert (await harness.run("one")).final_response == "whole"
        with pytest.raises(dsh_trio.TurnError, match="message_stop"):
            await harness.run("two")


@pytest.mark.parametrize("config", ["5", "{rules: [7]}", "{rules: [{provider: !!js x.y}]}"])
def test_rules_of_any_shape_do_not_stop_the_boot(official, home, gateway, config):
    patch = home / "profiles/sdk/cordis.patch.yml"
    patch.write_text(f"- id: missing-stop-heal\n  config: {config}\n")
    gateway.script = ["whole"]
    with official:
        assert official.run("one").final_response == "whole"


async def test_a_runtime_too_old_for_the_plugin_still_boots(home, options_for, gateway):
    gateway.script = ["whole"]
    async with dsh_trio.open_harness(**options_for("0.1.5rc1")) as harness:
        assert (await harness.run("one")).final_response == "whole"


def test_an_unknown_profile_is_named(tmp_path, capsys):
    assert main(["plugin", "add", "--profile", "wbe", "--home", str(tmp_path)]) == 1
    assert 'profile "wbe" does not exist' in capsys.readouterr().err
    assert not (tmp_path / "profiles/wbe").exists()
