"""Built-in models and parts, by name."""

from rlmaps.builtin.models import (
    ballard,
    bandits,
    cognition,
    conditioning,
    costa,
    costa_transfer,
    foraging,
    gambling,
    one_choice,
    parts,
    planning,
    song,
    timing,
    traces,
)
from rlmaps.builtin.models.hbayesdm import ports
from rlmaps.builtin.models.values import DualRate, Forgetting, ValueLearner
from rlmaps.core.model import Model
from rlmaps.core.parts import Part

MODELS: dict[str, tuple[Model, str]] = {
    "delta": (ValueLearner(), "the delta rule with a softmax choice"),
    "dual_rate": (ValueLearner(DualRate()), "separate rates for gains and losses"),
    "forgetting": (ValueLearner(DualRate(), Forgetting()), "dual_rate, and unchosen values decay"),
    "chance": (bandits.Chance(), "choices at random"),
    "wsls": (bandits.WinStayLoseShift(), "win-stay, lose-shift"),
    "pearce_hall": (bandits.PearceHall(), "a learning rate that follows surprise"),
    "kalman": (bandits.Kalman(), "a Kalman filter for drifting payoffs"),
    "hidden_state": (bandits.HiddenState(), "inference about which action is the good one"),
    "ewa": (bandits.ExperienceWeighted(), "experience-weighted attraction"),
    "actor_critic": (bandits.ActorCritic(), "preferences that a critic's errors teach"),
    "opal": (bandits.OpponentActors(), "opponent go and no-go actors"),
    "double_trace": (foraging.DoubleTrace(), "foraging: values, and two traces of choices"),
    "threshold": (foraging.Threshold(), "foraging: stay while the value is above a threshold"),
    "habits": (foraging.Habits(), "foraging: reward seeking, habit and the gambler's fallacy"),
    "two_step": (planning.TwoStep(), "model-based and model-free values in the two-step task"),
    "two_step_mf": (planning.ModelFree(), "two_step, model-free alone"),
    "two_step_mb": (planning.ModelBased(), "two_step, model-based alone"),
    "two_step_learned": (planning.LearnedTransitions(), "two_step, with transitions to learn"),
    "two_step_kool": (one_choice.TwoStarts(), "the two-step task with two start states"),
    "rodent_two_step": (one_choice.RodentTwoStep(), "the two-step task without a second choice"),
    "stay_regression": (one_choice.StayRegression(), "stays by the last reward and transition"),
    "successor": (planning.Successor(), "the successor representation"),
    "sarsa": (traces.Sarsa(), "SARSA with eligibility traces, on any states"),
    "q_learning": (traces.QLearning(), "Q-learning, on any states"),
    "daeb": (song.Daeb(), "go and no-go tables behind a basal-ganglia circuit whose GPe pauses"),
    "daeb_specific": (song.ActionSpecific(), "daeb with separate feedback for each action"),
    "go_nogo": (cognition.GoNoGo(), "values with a go bias and a Pavlovian bias"),
    "selection": (cognition.Selection(), "dual_rate on pairs of symbols, with transfer"),
    "rlwm": (cognition.WorkingMemory(), "slow learning beside a limited working memory"),
    "pvl_delta": (gambling.ProspectDelta(), "Iowa gambling: prospect utility and the delta rule"),
    "pvl_decay": (gambling.ProspectDecay(), "Iowa gambling: prospect utility and decay"),
    "vpp": (gambling.ValuePlusPerseverance(), "Iowa gambling: pvl_delta with perseverance"),
    "orl": (gambling.OutcomeRepresentation(), "Iowa gambling: value, frequency and perseverance"),
    "rescorla_wagner": (conditioning.RescorlaWagner(), "conditioned responses to compound cues"),
    "td": (conditioning.TemporalDifference(), "temporal-difference learning within a trial"),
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
    "lapse": (parts.Lapse(), "a share of random choices"),
    "stickiness": (parts.Stickiness(), "a tendency to repeat the last choice"),
    "bias": (parts.Bias(), "constant preferences among the actions"),
    "trace": (parts.Trace(), "a decaying trace of choices"),
    "bonus": (parts.Bonus(), "a bonus for actions that are uncertain"),
    "sensitivity": (parts.Sensitivity(), "losses weigh differently from gains"),
    "forgetting": (parts.Forgets(), "unchosen values decay"),
    "fictive": (parts.Fictive(), "unchosen values learn the opposite outcome"),
    "counterfactual": (parts.Counterfactual(), "the unchosen value learns from unchosen_reward"),
    "ddm": (timing.Diffusion(), "reaction times by drift diffusion, for two actions"),
    "race": (timing.Race(), "reaction times by a race, for any number of actions"),
}

HBAYESDM = ports(MODELS, PARTS)
MODELS |= {name: (port, port.definition) for name, port in HBAYESDM.items()}
