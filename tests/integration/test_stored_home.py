"""A home that release 0.1.0 wrote opens whole. Its sessions are read-only, and work in /usr."""

import tarfile
from pathlib import Path

import dsh_trio
from dsh_trio import open_harness
from tests.support import echo

STORED = Path(__file__).parents[1] / "data" / "home-0.1.0.tar.gz"


async def test_the_sessions_of_0_1_0_open_and_go_on(gateway, options):
    with tarfile.open(STORED) as archive:
        archive.extractall(options["home"], filter="tar")
    gateway.script = echo
    options |= {"providers": {"local": gateway.provider("openai-completions")}}
    async with open_harness(**options) as harness:
        stored = await harness.sessions(subagents=True)
        assert sorted(info.parent_id or info.id for info in stored) == [
            "native",
            "native",
            "third party",
        ]
        native = harness.session("native", provider="deepseek-official", model="deepseek-flash")
        results = [e for e in await native.history() if isinstance(e, dsh_trio.ToolResult)]
        assert (results[0].name, results[0].text) == ("add", "5")
        for session in native, await native.fork(), await harness.resume("third party"):
            assert (await session.run("Go on.")).final_response == "re: Go on."
            assert "Stored answer." in gateway.requests[-1].assistant_texts
        assert "'type': 'image'" in str(gateway.requests[0].body)
        await native.delete()
        assert len(await harness.sessions(subagents=True)) == 2
