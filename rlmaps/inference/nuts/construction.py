"""A population as the hierarchy that NUTS samples, with its priors."""

from typing import Any

import numpy as np

from rlmaps.errors import RlmapsError, unknown
from rlmaps.inference.nuts.hierarchy import Hierarchy, Layer, Linear, Stated
from rlmaps.inference.population import SPREAD, Population
from rlmaps.parameters.links import Link
from rlmaps.parameters.priors import support_of

# A quantity that may have a prior, and what turns its entry into the scale of that prior.
Named = tuple[str, float]


def hierarchy_of(population: Population) -> Hierarchy:
    pooling, count = population.structure.pooling, len(population.parameters)
    design, effects = population.design, range(len(population.owners))
    fixed = [_named(population, j, "group" if j < count else "effect") for j in effects]
    layers: list[Layer] = []
    spreads: list[tuple[Any, Named]] = []
    if pooling == "none":
        units, size, _ = design.shape
        layers = [
            Layer(Linear.of(np.tile(np.eye(size), (units, 1, 1))), None, np.zeros((size, 0, units)))
        ]
        fixed, design = [fixed[j] for j in design[0].argmax(axis=1)], design[..., :0]
    elif pooling == "partial":
        layers = _layers(population)
        spreads = [
            (
                (population.owners[j], population.terms[j]),
                _named(population, j, "sd" if j < count else "effect_sd"),
            )
            for j in population.random
        ]
        spreads += [(p, _named(population, p, "within_sd")) for p in range(count) if layers[1:]]
    scales = dict(spreads)
    known = dict([*fixed, *scales.values()])
    for name in population.stated_priors.keys() - known.keys():
        raise unknown("prior", name, known)
    return Hierarchy(
        population.coefficient_links,
        Linear.of(design),
        tuple(layers),
        pooling != "none",
        tuple(tuple(x) for x in population.blocks if len(x) > 1 and pooling == "partial"),
        tuple(list(scales).index(key) for key, _ in spreads),
        np.where(np.arange(design.shape[2]) < count, 1, SPREAD),
        _priors(population, fixed, -np.inf),
        _priors(population, list(scales.values()), 0),
    )


def _layers(population: Population) -> list[Layer]:
    count, subject, means = len(population.parameters), population.subject, population.mean_design
    totals = np.zeros((len(population.subjects), *means.shape[1:]))
    np.add.at(totals, subject, means)
    of_intercepts = np.moveaxis(totals, 0, -1) / np.bincount(subject)
    of_slopes = np.eye(means.shape[2])[population.random[count:], :, None] * np.ones(len(totals))
    linear, anchor = (
        Linear.of(population.design[..., population.random]),
        [of_intercepts, of_slopes],
    )
    if not population.has_units:
        return [Layer(linear, None, np.concatenate(anchor))]
    own = Layer(Linear.of(population.design[..., :count]), None, np.moveaxis(means, 0, -1), subject)
    return [Layer(linear, subject, np.concatenate(anchor)), own]


def _named(population: Population, effect: int, kind: str) -> Named:
    """Priors are on the link's own scale, and for one unit of a column."""
    p, term = population.owners[effect], population.terms[effect]
    name = population.parameters[p]
    unit = population.regressions[name].unit_of(term) if term else 1.0
    return f"{name}_{kind}", population.links[p].width / unit


def _priors(population: Population, rows: list[Named], least: float) -> tuple[Stated, ...]:
    found = []
    for name in dict(rows):
        entries = tuple(i for i, row in enumerate(rows) if row[0] == name)
        distribution, link = population.stated_priors.get(name), None
        factors = np.array([rows[i][1] for i in entries])
        if name.endswith("_group"):
            p = population.parameters.index(name.removesuffix("_group"))
            (distribution, scale), link = population.prior(p), population.links[p]
            factors = np.full(len(entries), 1 / scale)
        if name in population.stated_priors:
            _check_support(name, distribution, link or Link(least, np.inf))
        if distribution is not None:
            found.append(Stated(distribution, entries, factors, link))
    return tuple(found)


def _check_support(name: str, distribution: Any, allowed: Link) -> None:
    low, high = support_of(distribution)
    if low > allowed.low or high < allowed.high:
        raise RlmapsError(
            f"The prior of {name} must allow all values from {allowed.low:g} to {allowed.high:g}, "
            f"but allows {low:g} to {high:g}. Choose a wider one; --bound narrows a parameter "
            "itself."
        )
