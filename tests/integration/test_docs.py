"""The docs tell the truth: their programs run, their links lead somewhere."""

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
    return Reply(["All", " done."])


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, gateway, workspace, monkeypatch):
    gateway.script = obliging_model
    monkeypatch.setenv("DEEPSEEK_BASE_URL", gateway.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "scripted")
    (workspace / "program.py").write_text(PROGRAMS[name])
    is_test = "def test_" in PROGRAMS[name]
    runner = ["-m", "pytest", "-o", "trio_mode=true"] if is_test else []
    argv = [sys.executable, *runner, "program.py"]
    done = subprocess.run(argv, cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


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
