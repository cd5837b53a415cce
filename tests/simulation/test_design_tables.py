"""A lab's own table of events as the task."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests.papers.test_costa import HA

QUIET = {"cue_noise": 0.001, "eating_noise": 0.001}


@pytest.fixture
def design():
    """Unlike the built-in task's: it devalues O1, after unequal training."""
    rows = [("cond", "A", "O1", None)] * 9 + [("cond", "B", "O2", None)] * 4
    rows += [("dev", None, "O1", 1)] * 2 + [("probe", cue, None, None) for cue in "ABAB"]
    table = pd.DataFrame(rows, columns=["phase", "cue", "outcome", "devalued"])
    return table.assign(event=table.index + 1, session=table.index // 5 + 1)


def test_rats_follow_a_design_without_responses(design):
    rats = rl.simulate("imprecise_map", design[::-1], subjects=2, fix=HA | QUIET, quiet=True)
    second = rats[rats["subject"] == 2].reset_index()[list(design)]
    pd.testing.assert_frame_equal(second, design, check_dtype=False)
    expected = rl.latents("imprecise_map", rats, fix=HA | QUIET, quiet=True)["prediction"]
    np.testing.assert_allclose(rats["response"], expected, atol=0.005)
    with pytest.raises(rl.DataError, match=r"row 0.*need a cue"):
        rl.simulate("imprecise_map", design.assign(cue=None))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        ("imprecise_map", "devaluation", {"sessions": 2}),
        ("imprecise_map_pit", "transfer", {}),
        ("td", "conditioning", {"steps": 3}),
    ],
)
def test_a_simulated_table_is_a_task_with_each_subjects_events_and_misses(model, task, settings):
    first = rl.simulate(model, task, subjects=3, settings=settings, quiet=True)
    first = first.assign(
        group=first["subject"] % 2, response=first["response"].mask(first.index == 2)
    )
    again = rl.simulate(model, first, seed=1, quiet=True)
    events = [name for name in first if name != "response" and not name.startswith("true_")]
    pd.testing.assert_frame_equal(again[events], first[events], check_dtype=False)
    assert (again["response"].isna() == first["response"].isna()).all()
    assert (again["response"] != first["response"]).mean() > 0.9
    # It would refuse responses beyond their limits.
    rl.prepared(model, again)


@pytest.mark.slow
def test_a_design_can_be_recovered_and_planned(design):
    options = {"fix": {"cue_noise": 1, "eating_noise": 1}, "quiet": True}
    table = rl.recover("imprecise_map", design, datasets=30, **options).table
    assert table.set_index("parameter")["rank_correlation"]["cue_gain"] > 0.7
    planned = {"effect": {"cue_gain": 0.3}, "subjects": 15, "studies": 4, "test": "t"}
    assert rl.power("imprecise_map", design, **planned, **options).table["power"].item() == 1
    with pytest.raises(rl.RlmapsError, match="would lose a phase"):
        rl.recover("imprecise_map", design, trials=10, **options)
