"""A batch's files without its runtime."""

import json
from contextlib import contextmanager

from dsh_trio._cli._outcome import Outcome
from dsh_trio._cli._parser import build_parser
from dsh_trio._cli._record import agents_for
from dsh_trio._cli._results import open_results
from dsh_trio._cli._tasks import TasksFile

A, B, C = ({"id": name, "prompt": f"do {name} é"} for name in "abc")


class Folder:
    def __init__(self, path, *homes):
        self.path, self.homes = path, list(homes)
        self.tasks, self.output = path / "tasks.jsonl", path / "results.jsonl"

    def load(self, *tasks, raw=None):
        self.tasks.write_bytes(raw or "".join(json.dumps(task) + "\n" for task in tasks).encode())
        return TasksFile(str(self.tasks))

    @contextmanager
    def open(self, tasks, *flags):
        args = build_parser().parse_args(["batch", tasks.path, "-o", str(self.output), *flags])
        tasks.shared_workspace = args.cwd or str(self.path)
        agents = agents_for(tasks, args, vars(args))
        with open_results(args.output, tasks, agents, self.homes) as results:
            results.read(retry_failed=args.retry_failed, allow_mixed=args.allow_mixed)
            results.start()
            yield results

    def batch(self, *tasks, status="ok", flags=()):
        """Record a result for each unfinished task, and return their prompts."""
        file = self.load(*tasks)
        with self.open(file, *flags) as results:
            pending = [task for key, task in file.tasks.items() if key not in results.statuses]
            for task in pending:
                results.add(task, record(status))
        return [task.prompt for task in pending]


def record(status="ok"):
    return Outcome().record() | {"status": status}


def column(path, name):
    return [json.loads(line)[name] for line in path.read_bytes().splitlines()]
