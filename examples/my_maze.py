"""A task from tables: rlmaps simulate daeb examples/my_maze.py:Corridor"""

import numpy as np

import rlmaps as rl


class Corridor(rl.Tabular):
    """Action 1 steps back and action 2 on, unless it slips. Leaving the far end pays 1."""

    length: int = 4
    slip: float = 0.1

    def tables(self):
        places, one_hot = np.arange(self.length), np.eye(self.length + 1)
        back, on = one_hot[np.maximum(places - 1, 0)], one_hot[places + 1]
        on[:-1] = (1 - self.slip) * on[:-1] + self.slip * back[:-1]
        rewards = np.zeros((self.length, 2))
        rewards[-1, 1] = 1
        return one_hot[0, :-1], np.stack([back, on], axis=1), rewards
