"""Simulated studies whose truth is known, analysed with no options.

A study is a function from a random generator to one number for each of its figures, which are
averaged over many runs. NaN is left out. Decorators stack, and their keywords go to the function:

    @study("few", Share("8 subjects: `delta` loses", at_most=0.05), subjects=8)
    @study("many", Share("200 subjects: `delta` loses", at_most=0.05), subjects=200, studies=50)
    def loses(random, subjects): ...
"""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float


@dataclasses.dataclass(frozen=True)
class Mean:
    """What is averaged, in words, and where the average must lie."""

    about: str
    at_least: float = -np.inf
    at_most: float = np.inf

    def show(self, value: float) -> str:
        return f"{value:.3f}"

    def is_met(self, value: float) -> bool:
        return bool(self.at_least <= value <= self.at_most)


class Share(Mean):
    def show(self, value: float) -> str:
        return f"{value:.1%}"


@dataclasses.dataclass(frozen=True)
class Study:
    name: str
    once: Callable[[np.random.Generator], Any]
    figures: tuple[Mean, ...]
    studies: int
    place: int

    def run(self, studies: int | None = None) -> Float[np.ndarray, "study figure"]:
        """Each run has its own seed, so fewer runs give the first rows of more."""
        seeds = ([zlib.crc32(self.name.encode()), i] for i in range(studies or self.studies))
        found = [self.once(np.random.default_rng(seed)) for seed in seeds]
        return np.array(found, float).reshape(len(found), len(self.figures))


STUDIES: dict[str, Study] = {}
_PLACES = itertools.count()


def study(name: str, *figures: Mean, studies: int = 200, **settings: Any) -> Callable[[Any], Any]:
    """Declares the study `<module>.<name>`."""
    place = next(_PLACES)

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        full = f"{function.__module__.rpartition('.')[2]}.{name}"
        once = functools.partial(function, **settings)
        STUDIES[full] = Study(full, once, figures, studies, place)
        return function

    return declare
