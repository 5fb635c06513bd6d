"""The whole client side of the protocol: bytes and the time in, bytes and events out."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Unpack

from ... import _checks as check
from ..._options import AgentOptions
from .._agenda import Agenda, Machine, Pending, Steps, Task
from .._events import Event
from .._heal import Rules, checked_rules
from .._wire import REQUEST_TIMEOUT, Dispatcher
from . import _sessions
from ._admission import require
from ._delegation import delegate
from ._life import Life
from ._link import Launched, Link, Timeouts
from ._mandate import Delegate, Mandate
from ._meter import Meter
from ._options import Options
from ._orders import Job
from ._prompt import Prompt, check_session_id
from ._run import Phase, Run, nothing_to_steer
from ._sessions import SessionInfo
from ._spec import RunSpec
from ._supervisor import Supervisor
from ._tree import Tree


class Engine(Machine):
    """Runs agents on one runtime at a time, and asks for a new one when that is lost.

    `heal` holds rules, or is a function that gives them, which becomes a Job before each model
    request. The options lie over those in `base`. See docs/embedding.md.
    """

    def __init__(
        self,
        *,
        heal: Rules = (),
        startup_timeout: float | None = None,
        request_timeout: float | None = None,
        shutdown_grace: float | None = None,
        base: Options | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        super().__init__(Agenda())
        self.set_heal_rules(heal)
        self._options = (base or Options()).add(**options)
        self._run_ids = count(1)
        timeouts = Timeouts(
            startup_timeout or 60, request_timeout or REQUEST_TIMEOUT, shutdown_grace or 10
        )

        def new_life() -> Life:
            # A budget is for one run, and no run started the turns that these serve.
            defaults = Mandate(self.agenda, self._options, Meter(self.agenda, None), self._delegate)
            return Life(Link(self.agenda, timeouts, defaults), lambda: self._heal_rules)

        self._supervisor = Supervisor(self.agenda, new_life)
        self._delegate: Delegate = partial(delegate, self._supervisor, self._run_ids)

    # What the driver tells it

    def connect(self, launch: Launched) -> None:
        """The runtime that `StartRuntime` asked for is running."""
        self._life.connect(launch)

    def start_failed(self, error: Exception) -> None:
        """It could not be started. Whoever waits for it gets `error`."""
        self._life.launched.fail(error)
        self._life.link.exited.settle()

    def receive_data(self, data: bytes) -> None:
        """Take in the next bytes of the runtime's stdout."""
        self._life.link.receive_data(data)

    def receive_stderr(self, data: bytes) -> None:
        """Take in the next bytes of its stderr, which explain a failed start or a crash."""
        self._life.link.receive_stderr(data)

    def receive_eof(self, exit_code: int | None = None, cause: OSError | None = None) -> None:
        """The runtime is gone, and you have passed on all its output."""
        self._life.link.receive_exit(exit_code, cause)

    def data_to_send(self) -> bytes:
        """Whole frames for the runtime's stdin, to be written in order and in full."""
        self.agenda.run()
        return self._life.link.data_to_send() if self._supervisor.life else b""

    # What the user asks of it

    @property
    def dispatcher(self) -> Dispatcher | None:
        """That of the present runtime, if one is up."""
        life = self._supervisor.serving
        return life.link if life else None

    def start(self) -> Pending[object]:
        """Start a runtime unless one is up. Every other call does so too, when it needs to."""
        return Task(self.agenda, self._supervisor.runtime())

    def close(self) -> Pending[None]:
        """Fail all runs, and have the runtime save and exit. Keep driving until this is done."""
        return Task(self.agenda, self._supervisor.close())

    def set_heal_rules(self, rules: Rules) -> None:
        """Replace the rules from the next model request on."""
        self._heal_rules = checked_rules(rules)

    def run(self, spec: RunSpec) -> Run:
        """Queue a run behind the session's others."""
        mandate = self._mandate(spec.session_id, spec.options, spec.caller)
        mandate.deltas, mandate.context = spec.deltas, spec.context
        mandate.waits_for_subagents = spec.until == "settled"
        return Run(self._supervisor, spec, mandate)

    def steer(self, session_id: str, prompt: Prompt) -> Pending[None]:
        """Add input to the session's present run."""
        life = self._supervisor.serving
        if life:
            life.link.need_bridge("steer()")
        tree = life and life.forest.trees.get(session_id)
        for mandate in tree.mandates.values() if tree else ():
            if isinstance(mandate.run, Run) and mandate.run.phase is Phase.WORKING:
                return mandate.run.steer(prompt)
        raise nothing_to_steer(session_id)

    def resume(self, session_id: str) -> Pending[None]:
        """Open a stored session, or fail with SessionNotFoundError."""
        return self._attempt(session_id, _sessions.resume)

    def release(self, session_id: str, *, caller: Job | None = None) -> Pending[None]:
        """After its queued runs, stop and free the session in the runtime. It stays stored."""

        def steps() -> Steps[None]:
            if (life := self._supervisor.serving) and life.link.usable:
                life.link.need_bridge("releasing a session with aclose()")
                with life.forest.using(session_id) as tree:
                    yield from tree.save(release=True)

        return self._in_turn(session_id, caller, steps())

    def fork(
        self, session_id: str, new_id: str, before: int | None = None, *, caller: Job | None = None
    ) -> Pending[None]:
        """Store a copy of the session, after its queued runs, or of what precedes `before`."""
        check_session_id(new_id)

        def fork(tree: Tree) -> Steps[None]:
            return _sessions.fork(tree, self._life.forest, new_id, before)

        steps = self._once(session_id, "fork()", fork)
        if before is None:
            return self._in_turn(session_id, caller, steps)
        if isinstance(before, bool) or not isinstance(before, int):
            raise TypeError(f"before is the seq of a UserMessage, not {type(before).__name__}")
        return Task(self.agenda, steps)

    def compact(
        self, session_id: str, options: Options | None = None, *, caller: Job | None = None
    ) -> Pending[bool]:
        """After its queued runs, summarise the session's history. `fail` stops that."""
        mandate = self._mandate(session_id, options or Options(), caller)
        steps = self._once(session_id, "compact()", partial(_sessions.compact, mandate=mandate))
        return self._in_turn(session_id, caller, steps)

    def delete(self, session_id: str, *, caller: Job | None = None) -> Pending[None]:
        """After its queued runs, remove the session and all that is stored for it alone."""
        steps = self._once(session_id, "delete()", _sessions.delete)
        return self._in_turn(session_id, caller, steps)

    def set_title(self, session_id: str, text: str) -> Pending[object]:
        """Store the title that `sessions` shows."""
        check.text("a title", text)
        return self._attempt(session_id, partial(_sessions.set_title, text=text))

    def working_directory(
        self, session_id: str, change_to: str | None = None, *, cwd: str | None = None
    ) -> Pending[str]:
        """Read the session's working directory, or change it. `cwd` is a new one's workspace."""
        has_changed = False

        def steps(tree: Tree) -> Steps[str]:
            nonlocal has_changed
            yield from _sessions.open_for_directory(tree, cwd)
            has_changed = change_to is not None
            return (yield from _sessions.working_directory(tree, change_to))

        check_session_id(session_id)
        # A relative change must not be made twice.
        work = self._supervisor.attempt(session_id, steps, lambda: not has_changed)
        return Task(self.agenda, work)

    def sessions(self, *, subagents: bool = False) -> Pending[list[SessionInfo]]:
        """The stored sessions, newest first."""
        work = partial(_sessions.list_sessions, subagents=subagents)
        return Task(self.agenda, self._supervisor.attempt("", work))

    def history(self, session_id: str) -> Pending[list[Event]]:
        """Every stored event of a session, without opening it."""
        return self._attempt(session_id, _sessions.history)

    @property
    def load(self) -> int:
        """A measure of the runs and other calls that have yet to end."""
        return self._supervisor.load

    def is_using(self, session_id: str) -> bool:
        """Whether a run or another call on this session has yet to end."""
        return session_id in self._supervisor.users

    def holds(self, session_id: str) -> bool:
        """Whether this engine has the session open, or is about to."""
        life = self._supervisor.serving
        return self.is_using(session_id) or bool(life and session_id in life.forest.trees)

    @property
    def _life(self) -> Life:
        if self._supervisor.life is None:
            raise RuntimeError("the engine has not asked for a runtime")
        return self._supervisor.life

    def _attempt[T](self, session_id: str, work: Callable[[Tree], Steps[T]]) -> Pending[T]:
        return Task(self.agenda, self._supervisor.attempt(check_session_id(session_id), work))

    def _once[T](self, session_id: str, feature: str, work: Callable[[Tree], Steps[T]]) -> Steps[T]:
        """For what is not safe to repeat: first make sure that the runtime lives."""
        has_asked = False

        def steps(tree: Tree) -> Steps[T]:
            nonlocal has_asked
            require(tree.link, feature)
            yield from tree.ask("trio/ping")
            has_asked = True
            return (yield from work(tree))

        return self._supervisor.attempt(check_session_id(session_id), steps, lambda: not has_asked)

    def _in_turn[T](self, session_id: str, caller: Job | None, work: Steps[T]) -> Pending[T]:
        def steps() -> Steps[T]:
            with self._supervisor.turn(session_id, caller) as turn:
                yield from turn
                return (yield from work)

        check_session_id(session_id)
        return Task(self.agenda, steps())

    def _mandate(self, session_id: str, options: Options, caller: Job | None) -> Mandate:
        options = self._options.under(options)
        # A task that a tool has left behind no longer works for the tool's run.
        payer = caller.meter if caller and not caller.done else None
        meter = Meter(self.agenda, options.budget, payer)
        id = next(self._run_ids)
        return Mandate(self.agenda, options, meter, self._delegate, id, session_id, caller=caller)
