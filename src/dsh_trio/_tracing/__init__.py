"""OpenTelemetry spans for runs. Only `tracer_provider=` loads this."""

try:
    from opentelemetry.trace import Tracer, TracerProvider
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "tracer_provider= needs OpenTelemetry: pip install 'dsh-trio[otel]'", name=error.name
    ) from error

from .._version import __version__
from ._run import RunTrace

__all__ = ["RunTrace", "tracer_of"]

_CONVENTIONS = "https://opentelemetry.io/schemas/1.41.0"


def tracer_of(provider: object) -> Tracer:
    if not isinstance(provider, TracerProvider):
        raise TypeError(
            "tracer_provider must be an OpenTelemetry TracerProvider, such as "
            f"trace.get_tracer_provider(), not {type(provider).__name__}"
        )
    return provider.get_tracer("dsh_trio", __version__, _CONVENTIONS)
