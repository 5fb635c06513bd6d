"""The settings page in headless Chromium. All tests on a route share one runtime and one tab."""

import json
import os
import signal
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from dsh_trio.testing import Gateway
from tests.web_ui import MARKUP, Web, open_browser, until

NATIVE, RETRYING = "deepseek-official", "my-gateway"
TWO_RULES = """\
# my note
- id: missing-stop-heal
  config:
    rules:
      - provider: PROVIDER
        models: '*'
        enabled: true
      - provider: '*'
        models: other
        trust: closed
"""
NO_RULES = "- id: missing-stop-heal\n  config:\n    rules: []\n"
on_both_routes = pytest.mark.parametrize("provider", [RETRYING, NATIVE])


class Settings(Web):
    """The open settings page. The heal row is written above the rows that choose the route."""

    def begin(self, browser):
        self.use_third_party_route(model="claude-x")
        self._provider = RETRYING
        self.start()
        self.visit(browser)
        self.open_workspace()
        self._routes = self.patch.read_text()  # By now the UI has added a row of its own.
        self.region = self.open_settings()
        self.alerts = self.region.get_by_role("alert")
        self.cards = self.region.get_by_role("group", name="Rule ")

    def write_rules(self, text):
        self.write_patch(text.replace("PROVIDER", self._provider) + self._routes)

    def reset(self, text=NO_RULES, provider=None):
        """Open the page afresh on these rules, with no unsaved changes."""
        if self.region.count():  # A test that failed may have left it closed.
            self.close()
        self.page.evaluate("sessionStorage.clear()")
        if provider not in (None, self._provider):
            self._switch_to(provider)
        self.write_rules(text)
        self.open_settings()
        expect(self.region).to_contain_text("The healer is running")

    def _switch_to(self, provider):
        self.write_patch(self._routes)
        self.page.get_by_role("button", name="Select model").click()
        self.page.get_by_role("menuitem", name="Model").first.click()
        name = "claude-x" if provider == RETRYING else "DeepSeek"
        self.page.get_by_role("menuitemradio", name=name).first.click()
        until(lambda: f"provider: {provider}" in self.patch.read_text())  # The UI saves the choice.
        self._provider, self._routes = provider, self.patch.read_text()

    def close(self):
        self.click("Close")
        expect(self.region).to_have_count(0)

    def expect_repairs(self, prompt):
        self.close()
        self.chat(f"{prompt} on {self._provider}")
        self.open_settings()

    def add_rule(self, provider, models="", trust=None):
        self.click("Add rule")
        self.field("Provider").fill(provider)
        self.field("Models").fill(models)
        if trust:
            self.field("Repair when").select_option(trust)

    def notes(self, number):
        return self.cards.nth(number - 1).get_by_role("note")

    def button(self, name):
        return self.region.get_by_role("button", name=name, exact=True)


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with Gateway() as gateway, open_browser() as browser:
        web = Settings(tmp_path_factory.mktemp("web"), gateway)
        try:
            web.begin(browser)
            yield web
        finally:
            web.stop()


@on_both_routes
def test_a_file_that_cannot_be_read_is_never_overwritten(web, provider):
    web.reset(TWO_RULES, provider)
    web.field("Models").fill("unsaved")
    for old, new, cause in [
        ("    rules:", "    rule:", "line 4: unknown key 'rule'"),
        ("models: '*'", "model: '*'", "line 6: rule 1: unknown key 'model'"),
        ("enabled: true", "enable: false", "line 7: rule 1: unknown key 'enable'"),
    ]:
        web.write_rules(TWO_RULES.replace(old, new))
        before = web.patch.read_text()
        web.click("Save")
        expect(web.alerts.first).to_contain_text(cause)
        expect(web.alerts.first.locator("code")).to_have_text(new.strip())
        expect(web.alerts.last).to_have_text("Not saved: the rules file has an error.")
        assert web.patch.read_text() == before
        assert cause in web.log.read_text()

    web.click("Discard changes")
    expect(web.button("Save")).to_have_count(0)
    expect(web.region).not_to_contain_text("No rules yet")
    in_force = web.region.get_by_role("group", name="Rules in force").locator("p")
    expect(in_force).to_contain_text([f"{provider} / *", "* / other"])
    web.expect_repairs("a typo")


def test_a_save_keeps_what_a_hand_written_rule_means(web):
    web.reset(TWO_RULES.replace("true", "yes").replace("closed", "Closed"))
    expect(web.region.get_by_role("switch").first).to_be_checked()
    web.field("Models").fill("another")
    web.save()
    meaning = [(rule["enabled"], rule["trust"]) for rule in web.saved_rules()]
    assert meaning == [(True, "stop-reason"), (True, "closed")]
    assert web.patch.read_text().startswith("# my note\n")

    # Nor does it undo a hand edit that the page had not shown.
    web.field("Provider").fill("other")
    web.edit_by_hand("another", "by-hand")
    web.click("Save")
    expect(web.alerts).to_contain_text("changed elsewhere")
    web.click("Discard changes")
    expect(web.field("Models")).to_have_value("by-hand")


def test_a_file_with_a_byte_order_mark_is_saved_like_a_clean_one(web):
    web.reset("\ufeff" + TWO_RULES.removeprefix("# my note\n"))
    web.field("Models").fill("another")
    web.save()
    assert [rule["models"] for rule in web.saved_rules()] == [["*"], ["another"]]


@on_both_routes
def test_the_last_good_rules_really_stay_in_force(web, provider):
    web.reset(TWO_RULES, provider)
    inserted = "- insert:\n    - {id: missing-stop-heal, name: dsh-trio-heal}\n"
    for number, (text, cause) in enumerate(
        [
            (TWO_RULES.replace("    rules:", "  rules:"), "line 4: 'rules' must be indented under"),
            (TWO_RULES + inserted, "line 12: the plugin has inserted this row already"),
            (TWO_RULES.replace("'*'", "*"), "write * in quotes"),
        ]
    ):
        web.write_rules(text)
        expect(web.alerts.first).to_contain_text(cause)
        expect(web.button("Save")).to_have_count(0)
        web.expect_repairs(f"fault {number}")

    os.kill(web.healer_pid(), signal.SIGKILL)
    expect(web.region).to_contain_text("was killed by SIGKILL")
    expect(web.region).to_contain_text("The healer is running")
    web.expect_repairs("a new healer")


def test_a_reply_that_streams_while_the_runtime_reloads_the_plugin_is_repaired(web, tmp_path):
    web.reset(TWO_RULES, RETRYING)
    prompt, reloaded, witness = "held over a reload", tmp_path / "reloaded", tmp_path / "row.mjs"
    witness.write_text(
        "import { writeFileSync } from 'node:fs'\n"
        f"export const apply = () => writeFileSync({json.dumps(str(reloaded))}, '')"
    )
    web.close()
    web.send(prompt)
    until(lambda: web.requests_for(prompt))
    # An edit of the row itself, unlike one of its config, makes the runtime apply it anew.
    row = f"- insert:\n    - {{id: witness, name: '{witness.as_uri()}'}}\n"
    web.write_rules(TWO_RULES.replace("    rules:", "  rules:") + row)
    until(reloaded.exists)
    web.hold.set()
    web.expect_answer(prompt)
    web.open_settings()


def test_rows_that_do_not_count_are_shown(web):
    web.reset(TWO_RULES + NO_RULES)
    expect(web.region).to_contain_text("line 2: a later row of id 'missing-stop-heal' replaces")
    expect(web.cards).to_have_count(0)
    web.add_rule("*")
    web.save()
    web.expect_repairs("a second row")

    shared = web.home / "cordis.patch.yml"
    shared.write_text(NO_RULES)
    try:
        expect(web.region).to_contain_text(f"Edit them there:{shared}")
        expect(web.region).to_contain_text("None, so no stream is repaired.")
        expect(web.button("Save")).to_have_count(0)
    finally:
        shared.unlink()


def test_nothing_is_saved_while_the_healer_is_down(web):
    web.reset()
    web.add_rule("a, b")
    before = web.patch.read_text()
    command = web.home / "profiles/web/node_modules/dsh-trio-heal/healer.json"
    working = command.read_text()
    command.write_text(json.dumps({"command": [str(web.home / "gone/python")]}))
    try:
        os.kill(web.healer_pid(), signal.SIGKILL)
        expect(web.region).to_contain_text("gone/python could not start (ENOENT)")
        web.click("Save")
        expect(web.alerts.last).to_contain_text("Not saved: the healer is not running")
    finally:
        command.write_text(working)
    expect(web.region).to_contain_text("The healer is running")
    web.click("Save")
    expect(web.alerts.last).to_contain_text("Not saved: rule 1: provider must be one name")
    assert web.patch.read_text() == before


@pytest.mark.parametrize(
    ("provider", "typed", "models"),
    [
        (RETRYING, "My-Gateway", "a claude-x"),
        (NATIVE, "DeepSeek-Official", "a\N{FULLWIDTH COMMA}deepseek-*"),
    ],
)
def test_names_have_their_obvious_meaning(web, provider, typed, models):
    web.reset(provider=provider)
    web.add_rule(typed, models)
    expect(web.notes(1)).to_have_text(["The provider lists no model “a”."])
    web.save()
    web.expect_repairs("typed names")


def test_cards_say_which_rules_have_no_effect(web):
    web.reset()
    web.add_rule("my-gatway", "claude-x")
    expect(web.notes(1)).to_contain_text(["No provider is named “my-gatway”"])
    expect(web.notes(1)).to_contain_text([RETRYING])
    web.field("Provider").fill(RETRYING)
    web.add_rule(RETRYING, "Claude-X")
    expect(web.notes(2)).to_contain_text(["rule 1 already does the same"])
    expect(web.notes(1)).to_have_count(0)

    web.field("Models").fill("")
    web.field("Repair when").select_option("open-text")
    web.save()
    expect(web.notes(1)).to_contain_text(["Rule 2 also covers “claude-x” and accepts more"])
    expect(web.notes(2)).to_have_count(0)


def test_names_stay_text(web):
    web.reset()
    names = "\n".join(["no", "12:30", "2027-01-02", "1_000", "null", "1.0", "*", "!!js 1", "模型"])
    web.add_rule(MARKUP, names)
    web.save()
    expect(web.field("Provider")).to_have_value(MARKUP)
    expect(web.field("Models")).to_have_value(names)
    expect(web.notes(1)).to_contain_text([MARKUP])
    expect(web.region.locator("img")).to_have_count(0)


@on_both_routes
def test_one_click_saves_the_rule_that_cures_a_refusal(web, provider):
    web.reset(provider=provider)
    newest = web.region.get_by_role("listitem").first
    for ending, trust, risk in [
        ("closed", "closed", "between two blocks"),
        ("open", "open-text", "cut off mid-sentence"),
    ]:
        web.close()
        web.lose(f"{ending} and lost on {provider}")
        web.open_settings()
        expect(newest).to_contain_text(f"Refused{provider}")
        expect(newest).to_contain_text(risk)
        assert ("3 times" in newest.inner_text()) == (provider == RETRYING)
        newest.get_by_role("button", name="Save this rule").click()
        expect(newest).to_contain_text("A rule in force now covers this.")
        expect(newest).to_be_focused()
        assert [(r["provider"], r["trust"]) for r in web.saved_rules()] == [(provider, trust)]
        web.expect_repairs(f"{ending} and cured")


def test_unsaved_changes_stay_and_saved_never_goes_stale(web):
    web.reset()
    web.add_rule("half-typed")
    web.page.keyboard.press("Escape")
    expect(web.region).to_have_count(0)
    web.open_settings()
    web.click("General")
    web.click("Stream Retry Repair")
    expect(web.field("Provider")).to_have_value("half-typed")
    expect(web.region).to_contain_text("These changes are not saved yet.")

    with web.page.expect_event("dialog", lambda dialog: dialog.accept() or True):
        web.page.reload()
    web.open_settings()
    expect(web.field("Provider")).to_have_value("half-typed")

    web.save()
    web.edit_by_hand("half-typed", "by-hand")
    expect(web.field("Provider")).to_have_value("by-hand")
    expect(web.region).not_to_contain_text("Saved.")
    web.field("Provider").fill("again")
    web.save()
    web.edit_by_hand("trust:", "trsut:")
    expect(web.region).to_contain_text("unknown key 'trsut'")
    expect(web.region).not_to_contain_text("Saved.")


def test_the_keyboard_never_loses_its_place(web):
    web.reset(TWO_RULES)
    web.button("Remove").first.press("Enter")
    expect(web.field("Provider")).to_be_focused()
    web.button("Remove").press("Enter")
    expect(web.button("Add rule")).to_be_focused()
    web.button("Discard changes").press("Enter")
    expect(web.button("Add rule")).to_be_focused()
    web.page.keyboard.press("Enter")
    web.page.keyboard.type("typed")
    web.button("Save").press("Enter")
    expect(web.region).to_contain_text("Saved.")
    expect(web.button("Save")).to_be_focused()
    assert web.saved_rules()[-1]["provider"] == "typed"


CRAMPED = """(page) =>
[...page.querySelectorAll('button, textarea, li > .row > *')].filter((node) => {
  const range = document.createRange()
  range.selectNodeContents(node)
  const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size
  const wraps = node.textContent && lines > (node.matches('.route') ? 2 : 1)
  const hides = node.matches('textarea') && node.scrollHeight > node.clientHeight + 1
  const overhang = node.getBoundingClientRect().right - page.getBoundingClientRect().right
  return wraps || hides || overhang > 1
}).map((node) => node.outerHTML)"""

LOWEST_CONTRAST = """(page) => {
  const pen = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true })
  const luminance = (layers) => {
    for (pen.fillStyle of layers) pen.fillRect(0, 0, 1, 1)
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
  }
  const behind = (node) =>
    node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : ['white']
  return Math.min(...[...page.querySelectorAll('.good, .warning, .error, .muted')].map((node) => {
    const ground = behind(node)
    const ratio = luminance([...ground, getComputedStyle(node).color]) / luminance(ground)
    return Math.max(ratio, 1 / ratio)
  }))
}"""


def test_the_page_is_legible_when_narrow_dark_or_chinese(web):
    web.reset(TWO_RULES)
    web.close()
    web.chat("repaired, to be looked at")
    web.lose("open and to be looked at")
    web.open_settings()
    web.field("Models").fill(f"{'a-very-long-name-' * 8}\nsecond\nthird")
    web.field("Provider").fill("")
    web.click("Save")
    expect(web.alerts.last).to_have_text("Not saved: rule 2: It needs a provider.")

    size = web.page.viewport_size
    for width in 320, 400, 560, 660, size["width"]:
        web.page.set_viewport_size({**size, "width": width})
        assert web.region.evaluate(CRAMPED) == [], width
    for scheme in "dark", "light":
        web.page.emulate_media(color_scheme=scheme)
        expect(web.page.locator("body[data-ds-dark-theme]")).to_have_count(int(scheme == "dark"))
        assert web.region.evaluate(LOWEST_CONTRAST) >= 4.5, scheme

    tab = web.new_tab(web.page.context.browser, "zh-CN")
    try:
        tab.get_by_role("button", name="账号菜单").click()
        tab.get_by_role("menuitem", name="设置").click()
        tab.get_by_role("button", name="流式重试修复").click()
        region = tab.get_by_role("region", name="流式重试修复")
        expect(region.get_by_role("note")).to_contain_text(["没有列出模型“other”"])
        expect(region.get_by_role("listitem").first).to_contain_text("文本尚未闭合")
        expect(region).not_to_contain_text("The ")
    finally:
        tab.context.close()


def test_the_plugins_routes_are_behind_the_sign_in(web):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for name in "status", "save":
        with pytest.raises(urllib.error.HTTPError, match="401"):
            direct.open(f"{web.url.partition('?')[0]}api/dsh-trio-heal/{name}", b"{}")
