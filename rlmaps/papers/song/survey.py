"""Beyond the paper: what feedback weight, gain and boost do together."""

import pandas as pd

from rlmaps.papers.findings import Findings
from rlmaps.papers.song.experiments import Lab
from rlmaps.papers.song.figures import figure, image

WEIGHTS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
GAINS = (0.8, 0.9, 1.0, 1.1, 1.2)
BOOSTS = (0.0, 0.5, 1.0)
RUNS = 20
_MEASURES = {
    "paused_share": "paused share, trials 1401-1500",
    "learning_speed": "rewarded share, first 600 trials",
    "reversal_cost": "extra steps per reward, reversal",
    "late_decay": "extra steps per trial at 6,000",
}


def _cost(table: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Steps per reward in the five sessions after the first reversal, less the five before."""
    sums = [
        table[table["session"].between(first, first + 4)].groupby(keys).sum() for first in (30, 25)
    ]
    after, before = (x["length"] / x["rewards"] for x in sums)
    return after - before


def _over_gains(lab: Lab, weight: float) -> pd.DataFrame:
    curves = lab.curves(RUNS, trials=6000, grid={"gain": GAINS}, feedback_weight=weight)
    means = curves.groupby(["trial", "gain"]).mean()
    lengths = means["length"].unstack()
    measures = (
        means["paused"][1500],
        means["rewarded"].unstack().loc[:600].mean(),
        _cost(lab.reversals(RUNS, weight, {"gain": GAINS}, boost=0.0), ["gain"]),
        lengths.loc[6000] - lengths.min(),
    )
    return pd.DataFrame(dict(zip(_MEASURES, measures, strict=True)))


def _over_boosts(lab: Lab, weight: float) -> pd.DataFrame:
    table = pd.concat(lab.reversals(100, weight, None, boost=x).assign(boost=x) for x in BOOSTS)
    late = table[table["session"].between(42, 46)].groupby("boost").sum()
    return pd.DataFrame(
        {
            "reversal_cost": _cost(table, ["boost"]),
            "late_rewards_per_step": late["rewards"] / late["length"],
        }
    )


def survey(lab: Lab, found: Findings) -> None:
    gains, boosts = (
        pd.concat({weight: measure(lab, weight) for weight in WEIGHTS}, names=["feedback_weight"])
        for measure in (_over_gains, _over_boosts)
    )
    found.tables |= {"map": gains.reset_index(), "map_boost": boosts.reset_index()}
    panels = [image(gains[name].unstack(0), words) for name, words in _MEASURES.items()]
    panels.append(image(boosts["reversal_cost"].unstack(0), _MEASURES["reversal_cost"]))
    panels.append(image(boosts["late_rewards_per_step"].unstack(0), "late rewards per step"))
    found.figure("map", figure, "Feedback weight against gain and boost, simulated", *panels)
    found.paragraphs.append(
        f"The map goes beyond the paper, with {RUNS} runs for each gain and 100 for each boost. "
        "A constant gain acts only through its product with the feedback weight."
    )
