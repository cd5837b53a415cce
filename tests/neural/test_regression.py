"""`regress` under drift, with categories and interactions, and with few subjects."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.regression.mixed_linear_model import MixedLM

import rlmaps as rl
from benchmarks.soundness import STUDIES, signals
from benchmarks.soundness.learners import play, population, stable


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def mice(random):
    trials = play(random, stable(8, 150), **population(random, 8), extras=True)
    bleaching = signals.DRIFTS["bleaching"](random, 8).ravel()
    return trials.assign(
        signal=bleaching + random.normal(size=len(trials)),
        tone=random.choice(["low", "mid", "high"], len(trials)),
        group=np.where(trials["subject"] % 2, "lesion", "sham"),
    )


@pytest.mark.parametrize(
    "name, count", [("bleaching", 20), ("interaction", 10), ("one", 60), ("one_walking", 60)]
)
def test_drift_is_seldom_taken_for_coding(name, count):
    found = STUDIES[f"signals.{name}"].run(count).sum(axis=0)
    assert found.max() <= stats.binom.ppf(0.995, count, 0.05)


def test_coding_is_found_through_drift():
    *found, weight = STUDIES["signals.power"].run(16).mean(axis=0)
    # Three standard errors, of a power of 0.95 and of weights with an SD of 0.08.
    assert min(found) > 0.78 and weight == pytest.approx(0.3, abs=0.06)


def test_the_plain_regression_is_a_mixed_model_and_is_fooled(mice):
    row = rl.regress("signal", mice, "chosen_value", random_slopes=False, drift=False).table.iloc[1]
    mice["signal"] += mice["subject"]
    fitted = MixedLM.from_formula("signal ~ chosen_value", mice, groups="subject").fit()
    plain = rl.regress("signal", mice, "chosen_value", random_slopes=False, drift=False).table
    assert plain["t"][1] == pytest.approx(fitted.tvalues["chosen_value"], rel=1e-3)
    assert row["p"] < 0.05 < rl.regress("signal", mice, "chosen_value").table["p"][1]


@pytest.mark.parametrize("subjects", [1, 8])
@pytest.mark.parametrize("drift", [True, False])
def test_categories_and_interactions_get_their_planted_weights(mice, random, subjects, drift):
    mice = mice[mice["subject"] <= subjects]
    error, is_low = mice["prediction_error"], mice["tone"] == "low"
    signal = error + 2 * is_low + 3 * (error - error.mean()) * (is_low - is_low.mean())
    signal += random.normal(0, 0.1, len(mice))
    table = rl.regress(signal, mice, "prediction_error * tone", drift=drift).table
    planted = {
        "prediction_error": 1,
        "tone[low - high]": 2,
        "tone[mid - high]": 0,
        "prediction_error:tone[low - high]": 3,
        "prediction_error:tone[mid - high]": 0,
    }
    found = table.set_index("term").iloc[1:]
    assert list(found.index) == list(planted) and found["se"].max() < 0.3
    assert ((found["weight"] - pd.Series(planted)).abs() < 4 * found["se"]).all()


def test_a_time_course_takes_a_term_between_subjects(mice, random):
    course = random.normal(size=(len(mice), 6))
    course[:, 2:4] += (2 * mice["prediction_error"] * (mice["group"] == "sham")).to_numpy()[:, None]
    result = rl.regress(course, mice, "prediction_error * group")
    is_own = "term == 'prediction_error:group[sham - lesion]'"
    assert result.table.query(is_own)["weight"].round().tolist() == [0, 0, 2, 2, 0, 0]
    assert len(result.tables["clusters"].query(f"{is_own} and p < 0.05")) == 1


def test_a_term_of_sessions_is_tested_across_one_subjects_sessions(mice, random):
    sessions = mice.rename(columns={"subject": "session"})
    sessions["signal"] += random.normal(size=9)[sessions["session"]]
    row = rl.regress("signal", sessions, "group", subject=None).table.iloc[1]
    means = sessions.groupby(["group", "session"])["signal"].mean()
    test = stats.ttest_ind(means["sham"], means["lesion"])
    assert [row["t"], row["df"], row["p"]] == pytest.approx([test.statistic, 6, test.pvalue])
    two = rl.regress("signal", sessions.query("session < 3"), "group", subject=None)
    assert np.isnan(two.table["p"][1])
    with pytest.raises(rl.DataError, match="subject=None"):
        rl.regress("signal", sessions, "group")


def test_rows_may_come_in_any_order_and_lack_values(mice):
    mice.loc[::7, "signal"] = np.nan
    first, second = (
        rl.regress("signal", x, ["chosen_value", "C(reward)"]).table
        for x in (mice, mice.sample(frac=1, random_state=0))
    )
    # The mixed model's optimiser stops within this.
    np.testing.assert_allclose(first["weight"], second["weight"], atol=1e-3)


def test_a_regressor_that_drift_could_mimic_gets_no_weight(mice):
    result = rl.regress("signal", mice, ["trial", "reward"])
    assert result.table["p"].isna().tolist() == [False, True, False]
    assert "trial changes so slowly" in result.text and "drift=False" in result.text
    assert rl.regress("signal", mice, "trial", drift=False).table["p"][1] < 0.001


@pytest.mark.parametrize("subjects, least", [(5, 1 / 16), (6, 1 / 32)])
def test_too_few_subjects_for_a_cluster_are_named(mice, subjects, least):
    few = mice[mice["subject"] <= subjects]
    course = np.tile(few["signal"] + 5 * few["reward"], (3, 1)).T
    result = rl.regress(course, few, "reward")
    assert result.tables["clusters"]["p"].tolist() == [least]
    assert ("nothing can be significant" in result.text) == (subjects == 5)


@pytest.mark.parametrize("drift", [True, False])
def test_subjects_who_do_not_differ_at_all_get_an_answer(random, drift):
    for _ in range(5):
        x, noise = random.normal(size=(2, 40))
        table = pd.DataFrame({"subject": np.repeat(range(6), 40), "x": np.tile(x, 6)})
        for size in (0, 0.1):
            row = rl.regress(np.tile(2 * x + size * noise, 6), table, "x", drift=drift).table
            assert row["weight"][1] == pytest.approx(2, abs=0.1) and row["p"][1] < 0.001


def test_a_singular_mixed_model_falls_back_on_clustered_errors(mice, monkeypatch):
    def fail(*_, **__):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(MixedLM, "fit", fail)
    mice["x"] = np.tile([-1, 1], len(mice) // 2)
    row = rl.regress("signal", mice, "x", drift=False).table.iloc[1]
    test = stats.ttest_1samp((mice["signal"] * mice["x"]).groupby(mice["subject"]).mean(), 0)
    assert [row["t"], row["p"]] == pytest.approx([test.statistic, test.pvalue])


@pytest.mark.parametrize(
    "on, message",
    [
        ("typo", "row 3"),
        ("C(chosen_value)", "more than 60 columns"),
        ("probability_1", "must vary independently"),
        ("reward * absent", "does not have"),
        ([], "at least one column"),
    ],
)
def test_terms_that_cannot_be_used_are_refused(mice, on, message):
    mice["typo"] = mice["reward"].astype(str).mask(mice.index == 3, "l")
    with pytest.raises(rl.DataError, match=message):
        rl.regress("signal", mice, on)
