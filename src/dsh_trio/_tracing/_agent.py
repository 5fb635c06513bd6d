"""From one session's events to its spans: the agent's, its model requests' and its calls'."""

from functools import cached_property

from .. import sansio
from ..sansio import Event, Usage
from ._call import Call
from ._spans import CANCELLED, Attributes, Place, Span, route, tokens

_NO_SUMMARY = "COMPACTION_FAILED"
_SECOND = 1_000_000_000
_STARTS_SUBAGENTS = ("subagent", "subagent_fork", "workflow")


class Agent:
    """The run's own agent if it is given a Place, or else a subagent of the Agent given."""

    def __init__(self, id: str, above: Agent | Place, start: int, route: Attributes) -> None:
        self.id = id
        self.route = route
        self.usage = Usage()
        self.calls: dict[str, Call] = {}
        self.failure: str | None = None
        """The code of its last turn, if that failed."""
        self.resting_since: int | None = None
        self._above = above
        self._start = start
        self._candidates = above._calls_that_may_start(id) if isinstance(above, Agent) else []
        self._origin: Call | None = None
        self._finish_reason: str | None = None
        self._retries = self._heals = 0
        self._is_compacting = False
        self._asking_since: int | None = None
        self._answered: tuple[sansio.RequestEnded, int] | None = None
        """A request whose span waits for the event that says how it went."""
        self._notes: Attributes = {}
        """For the span of the present request."""

    @cached_property
    def span(self) -> Span:
        """Made when first needed. By then a subagent has its task, which shows whose call it is."""
        self._find_origin(None)
        if self._origin:
            name, place = self._origin.name, self._origin.span.inside
        else:
            name = None
            place = self._above.span.inside if isinstance(self._above, Agent) else self._above
        attributes = {"gen_ai.conversation.id": self.id, "gen_ai.agent.name": name, **self.route}
        return Span(place, "invoke_agent", name, self._start, attributes)

    def observe(self, event: Event, time: int) -> None:
        match event:
            case sansio.TurnStarted():
                self.resting_since = None
            case sansio.UserMessage():
                self._find_origin(event.text)
            case Event(type="request/context", data={"provider": str(name), "model": str(model)}):
                self.route = route(name, model)
            case sansio.StepStarted():
                self._end_request(time)
                self._asking_since = time
            case sansio.RequestEnded():
                self._end_request(time, _NO_SUMMARY if self._is_compacting else None)
                self._answered, self._asking_since = (event, time), None
                self.route = route(event.provider, event.model)
            case sansio.Healed():
                self._heals += 1
                self._notes["dsh_trio.heal.repairs"] = event.repairs
                self._notes["dsh_trio.heal.evidence"] = event.evidence
            case sansio.HealRefused():
                self._notes["dsh_trio.heal.refusal"] = event.code
            case sansio.AssistantMessage():
                self._end_request(time, CANCELLED if event.interrupted else None, event.usage)
            case sansio.AttemptDiscarded(code=None | "ABORTED"):
                self._end_request(time, CANCELLED)
            case sansio.AttemptDiscarded():
                self._end_request(time, event.code, Usage())
            case sansio.Compacted():
                self._end_request(time, None, event.usage)
            case Event(type="compaction/start" | "compaction/end"):
                self._end_request(time, _NO_SUMMARY if self._is_compacting else None)
                self._is_compacting = event.type == "compaction/start"
                self._asking_since = None if self.resting_since else time
            case sansio.Retry():
                self._retries += 1
                self._notes["dsh_trio.retry"] = event.attempt
                self._asking_since = time + int(event.delay * _SECOND)
            case sansio.ToolCall():
                if twin := self.calls.get(event.call_id):  # Only the bridge refuses a repeated id.
                    twin.end(time, None)
                self.calls[event.call_id] = Call(event, self.span.inside, time)
            case sansio.ToolResult() if event.call_id in self.calls:
                self.calls.pop(event.call_id).finish(event, time)
            case sansio.TurnEnded():
                is_good = event.reason in ("completed", "max-tokens")
                code = CANCELLED if event.reason == "aborted" else event.code
                self.failure = None if is_good else code or event.reason.upper()
                self._end_request(time, self.failure)
                self._finish_reason, self.resting_since = event.reason, time
                self._asking_since, self._notes = None, {}

    def end(self, time: int, error: str | None, attributes: Attributes) -> None:
        """What is still open ends with it, in the same way."""
        is_asking = self._asking_since is not None and self._asking_since <= time
        self._end_request(time, error, Usage() if is_asking else None)
        while self.calls:
            self.calls.popitem()[1].end(time, error)
        summary = {
            "gen_ai.response.finish_reasons": self._finish_reason and [self._finish_reason],
            "dsh_trio.retries": self._retries,
            "dsh_trio.heals": self._heals,
        }
        self.span.end(time, error, self.route | tokens(self.usage) | summary | attributes)
        if self._origin and error != CANCELLED:
            self._origin.cause = None

    def _end_request(self, time: int, error: str | None = None, usage: Usage | None = None) -> None:
        """With `usage`, there was a request even if no bridge was there to report it."""
        if self._answered:
            (request, arrival), self._answered = self._answered, None
            # RequestEnded has no time of its own, and we may have been slow to read it.
            time, usage = min(time, arrival), request.usage
            start = time - int(request.seconds * _SECOND)
        elif usage is not None and self._asking_since is not None:
            start, self._asking_since = self._asking_since, None
        else:
            return
        agent: Agent | Place = self
        while isinstance(agent, Agent):
            agent.usage += usage
            agent = agent._above
        notes, self._notes = self._notes | {"dsh_trio.compaction": self._is_compacting or None}, {}
        attributes = {"gen_ai.conversation.id": self.id, "gen_ai.request.stream": True}
        model = self.route["gen_ai.request.model"]
        span = Span(self.span.inside, "chat", model, start, attributes | self.route)
        span.end(time, error, tokens(usage) | notes)

    def _calls_that_may_start(self, session_id: str) -> list[Call]:
        """The session of one of `subagents` has that name before its last dash."""
        name, calls = session_id.rpartition("-")[0], self.calls.values()
        named = [call for call in calls if call.name == name]
        return named or [call for call in calls if call.name in _STARTS_SUBAGENTS]

    def _find_origin(self, task: str | None) -> None:
        """No event says which call started a subagent, but the call's prompt is in its task."""
        candidates, self._candidates = self._candidates, []
        fitting = [
            call
            for call in candidates
            if call.name == "workflow"
            or (not call.has_subagent and (task is None or call.prompt in task))
        ]
        if fitting:
            self._origin = max(fitting, key=lambda call: len(call.prompt))
            # A call that fails before its subagent has ended was stopped.
            self._origin.has_subagent, self._origin.cause = True, CANCELLED
