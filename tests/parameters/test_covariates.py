"""Tables of subjects, scores, and what `--by` may split."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

import rlmaps as rl
from benchmarks.soundness.learners import play, population, reversal

PEOPLE = pd.DataFrame({"participant": [4, 3, 2, 1], "age": [40, 30, 20, 10], "run": list("abcd")})


def ages(trials, covariates, **options):
    rows = rl.prepared("delta", trials, covariates=covariates, keep=["age"], **options)
    return rows.groupby("subject")["age"].agg(set).tolist()


def test_covariates_are_joined_by_label(trials, tmp_path):
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    padded = trials.assign(subject="00" + trials["subject"].astype(str))
    assert ages(padded, tmp_path / "people.csv") == [{"10"}, {"20"}, {"30"}, {"40"}]
    days = pd.concat([PEOPLE.assign(session=1), PEOPLE.assign(session=2, age=0)])
    assert ages(trials.assign(session=1 + (trials["trial"] > 30)), days)[0] == {0, 10}


@pytest.mark.parametrize(
    ("covariates", "words"),
    [
        (PEOPLE.replace({3: 33}), "no row for 3. There are no trials for the covariates of 33"),
        (pd.concat([PEOPLE, PEOPLE[:1]]), "second row for 4"),
        (PEOPLE.assign(reward=1), "another 'reward'"),
        (PEOPLE.drop(columns="participant"), "column of subjects"),
    ],
)
def test_covariates_that_do_not_match_are_named(trials, covariates, words):
    with pytest.raises(rl.DataError, match=words):
        ages(trials, covariates)


def test_subjects_without_covariates_can_be_left_out(trials):
    assert ages(trials, PEOPLE[1:], where="has_covariates") == [{10}, {20}, {30}]


def test_a_score_is_tested_with_others_held():
    random = np.random.default_rng(0)
    people = pd.DataFrame({"subject": range(1, 61), "age": random.normal(size=60)})
    people = people.assign(score=people["age"] + random.normal(0, 0.7, 60), sex=list("fm") * 30)
    learners = population(random, 60)
    learners["inverse_temperature"] *= np.exp(0.4 * people["age"].to_numpy())
    fit = rl.fit("delta", play(random, reversal(60), **learners), quiet=True)
    options = {"covariates": people, "only": "inverse_temperature", "quiet": True}
    alone, held = (rl.groups(fit, "score", adjust=x, **options).table for x in (None, "age"))
    assert alone["low"][0] > 0 and held["low"][0] < 0 < held["high"][0]
    found = rl.groups(fit, "score", adjust=["age", "sex"], test="t", **options).table.iloc[0]
    model = ols("inverse_temperature ~ score + age + sex", fit.table.merge(people))
    expected = model.fit(cov_type="HC3", use_t=True)
    assert [found["slope"], found["p"]] == pytest.approx(
        [expected.params["score"], expected.pvalues["score"]]
    )


def with_light(trials):
    return trials.assign(light=np.random.default_rng(0).choice(["on", "off"], len(trials)))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x.drop(columns="trial"),
        lambda x: x.sort_values("light"),
        lambda x: x.assign(trial=x.groupby(["subject", "light"]).cumcount()),
        lambda x: x.assign(light=x["trial"].between(20, 40)),
    ],
)
def test_by_never_splits_one_history_unasked(trials, change):
    table = change(with_light(trials))
    with pytest.raises(rl.DataError, match=r"--formula.*~ light.*--separate-learners"):
        rl.prepared("delta", table, by="light")
    assert len(rl.steps("delta", table, by="light", separate_learners=True)[1]) == 8


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.assign(stimulus=x["light"]),
        lambda x: x.assign(session=x["trial"] // 10, light=x["trial"] // 10 % 2),
        lambda x: x.assign(light=x["trial"] > 30, trial=(x["trial"] - 1) % 30).sample(
            frac=1, random_state=0
        ),
        lambda x: x.assign(light=x["trial"] > 30, trial=(x["trial"] - 1) % 30).sort_values(
            ["trial", "light"]
        ),
    ],
)
def test_by_separates_what_is_learned_separately(trials, change):
    assert len(rl.steps("delta", change(with_light(trials)), by="light")[1]) == 8
