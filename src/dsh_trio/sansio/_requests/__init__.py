"""What to do about a model request before it is sent, and after it has failed."""

from ._policy import RequestPolicy

__all__ = ["RequestPolicy"]
