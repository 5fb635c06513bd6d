"""``dsh-trio sessions``: ``list``, ``show``, ``fork`` and ``delete``."""

import argparse

from dsh_trio import start_early
from dsh_trio._cli._options import hide_sandbox_warning, launch_options


def main(args: argparse.Namespace) -> int:
    hide_sandbox_warning()
    with start_early(**launch_options(args)) as early:
        import trio

        from dsh_trio._cli._stored import act

        return trio.run(act, args, early)
