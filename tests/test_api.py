"""What all public functions, and all their results, have in common."""

import inspect
import pickle
import subprocess
import sys

import pandas as pd
import pytest

import rlmaps as rl
from tests.paths import EXAMPLES, STORED

WITH_OPTIONS = [
    name for name in rl.__all__ if name.islower() and hasattr(getattr(rl, name), "__signature__")
]


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_keywords_are_listed_and_others_refused_alike(name):
    function = getattr(rl, name)
    assert "**" not in str(inspect.signature(function))
    for keyword in ("colour", "cohort", "as_format_1"):
        with pytest.raises(rl.RlmapsError, match=f"Unknown keyword '{keyword}'"):
            function(**{keyword: 1})


def test_a_misspelt_keyword_gets_a_hint(trials):
    assert {"fit", "read", "compare", "likelihood", "groups"} <= set(WITH_OPTIONS)
    assert {"reset_at", "starts", "engine"} <= inspect.signature(rl.compare).parameters.keys()
    with pytest.raises(TypeError, match="Did you mean 'reset_at'"):
        rl.read(trials, resets_at="none")


MAKERS = {
    "fit": lambda t: rl.fit("delta", t, quiet=True),
    "compare": lambda t: rl.compare(t, "delta", "dual_rate", quiet=True),
    "recover": lambda t: rl.recover("delta", "reversal", datasets=5, quiet=True),
    "report": lambda t: rl.report(t, "delta", datasets=4, simulations=2, quiet=True),
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_result_pickles_and_comes_back_from_its_files(trials, tmp_path, name):
    result = MAKERS[name](trials.assign(subject="00" + trials["subject"].astype(str)))
    copies = [pickle.loads(pickle.dumps(result))]
    assert copies[0].figures.keys() == result.figures.keys()
    if name != "report":
        result.save(path := tmp_path / ("fits.csv" if name == "fit" else "folder"))
        copies.append(rl.load(path))
        assert copies[1].record == result.record
    for copy in copies:
        assert list(copy.tables) == list(result.tables)
        for ours, theirs in zip(copy.tables.values(), result.tables.values(), strict=True):
            pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_exact=True)


def test_what_is_loaded_serves_as_the_result_did(trials, command):
    trials.to_csv("t.csv", index=False)
    for model in ("delta", "dual_rate"):
        command("fit", model, "t.csv", "--out", f"{model}.csv")
    command("latents", "delta", "t.csv", "--out", "latents.csv")
    found = rl.latents("delta", trials, parameters=rl.load("delta.csv"), quiet=True)
    pd.testing.assert_series_equal(found["loglik"], rl.load("latents.csv")["loglik"])
    names = ["delta.csv", "dual_rate.csv"]
    pd.testing.assert_frame_equal(
        rl.compare(*map(rl.load, names), quiet=True).table, rl.compare(*names, quiet=True).table
    )
    pd.testing.assert_frame_equal(
        rl.load(STORED / "format1_fits.csv").table.drop(columns="flags"),
        pd.read_csv(STORED / "format1_fits.csv").drop(columns="flags"),
    )
    assert "learning_rate" in rl.load(STORED / "format1_posterior.nc").posterior
    with pytest.raises(rl.DataError, match="no result of rlmaps"):
        rl.load("t.csv")


@pytest.mark.slow
def test_a_fit_of_a_model_from_a_file_unpickles_in_another_process(trials):
    fit = rl.fit(f"{EXAMPLES}/my_model.py:Fictive", trials, quiet=True)
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).table['loglik'].sum())"
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(fit))
    assert float(output) == fit.table["loglik"].sum()
