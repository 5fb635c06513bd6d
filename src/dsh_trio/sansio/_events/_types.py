"""What the agent does, as frozen structs that suit `match`."""

from typing import Any, TypedDict

from msgspec import Struct

from ..._errors import ProtocolError
from .. import _heal
from .._json import Frame, loads


class Usage(Struct, frozen=True, gc=False, rename="camel"):
    """Tokens billed. `input_tokens` leaves out what was read from or written to the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + self.output_tokens + cached

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


class Event(Struct, frozen=True, gc=False, kw_only=True):
    """One notification from the runtime. The raw payload is decoded each time you ask for it."""

    session_id: str | None = None
    """The session it happened in: the run's own, or a subagent's."""
    type: str = ""
    """The runtime's event type, such as `turn/end`; for other notifications, the method."""
    frame: Frame = b"{}"
    """The JSON-RPC frame."""

    @property
    def raw(self) -> dict[str, Any]:
        """The whole frame, decoded."""
        raw: dict[str, Any] = loads(self.frame)
        return raw

    @property
    def method(self) -> str:
        named: _Method = loads(self.frame, _Method)
        return named.method

    @property
    def seq(self) -> int | None:
        """Its place in its session's log, or None if it is not stored."""
        return self._stamp.seq

    @property
    def time(self) -> float | None:
        """When it was stored, in Unix time."""
        milliseconds = self._stamp.time
        return None if milliseconds is None else milliseconds / 1000

    @property
    def _stamp(self) -> _Stamp:
        try:
            stamped: _Stamped = loads(self.frame, _Stamped)
        except ProtocolError:
            return _Stamp()
        return stamped.params["event"]

    @property
    def params(self) -> Any:
        return self.raw.get("params")

    @property
    def data(self) -> Any:
        """A session event's `data`; for other notifications, the params."""
        match params := self.params:
            case {"event": {"data": data}}:
                return data
        return params

    def __repr__(self) -> str:
        names = [name for name in self.__struct_fields__ if name != "frame"]
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.__class__.__name__}({fields})"


class _Method(Struct):
    method: str


class _Stamp(Struct):
    seq: int | None = None
    time: float | None = None


class _StampedParams(TypedDict):
    event: _Stamp


class _Stamped(Struct):
    params: _StampedParams


class UnknownEvent(Event, frozen=True):
    """A type with no class here, or a known type in a new shape. See `type` and `data`."""


class TextDelta(Event, frozen=True):
    """A piece of the reply, while the model writes it."""

    text: str


class ReasoningDelta(Event, frozen=True):
    """A piece of the model's reasoning, while it thinks."""

    text: str


class ToolCallDelta(Event, frozen=True):
    """A piece of a tool call's JSON arguments, while the model writes them."""

    call_id: str
    name: str | None
    arguments: str


class AttemptDiscarded(Event, frozen=True):
    """A model request came to nothing: drop this session's deltas since its last message."""

    code: str | None
    message: str | None

    @property
    def healable(self) -> bool:
        """Whether the reply had damage of a kind that a heal rule repairs."""
        return _heal.is_healable(self.code or "", self.message or "")


class Retry(Event, frozen=True):
    """The runtime will ask the model again after `delay` seconds; the text then starts anew."""

    attempt: int
    delay: float
    code: str
    message: str


class UserMessage(Event, frozen=True):
    """Input that the model sees. `source` is `user` for yours; the runtime adds other kinds."""

    text: str
    source: str


class AssistantMessage(Event, frozen=True):
    """One reply of the model. It is whole, unless a cancel `interrupted` it."""

    text: str
    reasoning: str
    usage: Usage
    interrupted: bool = False


class RequestEnded(Event, frozen=True):
    """A model request took `seconds` and cost `usage`, whether or not its reply was kept."""

    provider: str
    model: str
    usage: Usage
    seconds: float


class ToolCall(Event, frozen=True):
    """The agent calls a tool. `arguments` is the JSON text as the model wrote it."""

    call_id: str
    name: str
    arguments: str


class ToolResult(Event, frozen=True):
    """What a tool call gave back to the model. `name` is empty if the reader missed the call."""

    call_id: str
    text: str
    is_error: bool
    name: str = ""


class ToolResultShortened(Event, frozen=True):
    """To make room, the model now sees only `text` of an earlier call's result."""

    call_id: str
    text: str


class ApprovalAsked(Event, frozen=True):
    """The call `call_id` of the tool `name` wants to leave the sandbox, for `reason`."""

    id: str
    name: str
    call_id: str | None
    reason: str


class ApprovalDecided(Event, frozen=True):
    """`outcome` of the approval `id`: allowed-once, rejected, cancelled or unavailable."""

    id: str
    outcome: str


class StepStarted(Event, frozen=True):
    """The agent is about to ask the model, and then to run the tools that it calls."""

    turn: int
    step: int


class StepEnded(Event, frozen=True):
    """The model has replied, and its calls have their results."""

    turn: int
    step: int


class TurnStarted(Event, frozen=True):
    """The agent takes up a prompt, a subagent's report or a goal."""

    turn: int


class TurnEnded(Event, frozen=True):
    """`reason`: completed, max-tokens, aborted, blocked, error (see `code`) or interrupted."""

    reason: str
    code: str | None
    message: str | None


class StatusChanged(Event, frozen=True):
    """The session is now `running` or `idle`. Idle does not mean that the run is over."""

    status: str


class InboxChanged(Event, frozen=True):
    """At `start` of the queue `target`, `removed` messages made way for the ids `inserted`."""

    target: str
    start: int
    removed: int
    inserted: tuple[str, ...]
    discarded: bool


class GoalChanged(Event, frozen=True):
    """A goal was created, edited, paused, resumed, completed, blocked or cleared."""

    operation: str


class Compacted(Event, frozen=True):
    """The model summarised older history to make room."""

    usage: Usage


class SubagentStarted(Event, frozen=True):
    """The session `session_id` began work for `parent_id`."""

    parent_id: str


class SubagentFinished(Event, frozen=True):
    """The session `session_id` is done; `status` is `ok` or `error`, `text` its last message."""

    parent_id: str
    status: str
    text: str


class Healed(Event, frozen=True):
    """A damaged model stream got these `repairs`, as this `evidence` showed it to be whole."""

    provider: str
    model: str
    evidence: str
    repairs: tuple[str, ...] = ()


class HealRefused(Event, frozen=True):
    """A damaged model stream was left to fail. `advice` says why, and `code` is stable."""

    provider: str
    model: str
    advice: str
    code: str = ""
