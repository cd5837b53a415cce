"""Workbooks, Parquet, MATLAB, folders and experiment software's exports give the clean fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import rlmaps as rl
from tests.test_reading import assert_same, replay


def logliks(data, **options):
    return rl.fit("delta", data, quiet=True, **options).table["loglik"].tolist()


def workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Cohort 2"]]).to_excel(book, index=False, header=False)
        table.to_excel(book, index=False, startrow=2, startcol=1)
        pd.DataFrame().to_excel(book, sheet_name="empty")


SAVERS = {
    "t.xlsx": workbook,
    "t.parquet": lambda table, path: table.set_index("subject").to_parquet(path),
    "variables.mat": lambda table, path: savemat(path, {**table.to_dict("list"), "lab": "north"}),
    "struct.mat": lambda table, path: savemat(path, {"data": table.to_dict("list")}),
    "cells.mat": lambda table, path: savemat(
        path,
        {
            **table.to_dict("list"),
            "choice": table["choice"].map({1: "l", 2: "right"}).fillna("").to_numpy(object),
        },
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_other_formats(trials, tmp_path, name):
    trials = trials.assign(
        choice=trials["choice"].mask(trials["trial"] == 9), reward=trials["reward"] * 0.25
    )
    SAVERS[name](trials, tmp_path / name)
    assert_same(tmp_path / name, trials)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.mat"])
def test_a_damaged_file_gets_a_message(tmp_path, name):
    (tmp_path / name).write_bytes(b"subject,choice\n1,2\n" * 20)
    with pytest.raises(rl.DataError, match="Cannot read"):
        rl.read(tmp_path / name)


def test_a_workbook_keeps_labels_dates_and_row_numbers(trials, tmp_path):
    days = pd.Timestamp("2026-12-31") + pd.to_timedelta((trials["trial"] - 1) // 30, "D")
    table = trials.assign(
        subject="00" + trials["subject"].astype(str), session=days, trial=(trials["trial"] - 1) % 30
    )
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        table[::-1].to_excel(book, sheet_name="good", index=False)
        table.assign(reward=table["reward"].mask(table.index == 3)).to_excel(
            book, sheet_name="bad", index=False
        )
    with pytest.raises(rl.DataError, match=r"--sheet.*good, bad"):
        rl.read(tmp_path / "t.xlsx")
    with pytest.raises(rl.DataError, match="row 5: 'reward' is empty"):
        logliks(tmp_path / "t.xlsx", sheet="bad")
    fits = rl.fit("delta", tmp_path / "t.xlsx", sheet="good", reset_at="none", quiet=True).table[
        ::-1
    ]
    assert fits["subject"].tolist() == ["001", "002", "003", "004"]
    assert fits["loglik"].tolist() == pytest.approx(logliks(trials))


def test_matlab_matrices_are_refused(tmp_path):
    savemat(tmp_path / "t.mat", {"choice": np.ones((4, 60)), "reward": np.ones((4, 60))})
    with pytest.raises(rl.DataError, match=r"choice \(4, 60\)"):
        rl.read(tmp_path / "t.mat")


@pytest.fixture
def sessions(trials):
    return trials.assign(session=(trials["trial"] - 1) // 20 + 9, trial=(trials["trial"] - 1) % 20)


def spread(table, folder, name, drop):
    for labels, rows in table.groupby(
        [key for key in ("subject", "session") if f"{{{key}}}" in name]
    ):
        path = folder / name.format(**dict(zip(("subject", "session"), labels, strict=False)))
        path.parent.mkdir(exist_ok=True)
        rows.drop(columns=drop).rename(columns=str.title if labels[0] == 2 else str).to_csv(
            path, index=False
        )
    (folder / "README.txt").write_text("Collected in spring.")


@pytest.mark.parametrize(
    ("name", "drop", "options"),
    [
        ("m{subject}.csv", [], {}),
        ("m{subject}.csv", ["subject"], {}),
        ("m{subject}_day{session}.csv", [], {}),
        ("m{subject}_day{session}.csv", ["session"], {}),
        ("m{subject}_day{session}.csv", ["session", "trial"], {}),
        ("sub-{subject}_ses-{session}.csv", ["subject", "session"], {}),
        (
            "m{subject}/day{session}.csv",
            ["subject", "session"],
            {"file_names": "{subject}/day{session}.csv"},
        ),
    ],
)
@pytest.mark.parametrize("resets", [{}, {"reset_at": "none"}])
def test_a_folder_of_files(sessions, tmp_path, name, drop, options, resets):
    spread(sessions, tmp_path, name, drop)
    rl.fit("delta", sessions, quiet=True).save(tmp_path / "fits.csv")
    assert logliks(tmp_path, **options, **resets) == pytest.approx(logliks(sessions, **resets))


def test_names_that_may_hold_sessions_need_a_pattern(sessions, tmp_path):
    spread(sessions, tmp_path, "m{subject}_day{session}.csv", ["subject", "session"])
    with pytest.raises(rl.DataError, match="--file-names"):
        rl.read(tmp_path)


def test_a_file_without_a_needed_column_is_named_and_no_file_is_replaced(
    sessions, tmp_path, command
):
    spread(sessions, tmp_path, "m{subject}.csv", [])
    assert "is an input" in command("fit", "delta", ".", "--out", "m1.csv")[2]
    pd.read_csv("m3.csv").drop(columns="choice").to_csv("m3.csv", index=False)
    assert "m3.csv has no column 'choice'" in command("fit", "delta", ".")[2]


def test_psychopy_and_jspsych_exports(trials, tmp_path):
    keys = trials["choice"].map({1: "f", 2: "j"})
    psychopy = pd.DataFrame(
        {
            "trials.thisN": trials["trial"] - 1,
            "key_resp.keys": keys,
            "outcome": trials["reward"],
            "participant": trials["subject"],
            "": "",
        }
    )
    pd.concat([pd.DataFrame({"participant": [1], "welcome.keys": "space"}), psychopy]).to_csv(
        tmp_path / "p.csv", index=False, encoding="utf-8-sig"
    )
    options = {
        "where": "not missing(`trials.thisN`)",
        "columns": {"choice": "key_resp.keys", "trial": "trials.thisN"},
    }
    assert logliks(tmp_path / "p.csv", **options) == pytest.approx(logliks(trials))
    rows = pd.DataFrame(
        {
            "subject_id": trials["subject"],
            "task": "bandit",
            "response": keys,
            "reward": trials["reward"],
        }
    )
    screens = rows.assign(task="feedback", response="null", reward=None)
    both = (
        pd.concat([rows, screens])
        .sort_index(kind="stable")
        .assign(trial_index=range(480), stimulus='<p class="a">Go,\nnow</p>')
    )
    both.to_csv(tmp_path / "j.csv", index=False, quoting=1)
    assert logliks(
        tmp_path / "j.csv", where="task == 'bandit'", columns={"choice": "response"}
    ) == pytest.approx(logliks(trials))


def test_labels_are_no_formulas_in_our_output_and_come_back(trials, command, tmp_path):
    names = {1: "=1+1", 2: "O'Neil", 3: "-3", 4: "'@x"}
    table = trials.assign(subject=trials["subject"].map(names))
    rl.fit("delta", table, quiet=True).save("fits.csv")
    assert pd.read_csv("fits.csv")["subject"].tolist() == ["'=1+1", "O'Neil", "-3", "''@x"]
    assert rl.read("fits.csv").frame["subject"].tolist() == list(names.values())
    assert rl.latents("delta", table, parameters="fits.csv", quiet=True)["loglik"].notna().all()
    assert replay(table, where='subject == "O\'Neil"')["loglik"].count() == 60
