"""Setting what was measured beside what the paper claims."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlmaps.papers.findings import Findings
from rlmaps.papers.song.figures import Panel, figure

Samples = dict[str, Any]


def report(
    found: Findings,
    name: str,
    claim: str,
    holds: Any,
    samples: Mapping[str, Any],
    *panels: Panel,
    caveat: str = "",
) -> None:
    """One figure. Each sample has a value for each run, or each batch of runs.

    Args:
        holds: whether the samples bear the claim out; or, as text, a verdict that is neither.
    """
    verdict = holds if isinstance(holds, str) else "holds" if holds else "does not hold"
    for quantity, values in samples.items():
        sample = pd.Series(values, dtype=float).dropna()
        found.judge(
            f"{name}: {quantity}",
            sample.mean(),
            claim,
            verdict,
            sd=sample.std(),
            n=len(sample),
            caveat=caveat,
        )
    found.figure(f"figure_{name}", figure, f"Figure {name}, simulated", *panels)


def each(groups: Any, words: str) -> dict[str, Any]:
    """A sample for each group, named by `words` with the group's key in place of {}."""
    return {words.format(key): values for key, values in groups}


def above(higher: Any, lower: Any) -> bool:
    """Whether one mean exceeds the other by more than two standard errors."""
    a, b = pd.Series(higher, dtype=float), pd.Series(lower, dtype=float)
    errors = pd.Series([a.sem(), b.sem()]).fillna(0)
    return bool(a.mean() - b.mean() > 2 * (errors**2).sum() ** 0.5)
