"""One compiled model that serves as all variants of a rule: which parts are on is data."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rlmaps.core.checks import call
from rlmaps.core.model import Model, State
from rlmaps.core.parameters import Scalar, declarations, entries_of, parameter
from rlmaps.core.parts import Part, WithParts, checked
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.data.dataset import Dataset
from rlmaps.data.trials import Trials
from rlmaps.discovery.variants import Variant
from rlmaps.engine.protocol import MANY_PARAMETERS
from rlmaps.errors import RlmapsError
from rlmaps.inference.empirical.likelihoods import Likelihoods
from rlmaps.inference.episodes import Episodes
from rlmaps.inference.population import Population
from rlmaps.parameters.derived import base_of
from rlmaps.parameters.parameter_map import ParameterMap, fingerprint
from rlmaps.parameters.space import Space
from rlmaps.problem.catalogue import find_model
from rlmaps.problem.definition import Problem

if TYPE_CHECKING:
    from rlmaps.core.model import Roles

# Rules that are another's special case: the coefficients that it gives that one.
_WITHIN: dict[str, tuple[str, dict[str, str | float]]] = {
    "delta": ("dual_rate", {"gain_rate": "learning_rate", "loss_rate": "learning_rate"}),
    "chance": ("dual_rate", {"inverse_temperature": 0.0}),
}


class _Switched(Part):
    part: Part
    is_on: Scalar = parameter(0, 1, fixed=0.0)

    @property
    def needs_values(self) -> bool:  # type: ignore[override]
        return self.part.needs_values

    @property
    def outcomes(self) -> "Roles":  # type: ignore[override]
        return self.part.outcomes

    def _either(self, method: str, before: Array, *others: Any) -> Array:
        after = call(self.part, method, before, *others)
        return before if after is before else jnp.where(self.is_on > 0, after, before)

    def init(self, design: Design) -> State:
        return call(self.part, "init", design)

    def adjust(self, choice: Choice, state: State, step: Step) -> Choice:
        after = call(self.part, "adjust", choice, state, step)
        if after is choice:
            return choice
        before = choice.logits if after.from_logits else choice.probabilities
        return eqx.tree_at(
            lambda x: x.weights, after, jnp.where(self.is_on > 0, after.weights, before)
        )

    def perceive(self, reward: Array) -> Array:
        return self._either("perceive", reward)

    def revise(self, unchosen: Array, step: Step) -> Array:
        return self._either("revise", unchosen, step)

    def update(self, state: State, step: Step) -> State:
        return checked(self.part, "update", state, step)

    def remember(self, state: State, step: Step) -> State:
        return checked(self.part, "remember", state, step)


def head_of(rule: str) -> str:
    """The rule of the family that serves this one."""
    return _WITHIN.get(rule, (rule,))[0]


@dataclasses.dataclass(frozen=True)
class Family:
    """A rule with all `parts` that it can take, each behind a switch."""

    parts: tuple[str, ...]
    space: Space
    trials: Trials

    @classmethod
    def of(cls, rule: str, parts: Sequence[str], dataset: Dataset) -> "Family":
        design, kept = Problem.of(rule, dataset, {}).trials.design, tuple[str, ...]()
        for part in parts:
            with contextlib.suppress(RlmapsError):
                model = find_model(str(Variant(rule, (*kept, part))))
                # Beyond that many, a fit has no curvature to pool with.
                if len(Space(ParameterMap(model, design), {}).free) <= MANY_PARAMETERS:
                    kept += (part,)
        problem = Problem.of(str(Variant(rule, kept)), dataset, {})
        model = problem.model
        if isinstance(model, WithParts):
            model = eqx.tree_at(lambda x: x.parts, model, tuple(map(_Switched, model.parts)))
        return cls(kept, Space(ParameterMap(model, design), {}, keep_given=True), problem.trials)

    def embedding(self, variant: Variant, space: Space) -> "Embedding":
        """`space` is that of the variant by itself."""
        own, whole = base_of(space.model_map.model), self.space.model_map.model
        design, ties = space.model_map.design, space.model_map.settings.ties
        theirs, mine = _coefficients(whole, design), _coefficients(own, design)
        sources: dict[str, str | float] = {x: x for x in theirs[0] if x in mine[0]}
        sources |= _WITHIN.get(variant.rule, ("", {}))[1]
        kinds: list[Any] = [fingerprint(x.part) for x in getattr(whole, "parts", ())]
        for part, names in zip(getattr(own, "parts", ()), mine[1:], strict=True):
            place = kinds.index(fingerprint(part))
            sources |= dict(zip(theirs[1 + place], [*names, 1.0], strict=True))
            kinds[place] = None
        known = {x.parameter: x.expression for x in ties}
        declared = self.space.model_map.declared
        fixed = {x: sum(each.typical) / 2 for x, each in declared.items()} | self.space.fixed
        follows = np.zeros((len(self.space.free), len(space.free)))
        for name, source in sources.items():
            source = known.get(str(source), source)
            if source in space.free:
                follows[self.space.free.index(name), space.free.index(str(source))] = 1
                fixed[name] = 0
            else:
                fixed[name] = space.fixed[source] if isinstance(source, str) else source
        return Embedding(self.space, follows, fixed)


def _coefficients(model: Model, design: Design) -> list[list[str]]:
    """Those of the rule, and then of each part."""
    every, each = iter(declarations(model).items()), []
    for piece in (model.base, *model.parts) if isinstance(model, WithParts) else (model,):
        own = [next(every) for _ in declarations(piece)]
        each.append([x for name, declared in own for x in entries_of(name, declared, design)])
    return each


@dataclasses.dataclass(frozen=True)
class Embedding:
    """A family's coefficients are `fixed`, plus those of the variant that each `follows`."""

    space: Space
    follows: Float[np.ndarray, "family variant"]
    fixed: dict[str, float]


class InFamily(Likelihoods):
    """A variant's likelihoods, from its family's compiled code."""

    def __init__(self, population: Population, trials: Trials, embedding: Embedding) -> None:
        super().__init__(population, trials, 1)
        self._embedding = embedding

    def _episodes(self, differentiated: bool) -> Episodes:
        space, fixed = self._embedding.space, self._embedding.fixed
        with jax.enable_x64(True):
            return Episodes.of(
                space.model_map, space.free, fixed, self._trials, differentiated, differentiated
            )

    @functools.cached_property
    def _offsets(self) -> Float[np.ndarray, " family"]:
        return np.array([self._embedding.fixed[x] for x in self._embedding.space.free])

    def _starts_together(self, size: int) -> int:
        return 1

    def _at(self, episodes: Episodes, values: np.ndarray, outputs: int) -> list[np.ndarray]:
        follows = self._embedding.follows
        found = super()._at(episodes, values @ follows.T + self._offsets, outputs)
        if outputs == 1:
            return found
        return [found[0], found[1] @ follows, follows.T @ found[2] @ follows]
