"""Built-in tasks, by name."""

from rlmaps.builtin.tasks import cognition, sequences, song, two_step
from rlmaps.builtin.tasks.bandits import Bandit, Reversal
from rlmaps.builtin.tasks.conjunctive import Conjunctive
from rlmaps.builtin.tasks.costa import Devaluation, Transfer
from rlmaps.builtin.tasks.foraging import Foraging
from rlmaps.builtin.tasks.prediction import Prediction
from rlmaps.core.task import Task

TASKS: dict[str, type[Task]] = {
    "bandit": Bandit,
    "reversal": Reversal,
    "foraging": Foraging,
    "prediction": Prediction,
    "conjunctive": Conjunctive,
    "devaluation": Devaluation,
    "transfer": Transfer,
    "two_step": two_step.TwoStep,
    "two_step_kool": two_step.TwoStarts,
    "rodent_two_step": two_step.RodentTwoStep,
    "revaluation": sequences.Revaluation,
    "instrumental": song.Instrumental,
    "three_cue": song.ThreeCue,
    "serial_reversal": song.SerialReversal,
    "conditioning": sequences.Conditioning,
    "go_nogo": cognition.GoNoGo,
    "selection": cognition.Selection,
    "rlwm": cognition.WorkingMemory,
    "iowa": cognition.Iowa,
}
