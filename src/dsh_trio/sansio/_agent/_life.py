"""One runtime's life, from top to bottom: start, handshake, service, goodbye."""

import math
from collections.abc import Callable
from typing import Any

from ..._errors import (
    HarnessError,
    JsonRpcError,
    LaunchError,
    TransportClosedError,
    UnsupportedError,
)
from ..._options import BASE_CHECKS
from .._agenda import Chore, Pending, Steps, Task
from .._heal import Rules
from .._wire import is_unknown_method
from ._admission import check_options, require
from ._forest import Forest
from ._link import Hello, Launched, Link
from ._orders import Notice, StartRuntime, StopRuntime


class Life:
    def __init__(self, link: Link, heal_rules: Callable[[], Rules]) -> None:
        agenda = link.agenda
        self.link = link
        self.forest = Forest(link)
        self.launched: Pending[None] = Pending(agenda, public=False)
        self.started: Pending[None] = Pending(agenda, public=False)
        self.save_error: JsonRpcError | None = None
        self._heal_rules = heal_rules
        self._is_closing = False
        self._starting = Task(agenda, self._start(), public=False)
        self.over = Chore(agenda, self._live())

    @property
    def must_stop(self) -> bool:
        """Whether it is lost or no longer wanted, or works for cancelled runs alone."""
        if self.link.error or self._is_closing:
            return True
        return not self.link.usable and not any(tree.users for tree in self.forest.trees.values())

    def connect(self, launch: Launched) -> None:
        self.link.launch = launch
        self.launched.settle()

    def close(self) -> None:
        self._is_closing = True
        self._starting.fail(TransportClosedError("the harness is closed"))
        self.link.changed.ring()

    def _live(self) -> Steps[None]:
        link, patience = self.link, 0.0
        while not self._starting.done:
            yield (self._starting,)
        if self._starting.error is None:
            self.started.settle()
            while not self.must_stop:
                yield (link.changed,)
            patience = yield from self._say_goodbye()
        link.close(TransportClosedError("the harness closed this runtime"))
        if not link.exited.done:
            link.agenda.events.append(StopRuntime(patience))
            yield from link.exited
        # Only now, so that no process is left when the caller hears of a failed start.
        self.started.settle(error=self._starting.error)

    def _start(self) -> Steps[None]:
        link = self.link
        options, limit = link.defaults.options, link.timeouts.startup
        link.agenda.events.append(StartRuntime())
        yield from self.launched
        from ._bridge import BridgeListener  # The guard loads while the runtime does.

        Chore(link.agenda, BridgeListener(self.forest, self._heal_rules).listen())
        handshake = Task(link.agenda, self._shake_hands(), public=False)
        overdue = LaunchError(f"it did not answer within startup_timeout ({limit:g} s)")
        link.agenda.limit(handshake, limit, overdue)
        while not handshake.done:
            yield (handshake,)
        if isinstance(handshake.error, UnsupportedError | ValueError):
            raise handshake.error
        # A plugin that failed to load is only a warning on stderr.
        problem = link.startup_problem()
        if handshake.error is overdue:  # Told so, the launch names what the runtime waits for.
            problem = problem or link.launch.startup_problem(f"{link.stderr}\ndsh-trio: {overdue}")
        if cause := problem or handshake.error:
            error = LaunchError(f"the runtime did not start: {cause}", link.stderr)
            raise error from handshake.error
        check_options(link, options, [name for name in options.named if name not in BASE_CHECKS])
        if link.launch.bridge and (
            options.permission_mode or "permissionMode" in link.launch.expected
        ):
            require(link, "permission_mode=")
        if self._heal_rules():
            link.need_bridge("heal=")

    def _shake_hands(self) -> Steps[None]:
        link = self.link
        greeting = yield from link.ask("initialize", link.launch.initialize, timeout=math.inf)
        self._check_settings(greeting.get("trio") if isinstance(greeting, dict) else None)
        if link.launch.bridge:
            wishes = {"defaults": link.defaults.describe()}
            try:
                link.hello = yield from link.ask("trio/hello", wishes, Hello, math.inf)
            except JsonRpcError as error:
                if is_unknown_method(error):
                    raise LaunchError("the bridge did not load") from None
                raise
            link.has_wait = "wait" in link.hello.features

    def _check_settings(self, in_effect: Any) -> None:
        launch = self.link.launch
        for key, asked in launch.expected.items():
            if (found := (in_effect or {}).get(key)) != asked:
                raise LaunchError(launch.redact(f"its {key} is {found}, not {asked} as was asked"))
        if in_effect and (release := in_effect.get("release")) not in launch.tested_releases:
            message = f"runtime release {release or '(unknown)'} has not been tested with this SDK"
            self.link.agenda.events.append(
                Notice(f"{message}; these have: {', '.join(launch.tested_releases)}")
            )

    def _say_goodbye(self) -> Steps[float]:
        """Return how long the process may take to exit by itself."""
        link = self.link
        reply = link.request("shutdown", timeout=link.timeouts.grace, public=False)
        link.error = link.error or TransportClosedError("the runtime is shutting down")
        link.changed.ring()
        try:
            yield from reply
        except JsonRpcError as error:
            message = f"the runtime could not save and close its sessions: {error}"
            self.save_error = JsonRpcError(error.code, link.launch.redact(message))
        except HarnessError:
            return 0
        return link.timeouts.grace
