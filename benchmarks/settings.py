"""What a tie or a formula costs beside the same model written by hand.

python -m benchmarks.settings
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rlmaps as rl
from benchmarks.measure import Targets, machine
from rlmaps.builtin.models.values import inverse_temperature


class _ByHand(rl.Model):
    inverse_temperature: rl.Scalar = inverse_temperature()

    def init(self, design: rl.Design, key: Any) -> jax.Array:
        return jnp.zeros(design.n_actions)

    def predict(self, values: jax.Array, step: rl.Step) -> rl.Choice:
        return rl.Choice(self.inverse_temperature * values)

    def update(self, values: jax.Array, step: rl.Step) -> jax.Array:
        errors = step.reward - values
        return values + self.rate(errors, step) * step.chosen * errors

    def rate(self, errors: jax.Array, step: rl.Step) -> jax.Array:
        raise NotImplementedError


class Ratio(_ByHand):
    gain_rate: rl.Scalar = rl.parameter(0, 1)
    ratio: rl.Scalar = rl.parameter(0, 1)

    def rate(self, errors: jax.Array, step: rl.Step) -> jax.Array:
        return jnp.where(errors > 0, self.gain_rate, self.gain_rate * self.ratio)


class Laser(_ByHand):
    off: rl.Scalar = rl.parameter(0, 1)
    on: rl.Scalar = rl.parameter(0, 1)
    cues = ("laser",)

    def rate(self, errors: jax.Array, step: rl.Step) -> jax.Array:
        return jnp.where(step.laser > 0, self.on, self.off)


class Pupil(_ByHand):
    intercept: rl.Scalar = rl.parameter(typical=(-2, 2))
    slope: rl.Scalar = rl.parameter(typical=(-1, 1))
    cues = ("pupil",)

    def rate(self, errors: jax.Array, step: rl.Step) -> jax.Array:
        return jax.nn.sigmoid(self.intercept + self.slope * step.pupil)


PAIRS: dict[str, Any] = {
    "dual_rate(loss_rate=gain_rate)": "delta",
    "dual_rate(loss_rate=gain_rate*ratio, 0<ratio<1)": Ratio,
    "delta(learning_rate ~ laser)": Laser,
    "delta(learning_rate ~ pupil)": Pupil,
}


def _seconds(job: Callable[[], Any]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def main() -> None:
    fix = {"learning_rate": 0.35}
    table = rl.simulate("delta", "reversal", subjects=5000, fix=fix, quiet=True)
    random, targets = np.random.default_rng(0), Targets()
    table = table.assign(
        laser=random.integers(2, size=len(table)), pupil=random.normal(size=len(table))
    )
    print(f"{machine()}\n\nWarm processor time of `fit` on 5,000 × 200 trials; the best of 5.\n")
    for text, by_hand in PAIRS.items():
        jobs = [lambda x=x: rl.fit(x, table, quiet=True).table["loglik"] for x in (text, by_hand)]
        ours, theirs = (job() for job in jobs)
        seconds = np.min([[_seconds(job) for job in jobs] for _ in range(5)], axis=0)
        targets.check(
            (ratio := seconds[0] / seconds[1]) <= 1.2,
            f"`{text}` takes {ratio:.2f}× as long, of at most 1.2×, and its optimum is as good "
            f"(within 0.01) for {(ours > theirs - 0.01).mean():.1%}",
        )
    targets.finish()


if __name__ == "__main__":
    main()
