"""Going from variant to variant, by the evidence of the training trials."""

import dataclasses
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rlmaps.analysis.crossvalidation import without
from rlmaps.core.labels import as_number
from rlmaps.data.dataset import Dataset
from rlmaps.data.trials import Trials
from rlmaps.discovery.families import Embedding, Family, head_of
from rlmaps.discovery.screening import Screened, Screening
from rlmaps.discovery.variants import TIES, Menu, Variant
from rlmaps.engine.batches import step_logliks
from rlmaps.errors import RlmapsError, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import Population, Structure
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Space
from rlmaps.problem.catalogue import find_model
from rlmaps.problem.defaults import suited_to_trials
from rlmaps.runtime.chunks import progress, run_jobs

# The search ends when so many of the best have had their neighbours tried.
_BEAM = 3


class _Sound(NamedTuple):
    space: Space
    embedding: Embedding
    trials: Trials


class Search:
    """`scored` has all that was tried. The rows of the table that are `held` are never scored."""

    def __init__(
        self, menu: Menu, dataset: Dataset, held: np.ndarray, largest: int, fitting: Method
    ) -> None:
        self.menu, self._largest, self._fitting = menu, largest, fitting
        self.scored: dict[Variant, Screened] = {}
        self.families: dict[str, Family] = {}
        for rule in dict.fromkeys(map(head_of, menu.rules)):
            family = Family.of(rule, menu.parts, dataset)
            rest = without(family.trials, np.isin(family.trials.table_rows, held))
            self.families[rule] = dataclasses.replace(family, trials=rest.take(rest.usable))
        known = [*(x for each in self.families.values() for x in each.space.free), "learning_rate"]
        for name in (x for tie in menu.ties if tie not in TIES for x in tie.split("=")):
            if name not in known and as_number(name) is None:
                raise unknown("parameter", name, known)
        self._known: dict[Variant, _Sound | None] = {}

    @property
    def ranked(self) -> list[Variant]:
        return sorted(self.scored, key=lambda x: -self.scored[x].score)

    def run(self, budget: float | None, most: int | None = None) -> bool:
        """Whether it came to its own end, within the seconds. It may go on to `most` variants."""
        deadline, near, far = time.monotonic() + (budget or np.inf), set(), set()
        with progress(None, "Searching", self._fitting.quiet) as bar:
            self.screen(map(Variant, self.menu.rules), None)
            if not self.scored:
                raise RlmapsError(f"Every rule has more parameters than {self._largest}.")
            while time.monotonic() < deadline and len(self.scored) < (most or np.inf):
                best = self.ranked[: most or _BEAM]
                bar.set_postfix_str(str(best[0]), refresh=False)
                bar.update(len(self.scored) - bar.n)
                if best[0] in near and best[0] not in far:
                    far.add(best[0])
                    self.screen([best[0]], best[0], is_thorough=True)
                    self.screen(self.menu.near(best[0]), best[0], again=True)
                    self.screen(self.menu.farther(best[0]), best[0])
                elif waiting := [x for x in best if x not in near]:
                    near.add(waiting[0])
                    self.screen(self.menu.near(waiting[0]), waiting[0])
                else:
                    return True
        return False

    def screen(
        self,
        variants: Iterable[Variant],
        neighbour: Variant | None,
        is_thorough: bool = False,
        again: bool = False,
    ) -> None:
        """A variant keeps the best score that any start has given it."""
        new = (x for x in dict.fromkeys(variants) if again or is_thorough or x not in self.scored)
        sound, jobs = {x: own for x in new if (own := self._sound(x))}, {}
        start = self.scored[neighbour] if neighbour else None
        for variant, (space, embedding, trials) in sound.items():
            if not space.free:
                self.scored[variant] = _without_parameters(space, trials)
                continue
            population = Population(space, trials, None, Structure())
            jobs[variant] = Screening(population, embedding, start, is_thorough, self._fitting)
        order = list(jobs)
        chunks, threads = list(np.arange(len(order))[:, None]), self._fitting.threads
        done = run_jobs(lambda x: jobs[order[x[0]]], chunks, threads=threads, doing="", quiet=True)
        for variant, (_, found) in zip(order, done, strict=True):
            self.scored[variant] = max(
                found, self.scored.get(variant, found), key=lambda x: x.score
            )

    def _sound(self, variant: Variant) -> _Sound | None:
        if variant not in self._known:
            self._known[variant] = self._bound(variant)
        return self._known[variant]

    def _bound(self, variant: Variant) -> _Sound | None:
        family = self.families[head_of(variant.rule)]
        if any(variant.parts.count(x) > family.parts.count(x) for x in variant.parts):
            return None
        try:
            known = ParameterMap(find_model(str(variant._replace(ties=()))), family.trials.design)
            model, trials = suited_to_trials(find_model(str(variant)), {}, family.trials)
        except RlmapsError:
            return None
        space = Space(ParameterMap(model, trials.design), {}, keep_given=True)
        # A tie to a parameter that the variant lacks would only rename one.
        if set(space.free) - set(known.names) or len(space.free) > self._largest:
            return None
        return _Sound(space, family.embedding(variant, space), trials)


def _without_parameters(space: Space, trials: Trials) -> Screened:
    nothing = np.zeros((len(trials.labels), 0))
    logliks = step_logliks(space.model_map, trials, space.coefficients(nothing), None)
    return Screened(float(logliks.sum()), (), nothing, np.zeros((2, 0)))
