"""Plants one bug at a time in a copy of the core, and reports whether the properties catch it.

`python -m tools.mutants [words]` prints which test catches each, and fails on a survivor.
"""
# ruff: noqa: E501

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SUITE = ["tests/property/test_core_engine.py", "tests/property/test_core_connection.py"]

# The bug, the module, the text that is there, and the text that replaces it.
MUTANTS = [
    ("A frame of exactly the limit is refused", "framing", "len(data)) > self.limit", "len(data)) >= self.limit"),
    ("Only a read's first line is measured", "framing", "1 if len(data) <= self.limit else len(whole)", "1"),
    ("Skipping goes on after an oversized line", "framing", "            self._skipped = 0\n", ""),
    ("A frame glued to junk is dropped", "parser", "return [*glued, message]", "return glued"),
    ("A split surrogate pair is not joined", "json", "held + match[0] if starts_text", "match[0] if starts_text"),
    ("A repeated reply is accepted", "connection", "del self._awaited[id]", "pass"),
    ("A timed-out request is still awaited", "dispatcher", "self._dispatcher.connection.forget(self.id)", "pass"),
    ("Requests outlive the connection", "dispatcher", "in list(self._replies.values())", "in ()"),
    ("A burst spans two sessions", "parser", " and session_id == burst.session_id", ""),
    ("A watched event hides in a burst", "parser", " or type in WATCHED:", ":"),
    ("Lineage accepts a cycle", "router", "if child in self._children and", "if False and"),
    ("A session's subscriber gets its descendants", "router", "descendants or not depth", "True"),
    ("A feed never frees its budget", "feed", "self._bytes -= size", "pass"),
    ("A chore's bug is swallowed", "agenda", "        super().settle(value, error)\n        self.result()", "        super().settle(value, error)"),
    ("A run ends while subagents work", "activity", "bool(self.working or ", "bool("),
    ("A run ends while a goal is active", "activity", "self.workflows or self.goal_armed", "self.workflows"),
    ("Nobody asks after a parked subagent", "tree", "activity.external) and link.has_wait", "activity.external) and False"),
    ("Events ahead of the prompt's reply are lost", "tree", "in held:", "in ():"),
    ("A lost frame does not fail its run", "tree", "may have said so.\n        self._lose_track(error)", "may have said so."),
    ("A released tree keeps its lineage", "forest", "router.lineage.forget_descendants(tree.root)", "pass"),
    ("A running turn is credited to a new prompt", "interval", "== 0 and not running", "== 0"),
    ("A prompt's place in the inbox is not updated", "interval", "+= len(event.inserted) - event.removed", "+= 0"),
    ("A subagent's text becomes the answer", "interval", "if event.session_id != self.root:", "if False:"),
    ("A later good turn hides a failed one", "interval", "self.failure = self.failure or event", "pass"),
    ("Streamed text is repeated", "interval", "self._streamed.add(notification.session_id)", "pass"),
    ("A turn during the save is credited", "run", "            tree.interval = None\n", ""),
    ("A cancel does not stop the agent", "run", "cancel=sent", "cancel=False"),
    ("A run ends before its steer is heard", "tree", " or self.steers)", ")"),
    ("A prompt is sent after its cancel", "run", "if self.phase is not Phase.STOPPING:", "if self.phase not in (Phase.STOPPING, Phase.OPENING):"),
    ("A stranded prompt is left to run later", "run", "self._interval.is_queued or not", "not"),
    ("An early cancel withholds others' calls", "tree", "stops, activity = cancel or release,", "stops, activity = True,"),
    ("An earlier turn's output is returned", "output", "_in_reply == self._interval.replies", "_in_reply is not None"),
    ("A call goes to a later run", "bridge", "mandates.get(call.run)", "mandates.get(max(self._link.mandates))"),
    ("Calls outlive the connection", "bridge", "in self._calls.values()", "in ()"),
    ("A run does not wait for a turn that a job started", "tree", "return self.at_rest if settled", "return not (self.activity.expects_more or self.is_in_flux) if settled"),
    ("Work that outlives its run loses its tools", "tree", "set(ended) - reply.live", "ended"),
    ("Held events are credited all at once", "tree", "yield ()  #", "#"),
]  # fmt: skip


def source_of(package, module):
    (path,) = (p for p in package.glob(f"sansio/**/_{module}.py") if "_heal" not in p.parts)
    return path


def first_failure(source):
    """The name of the first test that fails with the package in `source`, if one does."""
    options = ["-qx", "--tb=no", "-p", "no:cacheprovider", "--hypothesis-profile=unshrunk"]
    # No bytecode: it is keyed by size and second, which two mutants of a module can share.
    environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", *options, *SUITE]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    if failed := re.search(r"^FAILED \S+::(\w+)", done.stdout, re.MULTILINE):
        return failed[1]
    sys.exit(f"the suite did not run:\n{done.stdout}{done.stderr}")


def main():
    chosen = [m for m in MUTANTS if not sys.argv[1:] or any(word in m[0] for word in sys.argv[1:])]
    survivors = 0
    with tempfile.TemporaryDirectory() as source:
        package = Path(source, "dsh_trio")
        shutil.copytree(ROOT / "src/dsh_trio", package, ignore=shutil.ignore_patterns("*.pyc"))
        if failure := first_failure(source):
            sys.exit(f"{failure} fails with no bug planted")
        print("| Planted bug | Module | First caught by |\n|---|---|---|")
        for bug, module, right, wrong in chosen:
            path = source_of(package, module)
            original = path.read_text()
            if original.count(right) != 1:
                sys.exit(f"{path.name} must hold {right!r} exactly once")
            path.write_text(original.replace(right, wrong))
            failure = first_failure(source)
            path.write_text(original)
            survivors += failure is None
            print(f"| {bug} | `_{module}` | {failure or '**survived**'} |", flush=True)
    sys.exit(f"{survivors} of {len(chosen)} survived" if survivors else 0)


if __name__ == "__main__":
    main()
