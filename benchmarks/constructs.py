"""Users' models that are written with ordinary JAX, beside the plain way or a hand-written loop.

python -m benchmarks.constructs
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import lax

import rlmaps as rl
from benchmarks.measure import Targets, machine, row, wall_seconds

UNITS = 4
SHAPES = {"gates": (3, UNITS, UNITS + 3), "read_out": (UNITS, 4)}
WEIGHTS = sum(int(np.prod(shape)) for shape in SHAPES.values())


class Plain(rl.Model):
    """The delta rule. Each subclass computes the same in another way."""

    learning_rate: rl.Scalar = rl.parameter(0, 1)
    inverse_temperature: rl.Scalar = rl.parameter(0, 100)

    def init(self, design: rl.Design, key: Any) -> Any:
        return jnp.zeros(design.n_actions)

    def predict(self, values: Any, step: rl.Step) -> rl.Choice:
        return rl.Choice(self.inverse_temperature * self.seen(values, step))

    def seen(self, values: Any, step: rl.Step) -> Any:
        return values

    def update(self, values: Any, step: rl.Step) -> Any:
        return values + self.learning_rate * step.chosen * (step.reward - values)


class IndexedByAnArray(Plain):
    def seen(self, values: Any, step: rl.Step) -> Any:
        order = jnp.where(step.trial > 9, jnp.arange(values.size), jnp.arange(values.size)[::-1])
        return values - values[order].mean()


class Cumsum(Plain):
    def seen(self, values: Any, step: rl.Step) -> Any:
        return values - jnp.cumsum(values)[-1]


class Sort(Plain):
    def seen(self, values: Any, step: rl.Step) -> Any:
        return values - jnp.sort(values)[-1]


class Cond(Plain):
    def update(self, values: Any, step: rl.Step) -> Any:
        share = self.learning_rate * step.chosen
        return lax.cond(
            step.reward > 0,
            lambda: values + share * (step.reward - values),
            lambda: values - share * values,
        )


class Switch(Plain):
    def update(self, values: Any, step: rl.Step) -> Any:
        def learn(i: int) -> Any:
            return values.at[i].add(self.learning_rate * (step.reward - values[i]))

        return lax.switch(step.choice, [functools.partial(learn, i) for i in range(values.size)])


CONSTRUCTS = IndexedByAnArray, Cumsum, Sort, Cond, Switch


def gru_step(weights: Any, state: Any, choice: Any, reward: Any) -> Any:
    gates = weights[: np.prod(SHAPES["gates"])].reshape(SHAPES["gates"])
    given = jnp.stack([2.0 * choice - 1, (2.0 * choice - 1) * reward, 1.0])
    keep, reset = jax.nn.sigmoid(gates[:2] @ jnp.concatenate([state, given]))
    return keep * state + (1 - keep) * jnp.tanh(gates[2] @ jnp.concatenate([reset * state, given]))


def gru_logits(weights: Any, state: Any) -> Any:
    read_out = state @ weights[np.prod(SHAPES["gates"]) :].reshape(SHAPES["read_out"])
    return read_out[:2] + jnp.tanh(read_out[2:])


class Gru(rl.Model):
    weights: Any = rl.parameter(-3, 3, typical=(-0.5, 0.5), entries=lambda _: range(WEIGHTS))

    def init(self, design: rl.Design, key: Any) -> Any:
        return jnp.zeros(UNITS)

    def predict(self, state: Any, step: rl.Step) -> rl.Choice:
        return rl.Choice(gru_logits(self.weights, state))

    def update(self, state: Any, step: rl.Step) -> Any:
        return gru_step(self.weights, state, step.choice, step.reward)


@jax.jit
def by_hand(weights: Any, choices: Any, rewards: Any, steps: int) -> Any:
    """The log-likelihood after so many steps of optax's L-BFGS, within the same bounds."""

    def loss(free: Any) -> Any:
        own = 3 * jnp.sin(free / 3)

        def step(state: Any, trial: Any) -> Any:
            log_prob = jax.nn.log_softmax(gru_logits(own, state))[trial[0]]
            return gru_step(own, state, *trial), log_prob

        return -lax.scan(step, jnp.zeros(UNITS), (choices, rewards))[1].sum()

    def update(_: Any, carry: Any) -> Any:
        value, gradient = optax.value_and_grad_from_state(loss)(carry[0], state=carry[1])
        change, state = optimizer.update(
            gradient, carry[1], carry[0], value=value, grad=gradient, value_fn=loss
        )
        return carry[0] + change, state

    optimizer = optax.lbfgs()
    return -loss(lax.fori_loop(0, steps, update, (weights, optimizer.init(weights)))[0])


def fitting(model: Any, trials: pd.DataFrame) -> Callable[[], Any]:
    return lambda: rl.fit(model, trials, quiet=True)


def constructs(targets: Targets) -> None:
    row("Written with", "2 actions, seconds", "Ratio", "4 actions, seconds", "Ratio", header=True)
    models, found = (Plain, *CONSTRUCTS), []
    for arms in (2, 4):
        trials = rl.simulate(
            "delta", "reversal", subjects=4000, settings={"arms": arms}, quiet=True
        )
        found.append(wall_seconds(*(fitting(model, trials) for model in models)))
    ratios = np.array(found) / np.array(found)[:, :1]
    for i, model in enumerate(models):
        row(model.__name__, *(f"{x[j][i]:.2f}" for j in (0, 1) for x in (found, ratios)))
    targets.check(ratios.max() <= 1.5, f"the slowest takes {ratios.max():.2f}× the plain, of 1.5×")


def stimuli(targets: Targets) -> None:
    print()
    row("One subject, 2,000 trials", "50 stimuli, seconds", "500 stimuli", "Ratio", header=True)
    random = np.random.default_rng(0)
    tables = []
    for count in (50, 500):
        shown = random.permutation(2000) % count
        chances = random.choice([0.2, 0.8], count)[shown]
        schedule = pd.DataFrame(
            {"stimulus": shown, "probability_1": chances, "probability_2": 1 - chances}
        )
        fix = {"learning_rate": 0.4, "inverse_temperature": 5}
        tables.append(rl.simulate("delta", schedule, subjects=1, fix=fix, quiet=True))
    for model in ("delta", "forgetting"):
        few, many = wall_seconds(*(fitting(model, table) for table in tables), repeats=2)
        row(model, f"{few:.2f}", f"{many:.2f}", f"{many / few:.2f}")
        targets.check(many <= 2 * few, f"{model}: 10× the stimuli take {many / few:.2f}×, of 2×")


@jax.enable_x64(True)
def network(targets: Targets) -> None:
    """Both sides take at most 500 steps from one start, as `fit` does by default."""
    print()
    row(f"GRU of {WEIGHTS} weights", "Seconds", "Log-likelihood", "By hand", "Its own", header=True)
    totals = np.zeros(2)
    for seed in range(3):
        trials = rl.simulate(
            "forgetting+stickiness", "reversal", subjects=1, trials=1000, seed=seed, quiet=True
        )
        start = np.random.default_rng(seed).uniform(-0.5, 0.5, WEIGHTS)
        theirs = functools.partial(
            by_hand, start, trials["choice"].to_numpy() - 1, trials["reward"].to_numpy(), 500
        )
        seconds = wall_seconds(fitting(Gru, trials), lambda run=theirs: float(run()), repeats=1)
        ours, totals = fitting(Gru, trials)().table["loglik"][0], totals + seconds
        row(
            f"1,000 trials, seed {seed}",
            f"{seconds[0]:.2f}",
            f"{ours:.1f}",
            f"{seconds[1]:.2f}",
            f"{theirs():.1f}",
        )
    ratio = totals[0] / totals[1]
    targets.check(ratio <= 1.5, f"the GRU takes {ratio:.2f}× a hand-written optax loop, of 1.5×")


def main() -> None:
    targets = Targets()
    print(machine(), "\n")
    for part in (constructs, stimuli, network):
        part(targets)
    targets.finish()


if __name__ == "__main__":
    main()
