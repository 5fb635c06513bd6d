"""Whose fault a failure is. Only the task's own becomes its result, which a rerun skips."""

import math
import tempfile
from collections.abc import Iterable
from contextlib import suppress

import trio

from dsh_trio import (
    AgentOptions,
    Event,
    HarnessError,
    LaunchError,
    Pool,
    ToolCall,
    UnsupportedError,
)
from dsh_trio._cli._options import FLAGS_ROUTE, Route
from dsh_trio._cli._outcome import Outcome

_THE_TASKS_OWN = {"BUDGET", "GOAL_BLOCKED", "INVALID_OUTPUT"}
_STOPS_THE_ROUTE = {
    *("MISSING_CREDENTIAL", "INVALID_CREDENTIAL", "QUOTA", "ACCOUNT_QUOTA"),
    *("CONNECTION_REFUSED", "UNKNOWN_HOST", "UNREACHABLE", "BAD_CERTIFICATE", "BAD_ADDRESS"),
}
# AUTH is here because some gateways answer 403 to a single prompt that their filter dislikes.
_MAY_PASS = {
    *("AUTH", "NOT_FOUND", "RATE_LIMIT", "SERVER", "TRANSPORT", "TIMEOUT", "RUNTIME_LOST"),
    *("STREAM_CLOSED", "GATEWAY_ERROR", "GUARD_FAILED"),
}

CHECK_PROMPT = "This is a connection check. Use no tools, and reply with the word OK."
_LEAST_CHECK_SECONDS = 60
_DELETE_SECONDS = 5


class Stopped(Exception):
    """No task can succeed until the user mends the cause of `outcome`."""

    def __init__(self, outcome: Outcome, route: Route) -> None:
        super().__init__(f"{outcome.code}: {outcome.message}")
        self.outcome = outcome
        self.route = route


class Blame:
    """A code may not tell: a 400 can mean a bad prompt, or a model name that fails every prompt.

    So after such a failure we send a prompt that cannot be at fault, and see if that fails too.
    `routes` are the providers and models of the tasks to do, each of which can fail on its own.
    """

    def __init__(self, pool: Pool, routes: Iterable[Route] = (FLAGS_ROUTE,)) -> None:
        self.broken: dict[Route, Outcome] = {}
        """The routes on which no task can succeed, and why."""
        self._pool = pool
        self._checking = {route: trio.Lock() for route in routes}
        self._last_good_check = dict.fromkeys(self._checking, -math.inf)

    async def is_result(self, outcome: Outcome, seconds: float, route: Route = FLAGS_ROUTE) -> bool:
        """False if the task should be left to do. Raises Stopped if all the others should, too."""
        code = outcome.code
        is_own_timeout = outcome.status == "timeout" and not outcome.retried
        if code == "BUDGET" or outcome.status == "timeout":  # An outage can be what spent either.
            code = next(iter(outcome.retried.values()), code)
        if outcome.status in ("ok", "truncated") or code in _THE_TASKS_OWN:
            return True
        if code == "NOT_SAVED":
            raise Stopped(outcome, route)
        if code in _STOPS_THE_ROUTE:
            self.broken[route] = outcome
        else:
            await self._check_since(trio.current_time(), route, max(seconds, _LEAST_CHECK_SECONDS))
        if len(self.broken) == len(self._checking):
            raise Stopped(self.broken[route], route)
        return route not in self.broken and (is_own_timeout or code not in _MAY_PASS)

    async def _check_since(self, failed_at: float, route: Route, seconds: float) -> None:
        async with self._checking[route]:
            # Tasks that fail together share one check.
            if route not in self.broken and self._last_good_check[route] < failed_at:
                started = trio.current_time()
                if (check := await self._check(route, seconds)).code:
                    self.broken[route] = check
                else:
                    self._last_good_check[route] = started

    async def _check(self, route: Route, seconds: float) -> Outcome:
        """An outcome with no code if the model answers."""
        outcome = Outcome()
        with trio.move_on_after(seconds), tempfile.TemporaryDirectory() as empty:
            try:
                await self._ask_harmlessly(route, empty)
            except LaunchError:
                raise
            except HarnessError as error:
                outcome.failed(error)
            return outcome
        outcome.timed_out(seconds)
        return outcome

    async def _ask_harmlessly(self, route: Route, empty: str) -> None:
        # Some runtimes have no sandbox, and on some all sessions share one workspace.
        precautions: list[AgentOptions] = [
            {"cwd": empty, "permission_mode": "read-only"},
            {"cwd": empty},
        ]
        for options in precautions:
            with suppress(UnsupportedError):
                return await self._ask(route, options)
        return await self._ask(route, {})

    async def _ask(self, route: Route, options: AgentOptions) -> None:
        def stop_at_a_call(event: Event) -> None:
            if isinstance(event, ToolCall):  # The model has answered, and is to do no work.
                scope.cancel()

        options = {**options, "provider": route.provider, "model": route.model}
        session = self._pool.session(**options)
        try:
            with trio.CancelScope() as scope:
                await session.run(CHECK_PROMPT, on_notification=stop_at_a_call)
        finally:  # It would crowd the user's own out of the list.
            with trio.move_on_after(_DELETE_SECONDS, shield=True), suppress(HarnessError):
                await session.delete()
