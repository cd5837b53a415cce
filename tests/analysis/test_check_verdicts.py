"""The verdict of `check`, from predictions given the real history."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import rlmaps as rl
from benchmarks.soundness import STUDIES, checks, tasks
from benchmarks.soundness.learners import play, reversal, stable
from rlmaps.analysis import free_play, predictive

TRUTH = {"learning_rate": 0.3, "inverse_temperature": 4.0}


@pytest.fixture(scope="module")
def learners():
    return play(np.random.default_rng(0), reversal(12), **TRUTH)


def test_predictions_and_their_ranges_match_a_plain_loop(learners):
    chances, stays = [], []
    for _, own in learners.groupby("subject"):
        values, last, won = np.zeros(2), None, None
        for choice, reward in zip(own["choice"] - 1, own["reward"], strict=True):
            if won == 0:
                chances.append(special.softmax(4 * values)[last])
                stays.append(choice == last)
            values[choice] += 0.3 * (reward - values[choice])
            last, won = choice, reward
    table = rl.check("delta", learners, fix=TRUTH, quiet=True).table
    row, p = table.query("statistic == 'stay' and level == 'loss'").iloc[0], np.array(chances)
    assert [row["data"], row["simulated"]] == pytest.approx([np.mean(stays), p.mean()])
    half = 1.96 * np.sqrt(p @ (1 - p) + 1) / len(p)
    assert [row["low"], row["high"]] == pytest.approx([p.mean() - half, p.mean() + half])


@pytest.mark.parametrize("name, count", [("true", 60), ("short", 6), ("many", 12), ("go_nogo", 15)])
def test_the_true_model_seldom_misses(name, count):
    assert STUDIES[f"checks.{name}"].run(count).sum() <= stats.binom.ppf(0.995, count, 0.05)


def test_a_wrong_model_is_caught_with_eight_subjects():
    assert STUDIES["checks.wrong_few"].run(10).mean() >= 0.9


@pytest.mark.parametrize("name", ["latents", "cues"])
def test_only_what_is_independent_of_the_choices_is_replayed(name):
    study = STUDIES[f"checks.{name}"]
    means = study.run(2).mean(axis=0)
    assert all(x.is_met(mean) for x, mean in zip(study.figures, means, strict=True))


def test_recovery_names_the_cue_that_it_will_not_replay():
    trials = checks.two_step_tables(np.random.default_rng(0), 4)[0]
    with pytest.raises(rl.DataError, match=r"reached depends on the choices.*--simulate-in"):
        rl.recover(checks.Planner, trials, simulate_in="estimated", quiet=True)


@pytest.mark.parametrize("simulate_in", [None, "estimated", "bandit"])
def test_the_sentences_follow_the_tables_and_the_task_leaves_p_alone(simulate_in):
    trials = play(np.random.default_rng(0), reversal(12), **TRUTH, stickiness=0.7)
    models = ["delta", "delta+stickiness"]
    result = rl.check(models, trials, simulate_in=simulate_in, simulations=5, quiet=True)
    overall = result.tables["overall"]
    pd.testing.assert_frame_equal(overall, rl.check(models, trials, quiet=True).tables["overall"])
    assert list(overall["p"] < 0.05) == [True, False]
    for line, row in zip(result.text.splitlines()[1:], overall.itertuples(), strict=True):
        outside = result.table.query("model == @row.model")["outside"]
        assert line.startswith(f"{row.model} misses ") == (row.p < 0.05)
        assert f"{outside.sum()} of {len(outside)} rows" in line


def test_a_trial_before_a_reversal_that_good_choices_caused_is_no_miss():
    trials = play(np.random.default_rng(0), stable(30), **TRUTH)
    streaks = trials.groupby("subject")["choice"].transform(lambda x: (x == 2).shift().cumsum())
    result = rl.check("delta", trials.assign(best=1 + streaks.fillna(0) % 2), quiet=True)
    assert result.table.query("statistic == 'reversals'")["level"].min() == 0
    assert result.tables["overall"]["p"][0] > 0.01


def test_subjects_in_several_chunks_give_the_same_table(learners, monkeypatch):
    whole = rl.check("delta", learners, quiet=True).table
    monkeypatch.setattr(predictive, "_SCORES_AT_ONCE", 15_000)
    pd.testing.assert_frame_equal(rl.check("delta", learners, quiet=True).table, whole, atol=1e-6)


def test_own_statistics_need_no_task_unless_more_than_a_reward_follows(learners):
    def first(trials):
        return (trials["choice"] == 1).mean()

    result = rl.check("delta", learners, statistics=first, simulations=3, quiet=True)
    assert "estimated outcomes" in result.text and "first" in set(result.table["statistic"])
    with pytest.raises(rl.DataError, match="--simulate-in"):
        rl.check("two_step", tasks.two_step(np.random.default_rng(0), 2), statistics=first)


def test_memory_does_not_grow_with_the_simulations(learners, monkeypatch):
    monkeypatch.setattr(free_play, "_STEPS_AT_ONCE", 2 * len(learners))
    held = []

    def memory(trials):
        held.append(tracemalloc.get_traced_memory()[0])
        return 0.0

    def most(simulations):
        held.clear()
        tracemalloc.start()
        rl.check("delta", learners, statistics=memory, simulations=simulations, quiet=True)
        tracemalloc.stop()
        return max(held)

    most(4)
    assert most(40) < 1.5 * most(4)


def test_a_formulas_column_is_replayed():
    random = np.random.default_rng(0)
    laser = random.random((12, 200)) < 0.3
    steepness = np.where(laser, 1, 6)
    trials = play(
        random, reversal(12), learning_rate=0.3, inverse_temperature=steepness, extras=True
    )
    trials["laser"] = np.where(laser, "on", "off").ravel()
    result = rl.check("delta(inverse_temperature ~ laser)", trials, simulations=3, quiet=True)
    assert "predictions" in result.tables and result.tables["overall"]["p"][0] > 0.01
