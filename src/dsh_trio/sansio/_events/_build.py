"""For each type of notification, the shape of its payload and the event that is made of it."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from .._json import Frame
from . import _types as events
from . import payloads as wire
from ._types import Event, Usage

DELTA = "assistant/chunk"


def _text(blocks: Iterable[wire.Block], kind: str = "text") -> str:
    return "".join([block.text for block in blocks if block.type == kind])


def _cause(failure: wire.Failure | None) -> tuple[str | None, str | None]:
    return (failure.code, failure.message) if failure else (None, None)


def _delta(data: wire.Streamed) -> Event:
    match data.chunk:
        case wire.Chunk(type="text-delta", text=str(text)):
            return events.TextDelta(text)
        case wire.Chunk(type="reasoning-delta", text=str(text)):
            return events.ReasoningDelta(text)
        case wire.Chunk(type="tool-call-delta") as chunk:
            return events.ToolCallDelta(chunk.id, chunk.name, chunk.arguments_delta)
        case wire.Chunk(reason=wire.Reason(kind="error" | "aborted", failure=failure)):
            return events.AttemptDiscarded(*_cause(failure))
    return events.UnknownEvent()


def _attempt(data: wire.Attempt) -> Event:
    last = data.stream[-1].chunk if data.stream else None
    failure = last.reason.failure if last and last.reason else None
    return events.AttemptDiscarded(*_cause(failure))


def _retry(data: wire.Retry) -> Event:
    failure = data.failure
    return events.Retry(data.retry, data.delay_ms / 1000, failure.code, failure.message)


def _user_message(data: wire.Message) -> Event:
    source = data.source.kind if data.source else "user"
    return events.UserMessage(_text(data.content), source)


def _assistant_message(data: wire.Committed) -> Event:
    blocks, usage = data.message.content, data.usage or Usage()
    text, reasoning = _text(blocks), _text(blocks, "reasoning")
    return events.AssistantMessage(text, reasoning, usage, data.interrupted)


def _request_ended(data: wire.Spending) -> Event:
    usage = data.usage or Usage()
    return events.RequestEnded(data.provider, data.model, usage, data.seconds)


def _tool_result(data: wire.Committed) -> Event:
    message = data.message
    result = next((block for block in message.content if block.type == "tool-result"), message)
    call_id = message.source.call_id if message.source else ""
    return events.ToolResult(call_id, _text(result.content), result.is_error)


def _turn_ended(data: wire.TurnEnd) -> Event:
    return events.TurnEnded(data.reason.kind, *_cause(data.reason.error))


def _inbox_changed(data: wire.Splice) -> Event:
    ids = tuple([message.id for message in data.inserted])
    discarded = data.outcome == "canceled"
    return events.InboxChanged(data.target, data.start, data.removed_count, ids, discarded)


def _subagent_finished(params: wire.Subagent) -> Event:
    text = _text(params.last_assistant_message)
    return events.SubagentFinished(params.parent_session_id, params.status, text)


Build = Callable[[Any, str | None, str, Frame], Event]
"""Takes a payload, a session id, a type and a frame."""


def _placed(build: Callable[[Any], Event]) -> Build:
    def place(payload: Any, session_id: str | None, type: str, frame: Frame) -> Event:
        return replace(build(payload), session_id=session_id, type=type, frame=frame)

    return place


# Steps and calls are most of what a run keeps, so they are made in one go, without `_placed`.


def _step(kind: type[events.StepStarted | events.StepEnded]) -> Build:
    def build(data: wire.Step, session_id: str | None, type: str, frame: Frame) -> Event:
        return kind(data.turn, data.step, session_id=session_id, type=type, frame=frame)

    return build


def _tool_call(data: wire.ToolCall, session_id: str | None, type: str, frame: Frame) -> Event:
    return events.ToolCall(
        data.call_id, data.name, data.arguments, session_id=session_id, type=type, frame=frame
    )


EVENT_TYPES: dict[str, tuple[Any, Build]] = {
    DELTA: (wire.Streamed, _placed(_delta)),
    "assistant/attempt": (wire.Attempt, _placed(_attempt)),
    "assistant/message": (wire.Committed, _placed(_assistant_message)),
    "user/message": (wire.Message, _placed(_user_message)),
    "llm/retry": (wire.Retry, _placed(_retry)),
    "tool/call": (wire.ToolCall, _tool_call),
    "tool/result": (wire.Committed, _placed(_tool_result)),
    "approval/asked": (
        wire.Question,
        _placed(lambda d: events.ApprovalAsked(d.id, d.tool_name, d.call_id, d.reason)),
    ),
    "approval/decided": (wire.Decision, _placed(lambda d: events.ApprovalDecided(d.id, d.outcome))),
    "step/start": (wire.Step, _step(events.StepStarted)),
    "step/end": (wire.Step, _step(events.StepEnded)),
    "turn/start": (wire.TurnStart, _placed(lambda d: events.TurnStarted(d.turn))),
    "turn/end": (wire.TurnEnd, _placed(_turn_ended)),
    "agent/inbox/spliced": (wire.Splice, _placed(_inbox_changed)),
    "goal/change": (wire.GoalChange, _placed(lambda d: events.GoalChanged(d.operation))),
    "compaction/summary": (wire.Summary, _placed(lambda d: events.Compacted(d.usage or Usage()))),
    "trio/request": (wire.Spending, _placed(_request_ended)),
    "trio/healed": (
        wire.Heal,
        _placed(lambda d: events.Healed(d.provider, d.model, d.evidence, d.repairs)),
    ),
    "trio/heal-refused": (
        wire.Heal,
        _placed(lambda d: events.HealRefused(d.provider, d.model, d.advice, d.code)),
    ),
}
METHODS: dict[str, tuple[Any, Build]] = {
    "session.status": (wire.Status, _placed(lambda p: events.StatusChanged(p.status))),
    "subagent.started": (
        wire.Subagent,
        _placed(lambda p: events.SubagentStarted(p.parent_session_id)),
    ),
    "subagent.finished": (wire.Subagent, _placed(_subagent_finished)),
}
unknown = _placed(lambda _: events.UnknownEvent())
