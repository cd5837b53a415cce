"""What draws of a hierarchy say about the group and its subjects, by name."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.inference.bayes_factors import bayes_factors, freedom
from rlmaps.inference.nuts.hierarchy import Effects, Hierarchy
from rlmaps.inference.population import SPREAD, Population, unit_dimension, unit_names


class Quantity(NamedTuple):
    """Draws on the leading axes, and then an axis for each entry of `labels`."""

    values: np.ndarray
    labels: dict[str, list[Any]]


def quantities_of(
    population: Population,
    hierarchy: Hierarchy,
    effects: Effects,
    values: Float[np.ndarray, "chain draw unit free"],
) -> dict[str, Quantity]:
    found, space, trials = {}, population.space, population.trials
    for p, name in enumerate(population.parameters if hierarchy.pooled else ()):
        found[f"{name}_group"] = Quantity(population.links[p](effects.fixed[..., p], np), {})
    for name, contrasts in population.contrasts.items():
        each = np.stack([population.effect(name, x, effects.fixed) for x in contrasts], axis=-1)
        found[f"{name}_effect"] = Quantity(each, {f"{name}_contrast": [x.name for x in contrasts]})
    if population.structure.pooling == "partial":
        found |= _spreads(population, hierarchy, effects)
    own = dict(zip(space.free, np.moveaxis(values, -1, 0), strict=True))
    labels = {unit_dimension(trials.labels): unit_names(trials.labels)}
    own |= space.summaries(values, trials)
    return found | {name: Quantity(x, labels) for name, x in own.items()}


def _spreads(population: Population, hierarchy: Hierarchy, effects: Effects) -> dict[str, Quantity]:
    """On the links' own scales."""
    root, found, rows = hierarchy.root(effects, np), {}, {}
    one = np.eye(len(population.random))
    for p, (name, link) in enumerate(zip(population.parameters, population.links, strict=True)):
        rows[name] = one[p]
        found[f"{name}_sd"] = Quantity(link.width * np.exp(effects.log_sds[0][..., p]), {})
    for name, contrasts in population.contrasts.items():
        p = population.parameters.index(name)
        varied = {population.terms[j] for j in population.random if population.owners[j] == p}
        slopes = {
            x.label: population.linked(name, x)[population.random]
            for x in contrasts
            if x.term in varied
        }
        if slopes:
            sds = np.linalg.norm(np.array(list(slopes.values())) @ root, axis=-1)
            labels = {f"{name}_effect_sd_term": list(slopes)}
            found[f"{name}_effect_sd"] = Quantity(population.links[p].width * sds, labels)
            found[f"{name}_effect_correlation"] = _correlations(
                root, {name: one[p]} | slopes, f"{name}_pair"
            )
    for p, name in enumerate(population.parameters if population.has_units else ()):
        between, within = (np.exp(x[..., p]) for x in effects.log_sds)
        found[f"{name}_within_sd"] = Quantity(population.links[p].width * within, {})
        if len(population.subjects) > 1:
            found[f"{name}_reliability"] = Quantity(between**2 / (between**2 + within**2), {})
    if population.structure.correlations and len(rows) > 1:
        found["correlation"] = _correlations(root, rows, "pair")
    return found


def _correlations(root: np.ndarray, rows: dict[str, np.ndarray], dimension: str) -> Quantity:
    loadings = np.array(list(rows.values())) @ root
    loadings /= np.linalg.norm(loadings, axis=-1, keepdims=True)
    a, b = np.triu_indices(len(rows), 1)
    pairs = [", ".join(pair) for pair in itertools.combinations(rows, 2)]
    return Quantity((loadings @ loadings.mT)[..., a, b], {dimension: pairs})


def effects_of(population: Population, effects: Effects) -> pd.DataFrame:
    """`p` is twice the posterior probability of the less likely sign."""
    fixed, rows = np.concatenate(effects.fixed), []
    for name, contrasts in population.contrasts.items():
        df = max(freedom(population, name, 3), 3)
        for contrast in contrasts:
            draws = population.effect(name, contrast, fixed)
            low, high = np.quantile(draws, [0.025, 0.975])
            rarer = min((draws < 0).sum(), (draws > 0).sum())
            row = {"parameter": name, "contrast": contrast.name, "effect": draws.mean()}
            row |= {"se": draws.std(), "low": low, "high": high}
            linked = population.linked(name, contrast)
            standard = fixed @ linked / np.linalg.norm(linked)
            prior = _prior_of(population, name, contrast.size)
            factors = bayes_factors(standard.mean(), standard.var() * (1 - 2 / df), df, *prior)
            rows.append(row | {"p": min(2 * (rarer + 1) / (len(draws) + 1), 1)} | factors)
    return pd.DataFrame(rows)


def _prior_of(population: Population, name: str, unit: float) -> tuple[float, float]:
    """The mean and variance of an effect's prior, in the link's widths."""
    stated = population.stated_priors.get(f"{name}_effect")
    if stated is None:
        return 0.0, SPREAD**2
    factor = unit / population.links[population.parameters.index(name)].width
    moments = np.array([stated.mean * factor, stated.variance * factor**2], float)
    return (moments[0], moments[1]) if np.isfinite(moments).all() else (0.0, 1e6)
