"""One run, from top to bottom: open, begin, prompt, settle, save."""

import math
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from ..._errors import HarnessError, JsonRpcError, ProtocolError
from .._agenda import Pending, Steps, Task
from .._events import AssistantMessage, Feed, GoalChanged, Retry, Usage
from ._admission import Stored, check_images, check_options, kept_apart, resolve
from ._interval import GOOD_ENDINGS, Interval
from ._mandate import Mandate
from ._options import Options
from ._output import OutputTries, output_tools
from ._prompt import Prompt, content_blocks
from ._result import Failure, RunResult, TurnError
from ._sessions import delete
from ._spec import RunSpec
from ._supervisor import Supervisor
from ._tree import Tree


class Phase(Enum):
    """Of a Run: `QUEUED`, `OPENING`, `WORKING`, then `SAVING` or `STOPPING`, and `DONE`."""

    QUEUED = auto()
    OPENING = auto()
    WORKING = auto()
    SAVING = auto()
    STOPPING = auto()
    DONE = auto()


class Run(Task[RunResult[Any]]):
    """Settles with the result, or with the error once the agent has been stopped."""

    phase: Phase = Phase.QUEUED
    """How far it has got."""
    prompted: Pending[None]
    """Done once the prompt is sent. If it fails instead, nothing was sent."""
    feed: Feed
    """The events that `RunSpec(watch=...)` asks for. It closes when the run ends."""
    log: Feed
    """With `RunSpec(log=True)`, the events without deltas, for a second reader such as a tracer."""

    def __init__(self, supervisor: Supervisor, spec: RunSpec, mandate: Mandate) -> None:
        self.spec = spec
        self.prompted = Pending(supervisor.agenda)
        self.feed = Feed(supervisor.agenda)
        self._mandate = mandate
        self._asked = mandate.options
        watched = None if spec.watch == "nothing" else self.feed
        self._interval = Interval(spec.session_id, watched, spec.deltas)
        if spec.log:
            self.log = self._interval.log = Feed(supervisor.agenda)
        self._output = OutputTries(spec.output, mandate, self._interval) if spec.output else None
        self._tree: Tree | None = None
        super().__init__(supervisor.agenda, self._take_turn(supervisor))

    @property
    def options(self) -> Options:
        """Those in force: the run's own, over its session's and the engine's."""
        return self._mandate.options

    @property
    def usage(self) -> Usage:
        """The tokens so far."""
        is_metered = self._tree and "usage" in self._tree.link.hello.features
        return self._mandate.meter.usage if is_metered else self._interval.usage

    def cancel(self) -> None:
        """Stop the agent. The run fails with TurnError `CANCELLED` once that is confirmed."""
        self.fail(Failure("CANCELLED", "the run was cancelled"))

    def fail(self, error: Exception) -> None:
        """Stop the agent, then fail with `error`. The first error wins."""
        if self.phase is not Phase.STOPPING:
            super().fail(error)

    def steer(self, prompt: Prompt) -> Pending[None]:
        """Add input that the model sees at its next step."""
        blocks, tree = content_blocks(prompt), self._tree
        self.agenda.run()
        if tree is None or self.phase is not Phase.WORKING:
            raise nothing_to_steer(self.spec.session_id)
        tree.link.need_bridge("steer()")
        check_images(tree.link, self._mandate.options, blocks)

        def steps() -> Steps[None]:
            # Input that finds the agent idle starts a turn, which this run must wait for.
            tree.steers += 1
            try:
                yield from tree.ask("trio/steer", contentBlocks=kept_apart(blocks, self.options))
            finally:
                tree.steers -= 1

        # Whoever gives up the wait must not end the count.
        return Task(self.agenda, iter(tree.spawn(steps())))

    def settle(self, value: Any = None, error: Exception | None = None) -> None:
        if isinstance(error, Failure):
            redact = self._tree.link.launch.redact if self._tree else str
            message, result = str(error), self._result()
            if error.code == "BUDGET":
                message += _last_retry(result)
            error = TurnError(redact(message), error.code, result, error.suggested_rule)
        self.phase = Phase.DONE
        self.feed.close()
        if self._interval.log:
            self._interval.log.close()
        self.prompted.settle(error=error)
        super().settle(value, error)

    def _take_turn(self, supervisor: Supervisor) -> Steps[RunResult[Any]]:
        id = self.spec.session_id
        with supervisor.turn(id, self.spec.caller) as turn:
            yield from turn
            self.phase = Phase.OPENING
            work = supervisor.attempt(id, self._perform, lambda: not self.prompted.done)
            failure = None
            try:
                yield from work
            except Exception as error:
                failure = error
            # If only the runtime's end can stop an agent, that is what we wait for.
            if self.prompted.done and (life := supervisor.life) and life.must_stop:
                self.phase = Phase.STOPPING
                yield from life.over
        if failure is not None:
            raise failure
        return self._result()

    def _perform(self, tree: Tree) -> Steps[None]:
        spec, link = self.spec, tree.link
        is_new = spec.new and self._tree is None
        self._tree = tree
        check_options(link, self._asked, spec.options.named + (["output"] if spec.output else []))
        try:
            if not (is_new or link.launch.bridge):  # The bridge resumes it as the run begins.
                yield from tree.open()
            parent = self._mandate.parent
            stored = yield from tree.begin(
                settled=spec.until == "settled",
                cwd=self._asked.cwd,
                parent=parent and parent[1],
                **({"new": True} if is_new else {}),
            )
            self._mandate.options = resolve(link, self._asked, stored, spec.session_id)
            check_images(link, self._mandate.options, spec.blocks)
            yield from self._converse(tree, stored)
        except Exception:
            yield from self._stop(tree)
            # An empty session would only clutter the list, and bind its id to this workspace.
            if tree.is_blank and not self.prompted.done:
                with suppress(HarnessError):
                    yield from delete(tree)
            raise
        finally:
            self._let_go()
            tree.interval = None
        yield from self._save(tree)

    def _converse(self, tree: Tree, stored: Stored) -> Steps[None]:
        mandate, output, blocks = self._mandate, self._output, self.spec.blocks
        if output:
            output.follow(stored)
            blocks = [*blocks, {"type": "text", "text": output.instruction}]
            mandate.submit = output.submit
        mandate.run, tree.interval = self, self._interval
        tree.authorize(mandate)
        self._prompt(tree, kept_apart(blocks, self.options), stored)
        yield from self._settle(tree)
        while output and not output.is_accepted:
            if reminder := (yield from output.reminder()):
                self._prompt(tree, content_blocks(reminder), stored)
            yield from self._settle(tree)

    def _prompt(self, tree: Tree, blocks: list[dict[str, str]], stored: Stored) -> None:
        run = self._mandate.describe()
        run["tools"] += output_tools(stored, self._output)
        options = {"run": run} if tree.link.launch.bridge else {}
        if not tree.prompt(self._interval, contentBlocks=blocks, **options).done:
            self.phase = Phase.WORKING
            self.prompted.settle()
        elif (error := self._interval.error) is not None:
            self._interval.error = None  # Another runtime may yet take the prompt.
            raise error

    def _settle(self, tree: Tree) -> Steps[None]:
        """Wait until the agent is done, and raise unless it did well."""
        interval = self._interval
        yield from tree.until(lambda: self._is_over(tree))
        while not interval.claimed and (yield from self._wakes_after_abort(tree)):
            yield from tree.until(lambda: self._is_over(tree))
        ending = interval.failure or interval.ending
        if interval.error is not None:
            raise interval.error
        if interval.discarded:
            raise Failure("ABORTED", "the prompt was discarded before it ran")
        if ending is None:
            raise Failure("NO_TURN_END", "the agent went idle without ending its turn")
        if not interval.claimed or ending.reason not in GOOD_ENDINGS:
            message = ending.message or f"the turn ended as {ending.reason!r}"
            if not interval.claimed:
                message = f"an earlier turn failed, so the prompt did not run: {message}"
            raise Failure(ending.code or ending.reason.upper(), message, interval.refusal)
        if interval.abandoned_goal:
            raise _goal_failure(interval.abandoned_goal)
        if ending.reason == "completed" and not (self._output or interval.text.strip()):
            raise Failure("EMPTY_RESPONSE", "the agent ended its turn without an answer")

    def _is_over(self, tree: Tree) -> bool:
        interval = self._interval
        if interval.is_broken_off:
            return True
        if tree.is_in_flux or tree.activity.running or not interval.rested:
            return False
        # Without the bridge, waiting for subagents is kinder than restarting the runtime.
        has_failed = bool(interval.failure or not interval.ending) and tree.link.launch.bridge
        return has_failed or not interval.claimed or self.spec.until == "idle" or tree.at_rest

    def _wakes_after_abort(self, tree: Tree) -> Steps[bool]:
        """An agent goes idle after an aborted turn, and then wakes for what came meanwhile."""
        interval, aborted = self._interval, self._interval.ending
        if interval.is_broken_off or not aborted or aborted.reason != "aborted":
            return False

        def has_woken() -> bool:
            return interval.ending is not aborted or tree.activity.running

        # It wakes at once or never, so any reply to this comes after the wake.
        reply = Task(self.agenda, tree.ask("session/wait", timeout=math.inf), public=False)
        yield from tree.until(lambda: reply.done or has_woken(), reply)
        return has_woken()

    def _save(self, tree: Tree) -> Steps[None]:
        self.phase = Phase.SAVING
        try:
            if tree.link.launch.bridge:
                yield from tree.save(release=self.spec.release)
        except JsonRpcError as error:
            raise Failure("NOT_SAVED", f"the session could not be saved: {error}") from None

    def _stop(self, tree: Tree) -> Steps[None]:
        link, sent = tree.link, self.prompted.done
        self._let_go()
        if link.launch.bridge and not link.error:
            self.phase = Phase.STOPPING
            yield from tree.stop(cancel=sent, release=self.spec.release)
        elif sent and (self._interval.is_queued or not tree.at_rest):
            # A prompt that is left in the inbox would run ahead of the next one.
            link.has_abandoned_work = True

    def _let_go(self) -> None:
        self._mandate.run = self._mandate.submit = None

    def _result(self) -> RunResult[Any]:
        interval = self._interval
        ending = interval.failure or interval.ending
        return RunResult(
            session_id=self.spec.session_id,
            final_response=interval.text,
            finish_reason=ending.reason if ending else None,
            usage=self.usage,
            heals=interval.heals,
            output=self._output.value if self._output else None,
            _record=interval.record,
        )


def nothing_to_steer(session_id: str) -> HarnessError:
    return HarnessError(f"session {session_id!r} has no running turn to steer")


def _last_retry(result: RunResult[Any]) -> str:
    """Failed requests may be what has used up a budget."""
    outcomes = [e for e in result.notifications if isinstance(e, Retry | AssistantMessage)]
    if outcomes and isinstance(last := outcomes[-1], Retry):
        return f". The last request failed with {last.code}: {last.message}"
    return ""


def _goal_failure(change: GoalChanged) -> Failure:
    message = "the runtime stopped the goal before it was reached"
    with suppress(ProtocolError):
        match change.data:
            case {"goal": {"blockedReason": {"message": str(reason)}}}:
                message += f": {reason}"
    return Failure("GOAL_BLOCKED", message)
