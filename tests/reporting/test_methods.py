"""Each statement of Methods follows the options, and is absent without them."""

import docx
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import rlmaps as rl
from rlmaps.inference.priors_used import density_of
from rlmaps.reporting.equations import described
from rlmaps.results.paper_tables import rounded
from rlmaps.results.trees import record_in
from tests.reporting.test_report import Page

FEW = {"datasets": 4, "simulations": 2, "quiet": True}


def methods_of(report):
    section = report.html.partition('<section id="Methods">')[2].partition("<details>")[0]
    return " ".join(Page(section.replace("<td>", " ")).text.split())


@pytest.fixture(scope="module")
def plain(_simulated):
    return methods_of(rl.report(_simulated, "delta", "dual_rate", **FEW))


def test_by_default_fits_have_no_priors_and_the_comparison_pools(plain):
    for words in (
        "240 responses of 4 subjects",
        "maximum likelihood, with no priors, using bounded Fisher scoring from 4 starts (seed 0)",
        "For the comparison, the model was fitted again by empirical Bayes",
        "learning_rate_group Normal(0, 1.5) the logit",
        "compared by integrated BIC",
        "Huys et al. 2011. Disentangling",
        "simulated 4 data sets from each model, and fitted them by maximum likelihood",
    ):
        assert words in plain
    assert "NUTS" not in plain and "Hoffman" not in plain


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({"method": "mle", "starts": 3, "seed": 7}, ["3 starts (seed 7)", "by AIC"], ["Normal("]),
        (
            {"method": "map", "priors": {"learning_rate": "Beta(2,5)"}, "evidence": "bic"},
            ["maximum a posteriori", "learning_rate Beta(2, 5) the value", "by BIC"],
            ["empirical Bayes", "no priors"],
        ),
        (
            {"method": "em", "correlations": True},
            ["estimated by empirical Bayes", "allowed to correlate"],
            ["Fisher scoring"],
        ),
        (
            {"where": "trial < 51", "unscored": "trial == 1", "hold_out": "trial > 40"},
            [
                "156 responses",
                "trials with trial < 51 were kept",
                "trial == 1 taught",
                "held out trial > 40",
                "by held-out likelihood",
            ],
            ["integrated BIC"],
        ),
        (
            {"cross_validate": "subjects", "folds": 2},
            ["subjects were held out in turn, in 2 folds"],
            [],
        ),
        (
            {"fix": {"learning_rate": 0.25}, "tie": {"loss_rate": "gain_rate"}}
            | {"bounds": {"inverse_temperature": (1, 9)}},
            ["fixed at 0.25", "tied to gain_rate", "free, from 1 to 9"],
            ["learning_rate_group"],
        ),
        (
            {"formula": "inverse_temperature ~ drug"},
            [
                "formula inverse_temperature ~ drug",
                "other parameters too",
                "_effect Normal(0, 4.5)",
            ],
            [],
        ),
        ({"by": "day"}, ["parameters for each day", "learning_rate_within_sd"], []),
    ],
)
def test_an_option_changes_what_is_said(trials, plain, options, said, unsaid):
    table = trials.assign(drug=trials["subject"] % 2, day=trials["trial"] // 31)
    text = methods_of(rl.report(table, "delta", "dual_rate", **FEW, **options))
    assert [x for x in said if x not in text or x in plain] == []
    assert [x for x in unsaid if x in text] == []


@pytest.mark.slow
def test_a_posterior_has_its_own_formula_priors_and_diagnostics(trials, tmp_path):
    table = trials.assign(drug=trials["subject"] % 2)
    effort = {"chains": 2, "draws": 30, "warmup": 40, "retries": 0, "seed": 5, "quiet": True}
    stated = {"formula": "learning_rate ~ drug", "priors": {"inverse_temperature": "Gamma(2,0.5)"}}
    tree = rl.sample("delta", table, as_tree=True, **effort, **stated)
    report = rl.report(table, tree, **FEW)
    text = methods_of(report)
    for words in (
        "formula learning_rate ~ drug",
        "2 chains of 30 kept draws, after 40 of warm-up (seed 5)",
        "inverse_temperature_group Gamma(2, 0.5)",
        "learning_rate_effect Normal(0, 1.05)",
        f"did NOT converge: {tree.posterior.attrs['diagnostics']}",
        "fitted them by maximum likelihood",
    ):
        assert words in text
    assert "Gamma(1.5" not in text and "Bayes factor" in report.html and "R-hat" in report.html

    priors, x = record_in(tree)["priors"], np.array([0.1, 0.4, 0.9])
    for name, density in {
        "learning_rate_group": stats.norm(0, 1.5).pdf(special.logit(x)) / (x * (1 - x)),
        "inverse_temperature_group": stats.gamma(2, scale=2).pdf(x),
        "learning_rate_sd": stats.halfnorm(scale=1.05).pdf(x),
    }.items():
        np.testing.assert_allclose(density_of(priors[name], x), density)
    rl.overview(tree).save(tmp_path / "all", tables="tex")
    drawn = {x.stem for x in tmp_path.glob("all/*.svg")}
    assert drawn == {"subjects", "effects", "chains", "priors"}
    draws = rl.draws(tree).set_index([".chain", ".iteration"])
    assert draws["learning_rate[3]"][2, 7] == tree.posterior["learning_rate"][1, 6, 2]


def test_equations_are_typeset():
    pieces = "".join(described(rl.model("delta")))
    assert pieces.count("<math") == 2
    assert "Q(s,a)←Q(s,a)+α·(reward−Q(s,a))" in Page(pieces).text


def test_an_estimate_is_rounded_with_its_interval():
    columns = {
        "rate": [0.31234, 0.5],
        "rate_se": 0.1,
        "rate_low": [0.2189, 0.04],
        "p": [2e-5, 0.04567],
    }
    shown = rounded(pd.DataFrame(columns | {"rate_high": [0.4321, 100], "n": [1200, 3]}))
    assert shown.to_dict("list") == {
        "rate": ["0.312 [0.219, 0.432]", "0.50 [0.04, 100.00]"],
        "p": ["< 0.001", "0.046"],
        "n": ["1,200", "3"],
    }


def test_commands_write_figures_and_tables_in_which_labels_stay_text(trials, command, tmp_path):
    names = {1: r"\input{x} 5%", 2: "a_b & $c$", 3: "[3]", 4: "4"}
    table = trials.assign(subject=trials["subject"].map(names), group=trials["subject"] % 2)
    table.to_csv("t.csv", index=False)
    for words in (
        "fit delta t.csv --out fits.csv --figures svg --tables tex",
        "groups fits.csv group --test t --out groups.csv --tables docx",
        "compare t.csv delta chance --out models.csv",
    ):
        assert command(*words.split())[0] == 0
    drawn = {x.stem for x in tmp_path.glob("*.svg")}
    assert drawn == {"fits_estimates", "fits_session", "groups_estimates", "groups_tests", "models"}
    latex = (tmp_path / "fits.tex").read_text()
    assert r"\textbackslash{}input\{x\} 5\%" in latex and r"a\_b \& \$c\$" in latex
    cells = [[x.text for x in row.cells] for row in docx.Document("groups.docx").tables[0].rows]
    assert [row[0] for row in cells] == ["parameter", "learning_rate", "inverse_temperature"]
    assert "beside --out" in command("fit", "delta", "t.csv", "--tables", "tex")[2]
