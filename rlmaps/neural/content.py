"""How much trials' patterns resemble the templates of their features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.keywords import public
from rlmaps.core.steps import features_of
from rlmaps.data.dataset import Data
from rlmaps.errors import DataError, listing
from rlmaps.neural.pairs import read_trials
from rlmaps.neural.patterns import Patterns, fisher_z, unit_rows, usable_voxels
from rlmaps.neural.permutations import between_regions, flipped_means, tested
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, tell


@public
def pattern_content(
    trials: Data,
    patterns: Any,
    templates: Any,
    features: Sequence[str],
    *,
    masks: Mapping[str, Any] | None = None,
    columns: Mapping[str, str | None] | None = None,
    permutations: int = 10_000,
    seed: int = 0,
) -> Result:
    """Correlate each pattern with the templates of its features, for single and compound stimuli.

    `table` has the mean Fisher's z of each kind and their difference, tested by flipping subjects'
    signs; `tables["contrasts"]` compares regions.

    Args:
        trials, patterns, masks: as for `similarity`.
        templates: in the form of the patterns, for each subject, with a row for each of `features`.
    """
    frame, _ = read_trials(trials, columns, (), timed=False)
    source, localiser = Patterns(patterns, masks), Patterns(templates, masks)
    shown = frame["stimulus"].map(features_of)
    has = np.array([np.isin(list(features), each) for each in shown]).reshape(len(frame), -1)
    if not has.any() or localiser.regions != source.regions:
        raise DataError(
            "The templates need the patterns' regions, and features of "
            f"{listing(frame['stimulus'].unique())}."
        )
    is_compound, each, dropped = shown.map(len).to_numpy() > 1, [], 0
    for subject, rows in frame.groupby("subject", sort=False).indices.items():
        for region, pattern, own in zip(
            source.regions, source.of(subject, rows, len(frame)), localiser.of(subject), strict=True
        ):
            place = f"{region} in {subject}"
            if own.shape != (len(features), pattern.shape[1]):
                raise DataError(
                    f"The templates of {place} have shape {own.shape}, not "
                    f"{(len(features), pattern.shape[1])}."
                )
            usable = usable_voxels(pattern, place) & np.isfinite(own).all(axis=0)
            z = fisher_z(
                unit_rows(pattern[:, usable], place)
                @ unit_rows(own[:, usable], f"the templates of {place}").T
            )
            means = (
                pd.DataFrame(z)
                .where(has[rows])
                .mean(axis=1)
                .groupby(is_compound[rows])
                .mean()
                .reindex([False, True])
            )
            each.append([*means, means[False] - means[True]])
            dropped += int((~usable).sum())
    tell([f"Left out {dropped:,} voxels that are empty or constant."] * bool(dropped))
    kinds = pd.Index(["single", "compound", "single - compound"], name="regressor")
    values = np.reshape(each, (-1, len(source.regions), len(kinds)))
    null = flipped_means(values, at_least(1, permutations, "permutations"), seed)
    tables = {
        "content": tested(
            values,
            null,
            pd.MultiIndex.from_product([source.regions, kinds], names=["region", "regressor"]),
        )
    }
    if len(source.regions) > 1:
        tables["contrasts"] = between_regions(values, null, source.regions, kinds)

    def figures() -> dict[str, Any]:
        from rlmaps.plots.neural import weight_figure

        return {"content": weight_figure(tables["content"], unit="Fisher's z with the template")}

    record = record_of(
        "pattern_content", {"features": list(features), "permutations": permutations, "seed": seed}
    )
    return Result(tables, record, draw=figures)
