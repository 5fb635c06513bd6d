"""Spans with the names and attributes of OpenTelemetry's GenAI conventions."""

from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from ..launch import DEFAULT_PROVIDER
from ..sansio import Usage

Attributes = dict[str, Any]
CANCELLED = "CANCELLED"


class Place(NamedTuple):
    """Where a span goes: under the one in `context`, which started at `since`."""

    tracer: trace.Tracer
    context: Context
    since: int


class Span:
    """Times are Unix nanoseconds."""

    def __init__(
        self, place: Place, operation: str, subject: str | None, start: int, attributes: Attributes
    ) -> None:
        # The runtime rounds its times down to milliseconds, and may be on another machine.
        self._start = max(start, place.since)
        self._span = place.tracer.start_span(
            f"{operation} {subject}" if subject else operation,
            place.context,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            _known({"gen_ai.operation.name": operation, **attributes}),
            start_time=self._start,
        )
        context = trace.set_span_in_context(self._span, place.context)
        self.inside = Place(place.tracer, context, self._start)

    def end(self, time: int, error: str | None, attributes: Attributes) -> None:
        """`error` is a code. A message could quote a prompt, so the status gets none."""
        self._span.set_attributes(_known({**attributes, "error.type": error}))
        if error:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end(max(time, self._start))


def route(provider: str | None, model: str | None) -> Attributes:
    return {
        "gen_ai.provider.name": "deepseek" if provider in (None, DEFAULT_PROVIDER) else provider,
        "gen_ai.request.model": model,
    }


def tokens(usage: Usage) -> Attributes:
    return {
        # Unlike `Usage`, the conventions count cached tokens as input.
        "gen_ai.usage.input_tokens": usage.total_tokens - usage.output_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
