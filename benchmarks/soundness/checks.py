"""How often `check` rejects the true model and a wrong one, and what it agrees to replay."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.random import Generator

import rlmaps as rl
from benchmarks.soundness import Share, study, tasks
from benchmarks.soundness.learners import drifting, play, population, reversal, stable

PAYOFFS: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "reversal": lambda _, subjects: reversal(subjects),
    "lean": lambda _, subjects: reversal(subjects, high=0.4, low=0.1),
    "short": lambda _, subjects: stable(subjects, 50),
    "four arms": lambda random, subjects: drifting(random, subjects, arms=4),
}
HABITS = {"forgetting_rate": 0.2, "stickiness": 0.5}
RICHER = {"model": "forgetting+stickiness", "learners": HABITS}
BAITED = {"payoffs": "lean", "learners": {"baited": True}}


def wrongly(where: str) -> Share:
    return Share(f"The true model misses: {where}", at_most=0.08)


def rightly(what: str) -> Share:
    return Share(f"A wrong model misses: {what}", at_least=0.9)


def misses(model: str, trials: pd.DataFrame, **options: Any) -> bool:
    result = rl.check(model, trials, simulations=2, quiet=True, **options)
    return bool(result.tables["overall"]["p"][0] < 0.05)


@study("true", wrongly("30 subjects, no task"), studies=400)
@study("in_task", wrongly("30 subjects, in the true task"), simulate_in="reversal", studies=200)
@study("estimated", wrongly("estimated outcomes"), simulate_in="estimated")
@study("baited", wrongly("baited arms"), **BAITED, studies=200)
@study(
    "baited_in_task",
    wrongly("baited arms, a task without baiting"),
    **BAITED,
    simulate_in="reversal",
)
@study("four_arms", wrongly("four drifting arms"), payoffs="four arms", studies=200)
@study("one", wrongly("1 subject"), subjects=1, studies=200)
@study("few", wrongly("8 subjects"), subjects=8, studies=200)
@study("many_separate", wrongly("200 subjects, `mle`"), subjects=200, method="mle", studies=130)
@study("many", wrongly("200 subjects"), subjects=200, studies=150)
@study(
    "short",
    wrongly("1,000 subjects, 50 trials, stable arms"),
    subjects=1000,
    payoffs="short",
    studies=40,
)
@study(
    "richer_separate",
    wrongly("`forgetting+stickiness`, `mle`"),
    **RICHER,
    method="mle",
    studies=200,
)
@study("richer", wrongly("`forgetting+stickiness`"), **RICHER, studies=100)
@study(
    "wrong", rightly("`delta` for forgetting 0.2 and stickiness 0.5"), learners=HABITS, studies=100
)
@study("wrong_separate", rightly("the same, `mle`"), learners=HABITS, method="mle", studies=100)
@study("wrong_few", rightly("the same, 8 subjects"), learners=HABITS, subjects=8, studies=100)
def in_bandit(
    random: Generator,
    subjects: int = 30,
    payoffs: str = "reversal",
    model: str = "delta",
    learners: dict[str, Any] | None = None,
    **options: Any,
) -> bool:
    settings = population(random, subjects) | (learners or {})
    return misses(model, play(random, PAYOFFS[payoffs](random, subjects), **settings), **options)


@study("go_nogo", wrongly("`go_nogo`"), model="go_nogo", task=tasks.go_nogo, studies=130)
@study("two_step", wrongly("`two_step`"), model="two_step", task=tasks.two_step, studies=130)
@study(
    "habit",
    rightly("`two_step_mf` for half planners"),
    model="two_step_mf",
    task=tasks.two_step,
    studies=130,
)
def in_other_task(random: Generator, model: str, task: Callable[..., pd.DataFrame]) -> bool:
    return misses(model, task(random, 30))


def is_replayed(model: Any, trials: pd.DataFrame) -> bool:
    return "predictions" in rl.check(model, trials, simulations=2, quiet=True).tables


@study(
    "latents",
    Share("Probabilities from `latents` are taken for payoffs: 4 subjects", at_most=0),
    Share("The same, without the `loglik` column", at_most=0),
    Share("True chances that drift and sum to 1 are taken for payoffs", at_least=0.99),
    studies=100,
)
def on_latents(random: Generator) -> list[bool]:
    first = drifting(random, 4, arms=1)
    trials = play(random, np.dstack([first, 1 - first]), **population(random, 4), extras=True)
    latents = rl.latents("delta", trials[["subject", "trial", "choice", "reward"]], quiet=True)
    return [is_replayed("delta", x) for x in (latents, latents.drop(columns="loglik"), trials)]


class Planner(rl.Model):
    """A user's two-step model, with a row for each trial and the second state as a cue."""

    learning_rate: rl.Scalar = rl.parameter(0, 1)
    inverse_temperature: rl.Scalar = rl.parameter(0, 100)

    cues = (rl.Role("reached", labels=("1", "2")),)

    def init(self, design: rl.Design, key: Any) -> Any:
        return jnp.zeros(2)

    def predict(self, values: Any, step: rl.Step) -> rl.Choice:
        return rl.Choice(self.inverse_temperature * (0.7 * values + 0.3 * values[::-1]))

    def update(self, values: Any, step: rl.Step) -> Any:
        change = self.learning_rate * (step.reward - values[step.reached])
        return values.at[step.reached].add(change)


def two_step_tables(random: Generator, subjects: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With a row for each trial, and with one for each decision. Both state payoffs."""
    trials = tasks.two_step(random, subjects).assign(probability_1=0.5, probability_2=0.5)
    reached, second = np.divmod(trials.pop("level2_choice") - 1, 2)
    trials = trials.rename(columns={"level1_choice": "choice"})
    halves = (
        trials.assign(trial=2 * trials["trial"] - 1, stimulus=1, reward=0),
        trials.assign(trial=2 * trials["trial"], stimulus=reached + 2, choice=second + 1),
    )
    return trials.assign(reached=reached + 1), pd.concat(halves).sort_values(["subject", "trial"])


@study(
    "cues",
    Share("Second states are replayed: 4 subjects, a row for each trial", at_most=0),
    Share("The same, with a row for each decision", at_most=0),
    Share("Stimuli that are drawn at random are replayed", at_least=0.99),
    Share("Stimuli that come in blocks of 10 trials are replayed: 30 subjects", at_least=0.99),
    studies=30,
)
def with_cues(random: Generator) -> list[bool]:
    by_trial, by_decision = two_step_tables(random, 4)
    drawn = tasks.go_nogo(random, 4).assign(probability_0=0.5, probability_1=0.5)
    blocked = play(random, reversal(30, every=10), **population(random, 30), extras=True)
    blocked["stimulus"] = (blocked["trial"] - 1) // 10 % 2
    tables = by_decision, drawn, blocked
    return [is_replayed(Planner, by_trial), *(is_replayed("delta", x) for x in tables)]
