"""Keeps one runtime available: starts it on demand, and again after it is lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from .._errors import JsonRpcError, TransportClosedError
from ..sansio._agent._engine import Engine
from ..sansio._pending import Pending
from .runtime import Runtime
from .waiting import wait

T = TypeVar("T")


class Supervisor:
    def __init__(self, nursery: trio.Nursery, make_runtime: Callable[[], Runtime]) -> None:
        self.load = 0
        self._nursery = nursery
        self._make_runtime = make_runtime
        self._runtime: Runtime | None = None
        self._in_use: Counter[str] = Counter()
        self._closed = False

    @property
    def serving(self) -> Runtime | None:
        return self._runtime if self._runtime and self._runtime.serving else None

    def holds(self, session_id: str) -> bool:
        runtime = self.serving
        return session_id in self._in_use or bool(runtime and runtime.engine.holds(session_id))

    @contextmanager
    def using(self, session_id: str) -> Iterator[None]:
        """Keep the session here, also while the runtime is still starting."""
        self._in_use[session_id] += 1
        self.load += 1
        try:
            yield
        finally:
            self.load -= 1
            self._in_use[session_id] -= 1
            if not self._in_use[session_id]:
                del self._in_use[session_id]

    def start(self) -> Runtime:
        if self._closed:
            raise TransportClosedError("the harness is closed")
        if self._runtime is None or self._runtime.gone.is_set():
            self._runtime = self._make_runtime()
            self._nursery.start_soon(self._runtime.live)
        return self._runtime

    async def runtime(self) -> Runtime:
        await trio.lowlevel.checkpoint_if_cancelled()
        while True:
            runtime = self.start()
            is_new = not runtime.started.is_set()
            if is_new:
                await runtime.started.wait()
            if runtime.failure is not None:
                raise runtime.failure
            if is_new or runtime.engine.usable:
                return runtime
            await runtime.gone.wait()

    async def ask(self, question: Callable[[Engine], Pending[T]]) -> T:
        """Ask once more on a new runtime if this one turns out to be dead."""
        engine = (await self.runtime()).engine
        try:
            return await wait(question(engine))
        except TransportClosedError:
            return await wait(question((await self.runtime()).engine))

    def close(self) -> None:
        self._closed = True
        if self._runtime:
            self._runtime.close()

    async def wait_closed(self) -> JsonRpcError | None:
        """Return the error with which the runtime failed to save at its shutdown, if any."""
        if self._runtime is None:
            return None
        with trio.CancelScope(shield=True):
            await self._runtime.gone.wait()
        return self._runtime.save_error
