"""Real mice and people, against their published or exhaustively searched fits."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl

BALLARD = {
    "task": "sim",
    "where": "condition != 'feedback'",
    "columns": {"stimulus": "condition", "reward": "rew"},
    "recode": {"b_plus": "A+B", "b_minus": "B", "c_minus": "A+C", "c_plus": "C"},
}
UNFIT = ["sub-03", "sub-04", "sub-05", "sub-14"]


@pytest.mark.parametrize("model", ["dual_rate", "forgetting"])
def test_trepkas_mice_reach_the_authors_likelihood(real_data, model):
    data = rl.read(real_data / "trepka2021/trials.csv", columns={"subject": "mouse"}, by="session")
    published = pd.read_csv(real_data / "trepka2021/published_fits.csv").query("model == @model")
    options = {"fix": {"initial_value": 0.5}, "quiet": True}

    both = rl.fit(model, data, **options).table.merge(published, on=["mouse", "session"])
    assert len(both) == 469
    assert (both["loglik_x"] >= both["loglik_y"] - 0.001).sum() >= 466

    at_theirs = rl.latents(model, data, parameters=published, **options)
    sums = at_theirs.groupby(["mouse", "session"], sort=False)["loglik"].sum()
    # The published parameters and log-likelihoods have ten significant digits.
    np.testing.assert_allclose(sums, both["loglik_y"], atol=1e-5)


@pytest.mark.parametrize(
    "model", ["no_learning", "base_rate", "feature", "conjunctive", "value_spread"]
)
def test_ballards_people_match_an_exhaustive_search(real_data, model):
    data = rl.read(real_data / "ballard2019", **BALLARD)
    table = rl.fit(model, data, quiet=True).table.set_index("subject")
    reference = pd.read_csv(real_data / "ballard2019/reference_fits.csv").query("model == @model")
    reference = reference.set_index("subject").drop(UNFIT[:3]).drop(UNFIT[3], errors="ignore")

    assert table.index[table["loglik"].isna()].tolist() == UNFIT
    assert table["flags"][UNFIT[:3]].str.contains("clock times").all()
    assert "no responses" in table["flags"]["sub-14"]
    fitted = table.drop(UNFIT)
    assert len(fitted) == 28 and fitted["converged"].all()
    assert (fitted["loglik"] - reference["loglik"]).between(-0.01, 0.05).all()
    assert fitted["n"].tolist() == reference["n"].tolist()
    for subject in reference.index[reference["alpha"] == 0.001]:
        assert "slope not identified" in fitted["flags"][subject]

    rows = data.frame.query("condition != 'feedback'").rename(columns={"rew": "reward"})
    rows = rows.assign(
        stimulus=rows["condition"].map(BALLARD["recode"]),
        trial=rows["onset"].astype(float).groupby([rows["subject"], rows["run"]]).rank(),
    )
    as_table = rl.fit(
        model, rows[["subject", "run", "trial", "stimulus", "reward", "rt"]], quiet=True
    )
    pd.testing.assert_frame_equal(as_table.table.set_index("subject"), table)


def test_the_allen_institutes_nwb_files(real_data):
    table = rl.fit(
        "delta",
        real_data / "aind_nwb",
        derive={"reward": "rewarded_historyL or rewarded_historyR"},
        missing={"choice": 2},
        fix={"learning_rate": 0.3, "inverse_temperature": 3},
        quiet=True,
    ).table
    assert table[["subject", "n"]].to_numpy().tolist() == [[689514, 432 - 49], [727456, 225 - 7]]
    np.testing.assert_allclose(table["loglik"], [-297.9034, -150.4501], atol=1e-4)


def test_the_brody_laboratorys_matlab_file(real_data):
    path = real_data / "rat_two_step/ofc_physdata.mat"
    trials = rl.prepared("delta", path, columns={"choice": "sides1"})
    assert (trials["subject"].nunique(), len(trials)) == (6, 36_413)
    assert (trials["trial"] == 1).sum() == 52 and set(trials["choice"]) == {"l", "r"}
