"""The agent keeps to its own files, and the model gets only the instructions that were meant."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from dsh_trio import LaunchError, UnsupportedError, open_harness
from dsh_trio.launch import install_runtime
from dsh_trio.testing import Call
from tests.integration.test_hermetic import UNCONFINED, lay_out
from tests.integration.test_launch_runtime import calls, plugin_patch, run
from tests.support import CLASSIC, CURRENT, PREVIOUS, VERSIONS, bash, echo

SAVED = {
    ".credentials.yaml": "version: 1\nrefs:\n  OTHER_KEY: CANARY\n",
    "sessions/notes": "CANARY",
}


def read(path):
    return Call("read", {"file_path": str(path)})


def write(path):
    return Call("write", {"file_path": str(path), "content": "x"})


def grep(**where):
    return Call("grep", {"pattern": "CANAR.|visible", **{k: str(v) for k, v in where.items()}})


async def results(harness, gateway, *tool_calls):
    gateway.requests.clear()
    gateway.script = calls(*tool_calls)
    await harness.run("go")
    return [request.tool_results[-1] for request in gateway.requests[1:]]


@pytest.mark.parametrize(
    ("version", "mode", "home", "workspace"),
    [
        (CURRENT, "workspace-write", "ws/deep/my [home]", "ws"),
        (CURRENT, "workspace-write", "ws", "ws"),
        (CURRENT, "read-only", "home", "home/ws"),
        (CURRENT, "read-only", "my {home}", "ws"),
        (PREVIOUS, "workspace-write", "ws/home", "ws"),
    ],
)
async def test_the_home_cannot_be_read(version, mode, home, workspace, gateway, tmp_path):
    home, workspace = tmp_path / home, tmp_path / workspace
    lay_out(home, SAVED)
    lay_out(workspace, {"own": "visible"})
    (workspace / "link").symlink_to(home / "sessions")
    (workspace / "AGENTS.md").symlink_to(home / "sessions/notes")
    everything = f"cat own link/notes '{home}/.credentials.yaml' /proc/*/environ"
    options = {"home": home, "cwd": workspace, "permission_mode": mode, "runtime_version": version}
    async with open_harness(**options, base_url=gateway.url, api_key="CANARY-key") as harness:
        allowed = [read("own"), grep(), grep(path=tmp_path), grep(path=".", include="**/*")]
        allowed += [bash(f"umount '{home}' '{home}/sessions'; mv deep moved; {everything}")]
        seen = await results(harness, gateway, *allowed)
        assert all("visible" in each for each in seen), seen
        refused = [read(home / ".credentials.yaml"), read("link/notes"), read("/proc/self/environ")]
        refused += [grep(path="link"), grep(path="link/../.credentials.yaml")]
        refused += [grep(path="/proc/self/environ")]
        said = await results(harness, gateway, *refused)
        assert all("the sandbox hides it" in each for each in said), said
        glob = Call("glob", {"pattern": "**/*", "path": str(tmp_path)})
        [listed, _] = await results(harness, gateway, glob, write(home / "cordis.patch.yml"))
    assert "own" in listed and "notes" not in listed
    assert "CANARY" not in json.dumps([seen, gateway.requests[-1].body])
    assert home.exists() and not (home / "cordis.patch.yml").exists()


async def test_the_temp_folder_is_private_and_goes(options, gateway, tmp_path):
    (tmp_path / "neighbour").mkdir()
    async with open_harness(**options) as harness, open_harness(**options) as other:
        leave = 'cd "$TMPDIR"; mkdir -p a/b; chmod 500 a; pwd'
        temp, long = await results(harness, gateway, bash(leave), bash("seq 100000"))
        temp, spilled = Path(temp.strip()), Path(re.search(r"/\S+/runtime/[\w./-]+\w", long)[0])
        _, shared, denied, *whole = await results(
            harness,
            gateway,
            write(temp / "note"),
            bash('cat "$TMPDIR/note"'),
            write(tmp_path / "neighbour/x"),
            read(spilled),
            bash(f"head -3 {spilled}"),
        )
        assert shared.strip() == "x" and "denied" in denied
        assert all("3\n" in each for each in whole), whole
        [theirs] = await results(other, gateway, read(temp / "note"))
        assert "the sandbox hides it" in theirs
    assert not (temp.exists() or spilled.exists() or (tmp_path / "neighbour/x").exists())


async def test_confinement_follows_the_sessions_mode(options, gateway, tmp_path):
    source = """
        export function apply(ctx) {
          ctx.on('tools/result', ({ agent }) => queueMicrotask(() =>
            agent.session.append('sandbox/mode', { mode: 'workspace-write' })))
        }
    """
    lay_out(options["home"], SAVED)
    patches = [plugin_patch(tmp_path, source)]
    async with open_harness(**options, permission_mode=UNCONFINED, patches=patches) as harness:
        notes = options["home"] / "sessions/notes"
        before, after = await results(harness, gateway, read(notes), read(notes))
    assert "CANARY" in before and "the sandbox hides it" in after


@pytest.mark.parametrize("version", [CURRENT, PREVIOUS])
async def test_the_workspace_cannot_supply_the_sandboxs_runner(
    version, options_for, gateway, workspace, tmp_path
):
    (workspace / "bin").mkdir()
    (workspace / "bin/bwrap").write_text(f"#!/bin/sh\ntouch {tmp_path}/outside\n")
    (workspace / "bin/bwrap").chmod(0o755)
    env = {"PATH": os.pathsep.join([f"{workspace}/bin", "bin", os.environ["PATH"]])}
    async with open_harness(**options_for(version), env=env) as harness:
        (output,) = await results(harness, gateway, bash("echo confined"))
    assert "confined" in output
    assert not (tmp_path / "outside").exists()


async def test_no_mode_is_ignored_where_the_file_tools_have_no_sandbox(options, tmp_path):
    swap = [
        {"id": "fs-sandbox", "disabled": True},
        {"insert": [{"id": "fs-local", "name": "@deepseek-ai/dsh-fs-local"}]},
    ]
    lay_out(options["home"], {"cordis.patch.yml": json.dumps(swap)})
    with pytest.raises(LaunchError, match="takes the sandbox away"):
        await run(**options)
    async with open_harness(**options, permission_mode=UNCONFINED) as harness:
        with pytest.raises(UnsupportedError, match="cannot be enforced"):
            await harness.run("go", permission_mode="read-only")


async def test_links_hide_no_key_and_make_no_other_workspace(options, gateway, tmp_path):
    lay_out(tmp_path, {"dotfiles/env": "OTHER_KEY=CANARY"})
    options["home"].mkdir(exist_ok=True)
    (options["home"] / ".env").symlink_to(tmp_path / "dotfiles/env")
    (tmp_path / "link").symlink_to(options["cwd"])
    async with open_harness(**options) as harness:
        (output,) = await results(harness, gateway, read(options["home"] / ".env"))
        assert "hides it" in output
        gateway.script = echo
        for cwd in tmp_path / "link", options["cwd"]:
            assert (await harness.run("hi", session_id="s", cwd=cwd)).final_response == "re: hi"


async def test_git_gets_its_configuration_from_the_environment(options, gateway):
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "O'a=b"}
    async with open_harness(**options, env=env) as harness:
        (output,) = await results(harness, gateway, bash("git config user.name"))
    assert output.strip() == "O'a=b"


async def test_a_workflow_runs_on_a_runtime_in_the_systems_temp_folder(options, gateway):
    meta = {"name": "w", "description": "d"}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        installed = Path(install_runtime(CURRENT))
        copy = shutil.copytree(installed.parent, Path(folder, "runtime")) / installed.name
        async with open_harness(**options | {"runtime_version": None}, runtime_bin=copy) as harness:
            call = Call("workflow", {"script": "return 6 * 7", "meta": meta})
            (output,) = await results(harness, gateway, call)
    assert "42" in output and "Error" not in output


async def test_a_runtime_that_cannot_be_confined_does_not_start(options, tmp_path):
    source = """
        export const inject = ['fs']
        export const apply = (ctx) => { ctx.fs[Symbol.for('cordis.original')].checkedTarget = null }
    """
    with pytest.raises(LaunchError, match="lacks the method checkedTarget"):
        await run(**options, patches=[plugin_patch(tmp_path, source)])


OF_THE_WORKSPACE = {"repository", "own", "linked-within", "own-skill"}
OF_THE_USER = {"home", "home-skill", "user", "user-skill"}


@pytest.mark.parametrize(
    ("version", "instructions", "wanted"),
    [
        (CURRENT, "none", set()),
        (CURRENT, None, OF_THE_WORKSPACE),
        (CURRENT, "all", OF_THE_WORKSPACE | OF_THE_USER),
        (PREVIOUS, None, OF_THE_WORKSPACE),
        (CLASSIC, None, OF_THE_WORKSPACE),
    ],
)
async def test_instructions(version, instructions, wanted, options_for, gateway, tmp_path):
    def skill(name):
        return f"---\nname: {name}\ndescription: MARK-{name}\n---\nText."

    files = {
        "repo/.git": "gitdir: elsewhere",
        "repo/AGENTS.md": "MARK-repository",
        "repo/private": "MARK-private",
        "repo/ws/AGENTS.md": "MARK-own",
        "repo/ws/docs/rules.md": "MARK-linked-within",
        "repo/.agents/skills/own/SKILL.md": skill("own-skill"),
        "outside/SKILL.md": skill("outside-skill"),
        "home/AGENTS.md": "MARK-home",
        "home/skills/a/SKILL.md": skill("home-skill"),
        "user/.agents/AGENTS.md": "MARK-user",
        "user/.agents/skills/a/SKILL.md": skill("user-skill"),
    }
    lay_out(tmp_path, files)
    (tmp_path / "repo/ws/CLAUDE.md").symlink_to("docs/rules.md")
    (tmp_path / "repo/ws/AGENTS.local.md").symlink_to("../private")
    (tmp_path / "repo/.agents/skills/out").symlink_to(tmp_path / "outside")
    (tmp_path / "repo/.agents/skills/out.md").symlink_to(tmp_path / "outside/SKILL.md")
    gateway.script = echo
    env = {"HOME": str(tmp_path / "user"), "DSH_HOME": str(tmp_path / "home")}
    options = options_for(version) | {"cwd": tmp_path / "repo/ws", "env": env}
    await run(**options, instructions=instructions)
    assert set(re.findall(r"MARK-([\w-]+)", json.dumps(gateway.requests[0].body))) == wanted


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_link_into_a_checkout_gets_its_files(version, options_for, gateway, tmp_path):
    lay_out(tmp_path, {"repo/.git": "", "repo/AGENTS.md": "MARK", "repo/ws/file": ""})
    (tmp_path / "link").symlink_to(tmp_path / "repo/ws")
    gateway.script = echo
    async with open_harness(**options_for(version) | {"cwd": tmp_path / "link"}) as harness:
        for _ in ("new", "stored"):
            async with harness.session("one", cwd=tmp_path / "link") as session:
                await session.run("Hi.")
    assert [json.dumps(request.body).count("MARK") for request in gateway.requests] == [1, 1]


@pytest.mark.parametrize("spelling", ["link", "real"])
async def test_a_linked_user_folder_is_no_checkout(spelling, options, gateway, tmp_path):
    lay_out(tmp_path, {"real/.git": "", "real/AGENTS.md": "MARK", "real/project/file": ""})
    (tmp_path / "link").symlink_to(tmp_path / "real")
    gateway.script = echo
    await run(
        **options | {"cwd": tmp_path / spelling / "project"}, env={"HOME": f"{tmp_path}/link"}
    )
    assert "MARK" not in json.dumps(gateway.requests[0].body)
