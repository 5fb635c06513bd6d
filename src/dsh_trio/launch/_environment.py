"""The runtime's environment."""

import json
import os
from pathlib import Path
from typing import Any

from ._folders import Scratch
from ._options import KEY_VARIABLE, LaunchOptions, absolute, check_permission_mode

MODE_VARIABLE = "DSH_PERMISSION_MODE"
_PRELOAD = Path(__file__).absolute().parent.parent / "_js/boot/preload.cjs"
# The runtime's HTTP clients would apply these to every gateway, or log into the protocol's stream.
_FOR_OTHER_PROGRAMS = (
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_LOG",
    "OPENAI_CUSTOM_HEADERS",
    "OPENAI_LOG",
    "OPENAI_ORG_ID",
    "OPENAI_PROJECT_ID",
    "PI_CACHE_RETENTION",
)


def apply_options(env: dict[str, str], options: LaunchOptions, home: Path, workspace: str) -> None:
    for name in set(_FOR_OTHER_PROGRAMS) - set(options.get("env") or ()):
        env.pop(name, None)
    _keep_git_config(env)
    given = {
        "DEEPSEEK_BASE_URL": options.get("base_url"),
        KEY_VARIABLE: options.get("api_key"),
        MODE_VARIABLE: options.get("permission_mode"),
    }
    for name, option in given.items():
        inherited = env.pop(name, "")
        if value := (option or inherited).strip():
            env[name] = value
    if MODE_VARIABLE in env:
        check_permission_mode(MODE_VARIABLE, env[MODE_VARIABLE])
    env["DSH_HOME"] = str(home)  # or even the classic runtime writes to ~/.dsh
    env["DSH_CWD"] = workspace
    if not options.get("telemetry"):
        env["DSH_TELEMETRY_DISABLED"] = "1"
    # The runtime unpacks its native libraries there at their first use, in the middle of a run.
    if not _can_write(Path(env.get("HOME") or os.path.expanduser("~"), ".cache")):
        env.setdefault("PKG_NATIVE_CACHE_PATH", str(home / "cache"))


def add_preload(env: dict[str, str], settings: dict[str, Any], scratch: Scratch) -> None:
    """Have the runtime run our script first. It gives the agent the user's own values back."""
    restore = {name: env.get(name) for name in ("NODE_OPTIONS", "NODE_EXTRA_CA_CERTS")}
    env["DSH_TRIO_PRELOAD"] = json.dumps(settings | {"restore": restore})
    quoted = str(_PRELOAD).replace("\\", "\\\\").replace('"', '\\"')
    env["NODE_OPTIONS"] = f'--require "{quoted}" {env.get("NODE_OPTIONS", "")}'.strip()
    _trust_certificates(env, scratch)


def _keep_git_config(env: dict[str, str]) -> None:
    """The runtime hides GIT_CONFIG_KEY_0 from commands as a secret, and git then refuses to run."""
    words = []
    if env.get("GIT_CONFIG_COUNT", "").isdecimal():
        for number in range(min(int(env.pop("GIT_CONFIG_COUNT")), len(env))):
            pair = (env.pop(f"GIT_CONFIG_{part}_{number}", "") for part in ("KEY", "VALUE"))
            words.append("=".join("'" + each.replace("'", r"'\''") + "'" for each in pair))
        words += filter(None, [env.get("GIT_CONFIG_PARAMETERS")])
        env["GIT_CONFIG_PARAMETERS"] = " ".join(words)  # This is how git passes `-c` on.


def _trust_certificates(env: dict[str, str], scratch: Scratch) -> None:
    """Node ignores SSL_CERT_FILE, and takes one file of its own."""
    named = map(env.get, ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"))
    files = [absolute(name) for name in named if name and os.path.isfile(absolute(name))]
    if len(set(files)) > 1:
        both = "\n".join(Path(file).read_text("utf-8", "replace") for file in files)
        files = [scratch.write("certificates.pem", both)]
    if files:
        env["NODE_EXTRA_CA_CERTS"] = files[0]


def _can_write(folder: Path) -> bool:
    nearest = next((each for each in (folder, *folder.parents) if os.path.exists(each)), folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)
