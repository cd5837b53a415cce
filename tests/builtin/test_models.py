"""The built-in models against plain loops and closed forms, through both the fitter and latents."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests import oracles

BASE = {"inverse_temperature": 3.1, "initial_value": 0.2}
RATES = {"gain_rate": 0.6, "loss_rate": 0.2}
BIASES = {"bias_b": 0.4, "bias_c": -0.7}


def messy_choices(actions, stimuli, seed=0, n=90):
    """Two sessions with misses, forced trials, trials without feedback and changing offers."""
    rng = np.random.default_rng(seed)
    offers = [rng.permutation(actions)[: rng.integers(2, len(actions) + 1)] for _ in range(n)]
    return pd.DataFrame(
        {
            "subject": "s",
            "session": np.arange(n) // 50,
            "stimulus": rng.integers(stimuli, size=n),
            "available": ["+".join(offer) for offer in offers],
            "choice": [None if rng.random() < 0.1 else offer[0] for offer in offers],
            "reward": np.where(rng.random(n) < 0.1, np.nan, rng.normal(0.5, 0.5, n)),
            "forced": rng.random(n) < 0.1,
        }
    )


@pytest.mark.parametrize(
    ("model", "actions", "stimuli", "values"),
    [
        ("delta", "ab", 1, {"learning_rate": 0.3}),
        ("delta", "abcd", 40, {"learning_rate": 0.3}),
        ("dual_rate+lapse", "ab", 2, RATES | {"lapse": 0.1}),
        (
            "forgetting+lapse+bias+stickiness",
            "abc",
            3,
            RATES | BIASES | {"forgetting_rate": 0.15, "lapse": 0.1, "stickiness": 0.8},
        ),
    ],
)
def test_choice_models_match_a_plain_loop(model, actions, stimuli, values):
    rows = messy_choices(list(actions), stimuli, n=200)
    rows = rows.drop(columns="available") if len(actions) == 2 else rows
    expected = oracles.choice_logliks(rows, list(actions), **BASE, **values)
    options = {"fix": BASE | values, "no_feedback": "missing(reward)", "quiet": True}

    np.testing.assert_allclose(rl.latents(model, rows, **options)["loglik"], expected, atol=1e-12)
    fit = rl.fit(model, rows, **options).table.iloc[0]
    assert fit["loglik"] == pytest.approx(np.nansum(expected), abs=1e-9)
    assert fit["n"] == np.isfinite(expected).sum()


@pytest.mark.parametrize("rate", [0.0, 0.3, 1.0])
def test_values_are_recency_weighted_averages_of_rewards(rate):
    rewards = np.random.default_rng(0).normal(size=20)
    rows = pd.DataFrame({"subject": 1, "choice": "a", "reward": rewards})
    fix = {"learning_rate": rate, "inverse_temperature": 1, "initial_value": 0.5}
    last = rl.latents("delta", rows, fix=fix, actions=["a", "b"], quiet=True).iloc[-1]

    weights = (1 - rate) ** np.arange(20)
    expected = 0.5 * weights[19] + rate * weights[:19] @ rewards[18::-1]
    assert last["value_a"] == pytest.approx(expected, abs=1e-12)
    assert last["value_b"] == 0.5
    assert last["prediction_error"] == pytest.approx(rewards[-1] - expected, abs=1e-12)


def test_the_order_of_parts_changes_nothing(trials):
    fix = {"learning_rate": 0.3, "inverse_temperature": 3, "lapse": 0.3, "stickiness": 2}
    one, other = (
        rl.latents(name, trials, fix=fix, quiet=True)
        for name in ("delta+lapse+stickiness", "delta+stickiness+lapse")
    )
    pd.testing.assert_frame_equal(one, other)


def reaction_times(seed=0, n=80):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "subject": 1,
            "run": np.arange(n) // 40,
            "stimulus": rng.choice(["A+B", "B+A", "B", "C+D+A", "E", "D+E"], n),
            "reward": rng.integers(2, size=n),
            "rt": np.where(rng.random(n) < 0.4, np.nan, rng.lognormal(6.5, 0.2, n)),
        }
    )


LEARNING = {"learning_rate": 0.25, "slope": -1.5}


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("no_learning", {}),
        ("base_rate", LEARNING),
        ("feature", LEARNING),
        ("conjunctive", LEARNING),
        ("value_spread", LEARNING | {"spread": 0.4}),
    ],
)
def test_reaction_time_models_match_a_plain_loop_on_any_features(model, values):
    rows, fix = reaction_times(), values | {"intercept": 0.3, "noise": 0.9}
    found = rl.latents(model, rows, fix=fix, quiet=True)
    np.testing.assert_allclose(
        found["loglik"], oracles.ballard_logliks(rows, model, **fix), atol=1e-12
    )
    if values:
        np.testing.assert_allclose(
            found["value"], oracles.ballard_values(rows, model, **fix), atol=1e-12
        )


def test_at_a_fixed_rate_the_fit_is_ordinary_least_squares():
    rows = reaction_times()
    fit = rl.fit("conjunctive", rows, fix={"learning_rate": 0.3}, quiet=True).table.iloc[0]

    z = np.log(rows["rt"]).groupby(rows["run"]).transform(lambda x: (x - x.mean()) / x.std(ddof=0))
    x = np.column_stack([np.ones(len(z)), oracles.ballard_values(rows, "conjunctive", 0.3)])[
        z.notna()
    ]
    weights, (squares,), *_ = np.linalg.lstsq(x, z.dropna())
    noise = np.sqrt(squares / len(x))
    errors = [*(noise * np.sqrt(np.diag(np.linalg.inv(x.T @ x)))), noise / np.sqrt(2 * len(x))]
    names = ["intercept", "slope", "noise"]
    # The search stops within 1e-9 of the best log-likelihood, which is 5e-5 standard errors.
    assert list(fit[names]) == pytest.approx([*weights, noise], abs=5e-5)
    assert list(fit[[f"{name}_se" for name in names]]) == pytest.approx(errors, rel=1e-4)


def test_a_run_without_two_distinct_reaction_times_is_not_scored():
    rows = reaction_times()
    rows.loc[(rows["run"] == 1) & rows["rt"].notna(), "rt"] = 700.1
    fit = rl.fit("no_learning", rows, quiet=True).table.iloc[0]
    assert fit["n"] == rows.loc[rows["run"] == 0, "rt"].count()
    assert fit["loglik"] == pytest.approx(-fit["n"] / 2 * (1 + np.log(2 * np.pi)))


def test_clock_times_leave_an_empty_row_with_the_reason():
    clock = reaction_times(1).assign(subject=2, rt=lambda rows: rows["rt"] + 1.4e12)
    table = rl.fit("no_learning", pd.concat([reaction_times(), clock]), quiet=True).table
    assert table["loglik"].notna().tolist() == [True, False]
    assert table.iloc[1].drop(["subject", "flags"]).isna().all()
    assert "clock times" in table["flags"][1]
