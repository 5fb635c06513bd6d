"""`dsh-trio web` and its settings page, in headless Chromium."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from dsh_trio._cli import main
from dsh_trio.testing import Reply
from tests.support import is_alive

PATIENCE_MS = 30_000
MARKUP = "<img src=x onerror=alert(1)>: &a #b '\"{c}"
LOOPBACK_ONLY = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)


class Web:
    """One home, its `dsh-trio web` process and a browser tab."""

    def __init__(self, folder, gateway):
        self.home = folder / "home"
        self.patch = self.home / "profiles/web/cordis.patch.yml"
        self.log = folder / "stderr"
        self.process = self.page = None
        self._workspace = folder / "workspace"
        self._workspace.mkdir()
        self._gateway = gateway
        gateway.script = self._answer

    @staticmethod
    def _answer(request):
        prompt = typed_prompt(request)
        return Reply(f"re: {prompt}", ending="stop-reason") if prompt else "A title"

    def use_third_party_route(self, model):
        assert main(["plugin", "add", "--home", str(self.home)]) == 0
        route = {
            "api": "anthropic-messages",
            "baseURL": self._gateway.url,
            "apiKeyEnv": "DEEPSEEK_API_KEY",
            "models": [{"id": model, "contextWindow": 100_000, "maxTokens": 4000}],
        }
        rows = [
            {"id": "llm-pi-ai", "config": {"providers": {"my-gateway": route}}},
            {"id": "agent-default-model", "config": {"provider": "my-gateway", "model": model}},
        ]
        self.patch.write_text(yaml.safe_dump(rows))

    def start(self):
        command = [sys.executable, "-m", "dsh_trio", "web", "--port", "0", "--no-open"]
        env = {"DEEPSEEK_BASE_URL": self._gateway.url, "DEEPSEEK_API_KEY": "scripted-key"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--home", self.home],
                cwd=self._workspace,
                # The folder picker opens in HOME.
                env={**os.environ, **env, "HOME": str(self._workspace)},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = self.process.stdout.readline()
        assert line.startswith("dsh web: http://127.0.0.1:"), self.log.read_text()
        self.url = line.split()[-1]

    def stop(self, how=signal.SIGTERM):
        if self.page:
            self.page.context.close()
        if self.process:
            self.process.send_signal(how)
            self.process.communicate()
        self.process = self.page = None

    def visit(self, browser, *, first_time=True):
        self.page = browser.new_context(locale="en-US").new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        # With only loopback, Chromium says that it is offline and the UI never connects.
        self.page.add_init_script("Object.defineProperty(navigator, 'onLine', {get: () => true})")
        self.page.goto(self.url)
        if first_time:
            self.click("Continue")
            expect(self.page.get_by_role("dialog")).to_have_count(0)

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).last.click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True).last

    def open_settings(self):
        self.click("Account menu")
        self.page.get_by_role("menuitem", name="Settings").click()
        self.click("Stream Retry Repair")
        return self.page.get_by_role("region", name="Stream Retry Repair")

    def save(self):
        self.click("Save")
        expect(self.page.get_by_text("Saved. It applies")).to_be_visible()

    def open_workspace(self):
        self.click("Add workspace")
        self.click("Open")
        expect(self.page.get_by_role("textbox", name="Describe what you want")).to_be_visible()

    def send(self, prompt):
        self.page.get_by_role("textbox", name="/ commands").fill(prompt)
        self.click("Send message")

    def chat(self, prompt):
        """Send a prompt, and see it answered at the first try."""
        self.send(prompt)
        expect(self.page.get_by_text(f"re: {prompt}", exact=True)).to_be_visible()
        expect(self.page.get_by_role("button", name="Send message")).to_be_visible()
        expect(self.page.get_by_text("This turn failed")).to_have_count(0)
        assert self.requests_for(prompt) == 1

    def requests_for(self, prompt):
        return sum(typed_prompt(request) == prompt for request in self._gateway.requests)

    def saved_rules(self):
        [row] = (r for r in yaml.safe_load(self.patch.read_text()) if "heal" in r["id"])
        return row["config"]["rules"]

    def edit_by_hand(self, old, new):
        text = self.patch.read_text()
        assert old in text
        self.patch.write_text(text.replace(old, new))

    def healer_pid(self):
        def healers():
            with suppress(FileNotFoundError, ProcessLookupError):  # another child has just ended
                parent = self.process.pid
                pids = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
                return [p for p in pids if b"_child" in Path(f"/proc/{p}/cmdline").read_bytes()]

        [pid] = until(healers)
        return int(pid)


def typed_prompt(request):
    """What the user last typed, or None if the UI is asking for a session title."""
    return request.prompt if request.tools else None


def until(condition):
    """For what gives no event. pytest-timeout bounds the wait."""
    while not (value := condition()):
        time.sleep(0.02)
    return value


@pytest.fixture
def web(tmp_path, gateway):
    web = Web(tmp_path, gateway)
    yield web
    web.stop()


def test_a_rule_from_the_page_stops_the_retries_and_survives_a_restart(web, browser):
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
    web.send("second")
    until(lambda: web.requests_for("second") > 1)
    expect(web.open_settings().get_by_role("listitem").first).to_contain_text("Refused")

    healer = web.healer_pid()
    web.stop(signal.SIGINT)
    until(lambda: not is_alive(healer))
    assert web.log.read_text() == ""
    rule = {"provider": "my-gateway", "models": [MARKUP], "enabled": False, "trust": "stop-reason"}
    assert web.saved_rules() == [rule]

    web.start()
    web.visit(browser, first_time=False)
    web.open_settings()
    expect(web.field("Provider")).to_have_value("my-gateway")
    expect(web.field("Models")).to_have_value(MARKUP)
    expect(web.field("Enabled")).not_to_be_checked()
    web.click("Remove")
    web.save()
    assert web.saved_rules() == []


def test_the_page_shows_hand_edits_and_faults(web, browser, gateway):
    assert main(["plugin", "add", "--home", str(web.home)]) == 0
    web.patch.write_text(
        "# my note\n"
        "- id: missing-stop-heal\n"
        "  config:\n"
        "    rules:\n"
        "      - provider: deepseek-*\n"
        "        modles: deepseek-*\n"
    )
    web.start()
    web.visit(browser)
    web.open_workspace()

    # A bad rule does not stop the boot, and the page follows the fix.
    settings = web.open_settings()
    expect(settings.get_by_role("alert")).to_contain_text("rule 1: unknown key 'modles'")
    assert "unknown key 'modles'" in web.log.read_text()
    web.edit_by_hand("modles", "models")
    expect(web.field("Models")).to_have_value("deepseek-*")
    expect(settings.get_by_role("alert")).to_have_count(0)

    # A save never undoes a hand edit that the page had not shown.
    web.field("Provider").fill("other")
    web.edit_by_hand("models: deepseek-*", "models: deep*")
    web.click("Save")
    expect(settings.get_by_role("alert")).to_contain_text("changed elsewhere")
    web.click("Discard changes")
    expect(web.field("Models")).to_have_value("deep*")

    # Bad input is refused. Names that older YAML reads as other types stay text.
    web.click("Add rule")
    web.click("Save")
    expect(settings.get_by_role("alert")).to_have_text("Not saved: rule 2 needs a provider.")
    web.field("Provider").fill("a, b")
    web.click("Save")
    expect(settings.get_by_role("alert")).to_contain_text("Not saved: rule 2: provider must be one")
    names = "\n".join(["no", "12:30", "2027-01-02", "1_000", "null", "1.0", "*", "!!js 1", "模型"])
    web.field("Provider").fill(MARKUP)
    web.field("Models").fill(names)
    web.save()
    expect(web.field("Provider")).to_have_value(MARKUP)
    expect(web.field("Models")).to_have_value(names)
    assert web.patch.read_text().startswith("# my note\n")

    # A healer that dies is started again.
    os.kill(web.healer_pid(), signal.SIGKILL)
    expect(settings).to_contain_text("was killed by SIGKILL")
    expect(settings).to_contain_text("The healer is running")
    expect(settings).not_to_contain_text("has an error")
    assert "was killed by SIGKILL" in web.log.read_text()

    # Broken YAML is shown, and the last good rules stay.
    web.edit_by_hand("provider: deepseek-*", "provider: [")
    expect(settings).to_contain_text("YAMLException")
    web.click("Close")
    web.chat("hello")
    assert not any("dsh_" in key for request in gateway.requests for key in request.body)

    # The plugin's routes are behind the UI's sign-in.
    status = web.url.partition("?")[0] + "api/dsh-trio-heal/status"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(status, b"{}")


def test_a_missing_healer_is_shown_and_retried(web, browser):
    web.start()
    web.visit(browser)
    settings = web.open_settings()
    expect(settings).to_contain_text("The healer is running")

    command = web.home / "profiles/web/node_modules/dsh-trio-heal/healer.json"
    working = command.read_text()
    command.write_text(json.dumps({"command": [str(web.home / "gone/python")]}))
    os.kill(web.healer_pid(), signal.SIGKILL)
    expect(settings).to_contain_text("The healer is not running")
    expect(settings).to_contain_text("gone/python could not start (ENOENT)")

    command.write_text(working)
    expect(settings).to_contain_text("The healer is running")

    healer = web.healer_pid()
    web.stop(signal.SIGKILL)
    until(lambda: not is_alive(healer))


def test_a_patch_file_that_is_not_yaml_gives_one_line(web):
    assert main(["plugin", "add", "--home", str(web.home)]) == 0
    web.patch.write_text("- id: missing-stop-heal\n  config: {rules: [{provider: *}]}\n")
    command = [sys.executable, "-m", "dsh_trio", "web", "--no-open", "--home", web.home]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert str(web.patch) in line
    assert "(2:" in line
