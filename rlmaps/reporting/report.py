"""One HTML file with everything that a reviewer asks about a fit."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.comparison import compare_fits, comparison_settings, for_fitting, suited_to
from rlmaps.analysis.predictive import run_checks
from rlmaps.analysis.predictive_density import compare_posteriors
from rlmaps.analysis.recovery import from_fits, run_recovery
from rlmaps.builtin.models.network import Network
from rlmaps.core.packing import Pickles
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import Names, as_tuple
from rlmaps.errors import DataError, RlmapsError
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.fit import Fit, FitOptions, split_options
from rlmaps.inference.identity import identity_of
from rlmaps.inference.nuts.cohorts import estimates_of
from rlmaps.inference.nuts.overview import overview
from rlmaps.inference.nuts.posterior import Effort, Posterior
from rlmaps.inference.pictures import figures_of
from rlmaps.inference.restoring import restore
from rlmaps.problem.catalogue import ModelLike, TaskLike
from rlmaps.problem.definition import Problem
from rlmaps.reporting.markup import page
from rlmaps.reporting.methods import Methods
from rlmaps.reporting.subjects import subject_pages
from rlmaps.results.output import check_destination, inputs_in, record_of, write_bytes
from rlmaps.results.result import Result, check_figure_format
from rlmaps.results.trees import is_posterior, load_tree, record_in
from rlmaps.runtime.chunks import at_least, tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.experiments import ESTIMATED, experiment_for, is_estimated


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Pickles):
    """The page, and the results in it. A result that could not be had is None."""

    html: str
    record: dict[str, Any]
    fits: dict[str, Fit]
    comparison: Result | None
    recovery: Result | None
    checks: Result | None

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        fits = {
            f"{kind} of {name}": table
            for name, fit in self.fits.items()
            for kind, table in fit.tables.items()
        }
        return {name: x for result in self._results for name, x in result.tables.items()} | fits

    @property
    def table(self) -> pd.DataFrame:
        return next(iter(self.tables.values()))

    @property
    def figures(self) -> dict[str, Any]:
        return {name: x for result in self._results for name, x in result.figures.items()}

    @property
    def _results(self) -> list[Result]:
        return [x for x in (self.comparison, self.recovery, self.checks) if x is not None]

    def save(self, path: str | os.PathLike[str]) -> None:
        check_destination(Path(path), inputs_in(self.record["options"]))
        write_bytes(self.html.encode(), path)

    def __repr__(self) -> str:
        return f"Report on {', '.join(self.fits)}. Write it with .save('report.html')."

    def _repr_html_(self) -> str:
        looks = 'sandbox="allow-downloads" style="width: 100%; height: 40em; border: 0"'
        return f'<iframe {looks} srcdoc="{escape(self.html)}"></iframe>'


@placed
def report(
    data: Data,
    *models: Any,
    datasets: int = 300,
    simulations: int = 20,
    figures: str = "svg",
    evidence: str | None = None,
    cross_validate: str | None = None,
    folds: int | None = None,
    hold_out: Names | None = None,
    ceiling: bool = False,
    model: candidates.Models = (),
    simulate_in: TaskLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[FitOptions],
) -> Report:
    """Fit, compare, recover and check models, and set it all out on a page that opens offline.

    Posteriors from `sample` may stand in for the models.
    The keywords are those of `compare`, `recover`, `check` and `fit`. Where the data do not say
    what the other actions would have paid, the recovery estimates outcomes, and the page says so.
    Each figure has a link that saves it as SVG and, with `figures`, as "pdf" or "png" too.
    """
    constraints, fitting, reading = split_options(options)
    comparing, fitting = comparison_settings(
        evidence, cross_validate, folds, fitting, "method" in options, hold_out
    )
    check_figure_format(figures)
    at_least(2, datasets, "datasets")
    at_least(2, simulations, "simulations")
    given, trees = candidates.flattened(models), []
    if posteriors := [each for each in given if is_posterior(each)]:
        if len(posteriors) < len(given) or any(constraints.values()) or hold_out or ceiling:
            raise RlmapsError("Name models or else posteriors, which bring their own parameters.")
        trees = [load_tree(each) for each in posteriors]
        known, fits = _from_posteriors(
            posteriors, trees, as_tuple(model), read(data, **reading), fitting
        )
        problems = [problem for problem, _ in known]
    elif model:
        raise RlmapsError("--model goes with posteriors. Name models after the table.")
    else:
        problems = candidates.problems_for(
            candidates.named(models), data, constraints, reading, fitting.quiet
        )
        comparing = suited_to(problems, comparing, ceiling)
    try:
        experiment = experiment_for(
            problems, ESTIMATED if simulate_in is None else simulate_in, settings
        )
        obstacle = ""
    except DataError as error:
        if simulate_in is not None:
            raise
        experiment, obstacle = None, f"Left out. {error}"
    if not posteriors:
        fits = candidates.fit_all(for_fitting(problems, comparing), fitting)
    origin = fits[0].options | constraints | comparing | {"model": [p.name for p in problems]}
    origin |= {
        "simulate_in": simulate_in,
        "settings": settings,
        "priors": fitting.priors,
        "starts": fitting.starts,
    }
    comparison = recovery = None
    populations: candidates.Populations = ()
    if experiment is not None and candidates.all_can_pool(problems):
        populations = candidates.populations_of([(x.problem, x.fitting) for x in fits])
    fitted = [fit.coefficients for fit in fits]
    if len(posteriors) > 1:
        effort = Effort(seed=fitting.seed, threads=fitting.threads, quiet=fitting.quiet)
        comparison = compare_posteriors(posteriors, comparing, effort, known, trees)
    elif len(fits) > 1 or comparing["hold_out"] or ceiling:
        comparison = compare_fits(fits, comparing, problems, populations)
    problems = [fit.problem for fit in fits]
    if any(isinstance(x.model, Network) for x in problems):
        obstacle = "Left out, as a network's traits have no meaning to recover."
    elif experiment is not None:
        refitting = dataclasses.replace(fitting, cohort=len(problems[0].trials.labels))
        recovery = run_recovery(
            from_fits(problems, fitted, experiment, datasets, refitting, populations),
            experiment,
            origin,
        )
    playing = None if simulate_in is None and is_estimated(experiment) else experiment
    checks = run_checks(problems, fitted, playing, simulations, {}, fitting, origin)
    record = record_of(
        "report", origin | {"datasets": datasets, "simulations": simulations}, problems[0].trials
    )
    path = problems[0].dataset.path
    sampled = dict(zip((x.name for x in problems), trees, strict=False))
    html = page(
        title=f"{', '.join(p.name for p in problems)} on {path.name if path else 'a table'}",
        understood=candidates.richest(problems).trials.understood,
        comparison=comparison,
        fits=[_shown(fit, sampled.get(fit.problem.name)) for fit in fits],
        checks=checks,
        weighing="Subjects" if "predictions" in checks.tables else "Trials",
        recovery=recovery,
        obstacle=obstacle,
        subjects=subject_pages(fits),
        methods=Methods(
            fits, sampled, comparison, recovery, fitting.method, checks, record
        ).parts(),
        record=json.dumps(record, indent=2, ensure_ascii=False),
        kind=figures,
    )
    tell([comparison.text] if comparison else [], fitting.quiet)
    return Report(
        html, record, {fit.problem.name: fit for fit in fits}, comparison, recovery, checks
    )


def _from_posteriors(
    posteriors: Sequence[Any],
    trees: Sequence[Any],
    models: Sequence[ModelLike],
    data: Data,
    fitting: Method,
) -> tuple[list[tuple[Problem, Posterior]], list[Fit]]:
    """Each posterior with its trials, and as a fit of its subjects' means."""
    known, fits = [], list[Fit]()
    names = candidates.told_apart([record_in(x)["options"]["model"] for x in trees], posteriors)
    for name, tree in zip(names, trees, strict=True):
        problem, posterior = restore(tree, models, data)
        problem = dataclasses.replace(problem, name=name)
        estimates = Estimates.blank(len(problem.trials.labels), len(problem.space.free))
        estimates.put(
            problem.trials.usable, estimates_of(posterior, bool(tree.posterior.attrs["converged"]))
        )
        known.append((problem, posterior))
        identity = identity_of(problem.space, problem.trials)
        fits.append(Fit(problem, dataclasses.replace(fitting, method="nuts"), estimates, identity))
        # Its effects were sampled with it, and are not sought again.
        effects = pd.DataFrame(record_in(tree).get("effects"))
        vars(fits[-1])["effects"] = effects if len(effects) else None
    return known, fits


def _shown(fit: Fit, posterior: Any) -> dict[str, Any]:
    """One model's part of the page."""
    name, fitted = fit.problem.name, fit.table
    if posterior is not None:
        found = overview(posterior)
        tables = [x for kind, x in found.tables.items() if kind != "subjects"]
        return {"name": name, "text": found.text, "tables": tables, "figures": found.figures}
    quartiles = fitted[list(fit.problem.space.free)].quantile([0.5, 0.25, 0.75]).T
    quartiles.columns = ["median", "lower quartile", "upper quartile"]
    flags = fitted["flags"][fitted["flags"] != ""].str.split("; ").explode().value_counts()
    tables = [quartiles.rename_axis("parameter").reset_index(), *list(fit.tables.values())[1:]]
    tables.append(pd.DataFrame({"flag": flags.index, "fits": flags.to_numpy()}))
    text = f"Fitted {fitted['loglik'].count():,} of {len(fitted):,}; "
    text += f"{(fitted['flags'] != '').sum():,} have flags."
    figures = figures_of(fit, with_session=False)
    return {"name": name, "text": text, "tables": [x for x in tables if len(x)], "figures": figures}
