"""The entry points. They start the runtime first, and load Trio and the core while it boots."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, Unpack

from .._misuse import AsyncOnly, Unentered
from .boot import Boot
from .options import HarnessOptions

if TYPE_CHECKING:
    from .harness import Harness, Pool


class Opening[T](Unentered, AsyncOnly):
    """A harness or pool, for `async with`."""

    def __init__(self, name: str, block: AbstractAsyncContextManager[T]) -> None:
        self._block = block
        self._advice = (
            f"write `async with dsh_trio.{name}(...) as ...:` under Trio, or in blocking code "
            f"`with dsh_trio.sync.{name}(...) as ...:`"
        )
        self._name = name

    async def __aenter__(self) -> T:
        import trio

        if not trio.lowlevel.in_trio_task():
            raise RuntimeError(
                f"dsh_trio.{self._name}() needs Trio. "
                f"Under asyncio use dsh_trio.asyncio.{self._name}(), "
                f"and in blocking code dsh_trio.sync.{self._name}()"
            )
        return await self._block.__aenter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._block.__aexit__(*exc_info)


def open_harness(**options: Unpack[HarnessOptions]) -> Opening[Harness]:
    """For `async with`: start a runtime. However the block ends, no process of it is left."""
    return Opening("open_harness", _boot_and_serve("Harness", lambda: Boot(options, 1)))


def open_pool(size: int | None = None, **options: Unpack[HarnessOptions]) -> Opening[Pool]:
    """For `async with`: start `size` runtimes, by default one for each core up to 8."""
    return Opening("open_pool", _boot_and_serve("Pool", lambda: Boot(options, size)))


class EarlyStart:
    """Runtimes that are booting, from `start_early`. Leaving its block ends any left unopened."""

    def __init__(self, boot: Boot) -> None:
        self._boot = boot

    def __enter__(self) -> Self:
        try:
            self._boot.start()
        except BaseException:
            self._boot.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._boot.close()

    def open_harness(self) -> Opening[Harness]:
        """As `dsh_trio.open_harness`, on the runtime that is booting."""
        if self._boot.size != 1:
            raise ValueError(f"a harness has one runtime; for {self._boot.size}, use open_pool()")
        return Opening("open_harness", serve("Harness", self._boot))

    def open_pool(self) -> Opening[Pool]:
        """As `dsh_trio.open_pool`, on the runtimes that are booting."""
        return Opening("open_pool", serve("Pool", self._boot))


def start_early(size: int | None = 1, **options: Unpack[HarnessOptions]) -> EarlyStart:
    """For `with`, around `import trio` and `trio.run`: the runtime boots while Trio loads."""
    return EarlyStart(Boot(options, size))


def serve(kind: str, boot: Boot) -> AbstractAsyncContextManager[Any]:
    """Load the core, and put a Harness or a Pool on the runtimes of `boot`."""
    from . import harness

    return harness.serve(getattr(harness, kind), boot)


@asynccontextmanager
async def _boot_and_serve(kind: str, new_boot: Callable[[], Boot]) -> AsyncIterator[Any]:
    import trio

    boot = new_boot()
    try:
        if not boot.settings.connect:  # A mock clock would leap while a thread works.
            await trio.to_thread.run_sync(boot.start, trio.from_thread.check_cancelled)
        async with serve(kind, boot) as opened:
            yield opened
    finally:
        if boot.launch:
            with trio.CancelScope(shield=True):  # Its private temp folder may be large.
                await trio.to_thread.run_sync(boot.close)
