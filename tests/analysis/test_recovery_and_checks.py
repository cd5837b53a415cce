"""Recovery and predictive checks, in tasks and on subjects' own trials."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl


@pytest.fixture(scope="module")
def sticky():
    """Subjects who repeat themselves, with the chances of reward in the table."""
    fixed = {"stickiness": 1.5, "learning_rate": 0.4, "inverse_temperature": 3.0}
    trials = rl.simulate("delta+stickiness", "reversal", subjects=20, fix=fixed, quiet=True)
    chance = np.where(trials["best"] == 1, 0.8, 0.2)
    return trials.assign(probability_1=chance, probability_2=1 - chance)


def test_recovery_reports_what_its_estimates_show(tmp_path):
    result = rl.recover("delta", "reversal", datasets=400, trials=300, quiet=True)
    each, row = result.tables["estimates"], result.table.set_index("parameter").loc["learning_rate"]
    error = each["learning_rate"] - each["true_learning_rate"]
    assert row["correlation"] == pytest.approx(
        np.corrcoef(each["learning_rate"], each["true_learning_rate"])[0, 1]
    )
    assert row["bias"] == pytest.approx(error.mean())
    ends = each["learning_rate_low"], each["learning_rate_high"]
    assert row["coverage"] == pytest.approx(each["true_learning_rate"].between(*ends).mean())
    assert row["correlation"] > 0.85 and 0.9 < row["coverage"] < 0.98
    other = each["inverse_temperature"] - each["true_inverse_temperature"]
    assert result.tables["tradeoffs"]["correlation"][0] == pytest.approx(
        error.corr(other, "spearman")
    )
    result.save(tmp_path / "out", figures="pdf")
    assert (tmp_path / "out/recovery.pdf").read_bytes().startswith(b"%PDF")
    assert len(pd.read_csv(tmp_path / "out/estimates.csv")) == 400


@pytest.mark.parametrize("method", ["mle", "em"])
def test_recovery_draws_sessions_that_vary(method):
    options = {"sessions": 2, "reliability": 0.5, "method": method, "quiet": True}
    result = rl.recover("delta", "reversal", datasets=400, trials=300, **options)
    true, fitted = (
        np.corrcoef(result.tables["estimates"][name].to_numpy().reshape(-1, 2).T)[0, 1]
        for name in ("true_learning_rate", "learning_rate")
    )
    assert true == pytest.approx(0.5, abs=0.15)
    assert result.table["retest"][0] == pytest.approx(fitted)
    assert fitted < true if method == "mle" else fitted > true - 0.03


def test_the_confusion_matrix_and_its_inverse():
    # A steep softmax would hide stickiness: its subjects repeat themselves anyway.
    bounds = {"stickiness": (1.0, 2.0), "inverse_temperature": (1.0, 3.0)}
    tables = rl.recover(
        ["delta", "delta+stickiness"], "reversal", datasets=200, bounds=bounds, quiet=True
    ).tables
    confusion, inverse = (
        tables[name].iloc[:, 1:].to_numpy() for name in ("confusion", "inverse_confusion")
    )
    np.testing.assert_allclose(confusion.sum(axis=1), 1)
    np.testing.assert_allclose(inverse, (confusion / confusion.sum(axis=0)).T)
    assert confusion.diagonal().min() > 0.85


def test_recovery_on_own_trials_uses_the_fits_and_keeps_the_misses(sticky):
    data = sticky.assign(choice=sticky["choice"].where(sticky["trial"] % 2 == 0))
    fits = rl.fit("delta", data, quiet=True).table
    each = rl.recover("delta", data, parameters=fits, datasets=40, quiet=True).tables["estimates"]
    np.testing.assert_allclose(each["true_learning_rate"], fits["learning_rate"].repeat(2))
    assert each["loglik"].min() > 100 * np.log(0.5) - 1e-6


def test_recovery_without_the_other_outcomes_asks_for_a_task(sticky):
    data = sticky.drop(columns=["probability_1", "probability_2"])
    with pytest.raises(rl.DataError, match="--simulate-in"):
        rl.recover("delta", data, quiet=True)
    assert (
        "reversal"
        in rl.recover("delta", data, simulate_in="reversal", datasets=20, quiet=True).text
    )


def test_the_datas_statistics_match_pandas(sticky):
    table = rl.check("delta", sticky, simulations=2, quiet=True).table.set_index(
        ["statistic", "level"]
    )["data"]
    last = sticky.groupby("subject").shift()
    rows = sticky.assign(stay=sticky["choice"] == last["choice"], won=last["reward"]).dropna()
    stay = rows.pivot_table("stay", "subject", "won").mean()
    assert [table["stay", "win"], table["stay", "loss"]] == pytest.approx([stay[1], stay[0]])
    assert table["history", 1] == pytest.approx(stay[1] - stay[0])
    correct = sticky["choice"] == sticky["best"]
    assert table["learning", 5.5] == pytest.approx(correct[sticky["trial"] <= 10].mean())
    assert table["reversals", 2] == pytest.approx(
        correct[sticky["trial"].isin([43, 83, 123, 163])].mean()
    )
    assert table["reversals", -1] == pytest.approx(
        1 - correct[sticky["trial"].isin([40, 80, 120, 160])].mean()
    )
    streak = sticky.groupby((sticky["choice"] != last["choice"]).cumsum()).cumcount() + 1
    assert table["streak", 2] == pytest.approx(
        rows[streak.shift()[rows.index] == 2].groupby("subject")["stay"].mean().mean()
    )


@pytest.mark.parametrize("simulate_in", [None, "reversal", "estimated"])
def test_a_check_tells_the_right_model_from_the_wrong_one(sticky, simulate_in):
    data = sticky.drop(columns=["probability_1", "probability_2"]) if simulate_in else sticky
    result = rl.check(
        ["delta", "delta+stickiness"], data, simulate_in=simulate_in, simulations=20, quiet=True
    )
    stay = result.table.query("statistic == 'stay' and level == 'loss'").set_index("model")
    assert stay["outside"]["delta"]
    assert abs(stay["data"] - stay["simulated"])["delta+stickiness"] < 0.03
    assert "delta misses" in result.text


def test_a_users_statistic_sees_simulated_choices_and_the_tables_other_columns(
    sticky, command, tmp_path
):
    sticky.assign(half=np.where(sticky["trial"] > 100, "late", "$early$")).to_csv(
        "t.csv", index=False
    )
    (tmp_path / "mine.py").write_text(
        "def left(trials):\n    return (trials['choice'] == 1).groupby(trials['half']).mean()\n"
    )
    assert (
        command("check", "delta", "t.csv", "--statistic", "mine.py:left", "--out", "c.csv")[0] == 0
    )
    row = pd.read_csv("c.csv").query("statistic == 'left' and level == 'late'").iloc[0]
    assert row["data"] == pytest.approx((sticky["choice"][sticky["trial"] > 100] == 1).mean())
    assert row["low"] < row["simulated"] < row["high"]
    assert ">$early$<" in (tmp_path / "c.svg").read_text()


def test_reaction_times_are_checked_by_stimulus_without_a_task():
    trials = rl.simulate("conjunctive", "conjunctive", subjects=30, quiet=True)
    table = rl.check(["conjunctive", "no_learning"], trials, simulations=20, quiet=True).table
    outside = table.query("statistic == 'by_stimulus'").groupby("model")["outside"].sum()
    assert outside["conjunctive"] <= 1 and outside["no_learning"] == 4


def test_a_folder_of_results_never_replaces_an_input(sticky, command):
    sticky.to_csv("estimates.csv", index=False)
    status, _, message = command(
        "recover", "delta", "estimates.csv", "--datasets", 10, "--out", "."
    )
    assert status == 1 and "is an input" in message
    assert len(pd.read_csv("estimates.csv")) == len(sticky)
