"""How a model's context window is shared between the prompt, the reply and a summary."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

_SUMMARY_INSTRUCTION = 600  # tokens that the runtime adds to ask for a summary
_SUMMARY_FRAME = 128  # tokens around a stored summary, so that a shorter range gains nothing
_LEAST_OUTPUT = 256
_AMPLE_OUTPUT = 4096


class Exchange(Struct):
    """Messages that cannot be parted: one message, or a reply with the results of its calls."""

    tokens: int
    new: bool = False
    """Added for the request that failed: its prompt, or a summary made to fit it."""


class History(Struct):
    """A session that may need compacting. `fixed` counts the system prompt and the tools."""

    trigger: Literal["pressure", "unsent", "refused"]
    fixed: int
    exchanges: list[Exchange]


class Summary(Struct):
    """A summary to be written. `refused` is the size of a piece that the server found too large."""

    system: int
    tools: int
    refused: int | None = None


class Range(Struct):
    """The exchanges to summarise, as in a slice, and whether to ask again afterwards."""

    start: int
    stop: int
    again: bool = False


@dataclass(frozen=True)
class Window:
    """All sizes are in tokens. `wanted` is the output limit that was asked for, if any."""

    size: int
    wanted: int | None
    has_overflowed: bool = False

    @property
    def usable(self) -> int:
        """Our counts are estimates, so a margin stays free."""
        return self.size - self.size // 16

    @property
    def reserve(self) -> int:
        """What compaction keeps free for the reply."""
        return self._at_most(self.size // 4)

    @property
    def least_output(self) -> int:
        """No request is sent that leaves the reply less."""
        return min(self.reserve, max(_LEAST_OUTPUT, min(self.size // 16, _AMPLE_OUTPUT)))

    @property
    def compact_at(self) -> int:
        return min(self.size * 4 // 5, self.usable - self.reserve)

    def limits(self) -> dict[str, Any]:
        """What the bridge needs to send a request that fits without asking us."""
        return {
            "usable": self.usable,
            "compactAt": self.compact_at,
            "leastOutput": self.least_output,
            # A server that has refused once may count more than we do, so leave it more slack.
            "mostOutput": self.reserve if self.has_overflowed else self.usable,
        }

    def recovery(self, prompt: int, output: int) -> list[str]:
        """What to try, in order, for a request that the server refused as too large."""
        if output <= self.reserve:
            return ["compact"]
        # Sent again, it has a lower output limit. If that was the cause, no history need go.
        if prompt < self.compact_at and prompt + output >= self.usable:
            return ["resend"]
        return ["compact", "resend"]

    def range_to_compact(self, history: History) -> Range | None:
        tokens = sum(exchange.tokens for exchange in history.exchanges)
        if history.trigger == "refused" or tokens > self._room_beside(history.fixed):
            return self._range_to_make_fit(history)
        if history.trigger == "pressure" and history.fixed + tokens >= self.compact_at:
            return self._range_in_good_time(history)
        return None

    def summary_limits(self, summary: Summary) -> dict[str, Any]:
        """How much history one request for a summary may carry, and how much it may write."""
        free = self.usable - summary.system - summary.tools
        output = self._at_most(max(_LEAST_OUTPUT, free // 4))
        # With the tools, the request starts like the conversation, which the server has cached.
        keeps_tools = summary.tools <= self.usable // 4 and summary.refused is None
        history = free - output - _SUMMARY_INSTRUCTION + (0 if keeps_tools else summary.tools)
        if summary.refused is not None:
            history = min(history, summary.refused // 2)
            output = min(output, max(_LEAST_OUTPUT, history // 3))
        return {
            "history": history if history >= 2 * _SUMMARY_FRAME else None,
            "output": output,
            "tools": keeps_tools,
            "words": output // 2 if output <= _AMPLE_OUTPUT else None,
        }

    def explain(self, model: str, prompt: int, fixed: int) -> str:
        """Why a request was not sent, and what to do about it."""
        if fixed > prompt - fixed:
            cure = "Offer fewer tools (builtin_tools) or a shorter system prompt"
        else:
            cure = "Send a shorter prompt"
        return (
            f"the request does not fit the {self.size:,}-token window of {model}: it has about "
            f"{prompt:,} tokens, {fixed:,} of them for the system prompt and the tools, and more "
            f"than {self._room_beside(0):,} leave no room for a reply. {cure}, or give the "
            "model a larger window and declare it with Model(context_window=)"
        )

    def _at_most(self, tokens: int) -> int:
        return min(tokens, self.wanted or tokens)

    def _room_beside(self, fixed: int) -> int:
        return self.usable - self.least_output - fixed

    def _range_in_good_time(self, history: History) -> Range | None:
        """All but the most recent exchanges, once that frees enough to be worth a request."""
        sizes = [exchange.tokens for exchange in history.exchanges]
        if not sizes:
            return None
        stop = len(sizes) - 1
        verbatim = (self.compact_at - history.fixed) // 5 - sizes[stop]
        while stop > 0 and sizes[stop - 1] <= verbatim:
            stop -= 1
            verbatim -= sizes[stop]
        worthwhile = max(_SUMMARY_FRAME, (self.usable - history.fixed) // 3)
        return Range(0, stop) if sum(sizes[:stop]) >= worthwhile else None

    def _range_to_make_fit(self, history: History) -> Range | None:
        """As much as may go. The new input never does: the model must read it as it was sent."""
        exchanges = history.exchanges
        sizes = [exchange.tokens for exchange in exchanges]
        old = len(exchanges)
        while old and exchanges[old - 1].new:
            old -= 1
        room = self._room_beside(history.fixed)
        if sum(sizes[old:]) >= room:
            return None
        for index, size in enumerate(sizes[:old]):
            if size > max(room, _SUMMARY_FRAME):
                return Range(index, index + 1, again=history.trigger != "refused")

        def gains(stop: int) -> bool:
            return sum(each.tokens for each in exchanges[:stop] if not each.new) > _SUMMARY_FRAME

        # The latest tool results stay whole, if a summary of the rest can make the room.
        if old == len(exchanges) and gains(old - 1) and sizes[-1] <= room * 2 // 3:
            return Range(0, old - 1)
        return Range(0, old) if gains(old) else None
