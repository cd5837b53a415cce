"""Workbooks, Parquet, MATLAB, folders and experiment software's exports give the clean fit."""

import json

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata
from scipy.io import savemat

import rlmaps as rl
from tests.data.test_reading import assert_same, replay


def logliks(data, **options):
    return rl.fit("delta", data, quiet=True, **options).table["loglik"].tolist()


def workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Cohort 2"]]).to_excel(book, index=False, header=False)
        table.to_excel(book, index=False, startrow=2, startcol=1)
        pd.DataFrame().to_excel(book, sheet_name="empty")


def by_subject(table, names=None):
    return [rows[names or table.columns].to_dict("list") for _, rows in table.groupby("subject")]


def records(columns):
    return (
        pd.DataFrame(columns)
        .drop(columns="subject")
        .assign(keys=[["f", "j"]] * 60)
        .to_dict("records")
    )


def sheet_for_each(table, path):
    with pd.ExcelWriter(path) as book:
        for subject, rows in table.groupby("subject"):
            rows.to_excel(book, sheet_name=f"m{subject}", index=False)


SAVERS = {
    "t.xlsx": workbook,
    "t.parquet": lambda table, path: table.set_index("subject").to_parquet(path),
    "variables.mat": lambda table, path: savemat(path, {**table.to_dict("list"), "lab": "north"}),
    "t.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "t.tsv.xz": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "t.csv.zip": lambda table, path: table.to_csv(path, index=False),
    "records.json": lambda table, path: table.to_json(path, orient="records"),
    "columns.json": lambda table, path: table.to_json(path),
    "split.json": lambda table, path: table.to_json(path, orient="split"),
    "t.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "nested.json": lambda table, path: path.write_text(
        json.dumps([{"subject": x["subject"][0], "trials": records(x)} for x in by_subject(table)])
    ),
    "t.dta": lambda table, path: table.to_stata(path),
    "t.sav": pyreadstat.write_sav,
    "t.rds": lambda table, path: rdata.write_rds(path, table),
    "sheets.xlsx": sheet_for_each,
    "cell_of_subjects.mat": lambda table, path: savemat(
        path, {"data": np.array(by_subject(table.drop(columns="trial")))}
    ),
    "unlabelled.mat": lambda table, path: savemat(
        path, {"study": {"people": np.array(by_subject(table, ["choice", "reward"])), "year": 2}}
    ),
    "struct_array.mat": lambda table, path: savemat(
        path,
        {"s": np.array([tuple(x.values()) for x in by_subject(table)], [(x, "O") for x in table])},
    ),
    "struct_of_trials.mat": lambda table, path: savemat(path, {"s": table.to_records(index=False)}),
    "named_matrix.mat": lambda table, path: savemat(
        path, {"data": table.to_numpy(), "names": table.columns.to_numpy(object)}
    ),
    "matrices.mat": lambda table, path: savemat(
        path,
        {"subject": [1, 2, 3, 4]}
        | {x: table[x].to_numpy().reshape(4, -1).T for x in ("choice", "reward")},
    ),
    "letters.mat": lambda table, path: savemat(
        path,
        {
            **table.to_dict("list"),
            "choice": "".join(table["choice"].map({1: "L", 2: "R"}).fillna(" ")),
        },
    ),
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


@pytest.mark.parametrize(
    "name", ["t.xlsx", "t.parquet", "t.mat", "t.json", "t.nwb", "t.csv.gz", "t.sav", "t.rds"]
)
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


def test_sheets_and_fields_are_picked_by_name(trials, tmp_path):
    sheet_for_each(trials, tmp_path / "t.xlsx")
    assert_same(tmp_path / "t.xlsx", trials[:120], sheet=["m1", "m2"])
    parts = {"pilot": by_subject(trials)[0], "subjects": np.array(by_subject(trials))}
    savemat(tmp_path / "t.mat", {"study": parts})
    with pytest.raises(rl.DataError, match=r"--sheet .*study.pilot, study.subjects"):
        rl.read(tmp_path / "t.mat")
    assert_same(tmp_path / "t.mat", trials, sheet="study.subjects")


@pytest.mark.parametrize(("content", "words"), [("#DIV/0!", "is #DIV/0!"), ("=1+1", "no stored")])
def test_a_formula_without_a_value_is_no_miss(trials, tmp_path, content, words):
    trials.assign(note="").to_excel(path := tmp_path / "t.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    book.active["E4"] = content
    book.save(path)
    assert_same(path, trials)
    book.active["C4"] = content
    book.save(path)
    with pytest.raises(rl.DataError, match=f"row 4: 'choice' .*{words}"):
        replay(path)


def test_nwb_sessions_follow_their_start_times(trials, tmp_path):
    for (subject, third), rows in trials.groupby(["subject", (trials["trial"] - 1) // 20]):
        with h5py.File(tmp_path / f"{subject}_{'cab'[third]}.nwb", "w") as file:
            file["general/subject/subject_id"] = str(subject)
            file["session_start_time"] = f"2026-03-0{third + 1}T10:00:00+01:00"
            columns = {"id": range(20), "start_time": np.arange(20.0), "licks_index": range(20)}
            for name, values in (
                columns | {"licks": range(7)} | rows[["choice", "reward"]].to_dict("list")
            ).items():
                file[f"intervals/trials/{name}"] = values
    assert logliks(tmp_path, reset_at="none") == pytest.approx(logliks(trials))


@pytest.mark.parametrize(
    ("form", "labels", "index"),
    [
        ("ses-{0}/beh/sub-{1}_ses-{0}_task-a_beh.tsv", ("pre", "post"), None),
        ("ses-{0}/beh/sub-{1}_ses-{0}_task-a_beh.tsv", ("saline", "drug"), "sessions"),
        ("func/sub-{1}_task-a_dir-{0}_events.tsv", ("PA", "AP"), "scans"),
    ],
)
def test_bids_sessions_and_runs_are_in_order_of_acquisition(trials, tmp_path, form, labels, index):
    for (subject, half), rows in trials.groupby(["subject", trials["trial"] > 30]):
        path = tmp_path / f"sub-{subject}" / form.format(labels[int(half)], subject)
        path.parent.mkdir(parents=True, exist_ok=True)
        rows[["choice", "reward"]].to_csv(path, sep="\t", index=False)
    expected = pytest.approx(logliks(trials))
    if index:
        with pytest.raises(rl.DataError, match="--session-order"):
            logliks(tmp_path, reset_at="none")
        assert logliks(tmp_path, reset_at="none", session_order=labels) == expected
    for subject in range(1, 5) if index else ():
        times = pd.DataFrame({"acq_time": ["2026-01-09T09:00:00", "2026-01-10T09:00:00"]})
        times["session_id"] = [f"ses-{label}" for label in labels]
        times["filename"] = [
            form.format(x, subject).replace("events.tsv", "bold.nii") for x in labels
        ]
        times[::-1].to_csv(tmp_path / f"sub-{subject}/sub-{subject}_{index}.tsv", sep="\t")
    assert logliks(tmp_path, reset_at="none") == expected


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [
        (".tsv", lambda path: pd.read_csv(path, sep="\t").replace("'=1+1", "=1+1")),
        (".csv.gz", lambda path: pd.read_csv(path).replace("'=1+1", "=1+1")),
        (".xlsx", lambda path: pd.read_excel(path, engine="openpyxl")),
        (".parquet", pd.read_parquet),
    ],
)
def test_a_result_has_the_format_of_its_name(trials, command, suffix, reader):
    names = ["=1+1", "007", "a\tb", "Zoë"]
    trials.assign(subject=np.repeat(names, 60)).to_csv("t.csv", index=False)
    assert command("fit", "delta", "t.csv", "--out", f"fits{suffix}")[0] == 0
    found = reader(f"fits{suffix}")
    assert found["subject"].tolist() == names
    assert found["loglik"].tolist() == pytest.approx(logliks(trials))
    assert "save a table as" in command("fit", "delta", "t.csv", "--out", "fits.mat")[2]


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
