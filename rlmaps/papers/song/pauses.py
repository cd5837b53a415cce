"""Activity and pauses in the instrumental task: Figures 2 and 3a, and their supplements."""

from typing import Any

import numpy as np
import pandas as pd

from rlmaps.papers.findings import Findings
from rlmaps.papers.song.claims import Samples, above, each, report
from rlmaps.papers.song.experiments import LARGE, SMALL, STAGES, Lab, units
from rlmaps.papers.song.figures import bars, by_unit, image, lines, points

PAUSE = 0.01
RUNS = 400
_SPECIFIC = "daeb_specific"


def per_trial(steps: pd.DataFrame, values: np.ndarray) -> Any:
    """Values for each step, grouped by stage and run."""
    keys = [steps[name].reset_index(drop=True) for name in ("stage", "batch", "run")]
    return pd.DataFrame(values).groupby(keys, observed=True)


def by_stage(values: pd.Series) -> Any:
    return values.groupby("stage", observed=True)


def paused_share(steps: pd.DataFrame) -> pd.Series:
    return per_trial(steps, units(steps, "gpe") < PAUSE).mean().mean(axis=1)


def correlations(table: pd.DataFrame, x: str, y: str) -> pd.Series:
    """One for each stage and batch, over its runs and units."""
    return table.groupby(["stage", "batch"], observed=True)[[x, y]].corr()[x].xs(y, level=-1)


def unit_means(steps: pd.DataFrame) -> pd.DataFrame:
    gpe = units(steps, "gpe")
    columns = {
        "mean GPe": gpe,
        "paused share": gpe < PAUSE,
        "mean GPe outside pauses": np.where(gpe < PAUSE, np.nan, gpe),
    }
    return pd.DataFrame(
        {name: per_trial(steps, x).mean().fillna(0).stack() for name, x in columns.items()}
    )


def activity(lab: Lab, found: Findings) -> None:
    samples, panels, means = Samples(), [], {}
    for weight in (LARGE, SMALL):
        steps = lab.stages(RUNS, feedback_weight=weight)
        example = steps[(steps["run"] == 1) & (steps["stage"] == "middle")]
        for area in ("GPe", "GPi"):
            means[weight, area] = per_trial(steps, units(steps, area.lower())).mean().mean(axis=1)
            samples |= each(by_stage(means[weight, area]), f"mean {area}, W = {weight}, {{}}")
            panels.append(
                image(
                    by_unit(units(example, area.lower()), "step"),
                    f"{area}, W = {weight}, trial 600",
                )
            )
        peaks = per_trial(steps, units(steps, "gpe")).max().max(axis=1)
        samples |= each(by_stage(peaks), f"maximum GPe, W = {weight}, {{}}")
        curves = {area: by_stage(means[weight, area]) for area in ("GPe", "GPi")}
        panels.append(lines(curves, "stage", "mean activity", f"W = {weight}"))
    holds = above(means[SMALL, "GPe"], means[LARGE, "GPe"]) and all(
        above(means[weight, "GPi"], means[weight, "GPe"]) for weight in (LARGE, SMALL)
    )
    report(found, "2a-b", "A large W lowers GPe, and GPi stays above GPe", holds, samples, *panels)


def threshold(lab: Lab, found: Findings) -> None:
    samples = Samples()
    late = dict[str, dict[float, pd.Series]](GPe={}, GPi={}, share={})
    for weight in (0.5, 0.6, 0.7, 0.8, 0.82, 0.84, 0.86, 0.88, LARGE):
        steps = lab.stages(RUNS if weight in (LARGE, SMALL) else 100, feedback_weight=weight)
        for area in ("GPe", "GPi"):
            counts = per_trial(steps, units(steps, area.lower()) < PAUSE).sum().sum(axis=1)
            late[area][weight] = counts["late"]
            if weight in (0.5, 0.6, 0.7, 0.8, LARGE):
                samples |= each(by_stage(counts), f"{area} pauses, W = {weight}, {{}}")
        late["share"][weight] = paused_share(steps)["late"]
        samples[f"paused share of GPe, W = {weight}, late"] = late["share"][weight]
    curves = {name: pd.concat(values).groupby(level=0) for name, values in late.items()}
    shares = curves["share"].mean()
    report(
        found,
        "2c",
        "GPe pauses grow with W, and GPi rarely pauses",
        shares.is_monotonic_increasing and above(late["GPe"][LARGE], 5 * late["GPi"][LARGE]),
        samples,
        lines({area: curves[area] for area in ("GPe", "GPi")}, "W", "pauses in trial 1,500"),
        lines({"GPe": curves["share"]}, "W", "paused share of GPe"),
        caveat=f"as a threshold: no pause up to W = {shares.index[shares == 0].max():g}, and half "
        f"of the most by {np.interp(shares.max() / 2, shares, shares.index):.2f}",
    )


def rate_against_pauses(lab: Lab, found: Findings) -> None:
    table, samples = unit_means(lab.stages(RUNS, feedback_weight=LARGE)), Samples()
    for measure in ("mean GPe", "mean GPe outside pauses"):
        samples |= each(
            by_stage(correlations(table, measure, "paused share")),
            f"r of pauses with {measure}, {{}}",
        )
    report(
        found,
        "2d",
        "Less active units pause more, also when paused steps are left out of the mean (S7a-b)",
        all(above([0], r) for r in samples.values()),
        samples,
        *(points(table.loc[stage, 0], "mean GPe", "paused share", stage) for stage in STAGES),
    )


def _signal_to_noise(firsts: pd.DataFrame, name: str) -> float:
    x = units(firsts, name)
    return float(np.mean((x[:, 0] - x[:, 1:].mean(axis=1)) ** 2) / x.var(axis=0).mean())


def pooling(lab: Lab, found: Findings) -> None:
    gains, ranges = {}, {}
    for kind, model, runs in (("pooled", "daeb", 1000), ("action-specific", _SPECIFIC, RUNS)):
        steps = lab.stages(runs, model, feedback_weight=LARGE)
        gains[kind] = (
            steps[steps["step"] == 1]
            .groupby(["stage", "batch"], observed=True)
            .apply(
                lambda x: _signal_to_noise(x, "gpe") / _signal_to_noise(x, "early_gpe"),
                include_groups=False,
            )
        )
        after, before = (per_trial(steps, units(steps, name)) for name in ("gpe", "early_gpe"))
        spans = [x.max().max(axis=1) - x.min().min(axis=1) for x in (after, before)]
        ranges[kind] = spans[0] / spans[1]
    for name, claim, values, what, caveat in (
        (
            "2e",
            "Pooled feedback raises the signal-to-noise ratio",
            gains,
            "SNR",
            "the gain comes from clipping at 0",
        ),
        ("2f", "Pooled feedback keeps more of GPe's range", ranges, "range", ""),
    ):
        samples = Samples()
        for kind, ratios in values.items():
            samples |= each(by_stage(ratios), f"{what} of GPe over E0, {kind}, {{}}")
        holds = all(above(values["pooled"][x], values["action-specific"][x]) for x in STAGES)
        panel = lines(
            {kind: by_stage(x) for kind, x in values.items()}, "stage", f"{what} of GPe over E0"
        )
        report(found, name, claim, holds, samples, panel, caveat=caveat)


def action_specific(lab: Lab, found: Findings) -> None:
    shares = {
        weight: paused_share(
            lab.stages(RUNS if weight == LARGE else 100, _SPECIFIC, feedback_weight=weight)
        )
        for weight in (0.5, 0.8, 0.88, LARGE)
    }
    steps = lab.stages(RUNS, _SPECIFIC, feedback_weight=LARGE)
    gpe = per_trial(steps, units(steps, "gpe"))
    curves = lab.curves(RUNS, _SPECIFIC, feedback_weight=LARGE)
    samples = {
        f"paused share, W = {weight}": x.groupby("run").mean() for weight, x in shares.items()
    }
    samples |= {
        "lowest GPe, W = 0.9": gpe.min().min(axis=1).groupby("run").min(),
        "highest GPe, W = 0.9": gpe.max().max(axis=1).groupby("run").max(),
        "rewarded share, trials 1401-1500": curves["rewarded"][curves["trial"] == 1500],
    }
    report(
        found,
        "S8",
        "With action-specific feedback, pauses are all or none",
        all(x.isin((0, 1)).all() for x in shares.values()),
        samples,
        bars({f"W = {weight}": x for weight, x in shares.items()}, "paused share of GPe"),
        lines({"": curves.groupby("trial")["rewarded"]}, "trial", "rewarded share"),
    )


def selection(lab: Lab, found: Findings) -> None:
    steps = lab.stages(RUNS, feedback_weight=LARGE)
    shares = {
        "units mostly paused": (per_trial(steps, units(steps, "gpe") < PAUSE).mean() > 0.5).mean(
            axis=1
        ),
        "instrumental actions": per_trial(steps, steps["choice"].to_numpy() < 3).mean()[0],
    }
    paused, acting = shares.values()
    report(
        found,
        "3a",
        "Fewer units pause as instrumental actions take over",
        above(paused["early"], paused["late"]) and above(acting["late"], acting["early"]),
        {f"share of {name}, {stage}": x[stage] for name, x in shares.items() for stage in STAGES},
        lines({name: by_stage(x) for name, x in shares.items()}, "stage", "share"),
    )


def usual_state(lab: Lab, found: Findings) -> None:
    curves = lab.curves(RUNS, feedback_weight=LARGE)
    totals = (
        curves[["any_paused", "paused"]].mul(curves["steps"], axis=0).groupby(curves["run"]).sum()
    )
    shares = totals.div(curves.groupby("run")["steps"].sum(), axis=0)
    names = {"any_paused": "steps with a pause", "paused": "paused share of GPe"}
    report(
        found,
        "S13",
        "Every action comes with a pause",
        shares["any_paused"].mean() > 0.99,
        {words: shares[name] for name, words in names.items()},
        lines(
            {words: curves.groupby("trial")[name] for name, words in names.items()},
            "trial",
            "share",
        ),
        caveat="pausing is the usual state, not a brief event",
    )
