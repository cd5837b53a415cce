import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import rlmaps as rl
from benchmarks.soundness import STUDIES
from benchmarks.soundness.conclusions import with_sessions
from benchmarks.soundness.learners import play, population, reversal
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


@pytest.mark.slow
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
    assert command("groups", "f.csv", "group", "--out", "g.csv")[0] == 0
    assert pd.read_csv("g.csv")["difference"][0] == pytest.approx(effect["effect"], rel=1e-3)
    status, _, message = command("groups", "f.csv", "group", "--data", "t.csv", "--test", "t")
    assert status == 1 and "shrunk" in message
    assert (
        rl.compare("t.csv", "delta", "forgetting", method="em", quiet=True).table["ibic"].idxmin()
        == 0
    )


@pytest.mark.parametrize("subjects", [1, 3, 40])
@pytest.mark.parametrize("kind", ["alike", "guessing", "extreme"])
def test_it_converges_whoever_the_subjects_are(subjects, kind):
    random = np.random.default_rng(0)
    learners = {
        "learning_rate": np.full(subjects, 0.3),
        "inverse_temperature": np.full(subjects, 4.0),
    }
    learners["inverse_temperature"][::3] = {"alike": 4, "guessing": 0, "extreme": 300}[kind]
    table = rl.fit(
        "delta", play(random, reversal(subjects), **learners), method="em", quiet=True
    ).table
    assert table["converged"].all() and table["log_evidence"].between(-150, 0).all()
    usual = table[learners["inverse_temperature"] == 4]
    assert usual["inverse_temperature"].between(2, 8).all()


def test_three_levels_match_quadrature():
    """Each subject's evidence, and a new session's score, at the estimated population."""
    trials = with_sessions(np.random.default_rng(0), 8, 3, 100)
    options = {"by": "session", "fix": STEEP, "quiet": True}
    fit = rl.fit("delta", trials, where="session < 2", method="em", **options)
    median, between, within = fit.tables["population"]["estimate"][:3]
    logit = np.linspace(-7, 5, 481)
    curves = np.reshape(
        [
            delta_logliks(x, special.expit(logit), 4.0)
            for _, x in trials.groupby(["subject", "session"])
        ],
        (8, 3, 1, -1),
    )
    sessions = special.logsumexp(
        curves + stats.norm.logpdf(logit, logit[:, None], within) + np.log(0.025), axis=-1
    )
    joint = (
        sessions[:, :2].sum(axis=1)
        + stats.norm.logpdf(logit, special.logit(median), between)
        + np.log(0.025)
    )
    evidence = special.logsumexp(joint, axis=1)
    np.testing.assert_allclose(
        fit.table.groupby("subject")["log_evidence"].sum(), evidence, atol=0.1
    )
    held = rl.compare(trials, "delta", hold_out="session == 2", **options).tables["subjects"]
    expected = special.logsumexp(joint + sessions[:, 2], axis=1) - evidence
    np.testing.assert_allclose(held["cv_loglik"], expected, atol=0.1)


@pytest.mark.slow
def test_it_agrees_with_the_posterior():
    trials = with_sessions(np.random.default_rng(0), 20, 6)
    found = rl.fit("delta", trials, by="session", method="em", quiet=True).tables["population"]
    summary = rl.summarise(rl.sample("delta", trials, by="session", quiet=True))
    both = found.merge(summary, on="quantity")
    assert len(both) == 8 and ((both["estimate"] - both["mean"]).abs() < both["sd"] / 2).all()


def test_intervals_cover_the_reliability():
    covered = STUDIES["conclusions.reliability"].run(40)
    assert stats.binomtest(int(covered.sum()), covered.size, 0.95).pvalue > 0.01


def test_subjects_who_guess_follow_chance():
    random = np.random.default_rng(0)
    learners = population(random, 30)
    learners["inverse_temperature"][:8] = 0
    result = rl.compare(play(random, reversal(30), **learners), "delta", "chance", quiet=True)
    guessing = result.tables["subjects"].query("model == 'chance'")["probability"]
    assert guessing.round().tolist() == [1] * 8 + [0] * 22
    assert result.table["followers"].tolist() == pytest.approx([22, 8], abs=0.5)


@pytest.mark.slow
def test_trepkas_even_sessions_are_predicted(real_data):
    options = {"by": "session", "hold_out": "session % 2 == 0", "quiet": True}
    table = rl.compare(real_data / "trepka2021/trials.csv", "forgetting+bias", **options).table
    assert table["cv_n"][0] == 92_582 and table["cv_likelihood"][0] >= 0.6205


@pytest.mark.slow
def test_it_converges_on_dezfoulis_people_and_finds_their_modes(real_data):
    data = rl.read(real_data / "dezfouli2019/trials.csv.gz", reset_at="block")
    alone, pooled = (
        rl.fit("forgetting+trace", data, method=x, quiet=True).table for x in ("mle", "em")
    )
    # Those who alternate keys lose over 100 in the wrong mode.
    assert pooled["converged"].all() and (alone["loglik"] - pooled["loglik"]).max() < 25
