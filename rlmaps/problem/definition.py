"""A model, its free parameters and its view of the data."""

import dataclasses
from typing import Any

from rlmaps.core.model import Model
from rlmaps.data.dataset import Dataset, laid_out, trials_for
from rlmaps.data.trials import Trials
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Constraints, Space
from rlmaps.problem.catalogue import ModelLike, find_model, name_of


@dataclasses.dataclass(frozen=True, repr=False)
class Problem:
    """All that a fit starts from."""

    name: str
    model: Model
    dataset: Dataset
    trials: Trials
    space: Space
    constraints: Constraints

    @classmethod
    def of(cls, model: ModelLike, dataset: Dataset, constraints: Constraints) -> "Problem":
        found = find_model(model)
        dataset = laid_out(found, dataset)
        trials = trials_for(found, dataset)
        space = Space(ParameterMap(found, trials.design), constraints, keep_given=True)
        return cls(name_of(model), found, dataset, trials, space, constraints)

    @property
    def options(self) -> dict[str, Any]:
        data = {"data": self.dataset.path, **self.dataset.options}
        return {"model": self.name, **data, **self.constraints}
