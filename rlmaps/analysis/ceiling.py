"""How much of the predictable behaviour each model explains, and where the best one fails."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.analysis import candidates, crossvalidation
from rlmaps.analysis.verdicts import CLEAR
from rlmaps.builtin.models.network import START, Network
from rlmaps.core.model import responses_of
from rlmaps.data.quarters import usual_split
from rlmaps.data.table import Rows
from rlmaps.data.trials import Trials
from rlmaps.errors import RlmapsError
from rlmaps.inference.estimates import Method
from rlmaps.problem.definition import Problem
from rlmaps.results.result import Result

Chances = Float[np.ndarray, "step action"]

_LAGS, _HISTORIES = 3, 10
# With fewer subjects, errors come from stretches of so many held-out trials.
_FEWEST_SUBJECTS, _STRETCH = 5, 50
# No model is so sure that the network could not correct it.
_LEAST = 1e-4
# Two ways to integrate over the same population differ by less than this share.
_ROUNDING = 0.002


def refuse_for_ceiling(problems: Sequence[Problem]) -> None:
    for problem in problems:
        if responses_of(problem.model) != ["choice"]:
            raise RlmapsError(f"The ceiling is for choices alone, unlike {problem.name}.")
        if isinstance(problem.model, Network):
            raise RlmapsError("--ceiling adds the network itself. Leave it out of the models.")


def with_ceiling(
    result: Result,
    problems: Sequence[Problem],
    settings: dict[str, Any],
    methods: Sequence[Method],
    populations: candidates.Populations = (),
) -> Result:
    """A comparison with the rows `chance` and `network`, and each model's `explained` share.

    `populations` are given if they are known, for the trials that --hold-out leaves.
    """
    folds = [
        _scored(problems, rows, methods, populations if settings["hold_out"] else ())
        for rows in _folds(problems[0], settings)
    ]
    logliks, histories = (pd.concat(each, ignore_index=True) for each in zip(*folds, strict=True))
    subjects = result.tables["subjects"]["subject"].astype(str)
    logliks = logliks[logliks["~subject"].isin(subjects)]
    many = logliks["~subject"].nunique() >= _FEWEST_SUBJECTS
    blocks = logliks["~subject"] if many else np.arange(len(logliks)) // _STRETCH
    sums = logliks.drop(columns="~subject").groupby(blocks).sum()
    table = _with_rows(result.table, sums.sum(), len(logliks))
    table, words = _with_shares(table, sums)
    tables = result.tables | {"comparison": table, "histories": _disagreements(histories)}
    if not settings["hold_out"] and not settings["cross_validate"]:
        words += " For that, a quarter of each subject's trials was held out."
    draw = functools.partial(_figures, result.draw, table, tables["histories"])
    return dataclasses.replace(
        result, tables=tables, text=f"{result.text}\n{words}".strip(), draw=draw
    )


def _figures(others: Any, table: pd.DataFrame, histories: pd.DataFrame) -> dict[str, Any]:
    from rlmaps.plots.prediction import ceiling_figure

    return others() | {"ceiling": ceiling_figure(table, histories)}


def _folds(problem: Problem, settings: dict[str, Any]) -> list[np.ndarray]:
    """The rows of the table that each holds out."""
    trials = problem.trials
    if over := settings["cross_validate"]:
        each = list(crossvalidation.held_out_folds(trials, over, settings["folds"]))
    else:
        each = [
            crossvalidation.steps_held_out(problem, settings["hold_out"] or crossvalidation.USUAL)
        ]
    return [trials.table_rows[held] for held in each]


def _scored(
    problems: Sequence[Problem],
    rows: np.ndarray,
    methods: Sequence[Method],
    known: candidates.Populations,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each held-out step: every log-likelihood; and its history, with the chances to repeat.

    The network starts from the model that has the best evidence on the other steps.
    """
    helds = [np.isin(x.trials.table_rows, rows) & x.trials.mark("scored") for x in problems]
    each = zip(problems, helds, methods, strict=True)
    chances, evidences = zip(
        *(
            crossvalidation.held_out_chances(*given, known[i] if known else None)
            for i, given in enumerate(each)
        ),
        strict=True,
    )
    best = int(np.argmax(evidences))
    trials, held = problems[best].trials, helds[best]
    network = _ceiling(problems[best], held, chances[best], methods[0])
    offered = trials.columns.get("available", np.ones_like(network))
    columns = {"~chance": _logliks(trials, held, offered / offered.sum(axis=1, keepdims=True))}
    columns["~network"] = _logliks(trials, held, network)
    for problem, *own in zip(problems, helds, chances, strict=True):
        columns[problem.name] = _logliks(problem.trials, *own)
    subjects = trials.per_step(trials.labels.iloc[:, 0].astype(str).to_numpy())
    columns["~subject"] = pd.Series(subjects[held], trials.table_rows[held])
    histories = _histories(trials, held, chances[best], network).assign(best=problems[best].name)
    return pd.DataFrame(columns).dropna(), histories


def _ceiling(best: Problem, held: Rows, chances: Chances, fitting: Method) -> Chances:
    """The mean of a network that corrects the best model and one that learns from nothing.

    Each counts only if it clearly beats that model on a quarter of the training trials. If neither
    does, the correction stays 0, as it was before training.
    """
    from rlmaps.inference.network.training import trained

    start = np.log(np.maximum(np.nan_to_num(chances), _LEAST))
    checked, each = usual_split(crossvalidation.without(best.trials, held)), list[Chances]()
    for trials in (best.trials.with_columns(**{START: start}), best.trials):
        rest = crossvalidation.without(trials, held)
        network, score = trained(Network(), rest, fitting, best.model)
        if score > _logliks(trials, checked, chances).sum() + CLEAR:
            each.append(crossvalidation.network_chances(network, trials, held, fitting))
    return np.mean(each or [chances], axis=0)


def _logliks(trials: Trials, held: Rows, chances: Chances) -> pd.Series:
    own = chances[held, trials.columns["choice"][held]]
    return pd.Series(np.log(np.maximum(own, 1e-300)), trials.table_rows[held])


def _with_rows(table: pd.DataFrame, totals: pd.Series, count: int) -> pd.DataFrame:
    """The new rows have only held-out scores, and take no part in the verdict."""
    if "cv_n" not in table:
        place = table.columns.get_loc("best_for")
        for name in ("cv_likelihood", "cv_n", "cv_loglik"):
            table = table.copy()
            table.insert(place, name, count)
        table["cv_loglik"] = totals[table["model"]].to_numpy()
    added = [x for x in ("chance", "network") if x not in set(table["model"])]
    rows = {"model": added, "subjects": table["subjects"][0], "cv_n": count, "verdict": ""}
    whole = {x: "Int64" for x in table if x not in rows and table[x].dtype.kind == "i"}
    extra = pd.DataFrame(rows | {"cv_loglik": [totals[f"~{x}"] for x in added]})
    table = pd.concat([table.astype(whole), extra], ignore_index=True)
    return table.assign(cv_likelihood=np.exp(table["cv_loglik"] / table["cv_n"]))


def _with_shares(table: pd.DataFrame, sums: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Intervals are those of a ratio of sums over independent blocks, by the delta method."""
    gains = sums.sub(sums["~chance"], axis=0).rename(columns={"~network": "network"})
    gains = gains.assign(chance=0.0)[table["model"]]
    each = (table["cv_loglik"] / table["cv_n"]).set_axis(table["model"])
    room, count = gains["network"], len(gains)
    factor = special.stdtrit(count - 1, 0.975) * np.sqrt(count)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = (each - each["chance"]) / (each["network"] - each["chance"])
        half = factor * (gains - np.outer(room, gains.sum() / room.sum())).std() / room.sum()
    ends = {"": shares, "_low": shares - half, "_high": shares + half}
    own = shares.drop(["chance", "network"])
    best, why = own.idxmax() if own.notna().any() else "chance", ""
    if not room.sum() > 1.5 * factor * room.std():
        why = "the network predicts too little beyond chance"
    elif (ahead := ends["_low"][own.index] > 1 + _ROUNDING).any():
        why = f"the network is no ceiling: {ahead.idxmax()} predicts better"
    place = table.columns.get_loc("cv_likelihood") + 1
    for i, (suffix, values) in enumerate(ends.items()):
        table.insert(place + i, f"explained{suffix}", np.nan if why else values.to_numpy())
    if why:
        return table, f"No share of the predictable behaviour is given, as {why}."
    if not half[best] > 0:
        return table, f"A network finds nothing in these trials that {best} misses."
    return table, (
        f"{best} explains {shares[best]:.0%} of what a network can predict in held-out trials (95% "
        f"interval {ends['_low'][best]:.0%} to {ends['_high'][best]:.0%})."
    )


def _histories(trials: Trials, held: Rows, model: Chances, network: Chances) -> pd.DataFrame:
    """A is the last choice and B any other; + is a reward above 0. The oldest comes first."""
    made = np.flatnonzero(trials.mark("responded"))
    episode, choices = np.cumsum(trials.afresh)[made], trials.columns["choice"][made]
    won = trials.columns.get("reward", np.zeros(len(held)))[made] > 0
    at = np.flatnonzero(held[made] & (np.roll(episode, _LAGS) == episode))
    at = at[at >= _LAGS]
    last, labels = choices[at - 1], np.array(["A− ", "A+ ", "B− ", "B+ "], object)
    words = (labels[2 * (choices[at - x] != last) + won[at - x]] for x in range(_LAGS, 0, -1))
    return pd.DataFrame(
        {
            "history": functools.reduce(np.add, words),
            "data": 1.0 * (choices[at] == last),
            "model": model[made[at], last],
            "network": network[made[at], last],
        }
    ).dropna()


def _disagreements(steps: pd.DataFrame) -> pd.DataFrame:
    """By how much the difference between the two costs in all."""
    groups = steps.groupby("history")
    table = groups[["data", "model", "network"]].mean()
    table.insert(0, "n", groups.size())
    middle = (table["model"] + table["network"]) / 2
    cost = table["n"] * (table["model"] - table["network"]) ** 2 / (middle * (1 - middle))
    table = table.loc[cost.nlargest(_HISTORIES).index].rename(index=str.strip).reset_index()
    return table.assign(best=", ".join(steps["best"].unique()))
