"""The `trio/request/` methods, which spec/requests.md specifies."""

from typing import Any

import msgspec
from msgspec import Struct

from ._failures import OVERFLOW, Failure, diagnose
from ._window import History, Summary, Window


class Route(Struct, rename="camel"):
    """A model as the runtime describes it, and the output limit that the request asks for."""

    provider: str
    model: str
    window: int
    max_tokens: int | None = None


class _Params(Struct):
    route: Route


class RequestPolicy:
    """Answers the `trio/request/` methods for one runtime, and remembers what servers teach."""

    def __init__(self) -> None:
        # The models that have refused a request as too large, with the window if they named it.
        self._overflowed: dict[tuple[str, str], int | None] = {}

    def handle(self, method: str, params: Any) -> Any:
        """The reply to one message. Raises `msgspec.ValidationError` for malformed `params`."""
        route = msgspec.convert(params, _Params).route
        window = self._window(route)
        match method.removeprefix("trio/request/"):
            case "limits":
                return window.limits()
            case "range":
                history = msgspec.convert(params, History)
                return msgspec.to_builtins(window.range_to_compact(history))
            case "summary":
                return window.summary_limits(msgspec.convert(params, Summary))
            case "failed":
                return self._explain(route, msgspec.convert(params, Failure))
        return None

    def _window(self, route: Route) -> Window:
        key = route.provider, route.model
        size = min(route.window, self._overflowed.get(key) or route.window)
        return Window(size, route.max_tokens, has_overflowed=key in self._overflowed)

    def _explain(self, route: Route, failure: Failure) -> dict[str, Any]:
        if failure.unsent:
            message = self._window(route).explain(route.model, failure.prompt, failure.fixed)
            return {"code": OVERFLOW, "message": message, "retryAs": None, "recovery": ["compact"]}
        code, message, retry_as, wait_ms = diagnose(failure)
        recovery = []
        if code == OVERFLOW:
            key = route.provider, route.model
            self._overflowed[key] = failure.stated_window or self._overflowed.get(key)
            recovery = self._window(route).recovery(failure.prompt, failure.output)
        verdict = {"code": code, "message": message, "retryAs": retry_as, "recovery": recovery}
        return verdict | ({"waitMs": wait_ms} if wait_ms else {})
