"""The network, and the ceiling that it gives."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rlmaps as rl
from benchmarks.soundness.discovery import played
from rlmaps.data.quarters import usual_split
from rlmaps.inference.network import training
from rlmaps.problem.definition import Problem

HELD = "trial > 150"


@pytest.fixture(autouse=True)
def few_settings(monkeypatch):
    monkeypatch.setattr(training, "SIZES", (8,))
    monkeypatch.setattr(training, "PENALTIES", (4.0, 250.0))


@pytest.fixture
def people():
    return played(np.random.default_rng(0), "delta+after_win+two_back", 20, 200)


def test_the_usual_split_is_every_fourth_session_or_else_the_end(trials):
    def held(table):
        own = Problem.of("delta", rl.read(table, reset_at="none"), {}).trials
        return table.iloc[own.table_rows[usual_split(own)]]

    assert set(held(trials)["trial"]) == set(range(46, 61)) and len(held(trials)) == 60
    sessions = held(trials.assign(session=(trials["trial"] - 1) // 15))
    assert sessions.groupby(["subject", "session"]).size().tolist() == [15] * 4
    assert sessions["session"].nunique() == 4


@pytest.mark.slow
def test_a_saved_network_gives_its_latents_and_subjects_again(people, command):
    people.to_csv("t.csv", index=False)
    assert command("fit", "network", "t.csv", "--out", "fits.csv")[0] == 0
    fits, saved = pd.read_csv("fits.csv"), {"parameters": "fits.csv", "quiet": True}
    found = rl.latents("network", "t.csv", **saved)
    np.testing.assert_allclose(found.groupby("subject", sort=False)["loglik"].sum(), fits["loglik"])
    assert found["hidden_1"].std() > 0.01

    def stays(table):
        stayed = table["choice"].diff().shift(-1).eq(0)
        return stayed.groupby(table["reward"] > 0).mean()

    simulated = rl.simulate("network", "reversal", **saved)
    np.testing.assert_allclose(stays(simulated), stays(people), atol=0.08)
    with pytest.raises(rl.RlmapsError, match="not trained with 3 actions"):
        rl.simulate("network", "reversal", settings={"arms": 3}, **saved)
    with pytest.raises(rl.RlmapsError, match="must first be trained"):
        rl.simulate("network", "reversal")
    with pytest.raises(rl.RlmapsError, match="cannot refit"):
        rl.sample("network", people, quiet=True)


@pytest.mark.slow
def test_it_learns_cues_and_stimuli_among_the_actions_on_offer():
    """The first action pays for stimulus A and the second for B, and a cue draws to the second."""
    random, size = np.random.default_rng(0), 3000
    stimulus, cue = random.integers(2, size=size), random.normal(size=size)
    chance = expit(2 * cue + 3 * (stimulus - 0.5))
    second = random.random(size) < chance
    table = pd.DataFrame(
        {
            "subject": np.arange(size) // 200,
            "trial": np.arange(size) % 200 + 1,
            "stimulus": np.array(["A", "B"])[stimulus],
            "cue": cue,
            "choice": np.where(second, "y", "x"),
            "available": "x+y",
            "reward": 1 * (second == stimulus),
        }
    )
    options = {"hold_out": HELD, "actions": ["x", "y", "z"], "quiet": True}
    found = rl.compare(table, "network(predictors=cue)", **options).table["cv_likelihood"][0]
    truth = np.log(np.where(second, chance, 1 - chance))[table["trial"] > 150].mean()
    assert found == pytest.approx(np.exp(truth), abs=0.015)


@pytest.mark.slow
def test_held_out_choices_change_nothing_that_is_trained(people):
    flipped = people.assign(
        choice=people["choice"].mask(people["trial"] > 150, 3 - people["choice"])
    )
    first, second = (
        rl.compare(x, "network", hold_out=HELD, quiet=True).table for x in (people, flipped)
    )
    assert first["loglik"][0] == second["loglik"][0]
    assert first["cv_loglik"][0] != second["cv_loglik"][0]


@pytest.mark.slow
def test_the_ceiling_finds_what_a_model_misses():
    people = played(np.random.default_rng(0), "chance+after_win+after_loss", 20, 200)
    result = rl.compare(people, "delta", ceiling=True, hold_out=HELD, quiet=True)
    table = result.table.set_index("model")
    assert list(table.index) == ["delta", "chance", "network"]
    assert table["cv_likelihood"]["chance"] == pytest.approx(0.5)
    own, chance, network = table["cv_loglik"]
    assert table["explained"]["delta"] == pytest.approx((own - chance) / (network - chance))
    assert table["explained_low"]["delta"] < table["explained"]["delta"]
    assert table["explained_high"]["delta"] < 1
    histories = result.tables["histories"].head(5)
    errors = histories[["model", "network"]].sub(histories["data"], axis=0).abs().mean()
    assert errors["network"] < errors["model"]
    assert list(result.figures) == ["ceiling"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"hold_out": "subject > 15"}, {"cross_validate": "subjects", "folds": 2}]
)
def test_the_true_model_explains_all(options):
    trials = played(np.random.default_rng(0), "delta", 20, 200)
    table = rl.compare(trials, "delta", "chance", ceiling=True, quiet=True, **options).table
    assert table["model"].tolist() == ["delta", "chance", "network"]
    assert table["explained"][0] == pytest.approx(1, abs=0.03)
    assert table["verdict"].tolist() == ["wins", "", ""]


@pytest.mark.slow
def test_no_share_of_random_choices_is_explained():
    trials = played(np.random.default_rng(0), "chance", 20, 200)
    report = rl.report(trials, "delta", ceiling=True, datasets=4, simulations=2, quiet=True)
    assert report.comparison.table["explained"].isna().all()
    assert "too little beyond chance" in report.html


def test_what_has_no_ceiling_is_refused(trials):
    with pytest.raises(rl.RlmapsError, match="choices alone"):
        rl.compare(trials.assign(rt=1 + trials["trial"] / 99), "delta+ddm", ceiling=True)
    with pytest.raises(rl.RlmapsError, match="adds the network itself"):
        rl.compare(trials, "delta", "network", ceiling=True)
    with pytest.raises(rl.RlmapsError, match="judged by held-out"):
        rl.compare(trials, "delta", "network", evidence="aic")
