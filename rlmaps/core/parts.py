"""Parts: additions, such as a lapse rate, that combine with any model of choices."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from rlmaps.core import transition
from rlmaps.core.checks import call, conform
from rlmaps.core.model import Model, State
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import ModelError

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials


class Part(eqx.Module):
    """A change to a model's choice, with its own parameters and state."""

    mixes_probabilities: ClassVar[bool] = False

    def init(self, design: Design) -> State:
        return ()

    @abc.abstractmethod
    def adjust(self, choice: Choice, state: State, step: Step) -> Choice: ...

    def remember(self, state: State, step: Step) -> State:
        return state


def _from_base(name: str) -> Any:
    return property(lambda self: getattr(self.base, name))


class Wrapper(Model):
    """A model that is another, except where a subclass says otherwise."""

    base: Model

    cues = _from_base("cues")
    response = _from_base("response")
    outcomes = _from_base("outcomes")
    order = _from_base("order")
    learns_without_response = _from_base("learns_without_response")
    learns_across_sessions = _from_base("learns_across_sessions")

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        return call(self.base, "init", design, key)

    def update(self, state: State, step: Step) -> State:
        return _checked(self.base, "update", state, step)

    def remember(self, state: State, step: Step) -> State:
        return _checked(self.base, "remember", state, step)

    def prepare(self, trials: "Trials") -> "Trials":
        return call(self.base, "prepare", trials)


class WithParts(Wrapper):
    """A model and its parts. Parts that shift logits act first, in whatever order they came."""

    parts: tuple[Part, ...] = eqx.field(
        converter=lambda parts: tuple(sorted(parts, key=lambda part: part.mixes_probabilities))
    )

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        of_parts = tuple(call(part, "init", design) for part in self.parts)
        return call(self.base, "init", design, key), of_parts

    def predict(self, state: State, step: Step) -> Choice:
        choice = transition.predict(self.base, state[0], step)
        if not isinstance(choice, Choice):
            raise ModelError(
                f"Parts need a Choice, which {type(self.base).__name__} does not give."
            )
        for part, own in zip(self.parts, state[1], strict=True):
            choice = call(part, "adjust", choice, own, step)
        return choice

    def update(self, state: State, step: Step) -> State:
        return _checked(self.base, "update", state[0], step), state[1]

    def remember(self, state: State, step: Step) -> State:
        pairs = zip(self.parts, state[1], strict=True)
        of_parts = tuple(_checked(part, "remember", own, step) for part, own in pairs)
        return _checked(self.base, "remember", state[0], step), of_parts

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        return call(self.base, "latents", state[0], step)


def _checked(owner: Model | Part, method: str, state: State, step: Step) -> State:
    return conform(call(owner, method, state, step), state, owner, method)
