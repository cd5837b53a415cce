"""The foraging task, baiting wherever subjects are simulated, and matching."""

import types

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests.plain_loops import for_each_stimulus, threshold


def played(model="chance", subjects=20, **settings):
    return rl.simulate(model, "foraging", subjects=subjects, settings=settings, quiet=True)


def block_lengths(trials, column):
    """Without each session's last, which is cut short."""
    sessions = trials.groupby(["subject", "session"])[column]
    return np.concatenate([np.diff(np.flatnonzero(x.diff() != 0)) for _, x in sessions])


def assert_baited(trials, chances):
    """A port holds a reward unless every draw since its last visit in the session failed."""
    expected = []
    for _, session in trials.groupby(["subject", "session"]):
        empty = np.ones(2)
        for port, row in zip(session["choice"] - 1, chances[session.index], strict=True):
            empty *= 1 - row
            expected.append(1 - empty[port])
            empty[port] = 1
    expected = np.array(expected)
    is_first = trials.groupby(["subject", "session"]).cumcount() == 0
    for rows in (is_first, expected < 0.2, expected > 0.5):
        error = np.sqrt(np.sum(expected[rows] * (1 - expected[rows])))
        assert abs(np.sum(trials["reward"][rows] - expected[rows])) < 3.5 * error


@pytest.mark.slow
def test_coupled_ports_swap_in_drawn_blocks_and_are_baited():
    trials = played(
        probabilities=(0.05, 0.1, 0.3, 0.4),
        shortest_block=5,
        longest_block=8,
        session_length=25,
        sessions=20,
    )
    chances = trials[["baiting_1", "baiting_2"]].to_numpy()
    assert {tuple(x) for x in chances} == {(0.05, 0.4), (0.4, 0.05), (0.1, 0.3), (0.3, 0.1)}
    assert (trials["best"] == chances.argmax(axis=1) + 1).all()
    assert set(block_lengths(trials, "best")) == {5, 6, 7, 8} and trials["session"].max() == 20
    assert_baited(trials, chances)


@pytest.mark.slow
def test_uncoupled_ports_change_apart_and_need_not_be_baited():
    trials = played(coupled=False, baiting=False, probabilities=(0.1, 0.4, 0.7))
    changes = trials.groupby("subject")[["probability_1", "probability_2"]].diff().dropna() != 0
    assert changes.all(axis=1).sum() < 0.2 * changes.any(axis=1).sum()
    lengths = block_lengths(trials, "probability_2")
    assert lengths.min() >= 40 and lengths.max() <= 80
    assert (trials["best"].isna() == (trials["probability_1"] == trials["probability_2"])).all()
    chosen = trials["probability_1"].where(trials["choice"] == 1, trials["probability_2"])
    # About 3,300 trials at each, so an error of at most 0.009.
    np.testing.assert_allclose(trials.groupby(chosen)["reward"].mean(), [0.1, 0.4, 0.7], atol=0.03)


@pytest.mark.slow
def test_a_block_ends_when_it_is_long_enough_and_the_criterion_is_met():
    trials = played(subjects=2, criterion=0.6, shortest_block=10, longest_block=10)
    for _, own in trials.groupby("subject"):
        share, age, best = 0.5, 0, own["best"].iloc[0]
        for t in own.itertuples():
            assert t.best == best
            share, age = 0.9 * share + 0.1 * (t.choice == best), age + 1
            if age >= 10 and share >= 0.6:
                share, age, best = 0.5, 0, 3 - best
    assert len(set(block_lengths(trials, "best"))) > 3


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"probabilities": "0.4"}, "two or more"),
        ({"shortest_block": 100}, "cannot exceed"),
        ({"criterion": 0.7, "coupled": False}, "needs coupled"),
    ],
)
def test_senseless_settings_are_refused(settings, words):
    with pytest.raises(rl.RlmapsError, match=words):
        rl.task("foraging", **settings)


@pytest.fixture
def baited():
    """Short sessions, at whose ends a bait would often be left."""
    random, count = np.random.default_rng(0), 4000
    table = pd.DataFrame({"subject": np.arange(count) // 1000, "session": np.arange(count) // 10})
    return table.assign(
        choice=random.integers(1, 3, count),
        reward=random.integers(0, 2, count),
        baiting_1=0.1,
        baiting_probability_2=0.4,
    )


def test_a_schedule_that_states_baiting_is_baited(baited):
    trials = rl.simulate("chance", baited, quiet=True)
    assert_baited(trials, np.tile([0.1, 0.4], (len(trials), 1)))
    with pytest.raises(rl.DataError, match="needs baiting_2"):
        rl.task(baited.rename(columns={"baiting_probability_2": "probability_2"}))


@pytest.mark.slow
def test_subjects_own_trials_are_baited_and_checked_for_matching(baited):
    seen = []

    def kept(trials):
        seen.append(trials.astype({"choice": int, "subject": int}))
        return 0.0

    baited = baited.assign(session=baited["session"] // 3)
    fix = {"learning_rate": 0.3, "inverse_temperature": 1}
    result = rl.check("delta", baited, fix=fix, statistics=kept, simulations=2, quiet=True)
    assert_baited(seen[-1], np.tile([0.1, 0.4], (len(baited), 1)))

    stretches = [baited["subject"], baited["session"]]
    first = baited["reward"] * (baited["choice"] == 1)
    share = first.groupby(stretches).transform("sum") / baited.groupby(stretches)[
        "reward"
    ].transform("sum")
    means = (baited["choice"] == 1).groupby([(5 * share).round() / 5, baited["subject"]]).mean()
    found = result.table.query("statistic == 'matching'").set_index("level")["data"]
    assert len(found) > 2 and "matching" not in set(result.tables["predictions"]["statistic"])
    np.testing.assert_allclose(found, means.groupby(level=0).mean()[list(found.index)])


def test_threshold_shares_a_switch_among_three_actions():
    values = {"learning_rate": 0.4, "threshold": 0.2, "inverse_temperature": 5.0}
    choice, reward = np.random.default_rng(0).integers([[3], [2]], size=(2, 40))
    table = pd.DataFrame({"subject": 1, "choice": choice + 1, "reward": reward, "a": choice})
    loop = for_each_stimulus(threshold, 3)(types.SimpleNamespace(**values), table.itertuples())
    found = rl.latents("threshold", table, fix=values, quiet=True)["loglik"]
    np.testing.assert_allclose(np.exp(found), list(loop))
