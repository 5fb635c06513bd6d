"""The entry points. They start the runtime first, and load the rest while it boots."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Unpack

import trio

from .launcher import Launcher
from .options import HarnessOptions, Settings

if TYPE_CHECKING:
    from .harness import Harness, Pool


@asynccontextmanager
async def open_harness(**options: Unpack[HarnessOptions]) -> AsyncIterator[Harness]:
    """Start a runtime. However the block ends, no process of it is left."""
    async with _booting(options, 1) as (settings, launcher):
        from .harness import Harness, serve

        async with serve(Harness, 1, settings, launcher) as harness:
            yield harness


@asynccontextmanager
async def open_pool(
    size: int | None = None, **options: Unpack[HarnessOptions]
) -> AsyncIterator[Pool]:
    """Start `size` runtimes, by default one for each core up to 8, behind one set of calls."""
    if size is None:
        size = min(os.cpu_count() or 1, 8)
    if isinstance(size, bool) or not isinstance(size, int):
        raise TypeError(f"size must be an integer, not {type(size).__name__}")
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    async with _booting(options, size) as (settings, launcher):
        from .harness import Pool, serve

        async with serve(Pool, size, settings, launcher) as pool:
            yield pool


@asynccontextmanager
async def _booting(options: HarnessOptions, size: int) -> AsyncIterator[tuple[Settings, Launcher]]:
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "this API needs Trio: start your program with trio.run(). "
            "For asyncio, see docs/embedding.md"
        )
    settings = Settings(options)
    async with aclosing(Launcher(settings.launch, settings.connect)) as launcher:
        if not settings.lazy:
            await launcher.start_early(size)
        yield settings, launcher
