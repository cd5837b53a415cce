"""A model whose own parameters give those of another."""

import abc
from collections.abc import Mapping
from typing import Any

from jaxtyping import Array, PRNGKeyArray

from rlmaps.core import transition
from rlmaps.core.checks import call
from rlmaps.core.model import Model, State
from rlmaps.core.parameters import Redeclaring
from rlmaps.core.parts import Wrapper, checked
from rlmaps.core.steps import Design, Step


class Reparametrised(Redeclaring, Wrapper):
    @abc.abstractmethod
    def at(self, step: Step | None) -> Model:
        """The base model with the values that it has on a step; or, for None, before any."""

    @property
    def is_timed(self) -> bool:  # type: ignore[override]
        return self.base.is_timed

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        return transition.initial_state(self.at(None), design, key)

    def predict(self, state: State, step: Step) -> Any:
        return transition.predict(self.at(step), state, step)

    def update(self, state: State, step: Step) -> State:
        return checked(self.at(step), "update", state, step)

    def remember(self, state: State, step: Step) -> State:
        return checked(self.at(step), "remember", state, step)

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        return call(self.at(step), "latents", state, step)
