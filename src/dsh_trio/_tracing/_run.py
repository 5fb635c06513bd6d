"""The trace of one run: which agent an event belongs to, and what ends when the run does."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context
from opentelemetry.trace import Tracer

from .. import sansio
from .._errors import ToolError
from ..sansio import Event, Job, Run, TurnError
from ._agent import Agent
from ._spans import CANCELLED, Place, route, tokens

# An earlier run's subagent can be woken again, with no SubagentStarted.
_SHOWS_WORK = (sansio.TurnStarted, sansio.StepStarted, sansio.RequestEnded, sansio.ToolCall)


class RunTrace:
    """Make it in the caller's context, and call `catch_up` whenever `run.log` is ready."""

    def __init__(self, tracer: Tracer, run: Run) -> None:
        now, id = time.time_ns(), run.spec.session_id
        self._run = run
        place = Place(tracer, context.get_current(), now)
        self._root = Agent(id, place, now, route(run.options.provider, run.options.model))
        self._agents = {id: self._root}
        """Those whose spans are open, each after its parent."""

    def catch_up(self) -> bool:
        """Trace what has happened since the last call, and tell whether the run is over."""
        while (event := self._run.log.take()) is not None:
            with _sparing_the_run():
                self._observe(event)
        while self._run.done and self._agents:
            with _sparing_the_run():
                self._end_with_the_run(self._agents.popitem()[1])
        return self._run.done

    @contextmanager
    def serving(self, job: Job) -> Iterator[None]:
        """Make the job's call the current span. The job's task has a context of its own."""
        self.catch_up()
        agent = self._agents.get(job.session_id, self._root)
        call = agent.calls.get(job.call_id)
        with _sparing_the_run():
            context.attach((call or agent).span.inside.context)
        try:
            yield
        except BaseException as error:
            if call and not isinstance(error, ToolError):
                call.cause = _code(error) if isinstance(error, Exception) else CANCELLED
            raise
        finally:
            if call and job.kind in ("tool", "after_tool"):
                call.is_python |= job.kind == "tool"
                call.returned = time.time_ns()

    def _observe(self, event: Event) -> None:
        id, now, stored = event.session_id or "", time.time_ns(), event.time
        when = now if stored is None else min(round(stored * 1000) * 1_000_000, now)
        if id not in self._agents and isinstance(event, (sansio.SubagentStarted, *_SHOWS_WORK)):
            parent_id = event.parent_id if isinstance(event, sansio.SubagentStarted) else ""
            parent = self._agents.get(parent_id, self._root)
            self._agents[id] = Agent(id, parent, when, parent.route)
        if (agent := self._agents.get(id)) is None:
            return
        if isinstance(event, sansio.SubagentFinished) and agent is not self._root:
            del self._agents[id]
            error = None if event.status == "ok" else agent.failure or "SUBAGENT_ERROR"
            agent.end(agent.resting_since or when, error, {})
        else:
            agent.observe(event, when)

    def _end_with_the_run(self, agent: Agent) -> None:
        now, error = time.time_ns(), self._run.error
        code = None if error is None else _code(error)
        if agent is self._root:
            agent.end(now, code, tokens(self._run.usage))
        elif agent.resting_since:
            agent.end(agent.resting_since, agent.failure, {})
        else:
            agent.end(now, code, {"dsh_trio.unfinished": True} if error is None else {})


def _code(error: Exception) -> str:
    return error.code if isinstance(error, TurnError) else type(error).__name__


@contextmanager
def _sparing_the_run() -> Iterator[None]:
    """The SDK lets the exceptions of samplers and span processors through."""
    try:
        yield
    except Exception:
        logging.getLogger("dsh_trio").exception("a span could not be recorded")
