"""The task, with its settings, in which each built-in model and part is usually met."""

from typing import Any

from rlmaps.builtin.models import HBAYESDM, MODELS, PARTS

_TASKS: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {
    ("kalman", "delta+bonus"): ("bandit", {"arms": 4, "drift": 0.05}),
    ("actor_critic", "opal"): ("bandit", {"stimuli": 4}),
    ("hgf_continuous", "volatile_kalman_continuous"): ("prediction", {}),
    ("double_trace", "threshold", "habits"): ("foraging", {}),
    ("two_step", "two_step_mf", "two_step_mb", "two_step_learned"): ("two_step", {}),
    ("two_step_kool",): ("two_step_kool", {}),
    ("rodent_two_step", "stay_regression"): ("rodent_two_step", {}),
    ("successor",): ("revaluation", {}),
    ("sarsa", "q_learning", "daeb", "daeb_specific"): ("instrumental", {}),
    ("go_nogo",): ("go_nogo", {}),
    ("selection",): ("selection", {}),
    ("rlwm",): ("rlwm", {}),
    ("pvl_delta", "pvl_decay", "vpp", "orl"): ("iowa", {}),
    ("rescorla_wagner",): ("conditioning", {}),
    ("td",): ("conditioning", {"steps": 4}),
    ("no_learning", "base_rate", "feature", "conjunctive", "value_spread"): ("conjunctive", {}),
    ("imprecise_map", "mb_mf_mix"): ("devaluation", {}),
    ("imprecise_map_pit",): ("transfer", {}),
    ("delta+sensitivity", "delta+fictive"): ("reversal", {"loss": 1.0}),
    ("delta+counterfactual",): ("reversal", {"full_feedback": True}),
    ("delta+race",): ("reversal", {"arms": 3}),
}

PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    name: next((task for names, task in _TASKS.items() if name in names), ("reversal", {}))
    for name in (*MODELS, *(f"delta+{part}" for part in PARTS))
    if name not in ("chance", "network") and name not in HBAYESDM
}
