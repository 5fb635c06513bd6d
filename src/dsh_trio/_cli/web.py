"""``dsh-trio web``: the runtime's web UI, with the stream repair plugin."""

import argparse
import os
from contextlib import suppress
from typing import NoReturn

from dsh_trio._cli._options import KEY_VARIABLE, key_in_dotenv
from dsh_trio._plugin import Profile, load_profile
from dsh_trio.launch import prepare


def main(args: argparse.Namespace) -> NoReturn:
    profile = Profile("web", args.home)
    # First, because what `prepare` leaves out depends on what the profile holds.
    profile.add_plugin(args.runtime_bin)
    # A key that is saved on the Models page wins over either.
    key = os.environ.get(KEY_VARIABLE, "")
    with suppress(ValueError):  # It is another server's, and the page will ask for one.
        key = key or key_in_dotenv(KEY_VARIABLE)
    with prepare(
        env={KEY_VARIABLE: key},
        home=profile.home,
        profile=profile.name,
        runtime_bin=args.runtime_bin,
        patches=args.patch,
        telemetry=args.telemetry,
        bridge=False,
    ) as launch:
        load_profile(launch)  # a broken patch file is then one line, not a Node stack trace
        argv = list(launch.argv)
        if args.port is not None:
            argv += ["--port", str(args.port)]
        if args.no_open:
            argv.append("--no-open")
        # This process becomes the runtime, so no signal can leave one behind. It prints the URL.
        # A later launch sweeps away this one's patch file.
        os.execve(argv[0], argv, launch.env)
