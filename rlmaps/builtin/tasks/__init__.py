"""Built-in tasks, by name."""

from rlmaps.builtin.tasks.bandits import Bandit, Reversal
from rlmaps.builtin.tasks.conjunctive import Conjunctive
from rlmaps.builtin.tasks.costa import Devaluation, Transfer
from rlmaps.core.task import Task

TASKS: dict[str, type[Task]] = {
    "bandit": Bandit,
    "reversal": Reversal,
    "conjunctive": Conjunctive,
    "devaluation": Devaluation,
    "transfer": Transfer,
}
