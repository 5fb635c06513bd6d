"""A result that is not there yet, for any event loop to wait on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from .._errors import HarnessError

T = TypeVar("T")
U = TypeVar("U")


class Pending(Generic[T]):
    """Settles once. Poll `done`, or have a callback wake your loop."""

    _value: T

    def __init__(self) -> None:
        self.done = False
        self.error: Exception | None = None
        self._callbacks: list[Callable[[], object]] = []

    @staticmethod
    def of(value: U) -> Pending[U]:
        pending: Pending[U] = Pending()
        pending.resolve(value)
        return pending

    def result(self) -> T:
        """Return the value or raise the error."""
        if not self.done:
            raise RuntimeError("the result is not there yet")
        if self.error is not None:
            raise self.error
        return self._value

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback()` on settling, or now if settled. It must neither block nor raise."""
        if self.done:
            callback()
        else:
            self._callbacks.append(callback)

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value = value
            self._settle()

    def reject(self, error: Exception) -> None:
        if not self.done:
            self.error = error
            self._settle()

    def then(
        self,
        on_value: Callable[[T], U | Pending[U]],
        on_error: Callable[[Exception], U | Pending[U]] | None = None,
    ) -> Pending[U]:
        """What the handler gives, once this has settled. An unhandled error passes through."""
        following: Pending[U] = Pending()

        def go_on() -> None:
            try:
                if self.error is None:
                    outcome = on_value(self._value)
                elif on_error is not None:
                    outcome = on_error(self.error)
                else:
                    following.reject(self.error)
                    return
            except (HarnessError, ValueError) as error:
                following.reject(error)
                return
            if isinstance(outcome, Pending):
                outcome.then(following.resolve, following.reject)
            else:
                following.resolve(outcome)

        self.add_done_callback(go_on)
        return following

    def _settle(self) -> None:
        self.done = True
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()
