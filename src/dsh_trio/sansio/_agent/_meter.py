"""What a run has spent, and whether its budget allows another model request."""

from collections.abc import Iterator

from ..._options import Budget
from .._agenda import Agenda, Pending, Steps
from .._events import Usage


class Meter:
    """`outer` is the meter of the run that started this one, which pays for it too."""

    def __init__(self, agenda: Agenda, budget: Budget | None, outer: Meter | None = None) -> None:
        self.usage = Usage()
        self._agenda = agenda
        self._budget = budget or Budget()
        self._outer = outer
        self._steps = self._in_flight = 0
        self._requests_ended: Pending[None] | None = None

    @property
    def is_limited(self) -> bool:
        return any(meter._budget != Budget() for meter in self._chain())

    def shortfall(self) -> str | None:
        """Why no further request may be made, if that is so."""
        for meter in self._chain():
            steps, tokens = meter._budget
            if steps is not None and meter._steps >= steps:
                return f"the budget of {steps} steps is spent"
            if tokens is not None and meter.usage.total_tokens >= tokens:
                return f"the budget of {tokens} tokens is spent ({meter.usage.total_tokens} used)"
        return None

    def start_request(self) -> None:
        for meter in self._chain():
            meter._steps += 1
            if meter._agenda is self._agenda:  # One engine cannot wake what waits on another.
                meter._in_flight += 1

    def end_request(self, usage: Usage) -> None:
        for meter in self._chain():
            meter.usage += usage
            if meter._in_flight and meter._agenda is self._agenda:
                meter._in_flight -= 1
                if meter._requests_ended and not meter._in_flight:
                    meter._requests_ended.settle()

    def let_requests_end(self, patience: float) -> Steps[None]:
        """Those in flight were within the budget, and are paid for."""
        if self._in_flight and not self._requests_ended:
            self._requests_ended = Pending(self._agenda, public=False)
            self._agenda.limit(self._requests_ended, patience, TimeoutError())
        while self._requests_ended and not self._requests_ended.done:
            yield (self._requests_ended,)

    def _chain(self) -> Iterator[Meter]:
        meter: Meter | None = self
        while meter:
            yield meter
            meter = meter._outer
