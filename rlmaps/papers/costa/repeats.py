"""One simulated cohort says little, so the main results are also found in many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import rlmaps as rl
from rlmaps.papers.costa import behaviour, cohort, figures, modelling
from rlmaps.papers.costa.modelling import (
    MEASURES,
    PAPERS_CORRELATIONS,
    PAPERS_RECOVERY,
    PAPERS_TESTS,
)
from rlmaps.papers.findings import Findings

COHORTS = 50
_MODEL = "imprecise_map"
_MEDIAN = f"median of {COHORTS} cohorts"


def devaluation(events: pd.DataFrame, found: Findings, seed: int) -> None:
    """The first cohort is the one that the other results are of."""
    fits, names = modelling.fit(_MODEL, events), list(PAPERS_RECOVERY[_MODEL])
    predicted = modelling.predictions(_MODEL, events, fits)
    again = modelling.refits(_MODEL, events, predicted, seed + 1)
    rats = fits.join(behaviour.summaries(events))
    rats = rats.join(events.groupby("subject").first().filter(regex="^(true_|cohort$)"))
    cohorts, groups = [own for _, own in rats.groupby("cohort")], list(rats["group"].unique())

    def median(first: str, second: str) -> float:
        return float(np.median([own[first].corr(own[second]) for own in cohorts]))

    for (name, measure), paper in PAPERS_CORRELATIONS.items():
        quantity = f"{_MODEL}, {name} against {MEASURES[measure]}, r, {_MEDIAN}"
        found.add(quantity, median(name, measure), paper, 0.2)
    each = pd.concat(modelling.recovery(own[names], again.loc[own.index, names]) for own in cohorts)
    recovered = each.groupby(level=0).median()
    for name, paper in PAPERS_RECOVERY[_MODEL].items():
        r, rank = recovered.loc[name]
        found.add(f"{_MODEL}, recovery of {name}, r, {_MEDIAN}", r, paper, 0.15)
        found.add(f"{_MODEL}, recovery of {name}, rank correlation, {_MEDIAN}", rank)
        found.add(
            f"{_MODEL}, fitted against generating {name}, r, {_MEDIAN}",
            median(name, f"true_{name}"),
        )
    found.paragraphs.append(
        f"As the {_MEDIAN}, {modelling.about_rates(recovered)} Even that flatters, since the true "
        "values are earlier fits."
    )
    signs = {x: t for (model, x), (t, _) in PAPERS_TESTS.items() if model == _MODEL}
    words = {name: f"the group difference in fitted {name}" for name in signs}
    words["difference"] = "the probe's group × cue interaction"
    sentences = [
        _how_often(
            found,
            what,
            [behaviour.between(x[name], x, groups) for x in cohorts],
            signs.get(name, -1),
        )
        for name, what in words.items()
    ]
    found.paragraphs.append(" ".join(sentences))


def _how_often(found: Findings, what: str, tests: Sequence[Any], sign: float) -> str:
    """At p < 0.05, and in the paper's direction."""
    shows = [test.pvalue < 0.05 and test.statistic * sign > 0 for test in tests]
    found.add(f"{what}, share of {COHORTS} cohorts that show it", np.mean(shows))
    return (
        f"This cohort {'shows' if shows[0] else 'does not show'} {what} (t = "
        f"{tests[0].statistic:.2f}, p = {tests[0].pvalue:.3f}), and {sum(shows)} of {len(shows)} "
        "cohorts do."
    )


def transfer(found: Findings, seed: int) -> None:
    name, many = "imprecise_map_pit", [cohort.transfer_cohort(seed + k) for k in range(COHORTS)]
    fitted = rl.fit(name, many[0], method="wls", quiet=True)
    rows = rl.latents(name, many[0], parameters=fitted, quiet=True)
    tests = [x[x["phase"] == "test"].set_index("subject") for x in many]
    fits = fitted.table.set_index("subject").join(tests[0][["group", "true_imprecision"]])
    means, groups = fits.groupby("group")["imprecision"].mean(), list(fits["group"].unique())
    ratio = means["ArchT"] / means["eYFP"]
    found.add("transfer, fitted imprecision, ArchT over eYFP", ratio, 1.6, 0.4)
    # The two levers' ratios sum to 1, so the interaction's F is the square of this t.
    between = [behaviour.between(test["response"], test, groups) for test in tests]
    f, p = between[0].statistic ** 2, between[0].pvalue
    found.test("transfer, group × lever, F(1, 14)", f, p, 6.49, stats.f.sf(6.49, 1, 14))
    found.add(
        "transfer, fitted against generating imprecision, r",
        fits["imprecision"].corr(fits["true_imprecision"]),
    )
    for group, mean in tests[0].groupby("group")["response"].mean().items():
        found.add(f"transfer, mean same-lever ratio, {group}", mean)
    found.tables["fits_transfer_simulated"] = fits.reset_index()
    found.figure("transfer", figures.transfer, rows, fits)
    found.paragraphs.append(
        "Transfer is always of simulated rats, whose groups differ in their mean imprecision. "
        + _how_often(found, "the transfer test's group × lever interaction", between, -1)
    )
