"""Equivalent tables, hopeless subjects, garbled text, interrupted runs and stored formats."""

import contextlib
import random

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.analysis.studies import PooledTest
from rlmaps.builtin.models.song import Daeb
from rlmaps.inference.nuts import sampler
from rlmaps.inference.optimise.search import Search
from rlmaps.problem.definition import Problem
from tests.paths import EXAMPLES, STORED

EXAMPLE = EXAMPLES / "simulated_mice.csv"


def fit(table, model="delta"):
    return rl.fit(model, table, quiet=True).table


@pytest.mark.parametrize("seed", range(6))
def test_equivalent_tables_give_the_same_fit(trials, seed):
    generator, clean = np.random.default_rng(seed), fit(trials)
    scale, labels = (
        generator.choice([0.01, 3, 100]),
        generator.permutation([["a", "b"], ["-1", "1"], ["TRUE", "FALSE"]][seed % 3]),
    )
    misses = trials.sample(30, random_state=seed).assign(
        choice=None, reward=generator.choice([0, 1, np.nan], 30), trial=lambda x: x["trial"] + 0.5
    )
    table = pd.concat([trials.assign(choice=labels[trials["choice"] - 1]), misses]).sample(
        frac=1, random_state=seed
    )
    found = fit(
        table.assign(reward=table["reward"] * scale, subject="0" + table["subject"].astype(str))
    ).sort_values("subject")
    np.testing.assert_allclose(
        found[["loglik", "learning_rate", "n"]], clean[["loglik", "learning_rate", "n"]], atol=1e-4
    )
    np.testing.assert_allclose(
        found["inverse_temperature"] * scale, clean["inverse_temperature"], rtol=1e-3
    )


@pytest.mark.parametrize(
    "hopeless",
    [
        lambda x: x.head(1),
        lambda x: x.assign(choice=1),
        lambda x: x.assign(reward=0),
        lambda x: x.assign(choice=np.nan),
        lambda x: x.assign(reward=np.where(x["reward"], 1.7e308, -1.7e308)),
    ],
    ids=["one trial", "one choice", "no rewards", "no responses", "overflow"],
)
def test_a_hopeless_subject_is_flagged_and_changes_no_one_else(trials, hopeless):
    table = fit(pd.concat([trials, hopeless(trials.head(60).assign(subject=5))]))
    assert table["flags"][4]
    np.testing.assert_array_equal(
        table[["loglik", "learning_rate"]].head(4), fit(trials)[["loglik", "learning_rate"]]
    )


def garbled(pieces, count):
    generator = random.Random(0)
    return ["".join(generator.choices(pieces, k=generator.randint(1, 7))) for _ in range(count)]


def test_garbled_text_gives_a_result_or_a_clear_error(trials):
    signs = [*"()+-*:|~`'\".,%[]=<>!\\ \0é", "1", "0", "1e999", " and ", " not ", " in "]
    table = rl.read(trials.assign(g=trials["subject"] % 2, w=list("abc") * 80))
    uses = [
        (
            [*signs, "trial", "reward", "missing(", "=="],
            lambda x: rl.prepared("delta", trials, where=x),
        ),
        ([*"+++: .", "delta", "lapse", "bias", "x.py", "feature", "\0"], rl.model),
        (
            [*signs, *["g", "w", "trial", "C(g)", "+", ":", "*", "(1+w|subject)"] * 5],
            lambda x: Problem.of("delta", table, {"formula": f"learning_rate ~ {x}"}),
        ),
    ]
    for pieces, use in uses:
        results = 0
        for text in garbled(pieces, 600):
            with contextlib.suppress(rl.RlmapsError):
                results += use(text) is not None
        assert results


def interrupt_after(monkeypatch, owner, name, allowed):
    """Lets so many calls through, and returns the list that counts them."""
    original, calls = getattr(owner, name), []

    def limited(*arguments):
        if len(calls) >= allowed:
            raise KeyboardInterrupt
        calls.append(1)
        return original(*arguments)

    limited.digest = getattr(original, "digest", None)
    monkeypatch.setattr(owner, name, limited)
    return calls


@pytest.mark.parametrize(
    ("words", "owner", "name"),
    [
        ("recover delta dual_rate reversal --datasets 30 --out out", Search, "_search"),
        (
            "power delta reversal --effect learning_rate=0.1 --subjects 4 --trials 20,30,40 "
            "--studies 5 --test t --out p.csv",
            Search,
            "_search",
        ),
        (
            "power delta reversal --effect learning_rate=0.1 --subjects 4 --trials 30 "
            "--studies 5 --out p.csv",
            PooledTest,
            "_tested",
        ),
        (
            "sample delta t.csv --fix inverse_temperature=4 --summary s.csv --out p.nc",
            sampler,
            "_advance",
        ),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_result(
    trials, command, monkeypatch, tmp_path, words, owner, name
):
    trials.to_csv("t.csv", index=False)

    def run(allowed):
        with monkeypatch.context() as patch:
            calls = interrupt_after(patch, owner, name, allowed)
            status = command(*words.split(), "--threads", 1)[0]
        files = {
            path: path.read_bytes() for path in tmp_path.rglob("*.csv") if path.name != "t.csv"
        }
        return status, len(calls), files

    assert run(2) == (130, 2, {})
    resumed, whole = run(10**6), run(10**6)
    assert resumed == (0, whole[1] - 2, whole[2])
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("change", ["nothing", "data", "code", "settings"])
def test_nothing_is_resumed_after_a_change(trials, tmp_path, monkeypatch, change):
    source = (EXAMPLE.parent / "my_model.py").read_text()

    def run(changed):
        (tmp_path / "m.py").write_text(
            source.replace("(1 - step.reward", "(0 - step.reward") if changed == "code" else source
        )
        table = (
            trials.assign(reward=trials["reward"].mask(trials.index == 5, 0.5))
            if changed == "data"
            else trials
        )
        bounds = {"learning_rate": (0, 0.5 if changed == "settings" else 1)}
        rl.fit(f"{tmp_path}/m.py:Fictive", table, bounds=bounds, threads=1, quiet=True)

    with contextlib.suppress(KeyboardInterrupt), rl.resumable(tmp_path / "kept"):
        run("nothing")
        raise KeyboardInterrupt
    calls = interrupt_after(monkeypatch, Search, "_search", 10)
    with rl.resumable(tmp_path / "kept"):
        run(change)
    assert len(calls) == (change != "nothing")


def test_nothing_is_resumed_after_a_change_to_learning_that_is_replayed(tmp_path):
    class Faster(Daeb):
        def moved(self, tables, amounts):
            return super().moved(tables, 2 * amounts)

    steps = rl.simulate("daeb", "instrumental", subjects=1, trials=30, quiet=True)
    with contextlib.suppress(KeyboardInterrupt), rl.resumable(tmp_path):
        usual = fit(steps, "daeb")
        raise KeyboardInterrupt
    with rl.resumable(tmp_path):
        assert fit(steps, Faster)["loglik"][0] != usual["loglik"][0]


def test_results_stored_in_format_1_still_open():
    fits = STORED / "format1_fits.csv"
    sums = (
        rl.latents("delta", EXAMPLE, parameters=fits, quiet=True).groupby("subject")["loglik"].sum()
    )
    np.testing.assert_allclose(sums, pd.read_csv(fits)["loglik"])
    assert len(rl.compare(fits, rl.fit("dual_rate", EXAMPLE, quiet=True), quiet=True).table) == 2
    posterior = STORED / "format1_posterior.nc"
    assert "learning_rate[simulated_1]" in set(rl.summarise(posterior)["quantity"])
    means = (
        rl.latents("delta", EXAMPLE, parameters=posterior, quiet=True)
        .groupby("subject")["loglik"]
        .sum()
    )
    np.testing.assert_allclose(means, sums, atol=3)
