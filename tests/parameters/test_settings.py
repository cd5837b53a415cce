"""Models with their own settings: holds, ties and copies."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import rlmaps as rl
from tests.oracles import choice_logliks
from tests.test_safety import garbled

COLUMNS = ["loglik", "aic", "bic", "inverse_temperature", "inverse_temperature_se"]


@pytest.fixture(scope="module")
def long():
    fix = {"gain_rate": 0.5, "loss_rate": 0.25, "inverse_temperature": 4}
    table = rl.simulate("dual_rate", "reversal", subjects=3, trials=500, fix=fix, quiet=True)
    return table[["subject", "trial", "choice", "reward"]]


def fitted(model, data, **options):
    return rl.fit(model, data, quiet=True, **options).table


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("dual_rate(loss_rate=gain_rate)", {}),
        ("dual_rate", {"tie": {"loss_rate": "gain_rate"}}),
        ("forgetting(gain_rate=rate, loss_rate=rate, forgetting_rate=0)", {}),
    ],
)
def test_dual_rate_with_its_rates_tied_is_delta(long, model, options):
    small, tied = fitted("delta", long), fitted(model, long, **options)
    pd.testing.assert_frame_equal(tied[COLUMNS], small[COLUMNS], rtol=1e-4)
    for name in ("gain_rate", "loss_rate"):
        np.testing.assert_allclose(
            tied[[name, f"{name}_se"]], small[["learning_rate", "learning_rate_se"]], rtol=1e-4
        )


def test_a_tie_to_a_new_parameter_is_a_change_of_variables(long):
    free = fitted("dual_rate", long)
    tied = fitted("dual_rate(loss_rate=gain_rate*ratio, 0<ratio<3)", long)
    names = [*COLUMNS, "loss_rate", "loss_rate_se"]
    pd.testing.assert_frame_equal(tied[names], free[names], rtol=2e-3)
    np.testing.assert_allclose(tied["ratio"], free["loss_rate"] / free["gain_rate"], rtol=1e-3)


def test_a_tie_by_an_expression_matches_scipy(long):
    rows = long[long["subject"] == 1]

    def loss(x):
        values = {"gain_rate": x[0], "loss_rate": x[0] ** 2, "inverse_temperature": x[1]}
        return -choice_logliks(rows, [1, 2], **values).sum()

    best = optimize.minimize(loss, [0.5, 4], method="Nelder-Mead", options={"xatol": 1e-3})
    found = fitted("dual_rate(loss_rate=gain_rate**2)", rows).iloc[0]
    assert [found["loglik"], found["aic"]] == pytest.approx([-best.fun, 4 + 2 * best.fun], abs=1e-3)


def test_one_comparison_holds_a_model_and_its_reductions(long):
    models = "forgetting", "forgetting(forgetting_rate=0)", "delta", "dual_rate(loss_rate=0.1)"
    table = rl.compare(
        long, *models, tie={"loss_rate": "gain_rate"}, method="mle", quiet=True
    ).table
    assert table["k"].tolist() == [9, 6, 6, 6] and table["model"].tolist() == list(models)
    assert table["loglik"][1] == pytest.approx(table["loglik"][2])
    assert table["loglik"][3] < table["loglik"][2] - 1


def test_a_fit_brings_its_ties_along(long, command):
    long.to_csv("t.csv", index=False)
    command("fit", "dual_rate", "t.csv", "--tie", "loss_rate=gain_rate/2", "--out", "f.csv")
    again = rl.latents("dual_rate", long, parameters="f.csv", quiet=True)
    assert again["loglik"].sum() == pytest.approx(pd.read_csv("f.csv")["loglik"].sum())


def test_a_tied_model_serves_the_pure_functions(float64):
    steps = rl.Steps.of(actions=2, choice=[0, 0, 1], reward=[1.0, 0.0, 1.0])
    tied = rl.model("dual_rate(loss_rate=gain_rate, inverse_temperature=2)", gain_rate=0.5)
    expected = np.log(0.5) + special.log_expit(1) + special.log_expit(-0.5)
    assert rl.log_likelihood(tied, steps) == pytest.approx(expected)


def test_the_entries_of_a_vector_can_be_tied():
    trials = rl.simulate("delta", "bandit", subjects=1, settings={"arms": 3}, quiet=True)
    row = fitted("delta+bias(bias_3=bias_2)", trials).iloc[0]
    assert row["aic"] + 2 * row["loglik"] == pytest.approx(6) and row["bias_3"] == row["bias_2"]
    assert choice_logliks(trials, [1, 2, 3], **row).sum() == pytest.approx(row["loglik"])


def test_copies_of_learners_and_parts_add_their_logits(trials):
    fix = {"learning_rate": 0.7, "inverse_temperature": 2, "stickiness": 0.3}
    fix |= {"learning_rate_2": 0.1, "inverse_temperature_2": 3}
    fix |= {"trace_rate": 0.5, "trace_weight": 1, "trace_rate_2": 0.05, "trace_weight_2": -2}
    rows = trials[trials["subject"] == 1]
    values, traces, expected = np.zeros((2, 2)), np.zeros((3, 2)), []
    for choice, reward in zip(rows["choice"] - 1, rows["reward"], strict=True):
        expected.append(special.log_softmax([2, 3] @ values + [1, -2, 0.3] @ traces)[choice])
        values[:, choice] += [0.7, 0.1] * (reward - values[:, choice])
        traces += [[0.5], [0.05], [1]] * (np.eye(2)[choice] - traces)
    found = rl.latents("delta+delta+trace+trace+stickiness", rows, fix=fix, quiet=True)
    np.testing.assert_allclose(found["loglik"], expected)


@pytest.mark.parametrize("method", ["mle", "em"])
def test_the_first_of_two_copies_is_the_faster(method):
    fix = {"learning_rate": 0.05, "learning_rate_2": 0.8}
    fix |= {"inverse_temperature": 4, "inverse_temperature_2": 2}
    trials = rl.simulate("delta+delta", "reversal", subjects=8, trials=1000, fix=fix, quiet=True)
    table = fitted("delta+delta", trials, method=method)
    assert (table["learning_rate"] > table["learning_rate_2"]).all()
    assert table["inverse_temperature"].median() == pytest.approx(2, abs=0.5)


def test_copies_in_a_users_model_take_the_names_of_their_fields():
    class Twice(rl.Model):
        fast: rl.Model = rl.model("delta")
        slow: rl.Model = rl.model("delta")
        init = predict = update = None

    model = Twice().replace(slow_learning_rate=0.1)
    assert (model.fast.rate.learning_rate, model.slow.rate.learning_rate) == (None, 0.1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dual_rate(loss_rate=gain_rat)", "Did you mean 'gain_rate'"),
        ("dual_rate(loss_rate=2*gain_rat)", "Did you mean 'gain_rate'"),
        ("dual_rate(loss_rate=gain_rate, gain_rate=loss_rate)", "circle"),
        ("delta(learning_rate=0.1, learning_rate ~ x)", "two settings"),
        ("delta(rate=0.1)", "Unknown parameter 'rate'"),
        ("delta(learning_rate=0.1)+lapse", "come last"),
        ("delta(learning_rate)", "Cannot read"),
        ("delta(learning_rate=open('made', 'w'))", "Cannot read"),
        ("delta(learning_rate ~ open('made', 'w'))", "Cannot read"),
        ("delta(learning_rate=10**10**10)", "finite"),
        ("delta+two_step", "other columns"),
    ],
)
def test_a_wrong_setting_is_refused_and_runs_nothing(trials, tmp_path, monkeypatch, text, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rl.RlmapsError, match=words):
        rl.prepared(text, trials)
    assert not list(tmp_path.iterdir())


def test_garbled_settings_give_a_model_or_a_clear_error(trials):
    names = ["gain_rate", "loss_rate", "bias", "bias_2", "initial_value", "ratio", "g", "trial"]
    signs = [*"()+-*/:|~`'\".,=<[ \0é", "1", "0.5", "1e999", "**", "exp(", "C(", ".py:", "lambda"]
    whole = ["loss_rate=", "bias=", "gain_rate ~ ", "0<ratio<1,", "bias ~ g,", "gain_rate"]
    data, results = rl.read(trials.assign(g=trials["trial"] % 2)), 0
    for text in garbled([*names, *signs, *whole * 6], 1500):
        with contextlib.suppress(rl.RlmapsError):
            results += rl.steps(f"dual_rate+bias({text})", data) is not None
    assert results > 10
