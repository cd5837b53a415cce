"""The fitter against SciPy, closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpyro import distributions
from scipy import optimize, special, stats

import rlmaps as rl
from rlmaps.inference.optimise.descent import _kept
from tests import oracles

NAMES = ["learning_rate", "inverse_temperature"]


def fit(data, model="delta", **options):
    return rl.fit(model, data, quiet=True, **options).table


def each_subject(trials):
    for _, rows in trials.groupby("subject"):
        yield (rows["choice"] - 1).tolist(), rows["reward"].tolist()


def best_by_scipy(objective, bounds):
    starts = [(0.1, 10), (0.5, 2), (0.9, 5)]
    runs = [optimize.minimize(lambda x: -objective(x), x, bounds=bounds, tol=1e-12) for x in starts]
    return min(runs, key=lambda run: run.fun)


def test_the_optimum_is_scipys(trials):
    for data, (_, row) in zip(each_subject(trials), fit(trials).iterrows(), strict=True):
        best = best_by_scipy(
            lambda x, data=data: oracles.delta_loglik(*data, *x), [(0, 1), (0, 100)]
        )
        assert row["loglik"] >= -best.fun - 1e-7
        assert row["loglik"] == pytest.approx(oracles.delta_loglik(*data, *row[NAMES]), abs=1e-8)
        assert row["aic"] == pytest.approx(4 - 2 * row["loglik"])
        assert row["bic"] == pytest.approx(2 * np.log(60) - 2 * row["loglik"])
        assert row["converged"]


def test_map_adds_the_stated_and_default_priors(trials):
    table = fit(trials, method="map", priors={"learning_rate": "Beta(2, 5)"})
    for data, (_, row) in zip(each_subject(trials), table.iterrows(), strict=True):

        def posterior(x, data=data):
            prior = stats.beta.logpdf(x[0], 2, 5) + stats.gamma.logpdf(x[1], 1.5, scale=1 / 0.15)
            return oracles.delta_loglik(*data, *x) + prior

        best = best_by_scipy(posterior, [(1e-6, 1 - 1e-6), (1e-6, 100)])
        assert list(row[NAMES]) == pytest.approx(best.x, rel=1e-3)
        assert row["loglik"] == pytest.approx(oracles.delta_loglik(*data, *row[NAMES]), abs=1e-8)
    as_object = fit(trials, method="map", priors={"learning_rate": distributions.Beta(2.0, 5.0)})
    pd.testing.assert_frame_equal(as_object, table, rtol=1e-5)


@pytest.mark.parametrize("actions", [2, 3])
def test_standard_errors_come_from_the_information_of_a_plain_loop(actions):
    rows = rl.simulate(
        "dual_rate+lapse",
        "reversal",
        subjects=1,
        trials=400,
        settings={"arms": actions},
        seed=5,
        fix={"gain_rate": 0.6, "loss_rate": 0.4, "inverse_temperature": 6, "lapse": 0.15},
    )
    row = fit(rows, "dual_rate+lapse").iloc[0]
    names = ["gain_rate", "loss_rate", "inverse_temperature", "lapse"]
    assert row["flags"] == ""

    def probabilities(x):
        values, found = np.zeros(actions), []
        for choice, reward in zip(rows["choice"] - 1, rows["reward"], strict=True):
            weights = np.exp(x[2] * values)
            found.extend((1 - x[3]) * weights / weights.sum() + x[3] / actions)
            values[choice] += x[0 if reward > values[choice] else 1] * (reward - values[choice])
        return np.array(found)

    point = row[names].to_numpy(float)
    slopes = (
        np.array([probabilities(point + h) - probabilities(point - h) for h in 1e-6 * np.eye(4)])
        / 2e-6
    )
    covariance = np.linalg.inv(slopes / probabilities(point) @ slopes.T)
    assert list(row[[f"{name}_se" for name in names]]) == pytest.approx(
        np.sqrt(np.diag(covariance)), rel=1e-5
    )


@pytest.mark.parametrize(
    ("model", "task", "trials", "logarithmic"),
    [
        ("delta", "reversal", 200, True),
        ("delta", "reversal", 800, False),
        ("conjunctive", "conjunctive", 400, False),
    ],
)
def test_intervals_cover_95_percent_of_interior_true_values(model, task, trials, logarithmic):
    """Short sessions give skewed estimates, for which docs/fitting.md advises other scales."""
    bounds = {"learning_rate": (0.15, 0.7)}
    rows = rl.simulate(model, task, subjects=3000, trials=trials, bounds=bounds, quiet=True)
    table, truth = fit(rows, model), rows.groupby("subject").first().reset_index()
    for column in truth.filter(like="true_"):
        name = column.removeprefix("true_")
        estimate = table[name].where(table[f"{name}_se"].notna())
        error = (
            estimate * np.log(estimate / truth[column]) if logarithmic else estimate - truth[column]
        )
        if logarithmic and name == "learning_rate":
            error = (
                estimate * (1 - estimate) * (special.logit(estimate) - special.logit(truth[column]))
            )
        z = (error / table[f"{name}_se"]).dropna()
        assert len(z) > 2800
        # Sampling error is 0.4 points; the rest allows for the intervals being asymptotic.
        assert (z.abs() < 1.96).mean() == pytest.approx(0.95, abs=0.02), name


@pytest.mark.parametrize("model", ["delta", "forgetting+lapse+stickiness"])
def test_chunks_threads_order_and_company_change_no_result(model):
    rows = rl.simulate("delta", "reversal", subjects=40, trials=300, quiet=True)
    rows = rows[rows["trial"] <= 20 + 7 * rows["subject"]]
    expected = fit(rows, model, threads=1)
    for found in (
        fit(rows, model, threads=3),
        fit(rows, model, chunk_size=7),
        fit(rows.sample(frac=1, random_state=0), model).sort_values("subject", ignore_index=True),
    ):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    pd.testing.assert_frame_equal(
        fit(rows[rows["subject"] == 1], model), expected[:1], check_exact=True
    )


def test_other_data_and_fixed_values_reuse_the_compiled_code(trials):
    fit(trials)
    before = _kept.cache_info().misses
    fit(trials[:100], fix={"initial_value": 0.5}, bounds={"learning_rate": (0.1, 0.2)}, starts=7)
    assert _kept.cache_info().misses == before


def test_rescaled_rewards_give_the_same_likelihood_and_rates(trials):
    points, expected = fit(trials.assign(reward=trials["reward"] * 100)), fit(trials)
    np.testing.assert_allclose(points["loglik"], expected["loglik"], atol=1e-8)
    np.testing.assert_allclose(points[NAMES] * [1, 100], expected[NAMES], rtol=1e-4)
    assert points["flags"].equals(expected["flags"])


def test_bounds_are_taken_literally_and_flagged(trials):
    table = fit(
        trials.assign(reward=trials["reward"] * 10), bounds={"inverse_temperature": (0.001, 0.002)}
    )
    assert table["inverse_temperature"].tolist() == pytest.approx([0.002] * 4, rel=1e-12)
    assert table["inverse_temperature_se"].isna().all()
    assert table["flags"].str.contains("inverse_temperature at upper bound").all()


def test_freeing_a_parameter_never_fits_worse(trials):
    freed, usual = fit(trials, free="initial_value"), fit(trials)
    assert "initial_value" not in usual
    assert (freed["loglik"] >= usual["loglik"] - 1e-8).all()
    assert (freed["loglik"] > usual["loglik"] + 1e-3).any()
    np.testing.assert_allclose(freed["aic"], 6 - 2 * freed["loglik"])


def test_hopeless_subjects_are_flagged_and_change_nobody_else(trials):
    one = trials[trials["subject"] == 1]
    hopeless = [
        one[:1].assign(subject=5),
        one.assign(subject=6, choice=1, reward=1.0),
        one.assign(subject=7, reward=0.0),
        one.assign(subject=8, choice=np.nan),
    ]
    table = fit(pd.concat([trials, *hopeless]))
    np.testing.assert_allclose(
        table[:4][[*NAMES, "loglik"]], fit(trials)[[*NAMES, "loglik"]], rtol=1e-4
    )
    assert table[4:][["learning_rate_se", "inverse_temperature_se"]].isna().all(axis=None)
    assert table["flags"][4:7].str.contains("not identified").all()
    assert table["flags"][7] == "not fitted: no responses to score"


def test_rewards_beyond_float32_are_fitted_in_float64(trials):
    huge = fit(trials.assign(reward=trials["reward"] * 1e60))
    np.testing.assert_allclose(huge["loglik"], fit(trials)["loglik"], atol=1e-7)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_any_optax_optimizer_reaches_the_same_optimum(trials, optimizer):
    table = fit(trials, optimizer=optimizer, max_iterations=2000)
    np.testing.assert_allclose(table["loglik"], fit(trials)["loglik"], atol=1e-5)
    assert table["converged"].all()


def test_an_optimizer_that_goes_nowhere_is_not_called_converged(trials):
    table = fit(trials, optimizer=optax.sgd(0.0), max_iterations=5)
    assert not table["converged"].any()
    assert table["flags"].str.contains("did not converge").all()


def test_the_default_optimizer_is_an_ordinary_optax_transformation(float64):
    matrix, optimizer = jnp.array([[3.0, 1.0], [1.0, 2.0]]), rl.fisher_scoring()
    loss = jax.value_and_grad(lambda x: 0.5 * x @ matrix @ x - x.sum())
    point = jnp.array([4.0, -3.0])
    state = optimizer.init(point)
    for _ in range(12):
        value, gradient = loss(point)
        update, state = optimizer.update(gradient, state, point, value=value, information=matrix)
        point = optax.apply_updates(point, update)
    np.testing.assert_allclose(point, np.linalg.solve(matrix, [1, 1]), atol=1e-7)


class Counts(rl.Model):
    rate: rl.Scalar = rl.parameter(0.01, 100)

    cues, response, outcomes = (), "licks", ()

    def init(self, design, key):
        return ()

    def predict(self, state, step):
        return distributions.Poisson(self.rate)

    def update(self, state, step):
        return state


def test_a_numpyro_response_takes_its_errors_from_the_hessian():
    # Overdispersed, so that the products of scores would give another error than the Hessian.
    licks = np.random.default_rng(0).negative_binomial(2, 0.3, 200)
    row = fit(pd.DataFrame({"subject": 1, "licks": licks}), Counts).iloc[0]
    assert row["rate"] == pytest.approx(licks.mean(), rel=1e-4)
    assert row["rate_se"] == pytest.approx(np.sqrt(licks.mean() / 200), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": {"learningrate": 0.1}}, "Did you mean 'learning_rate'"),
        ({"fix": {"learning_rate": np.nan}}, "finite"),
        ({"fix": {"learning_rate": 0.1}, "free": "learning_rate"}, "cannot be fixed and also"),
        ({"bounds": {"learning_rate": (1, 0)}}, "a low and a higher number"),
        ({"bounds": {"initial_value": (0, 1)}}, "--free initial_value"),
        ({"starts": 0}, "at least 1"),
        ({"chunk_size": 0}, "at least 1"),
        ({"method": "best"}, "Choose from: mle, map"),
        ({"priors": {"learning_rate": "Beta(2, 2)"}}, "--method map"),
        ({"method": "map", "priors": {"learning_rate": "Beta(-1, 2)"}}, "Cannot read the prior"),
        ({"method": "map", "priors": {"learning_rate": "Uniform(2, 3)"}}, "no value within"),
    ],
)
def test_bad_options_are_explained(trials, options, message):
    with pytest.raises(rl.RlmapsError, match=message):
        fit(trials, **options)


def test_map_leaves_a_bound_on_which_the_prior_has_no_density():
    fixed = {"gain_rate": 0.6, "loss_rate": 1.0, "inverse_temperature": 10}
    rows = rl.simulate("dual_rate", "reversal", subjects=400, trials=90, fix=fixed, quiet=True)
    assert fit(rows, "dual_rate", method="map", starts=1)["loss_rate"].max() < 0.999
