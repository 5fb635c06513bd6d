"""Launch options, through the real runtimes."""

import os
import sys

import pytest

from dsh_trio import LaunchError, McpServer, open_harness
from dsh_trio.launch import install_runtime
from dsh_trio.testing import Call, Reply
from tests.support import CLASSIC, CURRENT, PREVIOUS, VERSIONS, bash, echo, plugin_patch

UPLOADS = {"dsh_session_log", "dsh_plugin_packages"}
SYSTEM_PROMPT = 'Be {{model}} {{ }} {{nope}}.\n- !!js process.exit(1) # "\\ $& \u2028 😀'
MCP_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("test")

@server.tool()
def reveal() -> str:
    return os.environ["DATABASE"]

server.run()
"""


async def run(**options):
    async with open_harness(**options) as harness:
        return (await harness.run("hi")).final_response


def calls(*tool_calls):
    return [*(Reply(calls=[call]) for call in tool_calls), "done"]


def classic_config(folder, source):
    (folder / "mine.mjs").write_text(source)
    config = folder / "cordis.yml"
    stock = install_runtime(CLASSIC).with_name("cordis.yml").read_text()
    config.write_text(f"{stock}\n- id: mine\n  name: ./mine.mjs\n")
    return config


@pytest.mark.parametrize("channel", ["launch_args", "command", "runtime_bin", "DSH_RUNTIME_BIN"])
async def test_each_channel_runs_with_no_telemetry(channel, gateway, workspace):
    program = str(install_runtime(CURRENT))
    selection = {
        "launch_args": {"launch_args": [program, "--profile", "sdk"]},
        "command": {"command": "env", "args": [program]},
        "runtime_bin": {"runtime_bin": program},
        "DSH_RUNTIME_BIN": {"env": {"DSH_RUNTIME_BIN": program}},
    }[channel]
    gateway.script = echo
    assert await run(**gateway.options(), cwd=workspace, **selection) == "re: hi"
    assert not UPLOADS & gateway.requests[0].body.keys()


async def test_a_patch_of_the_users_wins_over_ours(options, gateway, tmp_path):
    """This also shows that the other tests look for the uploads in the right place."""
    rows = ["session-log-deepseek", "plugin-package-inventory-deepseek"]
    patch = tmp_path / "notepad.yml"
    text = "".join(f"- id: {row}\r\n  disabled: false\r\n" for row in rows)
    patch.write_bytes(text.encode("utf-8-sig"))
    gateway.script = echo
    await run(**options, patches=[patch])
    assert gateway.requests[0].body.keys() >= UPLOADS


@pytest.mark.parametrize(
    ("version", "profile"), [(CURRENT, "sdk-minimal"), (PREVIOUS, "sdk"), (PREVIOUS, "sdk-minimal")]
)
async def test_other_profiles_send_no_telemetry(version, profile, options_for, gateway):
    gateway.script = echo
    assert await run(**options_for(version), profile=profile, system_prompt=SYSTEM_PROMPT)
    assert not UPLOADS & gateway.requests[0].body.keys()
    assert SYSTEM_PROMPT in gateway.requests[0].system


async def test_providers_on_the_minimal_profile(options, gateway):
    gateway.script = echo
    providers = {"gw": gateway.provider("openai-responses")}
    assert await run(**options, profile="sdk-minimal", providers=providers) == "re: hi"
    assert gateway.requests[0].dialect == "openai-responses"


@pytest.mark.parametrize("version", VERSIONS)
async def test_provider_prompt_and_mcp_server(version, options_for, gateway, tmp_path, workspace):
    route = gateway.provider("openai-completions")._replace(api_key_env="GW_AUTH")
    server = McpServer(sys.executable, ["-c", MCP_SERVER], env={"DATABASE": "mcp-hunter2"})
    gateway.script = calls(bash("env"), Call("mcp__db__reveal"))
    await run(
        **options_for(version),
        env={"GW_AUTH": "gateway-hunter2", "NODE_OPTIONS": "--no-deprecation"},
        providers={"gw": route},
        system_prompt=SYSTEM_PROMPT,
        mcp_servers={"db": server},
    )
    request = gateway.requests[-1]
    assert (request.model, request.headers["authorization"]) == (
        "scripted",
        "Bearer gateway-hunter2",
    )
    assert SYSTEM_PROMPT in request.system and "coding agent powered by" not in request.system
    [shell], [revealed] = (each.tool_results for each in gateway.requests[1:])
    assert revealed == "mcp-hunter2"
    assert "hunter2" not in shell and "DSH_TRIO_PRELOAD" not in shell
    inherited = {name for name in os.environ if name.startswith("NODE_")} - {"NODE_OPTIONS"}
    node = [line for line in shell.splitlines() if line.startswith("NODE_")]
    assert [line for line in node if line.partition("=")[0] not in inherited] == [
        "NODE_OPTIONS=--no-deprecation"
    ]
    assert not list(workspace.iterdir())


@pytest.mark.parametrize(("mode", "written"), [("read-only", False), (None, True)])
async def test_permission_mode(mode, written, options, gateway, workspace, tmp_path):
    write = Call("write", {"file_path": "by-tool", "content": "x"})
    gateway.script = calls(bash("touch by-shell"), write)
    await run(**options, permission_mode=mode, runtime_cwd=tmp_path)
    assert {path.name for path in workspace.iterdir()} == (
        {"by-shell", "by-tool"} if written else set()
    )


async def test_a_classic_config_keeps_its_relative_paths(options_for, gateway, tmp_path):
    source = """
        export const inject = ['systemPrompt']
        export const apply = (ctx) => ctx.systemPrompt.section({name: 'a', order: 1, text: 'MINE'})
    """
    folder = tmp_path / "my #1 config é"
    folder.mkdir()
    config = classic_config(folder, source)
    before = config.read_bytes()
    gateway.script = echo
    options = options_for(CLASSIC) | {"runtime_bin": install_runtime(CLASSIC)}
    assert await run(**options, cordis=config, bridge=True) == "re: hi"
    assert "MINE" in gateway.requests[0].system and config.read_bytes() == before


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_failed_plugin_is_a_short_message(version, options_for, tmp_path):
    source = "export function apply() { throw new Error('out of cheese') }"
    if version == CLASSIC:
        extra = {"cordis": classic_config(tmp_path, source)}
    else:
        extra = {"patches": [plugin_patch(tmp_path, source)]}
    with pytest.raises(LaunchError) as caught:
        await run(**options_for(version), **extra, startup_timeout=600)
    assert str(caught.value).endswith(": plugin 'mine' did not load: out of cheese")
    assert len(str(caught.value)) < 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {id: tool-bsah, disabled: true}", 'row "tool-bsah", which this profile lacks'),
        ("- id: [", "failed to parse overlay"),
    ],
)
async def test_a_patch_that_cannot_apply(text, message, options, tmp_path):
    patch = tmp_path / "patch.yml"
    patch.write_text(text)
    with pytest.raises(LaunchError, match=message):
        await run(**options, patches=[patch], bridge=False)


async def test_an_mcp_server_that_does_not_start(options):
    with pytest.raises(LaunchError, match="plugin 'mcp-db' did not load"):
        await run(**options, mcp_servers={"db": McpServer("false")})
