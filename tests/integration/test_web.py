"""`dsh-trio web` from start to stop. The page itself is tested in test_settings_page.py."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from dsh_trio._cli import main
from tests.support import is_alive
from tests.web_ui import MARKUP, Web, open_browser, until

STORED = Path(__file__).parent.parent / "data/plugin-0.1.0"
# As when people start the runtime themselves, after they have upgraded only the Python package.
WITHOUT_UPDATING = """
from dsh_trio._cli import main
from dsh_trio._plugin._install import Profile
Profile.add_plugin = lambda *arguments: False
main()
"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def web(tmp_path, gateway):
    web = Web(tmp_path, gateway)
    yield web
    web.stop()


def test_a_rule_from_the_page_stops_the_retries(web, browser, gateway):
    web.use_third_party_route(model=MARKUP)
    web.start()
    web.visit(browser)
    web.open_workspace()

    web.open_settings()
    web.click("Add rule")
    web.click("Choose a provider")
    web.click("my-gateway", role="menuitem")
    web.click("Add a model")
    web.click(MARKUP, role="menuitem")
    web.save()
    web.click("Close")
    web.chat("first")

    settings = web.open_settings()
    expect(settings.get_by_role("listitem")).to_contain_text([f"Repairedmy-gateway / {MARKUP}"])
    expect(settings.locator("img")).to_have_count(0)
    web.click("Enabled", role="switch")
    web.save()
    web.click("Close")
    web.lose("second")
    assert web.requests_for("second") > 1
    expect(web.open_settings().get_by_role("listitem").first).to_contain_text("Refused")

    healer = web.healer_pid()
    web.stop(signal.SIGINT)
    until(lambda: not is_alive(healer))
    assert web.log.read_text() == ""
    assert not any("dsh_" in key for request in gateway.requests for key in request.body)
    rule = {"provider": "my-gateway", "models": [MARKUP], "enabled": False, "trust": "stop-reason"}
    assert web.saved_rules() == [rule]


def test_the_plugin_and_rules_of_0_1_0_work_before_and_after_an_update(web, browser):
    shutil.unpack_archive(STORED / "profile.tar.gz", web.patch.parent, filter="data")
    shutil.copy(STORED / "cordis.patch.yml", web.patch)
    command = web.patch.parent / "node_modules/dsh-trio-heal/healer.json"
    command.write_text(command.read_text().replace("PYTHON", sys.executable))
    stored = web.saved_rules()

    web.start(("-c", WITHOUT_UPDATING))
    web.visit(browser)
    web.open_workspace()
    web.chat("closed before the update")
    expect(web.open_settings().get_by_role("listitem")).to_contain_text(["Repaired"])
    web.field("Provider").fill("renamed")
    web.save()
    assert "plugin/check" in command.with_name("host.mjs").read_text()  # It is still the old one.
    healer = web.healer_pid()
    web.stop(signal.SIGKILL)
    until(lambda: not is_alive(healer))

    web.start()
    web.visit(browser, first_time=False)
    settings = web.open_settings()
    expect(settings.get_by_label("Models").first).to_have_value("deepseek-*\nLlama 3 8B")
    expect(web.field("Provider")).to_have_value("renamed")
    expect(web.field("Enabled")).not_to_be_checked()
    web.click("Remove")
    web.save()
    assert web.saved_rules() == stored[:1]
    assert web.log.read_text() == ""


def test_a_patch_file_that_is_not_yaml_gives_one_line(web):
    assert main(["plugin", "add", "--home", str(web.home)]) == 0
    web.patch.write_text("- id: missing-stop-heal\n  config: {rules: [{provider: *}]}\n")
    command = [sys.executable, "-m", "dsh_trio", "web", "--no-open", "--home", web.home]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert str(web.patch) in line
    assert "(2:" in line


def test_the_key_saved_on_the_models_page_is_used(web, browser, gateway, tmp_path):
    web.use_third_party_route(model="scripted")
    saved = web.home / ".credentials.yaml"
    saved.write_text("version: 1\nrefs:\n  DEEPSEEK_API_KEY: sk-saved\n")
    saved.chmod(0o600)
    (tmp_path / "workspace/.env").write_text(
        "PYTHONPATH=src\nANTHROPIC_CUSTOM_HEADERS=x-api-key: no"
    )
    web.start()
    web.visit(browser)
    web.open_workspace()
    web.send("hello")
    until(lambda: web.requests_for("hello"))
    assert {request.headers["x-api-key"] for request in gateway.requests} == {"sk-saved"}
