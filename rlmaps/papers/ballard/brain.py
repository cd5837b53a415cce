"""The prediction-error regressors, and the pattern analyses on simulated regions."""

import numpy as np
import pandas as pd

import rlmaps as rl
from rlmaps.papers.ballard import regions
from rlmaps.papers.ballard.behaviour import run_indices
from rlmaps.papers.findings import Findings
from rlmaps.plots.neural import weight_figure

_FEATURE, _DIFFERENCE = "prediction_error", "prediction_error_conjunctive_minus_feature"


def _errors(trials: pd.DataFrame) -> pd.DataFrame:
    """The paper's regressors take one learning rate for everyone, and outcomes of ±1."""
    signed = trials.assign(reward=2 * trials["reward"] - 1)
    made = rl.regressors(
        ["feature", "conjunctive"], signed, fix={"learning_rate": 0.56}, duration=2, quiet=True
    )
    return trials.merge(
        made.table, on=["subject", "run", "onset"], how="left", suffixes=("_fitted", "")
    )


def regressors(trials: pd.DataFrame, found: Findings) -> None:
    both = _errors(trials)
    feature, difference = both[_FEATURE], both[_DIFFERENCE]
    found.add(
        "regressors, feature error with the difference, r", feature.corr(difference), -0.59, 0.05
    )
    found.add(
        "regressors, the difference with the target, r",
        difference.corr(both["reward"]),
        -0.28,
        0.05,
    )
    found.add(
        "regressors, feature error with conjunctive error, r",
        feature.corr(feature + difference),
        0.79,
        0.05,
    )
    for column, ours in (("PE", feature), ("PE_mb", difference)):
        if column in both:
            found.add(
                f"regressors, largest difference from the files' {column}",
                (ours - both[column]).abs().max(),
                0,
                1e-6,
            )
    found.tables["regressors"] = both[
        ["subject", "run", "onset", "stimulus", _FEATURE, _DIFFERENCE]
    ]


def patterns(latents: dict[str, pd.DataFrame], found: Findings, seed: int) -> None:
    trials = latents["value_spread"].reset_index(drop=True)
    activity, templates = regions.simulate(trials, seed)
    similar = rl.similarity(trials, activity, mixed=True, seed=seed, quiet=True)
    over_time = rl.similarity(trials, activity, epoch=True, seed=seed, quiet=True).table
    content = rl.pattern_content(trials, activity, templates, "BC", seed=seed)
    rows = pd.concat(
        [similar.table, over_time[over_time["regressor"].str.contains("epoch")], content.table]
    )
    for row in rows[~rows["regressor"].isin(["response", "target"])].itertuples():
        found.simulation(f"{row.region} region, {row.regressor}, weight", row.weight)
        found.simulation(f"{row.region} region, {row.regressor}, corrected p", row.p_fdr)
    found.tables |= {f"simulated_regions_{name}": x for name, x in similar.tables.items()}
    found.tables |= {f"simulated_regions_content_{name}": x for name, x in content.tables.items()}
    found.figure("similarity", weight_figure, similar.table, "On simulated regions. ")
    found.figure(
        "pattern_content", weight_figure, content.table, "On simulated regions. ", "Fisher's z"
    )
    _links(trials, similar.tables["runs"].merge(run_indices(latents).reset_index()), found, seed)
    found.paragraphs.append(
        "The pattern analyses run on SIMULATED regions, with a feature, a conjunctive or a value "
        "code planted in them, or none. They show that each analysis finds its code, and say "
        "nothing about the brain. No link across runs is planted, so those tests should find "
        "none."
    )


def _links(trials: pd.DataFrame, runs: pd.DataFrame, found: Findings, seed: int) -> None:
    both, random = _errors(trials), np.random.default_rng([seed, 1])
    striatum = 0.3 * both[_FEATURE] + 0.3 * both[_DIFFERENCE] + random.standard_normal(len(both))
    fitted = rl.regress(
        striatum,
        both,
        ["reward", _FEATURE, _DIFFERENCE],
        by="run",
        random_slopes=False,
        drift=False,
    )
    for row in fitted.table.iloc[1:].itertuples():
        found.simulation(f"striatum (0.3 of each error planted), {row.term}, weight", row.weight)
    runs = runs[runs["region"] == "conjunctive"].merge(
        fitted.tables["slopes"][["subject", "run", _DIFFERENCE]]
    )
    for words, signal, on, paper in (
        ("striatal conjunctive signal on overlap", _DIFFERENCE, ["overlap"], -3.43),
        (
            "overlap on the index of conjunctive learning",
            "overlap",
            ["conjunctive_index", "engagement"],
            None,
        ),
        (
            "mean activity on the index of conjunctive learning",
            "activity",
            ["conjunctive_index", "engagement"],
            3.1,
        ),
    ):
        found.simulation(
            f"across runs, {words}, t",
            rl.regress(signal, runs, on, random_slopes=False, drift=False).table["t"][1],
            paper,
        )
