"""Sweeps against pandas on the same simulated subjects."""

import io

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rlmaps as rl


def test_recorders_reduce_the_steps_that_simulate_gives():
    record = {
        "reward": "reward",
        "value": "max:value",
        "lowest": "min:prediction_error",
        "firsts": rl.Recorder(lambda step: step.choice == 0, "sum"),
        "after_loss": rl.Recorder("chosen_value", where=lambda step: step.reward == 0),
    }
    rates, options = [0.1, 0.6], {"trials": 130, "seed": 4, "quiet": True}
    table = rl.sweep(
        "delta",
        "reversal",
        grid={"learning_rate": rates},
        runs=70,
        record=record,
        every=50,
        **options,
    )
    for rate in rates:
        trials = rl.simulate(
            "delta", "reversal", subjects=70, fix={"learning_rate": rate}, **options
        )
        steps = rl.latents("delta", trials, parameters=trials, quiet=True)
        steps = steps.assign(
            first=steps["choice"] == 1, lost=steps["chosen_value"].where(steps["reward"] == 0)
        )
        expected = steps.groupby(["subject", (steps["trial"] - 1) // 50]).agg(
            run=("subject", "first"),
            inverse_temperature=("true_inverse_temperature", "first"),
            trial=("trial", "max"),
            steps=("trial", "size"),
            trials=("trial", "nunique"),
            reward=("reward", "mean"),
            value_2=("value_2", "max"),
            lowest=("prediction_error", "min"),
            firsts=("first", "sum"),
            after_loss=("lost", "mean"),
        )
        ours = table[table["learning_rate"] == rate]
        np.testing.assert_allclose(ours[expected.columns], expected, atol=1e-12)


def test_the_command_varies_settings_and_bins_by_a_column(command):
    words = "sweep delta bandit --vary arms=2,3 --vary learning_rate=0.1:0.3:3 --runs 2 --by choice"
    status, output, _ = command(
        *words.split(), "--record", "sum:reward", "--fix", "inverse_temperature=0"
    )
    table = pd.read_csv(io.StringIO(output))
    assert status == 0 and list(table) == [
        "arms",
        "learning_rate",
        "run",
        "choice",
        "steps",
        "trials",
        "sum_reward",
    ]
    assert table.groupby("arms")["choice"].max().tolist() == [2, 3]
    assert table["learning_rate"].unique().tolist() == [0.1, 0.2, 0.3]
    assert set(table.groupby(["arms", "learning_rate", "run"])["steps"].sum()) == {200}


def test_threads_change_nothing_for_a_large_state():
    tables = [
        rl.sweep("daeb", "instrumental", runs=20, trials=40, record="gpe", threads=n, quiet=True)
        for n in (1, 3)
    ]
    pd.testing.assert_frame_equal(*tables, rtol=1e-12)


def test_a_recorder_sees_a_variable_that_has_changed():
    limits = {"above": -1.0}

    def high(step):
        return step.reward > limits["above"]

    assert rl.sweep("delta", "reversal", runs=1, record=high, quiet=True)["high"][0] == 1
    limits["above"] = 2.0
    assert rl.sweep("delta", "reversal", runs=1, record=high, quiet=True)["high"][0] == 0


def test_missed_responses_are_left_out():
    trials = rl.simulate("conjunctive", "conjunctive", subjects=3, quiet=True)
    table = rl.sweep("conjunctive", "conjunctive", runs=3, record="rt", quiet=True)
    assert trials["rt"].isna().any()
    np.testing.assert_allclose(table["rt"], trials.groupby("subject")["rt"].mean())


class Endless(rl.Task):
    def design(self):
        return rl.Design((1, 2))

    def answer(self, state, step, key):
        return state, {"reward": 0.0, "terminal": jnp.asarray(False)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"run": 3}, "Did you mean 'runs'"),
        ({"record": "rewrd"}, "Did you mean 'reward'"),
        ({"grid": {"lerning_rate": [0.1]}}, "Did you mean 'learning_rate'"),
        ({"grid": {"learning_rate": []}}, "needs values"),
        ({"grid": {"learning_rate": ["fast"]}}, "needs a number"),
        ({"grid": {"learning_rate": [0.1]}, "fix": {"learning_rate": 0.2}}, "nowhere else"),
        ({"by": "trial", "bins": 100}, "reaches 199"),
        ({"by": "reward"}, "whole number"),
        ({"by": "choice", "every": 3}, "either"),
        ({"record": ["reward", "mean:reward"]}, "Two columns"),
        ({"record": {"steps": "reward"}}, "Two columns"),
        ({"record": lambda step: 1 if step.reward else 0}, "jnp.where"),
        ({"runs": 10**9}, "fewer runs"),
        ({"runs": 10**6, "trials": 10**6, "every": 1}, "fewer runs"),
    ],
)
def test_bad_input_is_refused(options, words):
    with pytest.raises(rl.RlmapsError, match=words):
        rl.sweep("delta", "reversal", **{"runs": 2, "quiet": True} | options)


def test_a_trial_that_never_ends_is_refused():
    with pytest.raises(rl.ModelError, match="has not ended a trial"):
        rl.sweep("delta", Endless, runs=1, quiet=True)
