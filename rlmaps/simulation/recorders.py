"""Reducing simulated steps to a few numbers for each run and bin, as they happen."""

import dataclasses
import types
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from rlmaps.core import transition
from rlmaps.core.checks import call, explain
from rlmaps.core.model import Model, State, as_role, responses_of
from rlmaps.core.responses import Choice
from rlmaps.core.steps import MARKS, Design, Step
from rlmaps.errors import ModelError, RlmapsError, unknown
from rlmaps.parameters.parameter_map import fingerprint

Quantity = str | Callable[[Step], Any]

# Each way of reducing, with the scatter that does it and the value that changes nothing.
_REDUCTIONS = {"sum": ("add", 0.0), "max": ("max", -np.inf), "min": ("min", np.inf)}


@dataclasses.dataclass(frozen=True)
class Recorder:
    """What a sweep keeps of a quantity. Steps at which it is NaN are left out, as are missed
    responses.

    A function gets a step that has the columns, the model's latents, `trial` counted from 0 over
    the whole run, the `model` itself, and its state before the step as `learner`.

    Args:
        of: a column or latent by name, or a function of the step that gives an array.
        how: "mean", "sum", "max" or "min", over the steps of a bin.
        where: the same, for whether a step counts.
    """

    of: Quantity
    how: str = "mean"
    where: Quantity | None = None

    def __post_init__(self) -> None:
        if self.how not in ("mean", *_REDUCTIONS):
            raise unknown("reduction", self.how, ("mean", *_REDUCTIONS))

    @property
    def reduction(self) -> str:
        return "sum" if self.how == "mean" else self.how


@dataclasses.dataclass(frozen=True)
class Recording:
    """Each step goes to the bin that `by` gives it, or else to one for `every` so many trials."""

    recorders: tuple[tuple[str, Recorder], ...]
    design: Design
    by: Quantity | None
    every: int
    bins: int
    # Compiled code would otherwise keep the old value of a variable that a function reads.
    captured: Hashable = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        quantities = self.by, *(x for _, each in self.recorders for x in (each.of, each.where))
        object.__setattr__(self, "captured", _captured(quantities, set()))

    def __call__(
        self, model: Model, state: State, columns: dict[str, Array], trial: Array
    ) -> dict[str, Any]:
        """A step's bin, which is negative if it has none, and its values for each recorder."""
        step = Step(columns, self.design)
        known = dict(call(model, "latents", state, step))
        if isinstance(response := transition.predict(model, state, step), Choice):
            known.setdefault("probability", response.probabilities)
        known |= columns | {"trial": trial, "model": model, "learner": state}
        step = Step(known, self.design)
        place = trial // self.every if self.by is None else _value(self.by, "by", step)
        if place.shape or jnp.issubdtype(place.dtype, jnp.floating):
            raise RlmapsError("`by` must give each step one whole number.")
        values = []
        for name, recorder in self.recorders:
            value = _value(recorder.of, name, step).astype(float)
            if recorder.of in (*responses_of(model), as_role(model.response).source):
                value = jnp.where(step.responded, value, jnp.nan)
            if recorder.where is not None:
                value = jnp.where(_value(recorder.where, name, step), value, jnp.nan)
            values.append(value)
        return {"bin": jnp.where(columns["real"], place.astype(np.int32), -1), "values": values}

    def blank(self, kinds: list[Any], lanes: int) -> list[tuple[Array, Array]]:
        """For each recorder, totals and counts of steps by lane and bin."""
        return [
            (
                jnp.full((lanes * self.bins, *kind.shape), _REDUCTIONS[recorder.reduction][1]),
                jnp.zeros(lanes * self.bins, np.int32),
            )
            for (_, recorder), kind in zip(self.recorders, kinds, strict=True)
        ]

    def add(self, totals: list[tuple[Array, Array]], seen: dict[str, Any]) -> list[Any]:
        """Take in a block of steps, which has the steps on its first axis and the lanes last."""
        lanes, added = seen["bin"].shape[-1], []
        is_kept = (seen["bin"] >= 0) & (seen["bin"] < self.bins)
        row = seen["bin"] + self.bins * lax.iota(np.int32, lanes)[None]
        for (_, recorder), (total, count), values in zip(
            self.recorders, totals, seen["values"], strict=True
        ):
            values = jnp.moveaxis(values, -1, 1)
            is_known = ~jnp.isnan(values).any(axis=range(2, values.ndim))
            rows = jnp.where(is_kept & is_known, row, len(count))
            scatter = getattr(total.at[rows], _REDUCTIONS[recorder.reduction][0])
            added.append((scatter(values, mode="drop"), count.at[rows].add(1, mode="drop")))
        return added

    def results(self, totals: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
        """A sum over no steps is 0, and anything else NaN."""
        found = {}
        for (name, recorder), (total, count) in zip(self.recorders, totals, strict=True):
            count = np.where(count > 0, count, np.nan).reshape(-1, *[1] * (total.ndim - 1))
            scale = {"mean": count, "sum": 1}.get(recorder.how, count / count)
            found[name] = total / scale
        return found


def _captured(thing: Any, seen: set[Any]) -> Hashable:
    """The numbers and texts that a function reads from around it, also through its helpers."""
    if isinstance(thing, list | tuple | dict):
        items = thing.items() if isinstance(thing, dict) else thing
        return tuple(_captured(item, seen) for item in items)
    if not isinstance(thing, types.FunctionType):
        return fingerprint(thing) if eqx.is_array_like(thing) or isinstance(thing, str) else None
    if thing in seen or str(thing.__module__).partition(".")[0] in ("jax", "numpy", "rlmaps"):
        return None
    seen.add(thing)
    codes = [thing.__code__]
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
    around = [thing.__globals__.get(name) for code in codes for name in code.co_names]
    around += [cell.cell_contents for cell in thing.__closure__ or ()]
    return thing.__code__.co_code, _captured([thing.__code__.co_consts, *around], seen)


def _value(quantity: Quantity, name: str, step: Step) -> Array:
    if isinstance(quantity, str):
        known = dict.fromkeys([*step.columns, *MARKS, *["chosen"] * bool(step.design.actions)])
        if quantity not in known or quantity in ("model", "learner"):
            raise unknown("column or latent", quantity, known.keys() - {"model", "learner", "real"})
        return jnp.asarray(getattr(step, quantity))
    try:
        return jnp.asarray(quantity(step))
    except RlmapsError:
        raise
    except Exception as error:
        raise ModelError(f"The function for '{name}' failed. {explain(error)}") from error
