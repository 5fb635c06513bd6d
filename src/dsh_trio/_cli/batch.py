"""``dsh-trio batch``. It imports Trio only once the runtimes are booting."""

import argparse
import math
import os
from collections import Counter

from dsh_trio import ArgumentError, HarnessError, start_early
from dsh_trio._cli._backup import recover
from dsh_trio._cli._exit import FAILED, INTERRUPTED, OK
from dsh_trio._cli._options import (
    agent_options,
    in_terms_of_flags,
    permission_mode,
)
from dsh_trio._cli._outcome import describe_usage
from dsh_trio._cli._record import agents_for
from dsh_trio._cli._results import Results, open_results
from dsh_trio._cli._screen import complain, counted, note
from dsh_trio._cli._task_options import routes_of
from dsh_trio._cli._tasks import Task, TasksFile
from dsh_trio.launch import choose_home, default_home

_TASKS_PER_RUNTIME = 16


def main(args: argparse.Namespace) -> int:
    homes = [choose_home(args.home, args.profile, os.environ), default_home()]
    recover(homes, args.output)
    tasks = TasksFile(args.tasks, args.cwd)
    routes = [route for task in tasks.tasks.values() for route in routes_of(task.options)]
    options = agent_options(args, images=any(map(_has_image, tasks.tasks.values())), routes=routes)
    tasks.check_modes(permission_mode(args))
    exit_code = OK
    with open_results(args.output, tasks, agents_for(tasks, args, options), homes) as results:
        results.read(retry_failed=args.retry_failed, allow_mixed=args.allow_mixed)
        pending = [key for key in tasks.tasks if key not in results.statuses]
        tasks.check_workspaces(pending)
        if results.statuses:
            note(f"{len(results.statuses):,} done earlier, {len(pending):,} to do")
        try:
            if pending:
                with start_early(_pool_size(args, len(pending)), **options) as early:
                    from dsh_trio._cli._workers import run_tasks

                    exit_code = run_tasks(args, early, tasks, pending, results)
            else:
                results.start()
        except KeyboardInterrupt:
            exit_code = INTERRUPTED
        except ArgumentError as error:
            raise in_terms_of_flags(args, error) from None
        except (HarnessError, OSError) as error:
            complain(str(error))
            exit_code = FAILED
    _summarise(args, tasks, results)
    if len(results.statuses) < len(tasks.tasks):
        first = "Fix that, and run" if exit_code == FAILED else "Run"
        note(f"{first} the same command again to do the rest.", "plain")
    elif any(status != "ok" for status in results.statuses.values()):
        note("Add --retry-failed to run the tasks that are not ok again.", "plain")
    else:
        return exit_code
    return exit_code or FAILED


def _pool_size(args: argparse.Namespace, pending: int) -> int:
    workers: int = min(args.concurrency, pending)
    enough = min(math.ceil(workers / _TASKS_PER_RUNTIME), os.cpu_count() or 1)
    return min(args.runtimes or enough, workers)


def _summarise(args: argparse.Namespace, tasks: TasksFile, results: Results) -> None:
    counts = Counter[str](results.statuses.values())
    counts["not run"] = len(tasks.tasks) - len(results.statuses)
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common() if count)
    usage = describe_usage(results.usage)
    note(f"{counted(len(tasks.tasks), 'task')}: {parts}; {usage}; see {args.output}", "plain")


def _has_image(task: Task) -> bool:
    blocks = task.prompt if isinstance(task.prompt, list) else ()
    return any(isinstance(block, dict) and block["type"] == "image" for block in blocks)
