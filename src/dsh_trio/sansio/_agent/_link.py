"""The connection to one runtime process, and what we know about that process."""

import signal
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from ..._errors import ArgumentError, JsonRpcError, TransportClosedError, UnsupportedError
from .._agenda import Agenda, Pending, Signal, Steps
from .._events import Burst, Notification, payloads, without_secrets
from .._wire import Dispatcher, Message, Request
from ._mandate import Mandate

_STDERR_LINES = 400
_STDERR_BYTES = 256 * 1024
_REFUSALS = {"unsupported": UnsupportedError, "invalid": ArgumentError}


class Launched(Protocol):
    """What the engine must know of how a runtime was started. A `launch.Launch` is one."""

    initialize: dict[str, Any]
    bridge: bool

    @property
    def expected(self) -> Mapping[str, str]: ...

    @property
    def tested_releases(self) -> tuple[str, ...]: ...

    def redact(self, text: str) -> str: ...

    def startup_problem(self, stderr: str) -> str | None: ...


class Timeouts(NamedTuple):
    startup: float
    request: float
    grace: float


class KnownModel(payloads.Payload):
    id: str
    images: bool = False
    efforts: tuple[str, ...] | None = None


class KnownProvider(payloads.Payload):
    models: tuple[KnownModel, ...] = ()


class Hello(payloads.Payload):
    """What the bridge found in this runtime."""

    features: frozenset[str] = frozenset({"wait"})
    tools: tuple[str, ...] = ()
    providers: dict[str, KnownProvider] = {}  # noqa: RUF012
    permission_mode: str | None = None
    missing: frozenset[str] = frozenset()
    """The promises that rest on internals which this runtime lacks."""


class Link(Dispatcher):
    launch: Launched

    def __init__(self, agenda: Agenda, timeouts: Timeouts, defaults: Mandate) -> None:
        super().__init__(request_timeout=timeouts.request, agenda=agenda)
        self.timeouts = timeouts
        self.hello = Hello()
        self.has_wait = self.can_resume = True
        self.has_abandoned_work = False
        """Whether an agent works on for nobody, which only ending the runtime can stop."""
        self.defaults = defaults
        """The engine's own mandate, for turns that no run started."""
        self.mandates = {defaults.id: defaults}
        self.from_bridge: deque[Request | Notification] = deque()
        self.bridge_spoke = Signal(agenda, public=False)
        self.exited: Pending[None] = Pending(agenda, public=False)
        self._stderr = bytearray()

    @property
    def usable(self) -> bool:
        return self.error is None and not self.has_abandoned_work

    @property
    def stderr(self) -> str:
        lines = self._stderr.decode(errors="replace").rstrip("\n").split("\n")
        return self.launch.redact("\n".join(lines[-_STDERR_LINES:]))

    def startup_problem(self) -> str | None:
        return self.launch.startup_problem(self._stderr.decode(errors="replace"))

    def need_bridge(self, feature: str) -> None:
        if not self.launch.bridge:
            raise UnsupportedError(
                f"{feature} needs the bridge, which is off with bridge=False or launch_args"
            )

    def ask(
        self, method: str, params: Any, shape: Any = Any, timeout: float | None = None
    ) -> Steps[Any]:
        reply = self.request(method, params, shape, timeout, public=False)
        try:
            return (yield from reply)
        except JsonRpcError as error:
            message = self.launch.redact(error.message)
            kind, _, cause = message.partition(": ")
            if kind in _REFUSALS:
                raise _REFUSALS[kind](cause) from None
            raise type(error)(error.code, message, error.data) from None

    def receive_stderr(self, data: bytes) -> None:
        self._stderr += data
        if (cut := len(self._stderr) - _STDERR_BYTES) > 0:
            # Cut at a line, or half a secret could escape redaction.
            del self._stderr[: self._stderr.find(b"\n", cut, -1) + 1 or cut]

    def receive_exit(self, code: int | None, cause: OSError | None) -> None:
        self.exited.settle()
        if hasattr(self, "launch"):
            error = TransportClosedError(self._describe_exit(code), code, self.stderr)
            error.__cause__ = cause
            self.close(error)

    def _describe_exit(self, code: int | None) -> str:
        if code is None:
            return "the runtime closed the connection"
        if code < 0:
            return f"the runtime was killed by signal {-code} ({signal.strsignal(-code)})"
        problem = self.startup_problem()
        return f"the runtime exited with code {code}" + (f": {problem}" if problem else "")

    def _screen(self, messages: list[Message | Burst], data: bytes) -> list[Message | Burst]:
        # Searching a whole read for secrets costs far less than searching each frame for failures.
        # Only its first line, which makes two messages at most, may have begun in an earlier read.
        if not messages or not hasattr(self, "launch"):  # It may be closed before it has started.
            return messages
        redact, text = self.launch.redact, data.decode(errors="replace")
        is_suspect = redact(text) != text
        for at, message in enumerate(messages if is_suspect else messages[:2]):
            if isinstance(message, Notification):
                messages[at] = without_secrets(redact, message)
            elif isinstance(message, Burst):
                for index in range(len(message) if is_suspect else 1):
                    message[index] = without_secrets(redact, message[index])
        return messages

    def _take(self, message: Message | Burst) -> None:
        if isinstance(message, Notification) and message.type.startswith("trio/"):
            self._hear_bridge(message)
            if message.method == "trio/event":
                super()._take(message)
        elif isinstance(message, Request) and message.method.startswith("trio/"):
            self._hear_bridge(message)
        else:
            super()._take(message)

    def _hear_bridge(self, message: Request | Notification) -> None:
        self.from_bridge.append(message)
        self.bridge_spoke.ring()
