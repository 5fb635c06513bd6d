"""The Python programs in the docs. As a command, writes them to a folder for type checking."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("spec/*.md")),
]
_BLOCK = re.compile(r"^(<!-- fragment -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Program(NamedTuple):
    source: str
    output: str = ""


def programs_in(text):
    """Each Python block, with the `output` block that is the next block after it."""
    found, follows_program = [], False
    for is_fragment, language, body in _BLOCK.findall(text):
        if language == "output":
            if not follows_program:
                raise ValueError(f"this output block follows no program:\n{body}")
            found[-1] = found[-1]._replace(output=body)
        if follows_program := language == "python" and not is_fragment:
            found.append(Program(body))
    return found


def programs():
    """By module name, such as `runs_2` for the second block of runs.md."""
    return {
        f"{page.stem.lower().replace('-', '_')}_{number}": program
        for page in PAGES
        for number, program in enumerate(programs_in(page.read_text()), 1)
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for stale in folder.glob("*.py"):
        stale.unlink()
    for name, program in programs().items():
        (folder / f"{name}.py").write_text(program.source)
