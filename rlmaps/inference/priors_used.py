"""The priors that a fit or a posterior had, as a record keeps them and a reader needs them."""

import inspect
import math
from typing import Any

import numpy as np

from rlmaps.data.trials import Trials
from rlmaps.inference.population import EFFECT_SD, SPREAD, Population
from rlmaps.parameters.links import Link
from rlmaps.parameters.priors import distribution_of, log_density, priors_for
from rlmaps.parameters.space import Space

# By quantity: the `distribution` as text, and the scale that it is `on`.
Priors = dict[str, dict[str, Any]]


def _text(distribution: Any) -> str:
    names = inspect.signature(type(distribution)).parameters
    numbers: list[Any] = [getattr(distribution, x, None) for x in names if x != "validate_args"]
    if not all(np.ndim(x) == 0 and np.asarray(x).dtype.kind in "if" for x in numbers):
        return f"the user's own {type(distribution).__name__}"
    return f"{type(distribution).__name__}({', '.join(f'{float(x):.4g}' for x in numbers)})"


def _scale_of(link: Link) -> str:
    if math.isfinite(link.high - link.low):
        return "the logit" + f" between {link.low:g} and {link.high:g}" * (
            link != Link(0, 1, link.centre, link.width)
        )
    return "the log" if math.isfinite(link.low) or math.isfinite(link.high) else "the value"


def of_units(space: Space, trials: Trials, stated: Any) -> Priors:
    """Those of `map`."""
    priors = priors_for(space, space.ranges(trials, len(trials.labels)), stated or {})[0]
    found = {}
    for name, prior in zip(space.free, priors, strict=True):
        is_scaled = prior.over == "multiple" and space.model_map.declared[name].unit
        on = "the value, in the subject's own unit" if is_scaled else "the value"
        on = "the share of its range" if prior.over == "bounds" else on
        found[name] = {"distribution": _text(prior.distribution), "on": on}
    return found


def of_population(population: Population, is_sampled: bool) -> Priors:
    found, pooling = dict[str, dict[str, Any]](), population.structure.pooling
    for p, (name, link) in enumerate(zip(population.parameters, population.links, strict=True)):
        (distribution, unit), on = population.prior(p), _scale_of(link)
        typical: dict[str, Any] = {
            "distribution": f"Normal({round(link.centre, 9) + 0.0:.4g}, {link.width:.4g})"
        }
        typical |= {"on": on, "bounds": [repr(link.low), repr(link.high)]}
        if distribution is not None:
            own = "the value" + f", in units of {unit:.4g}" * (unit != 1)
            typical = {"distribution": _text(distribution), "on": own, "unit": unit}
        found[name if pooling == "none" else f"{name}_group"] = typical
        spread = f"HalfNormal({SPREAD * link.width:.4g})"
        has_slopes = any(
            population.owners[j] == p and population.terms[j] for j in population.random
        )
        effect = f"Normal(0, {(SPREAD if is_sampled else EFFECT_SD) * link.width:.4g})"
        for kind, default, applies in (
            ("sd", spread, pooling == "partial"),
            ("within_sd", spread, pooling == "partial" and population.has_units),
            ("effect", effect, name in population.contrasts),
            ("effect_sd", spread, has_slopes),
        ):
            if applies:
                stated = population.stated_priors.get(f"{name}_{kind}")
                step = "level or standard deviation" if stated is None else "level or unit"
                found[f"{name}_{kind}"] = {
                    "distribution": default if stated is None else _text(stated),
                    "on": on + f", for each {step}" * kind.startswith("effect"),
                }
    if is_sampled and pooling == "partial" and max(map(len, population.blocks)) > 1:
        found["correlations"] = {"distribution": "LKJ(2)", "on": "subjects' departures"}
    return found


def density_of(prior: dict[str, Any], values: np.ndarray) -> np.ndarray:
    """Of a `_group` or `_sd`, on the scale on which a posterior has it."""
    distribution, unit = distribution_of(prior["distribution"]), prior.get("unit", 1)
    link = Link(*map(float, prior.get("bounds", ("-inf", "inf"))))
    with np.errstate(all="ignore"):
        linked = link.inverse(values, np)
        density = np.exp(log_density(distribution, linked / unit)) / (unit * link.slope(linked, np))
    return np.nan_to_num(density)
