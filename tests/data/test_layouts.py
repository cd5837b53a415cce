"""Derived columns, items on offer, wide tables and dicts: the fit of the plain table."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests.data.test_misreading import answered
from tests.data.test_reading import VALUES, assert_same, plain, replay


@pytest.mark.parametrize(
    "derive",
    [
        {"reward": "paid_l or paid_r"},
        {"reward": "paid_l + paid_r"},
        {"reward": "max(paid_l, paid_r)"},
        {"reward": "paid_l if choice == 1 else paid_r"},
        {"points": "points - 5", "reward": "points / 10"},
        {"reward": "word == 'win'", "choice": "'a' if choice < 2 else 'b'"},
    ],
)
def test_a_derived_column_plays_a_role(trials, derive):
    paid = trials["reward"] > 0
    table = trials.drop(columns="reward").assign(
        paid_l=paid & (trials["choice"] == 1),
        paid_r=paid & (trials["choice"] == 2),
        points=5 + 10 * paid,
        word=np.where(paid, "win", "lose"),
    )
    assert_same(table, trials, derive=derive)
    assert_same(rl.read(table.astype(str), derive=derive), trials)


def test_a_miss_stays_one_in_a_derived_column(trials):
    table = trials.assign(key=trials["choice"].mask(trials.index == 3).mask(trials.index == 9, -1))
    options = {"derive": {"choice": "key == 1"}, "missing": {"key": -1}}
    assert_same(table, trials.assign(choice=table["key"].replace(-1, np.nan)), **options)


def test_words_and_numbers_are_recoded_in_the_right_columns(trials):
    words = trials.assign(reward=trials["reward"].map({0: "lose", 1: "win"}))
    assert_same(words, trials, recode={"win": 1, "lose": 0, 1: "left"})
    assert_same(trials.assign(reward=2 * trials["reward"] - 1), trials, recode={"reward:-1": 0})
    blanks = trials.assign(reward=trials["reward"].replace(0, np.nan))
    assert_same(blanks, trials, recode={"reward:": 0})


@pytest.fixture
def pairs():
    """Pairs of five items, with a plain loop's log-likelihood of each choice."""
    random, values, rows = np.random.default_rng(0), dict.fromkeys("ABCDE", 0.0), []
    for _ in range(80):
        shown, side, reward = random.permutation([*values])[:2], *random.integers(2, size=2)
        gap = VALUES["inverse_temperature"] * (values[shown[1 - side]] - values[shown[side]])
        rows.append((1, *shown, side, shown[side], reward, -np.log1p(np.exp(gap))))
        values[shown[side]] += VALUES["learning_rate"] * (reward - values[shown[side]])
    return pd.DataFrame(
        rows, columns=["subject", "left", "right", "side", "item", "reward", "plain"]
    )


@pytest.mark.parametrize("sides", [(0, 1), (1, 2), ("left", "right"), ("L", "R"), None])
def test_values_belong_to_the_items_on_offer(pairs, sides):
    choice = pairs["item"] if sides is None else np.array(sides)[pairs["side"]]
    found = replay(pairs.assign(choice=choice), offered=["left", "right"])
    np.testing.assert_allclose(found["loglik"], pairs["plain"])


def test_items_on_offer_and_then_a_miss_are_asked_about(pairs, tmp_path):
    table = pairs.assign(choice=pairs["side"])
    found, asked = answered(pd.concat([table, table[:6].assign(choice=2, reward=0)]), tmp_path)
    assert asked == 2
    np.testing.assert_allclose(found, [*pairs["plain"], *[np.nan] * 6])


def test_a_choice_that_could_be_an_item_or_a_side_is_asked_about(trials):
    left = 1 + trials.index % 3 % 2
    table, options = trials.assign(left=left, right=3 - left), {"offered": "left,right"}
    with pytest.raises(rl.DataError, match=r"--actions 1,2 .*--recode choice:1=left"):
        replay(table, **options)
    assert_same(table, trials, actions=[1, 2], **options)
    sides = table.assign(choice=np.where(table["choice"] == left, 1, 2))
    assert_same(sides, trials, recode={"choice:1": "left", "choice:2": "right"}, **options)


def wide(trials, name, form="{name}_{trial}"):
    table = trials.pivot(index="subject", columns="trial", values=name)
    return table.rename(columns=lambda trial: form.format(name=name, trial=trial))


@pytest.mark.parametrize("form", ["{name}_{trial}", "{name}{trial}", "trial{trial}_{name}"])
def test_a_column_for_each_trial(trials, form):
    trials = trials[:-13].assign(choice=trials["choice"].mask(trials["trial"] == 5))
    table = pd.concat([wide(trials, name, form) for name in ("reward", "choice")], axis=1)
    assert_same(table.sort_index(axis=1).assign(age=30), trials)


def test_a_wide_file_for_each_column(trials, tmp_path):
    trials = trials.assign(wins=trials["reward"] + 2, losses=-2)
    for name in ("choice", "wins", "losses"):
        wide(trials, name).to_csv(tmp_path / f"{name}.csv", index_label=False)
    assert_same(tmp_path, trials)
    wide(trials, "wins")[::-1].to_csv(tmp_path / "wins.csv", index_label=False)
    with pytest.raises(rl.DataError, match="same order"):
        replay(tmp_path)


def test_a_dict_of_columns(trials):
    assert_same(trials.to_dict("list"), trials)
    one = trials[:60]
    found = replay({"subject": "a", "choice": one["choice"], "reward": one["reward"].to_numpy()})
    np.testing.assert_allclose(found["loglik"], plain(one))
    with pytest.raises(rl.DataError, match=r"one length.*reward \(59,\)"):
        replay({"subject": "a", "choice": one["choice"], "reward": one["reward"][1:]})
