"""The whole reproduction."""

import os
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import rlmaps as rl
from rlmaps.papers.costa import behaviour, cohort, figures, modelling
from rlmaps.papers.costa.modelling import PAPERS_RECOVERY
from rlmaps.papers.findings import Findings
from rlmaps.runtime.chunks import progress

COHORTS = 10
_HA, _HB = PAPERS_RECOVERY
# The paper's t values follow from its p values, if those are uncorrected.
_PAPERS_TESTS = {
    (_HA, "imprecision"): (2.34, 0.027),
    (_HA, "cue_gain"): (-2.16, 0.04),
    (_HB, "model_free_rate"): (2.93, 0.007),
}
_PAPERS_CORRELATIONS = {
    ("imprecision", "difference"): -0.89,
    ("imprecision", "late"): 0.055,
    ("cue_gain", "late"): 0.77,
    ("cue_gain", "difference"): 0.02,
}
_PAPERS_TRADEOFF = {
    _HA: ("cue_gain", "transition_rate", -0.57),
    _HB: ("cue_gain", "model_free_weight", -0.54),
}
_MEASURES = {"difference": "probe difference", "late": "late conditioning"}


def run(data: str | os.PathLike[str] | None, seed: int, quiet: bool) -> Findings:
    found = Findings(simulated=data is None)
    if data is None:
        many = cohort.cohorts(COHORTS, seed)
        events = many[many["cohort"] == 0].drop(columns="cohort")
        found.tables["simulated_rats"] = events
        found.paragraphs.append(
            "Costa et al. (2023), reimplemented from the text, on SIMULATED rats: the real ones "
            "are not public. They follow imprecise_map, with group means of cue_gain and "
            "imprecision that were tuned toward the paper's statistics. So the group "
            "differences, the correlations with behaviour and any advantage of imprecise_map are "
            "there by construction, and confirm nothing. What the simulation does test is "
            "whether the parameters can be recovered on this design."
        )
    else:
        events = _lab_events(data)
        found.paragraphs.append(
            f"The analyses of Costa et al. (2023), reimplemented from the text, on {data}."
        )
    groups = sorted(
        events["group"].unique(), key=lambda name: name.casefold() not in ("ctrl", "control")
    )
    rats = behaviour.summaries(events)
    behaviour.analyse(events, rats, groups, found)
    predicted = {}
    with progress(len(PAPERS_RECOVERY) + 1, "Reproducing", quiet) as bar:
        for name in PAPERS_RECOVERY:
            predicted[name] = _hypothesis(name, events, rats, groups, found, seed)
            bar.update()
        if data is None:
            _over_cohorts(many, found, seed)
        _transfer(found, seed)
    found.figure(
        "behaviour",
        figures.behaviour,
        events.assign(**predicted),
        groups,
        list(predicted),
        found.label,
    )
    found.figure("map", figures.maps, {value: _learned_map(value) for value in (0.1, 1.0)})
    return found


def _lab_events(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The table as the model reads it, with the group of each rat."""
    data = rl.read(path)
    events = rl.prepared(_HA, data, keep=["group", "session"])
    if events.groupby("subject")["group"].nunique().max() > 1 or events["group"].nunique() != 2:
        raise rl.DataError("The analyses need two groups, and one group for each rat.")
    if (
        events["response"][events["phase"] == "probe"].isna().all()
        or events.groupby("group")["subject"].nunique().min() < 2
    ):
        raise rl.DataError(
            "The analyses need probe responses, and at least two rats in each group."
        )
    session = pd.to_numeric(events["session"], errors="coerce")
    if session[events["phase"] == "cond"].isna().any():
        raise rl.DataError("'session' must number the days of conditioning.")
    return events.assign(session=session, group=events["group"].astype(str))


def _hypothesis(
    name: str,
    events: pd.DataFrame,
    rats: pd.DataFrame,
    groups: list[str],
    found: Findings,
    seed: int,
) -> pd.Series:
    fits, names = modelling.fit(name, events), list(PAPERS_RECOVERY[name])
    predicted, both = modelling.predictions(name, events, fits), fits.join(rats)
    found.tables[f"fits_{name}"] = both.reset_index()
    found.add(f"{name}, mean weighted squared error", fits["loss"].mean())
    for parameter in names:
        test = stats.ttest_ind(
            *(both[parameter][both["group"] == group].dropna() for group in groups[::-1])
        )
        quantity = f"{name}, {parameter}, {groups[1]} less {groups[0]}"
        found.test(
            f"{quantity}, t",
            test.statistic,
            test.pvalue,
            *_PAPERS_TESTS.get((name, parameter), (None, None)),
        )
        found.add(f"{quantity}, Bonferroni p", min(test.pvalue * len(names), 1))
    found.figure(f"parameters_{name}", figures.parameters, both, names, groups, name + found.label)
    if name == _HA:
        for (parameter, measure), paper in _PAPERS_CORRELATIONS.items():
            found.add(
                f"{name}, {parameter} against {_MEASURES[measure]}, r",
                both[parameter].corr(both[measure]),
                paper,
                0.2,
            )
        found.figure(
            "correlations",
            figures.correlations,
            both,
            list(_PAPERS_CORRELATIONS),
            _MEASURES,
            groups,
            found.label,
        )

    again = modelling.refits(name, events, predicted, seed + 1)
    recovered = fits[names].corrwith(again[names])
    for parameter, paper in PAPERS_RECOVERY[name].items():
        found.add(f"{name}, recovery of {parameter}, r", recovered[parameter], paper, 0.15)
    matrix = modelling.tradeoffs(name, events, fits, predicted, seed + 2)
    first, second, paper = _PAPERS_TRADEOFF[name]
    found.add(f"{name}, trade-off of {first} with {second}, r", matrix[first][second], paper, 0.2)
    found.tables[f"tradeoffs_{name}"] = matrix.rename_axis("parameter").reset_index()
    found.figure(
        f"recovery_{name}", figures.recovery, fits[names], again[names], matrix, name + found.label
    )
    if name == _HA and not found.simulated:
        found.paragraphs.append(_about_rates(recovered))
    return predicted


def _about_rates(recovered: pd.Series) -> str:
    value, transition = recovered["value_rate"], recovered["transition_rate"]
    verdict = "less well than" if value + transition < 1.4 else "as well as"
    return (
        f"The rates recover {verdict} the paper reports: value_rate at r = {value:.2f} (paper: "
        f"0.8) and transition_rate at {transition:.2f} (paper: 0.6). Even that flatters, since "
        "the true values are earlier fits."
    )


def _over_cohorts(events: pd.DataFrame, found: Findings, seed: int) -> None:
    """One cohort of 28 says little, so the main numbers are also given as medians."""
    fits, names = modelling.fit(_HA, events), list(PAPERS_RECOVERY[_HA])
    again = modelling.refits(_HA, events, modelling.predictions(_HA, events, fits), seed + 3)
    firsts = events.groupby("subject").first()
    both = fits.join(behaviour.summaries(events))

    def median(a: pd.Series, b: pd.Series) -> float:
        return float(a.groupby(firsts["cohort"]).corr(b).median())

    of = f"median of {COHORTS} cohorts"
    for (parameter, measure), paper in _PAPERS_CORRELATIONS.items():
        found.add(
            f"{_HA}, {parameter} against {_MEASURES[measure]}, r, {of}",
            median(both[parameter], both[measure]),
            paper,
        )
    recovered = pd.Series({name: median(fits[name], again[name]) for name in names})
    for name, paper in PAPERS_RECOVERY[_HA].items():
        found.add(f"{_HA}, recovery of {name}, r, {of}", recovered[name], paper)
        found.add(
            f"{_HA}, fitted against generating {name}, r, {of}",
            median(fits[name], firsts[f"true_{name}"]),
        )
    found.paragraphs.append(f"Over {COHORTS} cohorts: {_about_rates(recovered)}")


def _transfer(found: Findings, seed: int) -> None:
    name, rows = "imprecise_map_pit", cohort.transfer_cohort(seed)
    fitted = rl.fit(name, rows, method="wls", quiet=True)
    rows = rl.latents(name, rows, parameters=fitted, quiet=True)
    test = rows[rows["phase"] == "test"].set_index("subject")
    fits = fitted.table.set_index("subject").join(test[["group", "true_imprecision"]])
    levers = pd.concat(
        [test.assign(lever="same"), test.assign(lever="different", response=1 - test["response"])]
    )
    means = fits.groupby("group")["imprecision"].mean()
    numbers: list[tuple[str, Any, Any]] = [
        ("fitted imprecision, ArchT over eYFP", means["ArchT"] / means["eYFP"], 1.6),
        (
            "group × lever, F(1, 14)",
            rl.anova(levers.reset_index(), "response", ["lever"], "group")["F"]["group × lever"],
            6.49,
        ),
        (
            "fitted against generating imprecision, r",
            fits["imprecision"].corr(fits["true_imprecision"]),
            None,
        ),
        *(
            (f"mean same-lever ratio, {group}", x, None)
            for group, x in test.groupby("group")["response"].mean().items()
        ),
    ]
    for quantity, ours, paper in numbers:
        found.judge(f"transfer, {quantity}", ours, paper, "simulated subjects")
    found.tables["fits_transfer_simulated"] = fits.reset_index()
    found.figure("transfer", figures.transfer, rows, fits)
    found.paragraphs.append(
        "The transfer model is always shown on simulated rats, whose groups differ by construction."
    )


def _learned_map(imprecision: float) -> pd.DataFrame:
    model = rl.model(
        _HA,
        devalued_reward=-55,
        cue_gain=0.7,
        value_rate=1.2,
        transition_rate=2,
        imprecision=imprecision,
    )
    events = rl.simulate(model, "devaluation", subjects=1, quiet=True)
    last = rl.latents(model.replace(cue_noise=1, eating_noise=1), events, quiet=True).iloc[-1]
    chances = np.array([[last[f"map_{cue}_{outcome}"] for outcome in ("O1", "O2")] for cue in "AB"])
    return pd.DataFrame(chances, ["A", "B"], ["O1", "O2"])
