"""The search over models."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from benchmarks.soundness.discovery import played
from rlmaps.discovery import screening
from rlmaps.discovery.families import InFamily
from rlmaps.discovery.search import Search
from rlmaps.discovery.variants import Menu, Variant
from rlmaps.inference.empirical.likelihoods import Likelihoods
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import Population, Structure
from rlmaps.problem.definition import Problem

FEW = {"rules": ["chance", "delta"], "parts": ["after_win", "two_back", "bias"]}
FEW |= {"only_named": True, "quiet": True}
OWN = """
import jax.numpy as jnp
import rlmaps as rl

class Fatigue(rl.Part):
    fatigue: rl.Scalar = rl.parameter(-10, 10, typical=(-1, 1))

    def adjust(self, choice, state, step):
        return rl.Choice(choice.logits + self.fatigue * step.trial / 100 * jnp.arange(2))
"""


@pytest.fixture
def people():
    return played(np.random.default_rng(0), "delta+after_win", 20, 200)


@pytest.mark.slow
def test_a_variant_within_its_family_is_the_model_by_itself(trials):
    parts, tie = (
        ("trace", "trace", "lapse", "forgetting", "fictive"),
        "forgetting_rate=learning_rate",
    )
    data = rl.read(trials.assign(reward=trials["reward"] + 3))
    search = Search(Menu(("delta",), parts, (tie,)), data, np.zeros(0), 12, Method("em"))
    for variant in (
        Variant("chance", ("trace", "lapse")),
        Variant("delta", ("trace", "trace", "forgetting"), (tie,)),
        Variant("dual_rate", ("fictive",)),
    ):
        alone, within = Problem.of(str(variant), data, {}), search._sound(variant)
        population = Population(alone.space, alone.trials, None, Structure())
        points = np.random.default_rng(0).normal(size=(1, 4, len(alone.space.free)))
        found = InFamily(population, within.trials, within.embedding)(points)
        for ours, theirs in zip(
            found, Likelihoods(population, alone.trials, 1)(points), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


@pytest.mark.slow
def test_it_finds_the_truth_scores_it_as_compare_does_and_never_looks_ahead(people):
    found = rl.discover(people, hold_out="trial > 150", **FEW)
    best = found.table.iloc[0]
    assert (best["model"], best["k"]) == ("delta+after_win", 3)
    compared = rl.compare(people, best["model"], hold_out="trial > 150", quiet=True).table
    assert best["cv_likelihood"] == pytest.approx(compared["cv_likelihood"][0])
    gains = found.tables["ingredients"].set_index("ingredient")["gain"]
    assert set(gains.index) == {"delta", "after_win"} and (gains > 3).all()
    assert "logit(a) += after_win" in found.text
    guessed = np.where(people["trial"] > 150, 1 + people["trial"] % 2, people["choice"])
    other = rl.discover(people.assign(choice=guessed), hold_out="trial > 150", **FEW)
    pd.testing.assert_frame_equal(other.tables["searched"], found.tables["searched"])
    assert other.table["cv_likelihood"][0] < 0.5


@pytest.mark.slow
def test_random_choices_give_chance():
    found = rl.discover(played(np.random.default_rng(0), "chance", 20, 200), **FEW).table
    assert found["model"][0] == "chance" and found["cv_likelihood"][0] == pytest.approx(0.5)


@pytest.mark.slow
def test_a_users_own_part_is_found_from_the_command_line(command, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    fixed = {"fatigue": 1.5, "inverse_temperature": 3}
    trials = rl.simulate("delta+mine.py:Fatigue", "reversal", subjects=10, fix=fixed, quiet=True)
    trials[["subject", "trial", "choice", "reward"]].to_csv("t.csv", index=False)
    named = "--rule", "delta", "--part", "mine.py:Fatigue", "--part", "lapse", "--only-named"
    status, _, messages = command("discover", "t.csv", *named, "--out", "found")
    assert status == 0, messages
    assert pd.read_csv("found/models.csv")["model"][0] == "delta+mine.py:Fatigue"
    assert (tmp_path / "found/models.svg").exists()


@pytest.mark.slow
def test_it_resumes_and_keeps_to_a_budget(people, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt), rl.resumable(tmp_path / "kept"):
        first = rl.discover(people, **FEW)
        raise KeyboardInterrupt
    brief = rl.discover(people, budget=1e-6, **FEW)
    assert "ended the search early" in brief.text
    assert len(brief.tables["searched"]) < len(first.tables["searched"])
    monkeypatch.setattr(screening, "InFamily", None)
    with rl.resumable(tmp_path / "kept"):
        pd.testing.assert_frame_equal(rl.discover(people, **FEW).table, first.table)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rules": "delta+lapse"}, "by itself"),
        ({"rules": "network"}, "small models"),
        ({"parts": "ddm"}, "choices alone"),
        ({"parts": "stickyness"}, "Did you mean"),
        ({"tie": {"lapse": "2 * bias"}}, "to another or to a number"),
        ({"tie": {"laps": "0.1"}}, "Did you mean"),
        ({"only_named": True}, "at least one"),
        ({"budget": 0}, "above 0"),
    ],
)
def test_a_senseless_search_is_refused(trials, options, words):
    with pytest.raises(rl.RlmapsError, match=words):
        rl.discover(trials, quiet=True, **options)
