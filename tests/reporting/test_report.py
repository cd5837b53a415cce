import re
from html.parser import HTMLParser

import numpy as np
import pytest

import rlmaps as rl
from benchmarks.soundness import tasks


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_stands_alone_and_keeps_labels_as_text(trials, command, tmp_path):
    names = {1: "<b>", 2: "O'Neil", 3: "=1+1", 4: "<script>x</script>"}
    trials.assign(subject=trials["subject"].map(names)).to_csv("t.csv", index=False)
    words = ["--datasets", 20, "--simulations", 5, "--figures", "pdf", "--out", "r.html"]
    assert command("report", "t.csv", "delta", "dual_rate", *words)[0] == 0
    page = Page((tmp_path / "r.html").read_text())
    assert not page.tags & {"b", "script", "link"}
    assert all(name in page.text for name in names.values())
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert any(address.startswith("data:application/pdf") for address in page.addresses)
    for words in (
        "estimated outcomes",
        "prediction, given the real history",
        "protected exceedance",
        "α₊ifreward>Q(s,a)elseα₋",
        rl.__version__,
    ):
        assert words in page.text


def test_a_report_checks_models_that_cannot_act_on_the_table():
    trials = tasks.two_step(np.random.default_rng(0), 4, 60)
    report = rl.report(trials, "two_step_mf", quiet=True)
    assert report.recovery is None
    assert report.checks.text.splitlines()[1] in Page(report.html).text


@pytest.mark.slow
def test_the_report_on_trepkas_mice_says_who_wins_and_what_is_missed(real_data):
    options = {"columns": {"subject": "mouse"}, "by": "session", "fix": {"initial_value": 0.5}}
    models = "delta", "dual_rate", "forgetting"
    report = rl.report(
        real_data / "trepka2021/trials.csv",
        *models,
        datasets=30,
        simulations=5,
        quiet=True,
        **options,
    )
    text = Page(report.html).text
    assert "forgetting wins" in text and re.search(r"delta misses .*stay", text)
    stay = report.checks.table.query("statistic == 'stay'")
    error = (stay["data"] - stay["simulated"]).abs().groupby(stay["model"]).sum()
    assert error.idxmin() == "forgetting"
