"""What is stored and what is not: redacted results, forks, titles, and deleted sessions."""

import os
import re
import struct
import sys
import zlib
from compression import zstd
from pathlib import Path

import pytest
import trio

import dsh_trio
from dsh_trio import open_harness
from dsh_trio.testing import Call, Reply
from tests.support import CLASSIC, CURRENT, PREVIOUS, VERSIONS, bash, echo, held, subagent

FLOOD = "yes 0123456789 | head -c 1000000"
# The `mcp` package would take a second to import.
FAILING_MCP_SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    refusal = f"no access with {os.environ['LOGIN']}"
    params = request.get("params") or {}
    result = {
        "protocolVersion": params.get("protocolVersion"),
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "db", "version": "1"},
        "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("fail", "crash")],
        "content": [{"type": "text", "text": refusal}],
        "isError": True,
    }
    reply = {"result": result}
    if params.get("name") == "crash" or not request["method"].startswith(("init", "tools/")):
        reply = {"error": {"code": -32601, "message": refusal}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def png(shade):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes([0, shade, shade, shade])))
    return dsh_trio.image(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))


def files_with(text, *folders):
    """The files that hold `text`, once decompressed."""

    def content(file):
        data = file.read_bytes()
        return zstd.decompress(data) if file.suffix == ".zstd" else data

    files = [file for folder in folders for file in folder.rglob("*")]
    return [file for file in files if file.is_file() and text.encode() in content(file)]


def temp_folder(harness):
    environment = Path(f"/proc/{harness.pid}/environ").read_bytes()
    return Path(os.fsdecode(re.search(rb"(?:^|\0)TMPDIR=([^\0]+)", environment)[1]))


@pytest.mark.parametrize("version", VERSIONS)
async def test_what_after_tool_removes_is_nowhere(
    gateway, options_for, workspace, tmp_path, version
):
    (workspace / "file").write_text("a CANARY\n" * 400)
    flood = f"cat file; {FLOOD}; cat file"
    calls = [Call("leak"), bash(f"{flood} >&2; exit 3"), bash(flood, run_in_background=True)]
    expected = {("leak", 1), ("bash", 800), ("bash", 0), ("job_output", 800)}
    if version != CLASSIC:
        calls[:0] = Call("read", {"file_path": "file"}), Call("grep", {"pattern": "a C"})
        expected |= {("read", 400), ("grep", 400)}
    seen = set()

    def script(request):
        if calls:
            return calls.pop(0)
        job = re.search(r"job (bash-\w+)", "".join(request.tool_results))
        return Call("job_output", {"job_id": job[1], "wait": True}) if job else "Done."

    def leak() -> str:
        """Leak it."""
        return "CANARY"

    def redact(name, arguments, result):
        seen.add((name, result.count("CANARY")))
        return result.replace("CANARY", "[removed]")

    def fail(name, arguments, result):
        raise KeyError(name)

    gateway.script = script
    async with open_harness(**options_for(version), tools=[leak]) as harness:
        session = harness.session()
        await session.run("Go.", after_tool=redact)
        calls.append(bash("cat file"))
        with pytest.raises(KeyError):
            await session.run("Again.", after_tool=fail)
        assert "CANARY" not in str([event.raw for event in await session.history()])
        home, temp = tmp_path / "home", temp_folder(harness)
        assert files_with("[removed]", home)
        assert files_with("[removed]", temp) or version == CLASSIC
        assert not files_with("CANARY", home, temp)
    assert seen == expected
    assert not any("CANARY" in str(request.body) for request in gateway.requests)


@pytest.mark.parametrize("version", [CURRENT, PREVIOUS])
async def test_delete_removes_all_that_no_other_session_uses(
    gateway, options_for, tmp_path, version
):
    def script(request):
        if request.tool_results:
            return "Done."
        actions = {"Flood.": bash(f"echo SPI''LLED; {FLOOD}"), "Delegate.": subagent("CHILD")}
        return actions.get(request.prompt, "Done.")

    def images():
        return list(tmp_path.glob("home/attachments/*/objects/*/*"))

    gateway.script = script
    providers = {"own": gateway.provider("anthropic-messages", [dsh_trio.Model("m", images=True)])}
    options = options_for(version) | {"providers": providers, "provider": "own"}
    # A patch keeps the runtime's own cache of titles and first prompts switched on.
    (tmp_path / "patch.json").write_text("[]")
    async with open_harness(**options, patches=[tmp_path / "patch.json"]) as harness:
        home, temp = tmp_path / "home", temp_folder(harness)
        session = harness.session("one/two")
        await session.run(["CANARY", png(1)])
        await session.run("Flood.")
        fork = await session.fork()
        await session.run([png(2), "Delegate."])
        assert len(images()) == 2
        assert files_with("CHILD", home, temp)

        await session.delete()
        assert [each.id for each in await harness.sessions(subagents=True)] == [fork.id]
        assert len(images()) == 1
        assert files_with("SPILLED", temp)
        assert not files_with("CHILD", home, temp)
        assert (await fork.run("Go on.")).final_response == "Done."

        await fork.delete()
        assert not images()
        assert not files_with("SPILLED", temp)
        with pytest.raises(dsh_trio.SessionNotFoundError):
            await harness.session("never").delete()
    assert not files_with("CANARY", home, temp)


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_fork_before_any_message_goes_on_in_a_new_process(gateway, options_for, version):
    # Only the current runtime sends images to its own provider without an upload.
    pictures = [png(1)] if version == CURRENT else []

    def look():
        """Look at it."""
        return ["A picture.", *pictures]

    def script(request):
        if request.prompt == "Look." and not request.tool_results:
            return Call("look")
        return "Summary." if len(request.prompt) > 300 else "Long answer. " * 200

    gateway.script = script
    options = options_for(version) | {"tools": [look], "system_prompt": "Persona."}
    providers = {"own": gateway.provider("openai-completions", [dsh_trio.Model("m", images=True)])}
    if pictures:
        options |= {"providers": providers, "provider": "own"}
    async with open_harness(**options) as harness:
        session = harness.session()
        await session.run("Look.")
        assert ("data:image/" in str(gateway.requests[-1].body)) == bool(pictures)
        await session.run(["Second.", *pictures])
        if version != CLASSIC:
            await session.compact()
            assert any(isinstance(each, dsh_trio.Compacted) for each in await session.history())
        await session.run("Look.")
        await session.run("Last.")
        last = gateway.requests[-1]
        messages = [
            each for each in await session.history() if isinstance(each, dsh_trio.UserMessage)
        ]
        forks = [(await session.fork(before=message.seq)).id for message in messages]
        with pytest.raises(ValueError, match="no user message"):
            await session.fork(before=0)
        with pytest.raises(ValueError, match="already exists"):
            await session.fork(id=forks[0])
        await session.delete()

    async with open_harness(**options) as harness:
        start = len(gateway.requests)
        for id in forks:
            await (await harness.resume(id)).run("Last.")
    requests = gateway.requests[start:]
    assert [request.user_texts.count("Last.") for request in requests] == [1] * len(forks)
    assert requests[0].user_texts == ["Last."]
    assert str(requests[-1].body) == str(last.body)


async def test_a_tools_image_is_an_error_for_a_model_that_takes_none(gateway, options):
    def look():
        """Look at it."""
        return png(1)

    gateway.script = [Call("look"), "Sorry."]
    async with open_harness(**options, tools=[look]) as harness:
        await harness.run("Look.", model="deepseek-v4-pro")
    assert "deepseek-v4-pro takes none" in gateway.requests[1].tool_results[0]


@pytest.mark.parametrize("version", [CURRENT, CLASSIC])
async def test_one_id_is_one_session_in_a_home(gateway, options_for, tmp_path, version):
    outcomes = []

    async def attempt(harness, id):
        try:
            outcomes.append((await harness.session(id).run("Hi.")).final_response)
        except dsh_trio.SessionBusyError:
            outcomes.append("busy")

    gateway.script = echo
    options = options_for(version)
    (tmp_path / "other").mkdir()
    async with (
        open_harness(**options) as one,
        open_harness(**options | {"cwd": tmp_path / "other"}) as other,
    ):
        await one.session("titled").run("First words.")
        with pytest.raises(dsh_trio.SessionBusyError):
            await other.session("titled").delete()
        for id in "damaged", "old":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(attempt, one, id)
                nursery.start_soon(attempt, other, id)
            assert sorted(outcomes[-2:]) == ["busy", "re: Hi."]

        await one.session("titled").set_title("A title")
        with pytest.raises(ValueError, match="at most 80 bytes"):
            await one.session("titled").set_title("é" * 41)
        next(tmp_path.glob("home/**/damaged/session*.zstd")).write_bytes(b"junk")
        # As a session that only the runtime itself has saved.
        next(tmp_path.glob("home/**/old/title.txt")).unlink()
        titles = {each.id: each.title for each in await other.sessions()}
    assert titles == {"titled": "A title", "old": "Hi."}


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_failed_call_loses_its_secrets(gateway, options_for, tmp_path, version):
    def fetch(text: str, fails: bool) -> str:
        if fails:
            raise dsh_trio.ToolError(text.replace("TOKEN", "the-hidden-token"))
        return text

    def before_tool(name, arguments):
        if arguments.get("text") == "refused":
            raise dsh_trio.ToolError("not with the-hidden-token")
        return True

    texts = [("bad TOKEN", True), ("refused", True), ("no /usr/local", True), ("local", False)]
    calls = [Call("fetch", {"text": text, "fails": fails}) for text, fails in texts]
    gateway.script = [Reply(calls=[*calls, Call("mcp__db__fail"), Call("mcp__db__crash")]), "Done."]
    server = dsh_trio.McpServer(
        sys.executable, ["-c", FAILING_MCP_SERVER], {"LOGIN": "the-hidden-token"}
    )
    options = options_for(version) | {"api_key": "local", "mcp_servers": {"db": server}}
    async with open_harness(**options, tools=[fetch], before_tool=before_tool) as harness:
        await harness.run("Fetch.")
    endings = ["bad [redacted]", "not with [redacted]", "no /usr/local", "local"]
    endings += ["no access with [redacted]"] * 2
    for result, ending in zip(gateway.requests[1].tool_results, endings, strict=True):
        assert result.endswith(ending)
    assert files_with("no access with", tmp_path / "home")
    assert not files_with("the-hidden-token", tmp_path / "home")


async def test_a_pool_deletes_a_subagent_that_another_runtime_has_open(gateway, options):
    gateway.script = lambda request: (
        subagent("CHILD") if request.prompt == "Delegate." and not request.tool_results else "Done."
    )
    async with dsh_trio.open_pool(2, **options) as pool:
        session = pool.session()
        await session.run("Delegate.")
        [child] = [each.id for each in await pool.sessions(subagents=True) if each.parent_id]
        await session.aclose()
        gateway.script = [held()]
        async with session.stream("Keep this runtime busy."):
            await pool.resume(child)
        await session.delete()
        assert await pool.sessions(subagents=True) == []


@pytest.mark.parametrize("version", [CURRENT, PREVIOUS])
async def test_a_long_or_torn_log_is_listed_and_keeps_its_image(gateway, options_for, version):
    options = options_for(version) | {"provider": "own"}
    models = [dsh_trio.Model("m", images=True)]
    options["providers"] = {"own": gateway.provider("anthropic-messages", models)}
    gateway.script = lambda _: "Seen."
    async with open_harness(**options) as harness:
        for id in ("deleted", "torn"):
            await harness.run([png(1), "Look."], session_id=id)
        await harness.run(os.urandom(100_000).hex(), session_id="long")
    (long,), (torn,) = (options["home"].glob(f"sessions/*/{id}/*.zstd") for id in ("long", "torn"))
    assert long.stat().st_size > 64 << 10
    torn.write_bytes(torn.read_bytes() + torn.read_bytes()[:40])
    async with open_harness(**options) as harness:
        await harness.session("deleted").delete()
        assert {info.id for info in await harness.sessions()} == {"long", "torn"}
        assert (await harness.run("Again.", session_id="torn")).final_response == "Seen."
