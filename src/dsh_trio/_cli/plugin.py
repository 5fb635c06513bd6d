"""``dsh-trio plugin add`` and ``dsh-trio plugin remove``."""

import argparse

from dsh_trio._plugin import Profile

_RESTART = "Restart the runtime once if it is running."


def main(args: argparse.Namespace) -> int:
    profile = Profile(args.profile, args.home)
    if args.action == "remove":
        if profile.remove_plugin():
            print(f"Removed the plugin from {profile.folder}; saved rules are kept.\n{_RESTART}")
        else:
            print(f"The plugin is not in {profile.folder}.")
    elif profile.add_plugin(args.runtime_bin):
        print(f"Added the plugin to {profile.folder}.\n{_RESTART}")
    else:
        print(f"The plugin in {profile.folder} is up to date.")
    return 0
