"""Which properties of two trials make their activity patterns alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.keywords import public
from rlmaps.data.dataset import Data
from rlmaps.data.options import as_tuple
from rlmaps.errors import DataError, unknown
from rlmaps.neural.pairs import Pairs, read_trials
from rlmaps.neural.patterns import Patterns, fisher_z, unit_rows, usable_voxels, whitened
from rlmaps.neural.permutations import (
    between_regions,
    flipped_means,
    shuffled_means,
    tested,
    too_few,
)
from rlmaps.neural.regression import mixed_model
from rlmaps.results.output import paths_among, record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, progress, tell

SCHEMES = ("signs", "entries")
MOST_PERMUTATIONS = 100_000
_MOST_CONTRASTED = 20


@public
def similarity(
    trials: Data,
    patterns: Any,
    *,
    masks: Mapping[str, Any] | None = None,
    residuals: Any = None,
    signals: str | Sequence[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    scheme: str = "signs",
    permutations: int = 10_000,
    epoch: bool = False,
    mixed: bool = False,
    seed: int = 0,
    quiet: bool = False,
) -> Result:
    """Regress the correlations between trials' patterns, within runs, on what the trials share.

    `table` has each region's mean weights with their p values. `tables` adds `contrasts` between up
    to 20 regions, the weights of `subjects`, and those of `runs` beside their mean activity.

    Args:
        trials: a row for each pattern, with subject, run, onset, stimulus, and perhaps reward.
        patterns: by region, one array for all rows or a dict of one per subject; or such an .npz
            file; or 4D images, as in "betas/{subject}.nii.gz", with `masks` by region.
        residuals: in the same form, for each subject, to prewhiten with.
        signals: columns whose closeness is a regressor; by default `updated_value` and
            `prediction_error`, if present.
        scheme: "signs" flips subjects' weights, with a flexible term for the time between trials.
            "entries" shuffles the similarities, as the paper does, and rejects far too often.
        epoch: add the first signal's change from early to late in a run.
        mixed: add `mixed`, a mixed model of the weights with an intercept for each subject.
    """
    if scheme not in SCHEMES:
        raise unknown("scheme", scheme, SCHEMES)
    if at_least(1, permutations, "permutations") > MOST_PERMUTATIONS:
        raise DataError(f"permutations must be at most {MOST_PERMUTATIONS:,}.")
    frame, names = read_trials(trials, columns, None if signals is None else as_tuple(signals))
    source = Patterns(patterns, masks)
    noise = None if residuals is None else Patterns(residuals, masks)
    subjects, regions = frame.groupby("subject", sort=False).indices, source.regions
    if len(subjects) < 2 or (noise and noise.regions != regions):
        raise DataError(
            "The tests need two or more subjects, and any residuals the regions of the patterns, "
            "in their order."
        )
    solvers, similarities, runs, dropped = [], [], [], 0
    with progress(len(subjects), "Correlating", quiet) as bar:
        for subject, rows in subjects.items():
            own = frame.iloc[rows]
            pairs = Pairs.of(own, names, epoch, flexible_time=scheme == "signs")
            z, activity, excluded = _correlate(
                subject, pairs, source.of(subject, rows, len(frame)), noise, regions
            )
            solvers.append(pairs.solver())
            similarities.append(z)
            runs += _by_run(own, pairs, z, activity, regions)
            dropped += excluded
            bar.update()
    weights = np.stack([(solver @ z).T for solver, z in zip(solvers, similarities, strict=True)])
    at_least(0, seed, "seed")
    null = (
        flipped_means(weights, permutations, seed)
        if scheme == "signs"
        else shuffled_means(solvers, similarities, permutations, seed)
    )
    regressors = pd.Index(pairs.tested.columns, name="regressor")
    tables = {
        "similarity": tested(
            weights,
            null,
            pd.MultiIndex.from_product([regions, regressors], names=["region", "regressor"]),
        )
    }
    if 1 < len(regions) <= _MOST_CONTRASTED:
        tables["contrasts"] = between_regions(weights, null, regions, regressors)
    index = pd.MultiIndex.from_product([subjects, regions], names=["subject", "region"])
    tables["subjects"] = pd.DataFrame(
        weights.reshape(len(index), -1), index, list(regressors)
    ).reset_index()
    tables["runs"] = pd.concat(runs, ignore_index=True)
    if mixed:
        tables["mixed"] = _mixed(tables["subjects"])
    incomplete = int(frame.filter([*names, "reward"]).isna().any(axis=1).sum())
    text = (
        f"{len(subjects)} subjects, {len(regions)} regions, {permutations:,} permutations of "
        f"{scheme}. Left out: {dropped:,} voxels that are empty or constant, and {incomplete:,} "
        "trials that lack a value."
    )
    warning = too_few(len(subjects)) * (scheme == "signs")
    text = f"{text} {warning}".strip()
    tell([text], quiet and not (dropped or incomplete or warning))

    def figures() -> dict[str, Any]:
        from rlmaps.plots.neural import weight_figure

        return {"similarity": weight_figure(tables["similarity"])}

    paths = paths_among(data=trials, patterns=patterns, residuals=residuals)
    options = {
        "signals": names,
        "scheme": scheme,
        "permutations": permutations,
        "epoch": epoch,
        "seed": seed,
    }
    return Result(tables, record_of("similarity", paths | options), text, figures)


def _correlate(
    subject: Any, pairs: Pairs, patterns: Any, noise: Patterns | None, regions: list[str]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Fisher's z by pair and region, mean activity by trial and region, and the voxels left out."""
    z, activity, dropped = [], [], 0
    residuals = noise.of(subject) if noise else [None] * len(regions)
    for region, pattern, own in zip(regions, patterns, residuals, strict=True):
        place = f"{region} in {subject}"
        usable = usable_voxels(pattern, place)
        if own is not None:
            if own.shape[1] != pattern.shape[1]:
                raise DataError(
                    f"{place} has {pattern.shape[1]} voxels, but its residuals {own.shape[1]}."
                )
            usable &= usable_voxels(own, f"the residuals of {place}")
        kept, dropped = pattern[:, usable], dropped + int((~usable).sum())
        rows = unit_rows(kept if own is None else whitened(kept, own[:, usable]), place)
        z.append(fisher_z((rows @ rows.T)[pairs.first, pairs.second]))
        activity.append(kept.mean(axis=1))
    return np.transpose(z), np.transpose(activity), dropped


def _by_run(
    trials: pd.DataFrame, pairs: Pairs, z: np.ndarray, activity: np.ndarray, regions: list[str]
) -> list[pd.DataFrame]:
    pieces = []
    for run in pd.unique(pairs.run):
        rows = pairs.run == run
        weights = dict(zip(pairs.tested, pairs.solver(rows) @ z[rows], strict=True))
        labels = {"subject": trials["subject"].iloc[0], "run": run, "region": regions}
        pieces.append(
            pd.DataFrame(
                labels | weights | {"activity": activity[trials["run"] == run].mean(axis=0)}
            )
        )
    return pieces


def _mixed(subjects: pd.DataFrame) -> pd.DataFrame:
    """For each regressor: its weight in the first region, and each other region's difference."""
    design = pd.get_dummies(
        pd.Categorical(subjects["region"], subjects["region"].unique()), dtype=float
    )
    first = design.columns[0]
    design = design.assign(**{first: 1.0}).rename(
        columns=lambda x: x if x == first else f"{x} - {first}"
    )
    usable = subjects.iloc[:, 2:].dropna(axis=1, how="all")
    fits = {name: mixed_model(x, design, subjects["subject"]) for name, x in usable.items()}
    return pd.concat(fits, names=["regressor"]).reset_index(0).reset_index(drop=True)
