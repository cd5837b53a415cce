"""Comparing posteriors by how well they predict what was left out."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlmaps.analysis import candidates
from rlmaps.analysis.crossvalidation import held_out_folds
from rlmaps.analysis.selection import totals_by_model
from rlmaps.analysis.verdicts import CLEAR, figures_of
from rlmaps.engine.batches import loglik_by_name
from rlmaps.errors import DataError, RlmapsError, listing
from rlmaps.inference.nuts.diagnostics import leave_one_out
from rlmaps.inference.nuts.posterior import Effort, Posterior, sample_population
from rlmaps.inference.nuts.sample import per_response
from rlmaps.inference.population import Population, Structure
from rlmaps.inference.restoring import restore
from rlmaps.problem.catalogue import ModelLike
from rlmaps.problem.definition import Problem
from rlmaps.results import trees
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import tell

HIGHEST_K = 0.7
_DRAWS_FOR_LOO = 1000
_LEFT_OUT = {
    None: (
        "PSIS-LOO leaves out one response at a time. That response still teaches the later ones, "
        "so this is no test on new learning: --cross-validate sessions or subjects is."
    ),
    "sessions": "Each fold of sessions was predicted from a posterior of the others.",
    "subjects": "Each fold of subjects was predicted from the population of the others.",
}


def compare_posteriors(
    given: Sequence[Any],
    settings: Mapping[str, Any],
    effort: Effort,
    known: Sequence[tuple[Problem, Posterior]] = (),
    loaded: Sequence[Any] = (),
    models: Sequence[ModelLike] = (),
) -> Result:
    """`loaded` and `known` have each posterior, and with its trials, if they are at hand."""
    loaded = loaded or [trees.load_tree(each) for each in given]
    records = [trees.record_in(tree) for tree in loaded]
    names = candidates.told_apart([record["options"]["model"] for record in records], given)
    by_name = dict(zip(names, records, strict=True))
    if of_priors := [name for name, record in by_name.items() if record["options"]["prior_only"]]:
        raise RlmapsError(f"{listing(of_priors)} holds draws from the prior alone.")
    candidates.refuse_other_responses({name: x["data"]["response"] for name, x in by_name.items()})
    over, pieces = settings.get("cross_validate"), []
    for i, (name, tree) in enumerate(zip(names, loaded, strict=True)):
        if over is None and hasattr(tree, "log_likelihood"):
            columns = _loo(next(iter(tree.log_likelihood.data_vars.values())).to_numpy())
        else:
            problem, posterior = known[i] if known else restore(tree, models)
            if over is None:
                columns = _loo(
                    per_response(posterior.thinned(_DRAWS_FOR_LOO), loglik_by_name, effort.threads)
                )
            else:
                columns = _held_out(problem, posterior, records[i]["options"], settings, effort)
        labels = pd.unique(pd.Series(next(iter(records[i]["units"].values()))))
        steps = pd.DataFrame(
            {"subject": labels[tree.constant_data["subject_index"].to_numpy()], "n": 1, **columns}
        )
        pieces.append(steps.dropna().groupby("subject", sort=False).sum().assign(model=name))
    shared = pd.concat([x["n"] for x in pieces], axis=1, join="inner").index
    if not len(shared):
        raise DataError("These posteriors are not comparable: they share no subject.")
    candidates.refuse_other_trials(
        {name: {str(s): x["data"]["scored"][str(s)] for s in shared} for name, x in by_name.items()}
    )
    left_out = sorted({str(subject) for x in pieces for subject in x.index.difference(shared)})
    tell(
        [f"Left out of every model: {listing(left_out, 50)} (not in every posterior)."]
        * bool(left_out)
    )
    subjects = pd.concat([x.loc[shared] for x in pieces]).rename_axis("subject").reset_index()
    table = _totals(subjects).assign(
        converged=[bool(tree.posterior.attrs["converged"]) for tree in loaded]
    )
    options = {
        "model": names,
        "fits": [os.fspath(x) for x in given if isinstance(x, str | os.PathLike)],
        **settings,
    }
    options["left_out"] = {"not in every posterior": left_out} if left_out else {}
    return Result(
        {"comparison": table, "subjects": subjects},
        record_of("compare", options),
        _verdict(table, over),
        functools.partial(figures_of, table, subjects, "elpd"),
    )


def _loo(loglik: np.ndarray) -> dict[str, np.ndarray]:
    flat = loglik.reshape(-1, loglik.shape[-1])
    chunks = [flat[:, i : i + 2000].T for i in range(0, flat.shape[1], 2000)]
    elpd, k = np.concatenate([leave_one_out(chunk) for chunk in chunks], axis=1)
    fitted = np.concatenate([special.logsumexp(x.astype(float), axis=1) for x in chunks]) - np.log(
        len(flat)
    )
    return {
        "loglik": fitted,
        "elpd": elpd,
        "p_loo": fitted - elpd,
        "high_pareto_k": 1 * (k > HIGHEST_K),
    }


def _held_out(
    problem: Problem,
    posterior: Posterior,
    options: Mapping[str, Any],
    settings: Mapping[str, Any],
    effort: Effort,
) -> dict[str, np.ndarray]:
    """What is held out is sampled as unscored. Its joint density is shared out among its steps."""
    trials = posterior.trials
    structure = Structure(options["pooling"], options["correlations"], options.get("priors"))
    population = Population(problem.space, trials, problem.dataset.table, structure)
    effort = dataclasses.replace(
        effort, **{name: options[name] for name in ("chains", "draws", "warmup", "retries")}
    )
    scored, subject = trials.mark("scored"), trials.per_step(trials.subjects[0])
    elpd, unconverged = np.full(len(scored), np.nan), 0
    for held in held_out_folds(trials, settings["cross_validate"], settings.get("folds") or 5):
        rest = sample_population(population, effort, scored & ~held)
        unconverged += not rest.verdict.converged
        index = np.unique(subject[held], return_inverse=True)[1]
        sums = [
            pd.DataFrame(found["loglik"][:, held].T).groupby(index).sum().to_numpy()
            for found in rest.posterior.over_draws(loglik_by_name, effort.threads)
        ]
        joint = special.logsumexp(np.hstack(sums), axis=1) - np.log(
            np.prod(rest.posterior.values.shape[:2])
        )
        elpd[held] = (joint / np.bincount(index))[index]
    tell([f"{problem.name}: {unconverged} of the folds did not converge."] * bool(unconverged))
    return {"elpd": elpd[scored]}


def _totals(subjects: pd.DataFrame) -> pd.DataFrame:
    """Errors are over subjects, since a subject's responses are not independent."""
    table, elpd = totals_by_model(subjects, "elpd")
    behind = elpd.sub(elpd[elpd.sum().idxmax()], axis=0)
    at = table.columns.get_loc("best_for")
    table.insert(at, "diff_se", behind.std().to_numpy() * np.sqrt(len(elpd)))
    table.insert(at, "elpd_diff", behind.sum().to_numpy())
    best = table["elpd"].idxmax()
    is_clear = -table["elpd_diff"].drop(best) > np.maximum(CLEAR, 2 * table["diff_se"].drop(best))
    return table.assign(verdict=np.where((table.index == best) & is_clear.all(), "wins", ""))


def _verdict(table: pd.DataFrame, over: str | None) -> str:
    best, second = (row for _, row in table.nlargest(2, "elpd").iterrows())
    lines = [
        f"{best['model']} predicts best, ahead of {second['model']} by {-second['elpd_diff']:.1f} "
        f"± {second['diff_se']:.1f} in log density: "
        + ("it wins." if best["verdict"] else "too little to name a winner."),
        _LEFT_OUT[over],
    ]
    for _, row in table.iterrows():
        if row.get("high_pareto_k"):
            lines.append(
                f"{row['model']}: {row['high_pareto_k']:,} responses have a Pareto k above "
                f"{HIGHEST_K}, and are estimated poorly."
            )
        if not row["converged"]:
            lines.append(f"{row['model']} has NOT converged.")
    return "\n".join(lines)
