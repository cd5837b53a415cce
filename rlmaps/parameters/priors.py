"""Priors on parameters, as NumPyro distributions."""

import ast
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlmaps.core.parameters import Scalar
from rlmaps.errors import RlmapsError
from rlmaps.parameters.parameter_map import fingerprint
from rlmaps.parameters.space import Ranges, Space


@dataclasses.dataclass(frozen=True)
class Prior:
    """A distribution over a parameter's own value, its multiple of its unit, or its bounds."""

    distribution: Any = dataclasses.field(compare=False)
    over: str
    key: Any

    def log_density(self, multiple: Scalar, scale: Scalar, low: Scalar, high: Scalar) -> Scalar:
        if self.over == "bounds":
            share = (multiple - low) / (high - low)
            # The density is 0 on the bounds, where a search may start.
            return self.distribution.log_prob(1e-8 + share * (1 - 2e-8))
        return self.distribution.log_prob(multiple * scale if self.over == "value" else multiple)

    def normalised(self, multiple: Any, scale: Any, low: Any, high: Any) -> np.ndarray:
        """The log density of the multiple, with all the mass between `low` and `high`."""
        density = np.asarray(self.log_density(multiple, scale, low, high))
        if self.over == "bounds":
            return density - np.log(high - low)
        factor = scale if self.over == "value" else 1.0
        (start, end), mass = support_of(self.distribution), np.ones_like(density)
        for edge, sign, is_cut in ((low, 0, low * factor > start), (high, 1, high * factor < end)):
            if is_cut.any():
                try:
                    below = self.distribution.cdf(edge * factor)
                except NotImplementedError:
                    below = np.nan
                mass -= np.where(is_cut, abs(sign - below), 0)
        return density + np.log(factor / mass)


def priors_for(
    space: Space, ranges: Ranges, stated: Mapping[str, Any]
) -> tuple[tuple[Prior, ...], Ranges]:
    """Each free coefficient's prior, and the ranges cut to their supports."""
    stated = space.by_entry(stated)
    for name in stated.keys() - set(space.free):
        raise RlmapsError(f"'{name}' is fixed, so a prior does nothing. Add --free {name}.")
    priors, low, high = [], ranges.low.copy(), ranges.high.copy()
    for i, name in enumerate(space.free):
        prior = _prior(stated[name], "value") if name in stated else _default(space, name)
        if prior.over != "bounds":
            scale = ranges.scale[:, i] if prior.over == "value" else 1
            start, end = support_of(prior.distribution)
            low[:, i], high[:, i] = (
                np.maximum(low[:, i], start / scale),
                np.minimum(high[:, i], end / scale),
            )
        if (low[:, i] >= high[:, i]).any():
            raise RlmapsError(f"The prior of '{name}' allows no value within its bounds.")
        priors.append(prior)
    return tuple(priors), dataclasses.replace(ranges, low=low, high=high)


def declared_prior(space: Space, name: str) -> Any:
    """The model's own distribution for a coefficient's multiple of its unit, or None."""
    declared = space.model_map.declared[name]
    if not declared.prior:
        return None
    low, high = space.bounds.get(name, (declared.low, declared.high))
    start, end = support_of(distribution := distribution_of(declared.prior))
    # Bounds are taken literally, so a prior that would cut them short gives way.
    return distribution if start <= low and high <= end else None


def _default(space: Space, name: str) -> Prior:
    if (distribution := declared_prior(space, name)) is not None:
        return _prior(distribution, "multiple")
    declared = space.model_map.declared[name]
    low, high = space.bounds.get(name, (declared.low, declared.high))
    if math.isfinite(high - low):
        return _prior("Beta(1.5, 1.5)", "bounds")
    start, end = declared.typical
    return _prior(f"Normal({(start + end) / 2}, {end - start})", "multiple")


@jax.jit
def _log_prob(distribution: Any, values: Any) -> Any:
    return distribution.log_prob(values)


@jax.enable_x64(True)
def log_density(distribution: Any, values: np.ndarray) -> np.ndarray:
    low, high = support_of(distribution)
    is_inside = (low < values) & (values < high)
    inside = np.where(is_inside, values, values[is_inside.argmax()])
    return np.where(is_inside, _log_prob(distribution, inside), -np.inf)


def support_of(distribution: Any) -> tuple[float, float]:
    support = distribution.support
    return float(getattr(support, "lower_bound", -math.inf)), float(
        getattr(support, "upper_bound", math.inf)
    )


def _prior(given: Any, over: str) -> Prior:
    distribution = distribution_of(given)
    return Prior(distribution, over, fingerprint(distribution))


def distribution_of(given: Any) -> Any:
    with jax.enable_x64(True):
        distribution = parse_distribution(given) if isinstance(given, str) else given
    if getattr(distribution, "is_discrete", True) or distribution.shape() != ():
        raise RlmapsError(
            f"A prior must be a continuous distribution of one number, not {given!r}."
        )
    return distribution


def parse_distribution(text: str) -> Any:
    """A NumPyro distribution from text such as `Beta(2, 5)`. Nothing in it is executed."""
    from numpyro import distributions

    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(ast.Name(name), arguments, keywords) if name[0].isupper():
                values = [float(ast.literal_eval(node)) for node in arguments]
                named = {str(k.arg): float(ast.literal_eval(k.value)) for k in keywords}
                return getattr(distributions, name)(*values, **named, validate_args=True)
        problem = "it is not a call"
    except (SyntaxError, ValueError, TypeError, AttributeError, AssertionError) as error:
        problem = str(error)
    raise RlmapsError(
        f"Cannot read the prior '{text}': {problem}. "
        "Write a NumPyro distribution with numbers, such as Beta(2, 5) or Normal(0, 1)."
    )
