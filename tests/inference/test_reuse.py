"""No stale code, and no result with another model or another reading than made it."""

import json
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.cli import compile_cache
from tests import oracles
from tests.core.test_user_code import MODEL, SOUND
from tests.data.test_reading import VALUES, in_thirds
from tests.paths import EXAMPLES, STORED

SETTINGS = {"share": 1.0, "pays": 1.0}


def loglik(trials, share):
    values = VALUES | {"learning_rate": share * VALUES["learning_rate"]}
    return [oracles.choice_logliks(x, [1, 2], **values).sum() for _, x in trials.groupby("subject")]


def write_model(folder, share, note=""):
    folder.mkdir(exist_ok=True)
    (folder / "rules.py").write_text(f"SHARE = {share}\n")
    update = SOUND["update"].replace("self.learning_rate", "rules.SHARE * self.learning_rate")
    ran = f"open({str(folder / 'ran')!r}, 'w').close()\n"
    source = f"import rules\n{ran}{note}" + MODEL.format(**SOUND | {"update": update})
    (folder / "model.py").write_text(source)
    return f"{folder}/model.py:Mine"


def test_each_file_gets_its_own_imports_as_they_are_now(trials, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "a")
    for folder, share in (("a", 1.0), ("b", 0.5), ("a", 0.2)):
        fit = rl.fit(write_model(tmp_path / folder, share), trials, fix=VALUES, quiet=True)
        np.testing.assert_allclose(fit.table["loglik"], loglik(trials, share))
    assert "rules" not in sys.modules


class Scaled(rl.Model):
    learning_rate: rl.Scalar = rl.parameter(0, 1)
    inverse_temperature: rl.Scalar = rl.parameter(0, 100)

    def init(self, design, key):
        return jnp.zeros(design.n_actions)

    def predict(self, values, step):
        return rl.Choice(self.inverse_temperature * values)

    def update(self, values, step):
        rate = SETTINGS["share"] * self.learning_rate
        return values + rate * step.chosen * (step.reward - values)


class Paying(rl.Task):
    def design(self):
        return rl.Design(actions=(1, 2))

    def answer(self, state, step, key):
        return state, {"reward": SETTINGS["pays"] * step.choice}


def test_a_changed_global_is_seen(trials, monkeypatch, float64):
    fits = []
    for share in (1.0, 0.5):
        monkeypatch.setitem(SETTINGS, "share", share)
        monkeypatch.setitem(SETTINGS, "pays", 3 * share)
        fits.append(rl.fit(Scaled, trials, fix=VALUES, quiet=True))
        latents = rl.latents(Scaled, trials, fix=VALUES, quiet=True)
        for found in (
            fits[-1].table["loglik"],
            latents.groupby("subject")["loglik"].sum(),
            rl.likelihood(Scaled, trials)(**VALUES),
        ):
            np.testing.assert_allclose(found, loglik(trials, share))
        assert rl.simulate("delta", Paying, quiet=True)["reward"].max() == 3 * share
        slower = VALUES | {"learning_rate": share * VALUES["learning_rate"]}
        mine, built_in = (
            rl.simulate(model, "bandit", fix=fix, quiet=True)["choice"]
            for model, fix in ((Scaled, VALUES), ("delta", slower))
        )
        assert mine.equals(built_in)
    with pytest.raises(rl.RlmapsError, match="has been edited"):
        rl.latents(Scaled, trials, parameters=fits[0], quiet=True)


def test_fits_serve_only_the_model_that_made_them(trials, command, tmp_path):
    trials.to_csv("t.csv", index=False)
    assert command("fit", write_model(tmp_path / "a", 1.0), "t.csv", "--out", "a.csv")[0] == 0
    assert command("fit", "delta+lapse+bias", "t.csv", "--out", "b.csv")[0] == 0
    for model, fits, status in (
        (write_model(tmp_path / "moved", 1.0, "# A comment.\n"), "a.csv", 0),
        (write_model(tmp_path / "a", 0.9), "a.csv", 1),
        ("delta+bias+lapse", "b.csv", 0),
        (f"{tmp_path}/moved/model.py:Mine+lapse+bias", "b.csv", 1),
        (f"{tmp_path}/moved/model.py:Mine", STORED / "format1_fits.csv", 1),
    ):
        for words in (["latents", model, "t.csv"], ["simulate", model, "bandit"]):
            found, _, message = command(*words, "--parameters", fits)
            assert found == status and ("has been edited" in message) == status


@pytest.mark.slow
def test_opening_a_posterior_runs_no_code(trials, command, tmp_path):
    trials.to_csv("t.csv", index=False)
    models = [write_model(tmp_path / name, share) for name, share in (("a", 1.0), ("b", 0.5))]
    short = "--fix", "inverse_temperature=2", "--draws", 100, "--warmup", 100, "--retries", 0
    for model, name in zip(models, ("a.nc", "b.nc"), strict=True):
        command("sample", model, "t.csv", *short, "--out", name)
    write_model(tmp_path / "a", 1.0, "# Edited, to the same effect.\n")
    (tmp_path / "a/ran").unlink()
    for words in (["compare"], ["report", "t.csv"]):
        status, _, message = command(*words, "a.nc", "b.nc")
        assert status == 1 and f"--model {models[0]} " in message
    assert not (tmp_path / "a/ran").exists()
    named = ["--model", models[1], "--model", models[0]]
    assert "predicts best" in command("compare", "a.nc", "b.nc", *named)[2]
    write_model(tmp_path / "a", 0.9)
    assert "has been edited" in command("compare", "a.nc", "b.nc", *named)[2]
    assert "has been edited" in command("latents", models[0], "t.csv", "--parameters", "a.nc")[2]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet", ".csv.gz"])
def test_latents_read_the_table_as_the_fit_did(trials, command, suffix):
    table = in_thirds(trials, "session").rename(columns={"choice": "key"})
    table.assign(subject=table["subject"] * 1.0).to_parquet("t.parquet")
    options = "--reset-at", "none", "--column", "choice=key", "--derive", "reward=reward * 2"
    assert command("fit", "delta", "t.parquet", *options, "--out", f"fits{suffix}")[0] == 0
    fitted = rl.read(f"fits{suffix}").frame["loglik"].astype(float)
    for stated, is_same in (({}, True), ({"reset_at": "session"}, False)):
        found = rl.latents("delta", "t.parquet", parameters=f"fits{suffix}", quiet=True, **stated)
        assert np.allclose(found.groupby("subject")["loglik"].sum(), fitted) == is_same


def test_a_value_on_a_model_object_is_held_unless_freed(trials):
    model = rl.model("delta", learning_rate=0.3)
    for options, others in (({}, {"fix": {"learning_rate": 0.3}}), ({"free": "learning_rate"}, {})):
        pd.testing.assert_frame_equal(
            rl.fit(model, trials, quiet=True, **options).table,
            rl.fit("delta", trials, quiet=True, **others).table,
        )


def assert_as_when_stored(model, data, name):
    """The release that wrote each result also wrote down its subjects' log-likelihoods."""
    found = rl.latents(model, data, parameters=STORED / name).groupby("subject")["loglik"].sum()
    np.testing.assert_allclose(found, json.loads((STORED / "logliks.json").read_text())[name])


@pytest.mark.parametrize("name", ["fits.csv", "posterior.nc"])
def test_results_of_format_1_keep_the_reading_that_they_had(name, capsys):
    """Their table has crossed transitions, short dates and a filler, which 0.2.1 overlooked."""
    table = STORED / "format1_two_step.csv"
    assert_as_when_stored("two_step_mb", table, f"format1_two_step_{name}")
    assert "fit it again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "name"), [("delta+fictive", "fits.csv"), ("delta", "posterior.nc")]
)
def test_results_of_format_1_keep_the_defaults_that_they_had(model, name):
    """Their rewards are 40 and 60 with one jackpot, and trial numbers run on through the runs."""
    assert_as_when_stored(model, STORED / "format1_points.csv", f"format1_points_{name}")


def test_a_posterior_of_format_1_keeps_its_formulas():
    table, name = STORED / "format1_conditions.csv", "format1_conditions_posterior.nc"
    found = rl.latents("delta", table, parameters=STORED / name).groupby("subject")["loglik"].sum()
    # Between anchors, the link keeps 1e-8 of the range away from its bounds.
    np.testing.assert_allclose(found, json.loads((STORED / "logliks.json").read_text())[name], 1e-5)
    changed = pd.read_csv(table).assign(pupil=lambda x: x["pupil"][::-1].to_numpy())
    with pytest.raises(rl.DataError, match="have changed"):
        rl.latents("delta", changed, parameters=STORED / name)


@pytest.mark.parametrize("name", ["fits.csv", "posterior.nc"])
def test_results_of_format_2_still_know_their_model(name):
    model, table = f"{EXAMPLES}/my_model.py:Fictive", EXAMPLES / "simulated_mice.csv"
    assert_as_when_stored(model, table, f"format2_{name}")


@pytest.mark.slow
def test_a_damaged_entry_of_the_compile_cache_is_replaced(trials, tmp_path):
    trials.to_csv(tmp_path / "t.csv", index=False)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def run():
        words = [sys.executable, "-m", "rlmaps", "fit", "delta", tmp_path / "t.csv", "--quiet"]
        done = subprocess.run(words, env=environment, capture_output=True, check=True)
        return done.stdout, done.stderr

    first, entries = run(), list((tmp_path / "rlmaps").glob("*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert entries and run() == first and all(entry.stat().st_size > 100 for entry in entries)


def test_the_compile_cache_drops_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 25)
    (tmp_path / "rlmaps").mkdir()
    for age in range(4):
        (entry := tmp_path / f"rlmaps/{age}-cache").write_bytes(bytes(10))
        os.utime(entry, (1000 - age, 1000 - age))
    with compile_cache.keeping_compiled_code():
        assert sorted(x.name for x in (tmp_path / "rlmaps").iterdir()) == ["0-cache", "1-cache"]
