"""Assemble the command line, the environment and the files that they name."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, Unpack

from .. import _checks
from .._errors import LaunchError, UnsupportedError
from . import _routes, _rows
from ._environment import MODE_VARIABLE, add_preload, apply_options
from ._folders import Checkpoint, Scratch, choose_home, private_cache
from ._home import configuration_in, saved_keys
from ._isolation import Isolation
from ._options import (
    DEFAULT_MODEL,
    DEFAULT_PROVIDER,
    UNSANDBOXED,
    LaunchOptions,
    absolute,
    check_options,
    models_of,
    provider_of,
)
from ._profile import Profile
from ._releases import SHA256
from ._resolve import Runtime, environment, find_runtime, pinned_release
from ._sandbox import find_bwrap, missing_backend
from ._secrets import redact, secrets_of, spellings_of
from ._spare import Spared, spared_by


def prepare(*, checkpoint: Checkpoint | None = None, **options: Unpack[LaunchOptions]) -> Launch:
    """Check `options`, find or download the runtime, and write the files that it needs.

    `checkpoint` is called often while this waits, and may raise to stop it cleanly.
    """
    check_options(options)
    env = environment(options)
    runtime = find_runtime(options, env, checkpoint)
    try:
        with ExitStack() as on_failure:
            scratch = Scratch()
            on_failure.callback(scratch.close)
            launch = Launch(options, env, runtime, scratch)
            on_failure.pop_all()
    except OSError as error:
        raise LaunchError(
            f"cannot prepare the runtime's files: {error}; "
            "home (or DSH_HOME) and DSH_TRIO_CACHE choose other folders"
        ) from error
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
    expected: dict[str, str]
    """The `permissionMode` and `baseUrl` that were asked for, if they were.

    The result of `initialize` has those in effect under `trio`. If one differs, do not go on.
    """
    tested_releases: tuple[str, ...] = tuple(SHA256)
    """The values of `trio.release`, in that result, that this package is tested with."""

    def __init__(
        self, options: LaunchOptions, env: dict[str, str], runtime: Runtime, scratch: Scratch
    ) -> None:
        self.argv = list(runtime.argv)
        self.env = env
        self.initialize = initialize_params(options)
        self.cwd = absolute(options.get("runtime_cwd") or scratch.path)
        self.bridge = self.sandboxed = False
        self.runtime = runtime
        self.home = choose_home(options.get("home"), options.get("profile"), env)
        self.expected = {}
        self._options = options
        self._scratch = scratch
        self._release = pinned_release(runtime)
        self._shortcuts = options.get("shortcuts") is not False and self._release is not None
        self._is_stock, self._runs_commands = False, True
        self._kind: list[object] = []  # Runtimes of one kind load the same plugins.
        self._preload: dict[str, Any] = {"ownDotenv": bool(options.get("runtime_cwd"))}
        apply_options(env, options, self.home, self.initialize["cwd"])
        if env.get("DEEPSEEK_BASE_URL") and self.initialize["provider"] == DEFAULT_PROVIDER:
            _checks.base_url("DEEPSEEK_BASE_URL", env["DEEPSEEK_BASE_URL"])
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._secrets = spellings_of({*secrets_of(options, env), *saved_keys(self.home).values()})
        if runtime.generation == "classic":
            self._configure_classic()
        else:
            self._configure_profile()
        if self.bridge and self._shortcuts and (cache := private_cache("boot")):
            facts = {"cache": str(cache), "release": self._release, "isStock": self._is_stock}
            self._preload["shortcuts"] = facts | {"kind": self._kind}
        add_preload(env, self._preload, scratch)

    def __repr__(self) -> str:
        return f"<Launch of {self.runtime!r} in {self.cwd}, bridge={self.bridge}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the launch's files and its private temp folder. End its processes first."""
        self._scratch.close()

    def redact(self, text: str) -> str:
        """`text` without the keys and tokens that this launch knows of."""
        return redact(text, self._secrets)

    def startup_problem(self, stderr: str) -> str | None:
        """The short cause, if `stderr` shows a plugin that did not load or a fatal error."""
        if not stderr:  # As after a good start, which need not wait for this import.
            return None
        from ._diagnose import startup_problem

        return startup_problem(self.redact(stderr))

    def sandbox_problem(self) -> str | None:
        """What to fix, if the sandbox is on and has no backend. Blocks for a few milliseconds."""
        is_used = self.sandboxed and self._runs_commands
        if not is_used or self.env.get(MODE_VARIABLE) == UNSANDBOXED:
            return None
        return missing_backend(find_bwrap(self.env, self.initialize["cwd"]))

    def _configure_profile(self) -> None:
        options = self._options
        named = next(iter(_values_of("--profile", self.argv)), None)
        name = named or options.get("profile") or "sdk"
        if options.get("profile") not in (None, name):
            raise ValueError(f"profile is given twice: the command line already selects {name!r}")
        profile = Profile(self.home, name)
        self.sandboxed = profile.has_base and bool(named or not options.get("launch_args"))
        self._check_mode(profile.has_base, f"profile {name!r}", "profile='sdk'")
        if options.get("launch_args"):
            why = "launch_args is passed on untouched; use command and args"
            self._refuse_rows(why)
            if options.get("profile") and not named:
                raise UnsupportedError(f"profile cannot be applied: {why}")
            self._preload["patch"] = self._write_patch(profile, [])
            return

        self.bridge = options.get("bridge") is not False
        theirs = [absolute(patch) for patch in options.get("patches") or ()]
        # Ours come first, so that the user's win, also those among `args`.
        added = [] if named else ["--profile", name]
        added += ["--patch", self._write_patch(profile, theirs)]
        at = next((i for i, each in enumerate(self.argv) if _is_flag(each, "--patch")), None)
        at = len(self.argv) if at is None else at
        self.argv[at:at] = added
        self.argv += [word for patch in theirs for word in ("--patch", patch)]

    def _write_patch(self, profile: Profile, theirs: list[str]) -> str:
        options, env = self._options, self.env
        changes: list[_rows.Row] = []
        rows: list[_rows.Row] = []
        spared = Spared([], [])
        if providers := options.get("providers"):
            (changes if profile.has_base else rows).append(_routes.providers_row(providers, env))
        if not options.get("telemetry"):
            changes += _rows.disable(_rows.TELEMETRY_ROWS)
        is_extended = bool(theirs) or len(self.argv) > 1
        self._is_stock = not is_extended and profile.can_spare(_rows.IDLE_ROWS)
        if self._shortcuts and not options.get("launch_args"):
            changes += profile.shortcuts(
                is_extended=is_extended,
                needs_providers=bool(providers) or self.initialize["provider"] != DEFAULT_PROVIDER,
            )
        if not profile.is_web:
            passed = [Path(self.cwd, file) for file in (*_values_of("--patch", self.argv), *theirs)]
            isolation = self._isolate(passed, profile.configuration)
            changes += isolation.changes_to_base() if self.sandboxed else []
            rows.append(isolation.plugin_row(bridge=self.bridge))
            if not is_extended:
                spared = self._spare(profile, can_search=isolation.can_search)
                self._runs_commands = not {"bash", "workflow"}.issubset(spared.tools)
        if theirs:
            rows.append(_rows.PATCH_CHECK)
        ours = _rows.added_rows(
            options, env, bridge=self.bridge, shortcuts=self._shortcuts, spared_tools=spared.tools
        )
        patch = [*changes, *_rows.disable(spared.rows), {"insert": [*ours, *rows]}]
        self._kind = [profile.name, is_extended, bool(providers), spared.rows]
        return self._scratch.write("patch.json", json.dumps(patch))

    def _spare(self, profile: Profile, *, can_search: bool) -> Spared:
        tools = self._options.get("builtin_tools")
        if tools is not None and self.bridge and self._shortcuts and self._release:
            spared = spared_by(set(tools), self._release, can_search=can_search)
            if profile.can_spare(spared.rows):
                return spared
        return Spared([], [])

    def _configure_classic(self) -> None:
        options, env = self._options, self.env
        # Left alone, it keeps its sessions in the workspace, where the agent would find them.
        root = options.get("session_root") or env.get("DSH_SESSION_ROOT")
        env["DSH_SESSION_ROOT"] = absolute(root or self.home / "classic-sessions")
        config = self._classic_config()
        if config:
            env["DSH_CORDIS_CONFIG"] = str(config)
        reads_mode = config is not None and MODE_VARIABLE in configuration_in(config)
        self._check_mode(reads_mode, "this classic configuration", "the default runtime")
        if config is None or options.get("launch_args"):
            self._refuse_rows("the command line is not ours to extend; use runtime_bin and cordis")
            if options.get("instructions"):
                raise UnsupportedError("instructions cannot be applied: use runtime_bin and cordis")
            self.expected = {}  # No plugin of ours will be there to tell.
            return

        self.bridge = options.get("bridge") is not False
        rows = _rows.added_rows(options, env, bridge=self.bridge, shortcuts=self._shortcuts)
        if providers := options.get("providers"):
            rows.append(_routes.providers_row(providers, env))
        rows.append(self._isolate([config], "").plugin_row(bridge=self.bridge))
        # Included from where it is, their file is untouched and its relative paths hold.
        theirs = {"id": "cordis", "name": "cordis:include", "config": {"path": config.as_uri()}}
        env["DSH_CORDIS_CONFIG"] = self._scratch.write("cordis.json", json.dumps([theirs, *rows]))

    def _isolate(self, passed: list[Path], saved: str) -> Isolation:
        isolation = Isolation(
            self._options, self.env, self._scratch, configuration_in(*passed), saved
        )
        # A whole command line may lead to another machine, which our variables do not reach.
        inherited_only = self._options.get("launch_args") and not self._options.get("base_url")
        if (address := isolation.address()) and not inherited_only:
            self.expected["baseUrl"] = address
        return isolation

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

    def _check_mode(self, has_sandbox: bool, what: str, instead: str) -> None:
        mode = self.env.get(MODE_VARIABLE)
        if mode and has_sandbox:
            self.expected["permissionMode"] = mode
        elif mode and mode != UNSANDBOXED:
            source = "permission_mode" if self._options.get("permission_mode") else MODE_VARIABLE
            raise UnsupportedError(
                f"{source}={mode!r} cannot be enforced, as {what} has no sandbox; use {instead}"
            )

    def _refuse_rows(self, why: str) -> None:
        for name in ("patches", "providers", "system_prompt", "mcp_servers", "bridge"):
            if self._options.get(name) or self._options.get(name) == "":
                raise UnsupportedError(f"{name} cannot be applied: {why}")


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


def _values_of(flag: str, argv: list[str]) -> list[str]:
    pairs = zip(argv, [*argv[1:], ""], strict=True)
    return [word.partition("=")[2] or after for word, after in pairs if _is_flag(word, flag)]
