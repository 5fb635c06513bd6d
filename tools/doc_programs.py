"""The Python programs in the docs. As a command, writes them to a folder for type checking."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("spec/*.md")),
]
_BLOCK = re.compile(r"(?<!<!-- fragment -->\n)^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def programs():
    """By module name, such as `runs_2` for the second block of runs.md."""
    return {
        f"{page.stem.lower().replace('-', '_')}_{number}": source
        for page in PAGES
        for number, source in enumerate(_BLOCK.findall(page.read_text()), 1)
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for stale in folder.glob("*.py"):
        stale.unlink()
    for name, source in programs().items():
        (folder / f"{name}.py").write_text(source)
