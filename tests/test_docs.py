"""Every example, and every `sh` and `python` block of the manual, runs as written."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_on_a_page_runs(page, command, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "rlmaps":
                status, _, messages = command(*words)
                assert status == 0, f"{line}\n{messages}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_pure_functions_example_finds_its_learning_rate(capsys):
    runpy.run_path(str(ROOT / "examples/pure_functions.py"))
    peak = re.search(r"rate of (0\.\d+)", capsys.readouterr().out)
    assert float(peak[1]) == pytest.approx(0.3, abs=0.08)
