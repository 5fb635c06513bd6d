"""The docs tell the truth: their programs print what they say, and their links lead somewhere."""

import doctest
import re
import subprocess
import sys

import pytest

from dsh_trio.testing import Call, Reply
from tools import api_reference, doc_programs

PROGRAMS = doc_programs.programs()


def obliging_model(request):
    if "submit_output" in request.tools:
        return Call("submit_output", {"output": {"approved": True, "findings": []}})
    if "stock" in request.tools and not request.tool_results:
        return Call("stock", {"item": "bolts"})
    if request.tool_results:
        return f"The tool said {request.tool_results[-1]}."
    return Reply(["All", " done."])


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, gateway, workspace, monkeypatch):
    gateway.script = obliging_model
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "scripted")
    source, output = PROGRAMS[name]
    (workspace / "program.py").write_text(source)
    is_test = "def test_" in source
    runner = ["-m", "pytest", "-o", "trio_mode=true"] if is_test else []
    argv = [sys.executable, *runner, "program.py"]
    done = subprocess.run(argv, cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    wanted = "...passed..." if is_test else output
    if not doctest.OutputChecker().check_output(wanted, done.stdout, doctest.ELLIPSIS):
        assert done.stdout == wanted, "see CONTRIBUTING.md for how a page gives a program's output"


def test_an_output_block_belongs_to_the_program_before_it():
    program, output = "```python\nprint(1)\n```\n", "```output\n1\n```\n"
    page = f"{program}{program}It prints:\n{output}{program}<!--\n{output}-->\n"
    assert [found.output for found in doc_programs.programs_in(page)] == ["", "1\n", "1\n"]
    with pytest.raises(ValueError, match="follows no program"):
        doc_programs.programs_in(f"{program}<!-- fragment -->\n{program}{output}")


@pytest.mark.parametrize("page", doc_programs.PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.render()
