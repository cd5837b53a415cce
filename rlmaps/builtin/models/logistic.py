"""Regression of each choice on those before it, their outcomes, and any other columns."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.columns import named_in
from rlmaps.core.model import Model, Role, Roles
from rlmaps.core.parameters import Parameter, Redeclaring, Summary, declaration, values_of
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import RlmapsError

# The choices and then the rewarded choices, with the latest first.
Past = tuple[Float[Array, "stimulus action"], ...]

MOST_LAGS = 50


@dataclasses.dataclass(frozen=True)
class _Per:
    """The unit of a column's weight."""

    column: str

    def __call__(self, summary: Summary) -> Float[np.ndarray, " subject"]:
        return 1 / summary.largest(self.column)


def _later_actions(design: Design) -> tuple[Any, ...]:
    return design.actions[1:]


def _weight(about: str, typical: tuple[float, float], **details: Any) -> Parameter:
    return declaration(-50, 50, typical, about=about, **{"prior": "Normal(0, 2)"} | details)


class Logistic(Redeclaring, Model):
    """After Lau & Glimcher (2005). With the last `lags` choices made for the same stimulus:

    logit(a) = bias[a] + Σ x[a] * (the column x) + Σ (choice_k + reward_k * reward) * chosen(a)

    where the last sum is over the choice k back and its reward. The first action has no bias and
    no weights for columns. Settings: logistic(lags=5, predictors=contrast+laser).
    """

    declared: tuple[tuple[str, Parameter], ...] = eqx.field(static=True, default=())
    values: tuple[Any, ...] = ()
    lags: int = eqx.field(static=True, default=5)
    predictors: str = eqx.field(static=True, default="")

    def __post_init__(self) -> None:
        if not 0 <= self.lags <= MOST_LAGS:
            raise RlmapsError(f"lags must be between 0 and {MOST_LAGS}, not {self.lags}.")
        old = dict(zip(dict(self.declared), self.values, strict=True))
        declared = {"bias": _weight("logit added to an action", (-1, 1), entries=_later_actions)}
        for kind, unit in (("choice", None), ("reward", _Per("reward"))):
            for lag in range(1, self.lags + 1):
                about = f"weight of the {kind} {lag} back"
                declared[f"{kind}_{lag}"] = _weight(about, (-0.5, 0.5 + 1 / lag), unit=unit)
        for name in named_in(self.predictors, declared):
            details = {"unit": _Per(name), "entries": _later_actions, "prior": "Normal(0, 10)"}
            declared[name] = _weight("weight of that column", (-3, 3), **details)
        self.declared, self.values = tuple(declared.items()), tuple(map(old.get, declared))

    @property
    def cues(self) -> Roles:  # type: ignore[override]
        stimulus = [Role("stimulus", optional=True)] * bool(self.lags)
        return (*stimulus, *named_in(self.predictors))

    @property
    def outcomes(self) -> Roles:  # type: ignore[override]
        return ("reward",) * bool(self.lags)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Past:
        return (jnp.zeros((design.n_stimuli, design.n_actions)),) * (2 * self.lags)

    def predict(self, past: Past, step: Step) -> Choice:
        weights = values_of(self)
        later = jnp.broadcast_to(weights["bias"], step.design.n_actions - 1)
        later += sum(weights[x] * step.columns[x] for x in named_in(self.predictors))
        logits = jnp.concatenate([jnp.zeros(1, later.dtype), later])
        pairs = zip(self.values[1:], past, strict=False)
        return Choice(logits + sum(weight * x[step.stimulus] for weight, x in pairs))

    def update(self, past: Past, step: Step) -> Past:
        return past

    def remember(self, past: Past, step: Step) -> Past:
        if not self.lags:
            return past
        rows = [x[step.stimulus] for x in past]
        rewarded = jnp.where(step.teaches, step.reward, 0.0) * step.chosen
        rows = [step.chosen, *rows[: self.lags - 1], rewarded, *rows[self.lags : -1]]
        return tuple(x.at[step.stimulus].set(row) for x, row in zip(past, rows, strict=True))
