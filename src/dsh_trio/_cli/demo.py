"""``dsh-trio demo``: the real runtime and its file tools, with a scripted model."""

from __future__ import annotations

import argparse
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from dsh_trio import open_harness
from dsh_trio._cli._exit import FAILED, OK
from dsh_trio._cli._options import hide_sandbox_warning
from dsh_trio._cli._screen import say
from dsh_trio.testing import Answer, Call, Gateway, ModelRequest, Reply

if TYPE_CHECKING:
    from dsh_trio import RunResult

_ORDERS = {"kettle": 35, "teapot": 24, "cups": 18}
_PROMPT = "Add up the prices in orders.csv and save the sum in total.txt."
_INTRODUCTION = """\
The model in this demo is scripted: it needs no key, and no model is called.
The runtime, its file tools and the stream repair are real. They work in a temporary folder.
The script ends its last reply without a terminator, as some gateways do, to show a repair.
"""
_SECONDS_PER_WORD = 0.015


def main(args: argparse.Namespace) -> int:
    say(_INTRODUCTION)
    hide_sandbox_warning()
    with tempfile.TemporaryDirectory(prefix="dsh-trio-demo-") as folder, Gateway(_model) as gateway:
        workspace = Path(folder, "workspace")
        workspace.mkdir()
        rows = "".join(f"{item},{price}\n" for item, price in _ORDERS.items())
        (workspace / "orders.csv").write_text(f"item,price\n{rows}")
        result = trio.run(_run, gateway, workspace, args.runtime_bin)
        total, saved = str(sum(_ORDERS.values())), workspace / "total.txt"
        checks = {
            f"total.txt holds {total}": saved.is_file() and saved.read_text().strip() == total,
            "the answer gives that sum": total in result.final_response,
            "the last reply was healed": len(result.heals) == 1,
            "no model request was repeated": len(gateway.requests) == 3,
        }
    say("")
    for claim, holds in checks.items():
        say(f"ok      {claim}" if holds else f"FAILED  {claim}", "good" if holds else "bad")
    if not all(checks.values()):
        say("\nThe demo failed. `dsh-trio doctor` checks the set-up.")
        return FAILED
    say('\nFor a real model, set DEEPSEEK_API_KEY and try: dsh-trio run "Describe this folder."')
    return OK


async def _run(gateway: Gateway, workspace: Path, runtime_bin: str | None) -> RunResult[object]:
    async with open_harness(
        **gateway.options(),
        cwd=workspace,
        home=workspace.with_name("home"),
        runtime_bin=runtime_bin,
        permission_mode="workspace-write",
        env={"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
    ) as harness:
        from dsh_trio import HealRule
        from dsh_trio._cli._view import LiveView

        harness.set_heal_rules([HealRule("deepseek-official")])
        session = harness.session()
        view = LiveView(session.id)
        say(f"> {_PROMPT}", "bold")
        async with session.stream(_PROMPT) as run:
            async for event in run:
                view.show(event)
            return await run.wait()


def _model(request: ModelRequest) -> Answer:
    """Its sum comes from what the runtime's `read` returned, so a broken tool fails the demo."""
    match request.assistant_texts:
        case []:
            return _reply(
                "I will read the orders first.", Call("read", {"file_path": "orders.csv"})
            )
        case [_]:
            prices = re.findall(r",(\d+)$", request.tool_results[0], re.MULTILINE)
            total = sum(map(int, prices))
            write = Call("write", {"file_path": "total.txt", "content": f"{total}\n"})
            return _reply(f"{' + '.join(prices)} = {total}", write)
        case texts:
            total_said = texts[-1].rpartition(" ")[2]
            return _reply(f"The orders come to {total_said}. I saved that in total.txt.")


def _reply(text: str, *calls: Call) -> Reply:
    words = re.findall(r"\s*\S+", text)
    return Reply(
        words,
        calls=calls,
        interval=_SECONDS_PER_WORD,
        ending="complete" if calls else "stop-reason",
    )
