"""Runs the user's tools and hooks when the runtime calls them."""

from __future__ import annotations

import contextvars
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import trio

from .._errors import ToolError
from ..sansio._agent._jobs import Job

# The sessions whose turns wait for the present task, outermost first.
_serving: contextvars.ContextVar[tuple[Job, ...]] = contextvars.ContextVar("serving", default=())


def job_starter(nursery: trio.Nursery, *, supervised: bool) -> Callable[[Job], None]:
    """Start each job in `nursery`, with the context variables that are current now.

    A job that fails has stopped the agent already. If `supervised`, it also raises here.
    """
    context = contextvars.copy_context()

    def start(job: Job) -> None:
        context.run(nursery.start_soon, _run_job, job, supervised)

    return start


def sessions_waiting_for_this_task() -> list[str]:
    return [job.session_id for job in _serving.get() if not job.over.done]


async def _run_job(job: Job, supervised: bool) -> None:
    _serving.set((*_serving.get(), job))
    with trio.CancelScope() as scope:
        job.over.add_done_callback(scope.cancel)
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            job.finish(await _call(functools.partial(job.function, *job.args, **job.kwargs)))
        except ToolError as error:
            job.fail(error)
        except Exception as error:
            job.fail(error)
            if supervised:
                raise
            logging.getLogger("dsh_trio").exception(
                "%s %r failed, so session %r was stopped", job.kind, job.name, job.session_id
            )


async def _call(call: functools.partial[Any]) -> Any:
    if inspect.iscoroutinefunction(call):
        return await call()
    # A thread cannot be stopped, and a cancelled run must not wait for it.
    # The value is boxed because Trio refuses a coroutine from a lambda or a callable object.
    (value,) = await trio.to_thread.run_sync(lambda: (call(),), abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value
