"""Prepared trials as a frame again: labels for codes, and gaps for what is missing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.model import Model, outcomes_of, response_of
from rlmaps.core.steps import DEADLINE, MARKS, OF_PARAMETER, Design
from rlmaps.data.roles import roles_of
from rlmaps.data.trials import Trials


def labels_of(model: Model, design: Design) -> dict[str, tuple[Any, ...]]:
    """The labels of each column that a model reads as codes."""
    labels = {role.name: role.labels for role in roles_of(model)}
    labels |= {"choice": design.actions, "best": design.actions, "stimulus": design.stimuli}
    return {name: each for name, each in labels.items() if each}


def decoded(model: Model, trials: Trials) -> dict[str, Any]:
    """The model's columns, with labelled ones as categoricals."""
    labels, columns = labels_of(model, trials.design), {}
    present = dict.fromkeys(outcomes_of(model), trials.mark("teaches"))
    present[response_of(model)] = trials.mark(
        "responded" if "choice" in trials.columns else "scored"
    )
    present["rt"] = trials.timed
    for role in roles_of(model):
        if role.may_be_empty and role.name in trials.columns:
            present[role.name] = present.get(role.name, True) & (trials.columns[role.name] != -1)
    for name, values in trials.columns.items():
        if (
            name not in (*MARKS, DEADLINE)
            and not name.startswith(OF_PARAMETER)
            and values.ndim == 1
        ):
            shown = (
                np.where(present[name], values, -1 if name in labels else np.nan)
                if name in present
                else values
            )
            columns[name] = (
                pd.Categorical.from_codes(shown, pd.Index(labels[name]))
                if name in labels
                else shown
            )
    return columns | {"trial": trials.columns["trial"] + 1}


def one_column_each(latents: Mapping[str, np.ndarray], design: Design) -> dict[str, np.ndarray]:
    """One column per number. An axis as long as the actions is labelled by them."""
    columns = {}
    for name, values in latents.items():
        labelled = [design.actions, design.stimuli, design.features]
        axes = [
            next((x for x in labelled if len(x) == n), range(1, n + 1)) for n in values.shape[1:]
        ]
        for index in np.ndindex(values.shape[1:]):
            suffix = "".join(f"_{axis[i]}" for axis, i in zip(axes, index, strict=True))
            columns[name + suffix] = values[(slice(None), *index)]
    return columns
