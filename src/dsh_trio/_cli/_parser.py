"""Every command's arguments. ``--help`` loads only this module, so it imports only argparse."""

import argparse
from collections.abc import Sequence

from dsh_trio import __version__

# Written out, as their own modules are too slow to import here. A test keeps them in step.
APIS = ("anthropic-messages", "openai-completions", "openai-responses")
PERMISSION_MODES = ("read-only", "workspace-write", "danger-full-access")
INSTRUCTIONS = ("none", "workspace", "all")
TRUST_LEVELS = ("stop-reason", "closed", "open-text")
NO_TOOLS = "none"


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if args.command == "run" and rest == ["-"]:  # A flag stood between it and the prompt.
        args.prompt += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dsh-trio", description="Drive DeepSeek Harness agents.")
    parser.add_argument("--version", action="version", version=f"dsh-trio {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, define, summary in (
        ("demo", _add_runtime, "watch the real runtime work with a scripted model; needs no key"),
        ("run", _define_run, "give the agent one prompt"),
        ("batch", _define_batch, "run a file of tasks; run it again to finish the rest"),
        ("sessions", _define_sessions, "list, show, fork or delete stored sessions"),
        ("doctor", _define_doctor, "check the set-up, and find routes that lose replies"),
        ("runtime", _define_runtime, "download the runtime ahead of its first use"),
        ("web", _define_web, "start the web UI with stream repair"),
        ("plugin", _define_plugin, "add or remove the stream repair plugin"),
    ):
        define(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser


def _define_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", nargs="*", help="the prompt; '-' stands for stdin, which is also the default")
    add("--session", metavar="ID", help="continue this session, or start one with this id")
    add("--image", action="append", default=[], metavar="FILE", help="attach an image; repeatable")
    add("--json", action="store_true", help="print events and the result as JSON Lines")
    add("--timeout", type=_seconds, metavar="SECONDS", help="stop the agent after this long")
    _add_agent(parser)


def _define_batch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", help='a JSON Lines file of tasks such as {"id": "a", "prompt": "Say hi."}')
    add("-o", "--output", required=True, metavar="FILE", help="the JSON Lines file of results")
    add("-j", "--concurrency", type=_count, default=8, metavar="N", help="tasks at once (8)")
    add("--runtimes", type=_count, metavar="N", help="runtime processes (1 for 16 tasks at once)")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for each task that sets none itself")
    add("--retry-failed", action="store_true", help="also run tasks whose result is not 'ok'")
    add("--allow-mixed", action="store_true", help="keep results of another model or options")
    _add_agent(parser)


def _define_sessions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = actions.add_parser("list", help="list sessions, newest first")
    listing.add_argument("--limit", type=_count, default=20, metavar="N", help="at most N (20)")
    listing.add_argument("--subagents", action="store_true", help="include subagents' sessions")
    showing = actions.add_parser("show", help="print one session's transcript")
    showing.add_argument("id", help="the session's id")
    forking = actions.add_parser("fork", help="copy a session's history, and print the copy's id")
    forking.add_argument("id", help="the session's id")
    forking.add_argument("new_id", nargs="?", help="the copy's id (default: a random one)")
    forking.add_argument(
        "--before", type=_count, metavar="N", help="copy only what precedes the Nth prompt"
    )
    deleting = actions.add_parser("delete", help="delete sessions and their subagents for good")
    deleting.add_argument("ids", nargs="+", metavar="id", help="a session's id")
    for action in (listing, showing):
        action.add_argument("--json", action="store_true", help="print JSON Lines")
    for action in (listing, showing, forking, deleting):
        _add_launch(action)


def _define_doctor(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--limit", type=_count, default=500, metavar="N", help="read the newest N sessions (500)")
    add("--heal-rules", metavar="FILE", help="check this file, and say which routes it covers")
    _add_key(parser)
    _add_launch(parser)


def _define_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["install"], help="download, verify and print the path")
    parser.add_argument("--version", help="the runtime's version (default: the one we use)")


def _add_agent(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model and gateway")
    add = group.add_argument
    add("--model", help="the model's id (default: deepseek-v4-flash)")
    add("--reasoning-effort", metavar="LEVEL", help="as the model names it")
    add("--max-tokens", type=_count, metavar="N", help="the limit for one reply")
    add("--base-url", metavar="URL", help="the gateway's address")
    add("--api", choices=APIS, help="the dialect of a third-party gateway at --base-url")
    add("--provider", metavar="NAME", help="the route's name (default with --api: gateway)")
    _add_key(group)
    add("--context-window", type=_count, metavar="N", help="with --api: the model's size in tokens")
    add(
        "--header-env",
        action="append",
        metavar="HEADER=VARIABLE",
        help="with --api: send this header, with the value in that variable; repeatable",
    )
    add("--header", type=_refuse_header, help=argparse.SUPPRESS)
    add(
        "--compat",
        action="append",
        metavar="SWITCH=VALUE",
        help="with --api: a switch such as supportsStore=false; repeatable",
    )
    add(
        "--stall-timeout",
        type=_seconds,
        metavar="SECONDS",
        help="how long the model may send nothing (default: 300)",
    )

    add = parser.add_argument_group("damaged streams").add_argument
    add("--heal", action="store_true", help="repair them when the answer is evidently whole")
    add("--heal-trust", choices=TRUST_LEVELS, help="--heal on this evidence (default: stop-reason)")
    add("--heal-rules", metavar="FILE", help="repair them by the rules in this YAML file")

    add = parser.add_argument_group("agent").add_argument
    add("--cwd", metavar="DIR", help="the workspace (default: the current directory)")
    add("--permission-mode", choices=PERMISSION_MODES, help="default: workspace-write")
    add("--system-prompt", metavar="TEXT", help="your own system prompt")
    add(
        "--tools",
        type=_tools,
        action=_Join,
        metavar="NAMES",
        help="offer only these built-in tools, such as read,grep,glob; or 'none'",
    )
    add("--max-steps", type=_count, metavar="N", help="stop a run after N model requests")
    add("--token-budget", type=_count, metavar="N", help="stop a run once it has used N tokens")
    add(
        "--instructions",
        choices=INSTRUCTIONS,
        help="whose AGENTS.md files and skills the model gets (default: workspace)",
    )
    add(
        "--mcp",
        action="append",
        metavar="NAME=SERVER",
        help="an MCP server's command line or URL; repeatable",
    )
    add("--mcp-timeout", type=_seconds, metavar="SECONDS", help="for one MCP call (default: 60)")
    _add_launch(parser)


def _add_key(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--api-key-env", metavar="NAME", help="the key's variable (default: DEEPSEEK_API_KEY)")
    # Without this, argparse would print the key back as an unknown argument.
    add("--api-key", type=_refuse_key, help=argparse.SUPPRESS)


def _add_launch(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("runtime")
    _add_home_and_runtime(group)
    add = group.add_argument
    add("--runtime-version", metavar="VERSION", help="the runtime's version")
    add("--profile", metavar="NAME", help="the runtime profile (default: sdk)")
    add("--patch", action="append", metavar="FILE", help="a runtime patch file; repeatable")
    add("--no-shortcuts", action="store_true", help="take no shortcuts inside the runtime")
    add("--cordis", metavar="FILE", help="the classic runtime's configuration")
    add("--session-root", metavar="DIR", help="the classic runtime's folder for sessions")


def _add_runtime(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--runtime-bin", metavar="FILE", help="the runtime executable to use")


def _define_web(parser: argparse.ArgumentParser) -> None:
    _add_home_and_runtime(parser)
    parser.add_argument(
        "--port", type=_port, help="port on 127.0.0.1; 0 picks a free one (default: the runtime's)"
    )
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    parser.add_argument(
        "--patch",
        action="append",
        default=[],
        metavar="FILE",
        help="a runtime patch file to apply; can be repeated",
    )
    parser.add_argument(
        "--telemetry", action="store_true", help="allow telemetry and session-log upload"
    )


def _define_plugin(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["add", "remove"], help="saved rules survive both")
    parser.add_argument("--profile", default="web", help="the runtime profile (default: web)")
    _add_home_and_runtime(parser)


def _add_home_and_runtime(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--home",
        metavar="DIR",
        help="the runtime's home (default: $DSH_HOME, else dsh-trio's own data folder)",
    )
    _add_runtime(parser)


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number from 0 to 65535")
    return int(text)


class _Join(argparse.Action):
    """A repeated flag adds to its list."""

    def __call__(self, parser: object, namespace: object, names: object, *_: object) -> None:
        before = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{before},{names}" if before else names)


def _tools(text: str) -> str:
    """An empty list, as from an unset shell variable, must not lift the restriction."""
    return ",".join(text.replace(",", " ").split()) or NO_TOOLS


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if (seconds := float(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _refuse_header(_: str) -> str:
    raise argparse.ArgumentTypeError(
        "other users can read a command line; put the value in a variable, "
        "and give --header-env HEADER=VARIABLE"
    )


def _refuse_key(_: str) -> str:
    raise argparse.ArgumentTypeError(
        "other users can read a command line; put the key in DEEPSEEK_API_KEY, "
        "or in a variable that you name with --api-key-env"
    )
