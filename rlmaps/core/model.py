"""The protocol for models, and for the parts that can be added to them."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from rlmaps.core.parameters import declarations, with_values
from rlmaps.core.steps import Design, Step
from rlmaps.errors import unknown

if TYPE_CHECKING:
    from rlmaps.core.task import Task
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

State = Any
# Marks the columns that formulas read, which no role is sought for.
OF_FORMULA = "~"


@dataclasses.dataclass(frozen=True)
class Role:
    """A column that a model reads, where its name alone does not say enough.

    Args:
        optional: the model also works on tables without it.
        labels: the values that it takes, which the model sees numbered from 0.
        source: the role that is read in its place when the table lacks it, for `prepare` to
            derive it from.
        may_be_empty: an empty cell is no mistake, and the model sees it as -1.
        synonyms: other names for its column.
        blank: for a choice, the action that an empty cell is where the table shows only one other.
    """

    name: str
    optional: bool = False
    labels: tuple[str, ...] = ()
    source: str | None = None
    may_be_empty: bool = False
    synonyms: tuple[str, ...] = ()
    blank: str | None = None


Roles = tuple[str | Role, ...]


def as_role(role: str | Role) -> Role:
    return Role(role) if isinstance(role, str) else role


class Model(eqx.Module):
    """A learner, written for one step of one subject. Its fields are its parameters.

    The class attributes name the columns that it reads: `cues` are known before the subject
    responds, `response` is what `predict` gives the distribution of, and `outcomes` follow it.
    If it names an `order`, those columns put a subject's steps in time, not session and trial.
    """

    cues: ClassVar[Roles] = (Role("stimulus", optional=True),)
    response: ClassVar[str | Role] = "choice"
    outcomes: ClassVar[Roles] = ("reward",)
    order: ClassVar[tuple[str, ...]] = ()
    is_timed: ClassVar[bool] = False
    keeps_values: ClassVar[bool] = False
    outcomes_may_lack: ClassVar[bool] = False
    learns_without_response: ClassVar[bool] = False
    learns_across_sessions: ClassVar[bool] = False

    @abc.abstractmethod
    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        """The state before any learning. There is a `key` only when simulating."""

    @abc.abstractmethod
    def predict(self, state: State, step: Step) -> Any:
        """The distribution of the response, from what the subject knew before responding."""

    @abc.abstractmethod
    def update(self, state: State, step: Step) -> State:
        """The state after learning from the response and the outcome."""

    def remember(self, state: State, step: Step) -> State:
        """The state after a response, whether or not an outcome followed. Runs after `update`."""
        return state

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        """Named quantities of this step, from the state before its outcome."""
        return {}

    def tabulate(self, table: "Table") -> "Table":
        """Bring another layout of a table into the model's own, before any role is sought."""
        return table

    def prepare(self, trials: "Trials") -> "Trials":
        """Derive columns or leave subjects out, once, with NumPy."""
        return trials

    def _default_options(self, table: "Table") -> Any:
        """Options for reading this table, where the user's own say nothing else."""
        return {}

    def _response_limits(self, cues: Mapping[str, Any]) -> tuple[Any, Any]:
        """The lowest and highest response that can be recorded."""
        return -math.inf, math.inf

    def _starting_at(self, step: Step) -> "Model | None":
        """The model whose `init` begins learning at this step, if that depends on the step."""
        return None

    def _read_conditions(self, task: "Task", cues: Mapping[str, Array]) -> dict[str, Array]:
        """The columns that its formulas read, from those that a task offers."""
        return {}

    def replace(self, **values: Any) -> Self:
        """A copy with these values for its parameters."""
        known = declarations(self)
        for name in values.keys() - known.keys():
            raise unknown("parameter", name, known)
        return with_values(self, values)


def response_of(model: Model) -> str:
    return as_role(model.response).name


def responses_of(model: Model) -> list[str]:
    """The columns that `predict` describes together."""
    return [response_of(model), *["rt"] * model.is_timed]


def outcomes_of(model: Model) -> list[str]:
    return [as_role(role).name for role in model.outcomes]
