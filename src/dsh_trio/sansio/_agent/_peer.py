"""What we know about the runtime at the other end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._errors import HarnessError, JsonRpcError, TransportClosedError, UnsupportedError
from .._pending import Pending
from .._wire import Dispatcher, Limit

# Only the bridge can ask what a model takes. Without it, this is the one known to see images.
STOCK_VISION_ROUTE = ("deepseek-official", "deepseek-flash")


def missing_bridge(feature: str) -> UnsupportedError:
    return UnsupportedError(
        f"{feature} needs the bridge, which is off with bridge=False or launch_args"
    )


class Peer:
    def __init__(self, dispatcher: Dispatcher, redact: Callable[[str], str]) -> None:
        self.dispatcher = dispatcher
        self.redact = redact
        self.bridged = False
        self.model = ""
        self.takes_images = False
        self.has_wait = True
        self.has_abandoned_work = False
        self.shutting_down = False

    @property
    def end(self) -> HarnessError | None:
        """Why the runtime will do no more for any run, if that is so."""
        if self.dispatcher.closed.done:
            return self.dispatcher.closed.result()
        return TransportClosedError("the runtime is shutting down") if self.shutting_down else None

    def request(
        self, method: str, params: Any, shape: Any = Any, limit: Limit = "reply"
    ) -> Pending[Any]:
        """A request made long after the user's call: params that cannot be sent fail it."""
        try:
            return self.dispatcher.request(method, params, shape, limit)
        except (TypeError, ValueError) as error:
            refused: Pending[Any] = Pending()
            refused.reject(error)
            return refused

    def need_bridge(self, feature: str) -> None:
        if not self.bridged:
            raise missing_bridge(feature)

    def check_images(self, blocks: Iterable[Mapping[str, str]]) -> None:
        if not self.takes_images and any(block["type"] == "image" for block in blocks):
            doubt = "" if self.bridged else ", as far as we can tell without the bridge"
            raise UnsupportedError(
                f"model {self.model!r} takes no images on this runtime{doubt}; "
                f"use one that does, such as {STOCK_VISION_ROUTE[1]!r}"
            )

    def abandon_work(self) -> None:
        """The agent works on for nobody, and only ending the runtime can stop it."""
        self.has_abandoned_work = True

    def refusal(self) -> HarnessError | None:
        """Why no new run can start here, if that is so."""
        if self.end is None and self.has_abandoned_work:
            return TransportClosedError("the runtime must be restarted to stop a cancelled run")
        return self.end

    def stop_failed(self, cause: Exception) -> None:
        # An error reply comes from saving, after the agent was stopped.
        if isinstance(cause, JsonRpcError) or self.shutting_down:
            return
        message = f"the runtime was stopped because it did not confirm a cancel ({cause})"
        self.dispatcher.close(TransportClosedError(message))
