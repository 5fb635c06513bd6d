"""``dsh-trio runtime install``."""

import argparse

from dsh_trio._cli._exit import OK
from dsh_trio.launch import install_runtime


def main(args: argparse.Namespace) -> int:
    print(install_runtime(args.version))
    return OK
