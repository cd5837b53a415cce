"""The three-cue task: Figures 3c and 3d, and their supplements."""

import numpy as np
import pandas as pd

from rlmaps.papers.findings import Findings
from rlmaps.papers.song.claims import Samples, above, each, report
from rlmaps.papers.song.experiments import STAGES, Lab, units
from rlmaps.papers.song.figures import bars, lines, points
from rlmaps.papers.song.pauses import PAUSE, RUNS, by_stage, correlations, per_trial, unit_means

# Recorded states and actions count from 0.
_CUES = {"reward": 10, "neutral": 13, "aversive": 16}
_LICK, _BLINK = 0, 1
_EVENTS = {"cue": 11, "outcome": 12}


def _at_stages(lab: Lab) -> pd.DataFrame:
    steps = lab.cues(RUNS)
    stage = pd.Categorical(
        steps["trial"].map({x: name for name, x in STAGES.items()}), list(STAGES)
    )
    return steps.assign(stage=stage)[~stage.isna()]


def rate_against_pauses(lab: Lab, found: Findings) -> None:
    table = unit_means(_at_stages(lab))
    samples = each(
        by_stage(correlations(table, "mean GPe", "paused share")), "r of pauses with mean GPe, {}"
    )
    report(
        found,
        "S7c",
        "Less active units pause more in the three-cue task too",
        all(above([0], r) for r in samples.values()),
        samples,
        *(points(table.loc[stage, 0], "mean GPe", "paused share", stage) for stage in STAGES),
    )


def responses(lab: Lab, found: Findings) -> None:
    steps = lab.cues(RUNS).query("trial > 1500").reset_index(drop=True)
    trial = [steps["run"], steps["trial"]]
    gpe = pd.Series(units(steps, "gpe").mean(axis=1))
    steps["change"] = gpe - gpe.where(steps["step"] <= 10).groupby(trial).transform("mean")
    steps["cue"] = (
        steps["stimulus"].where(steps["step"] == _EVENTS["cue"]).groupby(trial).transform("max")
    )
    firsts = steps[steps["trial"] == steps.groupby(["run", "cue"])["trial"].transform("min")]
    kinds = {name: firsts[firsts["cue"] == state] for name, state in _CUES.items()}
    changes = {name: x["change"][x["step"] == _EVENTS["cue"]] for name, x in kinds.items()}
    report(
        found,
        "3c",
        "GPe responds most to the reward cue",
        all(above(changes["reward"], changes[other]) for other in ("neutral", "aversive")),
        each(changes.items(), "GPe less baseline, {} cue"),
        lines(
            {name: x.groupby("step")["change"] for name, x in kinds.items()},
            "step (11 is the cue)",
            "GPe less baseline",
        ),
    )


def changes_against_pauses(lab: Lab, found: Findings) -> None:
    steps, samples, panels = _at_stages(lab), Samples(), []
    x, y = "change in GPe", "change in paused share"

    def means(rows: pd.DataFrame) -> pd.DataFrame:
        gpe = units(rows, "gpe")
        return pd.DataFrame(
            {x: per_trial(rows, gpe).mean().stack(), y: per_trial(rows, gpe < PAUSE).mean().stack()}
        )

    for event, step in _EVENTS.items():
        table = means(steps[steps["step"] == step]) - means(steps[steps["step"] <= 10])
        samples |= each(by_stage(correlations(table, x, y)), f"r at the {event}, {{}}")
        small = correlations(table[table[x].abs() <= 0.05], x, y)
        samples[f"r at the {event}, late, without changes above 0.05"] = small["late"]
        panels += [points(table.loc[stage, 0], x, y, f"{event}, {stage}") for stage in STAGES]
    claim = "Units that respond more pause less, at all stages and without large changes (S10)"
    report(found, "3d", claim, all(above([0], r) for r in samples.values()), samples, *panels)


def learning(lab: Lab, found: Findings) -> None:
    steps = lab.cues(RUNS).query("trial > 1500")
    places = {
        "baseline": range(10),
        "neutral": (13, 14),
        "reward cue": (10,),
        "reward": (11,),
        "air puff": (17,),
    }
    rows = {name: steps[np.isin(steps["stimulus"], states)] for name, states in places.items()}
    licks, blinks = (
        {name: (x["choice"] == action).groupby(x["run"]).mean() for name, x in rows.items()}
        for action in (_LICK, _BLINK)
    )
    chance = blinks["air puff"].mean()
    is_learned = all(licks[name].mean() > 0.8 for name in ("reward cue", "reward"))
    report(
        found,
        "S9b",
        "The task is learned",
        is_learned
        and (chance > 0.8 or (above(blinks["air puff"], blinks["baseline"]) and "holds in part")),
        each(licks.items(), "licking, {}") | each(blinks.items(), "blinking, {}"),
        bars({name.replace(" ", ", "): x for name, x in licks.items()}, "share of licks"),
        bars({name.replace(" ", ", "): x for name, x in blinks.items()}, "share of blinks"),
        caveat=f"blinking is only partly learned: it avoids {chance:.0%} of the air puffs"
        * bool(chance <= 0.8),
    )
