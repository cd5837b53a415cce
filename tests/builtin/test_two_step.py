"""Two-step tasks in the layouts that labs save, and the regression on stays."""

import types

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import rlmaps as rl
from tests.plain_loops import LOOPS

HYBRID = {"model_based_weight": 0.6, "eligibility": 0.7, "perseveration": 0.4}
HYBRID |= {"key_perseveration": 0.8}
DAW = HYBRID | {"first_rate": 0.3, "second_rate": 0.5}
DAW |= {"first_inverse_temperature": 4.0, "second_inverse_temperature": 3.0}
KOOL = HYBRID | {"learning_rate": 0.4, "inverse_temperature": 0.8}


@pytest.fixture
def coded():
    """One subject's trials, with everything counted from 0."""
    random = np.random.default_rng(0)
    names = ["start", "first", "second", "swapped", "reward"]
    table = pd.DataFrame(random.integers(2, size=(120, 5)), columns=names)
    return table.assign(subject=1, reached=table["first"] ^ 1 * (random.random(120) < 0.25))


def chances(model, table, values, **options):
    return np.exp(rl.latents(model, table, fix=values, quiet=True, **options)["loglik"])


def looped(model, values, rows):
    return list(LOOPS[model](types.SimpleNamespace(**values), list(rows.itertuples())))


def per_step(t):
    steps = [
        t.assign(step=1, state="1", a=t["first"], reward=0),
        t.assign(step=2, state=(t["reached"] + 2).astype(str), a=t["second"]),
    ]
    both = pd.concat(steps).sort_index(kind="stable")
    return both.assign(trial=both.index + 1, choice=both["a"] + 1).reset_index(drop=True)


def per_trial(t):
    return t[["subject", "reward"]].assign(
        choice1=t["first"].map({0: "axe", 1: "bow"}),
        state2=t["reached"].map({0: "red", 1: "blue"}),
        choice2=2 * t["reached"] + t["second"] + 1,
        key1=(t["first"] ^ t["swapped"]).map({0: "f", 1: "j"}),
    )


def test_the_usual_columns_and_keys_give_the_plain_loop(coded):
    expected = looped("two_step", DAW, per_step(coded))
    np.testing.assert_allclose(chances("two_step", per_trial(coded), DAW), expected)


def test_two_start_states_may_each_have_their_own_labels_and_mapping(coded):
    points = 9 * coded["reward"] - 4
    rows = coded.assign(a=coded["first"], reward=points, start_state=coded["start"])
    expected = looped("two_step_kool", KOOL, rows)
    rockets = 1 + 2 * coded["start"] + (coded["first"] ^ coded["start"])
    table = pd.DataFrame({"subject": 1, "state1": coded["start"] + 1, "choice1": rockets})
    table = table.assign(
        state2=coded["first"] + 1, reward=points, key1=coded["first"] ^ coded["swapped"]
    )
    np.testing.assert_allclose(chances("two_step_kool", table, KOOL), expected)


def stays(t, usual):
    rows = pd.DataFrame({"f": 2 * t["reward"].shift() - 1, "t": 2.0 * usual - 1})
    return rows.assign(stay=1 * (t["first"] == t["first"].shift()))[1:]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["per_trial", "per_step", "hbayesdm", "two_starts"])
def test_the_stay_regression_is_a_logistic_regression_and_its_check_plots_stays(coded, layout):
    rows = stays(coded, (coded["first"] == coded["reached"]).shift(fill_value=False))
    table = per_step(coded) if layout == "per_step" else per_trial(coded)
    if layout == "hbayesdm":
        table = table.drop(columns="state2").rename(columns={"choice2": "level2_choice"})
    if layout == "two_starts":
        rows = stays(coded, coded["start"] == coded["start"].shift())
        table = table.assign(
            state1=coded["start"], state2=coded["first"], choice1=coded["first"] ^ coded["start"]
        )
    theirs = smf.logit("stay ~ f * t", rows).fit(disp=False)
    fit = rl.fit("stay_regression", table, quiet=True)
    names = ["stay", "reward_effect", "transition_effect", "interaction"]
    # The search stops at about this distance from the optimum.
    np.testing.assert_allclose(fit.table[names].iloc[0], theirs.params, atol=1e-3)
    checked = rl.check("stay_regression", table, parameters=fit, quiet=True).table
    np.testing.assert_allclose(
        checked.query("statistic == 'stay'")["data"], rows.groupby(["f", "t"])["stay"].mean()[::-1]
    )


def test_violations_are_misses_and_a_missing_column_is_named(coded):
    sides = coded[["first", "reached"]].map({0: "l", 1: "r"}.get)
    table = coded[["subject", "reward"]].assign(
        sides1=sides["first"], sides2=sides["reached"].mask(coded.index == 5, "v"), viols=0
    )
    table.loc[9, "viols"] = 1
    read = rl.prepared("rodent_two_step", table)
    assert np.flatnonzero(read["choice"].isna()).tolist() == [5, 9]
    with pytest.raises(rl.DataError, match="--column second_state=NAME"):
        rl.prepared("rodent_two_step", table.drop(columns="sides2"))
    with pytest.raises(rl.DataError, match="use rodent_two_step"):
        rl.prepared("two_step", per_trial(coded).drop(columns="choice2"))


@pytest.mark.slow
def test_a_crossed_rodent_task_has_its_chances_and_needs_no_column_to_say_so():
    trials = rl.simulate("rodent_two_step", "rodent_two_step", settings={"crossed": True})
    port = trials["second_state"].astype(int)
    # 12,000 trials, of which at least 3,000 at each kind of port: errors of at most 0.008.
    assert (port != trials["choice"]).mean() == pytest.approx(0.8, abs=0.02)
    paid = trials.groupby(port != trials["best"])["reward"].mean()
    np.testing.assert_allclose(paid, [0.2, 0.8], atol=0.025)
    stated, found = (
        rl.latents("rodent_two_step", x, parameters=trials, quiet=True)["loglik"]
        for x in (trials, trials.drop(columns="crossed"))
    )
    np.testing.assert_allclose(found, stated)


@pytest.mark.slow
def test_the_six_rats_all_plan_whatever_their_mapping(real_data):
    path = real_data / "rat_two_step/ofc_physdata.mat"
    fits = rl.fit("rodent_two_step", path, quiet=True).table
    assert len(fits) == 6 and (fits["model_based_weight_low"] > 0).all()
    read = rl.prepared("rodent_two_step", path, keep=["p_congruent"])
    assert (read["crossed"] == (read["p_congruent"] < 0.5)).all()
