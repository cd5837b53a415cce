"""Simulate and fit trial-by-trial reinforcement-learning models of behaviour."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names load on first use, so that `rlmaps --help` need not wait for JAX.
_HOMES = {
    "analysis.anova": ("anova",),
    "analysis.comparison": ("compare",),
    "analysis.groups": ("groups",),
    "analysis.intervals": ("intervals",),
    "analysis.power": ("power",),
    "analysis.predictive": ("check",),
    "analysis.recovery": ("recover",),
    "analysis.selection": ("select_models",),
    "bayes.pieces": ("likelihood",),
    "bayes.sample": ("sample",),
    "bayes.summary": ("summarise",),
    "builtin.tasks.tabular": ("Tabular",),
    "catalogue": ("model", "task"),
    "core.model": ("Model", "Role"),
    "core.parameters": ("Scalar", "in_rewards", "parameter", "per_reward"),
    "core.parts": ("Part",),
    "core.responses": ("Choice", "Normal", "Response"),
    "core.rollout": ("reduce_rollout", "rollout"),
    "core.scans": ("log_likelihood", "step_latents", "step_log_likelihoods"),
    "core.steps": ("Design", "Step", "Steps"),
    "core.task": ("Task",),
    "data.dataset": ("Dataset", "read"),
    "data.trials": ("Trials",),
    "describe": ("models", "tasks"),
    "errors": ("DataError", "ModelError", "RlmapsError"),
    "execution.hardware": ("using",),
    "execution.resuming": ("resumable",),
    "fitting.fisher": ("fisher_scoring",),
    "fitting.fit": ("Fit", "fit"),
    "neural.content": ("pattern_content",),
    "neural.regression": ("regress",),
    "neural.regressors": ("regressors",),
    "neural.similarity": ("similarity",),
    "papers.reproduce": ("reproduce",),
    "replay": ("latents", "prepared", "steps"),
    "reporting.report": ("Report", "report"),
    "results": ("Result",),
    "simulation.recorders": ("Recorder",),
    "simulation.simulate": ("simulate",),
    "simulation.sweep": ("sweep",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if TYPE_CHECKING:
    from rlmaps.analysis.anova import anova
    from rlmaps.analysis.comparison import compare
    from rlmaps.analysis.groups import groups
    from rlmaps.analysis.intervals import intervals
    from rlmaps.analysis.power import power
    from rlmaps.analysis.predictive import check
    from rlmaps.analysis.recovery import recover
    from rlmaps.analysis.selection import select_models
    from rlmaps.bayes.pieces import likelihood
    from rlmaps.bayes.sample import sample
    from rlmaps.bayes.summary import summarise
    from rlmaps.builtin.tasks.tabular import Tabular
    from rlmaps.catalogue import model, task
    from rlmaps.core.model import Model, Role
    from rlmaps.core.parameters import Scalar, in_rewards, parameter, per_reward
    from rlmaps.core.parts import Part
    from rlmaps.core.responses import Choice, Normal, Response
    from rlmaps.core.rollout import reduce_rollout, rollout
    from rlmaps.core.scans import log_likelihood, step_latents, step_log_likelihoods
    from rlmaps.core.steps import Design, Step, Steps
    from rlmaps.core.task import Task
    from rlmaps.data.dataset import Dataset, read
    from rlmaps.data.trials import Trials
    from rlmaps.describe import models, tasks
    from rlmaps.errors import DataError, ModelError, RlmapsError
    from rlmaps.execution.hardware import using
    from rlmaps.execution.resuming import resumable
    from rlmaps.fitting.fisher import fisher_scoring
    from rlmaps.fitting.fit import Fit, fit
    from rlmaps.neural.content import pattern_content
    from rlmaps.neural.regression import regress
    from rlmaps.neural.regressors import regressors
    from rlmaps.neural.similarity import similarity
    from rlmaps.papers.reproduce import reproduce
    from rlmaps.replay import latents, prepared, steps
    from rlmaps.reporting.report import Report, report
    from rlmaps.results import Result
    from rlmaps.simulation.recorders import Recorder
    from rlmaps.simulation.simulate import simulate
    from rlmaps.simulation.sweep import sweep
else:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> Any:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'rlmaps' has no attribute '{name}'")
        globals()[name] = getattr(importlib.import_module(f"rlmaps.{_HOME_OF[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
