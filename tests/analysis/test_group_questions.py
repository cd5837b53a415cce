"""Group tests, intervals and power."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm

import rlmaps as rl
from benchmarks.soundness import STUDIES
from benchmarks.soundness import conclusions as conclusions
from tests.oracles import delta_logliks


def made_up_fits(random, subjects=12, sessions=3):
    """Sessions of a subject are much alike, so counting each would inflate false positives."""
    subject = np.repeat(np.arange(subjects), sessions)
    rate = random.normal(size=subjects)[subject] + 0.2 * random.normal(size=len(subject))
    labels = {"mouse": subject, "session": np.tile(range(sessions), subjects), "group": subject % 2}
    return pd.DataFrame(labels | {"rate": rate, "rate_se": 1.0})


def test_groups_are_compared_on_subjects_means():
    fits = made_up_fits(np.random.default_rng(0))
    means = fits.groupby(["group", "mouse"])["rate"].mean()
    row, expected = (
        rl.groups(fits, "group", quiet=True).table.iloc[0],
        stats.ttest_ind(means[1], means[0], equal_var=False),
    )
    assert (row["n_first"], row["paired"]) == (6, False)
    assert [row["t"], row["p"], row["low"], row["high"]] == pytest.approx(
        [*expected, *expected.confidence_interval()]
    )
    pooled = np.sqrt((means[0].var() + means[1].var()) / 2)
    assert row["effect_size"] == pytest.approx(row["difference"] / pooled * (1 - 3 / 39))
    elsewhere = rl.groups(
        fits.drop(columns="group"), "group", data=fits[["mouse", "group"]], test="rank", quiet=True
    )
    assert elsewhere.table["p"][0] == pytest.approx(stats.mannwhitneyu(means[0], means[1]).pvalue)


def test_conditions_within_subjects_are_paired_and_corrected():
    fits = made_up_fits(np.random.default_rng(1))
    table, wide = (
        rl.groups(fits, "session", quiet=True).table,
        fits.pivot(index="mouse", columns="session", values="rate"),
    )
    assert table["paired"].all()
    assert table["p"].tolist() == pytest.approx(
        [stats.ttest_rel(wide[a], wide[b]).pvalue for a, b in ((0, 1), (0, 2), (1, 2))]
    )
    assert table["p_holm"].min() == pytest.approx(min(3 * table["p"].min(), 1))


def test_a_factor_that_changes_within_a_fit_needs_the_pooled_test(trials):
    fit = rl.fit("delta", trials.assign(drug=trials["trial"] > 30), quiet=True)
    with pytest.raises(rl.DataError, match=r"--formula.*~ drug"):
        rl.groups(fit, "drug", test="t")
    assert rl.groups(fit, "drug", quiet=True).table["paired"].all()


def test_group_tests_on_real_fits_reject_a_true_null_in_5_percent():
    studies, subjects, sessions = 300, 16, 3
    random = np.random.default_rng(0)
    truth = pd.DataFrame(
        {"learning_rate": random.uniform(0.1, 0.9, studies * subjects), "inverse_temperature": 5.0}
    )
    trials = rl.simulate(
        "delta",
        "reversal",
        parameters=truth.loc[truth.index.repeat(sessions)],
        subjects=len(truth) * sessions,
        trials=60,
        quiet=True,
    )
    trials = trials.assign(
        session=(trials["subject"] - 1) % sessions, subject=(trials["subject"] - 1) // sessions
    )
    fits = rl.fit(
        "delta", trials.assign(group=trials["subject"] % 2), by=["group", "session"], quiet=True
    ).table
    p = [
        rl.groups(study, "group", only="learning_rate", quiet=True).table["p"][0]
        for _, study in fits.groupby(fits["subject"] // subjects)
    ]
    assert stats.binomtest(int(np.sum(np.array(p) < 0.05)), studies, 0.05).pvalue > 0.01


@pytest.mark.parametrize(
    ("design", "sessions", "test"),
    [
        ("between", 1, "t"),
        ("between", 3, "rank"),
        ("within", 2, "t"),
        pytest.param("between", 1, None, marks=pytest.mark.slow),
        pytest.param("within", 2, None, marks=pytest.mark.slow),
    ],
)
def test_power_without_an_effect_is_5_percent(design, sessions, test):
    table = rl.power(
        "delta",
        "reversal",
        effect={"learning_rate": 0},
        subjects=14,
        trials=60,
        studies=500,
        design=design,
        sessions=sessions,
        test=test,
        quiet=True,
    ).table
    assert stats.binomtest(round(500 * table["power"][0]), 500, 0.05).pvalue > 0.01


def test_power_approaches_that_of_the_true_values():
    """With long sessions only the spread between subjects remains, and power has a closed form."""
    options = {
        "effect": {"learning_rate": 0.2},
        "fix": {"inverse_temperature": 5},
        "test": "t",
        "quiet": True,
    }
    table = rl.power(
        "delta", "reversal", subjects=[8, 20], trials=[20, 1000], studies=300, **options
    ).table
    power = table.set_index(["trials", "subjects"])["power"]
    for n in (8, 20):
        shift = 0.2 / (0.75 / np.sqrt(12)) * np.sqrt(n / 2)
        # Three standard errors of a share of 300.
        assert power[1000, n] == pytest.approx(
            stats.nct(2 * n - 2, shift).sf(stats.t(2 * n - 2).ppf(0.975)), abs=0.09
        )
    assert power[20, 20] < power[1000, 20] - 0.2


def test_an_impossible_effect_is_refused():
    with pytest.raises(rl.RlmapsError, match="past its bounds"):
        rl.power("delta", "reversal", effect={"learning_rate": 1.2})


def test_anova_matches_statsmodels():
    random = np.random.default_rng(0)
    table = pd.MultiIndex.from_product(
        [range(11), list("ab"), list("xyz")], names=["subject", "cue", "day"]
    ).to_frame(index=False)
    table = table.assign(y=random.normal(size=len(table)), group=table["subject"] < 4)
    expected = AnovaRM(table, "y", "subject", ["cue", "day"]).fit().anova_table
    np.testing.assert_allclose(rl.anova(table, "y", ["cue", "day"]), expected)

    mixed = rl.anova(table, "y", ["cue"], between="group")["F"]
    wide = table.pivot_table("y", ["subject", "group"], "cue").reset_index()
    of_sum, of_gap = (
        anova_lm(ols(f"I(a {sign} b) ~ C(group, Sum)", wide).fit(), typ=3)["F"] for sign in "+-"
    )
    assert mixed[["group", "cue", "group × cue"]].tolist() == pytest.approx(
        [of_sum.iloc[1], *of_gap.iloc[:2]]
    )


def test_profile_intervals_end_where_a_plain_profile_falls(trials):
    table = rl.intervals("delta", trials, only="learning_rate", quiet=True).table
    best = rl.fit("delta", trials, quiet=True).table["loglik"]
    crossings = 0
    for (_, rows), (_, row), top in zip(
        trials.groupby("subject"), table.iterrows(), best, strict=True
    ):
        assert row["learning_rate_low"] <= row["learning_rate"] <= row["learning_rate_high"]
        for end in row[["learning_rate_low", "learning_rate_high"]]:
            loss = optimize.minimize_scalar(
                lambda beta, r=rows, e=end: -delta_logliks(r, e, beta), bounds=(0, 100)
            ).fun
            fall = top + loss
            crossings += 0 < end < 1
            assert fall == pytest.approx(1.9207, abs=0.01) if 0 < end < 1 else fall < 1.921
    assert crossings >= 4


def test_profile_intervals_cover_values_near_a_bound():
    fixed = {"learning_rate": 0.95, "inverse_temperature": 3.0}
    trials = rl.simulate("delta", "reversal", subjects=300, fix=fixed, quiet=True)
    table = rl.intervals("delta", trials, only="learning_rate", quiet=True).table
    assert table["flags"].str.contains("upper bound").mean() > 0.15
    assert (
        (table["learning_rate_low"] < 0.95) & (table["learning_rate_high"] > 0.95)
    ).mean() > 0.92


def test_bootstrap_intervals_agree_with_standard_errors_in_long_sessions():
    fixed = {"learning_rate": 0.4, "inverse_temperature": 4.0}
    trials = rl.simulate("delta", "reversal", subjects=3, trials=1000, fix=fixed, quiet=True)
    table = rl.intervals(
        "delta", trials, kind="bootstrap", simulate_in="reversal", quiet=True
    ).table
    errors = rl.fit("delta", trials, quiet=True).table["learning_rate_se"]
    np.testing.assert_allclose(
        table["learning_rate_high"] - table["learning_rate_low"], 3.92 * errors, rtol=0.25
    )


@pytest.mark.slow
def test_profile_ends_are_exact_where_the_likelihood_falls_steeply_near_a_bound():
    trials = rl.simulate("forgetting", "reversal", subjects=100, trials=150, quiet=True)
    lows = rl.intervals("forgetting", trials, only="gain_rate", quiet=True).table.set_index(
        "subject"
    )["gain_rate_low"]
    best = rl.fit("forgetting", trials, quiet=True).table.set_index("subject")["loglik"]
    steepest = lows[lows > 0].nsmallest(8)
    assert steepest.max() < 0.05
    for subject, low in steepest.items():
        own = trials[trials["subject"] == subject]
        held = rl.fit("forgetting", own, fix={"gain_rate": low}, starts=32, quiet=True).table
        assert best[subject] - held["loglik"][0] == pytest.approx(3.8415 / 2, abs=0.01)


def test_the_trimmed_test_is_yuens():
    fits = made_up_fits(np.random.default_rng(0), subjects=23, sessions=1)
    row = rl.groups(fits, "group", test="trimmed", quiet=True).table.iloc[0]
    first, second = (x for _, x in fits.groupby("group")["rate"])
    assert [row["t"], row["p"]] == pytest.approx(
        [*stats.ttest_ind(second, first, equal_var=False, trim=0.2)]
    )


def test_groups_are_told_apart_and_unequal_trials_do_not_fool_them():
    found, difference = STUDIES["conclusions.groups"].run(20).T
    assert found.sum() >= 14 and difference.mean() == pytest.approx(2, abs=0.5)
    assert STUDIES["conclusions.unequal_trials"].run(20).sum() <= 4


def test_saved_fits_find_their_trials_or_withhold_a_test(command, tmp_path):
    trials = rl.simulate("delta", "reversal", subjects=10, quiet=True).assign(
        group=lambda x: x["subject"] % 2
    )
    trials.query("group == 0 or trial <= 50").to_csv("t.csv", index=False)
    command("fit", "delta", "t.csv", "--out", "f.csv")
    pd.read_csv("f.csv")[1:].to_csv("f.csv", index=False)
    pooled = rl.groups("f.csv", "group", quiet=True)
    assert pooled.record["options"]["test"] == "pooled" and pooled.table["n_second"][0] == 4
    (tmp_path / "t.csv").unlink()
    alone = rl.groups("f.csv", "group", data=trials[["subject", "group"]], quiet=True)
    assert alone.table["p"].isna().all() and "no test" in alone.text


def test_the_range_for_drawing_does_not_bound_the_fits():
    bounds = {"inverse_temperature": (3, 4)}
    each = rl.recover("delta", "reversal", bounds=bounds, datasets=50, quiet=True).tables[
        "estimates"
    ]
    assert (
        each["true_inverse_temperature"].between(3, 4).all()
        and each["inverse_temperature"].max() > 4.5
    )


def test_no_study_is_planned_without_its_last_phase():
    with pytest.raises(rl.RlmapsError, match="would lose a phase"):
        rl.power("imprecise_map", "devaluation", effect={"imprecision": 0.1}, trials=100)


def test_the_intervals_of_a_fit_cover():
    assert (abs(STUDIES["conclusions.intervals"].run(5).mean(axis=0) - 0.95) < 0.025).all()
