"""Keeps spec/ in step with the code. Run it from the repository's root.

python -m tools.spec generate   # schema.json, state-machines.md, vectors/heal.json
python -m tools.spec record     # transcripts/, from the three real runtimes
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from dsh_trio import Event, SessionInfo
from dsh_trio.launch import prepare
from dsh_trio.sansio import CallStarted, Engine, Pending, Run, RunSpec, StartRuntime, StopRuntime
from dsh_trio.sansio._agent._admission import Stored
from dsh_trio.sansio._agent._bridge import Abort
from dsh_trio.sansio._agent._forest import Eviction
from dsh_trio.sansio._agent._link import Hello
from dsh_trio.sansio._agent._mandate import Call
from dsh_trio.sansio._agent._sessions import Directory
from dsh_trio.sansio._agent._tree import Ended, Receipt
from dsh_trio.sansio._events._build import EVENT_TYPES, METHODS
from dsh_trio.sansio._heal._service import _PARAMS as HEAL_PARAMS
from dsh_trio.sansio._wire import _state
from dsh_trio.testing import Call as ScriptedCall
from dsh_trio.testing import Gateway, HttpError, Reply, Script
from tests.core_wire import Launched
from tests.heal_cases import CASES, TRUSTS
from tests.support import CLASSIC, VERSIONS

SPEC = Path(__file__).parent.parent / "spec"
WORKSPACE = "/workspace"
TRANSCRIPTS = {
    f"{version}-{'bridge' if bridge else 'stock'}.jsonl": (version, bridge)
    for version in VERSIONS
    for bridge in (False, True)
}
_ELIDED = "(elided)"


def generated() -> dict[str, str]:
    """The text of each generated file, by its path inside spec/."""
    return {
        "schema.json": json.dumps(_schema(), indent=2) + "\n",
        "state-machines.md": _state_machines(),
        "vectors/heal.json": "[\n" + ",\n".join(map(_compact, _heal_vectors())) + "\n]\n",
    }


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _sort_unions(node: Any) -> None:
    """Their order differs between versions of msgspec."""
    if isinstance(node, dict):
        node.get("anyOf", []).sort(key=str)
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            _sort_unions(item)


def _schema() -> dict[str, Any]:
    groups: dict[str, dict[str, Any]] = {
        "eventData": {type: shape for type, (shape, _) in EVENT_TYPES.items()},
        "params": {method: shape for method, (shape, _) in METHODS.items()}
        | {"trio/call": Call, "trio/abort": Abort, **HEAL_PARAMS},
        "results": {
            "session/prompt": Receipt,
            "session/working-directory/get": Directory,
            "session/working-directory/set": Directory,
            "trio/hello": Hello,
            "trio/run/begin": Stored,
            "trio/run/end": Ended,
            "trio/session/evict": Eviction,
            "trio/session/list": list[SessionInfo],
        },
        "typedEvents": {
            kind.__name__: _without_frame(kind)
            for kind in Event.__subclasses__()
            if kind.__module__ == Event.__module__
        },
    }
    shapes = [shape for group in groups.values() for shape in group.values()]
    references, definitions = msgspec.json.schema_components(shapes)
    _sort_unions(definitions)
    unused = iter(references)
    properties = {
        name: {"type": "object", "properties": {key: next(unused) for key in group}}
        for name, group in groups.items()
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "What dsh_trio reads from the runtime, and the typed events it makes of that",
        "type": "object",
        "properties": properties,
        "$defs": dict(sorted(definitions.items())),
    }


def _without_frame(kind: type[Event]) -> type:
    fields = [(f.name, f.type) for f in msgspec.structs.fields(kind) if f.name != "frame"]
    return msgspec.defstruct(f"{kind.__name__}Event", fields, namespace={"__doc__": kind.__doc__})


_STATE_MACHINES = """\
# State machines

Generated from `src/dsh_trio/sansio/_wire/_state.py` by `python -m tools.spec generate`.
A row is a state, a column an input, and a cell the next state. A blank cell is not allowed.

## Connection

`REQUEST`, `NOTIFY` and `RESPOND` are frames that we send, and `SHUTDOWN` is the `shutdown` request.
`EOF` is the end of the runtime's output. `FAULT` is a lost frame whose owner cannot be told.
A request or notification that is not allowed raises `TransportClosedError`.

{}

## Run

A run is one sequence, in `src/dsh_trio/sansio/_agent/_run.py`. Its `phase` says how far it has got.

1. `QUEUED`: the session's earlier runs have yet to end.
2. `OPENING`: the runtime starts, the session is opened, and earlier work comes to rest.
3. `WORKING`: the prompt is sent. A reminder to hand in structured output is a second prompt.
4. `SAVING`, if the answer is known, or `STOPPING`, if the run failed or was cancelled.
5. `DONE`: the caller gets the result or the error. A run can come here from any phase.
"""


def _state_machines() -> str:
    def table(transitions: dict[Any, dict[Any, Any]], inputs: Any) -> str:
        rows = [["", *(f"`{step.name}`" for step in inputs)], ["---"] * (len(inputs) + 1)]
        for state, following in transitions.items():
            cells = (following[step].name if step in following else "" for step in inputs)
            rows.append([f"**{state.name}**", *cells])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    return _STATE_MACHINES.format(table(_state.CONNECTION_TRANSITIONS, _state.Input))


def _heal_vectors() -> Iterator[dict[str, Any]]:
    """The verdicts are those that the cases state. No Healer runs here."""
    for case in CASES:
        yield {
            "name": case.id,
            "dialect": case.dialect,
            "end": case.how,
            "healthy": case.healthy,
            "evidence": case.evidence,
            "healed_by": TRUSTS[TRUSTS.index(case.evidence) :] if case.evidence else [],
            "cuts": list(itertools.accumulate(map(len, case.chunks)))[:-1],
            "body": case.body.decode(),
        }


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def converse(
    version: str,
    bridge: bool,
    cwd: str,
    send: Callable[[bytes], object],
    receive: Callable[[], bytes],
) -> list[Run]:
    """The client's side of every transcript. `receive` gives the runtime's next line."""

    def wait(pending: Pending[Any]) -> None:
        while True:
            for event in engine.events_received():
                match event:
                    case StartRuntime():
                        engine.connect(Launched(bridge, **route))
                    case CallStarted(job):
                        job.finish(job.bind()())
                    case StopRuntime():
                        engine.receive_eof()
            send(engine.data_to_send())
            if pending.done:
                return
            if not (line := receive()):
                raise EOFError(f"runtime {version} stopped talking")
            engine.receive_data(line)

    engine = Engine(tools=[add] if bridge else [])
    route = {"cwd": cwd, "provider": "deepseek-official", "model": "deepseek-v4-flash"}
    runs = []
    for prompt in ("What is 2 + 3?", "And now?"):
        runs.append(engine.run(RunSpec("demo", prompt, watch="root-deltas")))
        wait(runs[-1])
    wait(engine.close())
    return runs


def _record(version: str, bridge: bool) -> str:
    script: Script = [
        Reply(reasoning="I will add.", calls=[ScriptedCall("add", {"a": 2, "b": 3})]),
        Reply(["It is ", "5."]),
        HttpError(401, "Bad key"),
    ]
    lines: list[str] = []

    def log(sender: str, data: bytes) -> bytes:
        for line in data.splitlines():
            lines.append(_compact({"from": sender, "frame": _elide(json.loads(line))}) + "\n")
        return data

    with Gateway(script) as gateway, tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder).resolve() / "workspace"
        workspace.mkdir()
        options: dict[str, Any] = {**gateway.options(), "cwd": workspace, "bridge": bridge}
        options["session_root" if version == CLASSIC else "home"] = Path(folder) / "home"
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            prepare(runtime_version=version, **options) as launch,
            subprocess.Popen(launch.argv, env=launch.env, cwd=launch.cwd, **pipes) as process,
        ):
            stdin, stdout = process.stdin, process.stdout
            assert stdin and stdout

            def send(data: bytes) -> None:
                stdin.write(log("client", data))
                stdin.flush()

            converse(
                version, bridge, str(workspace), send, lambda: log("runtime", stdout.readline())
            )
    return "".join(lines).replace(str(workspace), WORKSPACE)


def _elide(value: Any) -> Any:
    """Leave out the runtime's own prose: system prompt, context snapshots and tool descriptions."""
    match value:
        case {"type": "system/message" | "request/header", "data": _}:
            return value | {"data": _ELIDED}
        case {"source": {"kind": "runtime-context" | "plugin" as kind}, "content": _}:
            return value | {
                "source": {"kind": kind},
                "content": [{"type": "text", "text": _ELIDED}],
            }
        case dict():
            return {key: _elide(item) for key, item in value.items()}
        case list():
            return [_elide(item) for item in value]
    return value


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["generate", "record"])
    if parser.parse_args().command == "generate":
        files = generated()
    else:
        files = {f"transcripts/{name}": _record(*how) for name, how in TRANSCRIPTS.items()}
    for name, text in files.items():
        (SPEC / name).write_text(text, encoding="utf-8")
        print(f"spec/{name}")


if __name__ == "__main__":
    main()
