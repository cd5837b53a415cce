"""Simulation and the built-in tasks."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests import oracles

RANDOM = {"learning_rate": 0.0, "inverse_temperature": 0.0}


def simulate(model, task, **options):
    return rl.simulate(model, task, quiet=True, **options)


def assert_share(events, expected):
    """Within four standard errors of a binomial share."""
    assert abs(np.mean(events) - expected) < 4 * np.sqrt(expected * (1 - expected) / len(events))


def test_choices_are_drawn_with_the_probabilities_of_a_plain_loop():
    values = {
        "gain_rate": 0.5,
        "loss_rate": 0.2,
        "forgetting_rate": 0.1,
        "inverse_temperature": 2,
        "stickiness": 0.7,
        "lapse": 0.2,
    }
    rows = simulate(
        "forgetting+lapse+stickiness",
        "bandit",
        subjects=30_000,
        trials=3,
        fix=values,
        settings={"payoffs": (1, 0, 1)},
    )
    sequences = rows["choice"].to_numpy().reshape(-1, 3)
    for sequence in np.unique(sequences, axis=0):
        one = pd.DataFrame({"choice": sequence, "reward": 1.0 * (sequence != 2)})
        assert_share(
            (sequences == sequence).all(axis=1),
            np.exp(oracles.choice_logliks(one, [1, 2, 3], **values).sum()),
        )


def test_a_subject_depends_only_on_the_seed_and_their_number():
    many = simulate("delta", "reversal", subjects=600, trials=300, threads=2)
    few = simulate("delta", "reversal", subjects=3, trials=40, threads=1)
    pd.testing.assert_frame_equal(
        few, many.query("subject <= 3 and trial <= 40").reset_index(drop=True)
    )
    assert many.groupby("subject")["choice"].agg(tuple).nunique() > 590
    assert not few["choice"].equals(
        simulate("delta", "reversal", subjects=3, trials=40, seed=1)["choice"]
    )


def test_bandit_payoffs_follow_the_stimulus():
    rows = simulate(
        "delta",
        "bandit",
        subjects=100,
        fix=RANDOM,
        settings={"payoffs": "0.9,0.5,0.1", "stimuli": 2},
    )
    expected = {1: [0.9, 0.5, 0.1], 2: [0.1, 0.9, 0.5]}
    for (stimulus, choice), rewards in rows.groupby(["stimulus", "choice"])["reward"]:
        assert_share(rewards, expected[stimulus][choice - 1])
    assert rows["best"].equals(rows["stimulus"])


def test_drifting_payoffs_spread_as_a_random_walk():
    settings = {"payoffs": (50, 50), "drift": 2, "noise": 3}
    rows = simulate("delta", "bandit", subjects=4000, trials=26, fix=RANDOM, settings=settings)
    spread = rows.groupby("trial")["reward"].std()
    # A standard deviation of 4,000 draws has a relative error of 1.1%.
    assert [spread[1], spread[26]] == pytest.approx([3, np.sqrt(9 + 25 * 4)], rel=0.05)


def test_drifting_probabilities_forget_where_they_began():
    rows = simulate(
        "delta", "bandit", subjects=4000, trials=26, fix=RANDOM, settings={"drift": 0.3}
    )
    assert_share(rows.query("trial == 26 and choice == 1")["reward"], 0.5)


def test_the_better_arm_reverses_on_schedule():
    rows = simulate(
        "delta", "reversal", subjects=100, fix=RANDOM, settings={"block_length": 25, "high": 0.7}
    )
    switches = rows[rows.groupby("subject")["best"].diff().fillna(0) != 0]
    assert switches["trial"].tolist() == list(range(26, 200, 25)) * 100
    assert_share(rows.query("choice == best")["reward"], 0.7)
    assert_share(rows.query("choice != best")["reward"], 0.2)


def test_the_conjunctive_task_has_ballards_design_and_staircase():
    rows = simulate("value_spread", "conjunctive", subjects=3)
    targets = rows.groupby(["stimulus", "subject", "run"])["reward"].agg(["sum", "count"])
    assert (targets["count"] == 10).all()
    assert targets["sum"].tolist() == [7] * 9 + [3] * 18 + [7] * 9
    assert rows.groupby("trial")["stimulus"].nunique().eq(1).all()
    assert rows["rt"].notna().equals(rows["reward"] == 1)
    assert rows.groupby(["subject", "run"])["onset"].diff().dropna().between(2, 12).all()
    for _, own in rows.groupby("subject"):
        deadline = 840
        for row in own.itertuples():
            assert row.deadline == deadline
            if row.reward:
                assert row.hit == (row.rt <= deadline)
                deadline += -10 if row.hit else 10


def test_simulated_reaction_times_reset_with_each_run_and_are_not_standardised_again():
    values = {"learning_rate": 0.3, "spread": 0.5, "slope": -2, "intercept": 1, "noise": 1e-9}
    rows = simulate("value_spread", "conjunctive", subjects=1, fix=values)
    expected = (1 - 2 * oracles.ballard_values(rows, "value_spread", **values))[rows["reward"] == 1]
    np.testing.assert_allclose(rows["rt_z"].dropna(), expected, atol=1e-7)
    found = rl.fit("value_spread", rows, fix={"noise": 0.01}, quiet=True).table.iloc[0]
    assert dict(found[list(values)]) == pytest.approx(values | {"noise": 0.01}, abs=1e-5)


def test_a_schedule_pays_what_it_says():
    schedule = pd.DataFrame(
        {
            "session": [1, 1, 2, 2],
            "stimulus": list("xyxy"),
            "available": ["left", "left+right", "right", "left+right"],
            "reward_left": [1, 2, 3, 4],
            "reward_right": [-1, -2, -3, -4],
            "probability_right": [1, 1, 0.25, 1],
        }
    )
    rows = simulate("delta", schedule, subjects=2000)
    assert rows[:4][["session", "stimulus", "available"]].equals(schedule.iloc[:, :3])
    assert (rows.query("trial == 1")["choice"] == "left").all()
    assert_share(rows.query("trial == 3")["reward"] == -3, 0.25)
    sure = rows.query("trial != 3")
    assert (sure["reward"] == sure["trial"] * np.where(sure["choice"] == "left", 1, -1)).all()
    with pytest.raises(rl.RlmapsError, match="at most 4 trials"):
        simulate("delta", schedule, trials=5)


def test_subjects_replay_their_own_schedules_at_their_own_fits(trials):
    own = trials[trials["trial"] <= 20 + 10 * trials["subject"]].assign(
        unchosen_reward=lambda x: 1 - x["reward"]
    )
    fits = rl.fit("delta", own, quiet=True).table
    rows = simulate("delta", own, parameters=fits[::-1])
    both = rows.merge(own, on=["subject", "trial"], suffixes=("", "_real"))
    assert len(rows) == len(both) == len(own)
    assert (
        (both["reward"] == both["reward_real"]) == (both["choice"] == both["choice_real"])
    ).all()
    assert (
        rows.groupby("subject")["true_learning_rate"].first().tolist()
        == fits["learning_rate"].tolist()
    )
    with pytest.raises(rl.DataError, match="name a task"):
        simulate("delta", trials)


def test_parameters_come_from_a_table_a_model_object_or_bounds():
    table = pd.DataFrame(
        {"rat": ["b", "a"], "learning_rate": [0.1, 0.2], "inverse_temperature": [1, 2]}
    )
    assert simulate("delta", "bandit", parameters=table, trials=1)["rat"].tolist() == ["b", "a"]
    repeated = simulate("delta", "bandit", parameters=table, subjects=3, trials=1)
    assert repeated["true_learning_rate"].tolist() == [0.1, 0.2, 0.1]
    model = rl.model("delta", learning_rate=0.25)
    drawn = simulate(
        model, "bandit", subjects=32, trials=1, bounds={"inverse_temperature": (20, 30)}
    )
    assert (drawn["true_learning_rate"] == 0.25).all()
    assert drawn["true_inverse_temperature"].between(20, 30).all()


class UntilRewarded(rl.Task):
    """A trial lasts until the second action is chosen."""

    def design(self):
        return rl.Design(actions=("wait", "go"))

    def answer(self, state, step, key):
        return state, {"reward": step.choice == 1, "terminal": step.choice == 1}


class Marks(rl.Model):
    lean: rl.Scalar = rl.parameter(-5, 5)

    cues = ("step",)

    def init(self, design, key):
        return ()

    def predict(self, state, step):
        return rl.Choice(jnp.array([0, self.lean]))

    def update(self, state, step):
        return state

    def latents(self, state, step):
        return {"begins": step.first, "ends": step.terminal, "index": step.trial}


def test_trials_of_several_steps_are_simulated_and_read_back():
    rows = simulate(Marks(lean=-1.0), UntilRewarded, subjects=3, trials=30)
    assert rows.query("choice == 'go'")["trial"].tolist() == list(range(1, 31)) * 3
    assert len(rows) > 200
    found = rl.latents(Marks, rows.sample(frac=1, random_state=0), quiet=True).sort_index()
    assert (found["begins"] == (rows["step"] == 1)).all()
    assert (found["ends"] == (rows["choice"] == "go")).all()
    assert (found["index"] == rows["trial"] - 1).all()
    share = (rows["choice"] == "go").groupby(rows["subject"]).transform("mean")
    np.testing.assert_allclose(found["probability_go"], share, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "task", "options", "message"),
    [
        ("delta", "conjunctive", {}, "offers no choices"),
        ("feature", "bandit", {}, "asks for choices"),
        ("delta", "reversl", {}, "Did you mean 'reversal'"),
        ("delta", "bandit", {"settings": {"arm": 3}}, "Did you mean 'arms'"),
        ("delta", "bandit", {"settings": {"arms": 2.5}}, "arms must be"),
        ("delta", "bandit", {"settings": {"payoffs": (80, 20)}}, "probabilities"),
        ("delta", "reversal", {"settings": {"high": 80}}, "between 0 and 1"),
        ("delta", "bandit", {"subjects": 10**9}, "too many"),
    ],
)
def test_impossible_simulations_are_explained(model, task, options, message):
    with pytest.raises(rl.RlmapsError, match=message):
        simulate(model, task, **options)
