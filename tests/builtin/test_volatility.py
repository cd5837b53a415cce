"""The filters against hgfx, at the corners of their bounds, and on tables of inputs."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.core.parameters import declarations

# From hgfx 1.0.0: `ehgf_binary` with `unitsq_sgm`, and `ehgf` on the inputs' walk. The case that
# reaches the limits of the predictions is shorter, since there rounding errors grow.
HGFX = json.loads((Path(__file__).parent / "hgfx.json").read_text())
LEVELS = ["mean", "variance", "volatility", "volatility_variance"]


@pytest.fixture
def inputs():
    return pd.DataFrame({name: list(map(int, HGFX[name])) for name in ("input", "choice")}).assign(
        subject=1
    )


def as_walk(inputs):
    walk = (2 * inputs["input"] - 1).cumsum() / 10
    return inputs[["subject"]].assign(input=walk, response=walk.shift(fill_value=0))


@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_hgf_matches_hgfx(inputs, kind):
    name, table = ("hgf", inputs) if kind == "binary" else ("hgf_continuous", as_walk(inputs))
    for theirs in HGFX[kind]:
        ours = rl.latents(name, table[: theirs["trials"]], fix=theirs["values"], quiet=True)
        np.testing.assert_allclose(ours[LEVELS].iloc[-1], theirs["last"], rtol=1e-8)
        if kind == "binary":
            assert ours["loglik"].sum() == pytest.approx(theirs["loglik"], rel=1e-8)


def test_an_input_teaches_on_a_missed_trial_and_a_reward_does_not(inputs):
    def means(table):
        return rl.latents("hgf", table, fix=HGFX["binary"][0]["values"], quiet=True)["mean"]

    missed = inputs.assign(choice=inputs["choice"].mask(inputs.index % 7 == 3))
    np.testing.assert_allclose(means(missed), means(inputs))
    paid = missed.assign(reward=1 * (missed["choice"] == missed["input"])).drop(columns="input")
    np.testing.assert_allclose(means(paid)[paid["choice"].notna()], means(paid.dropna()))
    with pytest.raises(rl.DataError, match="Every reward is above 0"):
        means(paid.assign(reward=paid["reward"] + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["hgf", "hgf_continuous", "volatile_kalman", "volatile_kalman_continuous"]
)
def test_no_values_within_the_bounds_stop_the_filter(inputs, name):
    """All parameters, the fixed ones too, at every corner of their bounds and at random."""
    declared, long = declarations(rl.model(name)), pd.concat([inputs] * 4, ignore_index=True)
    ends = np.array([(x.low, x.high) for x in declared.values()])
    inside = np.random.default_rng(0).uniform(*ends.T, (200, len(ends)))
    points = pd.DataFrame([*itertools.product(*ends), *inside], columns=list(declared))
    table = as_walk(long) if "continuous" in name else long
    table = pd.concat([table.assign(subject=i) for i in points.index])
    found = rl.latents(
        name, table, parameters=points.assign(subject=points.index), free=list(declared), quiet=True
    )
    assert np.isfinite(found["loglik"]).all()
    assert (found.filter(like="variance") > 0).all(axis=None)
