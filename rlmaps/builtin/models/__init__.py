"""Built-in models and parts, by name."""

from rlmaps.builtin.models import ballard, costa, costa_transfer
from rlmaps.builtin.models.parts import Bias, Lapse, Stickiness
from rlmaps.builtin.models.values import DualRate, Forgetting, ValueLearner
from rlmaps.core.model import Model
from rlmaps.core.parts import Part

MODELS: dict[str, tuple[Model, str]] = {
    "delta": (ValueLearner(), "the delta rule with a softmax choice"),
    "dual_rate": (ValueLearner(DualRate()), "separate rates for gains and losses"),
    "forgetting": (ValueLearner(DualRate(), Forgetting()), "dual_rate, and unchosen values decay"),
    "no_learning": (ballard.NoLearning(), "reaction times that nothing predicts"),
    "base_rate": (ballard.BaseRate(), "reaction times from one value for all stimuli"),
    "feature": (ballard.Feature(), "reaction times from the summed values of features"),
    "conjunctive": (ballard.Conjunctive(), "reaction times from each stimulus's own value"),
    "value_spread": (ballard.ValueSpread(), "conjunctive, and learning spreads by shared features"),
    "imprecise_map": (costa.ImpreciseMap(), "devaluation, with credit that leaks between cues"),
    "mb_mf_mix": (costa.Mixture(), "devaluation, with model-based and model-free values"),
    "imprecise_map_pit": (costa_transfer.ImpreciseTransfer(), "imprecise_map in a transfer test"),
}

PARTS: dict[str, tuple[Part, str]] = {
    "lapse": (Lapse(), "a share of random choices"),
    "stickiness": (Stickiness(), "a tendency to repeat the last choice"),
    "bias": (Bias(), "constant preferences among the actions"),
}
