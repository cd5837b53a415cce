"""Declaring a task's settings with their limits."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import numpy as np

from rlmaps.core.task import Task
from rlmaps.errors import RlmapsError


def setting(default: Any, about: str, low: float = 0, high: float = math.inf) -> Any:
    return eqx.field(default=default, metadata={"about": about, "limits": (low, high)})


class Checked(Task):
    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "limits" in field.metadata and not isinstance(field.default, str):
                low, high = field.metadata["limits"]
                value = getattr(self, field.name)
                values = np.asarray(value)
                if not np.all(np.isfinite(values) & (low <= values) & (values <= high)):
                    raise RlmapsError(
                        f"{field.name} must lie between {low} and {high}, not {value}."
                    )
