"""Model selection, evidence and cross-validation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import rlmaps as rl
from benchmarks.soundness import STUDIES
from benchmarks.soundness import conclusions as conclusions
from tests.oracles import delta_logliks


def best_for(sessions):
    def loss(x):
        return -sum(delta_logliks(rows, *x) for rows in sessions)

    return optimize.minimize(loss, [0.4, 4], bounds=[(0, 1), (0, 100)], tol=1e-12).x


@pytest.mark.parametrize("seed", range(4))
def test_protected_exceedance_matches_monte_carlo(seed):
    random = np.random.default_rng(seed)
    evidence = random.normal([0.0, 1.5, 0.5], 3, (25, 3))
    found = rl.select_models(pd.DataFrame(evidence))
    counts = found["frequency"].to_numpy() * 28
    shares = special.softmax(evidence + special.digamma(counts), axis=1)
    np.testing.assert_allclose(counts, 1 + shares.sum(axis=0), rtol=1e-6)

    # The variational bound and the exceedance, each as an average over draws.
    draws = random.dirichlet(counts, 200_000)
    exceedance = np.bincount(draws.argmax(axis=1), minlength=3) / len(draws)
    joint = (shares * (evidence - np.log(shares))).sum() + np.log(draws) @ shares.sum(axis=0)
    bound = np.mean(joint + np.log(2) - stats.dirichlet(counts).logpdf(draws.T))
    risk = special.expit(np.log(np.exp(evidence).mean(axis=1)).sum() - bound)
    np.testing.assert_allclose(found["pep"], exceedance * (1 - risk) + risk / 3, atol=0.004)


def test_equal_evidence_gives_uniform_probabilities():
    evidence = pd.DataFrame(np.repeat(np.arange(30.0)[:, None] * -100, 4, axis=1))
    np.testing.assert_allclose(rl.select_models(evidence)["pep"], 0.25)


def test_the_generating_model_wins_and_larger_ones_never_fit_worse():
    trials = rl.simulate("delta", "reversal", subjects=60, trials=240, seed=5, quiet=True)
    result = rl.compare(trials, "delta", "dual_rate", "forgetting", quiet=True)
    assert result.table["verdict"].tolist() == ["wins", "", ""]
    by_bic = rl.compare(trials, "delta", "dual_rate", "forgetting", evidence="bic", quiet=True)
    assert by_bic.table["pep"][0] > 0.95
    loglik = result.tables["subjects"].pivot(index="subject", columns="model", values="loglik")
    assert (loglik.diff(axis=1).iloc[:, 1:] > -1e-7).all(axis=None)
    np.testing.assert_allclose(
        result.table["bic"], np.array([2, 3, 4]) * 60 * np.log(240) - 2 * result.table["loglik"]
    )


def test_a_larger_model_is_restarted_from_a_smaller_ones_optimum():
    trials = rl.simulate("delta", "bandit", subjects=150, trials=60, seed=1, quiet=True)
    hasty = {"starts": 1, "max_iterations": 2, "quiet": True}
    small, large = (
        rl.fit(name, trials, **hasty).table["loglik"] for name in ("delta", "forgetting")
    )
    assert (large < small - 0.01).any()
    each = rl.compare(trials, "forgetting", "delta", **hasty).tables["subjects"]
    loglik = each.pivot(index="subject", columns="model", values="loglik")
    assert (loglik["forgetting"] > loglik["delta"] - 1e-7).all()


def test_a_held_out_choice_that_a_fit_holds_impossible_scores_0():
    choices = [1, 1, 2, 2, 2, 1] * 5 + [1, 2]
    rewards = [1, 0, 1, 1, 0, 1] * 5 + [1, 1]
    trials = pd.DataFrame({"subject": 1, "trial": range(32), "choice": choices, "reward": rewards})
    table = rl.compare(trials, "wsls", hold_out="trial == 31", method="mle", quiet=True).table
    assert table["cv_likelihood"][0] == 0


def test_laplace_evidence_approaches_the_integral():
    fixed = {"learning_rate": 0.4, "inverse_temperature": 4.0}
    trials = rl.simulate("delta", "reversal", subjects=2, trials=800, fix=fixed, quiet=True)
    trials["reward"] *= 10
    found = rl.fit("delta", trials, method="map", quiet=True).table["log_evidence"]
    rate, beta = np.meshgrid(np.linspace(0.001, 0.999, 120), np.linspace(0.2, 0.7, 120))
    prior = stats.beta(1.5, 1.5).pdf(rate) * stats.gamma(1.5, scale=1 / 1.5).pdf(beta)
    for evidence, (_, rows) in zip(found, trials.groupby("subject"), strict=True):
        density = np.exp(delta_logliks(rows, rate, beta) - evidence) * prior
        ratio = integrate.trapezoid(integrate.trapezoid(density, rate[0]), beta[:, 0])
        # The approximation's error falls as 1 / trials; a lost constant would be far larger.
        assert abs(np.log(ratio)) < 0.1


@pytest.fixture(scope="module")
def sessions():
    fixed = {"learning_rate": 0.4, "inverse_temperature": 3.0}
    trials = rl.simulate("delta", "reversal", subjects=9, trials=80, fix=fixed, quiet=True)
    return trials.assign(session=trials["subject"] % 3, subject=(trials["subject"] - 1) // 3)


@pytest.mark.parametrize("over", ["sessions", "subjects"])
def test_cross_validation_matches_scipy(sessions, over):
    result = rl.compare(
        sessions, "delta", "dual_rate", cross_validate=over, method="mle", evidence="cv", quiet=True
    )
    found = result.tables["subjects"].query("model == 'delta'")["cv_loglik"]
    pieces, expected = dict(list(sessions.groupby(["subject", "session"]))), np.zeros(3)
    for (subject, session), rows in pieces.items():
        if over == "subjects":
            rest = [x for (who, _), x in pieces.items() if who != subject]
        else:
            rest = [x for (who, when), x in pieces.items() if who == subject and when != session]
        expected[subject] += delta_logliks(rows, *best_for(rest))
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_sessions_are_summed_within_subjects_and_only_a_population_predicts_them(sessions):
    table = rl.compare(sessions, "delta", "dual_rate", by="session", quiet=True).table
    assert table[["subjects", "k", "n"]].to_numpy().tolist() == [[3, 18, 720], [3, 27, 720]]
    pooled = rl.compare(
        sessions, "delta", by="session", cross_validate="sessions", quiet=True
    ).table
    assert pooled["cv_n"][0] == 720 and 0.5 < pooled["cv_likelihood"][0] < np.exp(
        table["loglik"][0] / 720
    )
    with pytest.raises(rl.DataError, match="two or more for each"):
        rl.compare(
            sessions,
            "delta",
            "dual_rate",
            by="session",
            cross_validate="sessions",
            method="mle",
            quiet=True,
        )


def test_saved_fits_are_compared_without_the_data(trials, command, tmp_path):
    trials.assign(subject="00" + trials["subject"].astype(str)).to_csv("trials.csv", index=False)
    command("fit", "delta", "trials.csv", "--out", "a.csv")
    command("fit", "dual_rate", "trials.csv", "--out", "b.csv")
    command("compare", "trials.csv", "delta", "dual_rate", "--method", "mle", "--out", "direct.csv")
    (tmp_path / "trials.csv").unlink()
    assert (
        command("compare", "a.csv", "b.csv", "--out", "saved.csv", "--per-subject", "each.csv")[0]
        == 0
    )
    pd.testing.assert_frame_equal(pd.read_csv("saved.csv"), pd.read_csv("direct.csv"))
    assert (
        pd.read_csv("each.csv", dtype=str)["subject"].tolist() == ["001", "002", "003", "004"] * 2
    )

    record = json.loads((tmp_path / "a.csv.json").read_text())
    (tmp_path / "a.csv.json").write_text(json.dumps(record | {"format": 99}))
    assert "later version" in command("compare", "a.csv", "b.csv")[2]


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {"unscored": "trial < 5"}), ({"unscored": "trial == 1"}, {"unscored": "trial == 60"})],
)
def test_fits_of_other_trials_are_refused(trials, first, second):
    fits = [rl.fit("delta", trials, quiet=True, **options) for options in (first, second)]
    with pytest.raises(rl.RlmapsError, match=r"not comparable.*different trials"):
        rl.compare(*fits)


def test_other_responses_are_refused(trials):
    with pytest.raises(rl.RlmapsError, match=r"not comparable.*choice.*rt_z"):
        rl.compare(trials, "delta", "base_rate")


def test_a_subject_that_one_model_lacks_is_left_out_of_all_by_name(trials, capsys):
    fits = (
        rl.fit("delta", trials, quiet=True),
        rl.fit("dual_rate", trials, where="subject != 3", quiet=True),
    )
    table = rl.compare(*fits, quiet=True).table
    assert "Left out of every model: 3 (no score from dual_rate)" in capsys.readouterr().err
    assert table["loglik"][0] == pytest.approx(fits[0].table["loglik"].drop(2).sum())


def test_options_go_to_the_models_that_have_the_parameter(trials):
    table = rl.compare(trials, "delta", "dual_rate", fix={"loss_rate": 0.2}, quiet=True).table
    assert table["k"].tolist() == [8, 8]
    with pytest.raises(rl.RlmapsError, match="Unknown parameter 'los_rate'"):
        rl.compare(trials, "delta", "dual_rate", fix={"los_rate": 0.2})


@pytest.mark.parametrize("name", ["two_rates", "one_rate", "two_rates_saved"])
def test_the_wrong_nested_model_seldom_wins(name):
    wrong, right = STUDIES[f"conclusions.{name}"].run(12).sum(axis=0)
    assert wrong <= 1 and right >= 6


def test_identical_models_have_no_winner(trials):
    result = rl.compare(trials, "delta", "dual_rate(loss_rate=gain_rate)", quiet=True)
    assert result.table["verdict"].tolist() == ["", ""] and "No model wins" in result.text


def test_held_out_trials_teach_but_move_no_parameter(sessions):
    rows = sessions[sessions["session"] == 1]
    result = rl.compare(rows, "delta", hold_out="trial > 50", method="mle", quiet=True)
    expected = []
    for _, own in rows.groupby("subject"):
        best = best_for([own[:50]])
        expected.append(delta_logliks(own, *best) - delta_logliks(own[:50], *best))
    np.testing.assert_allclose(result.tables["subjects"]["cv_loglik"], expected, atol=2e-3)
    assert result.table[["n", "cv_n"]].to_numpy().tolist() == [[150, 90]]
    assert result.table["cv_likelihood"][0] == pytest.approx(np.exp(sum(expected) / 90), abs=1e-4)
    changed = rows.assign(choice=rows["choice"].where(rows["trial"] <= 50, 1))
    same = [
        rl.compare(x, "delta", hold_out="trial > 50", quiet=True).table for x in (rows, changed)
    ]
    assert same[0]["ibic"][0] == pytest.approx(same[1]["ibic"][0])
