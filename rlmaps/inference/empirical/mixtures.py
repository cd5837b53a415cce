"""Which model each subject follows, with each model's population fitted to its own followers.

This is the hierarchical inference of Piray et al. (2019), on the sites that each model already has.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.data.trials import Units
from rlmaps.inference.empirical.mixed import PerSubject, Solved
from rlmaps.inference.empirical.rounds import Rounds

_MOST_TURNS, _SETTLED = 200, 1e-3


@dataclasses.dataclass
class Strategy:
    """A model without a population has its log-likelihoods as its evidence.

    `subjects` are the places, among its population's, of those that all models share.
    """

    evidence: PerSubject
    rounds: Rounds | None = None
    subjects: Units | None = None

    def __post_init__(self) -> None:
        self._solved = self.rounds.solved if self.rounds else None

    def refitted(self, weights: PerSubject) -> PerSubject:
        """The evidence under the followers' population, less the optimism of fitting that."""
        if self.rounds is None or self._solved is None:
            return self.evidence
        population, old = self.rounds.population, self._solved
        every = np.zeros(len(population.subjects))
        every[self.subjects] = weights
        self._solved = Solved(old.mixed, old.sites, old.spreads, every).improved(
            2, since=self.rounds.solved.spreads
        )
        each = self._solved.log_evidence() + np.nan_to_num(self.rounds.corrections)
        evidence = np.bincount(population.subject, each)[self.subjects]
        return evidence - population.size / (weights.sum() + 1) / 2


def memberships(strategies: Sequence[Strategy]) -> Float[np.ndarray, "model subject"]:
    """The prior over the models' frequencies is Dirichlet(1)."""
    shares = special.softmax([x.evidence for x in strategies], axis=0)
    for _ in range(_MOST_TURNS):
        evidence = np.array([x.refitted(own) for x, own in zip(strategies, shares, strict=True)])
        common = special.digamma(1 + shares.sum(axis=1, keepdims=True))
        before, shares = shares, special.softmax(evidence + common, axis=0)
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares
