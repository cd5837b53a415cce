"""The behavioural results: the models' fits and ranking, and the reaction times themselves."""

import warnings
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import stats

import rlmaps as rl
from rlmaps.papers.ballard import figures
from rlmaps.papers.ballard.events import with_sound_times
from rlmaps.papers.findings import Findings

LEARNERS = ("base_rate", "conjunctive", "feature", "value_spread")
LATE = "feature (value one showing late)"
# The counts of parameters with which minus AICc, as the evidence, matches the paper.
_PAPERS_K = {"value_spread": 4, "conjunctive": 3, "feature": 3, LATE: 3, "no_learning": 1}
_PAPERS_PEP = (
    {"value_spread": 0.899},
    {"conjunctive": 0.923, "feature": 0.039, "no_learning": 0.037},
)
_PAPERS_T = {
    ("value_spread", "conjunctive"): 124,
    ("conjunctive", "no_learning"): 136,
    ("value_spread", "feature"): 115,
    ("value_spread", LATE): 115,
}


class LateFeature(rl.Model):
    """The feature model, predicting from the value at the stimulus's previous showing."""

    learner: Any = rl.model("feature")

    cues: ClassVar = ("stimulus",)
    response: ClassVar = "rt_z"
    learns_without_response: ClassVar = True

    def init(self, design: rl.Design, key: Any) -> Any:
        return self.learner.init(design, key), jnp.zeros(design.n_stimuli)

    def predict(self, state: Any, step: rl.Step) -> rl.Normal:
        own = self.learner
        return rl.Normal(own.intercept + own.slope * state[1][step.stimulus], own.noise)

    def update(self, state: Any, step: rl.Step) -> Any:
        values, shown = state
        return self.learner.update(values, step), shown.at[step.stimulus].set(
            self.learner.value(values, step)
        )


def analyse(trials: pd.DataFrame, found: Findings) -> dict[str, pd.DataFrame]:
    """Returns the latents of each of the paper's models, at each subject's fit."""
    models = {name: name for name in ("no_learning", *LEARNERS)} | {LATE: LateFeature()}
    sound = with_sound_times(trials)
    for index, table in enumerate([trials] if len(sound) == len(trials) else [trials, sound]):
        compared = rl.compare(table, models, method="mle", cross_validate="subjects", quiet=True)
        _rank(compared.tables["subjects"], found, is_papers=index == 0)
    fits = {name: rl.fit(name, trials, quiet=True) for name in ("no_learning", *LEARNERS)}
    latents = {
        name: rl.latents(name, trials, parameters=fit, quiet=True) for name, fit in fits.items()
    }
    _spread(fits["value_spread"].table, latents["value_spread"], sound, found)
    _initial_values(trials, found)
    _reaction_times(sound, found)
    _values_by_stimulus(sound, latents, found)
    found.tables["fits"] = pd.concat(
        {name: fit.table for name, fit in fits.items()}, names=["model"]
    ).reset_index(0)
    found.tables["runs"] = run_indices(latents).reset_index()
    return latents


def _rank(subjects: pd.DataFrame, found: Findings, is_papers: bool) -> None:
    loglik, held_out, n = (
        subjects.pivot(index="subject", columns="model", values=x)
        for x in ("loglik", "cv_loglik", "n")
    )
    of = f"{len(loglik)} subjects"
    found.add(f"responses, {of}", n["no_learning"].sum())
    for model, total in loglik.sum().items():
        found.add(f"summed log-likelihood, {model}, {of}", total)
    k = pd.Series(_PAPERS_K)
    evidence = -(2 * k - 2 * loglik[k.index] + 2 * k * (k + 1) / (n[k.index] - k - 1))
    rankings: dict[str, pd.Series] = {}
    for feature, reading in (
        ("feature", "equations as written"),
        (LATE, "feature value one showing late"),
    ):
        rivals = evidence[["value_spread", "conjunctive", feature, "no_learning"]].rename(
            columns={LATE: "feature"}
        )
        for among, papers in zip((rivals, rivals.iloc[:, 1:]), _PAPERS_PEP, strict=True):
            pep = rl.select_models(among).set_index("model")["pep"]
            rankings.setdefault(reading, pep)
            for model, value in pep.items():
                quantity = f"pEP among {len(pep)} models, {model}, {reading}, {of}"
                found.add(quantity, value, papers.get(model) if is_papers else None, 0.05)
    for (better, worse), papers_t in _PAPERS_T.items():
        gains = ((held_out[better] - held_out[worse]) / n[better]).to_numpy()
        test, name = stats.wilcoxon(gains), f"{better} over {worse}, {of}"
        found.add(
            f"cross-validation Wilcoxon T, {name}",
            test.statistic,
            papers_t if is_papers else None,
            15,
        )
        found.add(f"cross-validation p, {name}", test.pvalue)
    if is_papers:
        found.figure("model_ranking", figures.ranking, rankings, found.label)
        found.tables["evidence"] = subjects
        written, late = rankings.values()
        found.paragraphs.append(
            f"With the equations as written, {written.idxmax()} leads (pEP {written.max():.3f}, "
            f"against {written['value_spread']:.3f} for value_spread). With the feature model's "
            "value taken from the previous showing of the stimulus, one showing late, "
            f"value_spread has {late['value_spread']:.3f}; the paper reports 0.899."
        )


def _spread(
    fits: pd.DataFrame, latents: pd.DataFrame, sound: pd.DataFrame, found: Findings
) -> None:
    of = f"{len(fits)} subjects"
    found.add(f"spread, mean, {of}", fits["spread"].mean(), 0.44, 0.05)
    found.add(f"spread, SD, {of}", fits["spread"].std(), 0.25, 0.05)
    if len(rest := fits[fits["subject"].isin(sound["subject"])]) < len(fits):
        found.add(f"spread, mean, {len(rest)} subjects", rest["spread"].mean())
        found.add(f"spread, SD, {len(rest)} subjects", rest["spread"].std())
    correlations = latents.groupby("subject")[["value", "rt_z"]].corr().xs("value", level=1)["rt_z"]
    found.add(
        f"mean absolute correlation of value and rt_z, {of}", correlations.abs().mean(), 0.43, 0.02
    )
    found.add(f"slope below 0, Wilcoxon T, {of}", stats.wilcoxon(fits["slope"]).statistic, 64, 15)
    found.figure("spread", figures.spread, fits["spread"], correlations, found.label)


def _initial_values(trials: pd.DataFrame, found: Findings) -> None:
    for name in LEARNERS:
        values = rl.fit(name, trials, free="initial_value", quiet=True).table["initial_value"]
        found.add(f"free initial value, median of subjects, {name}", values.median(), 0, 0.05)
        found.add(f"free initial value, share of subjects at 0, {name}", (values == 0).mean())
        everyone = trials.assign(run=trials.groupby(["subject", "run"]).ngroup(), subject="all")
        pooled = rl.fit(name, everyone, free="initial_value", quiet=True).table["initial_value"]
        found.add(f"free initial value, all subjects pooled, {name}", pooled.iloc[0], 0, 0.05)


def _reaction_times(sound: pd.DataFrame, found: Findings) -> None:
    from statsmodels.regression.mixed_linear_model import MixedLM

    cells = sound.pivot_table("rt", "subject", "stimulus").dropna()
    complete, of = sound[sound["subject"].isin(cells.index)], f"{len(cells)} subjects"
    papers = {
        ("rt", "predicts_target"): 13,
        ("hit", "predicts_target"): 43,
        ("hit", "predicts_target × features"): 9.7,
    }
    for measure, words in (("rt", "reaction time"), ("hit", "hit rate")):
        for effect, row in rl.anova(complete, measure, ["predicts_target", "features"]).iterrows():
            paper = papers.get((measure, str(effect)))
            found.add(
                f"ANOVA F, {words}, {effect}, {of}", row["F"], paper, round(0.1 * (paper or 0), 2)
            )
    for stimulus, mean in cells.mean().items():
        found.add(f"mean reaction time in ms, {stimulus}, {of}", mean)
    pressed = sound[sound["predicts_target"] & sound["rt"].notna()]
    design = np.column_stack([np.ones(len(pressed)), pressed["trial"] / 40])
    for words, random in (("intercepts", design[:, :1]), ("intercepts and slopes", design)):
        with warnings.catch_warnings():
            # It warns of a variance near 0, which leaves the fixed effect's Z sound.
            warnings.simplefilter("ignore")
            fitted = MixedLM(
                pressed["rt"].to_numpy() / 100, design, pressed["subject"].to_numpy(), random
            ).fit()
        quantity = (
            f"mixed model Z, reaction time to target-predicting stimuli over a run, random {words}"
        )
        found.add(
            f"{quantity}, {pressed['subject'].nunique()} subjects", fitted.tvalues[1], -2.04, 0.5
        )
    found.figure("behaviour", figures.behaviour, complete, pressed, found.label)


def _values_by_stimulus(
    sound: pd.DataFrame, latents: dict[str, pd.DataFrame], found: Findings
) -> None:
    values = {}
    for name in LEARNERS[1:]:
        rows = latents[name].loc[sound.index]
        # Values grow without limit at a high spread, so a few subjects would decide the raw means.
        own = rows.groupby("subject")["value"]
        rows = rows.assign(value=(rows["value"] - own.transform("mean")) / own.transform("std"))
        values[name] = rows.pivot_table("value", "subject", "stimulus")
        for stimulus, mean in values[name].mean().items():
            found.add(f"mean standardised value, {name}, {stimulus}", mean)
        cells = values[name].mean()
        interaction = (cells["A+B"] - cells["A+C"]) - (cells["C"] - cells["B"])
        found.add(f"interaction of mean values, (AB − AC) − (C − B), {name}", interaction)
    found.figure(
        "values",
        figures.values,
        sound.pivot_table("rt", "subject", "stimulus"),
        values,
        found.label,
    )


def run_indices(latents: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """For each run, the index of conjunctive learning and the covariate for engagement."""
    loglik = {
        name: rows.groupby(["subject", "run"])["loglik"].sum() for name, rows in latents.items()
    }
    return pd.DataFrame(
        {
            "conjunctive_index": loglik["conjunctive"] - loglik["value_spread"],
            "engagement": loglik["value_spread"] - loglik["no_learning"],
        }
    )
