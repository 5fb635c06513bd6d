"""What the asyncio and blocking classes share: all that never waits."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from .._checks import StrPath
from ._batch import Batch
from ._thread import Portal

if TYPE_CHECKING:
    from types import UnionType
    from typing import _SpecialForm

    from .._trio.client import Client, Subscription
    from .._trio.harness import Harness, Pool
    from .._trio.run import RunStream
    from .._trio.session import Session
    from ..sansio import HealRule, Prompt, RunResult, Usage

# A class gives a run its type. A union or a Literal, like no `output`, leaves it at Any.
type Output[T] = type[T] | UnionType | _SpecialForm | None


class Handle:
    """Stands for `inner`, an object of the Trio API."""

    def __init__(self, portal: Portal, inner: Any) -> None:
        self._portal = portal
        self._inner = inner


class EventsBase(Handle):
    def __init__(self, portal: Portal, inner: Any, batch: Batch | None = None) -> None:
        """A run comes with the batch that its events are relayed to."""
        super().__init__(portal, inner)
        self._batch = batch or Batch()
        self._read_batch = partial(self._batch.refill if batch else self._batch.read, inner)

    def _take_leftovers(self) -> bool:
        return False


class StreamBase[T = Any](EventsBase):
    _inner: RunStream[T]

    @property
    def session_id(self) -> str:
        return self._inner.session_id

    @property
    def usage(self) -> Usage:
        """The tokens so far."""
        read = partial(getattr, self._inner, "usage")
        usage: Usage = self._portal.at_once(read, if_closed=read)
        return usage

    def cancel(self) -> None:
        """Stop the agent, from any thread. Reading or waiting then raises TurnError `CANCELLED`."""
        self._portal.at_once(self._inner.cancel, if_closed=lambda: None)

    def _take_leftovers(self) -> bool:
        """Once the harness has closed, this thread can read the feed. True if that gave news."""
        batch = self._batch
        if not self._portal.hold.done or self._portal.is_inherited:
            return False
        if batch.drain(self._inner._run.feed) and not batch.events:
            self._past_result()
            batch.is_last = True
        return bool(batch.events) or batch.is_last

    def _past_result(self) -> RunResult[T]:
        """What `wait` gives, for when the harness has closed."""
        if (failure := self._inner._nursery.failure) is not None:
            raise failure
        return self._inner._run.result()


class SubscriptionBase(EventsBase):
    _inner: Subscription

    def close(self) -> None:
        self._portal.at_once(self._inner.close, if_closed=lambda: None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class ClientBase(Handle):
    _inner: Client

    def __init__(self, portal: Portal, inner: Any) -> None:
        super().__init__(portal, inner)
        # What arrives just as its reader is cancelled stays here for the next one.
        self._taken: defaultdict[str, deque[Any]] = defaultdict(deque)

    def _taker(self, name: str) -> tuple[deque[Any], Callable[[], Awaitable[None]]]:
        async def take() -> None:
            taken.append(await getattr(self._inner, name)())

        taken = self._taken[name]
        return taken, take

    def _subscribe(self, name: str, session_id: str | None) -> Any:
        return self._portal.at_once(partial(getattr(self._inner, name), session_id))


class SessionBase(Handle):
    _inner: Session

    @property
    def id(self) -> str:
        return self._inner.id

    def __repr__(self) -> str:
        return repr(self._inner)

    def _watched(self, prompt: Prompt, output: Any, options: Any) -> tuple[Any, Any]:
        """If the run has a callback: that, and the block whose events the caller must feed it."""
        if not callable(options.get("on_notification")):
            return None, None
        return options.pop("on_notification"), self._inner._open(prompt, output, "events", options)


class PoolBase(Handle):
    _inner: Pool

    @property
    def pids(self) -> list[int]:
        """The process ids of the runtimes that are up."""
        pids: list[int] = self._portal.at_once(lambda: self._inner.pids, if_closed=list)
        return pids

    def set_heal_rules(self, rules: Sequence[HealRule] | StrPath) -> None:
        """Replace the rules from the next model request on, never for one in flight."""
        self._portal.at_once(partial(self._inner.set_heal_rules, rules))

    def _session_for_one_run(self, session_id: str | None) -> Any:
        return self._inner._session_for_one_run(session_id)


class HarnessBase(PoolBase):
    _inner: Harness
    _client: Any = None

    @property
    def pid(self) -> int | None:
        """The runtime's process id, or None while none is up."""
        return next(iter(self.pids), None)

    def _client_as[C: ClientBase](self, kind: type[C]) -> C:
        def present() -> C:
            if self._client is None or self._client._inner is not self._inner.client:
                self._client = kind(self._portal, self._inner.client)
            client: C = self._client
            return client

        client: C = self._portal.at_once(present)
        return client
