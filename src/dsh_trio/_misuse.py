"""Mixins that answer a wrong `with`, `await` or `for` by naming the right form.

Type checkers do not see their methods, and so still report the mistake.
"""

from typing import TYPE_CHECKING, NoReturn


class Guided:
    """Subclasses define the protocols that they do have."""

    _advice: str

    def _refuse(self, *arguments: object) -> NoReturn:
        raise TypeError(self._advice)


class AsyncOnly(Guided):
    if not TYPE_CHECKING:
        __enter__ = __exit__ = Guided._refuse


class BlockingOnly(Guided):
    if not TYPE_CHECKING:
        __aenter__ = __aexit__ = Guided._refuse


class Unentered(Guided):
    """A block, which is of no use until it is entered."""

    if not TYPE_CHECKING:
        __await__ = __aiter__ = __iter__ = Guided._refuse

        def __getattr__(self, name):
            advice = "" if name.startswith("_") else f": {self._advice}"
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}{advice}")


class AsyncEvents(Guided):
    _advice = "read these events with `async for`; dsh_trio.sync has the blocking form"

    if not TYPE_CHECKING:
        __iter__ = Guided._refuse


class BlockingEvents(Guided):
    _advice = "read these events with `for`; dsh_trio.asyncio has the async form"

    if not TYPE_CHECKING:
        __aiter__ = Guided._refuse


ASYNC_STREAM = "write `async with session.stream(...) as run:`, and then `async for event in run:`"
ASYNC_SESSION = "write `async with harness.session() as session:`"
