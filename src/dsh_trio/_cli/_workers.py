"""Running the tasks of a batch on a pool."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from dsh_trio import Budget, EarlyStart, HarnessError, LaunchError, Pool
from dsh_trio._cli._blame import Blame, Stopped
from dsh_trio._cli._exit import FAILED, OK
from dsh_trio._cli._options import (
    FLAGS_ROUTE,
    Route,
    apply_heal_flags,
    budget,
    missing_key,
)
from dsh_trio._cli._outcome import Outcome, describe_usage
from dsh_trio._cli._results import Results
from dsh_trio._cli._screen import complain, note, one_line
from dsh_trio._cli._task_options import as_keywords
from dsh_trio._cli._tasks import Task, TasksFile


def run_tasks(
    args: argparse.Namespace,
    early: EarlyStart,
    tasks: TasksFile,
    pending: list[str],
    results: Results,
) -> int:
    """The exit code, as far as it tells why the batch stopped. Raises ValueError for misuse."""
    try:
        trio.run(_run_all, args, early, tasks, pending, results)
    except Stopped as stop:
        if stop.outcome.bad_option and stop.route == FLAGS_ROUTE:
            raise stop.outcome.bad_option from None
        if stop.outcome.code == "MISSING_CREDENTIAL":
            is_named = args.provider or stop.route.provider
            raise ValueError(stop.outcome.message if is_named else missing_key(args)) from None
        complain(f"stopped, as no task can succeed. {stop}")
        return FAILED
    return OK


async def _run_all(
    args: argparse.Namespace,
    early: EarlyStart,
    tasks: TasksFile,
    pending: list[str],
    results: Results,
) -> None:
    workers = min(args.concurrency, len(pending))
    queue = (tasks.tasks[key] for key in pending)
    running: set[str] = set()

    def has_lost_workspace(task: Task) -> bool:
        if os.path.isdir(folder := tasks.workspace_of(task) or tasks.shared_workspace):
            return False
        _report("left to do", task, f"its workspace is gone: {folder}")
        return True

    async def work() -> None:
        for task in queue:
            if (route := _route(task)) in blame.broken:
                continue
            await pool.start()  # A restart after a crash is not this task's time.
            workspace, limit = tasks.workspace_of(task), task.timeout or args.timeout or math.inf
            if has_lost_workspace(task):
                continue
            running.add(str(task.id))
            started = trio.current_time()
            outcome = await _run_one(pool, task, workspace, limit, budget(args))
            seconds = round(trio.current_time() - started, 3)
            running.remove(str(task.id))
            if outcome.status == "failed" and has_lost_workspace(task):
                continue
            if await blame.is_result(outcome, limit, route):
                results.add(task, {**outcome.record(), "seconds": seconds}, running)
                if outcome.code:
                    _report(outcome.status, task, _cause(outcome))
                advance()
            else:
                _report("left to do", task, _cause(outcome))

    async with early.open_pool() as pool:
        blame = Blame(pool, (_route(tasks.tasks[key]) for key in pending))
        apply_heal_flags(args, pool)
        results.start()
        with _progress(len(tasks.tasks), results) as advance:
            try:
                async with trio.open_nursery() as nursery:
                    for _ in range(workers):
                        nursery.start_soon(work)
            except BaseExceptionGroup as group:
                # What stops the whole batch, such as a full disk, strikes several workers alike.
                raise group.exceptions[0] from None
    for route, outcome in blame.broken.items():
        name = one_line("/".join(filter(None, route))) or "the flags' model"
        complain(f"no task on {name} can succeed, so those are left to do. {_cause(outcome)}")


def _route(task: Task) -> Route:
    """With no effort, as a bad one is the task's own fault."""
    return Route(task.options.get("provider"), task.options.get("model"))


async def _run_one(
    pool: Pool, task: Task, workspace: str | None, seconds: float, limit: Budget
) -> Outcome:
    outcome = Outcome()
    try:
        options = as_keywords(task.options, limit)
        options["cwd"] = workspace
        await outcome.follow(pool.stream(task.prompt, **options), seconds)
    except LaunchError:
        raise
    except (HarnessError, ValueError) as error:
        outcome.failed(error)
    return outcome


def _cause(outcome: Outcome) -> str:
    cause = one_line(f"{outcome.code}: {outcome.message}", 200)
    if outcome.helpful_trust:
        cause += f" (trust {outcome.helpful_trust} would have healed it)"
    return cause


def _report(status: str, task: Task, cause: str) -> None:
    note(f"[{status}] {one_line(str(task.id))}: {cause}", "warn")


@contextmanager
def _progress(total: int, results: Results) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("", total=total, completed=len(results.statuses))
        yield lambda: progress.update(bar, advance=1, description=describe_usage(results.usage))
