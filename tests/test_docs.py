"""Every example, and every `sh` and `python` block of the manual, runs as written."""

import os
import re
import runpy
import subprocess
import sys

import pandas as pd
import pytest

import rlmaps as rl
from benchmarks import gpu
from docs.blocks import blocks, printed
from rlmaps.cli.commands import COMMANDS
from tests.paths import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
PUBLISHED = ("trepka2021", "ballard2019", "zorowitz2023", "turi2017", "collins2018")


NUMBER = re.compile(r"-?\d+\.\d*")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sh", "python")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_the_code_on_a_page_runs_and_prints_what_is_shown(page, folder, request):
    if page.name in ("validation.md", "ballard2019.md"):
        for name in PUBLISHED:
            (folder / name).symlink_to(request.getfixturevalue("real_data") / name)
    for block, text in printed(page):
        if (shown := block[3]) is not None:
            assert NUMBER.sub("#", text).split() == NUMBER.sub("#", shown).split()
            # Another processor may round the last digit the other way.
            for ours, theirs in zip(NUMBER.findall(text), NUMBER.findall(shown), strict=True):
                digit = 10.0 ** -len(theirs.partition(".")[2])
                assert float(ours) == pytest.approx(float(theirs), rel=0.01, abs=1.1 * digit), text


@pytest.mark.slow
def test_the_page_for_r_runs_in_r(folder):
    program = os.environ.get("RLMAPS_RSCRIPT") or pytest.skip(
        "set RLMAPS_RSCRIPT (CONTRIBUTING.md)"
    )
    (folder / "page.R").write_text("\n".join(x[2] for x in blocks(ROOT / "docs/r.md", "r")))
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable}
    run = subprocess.run([program, "page.R"], env=environment, capture_output=True, text=True)
    assert not run.returncode, run.stderr
    assert "elpd_loo" in run.stdout and (folder / "fits_estimates.pdf").exists()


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
