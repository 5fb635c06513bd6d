"""The tool calls of one step of the fake: gate, approval, Python tools and subagents."""

import json
import uuid
from typing import Protocol

from ._fake_model import Json, Scripted, not_modelled, text_block
from ._fake_work import Aborted, Wait, Work

BUILT_IN = frozenset(
    "bash create_goal edit exit_plan_mode get_goal glob grep interrupt_agent job_kill job_list "  # noqa: SIM905
    "job_output list_agents read read_image send_message skill subagent subagent_fork todo_write "
    "update_goal web_fetch web_search workflow working_directory write".split()
)
# The runtime offers these only where they can work, which here takes a stand-in.
NEED_A_STAND_IN = {"exit_plan_mode", "read_image", "skill", "web_search"}
_MAX_PARALLEL = 10


class Caller(Protocol):
    """What tool calls need of the agent that makes them."""

    fake: Scripted
    run: Json

    @property
    def unanswered_calls(self) -> list[str]: ...
    @property
    def mode(self) -> str: ...
    @property
    def parent(self) -> object: ...
    @property
    def tools(self) -> list[Json]: ...
    @property
    def builtin_tools(self) -> frozenset[str]: ...
    def emit(self, type: str, data: Json) -> None: ...
    def spawn(self, prompt: str) -> str: ...
    def call(self, kind: str, call: Json, answer: Json, **extra: str) -> None: ...
    def abort_calls(self) -> None: ...


def tool_result(call_id: str, outcome: Json) -> Json:
    ok, content = outcome["ok"], [text_block(_as_text(outcome))]
    source = {"kind": "tool", "callId": call_id}
    return {"message": {"role": "tool", "source": source, "content": content, "isError": not ok}}


def run_calls(agent: Caller, calls: list[Json]) -> Work[bool]:
    """Run the calls, report them in the model's order, and tell whether one ends the turn."""
    agent.unanswered_calls[:] = [call["id"] for call in calls]
    shared = {t["name"] for t in agent.tools if not t.get("rootOnly")}
    shared.add("subagent")
    waiting, concluded = list(calls), False
    # The outcome of each started call, empty until it is known.
    started: list[Json] = []

    def announce() -> Json:
        call = waiting.pop(0)
        data = {"callId": call["id"], "name": call["name"], "arguments": call["arguments"]}
        agent.emit("tool/call", data)
        started.append({})
        return call

    def report() -> bool:
        outcome = started.pop(0) or {"ok": False, "text": "the call was cancelled"}
        call_id = agent.unanswered_calls.pop(0)
        agent.emit("tool/result", tool_result(call_id, outcome))
        return bool(outcome.get("concludes"))

    def drain(down_to: int) -> Work[None]:
        nonlocal concluded
        while len(started) > down_to:
            yield Wait(lambda: started[0])
            outcome, started[0] = started[0], {}  # If it is cancelled now, nothing gets through.
            started[0] = yield from _reviewed(agent, calls[-len(waiting) - len(started)], outcome)
            concluded |= report()

    try:
        while waiting:
            is_shared = waiting[0]["name"] in shared
            yield from drain(_MAX_PARALLEL - 1 if is_shared else 0)
            call = announce()
            yield from _start(agent, call, started[-1])
            if not is_shared:
                yield from drain(0)
        yield from drain(0)
    except Aborted, NotImplementedError:
        agent.abort_calls()
        while started or waiting:
            if not started:
                announce()
            report()
        raise
    return concluded


def _start(agent: Caller, call: Json, outcome: Json) -> Work[None]:
    name, arguments = call["name"], json.loads(call["arguments"])
    if "before_tool" in agent.run["hooks"]:
        verdict = yield from ask(agent, "before_tool", call)
        if not verdict["ok"]:
            outcome.update(ok=False, text=verdict["text"])
            return
    if any(tool["name"] == name for tool in agent.tools):
        agent.call("tool", call, outcome)
    elif name not in agent.builtin_tools:
        outcome.update(ok=False, text=f'unknown tool "{name}"')
    elif name in agent.fake.builtins:
        is_confined = agent.mode == "read-only" and "sandbox_permissions" not in arguments
        if is_confined and name in ("write", "edit"):
            outcome.update(ok=False, text="the sandbox is read-only")
        elif (yield from _is_approved(agent, call, arguments)):
            outcome.update(agent.fake._stand_in(name, arguments))
        else:
            outcome.update(ok=False, text="the escalation was rejected")
    elif name == "subagent":
        if agent.parent:
            raise not_modelled("a subagent's own subagents")
        if {key: type(value) for key, value in arguments.items()} != {
            "description": str,
            "prompt": str,
        }:
            raise not_modelled("subagent arguments other than the texts description and prompt")
        outcome.update(ok=True, text=f"started subagent {agent.spawn(arguments['prompt'])}")
    else:
        raise not_modelled(f"the built-in tool {name!r} unless builtins= has a stand-in for it")


def _reviewed(agent: Caller, call: Json, outcome: Json) -> Work[Json]:
    if outcome.get("content"):
        raise not_modelled("images from tools")
    if "after_tool" not in agent.run["hooks"]:
        return outcome
    answer = yield from ask(agent, "after_tool", call, result=_as_text(outcome))
    if not answer["ok"]:
        return {"ok": False, "text": "the result was withheld"}
    return outcome | {"shown": answer["text"]}


def _as_text(outcome: Json) -> str:
    prefix = "" if outcome["ok"] else "Error: "
    return str(outcome.get("shown", prefix + outcome["text"]))


def _is_approved(agent: Caller, call: Json, arguments: Json) -> Work[bool]:
    if (mode := arguments.get("sandbox_permissions")) is None:
        return True
    if mode != "danger-full-access" or not arguments.get("justification"):
        raise not_modelled("an escalation other than to danger-full-access, with a justification")
    if agent.mode == mode:
        return True
    reason = f"escalate sandbox to {mode}: {arguments['justification']}"
    question = {"id": str(uuid.uuid4()), "toolName": call["name"], "callId": call["id"]}
    agent.emit("approval/asked", question | {"reason": reason})
    outcome = "rejected" if agent.parent else "unavailable"
    if "approve" in agent.run["hooks"] and not agent.parent:
        verdict = yield from ask(agent, "approve", call, reason=reason)
        outcome = "allowed-once" if verdict["ok"] else "rejected"
    agent.emit("approval/decided", {"id": question["id"], "outcome": outcome})
    return outcome == "allowed-once"


def ask(agent: Caller, kind: str, call: Json, **extra: str) -> Work[Json]:
    answer: Json = {}
    agent.call(kind, call, answer, **extra)
    yield Wait(lambda: answer)
    return answer
