"""What was done, in prose for a paper. Each sentence is read off the fits and their records."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rlmaps.analysis.verdicts import EVIDENCE
from rlmaps.builtin.models.network import Network
from rlmaps.data.options import as_tuple
from rlmaps.errors import listing
from rlmaps.inference import priors_used
from rlmaps.inference.effects import adjusted
from rlmaps.inference.empirical.estimates import population_for
from rlmaps.inference.fit import Fit
from rlmaps.inference.methods import METHODS
from rlmaps.parameters.space import Pooled
from rlmaps.reporting.equations import SYMBOLS, described
from rlmaps.results.result import Result
from rlmaps.results.trees import record_in

REFERENCES = {
    "Cho et al. 2014": "Learning phrase representations using RNN encoder–decoder for statistical "
    "machine translation. Proceedings of EMNLP, 1724–1734.",
    "Hoffman & Gelman 2014": "The No-U-Turn sampler. Journal of Machine Learning Research 15, "
    "1593–1623.",
    "Huys et al. 2011": "Disentangling the roles of approach, activation and valence in "
    "instrumental and Pavlovian responding. PLoS Computational Biology 7, e1002028.",
    "Minka 2001": "Expectation propagation for approximate Bayesian inference. Proceedings of "
    "UAI 17, 362–369.",
    "Rigoux et al. 2014": "Bayesian model selection for group studies, revisited. NeuroImage 84, "
    "971–985.",
    "Vehtari et al. 2017": "Practical Bayesian model evaluation using leave-one-out "
    "cross-validation and WAIC. Statistics and Computing 27, 1413–1432.",
    "Vehtari et al. 2021": "Rank-normalization, folding, and localization: an improved R-hat for "
    "assessing convergence of MCMC. Bayesian Analysis 16, 667–718.",
}
_SEPARATE = {
    "mle": "maximum likelihood, with no priors",
    "map": "maximum a posteriori, under the priors in the table",
    "wls": "weighted least squares, with no priors",
}
_POOLINGS = {
    "partial": "a hierarchical model, in which subjects vary normally on each parameter's link",
    "none": "each subject's own parameters, with no pooling",
    "complete": "one set of parameters for all subjects",
}
_EMPIRICAL = (
    "by empirical Bayes: subjects vary normally on each parameter's link, and that population "
    "was fitted by expectation propagation (Minka 2001)"
)


@dataclasses.dataclass(frozen=True)
class Methods:
    """`posteriors` are by the names of the fits that stand for them. `record` is the report's."""

    fits: Sequence[Fit]
    posteriors: Mapping[str, Any]
    comparison: Result | None
    recovery: Result | None
    refitted_by: str
    checks: Result
    record: dict[str, Any]

    def parts(self) -> dict[str, Any]:
        """For the template."""
        models = [self._model(fit) for fit in self.fits]
        opening, closing = (
            " ".join(self._data()),
            [" ".join(self._compared()), " ".join(self._tested())],
        )
        text = " ".join([*closing, *(x["estimation"] for x in models)])
        cited = {name: x for name, x in REFERENCES.items() if name in text}
        return {"opening": opening, "models": models, "closing": closing, "references": cited}

    def _data(self) -> Iterator[str]:
        problem, versions = self.fits[0].problem, self.record["versions"]
        trials, options = problem.trials.take(problem.trials.usable), problem.dataset.options
        yield (
            f"We fitted {trials.n_scored.sum():,} responses of {len(trials.subjects[1]):,} "
            f"subjects with rlmaps {versions['rlmaps']} (JAX {versions['jax']}, Python "
            f"{versions['python']})."
        )
        for option, sentence in (
            ("where", "Only trials with {} were kept."),
            ("unscored", "Trials with {} taught the models, but were not scored."),
            ("no_feedback", "Trials with {} were scored, but taught nothing."),
            ("by", "Each subject had separate parameters for each {}."),
        ):
            if given := as_tuple(options.get(option)):
                yield sentence.format(
                    (" and " if option in ("where", "by") else " or ").join(given)
                )
        if trials.mark("reset").any():
            yield f"Learning started afresh {trials.afresh.sum():,} times in all."

    def _model(self, fit: Fit) -> dict[str, Any]:
        problem, tree = fit.problem, self.posteriors.get(fit.problem.name)
        space, rules = problem.space, []
        ranges = space.ranges(Pooled(problem.trials), 1)
        owners = {x: name for name, each in space.parameters.items() for x in each}
        rows = [
            (name, SYMBOLS.get(owners[name], ""), f"free, from {low:.4g} to {high:.4g}")
            for name, low, high in zip(
                space.free,
                *(x[0] * ranges.scale[0] for x in (ranges.low, ranges.high)),
                strict=True,
            )
        ]
        for name, value in space.fixed.items():
            by_frame = name in fit.table and fit.table[name].nunique() > 1
            rows.append(
                (
                    name,
                    SYMBOLS.get(name, ""),
                    "set by the rewards" if by_frame else f"fixed at {value:.4g}",
                )
            )
        for tie in space.model_map.settings.ties:
            rows.append(
                (tie.parameter, SYMBOLS.get(tie.parameter, ""), f"tied to {tie.expression}")
            )
        if formulas := [str(x) for x in problem.formulas if x.terms]:
            rules.append(f"Parameters followed the formula {' and '.join(formulas)}.")
        estimation = self._sampled(tree) if tree is not None else self._fitted(fit)
        priors = [(k, x["distribution"], x["on"]) for k, x in self._priors(fit, tree).items()]
        return {
            "name": problem.name,
            "description": list(described(problem.model)),
            "parameters": pd.DataFrame(rows, columns=["parameter", "symbol", "status"]),
            "estimation": " ".join([*rules, *estimation, *self._effects(fit)]),
            "priors": pd.DataFrame(priors, columns=["quantity", "prior", "on"]),
        }

    def _priors(self, fit: Fit, tree: Any) -> priors_used.Priors:
        problem, fitting = fit.problem, fit.fitting
        if tree is not None:
            return dict(record_in(tree).get("priors", {}))
        if not problem.space.free or isinstance(problem.model, Network):
            return {}
        found = {}
        if fitting.method == "map":
            found = priors_used.of_units(problem.space, problem.trials, fitting.priors)
        if fitting.method in ("em", "nuts") or self._pools or fit.effects is not None:
            own = fitting.pooled()
            population = population_for(problem.space, problem.trials, own, problem.dataset.table)
            found |= priors_used.of_population(population, fitting.method == "nuts")
        return found

    @property
    def _pools(self) -> bool:
        """Whether the comparison rests on populations."""
        options = self.comparison.record["options"] if self.comparison else {}
        return bool(options.get("pooled")) and not self.posteriors

    def _fitted(self, fit: Fit) -> Iterator[str]:
        fitting, free = fit.fitting, fit.problem.space.free
        if not free:
            yield "It has nothing to estimate."
        elif isinstance(fit.problem.model, Network):
            yield (
                "One gated recurrent network (Cho et al. 2014) was trained on all subjects, with "
                "its size and penalty chosen on a quarter of the training trials."
            )
        elif fitting.method in _SEPARATE:
            search = "bounded Fisher scoring" if fitting.optimizer is None else "a custom optimiser"
            starts = fit.options["starts"]
            count = starts if isinstance(starts, int) else len(starts)
            yield (
                f"Each subject's parameters were estimated by {_SEPARATE[fitting.method]}, using "
                f"{search} from {count} starts (seed {fitting.seed})."
            )
            if self._pools or fit.effects is not None:
                uses = ["the comparison"] * self._pools + ["the effects"] * (
                    fit.effects is not None
                )
                yield f"For {' and '.join(uses)}, the model was fitted again {_EMPIRICAL}."
                yield "The table has that population's priors."
        elif fitting.method == "em":
            yield f"Parameters were estimated {_EMPIRICAL}, under the priors in the table."
        else:
            yield (
                f"Estimates are posterior means of {_POOLINGS['partial']}, from NUTS (Hoffman & "
                "Gelman 2014), under the priors in the table."
            )
        if fitting.correlations:
            yield "Parameters were allowed to correlate between subjects."
        if failed := int((fit.table["converged"].dropna() == 0).sum()):
            yield f"{failed:,} of the fits did not converge."

    def _sampled(self, tree: Any) -> Iterator[str]:
        record, group = record_in(tree), tree.posterior
        options = record["options"]
        yield (
            f"We sampled the {'prior' if options['prior_only'] else 'posterior'} of "
            f"{_POOLINGS[options['pooling']]}, with NUTS (Hoffman & Gelman 2014) in rlmaps "
            f"{record['versions']['rlmaps']}: {group.sizes['chain']} chains of "
            f"{group.sizes['draw']:,} kept draws, after {options['warmup']:,} of warm-up (seed "
            f"{options['seed']})."
        )
        if options.get("correlations"):
            yield "Parameters were allowed to correlate between subjects."
        stated = listing(f"{x} ~ {y}" for x, y in (options.get("priors") or {}).items())
        yield (
            "The priors are in the table."
            if "priors" in record
            else f"The priors were that version's defaults{f', but for {stated}' * bool(stated)}."
        )
        verdict = "converged" if group.attrs["converged"] else "did NOT converge"
        yield f"The chains {verdict}: {group.attrs['diagnostics']} (Vehtari et al. 2021)."

    def _effects(self, fit: Fit) -> Iterator[str]:
        if fit.effects is None:
            return
        yield "Effects are those of the typical subject, with 95% intervals."
        if adjusted(fit.problem) is not fit.problem:
            yield (
                "They come from a model with the formula's terms on the other parameters too, so "
                "that no parameter takes another's effect."
            )

    def _compared(self) -> Iterator[str]:
        if self.comparison is None:
            return
        options, table = self.comparison.record["options"], self.comparison.table
        if over := options.get("cross_validate"):
            folds = f", in {options['folds']} folds" if options.get("folds") else ""
            yield f"The {over} were held out in turn{folds}, and scored by a fit to the rest."
        if held := as_tuple(options.get("hold_out")):
            yield f"We held out {' or '.join(held)}: those trials were scored, but never fitted."
        if "elpd" in table:
            way = "held-out log density" if over else "PSIS-LOO (Vehtari et al. 2017)"
        else:
            way = EVIDENCE[options["evidence"]].words
            way += " (Huys et al. 2011)" * (options["evidence"] == "ibic")
        if len(self.fits) > 1:
            yield (
                f"Models were compared by {way}, summed over subjects. The protected exceedance "
                "probabilities (Rigoux et al. 2014) rest on the same."
            )
        if options.get("ceiling"):
            yield (
                "A model's explained share is its held-out log-likelihood, on a scale from chance "
                "to a gated recurrent network (Cho et al. 2014) that started from the best model."
            )

    def _tested(self) -> Iterator[str]:
        yield f"For the predictive checks: {self.checks.text.splitlines()[0]}"
        if self.recovery is not None:
            yield (
                f"To test recovery, we simulated {self.record['options']['datasets']:,} data sets "
                f"from each model, and fitted them by {METHODS[self.refitted_by]}."
            )
