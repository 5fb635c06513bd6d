"""How a run ended, in the one shape that `run --json` and `batch` both write."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from dsh_trio import (
    AssistantMessage,
    Compacted,
    Event,
    HarnessError,
    Healed,
    RunResult,
    TransportClosedError,
    TurnError,
    Usage,
)

Status = Literal["ok", "truncated", "failed", "timeout", "interrupted"]


class Outcome:
    """It counts from events, since a run that is cancelled or crashes has no result."""

    def __init__(self, session_id: str | None = None) -> None:
        self.session_id = session_id
        self.status: Status = "failed"
        self.response: str | None = None
        self.code: str | None = None
        self.message = ""
        self.usage = Usage()
        self.heals = 0
        self.started = False
        self.helpful_trust: str | None = None

    def count(self, event: Event) -> None:
        self.started = True
        self.session_id = self.session_id or event.session_id
        if isinstance(event, AssistantMessage | Compacted):
            self.usage += event.usage
        elif isinstance(event, Healed):
            self.heals += 1

    def answered(self, result: RunResult[Any]) -> None:
        self.status, self.response = "ok", result.final_response
        if result.finish_reason == "max-tokens":
            self._end("truncated", "MAX_TOKENS", "the answer was cut short at the token limit")

    def failed(self, error: HarnessError | ValueError) -> None:
        code = "RUNTIME_LOST" if isinstance(error, TransportClosedError) else "ERROR"
        code = error.code if isinstance(error, TurnError) else code
        message = error.message if isinstance(error, TurnError) else str(error)
        if isinstance(error, TurnError) and (rule := error.suggested_rule):
            self.helpful_trust = rule.trust
            message += (
                f"\nAdd it to your --heal-rules file or, with none, pass --heal-trust {rule.trust}"
            )
        self._end("failed", code, message)

    def timed_out(self, seconds: float) -> None:
        self._end("timeout", "TIMEOUT", f"the agent was stopped after {seconds:g} s")

    def interrupted(self) -> None:
        self._end("interrupted", "INTERRUPTED", "the agent was stopped")

    def record(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "response": self.response,
            "error": {"code": self.code, "message": self.message} if self.code else None,
            "session_id": self.session_id,
            "usage": msgspec.structs.asdict(self.usage),
            "heals": self.heals,
        }

    def _end(self, status: Status, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


def describe_usage(usage: Usage) -> str:
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    text = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return f"{text}, {cached:,} cached" if cached else text
