"""Every command's arguments. ``--help`` loads only this module, so it imports only argparse."""

import argparse


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dsh-trio", description="Drive DeepSeek Harness agents.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _define_web(commands.add_parser("web", help="start the web UI with stream repair"))
    _define_plugin(commands.add_parser("plugin", help="add or remove the stream repair plugin"))
    return parser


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


def _add_home_and_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--home",
        metavar="DIR",
        help="the runtime's home (default: $DSH_HOME, else dsh-trio's own data folder)",
    )
    parser.add_argument("--runtime-bin", metavar="FILE", help="the runtime executable to use")


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number from 0 to 65535")
    return int(text)
