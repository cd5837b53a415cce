"""The command line, and the files that it writes."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.builtin.models import MODELS, PARTS
from rlmaps.builtin.tasks import TASKS
from rlmaps.results.writing import write_csv


def table_in(source):
    return pd.read_csv(source, engine="pyarrow")


def test_simulate_fit_and_latents_agree_with_python_and_each_other(command):
    assert (
        command(
            "simulate",
            "delta",
            "bandit",
            "--subjects",
            3,
            "--set",
            "arms=3",
            "--seed",
            4,
            "--out",
            "t.csv",
        )[0]
        == 0
    )
    trials = rl.simulate("delta", "bandit", subjects=3, settings={"arms": 3}, seed=4, quiet=True)
    pd.testing.assert_frame_equal(table_in("t.csv"), trials, check_dtype=False, check_exact=True)

    status, out, err = command("fit", "delta", "t.csv", "--out", "fits.csv")
    assert (status, out) == (0, "") and "Subjects: 3" in err
    fits = table_in("fits.csv")
    assert list(fits) == [
        "subject",
        *(
            name + end
            for name in ("learning_rate", "inverse_temperature")
            for end in ("", "_se", "_low", "_high")
        ),
        *("loglik", "n", "aic", "bic", "converged", "flags"),
    ]
    assert fits["loglik"].tolist() == rl.fit("delta", trials, quiet=True).table["loglik"].tolist()

    for given in (["--parameters", "fits.csv"], []):
        status, out, err = command("latents", "delta", "t.csv", "--quiet", *given)
        assert (status, err) == (0, "")
        np.testing.assert_allclose(
            table_in(io.StringIO(out)).groupby("subject")["loglik"].sum(), fits["loglik"]
        )
    at_truth = table_in(
        io.StringIO(command("latents", "delta", "t.csv", "--parameters", "t.csv")[1])
    )
    assert (at_truth.groupby("subject")["loglik"].sum().to_numpy() < fits["loglik"]).all()


def test_the_record_beside_a_table_says_how_it_was_made(command, trials):
    digests = []
    for rows in (trials, trials[:-1]):
        rows.to_csv("t.csv", index=False)
        command("fit", "delta", "t.csv", "--bound", "inverse_temperature=0:", "--out", "fits.csv")
        record = json.loads(Path("fits.csv.json").read_text())
        digests.append(record["data"]["sha256"])
    assert record["format"] == 2 and record["versions"]["rlmaps"] == rl.__version__
    assert record["options"]["bounds"] == {"inverse_temperature": [0, "inf"]}
    assert digests[0] != digests[1]
    assert sorted(path.name for path in Path().iterdir()) == ["fits.csv", "fits.csv.json", "t.csv"]


def test_a_config_file_holds_options_and_the_command_line_wins(command, trials):
    trials.rename(columns={"subject": "who"}).replace({"choice": {2: -1}}).to_csv(
        "t.csv", index=False
    )
    Path("o.toml").write_text(
        'column = ["subject=who"]\nwhere = "trial > 5"\nstarts = 2\nquiet = true\n'
        "[fix]\ninitial_value = 0.1\n[bound]\nlearning_rate = [0.2, 0.3]\n"
    )
    status, out, err = command(
        "fit",
        "delta",
        "t.csv",
        "--config",
        "o.toml",
        "--fix",
        "initial_value=0.4",
        "--recode",
        "-1=left",
    )
    fits = table_in(io.StringIO(out))
    assert (status, err) == (0, "")
    assert fits["who"].tolist() == [1, 2, 3, 4]
    assert (fits["n"] == 55).all() and (fits["initial_value"] == 0.4).all()
    assert fits["learning_rate"].between(0.2, 0.3).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit detla t.csv --out old.csv", "Did you mean 'delta'"),
        ("fit delta+lapse+lapse t.csv --out old.csv", "both have a parameter"),
        ("fit feature+lapse t.csv --out old.csv", "change choices"),
        ("fit delta absent.csv --out old.csv", "Cannot read absent.csv"),
        ("fit delta t.csv --fix learning_rate --out old.csv", "--fix takes P=VALUE"),
        ("fit delta t.csv --by day --out old.csv", "--by names the column 'day'"),
        ("fit delta t.csv --where trial>99 --out old.csv", "No row meets"),
        ("fit delta t.csv --unscored trial>0 --out old.csv", "No subject could be fitted"),
        ("fit delta t.csv --config old.csv", "Cannot read the options"),
        ("fit delta t.csv --out t.csv", "is an input"),
        ("latents delta t.csv --parameters old.csv --out ./old.csv", "is an input"),
        ("fit delta t.csv --out nowhere/fits.csv", "Cannot write"),
        ("fit delta t.csv --out .", "is a folder"),
    ],
)
def test_bad_input_fails_with_a_message_and_touches_no_file(command, trials, words, message):
    trials.to_csv("t.csv", index=False)
    Path("old.csv").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = command(*words.split())
    assert (status, out) == (1, "") and message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("kind", "names"), [("models", [*MODELS, *PARTS]), ("tasks", [*TASKS, "schedule"])]
)
def test_everything_built_in_is_listed_and_described(command, kind, names):
    listed = command(kind)[1]
    for name in names:
        status, page, _ = command(kind, name)
        assert status == 0 and f"  {name} " in listed and page.startswith(name) and len(page) > 200


def test_a_models_page_has_its_equations_parameters_and_columns(command):
    page = command("models", "value_spread")[1]
    for fact in ("spread * learning_rate * error", "0.001 to 1", "-inf to inf", "rt or rt_z"):
        assert fact in page


def test_help_needs_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "rlmaps", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--reset-at" in done.stdout
    assert "numpy" not in done.stderr


def test_written_tables_read_back_exactly():
    table = pd.DataFrame(
        {
            "a,b": ['say "hi"', "two\nlines", None],
            "x": [1 / 3, 1e-300, np.nan],
            "ok": [True, False, True],
        }
    )
    file = io.BytesIO()
    write_csv(table, file)
    pd.testing.assert_frame_equal(table_in(io.BytesIO(file.getvalue())), table, check_exact=True)


def test_a_long_table_is_written_whole_and_in_order():
    rng, count = np.random.default_rng(0), 400_001
    table = pd.DataFrame(
        {
            "row": range(count),
            "label": rng.choice(["plain", 'a "b"', "c,d", "ü"], count),
            "repeats": rng.choice([0.1, 1 / 3, np.nan], count),
            "last": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
        }
    )
    write_csv(table, file := io.BytesIO())
    back = table_in(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(back, table, check_exact=True)
