"""What a population fitted by empirical Bayes says of its units, of itself, and of effects."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.data.table import Rows, Table
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import DataError, listing
from rlmaps.inference.bayes_factors import bayes_factors, freedom
from rlmaps.inference.empirical.mixed import Solved, Spreads, power
from rlmaps.inference.empirical.rounds import Rounds
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.population import EFFECT_SD, Population, Structure
from rlmaps.parameters.space import PerUnit, Space

# With fewer subjects, leaving one out says too little, and errors come from the model.
FEWEST_FOR_JACKKNIFE = 3


def population_for(
    space: Space, trials: Trials, fitting: Method, table: Table | None
) -> Population:
    """Of the usable units."""
    if not len(trials.usable):
        raise DataError(f"No subject can be fitted: {listing(set(trials.refusals.values()))}.")
    structure = Structure(correlations=fitting.correlations, priors=fitting.priors)
    return Population(space, trials.take(trials.usable), table, structure)


def fitted_population(
    space: Space, trials: Trials, fitting: Method, table: Table | None, scored: Rows | None = None
) -> Rounds:
    """If only some steps are `scored`, a unit may have none."""
    population = population_for(space, trials, fitting, table)
    fitted = None if scored is None else trials.with_columns(scored=scored).take(trials.usable)
    return Rounds(population, fitting, fitted)


def empirical_bayes(
    space: Space, trials: Trials, fitting: Method, table: Table | None
) -> Estimates:
    rounds = fitted_population(space, trials, fitting, table)
    results = Estimates.blank(len(trials.labels), len(space.free))
    results.put(trials.usable[rounds.is_finite], _of_units(rounds), rounds.is_finite)
    return dataclasses.replace(results, population=_summary(rounds))


def _of_units(rounds: Rounds) -> Estimates:
    population, modes = rounds.population, rounds.modes
    links = enumerate(population.coefficient_links)
    slopes = np.stack([link.slope(modes[:, i], np) for i, link in links], axis=-1)
    linked = rounds.solved.covariances(True)
    half = special.ndtri(0.975) * np.sqrt(np.diagonal(linked, axis1=1, axis2=2))
    ends = (
        np.minimum(rounds.solved.means - half, modes),
        np.maximum(rounds.solved.means + half, modes),
    )
    covariance = linked * slopes[:, None] * slopes[..., None]
    converged = rounds.has_settled & rounds.is_settled
    evidence = rounds.solved.log_evidence() + rounds.corrections
    return Estimates(
        population.values(modes),
        np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)),
        np.stack([population.values(x) for x in ends], axis=-1),
        rounds.loglik,
        converged,
        np.where(converged, "", "did not converge").astype(object),
        evidence_columns(evidence, population.size, population.trials),
        covariance,
    )


def evidence_columns(evidence: np.ndarray, size: int, trials: Trials) -> dict[str, np.ndarray]:
    """With each unit's share of the integrated BIC, for a population of that `size`."""
    penalty = size * np.log(trials.n_scored.sum()) / len(evidence)
    return {"log_evidence": evidence, "ibic": penalty - 2 * evidence}


def _summary(rounds: Rounds) -> pd.DataFrame:
    """The quantities that `sample` has of the same names, with 95% intervals."""
    population, solved, rows = rounds.population, rounds.solved, {}
    logs = np.log(np.append(np.diag(solved.spreads.between), solved.spreads.within + 1e-300))
    covariance, count = _of_log_variances(solved), len(population.random)
    half = special.ndtri(0.975) * np.array([0, -1, 1])

    def ends(weights: np.ndarray) -> np.ndarray:
        own = weights[: len(covariance)]
        return weights @ logs + half * np.sqrt(own @ covariance @ own)

    one = np.eye(len(logs))
    for p, (name, link) in enumerate(zip(population.parameters, population.links, strict=True)):
        typical = solved.effects[p] + half * np.sqrt(solved.covariance[p, p])
        rows[f"{name}_group"] = link(typical, np)
        rows[f"{name}_sd"] = link.width * np.exp(ends(one[p]) / 2)
        if population.has_units:
            rows[f"{name}_within_sd"] = link.width * np.exp(ends(one[count + p]) / 2)
            rows[f"{name}_reliability"] = special.expit(ends(one[p] - one[count + p]))
    table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "low", "high"])
    if population.structure.correlations:
        between, names = solved.spreads.between, population.parameters
        for a, b in zip(*np.triu_indices(len(names), 1), strict=True):
            correlation = between[a, b] / np.sqrt(between[a, a] * between[b, b])
            table.loc[f"correlation[{names[a]}, {names[b]}]", "estimate"] = correlation
    return table.rename_axis("quantity").reset_index()


def _of_log_variances(solved: Solved) -> Float[np.ndarray, "variance variance"]:
    """Their covariance, from differences of the exact slopes."""
    slopes, (between, within), step = solved.slopes(), solved.spreads, 1e-4
    rows = []
    for shift in step * np.eye(len(slopes), len(between) + len(within)):
        factors = np.exp(shift[: len(between)] / 2)
        moved = Spreads(
            between * np.outer(factors, factors), within * np.exp(shift[len(between) :])
        )
        rows.append((slopes - Solved(solved.mixed, solved.sites, moved).slopes()) / step)
    values, vectors = np.linalg.eigh((np.array(rows) + np.transpose(rows)) / 2)
    return (vectors / np.maximum(values, 0.1)) @ vectors.T


def _variance_along(rounds: Rounds, weights: Float[np.ndarray, " effect"]) -> float:
    """The larger of the model's, and that from leaving out one subject at a time.

    The second does not assume that subjects are normal, but is too small if they hardly vary.
    """
    others = rounds.solved.without_each() @ weights
    jackknife = (len(others) - 1) * others.var() * (len(others) >= FEWEST_FOR_JACKKNIFE)
    return float(max(jackknife, weights @ rounds.solved.covariance @ weights))


def tested(
    rounds: Rounds, name: str, function: Callable[[np.ndarray], np.ndarray], level: float = 0.95
) -> dict[str, float]:
    """A t test of a function of a parameter's effects, with its error by the delta method."""
    effects, step = rounds.solved.effects, 1e-5 * np.eye(len(rounds.solved.effects))
    slope = (function(effects + step) - function(effects - step)) / 2e-5
    effect, se = float(function(effects)), np.sqrt(_variance_along(rounds, slope))
    df = freedom(rounds.population, name, FEWEST_FOR_JACKKNIFE)
    half, p = special.stdtrit(df, (1 + level) / 2) * se, 2 * special.stdtr(df, -abs(effect / se))
    return {"effect": effect, "se": se, "low": effect - half, "high": effect + half, "p": p}


def effects_of(rounds: Rounds) -> pd.DataFrame:
    population, rows = rounds.population, []
    for name, contrasts in population.contrasts.items():
        df = freedom(population, name, FEWEST_FOR_JACKKNIFE)
        for contrast in contrasts:
            test = tested(rounds, name, functools.partial(population.effect, name, contrast))
            linked = population.linked(name, contrast)
            linked /= np.linalg.norm(linked)
            mean, variance = linked @ rounds.solved.effects, _variance_along(rounds, linked)
            factors = bayes_factors(mean, variance, df, 0, EFFECT_SD**2)
            rows.append({"parameter": name, "contrast": contrast.name} | test | factors)
    return pd.DataFrame(rows)


def drawn_from(rounds: Rounds, units: Units, random: np.random.Generator) -> PerUnit:
    """New subjects in the places of these units. Here a spread that the data do not show is 0."""
    solved = rounds.solved.improved(100, shuns_zero=1e-4)
    (x, z, w), (between, within) = solved.mixed.designs, solved.spreads
    departures = random.normal(size=(len(units), len(between))) @ power(between, 0.5)
    own = random.normal(size=(len(units), len(within))) * np.sqrt(within)
    linked = x[units] @ solved.effects + np.matvec(z[units], departures) + own @ w.T
    return rounds.population.values(linked)
