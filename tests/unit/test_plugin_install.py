"""`dsh-trio plugin` on a profile that already exists, which needs no runtime."""

import json
import re
import sys
from importlib.resources import files

import pytest

from dsh_trio._cli import main
from dsh_trio._plugin import _install
from dsh_trio._plugin._bundle import bundle_files
from dsh_trio.launch import prepare
from dsh_trio.sansio._heal import REASONS, REPAIRS
from dsh_trio.sansio._heal._review import NOTE_TEXTS

MANIFEST = {
    "name": "我的配置",
    "dependencies": {"other": "1.0.0"},
    "dsh": {"profile": {"bundles": ["@deepseek-ai/dsh-base", "other"], "mine": 1}},
}
RULES = b"# mine\r\n- id: missing-stop-heal\r\n  config: {rules: [{provider: gw}]}\r\n"


@pytest.fixture
def profile(tmp_path):
    folder = tmp_path / "home/profiles/web"
    (folder / "node_modules/other").mkdir(parents=True)
    (folder / "node_modules/other/index.js").write_text("theirs")
    (folder / "cordis.patch.yml").write_bytes(RULES)
    manifest = json.dumps(MANIFEST, indent=2, ensure_ascii=False) + "\n"
    (folder / "package.json").write_bytes(manifest.encode())
    return folder


def plugin(action, profile):
    return main(["plugin", action, "--home", str(profile.parent.parent)])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def bundles(profile):
    return json.loads((profile / "package.json").read_bytes())["dsh"]["profile"]["bundles"]


def test_add_and_remove_can_be_repeated_and_keep_all_else(profile, capsys):
    before = contents(profile)
    assert plugin("add", profile) == 0
    assert "Restart" in capsys.readouterr().out
    assert bundles(profile) == ["@deepseek-ai/dsh-base", "other", "dsh-trio-heal"]

    added = contents(profile)
    assert plugin("add", profile) == 0
    assert "up to date" in capsys.readouterr().out
    assert contents(profile) == added

    for said in "Removed", "is not in":
        assert plugin("remove", profile) == 0
        assert said in capsys.readouterr().out
        assert contents(profile) == before


def test_add_mends_an_outdated_copy(profile, capsys):
    plugin("add", profile)
    bundle = profile / "node_modules/dsh-trio-heal"
    (bundle / "heal.mjs").write_text("old")
    (bundle / "healer.json").unlink()
    (bundle / "retired.mjs").write_text("old")
    plugin("add", profile)
    assert not (bundle / "retired.mjs").exists()
    assert capsys.readouterr().out.count("Restart") == 2
    hook = files("dsh_trio") / "_js/bridge/heal.mjs"
    assert (bundle / "heal.mjs").read_bytes() == hook.read_bytes()
    assert json.loads((bundle / "healer.json").read_text())["command"][0] == sys.executable


def test_a_linked_manifest_keeps_its_link_and_mode(profile, tmp_path):
    target = (profile / "package.json").rename(tmp_path / "dotfile.json")
    target.chmod(0o600)
    (profile / "package.json").symlink_to(target)
    assert plugin("add", profile) == 0
    assert (profile / "package.json").is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert "dsh-trio-heal" in bundles(profile)


def test_a_manifest_with_a_bom_and_crlf_is_read(profile):
    manifest = profile / "package.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert plugin("add", profile) == 0
    assert "dsh-trio-heal" in bundles(profile)


@pytest.mark.parametrize("action", ["add", "remove"])
@pytest.mark.parametrize("text", ["{", "[]", '{"dsh": {"profile": {"bundles": "x"}}}'])
def test_a_bad_manifest_is_named_and_nothing_changes(profile, capsys, action, text):
    (profile / "package.json").write_text(text)
    before = contents(profile)
    assert plugin(action, profile) == 1
    assert str(profile / "package.json") in capsys.readouterr().err
    assert contents(profile) == before


def test_a_failed_write_leaves_the_profile_whole(profile, monkeypatch, capsys):
    plugin("add", profile)
    before = contents(profile)

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(_install.os, "fsync", disk_full)
    assert plugin("remove", profile) == 1
    assert "No space left" in capsys.readouterr().err
    assert contents(profile) == before


def test_the_runtimes_lock_is_respected(profile, monkeypatch, capsys):
    monkeypatch.setattr(_install, "_LOCK_WAIT_SECONDS", 0)
    lock = profile / "package.json.lock"
    lock.write_text("1\n")
    assert plugin("add", profile) == 1
    assert str(lock) in capsys.readouterr().err
    assert lock.read_text() == "1\n"
    assert "dsh-trio-heal" not in bundles(profile)


@pytest.mark.parametrize("name", ["", "..", "../web", "a/b"])
def test_a_profile_name_cannot_be_a_path(tmp_path, name):
    assert main(["plugin", "remove", "--profile", name, "--home", str(tmp_path)]) == 2


def test_the_home_defaults_to_dsh_home(profile, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(profile.parent.parent))
    assert main(["plugin", "add"]) == 0
    assert "dsh-trio-heal" in bundles(profile)


def test_both_languages_have_every_string_that_the_page_uses():
    page = files("dsh_trio") / "_js/heal-plugin/page"
    strings = json.loads((page / "strings.json").read_bytes())
    used = set(re.findall(r"\bt\('(\w+)'", bundle_files()["client.js"].decode()))
    assert used
    assert used <= strings["en"].keys()
    # The healer words these in English itself.
    english = strings["en"] | {f"note.{code}": text for code, text in NOTE_TEXTS.items()}
    english |= {f"reason.{code}": text for code, text in REASONS.items()}
    assert english.keys() == strings["zh"].keys()
    assert {f"repair.{repair}" for repair in REPAIRS} <= strings["en"].keys()
    for key, text in english.items():
        assert set(re.findall(r"{\w+}", text)) == set(re.findall(r"{\w+}", strings["zh"][key]))


def test_the_bundle_holds_every_file_that_it_imports():
    bundle = bundle_files()
    modules = b"".join(data for name, data in bundle.items() if name.endswith(".mjs")).decode()
    assert {"heal.mjs"} < set(re.findall(r"from '\./(.+)'", modules)) <= bundle.keys()


@pytest.mark.parametrize("name", ["sdk", "sdk-minimal"])
def test_the_plugin_goes_into_the_home_that_a_launch_uses(name, tmp_path, monkeypatch):
    monkeypatch.delenv("DSH_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with prepare(profile=name, runtime_bin=sys.executable) as launch:
        assert _install.Profile(name).home == launch.home
