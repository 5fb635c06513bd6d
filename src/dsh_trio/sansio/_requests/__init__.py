"""What to do about a model request before it is sent, and after it has failed."""

from typing import Any


class RequestPolicy:
    """Answers the `trio/request/` methods for one runtime."""

    def handle(self, method: str, params: Any) -> Any:
        return None
