"""An in-memory runtime: no process, thread, socket or file."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict

from .._errors import ToolError
from ._gateway import _RAN_OUT
from ._request import ModelRequest
from ._script import HttpError, RawStream, Reply, Script, expand

if TYPE_CHECKING:
    import trio

    from ._fake_agent import Stored
    from ._fake_server import Server

StandIn = Callable[[dict[str, Any]], str]


class FakeOptions(TypedDict):
    """The `open_harness` options that put a fake in the runtime's place."""

    connect: Callable[[], Awaitable[trio.abc.Stream]]


class FakeRuntime:
    """Stands in for the runtime and its model, on the Trio clock. See docs/testing.md.

    What it does not model fails the run or request that asks for it. A `with` block raises that
    NotImplementedError again when it ends, or the first exception of a script or stand-in.

    Args:
        script: As for `Gateway`. A function runs in the Trio thread, and must not block.
        builtins: Stand-ins for the runtime's own tools, such as `bash`, by name. Each takes the
            call's arguments, and returns the result's text or raises ToolError.

    Attributes:
        requests: The model requests so far.
    """

    def __init__(
        self, script: Script = (), *, builtins: Mapping[str, StandIn] | None = None
    ) -> None:
        self.requests: list[ModelRequest] = []
        self.builtins = dict(builtins or {})
        self.script = script
        self._store: dict[str, Stored] = {}
        self._servers: set[Server] = set()
        self._waiters: dict[trio.Event, int] = {}
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        failure, self._failure = self._failure, None
        # The failure explains the block's own error, but must not swallow a cancellation.
        if failure is not None and (error is None or isinstance(error, Exception)):
            raise failure

    @property
    def script(self) -> Script:
        """The script in use. A sequence assigned here starts from its first answer."""
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        if not callable(script) and (isinstance(script, str) or not isinstance(script, Sequence)):
            raise TypeError(f"script must be a list of answers or a function; got {script!r:.80}")
        self._answers = iter([] if callable(script) else [expand(answer) for answer in script])
        self._script = script

    @property
    def busy_sessions(self) -> list[str]:
        """The sessions whose agent, or one of its subagents, is at work."""
        agents = (agent for server in self._servers for agent in server.agents.values())
        return sorted(agent.id for agent in agents if agent.busy)

    def options(self) -> FakeOptions:
        """Options for `open_harness(**fake.options())`."""
        return {"connect": self.connect}

    async def connect(self) -> trio.abc.Stream:
        """Start a runtime and return its stream. All runtimes of a fake share stored sessions."""
        import trio

        from ._fake_server import Server

        await trio.lowlevel.checkpoint()
        self._servers.add(server := Server(self))
        return server

    def crash(self) -> None:
        """Kill every running runtime. Stored sessions stay."""
        for server in list(self._servers):
            server.exit()

    async def wait_for_request(self, n: int = 1) -> ModelRequest:
        """Wait until `requests` has an `n`th request, counting from 1, and return it."""
        import trio

        if n < 1:
            raise ValueError(f"requests are counted from 1; got {n!r}")
        arrived = trio.Event()
        if len(self.requests) >= n:
            arrived.set()
        self._waiters[arrived] = n
        try:
            await arrived.wait()
        finally:
            del self._waiters[arrived]
        return self.requests[n - 1]

    def _answer(self, request: ModelRequest) -> Reply | HttpError | RawStream:
        self.requests.append(request)
        for arrived, n in self._waiters.items():
            if len(self.requests) >= n:
                arrived.set()
        if not callable(self._script):
            return next(self._answers, _RAN_OUT)
        try:
            return expand(self._script(request))
        except NotImplementedError:
            raise
        except BaseException as error:  # pytest.fail() raises one that is not an Exception
            self._note_failure(error)
            return HttpError(400, f"The fake's script raised {type(error).__name__}")

    def _stand_in(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            text = self.builtins[name](arguments)
            if not isinstance(text, str):
                raise TypeError(f"it must return a string, not {type(text).__name__}")
        except ToolError as error:
            return {"ok": False, "text": str(error)}
        except BaseException as error:
            self._note_failure(error)
            raise NotImplementedError(f"the stand-in for {name} raised {error!r}") from error
        return {"ok": True, "text": text}

    def _note_failure(self, error: BaseException) -> None:
        self._failure = error if self._failure is None else self._failure
