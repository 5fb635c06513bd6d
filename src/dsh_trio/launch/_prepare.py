"""Assemble the command line, the environment and the files that they name."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Self, Unpack

from .._errors import LaunchError, UnsupportedError
from . import _checks, _routes, _rows
from ._folders import Checkpoint, Scratch, choose_home, private_cache
from ._options import (
    DEFAULT_MODEL,
    DEFAULT_PROVIDER,
    LaunchOptions,
    absolute,
    check_options,
    models_of,
    provider_of,
)
from ._profile import Profile, mentions
from ._resolve import Runtime, environment, find_runtime
from ._secrets import redact, secrets_of

_UNSANDBOXED = "danger-full-access"


def prepare(*, checkpoint: Checkpoint | None = None, **options: Unpack[LaunchOptions]) -> Launch:
    """Check `options`, find or download the runtime, and write the files that it needs.

    `checkpoint` is called often while this waits, and may raise to stop it cleanly.
    """
    check_options(options)
    env = environment(options)
    launch = Launch(options, env, find_runtime(options, env, checkpoint))
    try:
        launch._configure()
    except BaseException as error:
        launch.close()
        if isinstance(error, OSError):
            raise LaunchError(f"cannot prepare the runtime's files: {error}") from error
        raise
    return launch


class Launch:
    """All that starting a runtime takes. Made by `prepare`; good for many starts until closed."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    """The directory of the process. The agent's workspace is `initialize["cwd"]`."""
    initialize: dict[str, Any]
    """The params of the `initialize` request."""
    bridge: bool
    """Whether the bridge is loaded into the runtime."""
    sandboxed: bool
    """Whether the runtime is known to have a sandbox."""
    runtime: Runtime
    home: Path
    """The runtime's `DSH_HOME`."""

    def __init__(self, options: LaunchOptions, env: dict[str, str], runtime: Runtime) -> None:
        self.argv = list(runtime.argv)
        self.env = env
        self.initialize = initialize_params(options)
        self.cwd = absolute(options.get("runtime_cwd") or self.initialize["cwd"])
        self.bridge = False
        self.runtime = runtime
        self.home = choose_home(options.get("home"), options.get("profile"), env)
        self._options = options
        self.sandboxed = False
        self._scratch: Scratch | None = None
        settings = {
            "DSH_HOME": str(self.home),  # or even the classic runtime writes to ~/.dsh
            "DSH_CWD": self.initialize["cwd"],
            "DEEPSEEK_BASE_URL": (options.get("base_url") or "").strip(),
            "DEEPSEEK_API_KEY": (options.get("api_key") or "").strip(),
            "DSH_PERMISSION_MODE": options.get("permission_mode"),
            "DSH_TELEMETRY_DISABLED": None if options.get("telemetry") else "1",
        }
        env.update({name: value for name, value in settings.items() if value})
        if env.get("DEEPSEEK_BASE_URL") and self.initialize["provider"] == DEFAULT_PROVIDER:
            _checks.base_url("DEEPSEEK_BASE_URL", env["DEEPSEEK_BASE_URL"])
        self._secrets = secrets_of(options, env)

    def __repr__(self) -> str:
        return f"<Launch of {self.runtime!r} in {self.cwd}, bridge={self.bridge}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the files that `argv` and `env` name."""
        if self._scratch:
            self._scratch.close()

    def redact(self, text: str) -> str:
        """`text` without the keys and tokens that this launch knows of."""
        return redact(text, self._secrets)

    def startup_problem(self, stderr: str) -> str | None:
        """The short cause, if `stderr` shows a plugin that did not load or a fatal error."""
        from ._diagnose import startup_problem

        return startup_problem(self.redact(stderr))

    def sandbox_problem(self) -> str | None:
        """What to fix, if the sandbox is on and has no backend. Blocks for a few milliseconds."""
        if not self.sandboxed or self.env.get("DSH_PERMISSION_MODE") == _UNSANDBOXED:
            return None
        from ._sandbox import missing_backend

        return missing_backend(self.env)

    def _configure(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.runtime.generation == "classic":
            self._configure_classic()
        else:
            self._configure_profile()
        self._preload()

    def _preload(self) -> None:
        cache = private_cache("boot") if self.bridge else None
        theirs = self.env.get("NODE_OPTIONS")
        restore = {name: self.env.get(name) for name in ("NODE_OPTIONS", "NODE_EXTRA_CA_CERTS")}
        self._trust_certificates()
        classic = self.runtime.generation == "classic"
        settings: dict[str, Any] = {"restore": restore, "bootCache": cache and str(cache)}
        if self._options.get("launch_args") and not (classic or self._options.get("telemetry")):
            settings["patch"] = self._write("patch.json", _rows.disable(_rows.TELEMETRY_ROWS))
        self.env["DSH_TRIO_PRELOAD"] = json.dumps(settings)
        quoted = str(_rows.PRELOAD).replace("\\", "\\\\").replace('"', '\\"')
        self.env["NODE_OPTIONS"] = f'--require "{quoted}" {theirs or ""}'.strip()

    def _trust_certificates(self) -> None:
        """Node ignores SSL_CERT_FILE, and takes one file of its own."""
        named = map(self.env.get, ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"))
        files = [absolute(name) for name in named if name and os.path.isfile(absolute(name))]
        if len(set(files)) > 1:
            self._scratch = self._scratch or Scratch()
            both = "\n".join(Path(file).read_text("utf-8", "replace") for file in files)
            files = [self._scratch.write("certificates.pem", both)]
        if files:
            self.env["NODE_EXTRA_CA_CERTS"] = files[0]

    def _configure_profile(self) -> None:
        options, env = self._options, self.env
        named = _profile_in(self.argv)
        name = named or options.get("profile") or "sdk"
        if options.get("profile") not in (None, name):
            raise ValueError(f"profile is given twice: the command line already selects {name!r}")
        profile = Profile(self.home, name)
        self._check_sandbox(profile.has_base, f"profile {name!r}", "profile='sdk'")
        self.sandboxed = profile.has_base
        if options.get("launch_args"):
            why = "launch_args is passed on untouched; use command and args"
            self._refuse_rows(why)
            if options.get("profile") and not named:
                raise UnsupportedError(f"profile cannot be applied: {why}")
            self.sandboxed &= bool(named)
            return

        self.bridge = options.get("bridge") is not False
        theirs = [absolute(patch) for patch in options.get("patches") or ()]
        rows = _rows.added_rows(options, env, bridge=self.bridge)
        disabled = [] if options.get("telemetry") else list(_rows.TELEMETRY_ROWS)
        changes: list[_rows.Row] = []
        if providers := options.get("providers"):
            (changes if profile.has_base else rows).append(_routes.providers_row(providers, env))
        if not theirs and len(self.argv) == 1:
            idle = list(_rows.IDLE_ROWS)
            if not providers and self.initialize["provider"] == DEFAULT_PROVIDER:
                idle.append(_rows.PROVIDERS_ROW)
            if profile.can_spare(idle):
                disabled += idle
        if name == "sdk-minimal" and not profile.names(_rows.QUICK_SHELL_EXIT["id"]):
            changes.append(_rows.QUICK_SHELL_EXIT)
        changes += _rows.disable(disabled)
        rows += [self._launch_row(), _rows.PATCH_CHECK] if theirs else [self._launch_row()]
        # Ours come first, so that the user's win, also those among `args`.
        added = [] if named else ["--profile", name]
        added += ["--patch", self._write("patch.json", [*changes, {"insert": rows}])]
        at = next((i for i, each in enumerate(self.argv) if _is_flag(each, "--patch")), None)
        at = len(self.argv) if at is None else at
        self.argv[at:at] = added
        self.argv += [word for patch in theirs for word in ("--patch", patch)]

    def _configure_classic(self) -> None:
        options, env = self._options, self.env
        # Left alone, it keeps its sessions in the workspace, where the agent would find them.
        root = options.get("session_root") or env.get("DSH_SESSION_ROOT")
        env["DSH_SESSION_ROOT"] = absolute(root or self.home / "classic-sessions")
        config = self._classic_config()
        if config:
            env["DSH_CORDIS_CONFIG"] = str(config)
        reads_mode = config is not None and mentions(config, "DSH_PERMISSION_MODE")
        self._check_sandbox(reads_mode, "this classic configuration", "the default runtime")
        if config is None or options.get("launch_args"):
            self._refuse_rows("the command line is not ours to extend; use runtime_bin and cordis")
            return

        self.bridge = options.get("bridge") is not False
        rows = _rows.added_rows(options, env, bridge=self.bridge)
        if providers := options.get("providers"):
            rows.append(_routes.providers_row(providers, env))
        # Included from where it is, their file is untouched and its relative paths hold.
        theirs = {"id": "cordis", "name": "cordis:include", "config": {"path": config.as_uri()}}
        env["DSH_CORDIS_CONFIG"] = self._write("cordis.json", [theirs, *rows, self._launch_row()])

    def _launch_row(self) -> _rows.Row:
        options = self._options
        base_url = (options.get("base_url") or "").strip() or None
        # The bridge times a stall by payloads, and the adapters' cruder timers must not get ahead.
        idle = _rows.LONGEST_TIMER_MS if self.bridge else _rows.stall_timeout_ms(options)
        routes = _routes.route_settings(options, self.env, base_url)
        routes |= {"idleMs": idle, "idleWasAsked": bool(options.get("stall_timeout"))}
        return _rows.launch_row({"routes": routes})

    def _classic_config(self) -> Path | None:
        if cordis := self._options.get("cordis"):
            return Path(absolute(cordis))
        if inherited := self.env.get("DSH_CORDIS_CONFIG"):
            config = Path(absolute(inherited))
            if not config.is_file():
                raise LaunchError(f"DSH_CORDIS_CONFIG is not an existing file: {config}")
            return config
        if self.runtime.version is not None:
            return Path(self.argv[0]).with_name("cordis.yml")
        if len(self.argv) == 1 and not (
            self._options.get("command") or self._options.get("launch_args")
        ):
            raise LaunchError("a classic runtime that you name needs cordis or DSH_CORDIS_CONFIG")
        return None  # an argument or a wrapper names it

    def _check_sandbox(self, present: bool, what: str, instead: str) -> None:
        mode = self._options.get("permission_mode")
        if not present and mode not in (None, _UNSANDBOXED):
            raise UnsupportedError(
                f"permission_mode={mode!r} cannot be enforced, as {what} has no sandbox; "
                f"use {instead}"
            )

    def _refuse_rows(self, why: str) -> None:
        for name in ("patches", "providers", "system_prompt", "mcp_servers", "bridge"):
            if self._options.get(name) or self._options.get(name) == "":
                raise UnsupportedError(f"{name} cannot be applied: {why}")

    def _write(self, name: str, rows: list[_rows.Row]) -> str:
        self._scratch = self._scratch or Scratch()
        return self._scratch.write(name, json.dumps(rows))


def initialize_params(options: LaunchOptions) -> dict[str, Any]:
    provider = provider_of(options)
    routes = options.get("providers") or {}
    default_model = models_of(routes[provider])[0].id if provider in routes else DEFAULT_MODEL
    params = {
        "cwd": absolute(options.get("cwd") or os.curdir),
        "provider": provider,
        "model": options.get("model") or default_model,
        "reasoningEffort": options.get("reasoning_effort"),
        "maxTokens": options.get("max_tokens"),
    }
    return {name: value for name, value in params.items() if value}


def _is_flag(argument: str, flag: str) -> bool:
    return argument.partition("=")[0] == flag


def _profile_in(argv: list[str]) -> str | None:
    for argument, following in zip(argv, [*argv[1:], None], strict=True):
        if _is_flag(argument, "--profile"):
            return argument.partition("=")[2] or following
    return None
