"""The public pure functions under a user's own jit, vmap and grad."""

import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlmaps as rl
from tests import oracles

SIX = {
    "gain_rate": 0.5,
    "loss_rate": 0.2,
    "forgetting_rate": 0.1,
    "inverse_temperature": 3.0,
    "stickiness": 0.5,
    "lapse": 0.05,
}


def six(values):
    return rl.model("forgetting+lapse+stickiness", **dict(zip(SIX, values, strict=True)))


@pytest.mark.parametrize("actions", [2, 3])
def test_the_probabilities_of_all_choice_sequences_sum_to_one(float64, actions):
    sequences = jnp.array(list(itertools.product(range(actions), repeat=5)))

    def probability(choices):
        steps = rl.Steps.of(actions=actions, choice=choices, reward=1.0 * (choices == 1))
        return jnp.exp(rl.log_likelihood(six(SIX.values()), steps))

    assert jax.jit(jax.vmap(probability))(sequences).sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("lapse", [0.0, 0.05])
def test_gradients_match_finite_differences_of_a_plain_loop(float64, trials, lapse):
    rows = trials[trials["subject"] == 1]
    steps = rl.Steps.of(
        actions=2, choice=rows["choice"].to_numpy() - 1, reward=rows["reward"].to_numpy()
    )
    point = np.array(list((SIX | {"lapse": lapse}).values()))

    def plain(x):
        return oracles.choice_logliks(rows, [1, 2], **dict(zip(SIX, x, strict=True))).sum()

    expected = [(plain(point + h) - plain(point - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    for differentiate in (jax.grad, jax.jacfwd):
        found = jax.jit(differentiate(lambda x: rl.log_likelihood(six(x), steps)))(point)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_padding_adds_nothing_to_the_likelihood_or_its_gradient(float64, trials):
    uneven = trials[trials["trial"] <= 15 * trials["subject"]]
    batch, labels = rl.steps("delta", uneven)
    model = rl.model("delta", learning_rate=0.4, inverse_temperature=2.0)
    together = jax.vmap(jax.value_and_grad(rl.log_likelihood), (None, 0))(model, batch)
    for i, subject in enumerate(labels["subject"]):
        rows = uneven[uneven["subject"] == subject]
        data = rows["choice"].to_numpy() - 1, rows["reward"].to_numpy()
        slope = (
            oracles.delta_loglik(*data, 0.4, 2 + 1e-6) - oracles.delta_loglik(*data, 0.4, 2 - 1e-6)
        ) / 2e-6
        assert together[0][i] == pytest.approx(oracles.delta_loglik(*data, 0.4, 2), abs=1e-11)
        assert together[1].inverse_temperature[i] == pytest.approx(slope, abs=1e-6)


def test_precision_follows_the_inputs(float64):
    steps = rl.Steps.of(actions=2, choice=[0, 1, 1], reward=np.ones(3, np.float32))
    for dtype in (np.float32, np.float64):
        model = rl.model(
            "delta+stickiness",
            learning_rate=dtype(0.3),
            inverse_temperature=dtype(2),
            stickiness=dtype(1),
        )
        assert rl.log_likelihood(model, steps).dtype == dtype
        assert rl.step_latents(model, steps)["value"].dtype == dtype


def test_extreme_logits_stay_finite_in_float32():
    steps = rl.Steps.of(actions=2, choice=[0, 1], reward=[100.0, 0.0])
    model = rl.model("delta", learning_rate=1.0, inverse_temperature=100.0)
    value, gradient = jax.value_and_grad(rl.log_likelihood)(model, steps)
    assert value == pytest.approx(-1e4 - np.log(2))
    assert gradient.inverse_temperature == pytest.approx(-100)


def test_a_reducing_rollout_sees_the_same_steps_as_a_recorded_one():
    model, task, keys = (
        six(SIX.values()),
        rl.task("reversal"),
        jax.random.split(jax.random.key(0), 5),
    )
    recorded = jax.vmap(lambda key: rl.rollout(model, task, key, 50))(keys)
    totals = jax.vmap(
        lambda key: rl.reduce_rollout(
            model, task, key, 50, lambda total, step: total + step.reward, 0.0
        )
    )(keys)
    np.testing.assert_array_equal(totals, recorded.columns["reward"].sum(axis=1))
    assert np.ptp(totals) > 0


def test_a_parameter_without_a_value_is_named():
    steps = rl.Steps.of(actions=2, choice=[0], reward=[1.0])
    with pytest.raises(rl.ModelError, match="no value for inverse_temperature"):
        rl.log_likelihood(rl.model("delta", learning_rate=0.5), steps)


def test_fitting_changes_no_jax_setting_and_loads_no_heavy_library():
    program = """
import sys, rlmaps as rl
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
rl.fit("delta", rl.simulate("delta", "bandit", subjects=2, trials=20), quiet=True)
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"numpyro", "arviz", "matplotlib", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
