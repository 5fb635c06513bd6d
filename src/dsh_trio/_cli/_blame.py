"""Whose fault a failure is. Only the task's own becomes its result, which a rerun skips."""

from __future__ import annotations

import math
import tempfile

import trio

from dsh_trio import Event, HarnessError, LaunchError, Pool, ToolCall, UnsupportedError
from dsh_trio._cli._outcome import Outcome

_THE_TASKS_OWN = {"BUDGET", "CONTEXT_WINDOW_EXCEEDED", "GOAL_BLOCKED", "INVALID_OUTPUT"}
_STOPS_EVERY_TASK = {
    *("MISSING_CREDENTIAL", "INVALID_CREDENTIAL", "QUOTA", "ACCOUNT_QUOTA", "NOT_SAVED"),
    *("CONNECTION_REFUSED", "UNKNOWN_HOST", "UNREACHABLE", "BAD_CERTIFICATE", "BAD_ADDRESS"),
}
# AUTH is here because some gateways answer 403 to a single prompt that their filter dislikes.
_MAY_PASS = {"AUTH", "NOT_FOUND", "RATE_LIMIT", "SERVER", "TRANSPORT", "TIMEOUT", "RUNTIME_LOST"}

CHECK_PROMPT = "This is a connection check. Use no tools, and reply with the word OK."
_LEAST_CHECK_SECONDS = 60


class Stopped(Exception):
    """No task can succeed until the user mends the cause of `outcome`."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"{outcome.code}: {outcome.message}")
        self.outcome = outcome


class Blame:
    """A code may not tell: a 400 can mean a bad prompt, or a model name that fails every prompt.

    So after such a failure we send a prompt that cannot be at fault, and see if that fails too.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._checking = trio.Lock()
        self._last_good_check = -math.inf

    async def is_result(self, outcome: Outcome, seconds: float) -> bool:
        """False if the task should be left to do. Raises Stopped if all the others should, too."""
        if outcome.status in ("ok", "truncated") or outcome.code in _THE_TASKS_OWN:
            return True
        if outcome.code in _STOPS_EVERY_TASK:
            raise Stopped(outcome)
        failed_at = trio.current_time()
        async with self._checking:
            if self._last_good_check < failed_at:  # Tasks that fail together share one check.
                started = trio.current_time()
                if (check := await self._check(max(seconds, _LEAST_CHECK_SECONDS))).code:
                    raise Stopped(check)
                self._last_good_check = started
        return outcome.status == "timeout" or outcome.code not in _MAY_PASS

    async def _check(self, seconds: float) -> Outcome:
        """An outcome with no code if the model answers."""
        outcome = Outcome()
        with trio.move_on_after(seconds), tempfile.TemporaryDirectory() as empty:
            try:
                try:
                    await self._ask(empty)
                except UnsupportedError:  # On older runtimes, all sessions share one workspace.
                    await self._ask(None)
            except LaunchError:
                raise
            except HarnessError as error:
                outcome.failed(error)
            return outcome
        outcome.timed_out(seconds)
        return outcome

    async def _ask(self, workspace: str | None) -> None:
        def stop_at_a_call(event: Event) -> None:
            if isinstance(event, ToolCall):  # The model has answered, and is to do no work.
                scope.cancel()

        with trio.CancelScope() as scope:
            await self._pool.run(CHECK_PROMPT, cwd=workspace, on_notification=stop_at_a_call)
