"""The parts of the runtime's notifications that we read. Other fields are passed over."""

from typing import Any

from msgspec import Raw, Struct

from ._types import Usage


class Payload(Struct, gc=False, rename="camel"):
    pass


class Framed(Payload):
    params: Raw


class Envelope(Payload):
    data: Raw
    surface_op: Any = None
    """An object if the event takes the place of earlier ones in what the model sees."""


class SessionEvent(Payload):
    event: Envelope


class Block(Payload):
    type: str
    text: str = ""
    # Before 0.2, a tool's result is a block that holds further blocks.
    content: tuple[Block, ...] = ()
    is_error: bool = False


class Source(Payload):
    kind: str
    call_id: str = ""


class Message(Payload):
    content: tuple[Block, ...]
    source: Source | None = None
    is_error: bool = False


class Committed(Payload):
    message: Message
    usage: Usage | None = None
    interrupted: bool = False


class Failure(Payload):
    code: str
    message: str


class Reason(Payload):
    kind: str
    error: Failure | None = None
    failure: Failure | None = None


class TurnStart(Payload):
    turn: int


class Step(Payload):
    turn: int
    step: int


class Question(Payload):
    id: str
    tool_name: str
    call_id: str | None = None
    reason: str = ""


class Decision(Payload):
    id: str
    outcome: str


class TurnEnd(Payload):
    reason: Reason


class Chunk(Payload):
    type: str
    text: str | None = None
    id: str = ""
    name: str | None = None
    arguments_delta: str = ""
    reason: Reason | None = None


class Streamed(Payload):
    chunk: Chunk | None = None


class Attempt(Payload):
    stream: tuple[Streamed, ...] = ()


class Retry(Payload):
    retry: int
    delay_ms: float
    failure: Failure


class ToolCall(Payload):
    call_id: str
    name: str
    arguments: str


class Queued(Payload):
    id: str


class Splice(Payload):
    inserted: tuple[Queued, ...]
    target: str = "next-turn"
    start: int = 0
    removed_count: int = 0
    outcome: str | None = None


class GoalChange(Payload):
    operation: str


class Summary(Payload):
    usage: Usage | None = None


class Catalog(Payload):
    child_id: str
    mode: str


class BackgroundJob(Payload):
    job_id: str
    kind: str


class Heal(Payload):
    provider: str
    model: str
    evidence: str = ""
    advice: str = ""
    repairs: tuple[str, ...] = ()
    code: str = ""


class Spending(Payload):
    run: int
    provider: str
    model: str
    seconds: float
    usage: Usage | None = None


class Status(Payload):
    status: str


class Subagent(Payload):
    parent_session_id: str
    child_session_id: str
    status: str = ""
    last_assistant_message: tuple[Block, ...] = ()
