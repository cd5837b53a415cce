"""The whole reproduction."""

import os

import numpy as np
import pandas as pd

import rlmaps as rl
from rlmaps.papers.costa import behaviour, cohort, figures, modelling, repeats
from rlmaps.papers.costa.modelling import (
    MEASURES,
    PAPERS_CORRELATIONS,
    PAPERS_RECOVERY,
    PAPERS_TESTS,
)
from rlmaps.papers.findings import Findings
from rlmaps.runtime.chunks import progress

_HA, _HB = PAPERS_RECOVERY
# By so much, r exceeds the rank correlation only where a few rats carry it.
_OUTLYING = 0.15
_PAPERS_TRADEOFF = {
    _HA: ("cue_gain", "transition_rate", -0.57),
    _HB: ("cue_gain", "model_free_weight", -0.54),
}


def run(data: str | os.PathLike[str] | None, seed: int, quiet: bool) -> Findings:
    found = Findings(simulated=data is None, judges_simulations=True)
    if data is None:
        many = cohort.cohorts(repeats.COHORTS, seed)
        events = many[many["cohort"] == 0].drop(columns="cohort")
        found.tables["simulated_rats"] = events
        found.paragraphs.append(
            "Costa et al. (2023), reimplemented from the text, on SIMULATED rats: the real ones "
            "are not public. They follow imprecise_map, with group means of cue_gain and "
            "imprecision that were tuned toward the paper's statistics. So a verdict says only "
            "whether these rats behave as the paper's did, and cannot confirm its conclusions. "
            "What the simulation does show is how often this design detects such differences, "
            "and whether it recovers the parameters."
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
            repeats.devaluation(many, found, seed)
        repeats.transfer(found.of_simulations(), seed)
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
        test = behaviour.between(both[parameter], rats, groups)
        quantity = f"{name}, {parameter}, {groups[1]} less {groups[0]}"
        found.test(
            f"{quantity}, t",
            test.statistic,
            test.pvalue,
            *PAPERS_TESTS.get((name, parameter), (None, None)),
        )
        found.add(f"{quantity}, Bonferroni p", min(test.pvalue * len(names), 1))
    found.figure(f"parameters_{name}", figures.parameters, both, names, groups, name + found.label)
    if name == _HA:
        for (parameter, measure), paper in PAPERS_CORRELATIONS.items():
            found.add(
                f"{name}, {parameter} against {MEASURES[measure]}, r",
                both[parameter].corr(both[measure]),
                paper,
                0.2,
            )
        found.figure(
            "correlations",
            figures.correlations,
            both,
            list(PAPERS_CORRELATIONS),
            MEASURES,
            groups,
            found.label,
        )

    again = modelling.refits(name, events, predicted, seed + 1)
    recovered = modelling.recovery(fits[names], again[names])
    for parameter, paper in PAPERS_RECOVERY[name].items():
        r, rank = recovered.loc[parameter]
        caveat = f", but its rank correlation is {rank:.2f}" * bool(r - rank > _OUTLYING)
        found.add(f"{name}, recovery of {parameter}, r", r, paper, 0.15, caveat)
        found.add(f"{name}, recovery of {parameter}, rank correlation", rank)
    matrix = modelling.tradeoffs(name, events, fits, predicted, seed + 2)
    first, second, paper = _PAPERS_TRADEOFF[name]
    found.add(f"{name}, trade-off of {first} with {second}, r", matrix[first][second], paper, 0.2)
    found.tables[f"tradeoffs_{name}"] = matrix.rename_axis("parameter").reset_index()
    found.figure(
        f"recovery_{name}",
        figures.recovery,
        fits[names],
        again[names],
        matrix,
        f"{name} in one cohort{found.label}",
    )
    if name == _HA:
        found.paragraphs.append(f"In this cohort, {modelling.about_rates(recovered)}")
    return predicted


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
