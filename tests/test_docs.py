"""Every example, and every `sh` and `python` block of the manual, runs as written."""

import re
import runpy
import shlex
import sys

import pandas as pd
import pytest

import rlmaps as rl
from benchmarks import gpu
from rlmaps.cli.commands import COMMANDS
from tests.paths import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
PUBLISHED = ("trepka2021", "ballard2019", "zorowitz2023", "turi2017", "collins2018")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_on_a_page_runs(page, command, tmp_path, request):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if page.name in ("validation.md", "ballard2019.md"):
        for name in PUBLISHED:
            (tmp_path / name).symlink_to(request.getfixturevalue("real_data") / name)
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            # .ci/run itself runs the README's two.
            assert program == "rlmaps" or words[0] in ("demo", "test")
            if program == "rlmaps":
                # Sampling real designs to convergence takes minutes, so only its start is run.
                is_cut = page.name == "validation.md" and words[0] == "sample"
                short = ["--draws", "20", "--warmup", "20", "--retries", "0"] * is_cut
                status, _, messages = command(*words, *short)
                assert status == 3 * is_cut, f"{line}\n{messages}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manual_shows_every_command_example_and_public_name():
    text = "\n".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"rlmaps {name} " not in text] == []
    assert [x.name for x in ROOT.glob("examples/*.py") if f"examples/{x.name}" not in text] == []
    assert sorted(re.findall(r"^::: rlmaps\.(\w+)", text, re.MULTILINE)) == rl.__all__
    assert f"version: {rl.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_pure_functions_example_finds_its_learning_rate(capsys):
    runpy.run_path(str(ROOT / "examples/pure_functions.py"))
    peak = re.search(r"rate of (0\.\d+)", capsys.readouterr().out)
    assert float(peak[1]) == pytest.approx(0.3, abs=0.08)


def test_results_show_in_a_notebook_with_their_text_as_text():
    tables = {"first": pd.DataFrame({"<b>": [1]}), "second": pd.DataFrame()}
    wide = pd.DataFrame({f"parameter_{i}": [i / 7] for i in range(30)})
    assert "parameter_15" in repr(rl.Result({"wide": wide}, {}))
    shown = rl.Result(tables, {}, "a < b")._repr_html_()
    assert "a &lt; b" in shown and "&lt;b&gt;" in shown and "second" in shown
    assert 'srcdoc="&lt;p&gt;&quot;' in rl.Report('<p>"', {}, {}, None, None, None)._repr_html_()
    figure = rl.recover("delta", "reversal", datasets=5, quiet=True).figures["recovery"]
    assert figure._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_arviz(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "arviz", None)
    monkeypatch.setattr("sys.argv", ["gpu", "--scale", "0.0002"])
    with pytest.raises(SystemExit) as stopped:
        gpu.main()
    assert not stopped.value.code
    assert len(re.findall(r"\| [0-9.]+ \|\n", capsys.readouterr().out)) == len(gpu.JOBS)
