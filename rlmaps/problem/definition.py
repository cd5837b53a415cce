"""A model, its free parameters and its view of the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rlmaps.core.model import Model
from rlmaps.data.dataset import Dataset, laid_out, trials_for
from rlmaps.data.trials import Trials
from rlmaps.parameters.derived import base_of, derive, settings_of
from rlmaps.parameters.formulas import Formula
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.regression import regressions_for
from rlmaps.parameters.space import Constraints, Space
from rlmaps.problem.binding import on_trials, with_options
from rlmaps.problem.catalogue import ModelLike, find_model, name_of
from rlmaps.problem.defaults import suited_to_trials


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
        found = with_options(find_model(model), constraints)
        dataset = laid_out(base_of(found), dataset)
        trials = trials_for(base_of(found), dataset)
        return cls._bound(name_of(model), found, dataset, trials, constraints)

    @classmethod
    def _bound(
        cls, name: str, model: Model, dataset: Dataset, trials: Trials, constraints: Constraints
    ) -> "Problem":
        model, trials = on_trials(model, constraints, trials, dataset.table)
        model, trials = suited_to_trials(model, constraints, trials)
        space = Space(ParameterMap(model, trials.design), constraints, keep_given=True)
        # A formula that the data cannot serve is refused before any work is done.
        regressions_for(space, trials, dataset.table)
        return cls(name, model, dataset, trials, space, constraints)

    def with_formulas(self, formulas: Sequence[Formula]) -> "Problem":
        """The same under other formulas."""
        settings = dataclasses.replace(
            settings_of(self.model), formulas=tuple(formulas), modulations=(), served=()
        )
        model = derive(self.model, settings)
        return self._bound(self.name, model, self.dataset, self.trials, self.constraints)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.space.model_map.settings.formulas

    @property
    def options(self) -> dict[str, Any]:
        data = {"data": self.dataset.path, **self.dataset.options}
        return {"model": self.name, **data, **self.constraints}
