"""The report in a real browser, and figures whose words stay on the page."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import rlmaps as rl
from rlmaps.results.figures import styled

pytestmark = pytest.mark.slow
_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking"
_FLAGS += " disable-component-update disable-sync dump-dom"
# A browser's window cannot be as narrow as a phone, but a frame can.
_PROBE = """<body><script>
const found = [];
function look(frame) {
  const page = frame.contentDocument;
  page.querySelectorAll("details").forEach(x => x.open = true);
  found.push({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(x => x.naturalWidth > 0),
    lost: [...page.querySelectorAll("nav a")].filter(x => !page.querySelector(x.hash)).length,
    equations: [...page.querySelectorAll("math")].map(x => x.getBoundingClientRect().height > 5),
  });
  document.title = JSON.stringify(found);
}
</script>"""


@pytest.fixture(scope="module")
def report(_simulated):
    table = _simulated.assign(
        subject="a_long_name_" * 8 + _simulated["subject"].astype(str),
        laser=_simulated["trial"] % 2,
    )
    models = "delta(learning_rate ~ laser)", "forgetting+stickiness+bias"
    return rl.report(table, *models, datasets=8, simulations=2, quiet=True)


def test_the_page_has_no_errors_and_no_overflow(report, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    frames = (
        f'<iframe width="{width}" onload="look(this)" srcdoc="{html.escape(report.html)}"></iframe>'
        for width in (360, 1280)
    )
    (tmp_path / "probe.html").write_text(
        f'<meta charset="utf-8">{_PROBE}{"".join(frames)}', "utf-8"
    )
    flags = [f"--{x}" for x in _FLAGS.split()] + [f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [browser, *flags, "--enable-logging=stderr", (tmp_path / "probe.html").as_uri()]
    run = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True)
    assert "CONSOLE" not in run.stderr
    found = json.loads(html.unescape(re.search("<title>(.*?)</title>", run.stdout)[1]))
    assert len(found) == 2
    for each in found:
        assert (each["overflow"], each["lost"]) == (0, 0)
        assert len(each["images"]) > 5 and all(each["images"])
        assert each["equations"] and all(each["equations"])


@styled
def beyond_the_edge(figure):
    drawn, (width, height) = (
        figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer()),
        figure.get_size_inches(),
    )
    return max(-drawn.x0, -drawn.y0, drawn.x1 - width, drawn.y1 - height) > 0.03


def test_nothing_runs_off_a_figure(report):
    figures = report.figures | {
        f"{name}: {key}": x for name, fit in report.fits.items() for key, x in fit.figures.items()
    }
    assert [name for name, figure in figures.items() if beyond_the_edge(figure)] == []
