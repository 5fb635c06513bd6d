"""The exceptions that the SDK raises on its own behalf. TurnError is beside RunResult."""

from typing import Any


class HarnessError(Exception):
    """The base of this package's errors. Bad arguments raise ValueError or TypeError instead."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than `args`; errors must cross process pools intact.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class JsonRpcError(HarnessError):
    """The runtime answered a request with an error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class SessionNotFoundError(JsonRpcError):
    """No stored session has this id."""


class SessionBusyError(JsonRpcError):
    """Another runtime has this session open."""

    @property
    def session_id(self) -> str:
        """The one that is open. After `delete()`, it may be a subagent's."""
        return self.message.partition('"')[2].rpartition('"')[0]


class ArgumentError(JsonRpcError, ValueError):
    """An argument does not fit this runtime or session, such as a tool name that it lacks.

    `option` is the agent option to change, such as `provider`, if that is known.
    """

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(-32602, message)
        self.option = option


class RequestTimeoutError(HarnessError, TimeoutError):
    """The runtime did not answer one request in time."""


class ProtocolError(HarnessError):
    """The runtime sent something that makes the answer unknowable."""


class SlowConsumerError(HarnessError):
    """A subscriber fell further behind than its byte budget allows."""


class TransportClosedError(HarnessError):
    """The runtime is gone. `stderr` holds its last 400 lines."""

    def __init__(self, message: str, exit_code: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stderr = stderr


class RuntimeResolveError(HarnessError):
    """No runtime executable could be found or downloaded."""


class LaunchError(HarnessError):
    """The runtime could not start. `stderr` holds its last 400 lines."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class UnsupportedError(HarnessError):
    """This runtime, or this way of starting it, lacks the feature."""


class ToolError(Exception):
    """Raise this in a Python tool to give the model an error and let it go on."""
