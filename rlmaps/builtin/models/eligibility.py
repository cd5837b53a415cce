"""Tables by state and action, with an eligibility trace, stored in one of two ways.

Both give the same numbers. A learner's rule is written once, for any set of `Cells`.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from rlmaps.core.parameters import Scalar
from rlmaps.core.steps import Design, Step

Tables = tuple[Float[Array, "*cell"], ...]


class Cells(NamedTuple):
    tables: Tables
    trace: Float[Array, "*cell"]

    def map(self, function: Callable[[Array], Array]) -> "Cells":
        return Cells(tuple(map(function, self.tables)), function(self.trace))


Rule = Callable[[Cells], Tables]


class Dense(NamedTuple):
    """Every cell has a trace. They lie flat, so that learning is one run of vector instructions."""

    cells: Cells

    def everywhere(self, design: Design) -> Cells:
        return self.cells.map(lambda x: x.reshape(-1, design.n_actions))

    def at_state(self, step: Step) -> Cells:
        return self.everywhere(step.design).map(lambda x: x[step.stimulus])

    def after(self, rule: Rule, decay: Scalar, step: Step) -> Self:
        """Apply the rule, then decay the trace and add the step's own cell to it."""
        trace, cell = self.cells.trace, step.stimulus * step.design.n_actions + step.choice
        is_own = np.arange(len(trace), dtype=np.float32) == cell
        return self._replace(cells=Cells(rule(self.cells), decay * trace + is_own))


class OnePerState(NamedTuple):
    """Where no state recurs within a trial, only its `latest` action can have a trace.

    Those cells learn in `traced`, and go back to `resting` when their state comes up again.
    """

    resting: Tables
    latest: Int[Array, " state"]
    traced: Cells

    def everywhere(self, design: Design) -> Cells:
        traced = self.traced.map(lambda x: x[:, None])
        return _overlaid(self.resting, self.latest[:, None], traced)

    def at_state(self, step: Step) -> Cells:
        rows = tuple(table[step.stimulus] for table in self.resting)
        traced = self.traced.map(lambda x: x[step.stimulus])
        return _overlaid(rows, self.latest[step.stimulus], traced)

    def after(self, rule: Rule, decay: Scalar, step: Step) -> Self:
        """Apply the rule, then decay the trace and add the step's own cell to it."""
        is_here = jnp.arange(len(self.latest)) == step.stimulus
        traced = rule(self.traced)
        leaving = rule(self.traced.map(lambda x: x[step.stimulus, None, None]))
        entering = rule(self.at_state(step).map(lambda row: row[step.choice]))
        corner = jnp.asarray(step.stimulus, np.int32), self.latest[step.stimulus]
        return type(self)(
            tuple(
                lax.dynamic_update_slice(table, cell, corner, allow_negative_indices=False)
                for table, cell in zip(self.resting, leaving, strict=True)
            ),
            jnp.where(is_here, step.choice, self.latest).astype(np.int32),
            Cells(
                tuple(jnp.where(is_here, *pair) for pair in zip(entering, traced, strict=True)),
                jnp.where(is_here, 1, decay * self.traced.trace),
            ),
        )


def _overlaid(resting: Tables, latest: Array, traced: Cells) -> Cells:
    is_traced = lax.broadcasted_iota(np.int32, resting[0].shape, resting[0].ndim - 1) == latest
    pairs = zip(traced.tables, resting, strict=True)
    return Cells(
        tuple(jnp.where(is_traced, own, others) for own, others in pairs),
        jnp.where(is_traced, traced.trace, 0),
    )


def stored(tables: Tables, design: Design) -> Dense | OnePerState:
    """Tables by state and action, without a trace yet."""
    if design.states_recur:
        return Dense(Cells(tables, jnp.zeros_like(tables[0])).map(jnp.ravel))
    firsts = Cells(tables, jnp.zeros_like(tables[0])).map(lambda x: x[:, 0])
    return OnePerState(tables, jnp.zeros(design.n_stimuli, jnp.int32), firsts)
