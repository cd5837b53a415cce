"""Defaults that follow the rewards, the flag for guessing, and learning that may carry on."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rlmaps as rl
from benchmarks.soundness import STUDIES, defaults, tasks
from benchmarks.soundness.learners import play, reversal
from rlmaps.core.parameters import per_reward
from rlmaps.data.resident import Resident
from rlmaps.problem.definition import Problem
from tests import oracles

VALUES = {"learning_rate": 0.3, "inverse_temperature": 0.2}


def fit(data, model="delta", **options):
    return rl.fit(model, data, quiet=True, **options)


def as_read(*rewards):
    table = pd.concat(
        pd.DataFrame({"subject": i, "choice": np.arange(len(x)) % 2, "reward": x})
        for i, x in enumerate(rewards)
    )
    return Problem.of("delta", rl.read(table), {})


def plain(table, **values):
    own = (x for _, x in table.groupby("subject"))
    return [oracles.choice_logliks(x, [1, 2], **values).sum() for x in own]


@pytest.fixture(scope="module")
def points():
    return defaults.around(np.random.default_rng(0), 50, 4)[0]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *(("stray", 1), ("jackpots", 10), ("units", 5), ("gains", 20), ("fictive_losses", 5)),
        *(("chance", 4), ("chance_em", 4), ("runs_few", 20), ("sessions", 60), ("fresh", 60)),
    ],
)
def test_a_study_meets_its_figures(name, count):
    study = STUDIES[f"defaults.{name}"]
    means = study.run(count).mean(axis=0)
    assert all(x.is_met(mean) for x, mean in zip(study.figures, means, strict=True)), means


@pytest.mark.parametrize(
    ("rewards", "scale", "start"),
    [
        ([0, 1] * 50, 1, 0),
        ([-1, 1] * 50, 1, 0),
        ([0, 1] * 50 + [50], 1, 0),
        ([0, 1] * 50 + [-50, 2], 1, 0),
        ([0] * 97 + [1, 1, 50], 1, 0),
        ([0] * 99 + [5], 5, 0),
        ([1] * 98 + [0, 0], 1, 0),
        ([1] * 99 + [50], 1, 0),
        ([100, 50, -150, 0, 50] * 20 + [-1150] * 3, 150, 0),
        ([1, 10] * 50, 10, 0),
        ([40, 60] * 50, 10, 50),
        ([40, 60] * 50 + [0, 5000], 10, 50),
        ([-40] * 98 + [-60] * 2, 10, -50),
    ],
)
def test_the_scale_and_the_start_ignore_rare_rewards(rewards, scale, start):
    problem = as_read(rewards)
    assert 1 / per_reward(problem.trials) == pytest.approx([scale])
    assert problem.space.fixed["initial_value"] == start
    padded = {"reward": [[*rewards, 7.0]], "real": [[True] * len(rewards) + [False]]}
    with jax.enable_x64(True):
        padded = {name: jax.numpy.array(x) for name, x in padded.items()}
        resident = Resident.of(padded | {"trial": padded["real"]}, problem.trials.design, 1)
        assert 1 / per_reward(resident) == pytest.approx([scale])


def test_a_subject_who_never_won_has_the_scale_of_the_others():
    assert as_read([0] * 20, [0, 25] * 10).trials.largest("reward").tolist() == [25, 25]


def test_the_start_is_shown_and_used_unless_another_is_given(points):
    found = fit(points, fix=VALUES)
    start = found.table["initial_value"][0]
    assert 47 < start < 55
    assert found.record["model"]["defaults"] == {"initial_value": start}
    np.testing.assert_allclose(found.table["loglik"], plain(points, **VALUES, initial_value=start))
    copied = pickle.loads(pickle.dumps(rl.model("delta", **VALUES)))
    assert fit(points, copied).table["loglik"].equals(found.table["loglik"])
    for model, fix in (
        (rl.model("delta", initial_value=0.0), {}),
        ("delta(initial_value=0)", {}),
        ("delta", {"initial_value": 0}),
    ):
        at_zero = fit(points, model, fix=VALUES | fix).table
        np.testing.assert_allclose(at_zero["loglik"], plain(points, **VALUES))


def test_a_fit_keeps_its_start_on_other_trials(points, tmp_path):
    lower = points.assign(reward=points["reward"] - 50)
    for fitted, other in ((points, lower), (lower, points)):
        found = fit(fitted, fix=VALUES)
        found.save(tmp_path / "fits.csv")
        start = found.table.get("initial_value", [0])[0]
        assert (start == 0) == (fitted is lower)
        rows = rl.latents("delta", other, parameters=tmp_path / "fits.csv", quiet=True)
        assert rows["value_1"][0] == pytest.approx(start)


def test_frames_in_one_table_start_each_in_its_own_middle(points):
    losses = points.assign(reward=points["reward"] - 100)
    apart = [fit(x, fix=VALUES).table for x in (points, losses)]
    groups = pd.concat([points, losses.assign(subject=losses["subject"] + 4)])
    found = fit(groups, fix=VALUES)
    columns = ["initial_value", "loglik"]
    np.testing.assert_allclose(found.table[columns], pd.concat(apart)[columns])
    rows = rl.latents("delta", groups, parameters=found, quiet=True)
    np.testing.assert_allclose(rows.groupby("subject")["loglik"].sum(), found.table["loglik"])
    sessions = pd.concat([points.assign(session=1), losses.assign(session=2)])
    np.testing.assert_allclose(
        fit(sessions, fix=VALUES).table["loglik"], apart[0]["loglik"] + apart[1]["loglik"]
    )


@pytest.mark.parametrize("model", ["kalman", "actor_critic", "two_step"])
def test_other_learners_do_not_mind_where_the_rewards_lie(model):
    random = np.random.default_rng(0)
    table = tasks.two_step(random, 2, 60) if model == "two_step" else defaults.around(random, 0)[0]
    signs = np.where(table["reward"] > 0, 1, -1)
    fix = dict.fromkeys(Problem.of(model, rl.read(table), {}).space.free, 0.4)
    centred, shifted = (
        rl.latents(model, table.assign(reward=signs + x), fix=fix, quiet=True)["loglik"]
        for x in (0, 30)
    )
    np.testing.assert_allclose(shifted, centred)


def test_fictive_learning_is_the_same_for_0_and_1_as_for_minus_1_and_1():
    table = defaults.with_opposites(np.random.default_rng(0), 0, 1, 2)
    fix = {"learning_rate": 0.3, "fictive_rate": 0.6}
    plain, signed = (
        fit(table.assign(reward=x), "delta+fictive", fix=fix | {"inverse_temperature": y}).table
        for x, y in ((table["reward"], 4), (2 * table["reward"] - 1, 2))
    )
    np.testing.assert_allclose(plain["loglik"], signed["loglik"])
    assert "initial_value" not in fit(table, "delta+fictive", fix={"opposites_sum": 1}).table


class Points(rl.Task):
    def design(self):
        return rl.Design(actions=(1, 2))

    def answer(self, state, step, key):
        return state, {"reward": 40 + 20 * jax.random.bernoulli(key, 0.2 + 0.6 * step.choice)}


def test_a_simulation_starts_where_its_fit_does():
    schedule = pd.DataFrame({"reward_1": [40, 60] * 20, "reward_2": [60, 40] * 20})
    noisy = {"payoffs": (60, 40), "noise": 10}
    for task, settings in ((Points, {}), (schedule, {}), ("bandit", noisy)):
        table = rl.simulate("delta", task, settings=settings, fix=VALUES, quiet=True)
        assert (table["true_initial_value"] == 50).all()
        # The percentiles of noisy rewards depend on the sample.
        assert settings or fit(table, fix=VALUES).table["initial_value"][0] == 50
    table = rl.simulate("delta+fictive", "reversal", quiet=True)
    assert table[["true_opposites_sum", "true_initial_value"]].iloc[0].tolist() == [1, 0.5]


def test_guessing_is_among_the_actions_on_offer():
    random = np.random.default_rng(0)
    table = play(random, reversal(6), learning_rate=0.3, inverse_temperature=[0] * 3 + [5] * 3)
    found = fit(table.assign(available="1+2"), actions=[1, 2, 3, 4]).table
    assert found["flags"].str.contains("chance").tolist() == [True] * 3 + [False] * 3


def test_real_subjects_are_flagged_as_bic_or_a_test_would(real_data):
    found = fit(real_data / "zorowitz2023/data.csv", "dual_rate", fix={"initial_value": 0.5}).table
    gain = 2 * (found["loglik"] + 90 * np.log(3))
    expected = gain <= min(3 * np.log(90), stats.chi2.isf(0.001, 3))
    assert found["flags"].str.contains("no better than chance").equals(expected)
    assert expected.sum() == 34


def test_runs_whose_trials_run_on_are_asked_about(trials):
    table = trials.assign(run=(trials["trial"] - 1) // 20)
    with pytest.raises(rl.DataError, match="--reset-at none if it carries on, or --reset-at run"):
        rl.prepared("delta", table)
    with pytest.raises(rl.DataError, match="--reset-at session if it carries on"):
        rl.prepared("delta", table.assign(session=1))
    for unasked in (
        table.assign(trial=(table["trial"] - 1) % 20),
        table.assign(stimulus=table["run"]),
    ):
        assert rl.prepared("delta", unasked)["trial"].max() == 20


@pytest.mark.parametrize("model", ["q_learning", "successor"])
def test_learners_of_states_start_midway_too(model):
    """With one step in a trial, each is the delta rule."""
    trials = defaults.around(np.random.default_rng(0), 50, subjects=4)[0].assign(stimulus=1, step=1)
    own, plain = (rl.fit(x, trials, quiet=True).table["loglik"] for x in (model, "delta"))
    np.testing.assert_allclose(own, plain, atol=1e-3)
