"""``dsh-trio doctor``. It calls no model and downloads nothing."""

import argparse
import json
import os
from collections.abc import Sequence

import trio

from dsh_trio import (
    Harness,
    HarnessError,
    HealRule,
    JsonRpcError,
    RuntimeResolveError,
    open_harness,
    read_heal_rules,
)
from dsh_trio._cli import _options
from dsh_trio._cli._exit import FAILED, OK
from dsh_trio._cli._losses import Losses, Route
from dsh_trio._cli._screen import counted, local_time, one_line, say
from dsh_trio.launch import LaunchOptions, prepare, resolve_runtime

_TRUST_NOTE = """\
A stored session does not show how much trust a rule needs. If replies are still lost with
a rule, the error of the failed run names the trust. To verify a repair, run a prompt on the
route, and then this command again."""


class _Report:
    def __init__(self) -> None:
        self.healthy = True

    def line(self, topic: str, text: str, *, ok: bool = True) -> None:
        self.healthy &= ok
        say(f"{'ok' if ok else 'PROBLEM':8}{topic:10}{text}", "plain" if ok else "bad")


def main(args: argparse.Namespace) -> int:
    rules = read_heal_rules(args.heal_rules) if args.heal_rules else ()
    options, report = _options.launch_options(args), _Report()
    _options.hide_sandbox_warning()  # It gets a line of its own.
    has_runtime = _check_runtime(report, options)
    _check_key(report, args)
    if has_runtime:
        try:
            _check_sandbox(report, options)
            trio.run(_check_running, report, options, args.limit, rules)
        except HarnessError as error:
            report.line("start-up", str(error), ok=False)
    return OK if report.healthy else FAILED


def _check_runtime(report: _Report, options: LaunchOptions) -> bool:
    try:
        runtime = resolve_runtime(download=False, **options)
    except RuntimeResolveError as error:
        report.line("runtime", f"{error} (see `dsh-trio runtime install`)", ok=False)
        return False
    report.line("runtime", f"{runtime.version or 'your own'}, from {runtime.source}")
    say(f"{'':18}{runtime.argv[0]}", "dim")
    return True


def _check_key(report: _Report, args: argparse.Namespace) -> None:
    variable = "the variable of --api-key-env" if args.api_key_env else _options.KEY_VARIABLE
    name = args.api_key_env or _options.KEY_VARIABLE
    if os.environ.get(name, "").strip():
        report.line("key", f"{variable} is set")
    elif _options.has_saved_key(args):
        report.line("key", "a key is saved in the home")
    else:
        try:
            is_found = bool(_options.key_in_dotenv(name))
            finding = f"{variable} is in ./.env" if is_found else f"{variable} is not set"
        except ValueError as error:
            is_found, finding = False, str(error)
        report.line("key", finding, ok=is_found)


def _check_sandbox(report: _Report, options: LaunchOptions) -> None:
    with prepare(**options) as launch:
        if launch.home:
            report.line("home", str(launch.home))
        mode = launch.env.get("DSH_PERMISSION_MODE") or "workspace-write"
        if not launch.sandboxed or mode == "danger-full-access":
            report.line("sandbox", "off: the agent's commands are not confined", ok=False)
        elif problem := launch.sandbox_problem():
            report.line("sandbox", problem, ok=False)
        else:
            report.line("sandbox", f"on, in mode {mode}")


async def _check_running(
    report: _Report, options: LaunchOptions, limit: int, rules: Sequence[HealRule]
) -> None:
    async with open_harness(**options) as harness:
        report.line("bridge", "loaded, and the runtime answers")  # Or the start would have failed.
        routes = (await _read_sessions(report, harness, limit)).routes()
    for (provider, model), route in routes.items():
        _report_route(report, provider, model, route, rules)
    if not routes:
        report.line("streams", "no reply was lost to a damaged stream")
    elif not all(route.looks_repaired for route in routes.values()):
        say(f"\n{_TRUST_NOTE}")


async def _read_sessions(report: _Report, harness: Harness, limit: int) -> Losses:
    losses, stored = Losses(), await harness.sessions(subagents=True)
    for info in stored[:limit]:
        try:
            losses.add(await harness.session(info.id).history())
        except JsonRpcError as error:
            report.line("sessions", f"cannot read {info.id}: {one_line(str(error), 200)}", ok=False)
    scope = f"; read the newest {limit:,} (see --limit)" if len(stored) > limit else ""
    report.line("sessions", f"{len(stored):,} stored{scope}")
    return losses


def _report_route(
    report: _Report, provider: str, model: str, route: Route, rules: Sequence[HealRule]
) -> None:
    lost = counted(len(route.losses), "reply", "replies")
    text = f"{one_line(f'{provider}/{model}')} lost {lost} to a damaged stream"
    text += f", last at {local_time(route.last_loss)}"
    if since := route.whole_since:
        text += f"; {since:,} arrived since, and none was lost"
        text += "" if route.looks_repaired else ", which may be luck"
    report.line("streams", text, ok=route.looks_repaired)
    if any(rule.matches(provider, model) for rule in rules):
        say(f"{'':18}A rule in your file covers this route.")
        return
    lead = "Unless it has a rule already," if route.looks_repaired else "To repair it,"
    say(f"{'':18}{lead} pass --heal, or put this in a --heal-rules file:\n")
    say(f"rules:\n  - provider: {json.dumps(provider)}\n    models: [{json.dumps(model)}]")
