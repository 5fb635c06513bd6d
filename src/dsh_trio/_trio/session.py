"""A conversation with the agent."""

import inspect
import os
from collections.abc import Awaitable, Callable
from typing import Any, Self, Unpack, overload

import trio

from .._checks import StrPath, known_options
from .._current import current_job
from .._errors import HarnessError, SessionBusyError
from .._misuse import ASYNC_SESSION, AsyncOnly
from .._options import AgentOptions
from ..sansio import Event, Options, Prompt, RunResult, RunSpec, Until, Watch, check_session_id
from .driver import Driver
from .options import with_absolute_paths
from .run import RunBlock

_RUN_KEYWORDS = ("output", "until", "session_id (not on a session)", "timeout (in blocking code)")


class RunOptions(AgentOptions, total=False):
    """The keywords of `run`, beside `output`."""

    until: Until
    on_notification: Callable[[Event], Awaitable[object] | object] | None


class StreamOptions(AgentOptions, total=False):
    """The keywords of `stream`, beside `output`."""

    until: Until
    subagent_deltas: bool


class Session(AsyncOnly):
    """A handle from `harness.session()`. The session is created or resumed on first use."""

    _advice = ASYNC_SESSION

    def __init__(
        self,
        place: Callable[[str], Driver],
        id: str | None,
        options: Options,
        one_shot: bool = False,
    ) -> None:
        self._is_unseen = id is None
        self._id = f"session-{os.urandom(16).hex()}" if id is None else check_session_id(id)
        self._place = place
        self._options = options
        self._one_shot = one_shot

    @property
    def id(self) -> str:
        """The name under which it is stored."""
        self._is_unseen = False  # Whoever knows the id may store a session under it.
        return self._id

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @overload
    async def run[T](
        self, prompt: Prompt, *, output: type[T], **options: Unpack[RunOptions]
    ) -> RunResult[T]: ...

    @overload
    async def run(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> RunResult[Any]: ...

    async def run(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> RunResult[Any]:
        """Prompt the agent and return its answer, or raise TurnError.

        Runs on one session take turns. Cancelling, or an exception in `on_notification`, stops
        the agent, its tools and its subagents before this returns.
        """
        callback = options.pop("on_notification", None)
        if callback is not None and not callable(callback):
            raise TypeError("on_notification must be a function")
        async with self._open(prompt, output, "events" if callback else "nothing", options) as run:
            if callback:
                async for event in run:
                    if inspect.isawaitable(outcome := callback(event)):
                        await outcome
            return await run.wait()

    @overload
    def stream[T](
        self, prompt: Prompt, *, output: type[T], **options: Unpack[StreamOptions]
    ) -> RunBlock[T]: ...

    @overload
    def stream(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[StreamOptions]
    ) -> RunBlock[Any]: ...

    def stream(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[StreamOptions]
    ) -> RunBlock[Any]:
        """Like `run`, with live events, for `async with`. Leaving the block stops the agent.

        Deltas are this session's alone unless you ask for `subagent_deltas`.
        """
        watch: Watch = "tree-deltas" if options.pop("subagent_deltas", False) else "root-deltas"
        return self._open(prompt, output, watch, options)

    async def steer(self, prompt: Prompt) -> None:
        """Add input to the running turn. Raises HarnessError if there is none."""
        driver = self._place(self.id)
        await driver.ask(driver.engine.steer, self.id, prompt)

    async def fork(
        self, before: int | None = None, id: str | None = None, **options: Unpack[AgentOptions]
    ) -> Session:
        """A new session with this one's history, and this handle's options under `options`.

        With `before`, the `seq` of a UserMessage, it has what precedes that message. The two
        sessions share one workspace, which is not copied.
        """
        if options.get("cwd") is not None:
            raise ValueError("a fork has the workspace of its origin, so it takes no cwd")
        fork = Session(self._place, id, self._options.add(**with_absolute_paths(options)))
        driver = self._place(self.id)
        await driver.ask(driver.engine.fork, self.id, fork.id, before, caller=current_job.get())
        return fork

    async def compact(self) -> bool:
        """Have the model summarise the history now. Returns False if there was too little."""
        driver, caller = self._place(self.id), current_job.get()
        return await driver.ask(driver.engine.compact, self.id, self._options, caller=caller)

    async def delete(self) -> None:
        """After its queued runs, remove the session, its subagents and what only they had stored.

        Raises SessionNotFoundError, or SessionBusyError if another process has it open.
        """
        while True:
            driver, caller = self._place(self.id), current_job.get()
            try:
                return await driver.ask(driver.engine.delete, self.id, caller=caller)
            except SessionBusyError as error:
                # Another runtime of this pool may have one of its subagents open.
                busy_id = error.session_id
                holder = self._place(busy_id)
                if holder is driver or not holder.engine.holds(busy_id):
                    raise
            await holder.ask(holder.engine.release, busy_id, caller=caller)

    async def set_title(self, text: str) -> None:
        """Store a title of up to 80 bytes, which `harness.sessions()` shows."""
        driver = self._place(self.id)
        await driver.ask(driver.engine.set_title, self.id, text)

    async def history(self) -> list[Event]:
        """Every stored event, oldest first. Raises SessionNotFoundError if nothing is stored."""
        driver = self._place(self.id)
        return await driver.ask(driver.engine.history, self.id)

    async def get_working_directory(self) -> str:
        """Where the session's commands run."""
        driver = self._place(self.id)
        return await driver.ask(driver.engine.working_directory, self.id, cwd=self._options.cwd)

    async def set_working_directory(self, path: StrPath) -> str:
        """Change it, relative to the present one, and return the absolute path."""
        driver, cwd = self._place(self.id), self._options.cwd
        return await driver.ask(driver.engine.working_directory, self.id, os.fspath(path), cwd=cwd)

    async def aclose(self) -> None:
        """After its queued runs, free the session in the runtime. Using it again resumes it.

        This stops its background jobs. Cancelling ends the wait, and the release goes on.
        """
        driver = self._place(self.id)
        await driver.wait(driver.call(driver.engine.release, self.id, caller=current_job.get()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        driver = self._place(self.id)
        if driver.engine.is_using(self.id):  # Another handle's run is no reason to wait here.
            driver.call(driver.engine.release, self.id)
            return
        try:
            await self.aclose()
        except HarnessError, trio.Cancelled:
            if error is None:  # The body's own failure is the one to report.
                raise

    def _open(self, prompt: Prompt, output: Any, watch: Watch, options: Any) -> RunBlock[Any]:
        until = options.pop("until", "settled")
        own = "subagent_deltas" if watch.endswith("deltas") else "on_notification"
        known_options(options, AgentOptions.__optional_keys__, [own, *_RUN_KEYWORDS])
        base = self._options.add(**with_absolute_paths(options))
        is_new = self._is_unseen
        spec = RunSpec(self.id, prompt, output=output, until=until, watch=watch, base=base)
        spec.new, spec.release = is_new, self._one_shot
        return RunBlock(self._place, spec)
