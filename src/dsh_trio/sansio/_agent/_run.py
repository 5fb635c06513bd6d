"""One run, from its place in the session's queue to its result."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ..._errors import (
    HarnessError,
    JsonRpcError,
    ProtocolError,
    ToolError,
    TurnError,
    UnsupportedError,
)
from .._events import Feed, GoalChanged, TurnEnded
from .._heal import HealRule
from .._pending import Pending
from .._wire import Limit
from ._interval import GOOD_ENDINGS, Interval
from ._jobs import Job
from ._output import MAX_TRIES, OutputTries
from ._phase import RUN_TRANSITIONS, Phase, Step
from ._prompt import Prompt, content_blocks
from ._result import RunResult
from ._spec import RunSpec

if TYPE_CHECKING:
    from ._tree import Tree

T = TypeVar("T")


def nothing_to_steer(session_id: str) -> HarnessError:
    return HarnessError(f"session {session_id!r} has no running turn to steer")


class Run(Pending[RunResult[Any]]):
    """Settles with the result, or with the error once the agent has been stopped."""

    def __init__(self, tree: Tree, spec: RunSpec, on_job: Callable[[Job], object] | None) -> None:
        super().__init__()
        self.spec = spec
        self.on_job = on_job
        self.phase = Phase.QUEUED
        self.prompted: Pending[None] = Pending()
        """Resolves when the prompt is sent. If it fails instead, a new run is safe."""
        self.had_turn = False
        """Whether the run ever got to the front of its session's queue."""
        self.feed = Feed()
        """The events that `spec.watch` asks for. It closes when the run ends."""
        watched = None if spec.watch == "nothing" else self.feed
        self._deltas = spec.watch.removesuffix("-deltas") if "deltas" in spec.watch else "none"
        self.interval = Interval(spec.session_id, watched, self._deltas)
        self._tree = tree
        self._peer = tree.peer
        self._output = OutputTries(spec.output) if spec.output else None
        self._steers = 0
        self._doubted: TurnEnded | None = None

    def cancel(self) -> None:
        """Stop the agent. The run fails with TurnError `CANCELLED` once that is confirmed."""
        if not self.done:
            self.fail(self._turn_error("CANCELLED", "the run was cancelled"))

    def fail(self, error: Exception) -> None:
        """Stop the agent, then fail with `error`."""
        if self.phase in (Phase.STOPPING, Phase.DONE):
            return
        sent = self.prompted.done
        if self.phase in (Phase.QUEUED, Phase.SAVING) or self._peer.end is not None:
            self._finish(error)
        elif not self._peer.bridged:
            # A prompt that is left in the inbox would run ahead of the next one.
            if sent and (self.interval.is_queued or not self._tree.at_rest):
                self._peer.abandon_work()
            self._finish(error)
        else:
            self._advance(Step.STOP)
            self._end(cancel=sent, limit="grace").when(
                lambda _: self._finish(error), lambda cause: self._give_up(error, cause)
            )

    def fail_if_working(self, error: Exception, code: str = "NOT_SAVED") -> None:
        """For trouble that cannot touch a run before its prompt, or once it has its answer.

        An error reply becomes a TurnError with `code`.
        """
        if self.phase is Phase.WORKING:
            is_reply = isinstance(error, JsonRpcError)
            self.fail(self._turn_error(code, str(error)) if is_reply else error)

    def steer(self, prompt: Prompt) -> Pending[None]:
        """Add input that the model sees at its next step."""
        blocks = content_blocks(prompt)
        self._peer.need_bridge("steer()")
        self._peer.check_images(blocks)
        if self.phase is not Phase.WORKING:
            raise nothing_to_steer(self.spec.session_id)
        reply = self._tree.request("trio/steer", contentBlocks=blocks)
        # Input that finds the agent idle starts a turn, which this run must wait for.
        self._steers += 1

        def steered() -> None:
            self._steers -= 1
            self.check()

        reply.add_done_callback(steered)
        return reply.then(lambda _: None)

    def take_turn(self) -> None:
        if refusal := self._peer.refusal():
            self._finish(refusal)
            return
        self._advance(Step.TAKE_TURN)
        self.had_turn = True
        opened = Pending.of(False) if self.spec.new else self._tree.open()
        self._when(opened, self._await_earlier_work)

    def check(self) -> None:
        """End the run if its time has come."""
        interval, tree = self.interval, self._tree
        if self.phase is not Phase.WORKING or self._steers or tree.holding:
            return
        if interval.discarded:
            self.fail(self._turn_error("ABORTED", "the prompt was discarded before it ran"))
        elif not interval.rested or tree.running:
            return
        elif not interval.claimed:
            # After an aborted turn the agent goes idle, and then wakes for what came meanwhile.
            if interval.ending is None or interval.ending.reason != "aborted":
                self._fail_stranded()
            elif self._doubted is not interval.ending:
                self._expect_wake(interval.ending)
        elif interval.failure or interval.ending is None:
            # Without the bridge, waiting for subagents is kinder than restarting the runtime.
            if self._peer.bridged or self.spec.until == "idle" or tree.at_rest:
                self.fail(self._failure())
        elif self.spec.until == "idle" or tree.at_rest:
            self._conclude(interval.ending.reason)

    @property
    def stops_agent(self) -> bool:
        """Whether the runtime has been asked to stop, and has yet to confirm."""
        return self.phase is Phase.STOPPING and self.prompted.done

    def owns_calls_of(self, session_id: str) -> bool:
        """Whether a call from this session ends with the run at the latest."""
        within = self.spec.until == "settled" or session_id == self.spec.session_id
        return self.phase is Phase.WORKING and self.interval.claimed and within

    def wants_output(self, session_id: str) -> bool:
        is_root = session_id == self.spec.session_id
        return self._output is not None and is_root and self.owns_calls_of(session_id)

    def submit_output(self, arguments: str) -> bool:
        """Raises ToolError while the model has tries left; after that, fails the run."""
        assert self._output is not None
        try:
            self._output.submit(arguments, self.interval.replies)
        except ToolError:
            if not self._output.exhausted:
                raise
            self._fail_output(self._output)
            return False
        return True

    def _await_earlier_work(self, _: object) -> None:
        """What an `until="idle"` run left going would otherwise supply this run's answer."""
        quiet = self._tree.quiet() if self.spec.until == "settled" else Pending.of(None)
        self._when(quiet, lambda _: self._begin())

    def _begin(self) -> None:
        self._tree.tools = self.spec.tools
        blocks, tools = self.spec.blocks, [tool.spec for tool in self.spec.tools.values()]
        if not self._peer.bridged:
            self._prompt(blocks)
            return
        if self.spec.output:
            blocks = [*blocks, {"type": "text", "text": self.spec.output.INSTRUCTION}]
            tools.append(self.spec.output.spec)
        # Waiting for this reply also shows that the runtime lives, before the prompt is at stake.
        begun = self._tree.request(
            "trio/run/begin", tools=tools, deltas=self._deltas, cwd=self.spec.cwd
        )
        begun.when(self._tree.opened, lambda _: None)
        self._when(begun, lambda _: self._prompt(blocks))

    def _prompt(self, blocks: list[dict[str, str]]) -> None:
        receipt = self._tree.prompt(blocks, self.interval)
        if receipt.error is not None:  # Refused at once, so it was never sent.
            self.fail(receipt.error)
            return
        self._advance(Step.PROMPT)
        self.prompted.resolve(None)
        self._when(receipt, lambda _: self.check())

    def _conclude(self, reason: str) -> None:
        output = self._output
        if reason not in GOOD_ENDINGS:
            self.fail(self._failure())
        elif goal := self.interval.abandoned_goal:
            self._fail_goal(goal)
        elif output is None or self._has_output(output):
            self._advance(Step.SETTLE)
            self.interval.close()
            saved = self._end(cancel=False, limit="reply") if self._peer.bridged else Pending.of(0)
            self._when(saved, lambda _: self._finish(None))

    def _has_output(self, output: OutputTries) -> bool:
        """If not, ask the model again or fail."""
        try:
            if output.conclude(self.interval.replies, self.interval.text):
                return True
        except Exception as error:  # From the caller's type, such as its __post_init__.
            self.fail(error)
            return False
        if output.exhausted:
            self._fail_output(output)
        else:
            self._prompt([{"type": "text", "text": f"{output.problem} {output.tool.INSTRUCTION}"}])
        return False

    def _expect_wake(self, aborted: TurnEnded) -> None:
        """The agent wakes at once or never, so any reply to this comes after the wake."""

        def answered() -> None:
            still_idle = self.interval.ending is aborted and not self._tree.running
            if self.phase is Phase.WORKING and still_idle:
                self._fail_stranded()

        self._doubted = aborted
        self._tree.request("session/wait", limit="none").add_done_callback(answered)

    def _end(self, *, cancel: bool, limit: Limit) -> Pending[Any]:
        return self._tree.end(cancel=cancel, release=self.spec.release, limit=limit)

    def _when(self, pending: Pending[T], go_on: Callable[[T], None]) -> None:
        """Go on after `pending`, unless the run has left its present phase by then."""
        phase = self.phase
        pending.when(
            lambda value: go_on(value) if self.phase is phase else None,
            lambda error: self.fail(self._explain(error)) if self.phase is phase else None,
        )

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, JsonRpcError):
            if self.phase is Phase.SAVING:
                return self._turn_error("NOT_SAVED", f"the session could not be saved: {error}")
            if not self._peer.bridged and error.message.endswith("already exists"):
                return UnsupportedError(f"{error}, and this runtime resumes only with the bridge")
        return error

    def _give_up(self, error: Exception, cause: Exception) -> None:
        self._peer.stop_failed(cause)
        self._finish(error)  # The first error wins.

    def _finish(self, error: Exception | None) -> None:
        self._advance(Step.FINISH)
        self.interval.close()
        self.feed.close()
        if error is None:
            self.resolve(self._result())
        else:
            self.reject(error)
            self.prompted.reject(error)

    def _advance(self, step: Step) -> None:
        self.phase = RUN_TRANSITIONS[self.phase][step]

    def _fail_stranded(self) -> None:
        self.fail(self._failure("an earlier turn failed, so the prompt did not run: "))

    def _fail_goal(self, change: GoalChanged) -> None:
        message = "the runtime stopped the goal before it was reached"
        with suppress(ProtocolError):
            match change.data:
                case {"goal": {"blockedReason": {"message": str(reason)}}}:
                    message += f": {reason}"
        self.fail(self._turn_error("GOAL_BLOCKED", message))

    def _fail_output(self, output: OutputTries) -> None:
        message = f"the model gave no valid output in {MAX_TRIES} tries. {output.problem}"
        self.fail(self._turn_error("INVALID_OUTPUT", message))

    def _failure(self, preface: str = "") -> TurnError:
        ending = self.interval.failure or self.interval.ending
        if ending is None:
            return self._turn_error("NO_TURN_END", "the agent went idle without ending its turn")
        message = preface + (ending.message or f"the turn ended as {ending.reason!r}")
        if refusal := self.interval.refusal:
            message += f"\n{refusal.advice}"
        error = self._turn_error(ending.code or ending.reason.upper(), message)
        if refusal and (rule := refusal.data.get("rule")):
            error.suggested_rule = HealRule(**rule)
        return error

    def _turn_error(self, code: str, message: str) -> TurnError:
        return TurnError(f"{code}: {self._peer.redact(message)}", code, self._result())

    def _result(self) -> RunResult[Any]:
        interval = self.interval
        ending = interval.failure or interval.ending
        return RunResult(
            session_id=self.spec.session_id,
            final_response=interval.text,
            finish_reason=ending.reason if ending else None,
            usage=interval.usage,
            heals=interval.heals,
            output=self._output.value if self._output else None,
            _frames=interval.frames,
        )
