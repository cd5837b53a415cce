"""What a model sees of an experiment: its design, and one step at a time."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool

from rlmaps.errors import DataError, listing

MOST_ACTIONS = 100
MOST_STIMULI = 2_000
MOST_UNITS = 2_000_000
MOST_STEPS = 1_000_000

# A column of marks may be left out when it has this value throughout, and then costs nothing.
MARKS = {
    "scored": True,
    "teaches": True,
    "responded": True,
    "reset": False,
    "first": True,
    "terminal": True,
}
# Columns that options and defaults add. As for those of formulas, "~" keeps them apart from roles.
OF_PARAMETER = "~="
DEADLINE = "~~deadline"


def features_of(stimulus: str) -> list[str]:
    """The features of a stimulus: `A+B` has two, and `CS+` is a single one."""
    parts = [part.strip() for part in stimulus.split("+")]
    return sorted(set(parts)) if all(parts) else [stimulus]


@dataclasses.dataclass(frozen=True)
class Design:
    """The labels of the actions and stimuli, in the order in which models number them.

    `states_recur` may be False only if no stimulus can come up twice within a trial.
    """

    actions: tuple[Any, ...] = ()
    stimuli: tuple[Any, ...] = ()
    # Stored records hash a design's text.
    states_recur: bool = dataclasses.field(default=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "actions", tuple(self.actions))
        object.__setattr__(self, "stimuli", tuple(self.stimuli))

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_stimuli(self) -> int:
        """An experiment without stimuli counts as having one."""
        return max(len(self.stimuli), 1)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(sorted({f for each in self.stimuli for f in features_of(str(each))}))

    @property
    def has_feature(self) -> Bool[np.ndarray, "stimulus feature"]:
        features = self.features
        return np.array([np.isin(features, features_of(str(each))) for each in self.stimuli])


class Step:
    """One decision of one subject. Each of the model's columns is an attribute.

    `choice` and `stimulus` count from 0, `chosen` is the choice as a one-hot vector, and `trial`
    counts trials from 0 since learning last started afresh.
    """

    def __init__(
        self, columns: Mapping[str, Any], design: Design, hidden: Collection[str] = ()
    ) -> None:
        self.columns, self.design, self._hidden = columns, design, hidden

    def without(self, hidden: Collection[str]) -> "Step":
        return Step(self.columns, self.design, hidden)

    def __getattr__(self, name: str) -> Any:
        if name in self._hidden:
            raise AttributeError(f"step.{name} is not known yet at this point of the step")
        if name in self.columns:
            return self.columns[name]
        if name == "chosen":
            # Weakly typed, so that it takes the precision of whatever it multiplies.
            return jnp.where(jnp.arange(self.design.n_actions) == self.choice, 1.0, 0.0)
        if name == "stimulus":
            return 0
        if name in MARKS:
            return MARKS[name]
        held = listing(key for key in self.columns if key not in MARKS)
        raise AttributeError(
            f"the step has no '{name}', only {held}. "
            "A model names the columns that it reads in `cues`, `response` and `outcomes`"
        )


class Steps(eqx.Module):
    """One subject's steps, as arrays. With a leading subject axis, `jax.vmap` maps over it."""

    columns: dict[str, Any]
    design: Design = eqx.field(static=True)

    @classmethod
    def of(cls, *, actions: int = 0, stimuli: Sequence[Any] = (), **columns: ArrayLike) -> "Steps":
        """One subject's steps from arrays, in which choices and stimuli count from 0.

        >>> Steps.of(actions=2, choice=[0, 1, 1], reward=[1.0, 0.0, 1.0]).design.n_actions
        2
        """
        arrays = {name: jnp.asarray(column) for name, column in columns.items()}
        lengths = {name: len(column) for name, column in arrays.items()}
        if len(set(lengths.values())) != 1:
            raise DataError(f"Every column needs the same length, but they have {lengths}.")
        arrays.setdefault("trial", jnp.arange(max(lengths.values())))
        return cls(arrays, Design(tuple(range(actions)), tuple(stimuli)))
