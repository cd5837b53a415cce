"""Parts: additions, such as a lapse rate, that combine with any model of choices."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from rlmaps.core import transition
from rlmaps.core.checks import call, conform
from rlmaps.core.model import Model, Roles, State
from rlmaps.core.parameters import declarations
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import ModelError

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials


class Part(eqx.Module):
    """A change to a model's choices or learning, with its own parameters and state.

    Parts `adjust` a choice in the order of their `stage`: logits, then probabilities, then times.
    `excludes` names the classes of parts or models from which it could not be told apart.
    """

    stage: ClassVar[int] = 0
    outcomes: ClassVar[tuple[str, ...]] = ()
    is_timed: ClassVar[bool] = False
    needs_values: ClassVar[bool] = False
    excludes: ClassVar[tuple[str, ...]] = ()

    @property
    def may_repeat(self) -> bool:
        """Copies could be told apart only by a state of their own that their parameters change."""
        has_state = type(self).init is not Part.init
        return has_state and len(declarations(self)) > 1

    def init(self, design: Design) -> State:
        return ()

    def adjust(self, choice: Choice, state: State, step: Step) -> Choice:
        return choice

    def perceive(self, reward: Array) -> Array:
        """The reward as the model learns from it."""
        return reward

    def revise(self, unchosen: Array, step: Step) -> Array:
        """The stimulus's values after an update. Only those on offer and not chosen are taken."""
        return unchosen

    def prepare(self, trials: "Trials") -> "Trials":
        return trials

    def update(self, state: State, step: Step) -> State:
        """The part's own state after an outcome."""
        return state

    def remember(self, state: State, step: Step) -> State:
        return state


class Learner(Part):
    """A further learner sees the same trials, and its logits are added to those of the first."""

    model: Model

    @property
    def outcomes(self) -> Roles:  # type: ignore[override]
        return self.model.outcomes

    def init(self, design: Design) -> State:
        return transition.initial_state(self.model, design)

    def adjust(self, choice: Choice, state: State, step: Step) -> Choice:
        own = transition.predict(self.model, state, step)
        return Choice(choice.logits + own.logits, available=choice.available)

    def prepare(self, trials: "Trials") -> "Trials":
        return call(self.model, "prepare", trials)

    def update(self, state: State, step: Step) -> State:
        return checked(self.model, "update", state, step)

    def remember(self, state: State, step: Step) -> State:
        return checked(self.model, "remember", state, step)


def _from_base(name: str) -> Any:
    return property(lambda self: getattr(self.base, name))


class Wrapper(Model):
    """A model that is another, except where a subclass says otherwise."""

    base: Model

    cues = _from_base("cues")
    response = _from_base("response")
    outcomes = _from_base("outcomes")
    order = _from_base("order")
    outcomes_may_lack = _from_base("outcomes_may_lack")
    learns_without_response = _from_base("learns_without_response")
    learns_across_sessions = _from_base("learns_across_sessions")

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        return call(self.base, "init", design, key)

    def update(self, state: State, step: Step) -> State:
        return checked(self.base, "update", state, step)

    def remember(self, state: State, step: Step) -> State:
        return checked(self.base, "remember", state, step)

    def tabulate(self, table: "Table") -> "Table":
        return call(self.base, "tabulate", table)

    def prepare(self, trials: "Trials") -> "Trials":
        return call(self.base, "prepare", trials)

    def _default_options(self, table: "Table") -> Any:
        return self.base._default_options(table)

    def _response_limits(self, cues: Mapping[str, Any]) -> tuple[Any, Any]:
        return self.base._response_limits(cues)

    def _starting_at(self, step: Step) -> Model | None:
        return self.base._starting_at(step)


class WithParts(Wrapper):
    """A model and its parts. Parts that shift logits act first, in whatever order they came."""

    parts: tuple[Part, ...] = eqx.field(
        converter=lambda parts: tuple(sorted(parts, key=lambda part: part.stage))
    )

    def __check_init__(self) -> None:
        for place, part in enumerate(self.parts):
            if part.needs_values and not self.base.keeps_values:
                raise ModelError(
                    f"{type(part).__name__} changes the values of actions, which "
                    f"{type(self.base).__name__} does not keep as a table."
                )
            for other in self._pieces[: place + 1] + self._pieces[place + 2 :]:
                _refuse_clash(part, other)

    @property
    def _pieces(self) -> list[Model | Part]:
        return [self.base, *self.parts]

    @property
    def outcomes(self) -> Roles:  # type: ignore[override]
        return tuple(dict.fromkeys(x for each in self._pieces for x in each.outcomes))

    @property
    def is_timed(self) -> bool:  # type: ignore[override]
        return any(part.is_timed for part in self.parts)

    def prepare(self, trials: "Trials") -> "Trials":
        for owner in (self.base, *self.parts):
            trials = call(owner, "prepare", trials)
        return trials

    def _perceived(self, step: Step) -> Step:
        columns = dict(step.columns)
        for part in self.parts:
            columns |= {
                x: call(part, "perceive", columns[x])
                for x in ("reward", "unchosen_reward")
                if x in columns
            }
        return Step(columns, step.design)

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
        step = self._perceived(step)
        learned = checked(self.base, "update", state[0], step)
        pairs = zip(self.parts, state[1], strict=True)
        of_parts = tuple(checked(part, "update", own, step) for part, own in pairs)
        if not any(part.needs_values for part in self.parts):
            return learned, of_parts
        (values, *others), structure = jax.tree.flatten(learned)
        row = revised = values[step.stimulus]
        for part in self.parts:
            revised = call(part, "revise", revised, step)
        unchosen = (step.chosen == 0) & step.columns.get("available", True)
        values = values.at[step.stimulus].set(jnp.where(unchosen, revised, row))
        return jax.tree.unflatten(structure, [values, *others]), of_parts

    def remember(self, state: State, step: Step) -> State:
        pairs = zip(self.parts, state[1], strict=True)
        of_parts = tuple(checked(part, "remember", own, step) for part, own in pairs)
        return checked(self.base, "remember", state[0], step), of_parts

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        return call(self.base, "latents", state[0], self._perceived(step))


def _refuse_clash(part: Part, other: Model | Part) -> None:
    """Only copies of a part, and further learners, may repeat a parameter's name."""
    if {kind.__name__ for kind in type(other).__mro__} & set(part.excludes):
        raise ModelError(
            f"{type(part).__name__} could not be told apart from {type(other).__name__}, which "
            "does its job already. Leave one out."
        )
    if isinstance(part, Learner) or (type(part) is type(other) and part.may_repeat):
        return
    for name in declarations(part).keys() & declarations(other).keys():
        raise ModelError(f"Two parts of the model both have a parameter named '{name}'.")


def checked(owner: Model | Part, method: str, state: State, step: Step) -> State:
    after = call(owner, method, state, step)
    return state if after is state else conform(after, state, owner, method)


def prepares(owner: Model | Part) -> bool:
    """Whether it does anything to the trials on the host."""
    if isinstance(owner, Wrapper):
        return prepares(owner.base) or any(map(prepares, getattr(owner, "parts", ())))
    return type(owner).prepare not in (Model.prepare, Part.prepare)
