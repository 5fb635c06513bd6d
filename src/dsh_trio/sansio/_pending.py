"""A result that is not there yet, for any event loop to wait on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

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

    def when(
        self, on_value: Callable[[T], object], on_error: Callable[[Exception], object]
    ) -> None:
        """Call one of the two on settling. As nobody could hear of it, neither may raise."""
        self.add_done_callback(
            lambda: on_value(self._value) if self.error is None else on_error(self.error)
        )

    def then(
        self,
        on_value: Callable[[T], U | Pending[U]],
        on_error: Callable[[Exception], U | Pending[U]] | None = None,
    ) -> Pending[U]:
        """What the handler gives, once this has settled. An unhandled error passes through.

        A handler fails the result by raising a HarnessError, or the error that it was given.
        Any other exception is a bug: it fails the result and is raised to whoever settled this.
        """
        following: Pending[U] = Pending()

        def go_on(handler: Callable[[Any], U | Pending[U]], argument: object) -> None:
            try:
                outcome = handler(argument)
            except Exception as error:
                following.reject(error)
                if isinstance(error, HarnessError) or error is self.error:
                    return
                raise
            if isinstance(outcome, Pending):
                outcome.when(following.resolve, following.reject)
            else:
                following.resolve(outcome)

        self.when(
            partial(go_on, on_value), partial(go_on, on_error) if on_error else following.reject
        )
        return following

    def _settle(self) -> None:
        self.done = True
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()
