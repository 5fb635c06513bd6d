"""Drives `dsh-trio web` in headless Chromium."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from playwright.sync_api import expect, sync_playwright

from dsh_trio._cli import main
from dsh_trio.testing import Reply

PATIENCE_MS = 30_000
MARKUP = "<img src=x onerror=alert(1)>: &a #b '\"{c}"
ENDINGS = ("closed", "open")  # A prompt that begins with one gets a reply that ends so.
QUICK_RETRIES = {
    "mode": "normal",
    "maxRetries": 2,
    "retryableCodes": ["TRANSPORT"],
    "backoff": {"initialDelayMs": 1, "maxDelayMs": 1},
}
# Without a GPU, these take much of the tests' time.
NO_EFFECTS = "* { backdrop-filter: none !important; box-shadow: none !important }"
LOOPBACK_ONLY = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_browser():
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
        self.hold = threading.Event()  # What the reply to a prompt that begins with "held" awaits.
        self._workspace = folder / "workspace"
        self._workspace.mkdir()
        self._gateway = gateway
        gateway.script = self._answer

    def _answer(self, request):
        prompt = typed_prompt(request)
        if prompt is None:
            return "A title"
        word = prompt.split()[0]
        ending = word if word in ENDINGS else "stop-reason"
        return Reply(f"re: {prompt}", ending=ending, hold=self.hold if word == "held" else None)

    def use_third_party_route(self, model):
        """Chat through a provider that retries."""
        assert main(["plugin", "add", "--home", str(self.home)]) == 0
        route = {
            "api": "anthropic-messages",
            "baseURL": self._gateway.url,
            "apiKeyEnv": "DEEPSEEK_API_KEY",
            "models": [{"id": model, "contextWindow": 100_000, "maxTokens": 4000}],
            "retryPolicy": QUICK_RETRIES,
        }
        rows = [
            {"id": "llm-pi-ai", "config": {"providers": {"my-gateway": route}}},
            {"id": "agent-default-model", "config": {"provider": "my-gateway", "model": model}},
        ]
        self.patch.write_text(yaml.safe_dump(rows))

    def start(self, program=("-m", "dsh_trio")):
        command = [sys.executable, *program, "web", "--port", "0", "--no-open"]
        env = {k: v for k, v in os.environ.items() if not k.startswith(("DEEPSEEK_", "DSH_"))}
        env |= {"DEEPSEEK_BASE_URL": self._gateway.url, "DEEPSEEK_API_KEY": "scripted-key"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--home", self.home],
                cwd=self._workspace,
                # The folder picker opens in HOME.
                env={**env, "HOME": str(self._workspace)},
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

    def new_tab(self, browser, locale="en-US"):
        tab = browser.new_context(locale=locale, reduced_motion="reduce").new_page()
        tab.set_default_timeout(PATIENCE_MS)
        # With only loopback, Chromium says that it is offline and the UI never connects.
        tab.add_init_script("Object.defineProperty(navigator, 'onLine', {get: () => true})")
        tab.goto(self.url)
        tab.add_style_tag(content=NO_EFFECTS)
        return tab

    def visit(self, browser, *, first_time=True):
        self.page = self.new_tab(browser)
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
        self.expect_answer(prompt)

    def expect_answer(self, prompt):
        expect(self.page.get_by_text(f"re: {prompt}", exact=True)).to_be_visible()
        expect(self.page.get_by_role("button", name="Send message")).to_be_visible()
        assert self.requests_for(prompt) == 1

    def lose(self, prompt):
        """Send a prompt, and see the turn fail."""
        self.send(prompt)
        failure = f"//*[text()='{prompt}']/following::*[contains(text(), 'This turn failed')]"
        expect(self.page.locator(failure)).to_be_visible()

    def requests_for(self, prompt):
        return sum(typed_prompt(request) == prompt for request in self._gateway.requests)

    def saved_rules(self):
        rows = [row for row in yaml.safe_load(self.patch.read_text()) if "heal" in row["id"]]
        return rows[-1]["config"]["rules"]

    def write_patch(self, text):
        """Replace the file at once, as editors do, so that nobody reads half of it."""
        partial = self.patch.with_name("partial")
        partial.write_text(text)
        partial.replace(self.patch)

    def edit_by_hand(self, old, new):
        text = self.patch.read_text()
        assert old in text
        self.write_patch(text.replace(old, new))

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
    typed = [text for text in request.user_texts if not text.startswith("[model changed")]
    return typed[-1] if request.tools else None


def until(condition):
    """For what gives no event. pytest-timeout bounds the wait."""
    while not (value := condition()):
        time.sleep(0.02)
    return value
