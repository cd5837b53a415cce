"""The `hbayesdm:` models, on made-up files in hBayesDM's layouts."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from docs.hbayesdm_table import PAGE, with_table
from rlmaps.builtin.models import HBAYESDM
from rlmaps.core.parameters import declarations
from tests.builtin.hbayesdm_loops import CARDS, LOOPS

TWO, THREE, FOUR, BINARY = (1, 2), (1, 2, 3), (1, 2, 3, 4), (0, 1)
BOTH = {"gain": (0, 1, 2), "loss": (0, -1, 1)}
# The values that each column takes.
FILES = {
    "bandit2arm": {"choice": TWO, "outcome": (4, 5, 6)},
    "bandit4arm": {"choice": THREE, **BOTH},
    "bandit4arm2": {"choice": FOUR, "outcome": range(20, 80)},
    "banditNarm": {"choice": THREE, **BOTH},
    "prl": {"choice": TWO, "outcome": (-25, 0, 10, 25)},
    "gng": {"cue": FOUR, "keyPressed": BINARY, "outcome": (-1, 0, 1)},
    "igt": {"choice": FOUR, "gain": (50, 100), "loss": (0, -50, 250)},
    "pst": {"type": (12, 34, 56, 21, 13), "choice": BINARY, "reward": BINARY},
    "pstRT": {"iter": range(1, 60), "cond": THREE, "choice": TWO, "feedback": BINARY}
    | {"RT": (0.4, 0.7, 1.1, 2.5), "prob": (0.8,)},
    "ts": {"level1_choice": TWO, "level2_choice": FOUR, "reward": BINARY},
    "alt": {"choice": TWO, "outcome": BINARY, "bluePunish": range(99), "orangePunish": range(99)},
    "hgf": {"u": BINARY, "y": BINARY},
    "ug": {"offer": range(1, 16), "accept": BINARY},
    "bart": {"pumps": range(1, 9), "explosion": BINARY, "reward": (1,)},
    "wcs": {"choice": FOUR, "outcome": BINARY},
    "dd": {"delay_later": (6, 85), "amount_later": (11, 40), "delay_sooner": (0, 2)}
    | {"amount_sooner": (10,), "choice": BINARY},
    "ra": {"gain": (2, 9), "loss": (0, -4, 6.5), "cert": (0, 3), "gamble": BINARY, "outcome": TWO},
    "dbdm": {f"opt{i}hprob": (0.1, 0.5, 1) for i in TWO}
    | {f"opt{i}hval": (-4, 0, 12) for i in TWO}
    | {f"opt{i}lval": (-5, -9) for i in TWO}
    | {"choice": TWO},
}


def file_for(name):
    """Two subjects, with columns that hBayesDM ignores though rlmaps has roles for them."""
    random, task = np.random.default_rng(0), name.split("_")[0]
    count = len(CARDS) if task == "wcs" else 40
    table = pd.DataFrame({x: random.choice(each, 2 * count) for x, each in FILES[task].items()})
    if task == "wcs":
        table["choice"] = [int(random.choice(list(str(card)))) for card in CARDS * 2]
        table["outcome"] |= np.array([len(set(str(card))) == 1 for card in CARDS * 2])
    if task == "ts":
        # Mostly rare transitions, which hBayesDM does not take for another mapping.
        table["level1_choice"] = np.where(table["level2_choice"] > 2, 1, 2)
        table.loc[::5, "level1_choice"] = 1
    place = np.tile(range(count), 2)
    return table.assign(
        trialNum=place + 1,
        subjID=np.repeat([7, 3], count),
        trial=place % 20 + 1,
        block=place // 20,
        session=place // 9,
    )


def values_for(name):
    random = np.random.default_rng(1)
    declared = declarations(rl.model(f"hbayesdm:{name}")).items()
    return {key: random.uniform(*x.typical) for key, x in declared if x.fixed is None}


def logliks(name, data, values):
    found = rl.latents(f"hbayesdm:{name}", data, fix=values, quiet=True)
    return found["loglik"].dropna().to_numpy()


def by_loop(name, table, values):
    subjects = (list(own.itertuples()) for _, own in table.groupby("subjID", sort=False))
    return np.log([x for rows in subjects for x in LOOPS[name](values, rows)])


def cases():
    """One whose definition an earlier model has as well is left to the slow tests."""
    seen = set()
    for name, port in HBAYESDM.items():
        marks = [pytest.mark.slow] * (port.definition in seen)
        yield pytest.param(name.removeprefix("hbayesdm:"), marks=marks)
        seen.add(port.definition)


@pytest.mark.parametrize("name", list(cases()))
def test_a_model_reads_its_file_and_matches_its_plain_loop(name, tmp_path):
    table, values = file_for(name), values_for(name)
    table.to_csv(tmp_path / "data.txt", sep="\t", index=False)
    # The diffusion's series are cut off, at about this error.
    np.testing.assert_allclose(
        logliks(name, tmp_path / "data.txt", values), by_loop(name, table, values), atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "column"), [("igt_orl", "loss"), ("ts_par7", "reward"), ("hgf_ibrb", "y")]
)
def test_a_row_with_an_empty_cell_counts_for_nothing(name, column):
    table, values = file_for(name), values_for(name)
    gapped = table.assign(**{column: table[column].mask(table.index % 9 == 4)})
    np.testing.assert_allclose(
        logliks(name, gapped, values), by_loop(name, table[table.index % 9 != 4], values)
    )


@pytest.mark.parametrize(
    ("name", "column", "value", "words"),
    [
        ("ra_prospect", "gamble", 2, "one of 0, 1"),
        ("bart_par4", "pumps", 2.5, "whole number"),
        ("dd_exp", "delay_later", -1, "cannot be negative"),
        ("dbdm_prob_weight", "opt1hprob", 50, "from 0 to 1"),
        ("alt_delta", "outcome", 2, "0 or 1"),
    ],
)
def test_a_value_that_cannot_be_is_refused_at_its_row(name, column, value, words):
    table = file_for(name).astype({column: float})
    table.loc[3, column] = value
    with pytest.raises(rl.DataError, match=f"row 3.*{words}"):
        rl.prepared(f"hbayesdm:{name}", table)


def test_settings_and_options_take_its_names():
    table, values = file_for("ts_par7"), values_for("ts_par7")
    rest = {key: x for key, x in values.items() if key not in ("a2", "w")}
    tied = logliks("ts_par7(a2=lambda, w=0)", table, rest)
    np.testing.assert_allclose(
        tied, by_loop("ts_par7", table, values | {"a2": values["lambda"], "w": 0})
    )
    renamed = file_for("prl_rp").rename(columns={"outcome": "paid"})
    read = rl.prepared("hbayesdm:prl_rp", renamed, columns={"reward": "paid"}, reset_at="block")
    assert read["trial"].max() == 20


def test_a_table_in_another_layout_keeps_its_usual_roles():
    table = file_for("pstRT_rlddm1").rename(columns={"cond": "stimulus", "feedback": "reward"})
    read = rl.prepared("hbayesdm:pstRT_rlddm1", table.drop(columns=["trial", "block"]))
    assert read["stimulus"].tolist() == table["stimulus"].tolist()


@pytest.mark.slow
def test_a_fit_has_its_names_and_bounds_and_is_known_again(tmp_path):
    name = "hbayesdm:bandit2arm_delta"
    trials = rl.simulate("delta", "reversal", subjects=6, fix={"inverse_temperature": 30})
    trials[["subject", "choice", "reward"]].to_csv(tmp_path / "data.csv", index=False)
    fit = rl.fit(name, tmp_path / "data.csv", quiet=True)
    assert {"A", "tau"} <= set(fit.table) and "learning_rate" not in fit.table
    assert fit.table["tau"].max() == pytest.approx(5)
    fit.save(tmp_path / "fits.csv")
    again = rl.latents(name, tmp_path / "data.csv", parameters=tmp_path / "fits.csv", quiet=True)
    assert again["loglik"].sum() == pytest.approx(fit.table["loglik"].sum())
    with pytest.raises(rl.RlmapsError, match="is of the model hbayesdm:bandit2arm_delta"):
        rl.latents("hbayesdm:banditNarm_delta", trials, parameters=tmp_path / "fits.csv")


def test_the_manuals_table_is_that_of_the_definitions():
    assert with_table(page := PAGE.read_text(encoding="utf-8")) == page and "| `ts_par7` |" in page
