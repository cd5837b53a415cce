import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import rlmaps as rl
from tests.inference.test_sampling import STEEP, with_rates
from tests.oracles import delta_logliks


def test_it_approaches_the_exact_marginal_likelihood():
    trials = with_rates(special.expit(np.random.default_rng(0).normal(-0.5, 0.8, 30)), trials=200)
    table = rl.fit("delta", trials, method="em", fix=STEEP, quiet=True).table
    logit = np.linspace(-7, 7, 701)
    curves = np.array(
        [delta_logliks(rows, special.expit(logit), 4.0) for _, rows in trials.groupby("subject")]
    )

    def joint(x):
        return curves + stats.norm.logpdf(logit, x[0], np.exp(x[1])) + np.log(0.02)

    best = optimize.minimize(lambda x: -special.logsumexp(joint(x), axis=1).sum(), [0, 0])
    # Laplace's approximation is good to a few hundredths for each subject.
    assert table["log_evidence"].sum() == pytest.approx(-best.fun, abs=1)
    assert table["ibic"].sum() == pytest.approx(2 * best.fun + 2 * np.log(6000), abs=2)
    np.testing.assert_allclose(
        table["learning_rate"], special.expit(logit[joint(best.x).argmax(axis=1)]), atol=0.02
    )
    assert table["converged"].all()


def test_pooling_improves_recovery():
    options = {"datasets": 60, "trials": 60, "quiet": True}
    errors = {
        x: rl.recover("delta", "reversal", method=x, **options).table["rmse"]
        for x in ("mle", "em", "nuts")
    }
    assert (errors["em"] < errors["mle"]).all() and (errors["nuts"] < errors["mle"]).all()


def test_a_null_group_effect_is_found_in_5_percent_of_studies():
    studies, subjects = 200, 24
    trials = with_rates(
        special.expit(np.random.default_rng(0).normal(-0.5, 0.8, studies * subjects)), trials=80
    )
    trials["group"] = np.where(trials["subject"] % 2, "a", "b")
    options = {"method": "em", "formula": "learning_rate ~ group", "fix": STEEP, "quiet": True}
    p = [
        rl.fit("delta", study, **options).effects["p"][0]
        for _, study in trials.groupby((trials["subject"] - 1) // subjects)
    ]
    assert stats.binomtest(int(np.sum(np.array(p) < 0.05)), studies, 0.05).pvalue > 0.01


def test_a_group_effect_is_estimated_inside_and_not_from_shrunken_values(command):
    trials = with_rates([0.2, 0.5] * 15)
    trials.assign(group=np.where(trials["subject"] % 2, "a", "b")).to_csv("t.csv", index=False)
    words = (
        "--method",
        "em",
        "--formula",
        "learning_rate ~ group",
        "--effects",
        "e.csv",
        "--out",
        "f.csv",
    )
    assert command("fit", "delta", "t.csv", *words)[0] == 0
    effect = pd.read_csv("e.csv").iloc[0]
    assert effect["contrast"] == "group: b - a" and 0 < effect["low"] < 0.3 < effect["high"]
    status, _, message = command("groups", "f.csv", "group", "--data", "t.csv")
    assert status == 1 and "shrunk" in message
    assert (
        rl.compare("t.csv", "delta", "forgetting", method="em", quiet=True).table["ibic"].idxmin()
        == 0
    )
