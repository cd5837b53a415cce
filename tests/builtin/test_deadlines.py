"""A missed response is one that was slower than the deadline."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import rlmaps as rl
from benchmarks.soundness.defaults import diffusing
from rlmaps.core import transition
from rlmaps.core.steps import DEADLINE

TRUTH = {"learning_rate": 0.3, "inverse_temperature": 3}


@pytest.fixture(scope="module")
def hurried():
    return diffusing(np.random.default_rng(0), 2.2)


@pytest.mark.parametrize("untimed", [None, [True, False]])
@pytest.mark.parametrize(
    ("part", "values", "logit"),
    [
        ("ddm", {"boundary": 1.7, "starting_point": 0.35}, 1.2),
        ("ddm", {"boundary": 4.0, "starting_point": 0.7}, -6.0),
        ("race", {"threshold": 1.1, "speed": 1.5}, 1.0),
    ],
)
def test_no_press_takes_what_the_presses_in_time_leave(part, values, logit, untimed, float64):
    values = values | {"learning_rate": 0.1, "inverse_temperature": 1.0, "non_decision_time": 0.25}
    columns = {DEADLINE: 1.5} | ({"untimed": jnp.array(untimed)} if untimed else {})
    response = transition.predict(
        rl.model(f"delta+{part}", **values),
        (jnp.array([[0, logit]]), ((),)),
        rl.Step(columns, rl.Design((0, 1))),
    )
    grid = np.linspace(0, 1.5, 3001)
    masses = [
        integrate.simpson(np.exp(jax.vmap(lambda t, c=c: response.log_prob((c, t)))(grid)), x=grid)
        for c in ([1] if untimed else [0, 1])
    ]
    found = np.exp(response.log_prob_no_press(1.5, columns.get("untimed")))
    # Each series leaves out terms below this.
    assert found == pytest.approx(1 - sum(masses), abs=1e-5)
    choices, times = jax.jit(jax.vmap(response.sample))(jax.random.split(jax.random.key(0), 4000))
    assert times.max() <= 1.5
    expected = masses[-1] / (1 if untimed else sum(masses))
    assert choices.mean() == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(4000))


def test_a_deadline_is_asked_for_and_removes_the_bias(hurried):
    with pytest.raises(rl.DataError, match=r"--deadline 2\.2"):
        rl.fit("delta+ddm", hurried, quiet=True)
    given, declined = (
        rl.fit("delta+ddm", hurried, deadline=x, quiet=True) for x in ("2.2", "none")
    )
    assert given.table["boundary"].mean() == pytest.approx(2, rel=0.04)
    assert declined.table["boundary"].mean() < 0.93 * 2
    assert (given.table["n"] == 200).all()
    assert not given.table["flags"].str.contains("chance").any()
    rows = rl.latents("delta+ddm", hurried, parameters=given, quiet=True)
    np.testing.assert_allclose(rows.groupby("subject")["loglik"].sum(), given.table["loglik"])


def test_misses_for_other_reasons_raise_no_question():
    table = diffusing(np.random.default_rng(0), np.inf, 0.05, trials=50)
    assert rl.prepared("delta+ddm", table)["rt"].isna().sum() == table["rt"].isna().sum() > 20


@pytest.mark.parametrize(
    ("deadline", "message"), [(2200, "takes seconds"), ("soon", "takes seconds"), (1, "but the")]
)
def test_a_deadline_that_cannot_be_is_refused(hurried, deadline, message):
    with pytest.raises(rl.DataError, match=message):
        rl.prepared("delta+ddm", hurried, deadline=deadline)


def test_times_that_a_model_predicts_do_not_hide_guessing(hurried):
    few = hurried[hurried["subject"] <= 4]
    unpaid = few.assign(reward=few["reward"].where(few["subject"] > 2, 0 * few["reward"]))
    flags = rl.fit("delta+ddm", unpaid, fix=TRUTH, deadline=2.2, quiet=True).table["flags"]
    assert flags.str.contains("chance").tolist() == [True, True, False, False]
