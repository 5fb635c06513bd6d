"""The real OpenTelemetry SDK, with its spans kept in memory."""

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

CHAT = "chat deepseek-v4-flash"


class Spans(SpanProcessor):
    def __init__(self):
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("test").start_as_current_span
        self.started = 0

    def on_start(self, span, parent_context=None):
        self.started += 1

    @property
    def ended(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.ended if span.name == name]

    def parent(self, span):
        by_id = {span.context.span_id: span for span in self.ended}
        return span.parent and by_id[span.parent.span_id]

    def path(self, span):
        parent = self.parent(span)
        return f"{self.path(parent)} > {span.name}" if parent else span.name

    def paths(self):
        """Each span under its ancestors, with its error. All that started must have ended."""
        assert self.started == len(self.ended)
        lines = []
        for span in self.ended:
            error = span.attributes.get("error.type")
            assert span.status.is_ok == (error is None)
            lines.append(self.path(span) + (f" !{error}" if error else ""))
        return sorted(lines)

    def as_text(self):
        return "".join(span.to_json() for span in self.ended)

    def clear(self):
        self.exporter.clear()
        self.started = 0


def tokens(span):
    return tuple(span.attributes[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output"))
