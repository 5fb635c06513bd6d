"""The runtime releases that we test, and the wheel that suits this machine."""

# ruff: noqa: E501

import os
import sys

from .._errors import RuntimeResolveError

DISTRIBUTION = "deepseek-harness-runtime-bin"
DEFAULT_VERSION = "0.2.1rc2"
CLASSIC_VERSION = "0.1.1rc1"

SHA256 = {
    "0.2.1rc2": {
        "macosx_14_0_arm64": "96a173abd14141d5328a78791b69729cbfe22fa3e9daf1dc2600d0daa4d6bb28",
        "macosx_14_0_x86_64": "80614eee24916ce97d692baf8aed3ba146ed00fc2155d266cb0ede98d9354139",
        "manylinux_2_28_aarch64": "71ed869e3e9a0e3ea398521730889d2d7e154767834165f1553755818e3f2a78",
        "manylinux_2_28_x86_64": "0a0a4eb85a22cd9339972e6a5ced77a27ec791353a5b220e3e10b8cdbbdeca39",
        "win_amd64": "d38c18f5117859feedaaa791a0eea37b8644bc187118e7e6f3afa231a5381cb7",
    },
    "0.1.5rc1": {
        "macosx_14_0_arm64": "65f20c541a499f08c36ac3bfdafce350ca8c7cc23488c1faf4d9b9524b547156",
        "macosx_14_0_x86_64": "c94e6b7f6339a79fea47cba2d841976d87faabab1fb35e7bb9609d8cde9238d5",
        "manylinux_2_28_aarch64": "32b7bb7887ea89f12462274d1b21acfafb00d38d94e11a5d7122492f185e4f85",
        "manylinux_2_28_x86_64": "ad877237382baff4628969a9ebdbfe38486d971b7987c032d0e29775759b5229",
        "win_amd64": "d031a5ab4919c572fd7e48c7ef19ec8b1896e93d93c44b0937bb958c528f8acf",
    },
    "0.1.1rc1": {
        "macosx_14_0_arm64": "2707cd666ba49ee0963228873abf7850ca7ec5e782cca61e3603793bace0d1cf",
        "manylinux_2_28_aarch64": "e73987c6c08d8322bce2b8b2ce75db6a139ecf546417b6015ce7a8de5e5f19b5",
        "manylinux_2_28_x86_64": "8eb31e3ab2bc3ff45474fe419eb389e32553391f1a40789ea2cc3dc8d6de137b",
    },
}

_WHEEL_TAGS = {
    ("linux", "x86_64"): "manylinux_2_28_x86_64",
    ("linux", "aarch64"): "manylinux_2_28_aarch64",
    ("darwin", "x86_64"): "macosx_14_0_x86_64",
    ("darwin", "arm64"): "macosx_14_0_arm64",
    ("win32", "AMD64"): "win_amd64",
}


def wheel_tag(version: str) -> str:
    """The platform tag of the wheel of `version` for this machine, which has a pinned hash."""
    if version not in SHA256:
        raise RuntimeResolveError(
            f"runtime_version {version!r} is not one that dsh-trio can verify "
            f"({', '.join(SHA256)}); to use it, run: pip install {DISTRIBUTION}=={version}"
        )
    system, machine = _platform()
    tag = _WHEEL_TAGS.get((system, machine))
    if tag is None or tag not in SHA256[version]:
        raise RuntimeResolveError(
            f"runtime {version} has no build for {system} on {machine}, only for "
            f"{', '.join(SHA256[version])}; pass runtime_bin to use a build of your own"
        )
    return tag


def _platform() -> tuple[str, str]:
    if sys.platform == "win32":
        return sys.platform, os.environ.get("PROCESSOR_ARCHITECTURE", "")
    return sys.platform, os.uname().machine
