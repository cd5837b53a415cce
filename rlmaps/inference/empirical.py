"""Empirical Bayes: a normal population on the links' scales, with a Laplace posterior per unit.

Each round replaces every likelihood by a quadratic, fits the population to those by expectation
maximisation, and moves each unit toward its new posterior mode.
"""

import dataclasses
from typing import Any, cast

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.engine.protocol import Evaluation
from rlmaps.errors import DataError, RlmapsError
from rlmaps.inference.episodes import Episodes
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.population import contrasts_of, regressions_for
from rlmaps.parameters.links import links_for
from rlmaps.parameters.space import PerUnit, Space

Matrices = Float[np.ndarray, "unit free free"]

_SMALLEST_VARIANCE = 1e-4
_SETTLED = 2e-3
_evaluate = CompiledOnce(Episodes.evaluate)


def empirical_bayes(
    space: Space, trials: Trials, fitting: Method, table: Table | None
) -> Estimates:
    usable = trials.usable
    results = Estimates.blank(len(trials.labels), len(space.free))
    if len(usable) < 3 or not space.free:
        raise DataError(
            "Empirical Bayes needs a free parameter, and three or more subjects that can be fitted."
        )
    with jax.enable_x64(True):
        fit = _Rounds(space, trials.take(usable), fitting, table)
        converged = any(fit.advance() < _SETTLED for _ in range(fitting.max_iterations))
    results.put(usable, fit.estimates(converged))
    return dataclasses.replace(results, effects=fit.effects() if fit.regressions else None)


class _Rounds:
    def __init__(self, space: Space, trials: Trials, fitting: Method, table: Table | None) -> None:
        self.space, self.trials, self.links = space, trials, links_for(space, trials)
        self.episodes = Episodes.of(
            space.model_map, space.free, space.fixed, trials, informative=True
        )
        self.regressions = regressions_for(fitting.formula, space, trials, table)
        count = len(space.free)
        self.owners, columns = list(range(count)), [np.ones(len(trials.labels))] * count
        for name, design in self.regressions.items():
            rows = design.row_of_step[trials.starts[:-1]]
            if design.is_random.any() or (design.row_of_step != trials.per_step(rows)).any():
                raise RlmapsError(
                    "With --method em, a formula's columns must be constant within each fit, and "
                    "take no ( | subject) term. Add --by for the condition, or use `sample`."
                )
            self.owners += [space.free.index(name)] * len(design.names)
            columns += list(design.rows[rows].T)
        self.design = np.transpose(columns)[:, None] * (np.arange(count)[:, None] == self.owners)
        self.fixed, self.variance = np.zeros(len(self.owners)), np.ones(count)
        self.points, self.reach = np.zeros((len(trials.labels), count)), np.ones(len(trials.labels))
        self.found = self._at(self.points)
        if not np.isfinite(self.found.loss).all():
            raise DataError(
                "The likelihood is not finite at typical values. Fit by mle to see for whom."
            )
        for _ in range(8):
            self._move()

    def _linked(self, points: PerUnit) -> Any:
        """The parameters' values and the links' slopes, by parameter and unit."""
        pairs = zip(self.links, points.T, strict=True)
        return np.stack([(link(u, np), link.slope(u, np)) for link, u in pairs], axis=1)

    def _at(self, points: PerUnit) -> Any:
        values, slopes = self._linked(points)
        loss, gradient, information = cast(Any, map(np.array, _evaluate(self.episodes, values)))
        return Evaluation(loss, (gradient * slopes).T, (information * slopes * slopes[:, None]).T)

    def _penalised(self, found: Any, points: PerUnit) -> np.ndarray:
        return found.loss + 0.5 * ((points - self.design @ self.fixed) ** 2 / self.variance).sum(
            axis=1
        )

    @property
    def covariance(self) -> Matrices:
        return np.linalg.inv(self.found.information + np.diag(1 / self.variance))

    def _move(self) -> float:
        """One damped Newton step for each unit. Returns the mean size of the steps."""
        pull = self.found.gradient + (self.points - self.design @ self.fixed) / self.variance
        step = -np.matvec(self.covariance, pull) * self.reach[:, None]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
        there = self._at(self.points + step)
        better = self._penalised(there, self.points + step) <= self._penalised(
            self.found, self.points
        )
        self.points[better] += step[better]
        for old, new in zip(self.found, there, strict=True):
            old[better] = new[better]
        self.reach = np.where(
            better, np.minimum(1.5 * self.reach, 1), np.maximum(self.reach / 3, 1e-3)
        )
        return float(np.abs(step).mean())

    def _normal_equations(self, covariance: Matrices) -> tuple[np.ndarray, np.ndarray, PerUnit]:
        """Each unit's part of the generalised least squares for the fixed effects."""
        information = self.found.information
        natural = np.matvec(information, self.points) - self.found.gradient
        shrink = covariance / self.variance[:, None]
        return (
            self.design.mT @ shrink @ information @ self.design,
            np.matvec(self.design.mT @ shrink, natural),
            natural,
        )

    def advance(self) -> float:
        """One round. Returns how much it changed."""
        before = np.append(self.fixed, np.sqrt(self.variance))
        for _ in range(3):
            covariance = self.covariance
            left, right, natural = self._normal_equations(covariance)
            # The slight ridge holds a parameter that the data do not determine.
            self.fixed = np.linalg.solve(
                left.sum(axis=0) + 1e-2 * np.eye(len(self.fixed)), right.sum(axis=0)
            )
            mean = self.design @ self.fixed
            departures = np.matvec(covariance, natural + mean / self.variance) - mean
            # MacKay's form of the update has the same fixed point as EM's, and gets there sooner.
            informed = (1 - np.diagonal(covariance, axis1=1, axis2=2) / self.variance).sum(axis=0)
            wanted = (departures**2).sum(axis=0) / np.maximum(informed, 1e-9)
            self.variance = np.clip(np.sqrt(wanted * self.variance), _SMALLEST_VARIANCE, 25)
        moved = max(self._move(), self._move())
        return max(moved, np.abs(np.append(self.fixed, np.sqrt(self.variance)) - before).max())

    def estimates(self, converged: bool) -> Estimates:
        count, covariance = len(self.points), self.covariance
        values, slopes = self._linked(self.points).mT
        left = self._normal_equations(covariance)[0].sum(axis=0) + 1e-2 * np.eye(len(self.fixed))
        leaning = covariance / self.variance @ self.design
        spread = np.diagonal(
            covariance + leaning @ np.linalg.solve(left, leaning.mT), axis1=1, axis2=2
        )
        volume = 0.5 * (np.linalg.slogdet(covariance)[1] - np.log(self.variance).sum())
        evidence = volume - self._penalised(self.found, self.points)
        penalty = (
            (len(self.fixed) + len(self.variance)) * np.log(self.trials.n_scored.sum()) / count
        )
        words = [
            f"{name} the same for all"
            for name, x in zip(self.space.free, self.variance, strict=True)
            if x < 10 * _SMALLEST_VARIANCE
        ]
        flags = np.full(count, "; ".join(words + ["did not converge"] * (not converged)), object)
        extra = {"log_evidence": evidence, "ibic": penalty - 2 * evidence}
        return Estimates(
            values,
            slopes * np.sqrt(spread),
            -self.found.loss,
            np.full(count, converged),
            flags,
            extra,
        )

    def effects(self) -> pd.DataFrame:
        """Errors come from leaving out one subject at a time, so each counts once."""
        subject, labels = self.trials.subjects
        left, right = (
            np.stack(
                [np.bincount(subject, x) for x in each.reshape(len(subject), -1).T], axis=1
            ).reshape(-1, *each.shape[1:])
            for each in self._normal_equations(self.covariance)[:2]
        )
        ridge = 1e-2 * np.eye(len(self.fixed))
        others = np.linalg.solve(
            left.sum(axis=0) - left + ridge, (right.sum(axis=0) - right)[..., None]
        )[..., 0]
        pieces = []
        for name, design in self.regressions.items():
            p = self.space.free.index(name)
            own = np.flatnonzero(np.array(self.owners) == p)
            effect, each = (
                contrasts_of(design, self.links[p], x[..., own]) for x in (self.fixed, others)
            )
            error = np.sqrt((len(labels) - 1) * each.var(axis=0))
            df = max(len(labels) - len(own), 1)
            half = special.stdtrit(df, 0.975) * error
            columns = {"effect": effect, "se": error, "low": effect - half, "high": effect + half}
            columns["p"] = 2 * special.stdtr(df, -np.abs(effect / error))
            pieces.append(
                pd.DataFrame(
                    {"parameter": name, "contrast": [x.name for x in design.contrasts], **columns}
                )
            )
        return pd.concat(pieces, ignore_index=True)
