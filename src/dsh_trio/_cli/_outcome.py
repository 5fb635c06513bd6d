"""How a run ended, in the one shape that `run --json` and `batch` both write."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from dsh_trio import (
    ArgumentError,
    AssistantMessage,
    Event,
    HarnessError,
    Healed,
    Retry,
    RunResult,
    TransportClosedError,
    TurnError,
    Usage,
)

if TYPE_CHECKING:
    from dsh_trio import RunStream

Status = Literal["ok", "truncated", "failed", "timeout", "interrupted"]


class Outcome:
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
        self.bad_option: ArgumentError | None = None
        self.retried: dict[str | None, str] = {}
        """For each session whose last request failed and was to be retried, the failure's code."""

    async def follow(
        self,
        block: AbstractAsyncContextManager[RunStream[Any]],
        seconds: float,
        show: Callable[[Event], Awaitable[None]] | None = None,
    ) -> None:
        """See a run to its end, or stop it after `seconds`. The caller handles its error."""
        import trio  # A batch reads its results with this module, before its runtimes start.

        run = None
        try:
            with trio.move_on_after(seconds) as limit:
                async with block as run:
                    self.session_id = run.session_id
                    async for event in run:
                        self._count(event)
                        if show:
                            await show(event)
                    self.answered(await run.wait())
        finally:
            if run:  # Only now does it include a request that was stopped.
                self.usage = run.usage
        if limit.cancelled_caught and self.response is None:
            self.timed_out(seconds)

    def answered(self, result: RunResult[Any]) -> None:
        self.status, self.response = "ok", result.final_response
        if result.finish_reason == "max-tokens":
            self._end("truncated", "MAX_TOKENS", "the answer was cut short at the token limit")

    def failed(self, error: HarnessError | ValueError) -> None:
        code = "RUNTIME_LOST" if isinstance(error, TransportClosedError) else "ERROR"
        if isinstance(error, ArgumentError):
            code, self.bad_option = "BAD_OPTION", error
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

    def _count(self, event: Event) -> None:
        self.started = True
        match event:
            case Healed():
                self.heals += 1
            case Retry():
                self.retried[event.session_id] = event.code
            case AssistantMessage():
                self.retried.pop(event.session_id, None)

    def _end(self, status: Status, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


def describe_usage(usage: Usage) -> str:
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    text = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return f"{text}, {cached:,} cached" if cached else text
