"""Parts that give a model of choices reaction times, in seconds."""

import abc
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.parts import Part
from rlmaps.core.responses import Choice, TimedChoice
from rlmaps.core.steps import DEADLINE, Step
from rlmaps.errors import DataError

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

# Contaminants' times are exponential, so that no press is too fast or too slow for them.
CONTAMINANT_SECONDS = 2.0
_EARLIEST = 1e-4
_NODES, _REACH = 25, 7.0
_ATTEMPTS = 16


def wiener_density(time: Array, drift: Array, start: Array) -> Array:
    """Of first passage at 0, between bounds at 0 and 1, by the series of Navarro & Fuss (2009)."""
    early, late = jnp.clip(time, _EARLIEST, 0.3), jnp.maximum(time, 0.3)
    tilt = -drift * start - drift**2 * time / 2
    images = sum(
        x * jnp.exp(tilt - x**2 / (2 * early)) for x in (start + 2 * k for k in range(-2, 3))
    )
    modes = sum(
        k * jnp.exp(tilt - (k * math.pi) ** 2 * late / 2) * sine
        for k, sine in enumerate(_sines(start), 1)
    )
    return jnp.where(time < 0.3, images * jax.lax.rsqrt(2 * math.pi * early**3), math.pi * modes)


def wiener_survival(time: Array, drift: Array, start: Array) -> Array:
    """That neither bound has been reached by then: the same series, integrated over time."""
    early, late = jnp.clip(time, _EARLIEST, 0.15), jnp.maximum(time, 0.15)
    root = jax.lax.rsqrt(2 * early)
    arrived = to_come = jnp.zeros_like(root)
    for pull, gap in ((drift, start), (-drift, 1 - start)):
        for sign, x in ((0.5, gap), (-0.5, 2 - gap)):
            for v in (pull, -pull):
                # Beyond this limit, the other factor has long been 0.
                growth = jnp.exp(jnp.minimum(v * x - pull * gap, 60))
                arrived += sign * growth * jax.lax.erfc((x + v * early) * root)
        for k, sine in enumerate(_sines(gap), 1):
            rate = (drift**2 + (k * math.pi) ** 2) / 2
            to_come += math.pi * k * sine / rate * jnp.exp(-pull * gap - rate * late)
    return jnp.maximum(jnp.where(time < 0.15, 1 - arrived, to_come), 0)


def _sines(share: Array) -> tuple[Array, Array, Array]:
    """sin(kπ share) for k = 1, 2, 3, by power series: XLA's own sine is not vectorised."""
    x = math.pi * (0.5 - share)
    cosine = sine_over_x = x * 0
    for k in reversed(range(9)):
        cosine = 1 / math.factorial(2 * k) - x * x * cosine
        sine_over_x = 1 / math.factorial(2 * k + 1) - x * x * sine_over_x
    return cosine, 2 * cosine * x * sine_over_x, cosine * (3 - 4 * cosine**2)


class Accumulation(TimedChoice):
    """A decision that takes time, after a delay, or else a random press at a random time."""

    part: Any
    deadline: Scalar | None = None
    untimed: Bool[Array, " action"] | None = None

    @abc.abstractmethod
    def density(self, choice: Array, time: Array) -> Array: ...

    @abc.abstractmethod
    def decide(self, key: PRNGKeyArray) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def probability(self, choice: Array) -> Array:
        """That the decision falls on this choice, at whatever time."""

    @abc.abstractmethod
    def undecided(self, time: Array) -> Array:
        """The probability that no decision has fallen by this time."""

    def log_prob_no_press(self, deadline: Scalar, untimed: Bool[Array, " action"] | None) -> Scalar:
        time = jnp.maximum(deadline - self.part.non_decision_time, _EARLIEST)
        waits, stray = self.undecided(time), jnp.exp(-deadline / CONTAMINANT_SECONDS)
        if untimed is not None:
            # Gauss-Legendre in the root of time, which puts more nodes where the density rises.
            nodes, weights = np.polynomial.legendre.leggauss(_NODES)
            roots = (nodes + 1) / 2
            times = jnp.maximum(time * roots**2, _EARLIEST)
            silent = self._at_random.probabilities * untimed
            for action in range(untimed.size):
                densities = jax.vmap(self.density, (None, 0))(jnp.asarray(action), times)
                masses = densities * (roots * weights).astype(densities.dtype)
                waits += (silent[action] > 0) * time * masses.sum()
            stray += (1 - stray) * silent.sum()
        return jnp.log((1 - self.part.contaminant) * waits + self.part.contaminant * stray)

    def log_prob_untimed(self, choice: Array) -> Scalar:
        stray, share = self._at_random.probabilities[choice], self.part.contaminant
        return jnp.log((1 - share) * self.probability(choice) + share * stray)

    @property
    def _at_random(self) -> Choice:
        return Choice(jnp.zeros_like(self.choice.weights), available=self.choice.available)

    def log_prob(self, value: tuple[Array, Array]) -> Scalar:
        (choice, rt), share = value, self.part.contaminant
        time = rt - self.part.non_decision_time
        decided = jnp.where(time > _EARLIEST, self.density(choice, jnp.maximum(time, _EARLIEST)), 0)
        stray = (
            self._at_random.probabilities[choice]
            * jnp.exp(-rt / CONTAMINANT_SECONDS)
            / CONTAMINANT_SECONDS
        )
        return jnp.log((1 - share) * decided + share * stray)

    def sample(self, key: PRNGKeyArray) -> Any:
        """A table's missed trials stay missed, so on the others the response is in time."""
        if self.deadline is None:
            return self._sample(key)
        choices, times = jax.vmap(self._sample)(jax.random.split(key, _ATTEMPTS))
        is_late = times > self.deadline
        first = is_late.argmin()
        if self.untimed is not None:
            # There a press that comes too late counts as withheld.
            first, choices = 0, jnp.where(is_late, self.untimed.argmax(), choices)
        return choices[first], jnp.minimum(times[first], self.deadline)

    def _sample(self, key: PRNGKeyArray) -> Any:
        keys = jax.random.split(key, 4)
        choice, time = self.decide(keys[0])
        is_stray = jax.random.uniform(keys[1]) < self.part.contaminant
        return (
            jnp.where(is_stray, self._at_random.sample(keys[2]), choice),
            jnp.where(
                is_stray,
                CONTAMINANT_SECONDS * jax.random.exponential(keys[3]),
                time + self.part.non_decision_time,
            ),
        )


class _Diffusing(Accumulation):
    def _away_from(self, choice: Array) -> tuple[Array, Array]:
        """The drift and the start, with this choice's bound at 0."""
        logits, start = self.choice.logits, self.part.starting_point
        drift = jnp.where(choice == 1, -1, 1) * (logits[1] - logits[0])
        return drift, jnp.where(choice == 1, 1 - start, start)

    def density(self, choice: Array, time: Array) -> Array:
        area = self.part.boundary**2
        return wiener_density(time / area, *self._away_from(choice)) / area

    def undecided(self, time: Array) -> Array:
        return wiener_survival(time / self.part.boundary**2, *self._away_from(jnp.asarray(0)))

    def probability(self, choice: Array) -> Array:
        drift, start = self._away_from(choice)
        # Without drift the closed form is 0 / 0, so its series takes over.
        is_small = jnp.abs(drift) < 1e-5
        steep = -2 * jnp.where(is_small, 1, jnp.abs(drift))
        found = jnp.expm1(steep * (1 - start)) / jnp.expm1(steep)
        found *= jnp.exp(-2 * jnp.maximum(drift, 0) * start)
        return jnp.where(is_small, (1 - start) * (1 - drift * start), found)

    def decide(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """By inverting the distribution on a grid that is even in log time."""
        edges = np.linspace(math.log(2e-4), math.log(5), 201)
        times = jnp.exp((edges[1:] + edges[:-1]) / 2) * self.part.boundary**2
        masses = jnp.concatenate(
            [self.density(jnp.asarray(side), times) * times for side in (0, 1)]
        )
        cumulative, (draw, within) = jnp.cumsum(masses), jax.random.uniform(key, (2,))
        choice, cell = jnp.divmod(jnp.sum(cumulative[:-1] <= draw * cumulative[-1]), len(times))
        return choice, times[cell] * jnp.exp((within - 0.5) * (edges[1] - edges[0]))


class _Racing(Accumulation):
    @property
    def _drifts(self) -> Float[Array, " action"]:
        return self.part.speed * self.choice.probabilities + 1e-6

    def _at(self, time: Array) -> tuple[Float[Array, " action"], Float[Array, " action"]]:
        """For each action, the density of arriving then, and the chance of not having arrived."""
        drifts, bound, root = self._drifts, self.part.threshold, jnp.sqrt(2 * time)
        short, over = (bound - drifts * time) / root, (bound + drifts * time) / root
        arrives = bound / (math.sqrt(math.pi) * root * time) * jnp.exp(-(short**2))
        waits = (jax.lax.erfc(-short) - jnp.exp(2 * bound * drifts) * jax.lax.erfc(over)) / 2
        return arrives, jnp.where(self._at_random.probabilities > 0, jnp.maximum(waits, 0), 1)

    def density(self, choice: Array, time: Array) -> Array:
        arrives, waits = self._at(time)
        return jnp.prod(jnp.where(jnp.arange(waits.size) == choice, arrives, waits))

    def undecided(self, time: Array) -> Array:
        return jnp.prod(self._at(time)[1])

    def probability(self, choice: Array) -> Array:
        """By the trapezoid rule in log time, around the time that the fastest action needs."""
        bound, fastest = self.part.threshold, self._drifts.max()
        usual = jax.lax.stop_gradient(bound**2 / (1 + bound * fastest))
        spread = jax.lax.stop_gradient(jax.lax.rsqrt(1 + bound * fastest))
        times = usual * jnp.exp(spread * np.linspace(-_REACH, _REACH, _NODES))
        masses = jax.vmap(self.density, (None, 0))(choice, times) * times
        return masses.sum() * spread * 2 * _REACH / (_NODES - 1)

    def decide(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """Inverse Gaussian times (Michael et al. 1976), in a form that stays accurate for slow
        drifts."""
        first, second = jax.random.split(key)
        mean = self.part.threshold / self._drifts
        ratio = mean * jax.random.normal(first, mean.shape) ** 2 / (2 * self.part.threshold**2)
        factor = 1 + ratio + jnp.sqrt(ratio * (ratio + 2))
        times = jnp.where(
            jax.random.uniform(second, mean.shape) < factor / (1 + factor),
            mean / factor,
            mean * factor,
        )
        times = jnp.where(self._at_random.probabilities > 0, times, jnp.inf)
        return times.argmin(), times.min()


class Timing(Part):
    """rt, in seconds, is non_decision_time plus the time to decide. A share `contaminant` of the
    presses is random instead, at an exponential time with a mean of 2 s. An action that never
    has an rt, such as no-go, is scored by its probability. With --deadline, a trial without a
    press is scored by the probability that none comes in time.
    """

    non_decision_time: Scalar = parameter(0, 3, typical=(0.15, 0.4), search=(0.05, 0.5))
    contaminant: Scalar = parameter(0.0001, 1, typical=(0.005, 0.05), fixed=0.02)

    stage = 2
    is_timed = True
    excludes = ("Diffusion", "Race", "Lapse")

    def prepare(self, trials: "Trials") -> "Trials":
        times = trials.columns["rt"][trials.timed]
        if len(times) and np.median(times) > 30:
            raise DataError(
                "Reaction times must be in seconds here, but their median is "
                f"{np.median(times):g}. Say --derive rt=rt/1000 if they are milliseconds."
            )
        trials.require(
            ~trials.timed | (trials.columns["rt"] < 150),
            'rt is over 150 s. Say --unscored "rt >= 150" to leave such trials out.',
        )
        return trials


class Diffusion(Timing):
    """Drift diffusion between two actions (Ratcliff 1978; Pedersen et al. 2017). Evidence with unit
    noise starts at starting_point * boundary, and runs to 0 for the first action or to boundary for
    the second. The drift is the model's difference of logits over boundary, so that from the middle
    the choices follow its softmax.
    """

    boundary: Scalar = parameter(0.2, 6, typical=(1, 2.2), search=(0.8, 3))
    starting_point: Scalar = parameter(0.05, 0.95, typical=(0.4, 0.6), fixed=0.5)

    def adjust(self, choice: Choice, state: tuple[()], step: Step) -> Any:
        if step.design.n_actions != 2 or choice.available is not None:
            raise DataError("ddm needs two actions that are always on offer. Use the part race.")
        return _Diffusing(choice, self, step.columns.get(DEADLINE), step.columns.get("untimed"))


class Race(Timing):
    """A race of diffusions (Tillman et al. 2020). Each action gathers evidence with unit noise and
    a drift of speed * the model's probability of it. The first to reach threshold is chosen.
    """

    threshold: Scalar = parameter(0.1, 4, typical=(0.8, 1.8), search=(0.5, 2))
    speed: Scalar = parameter(0.1, 10, typical=(2, 5), search=(1, 6))

    def adjust(self, choice: Choice, state: tuple[()], step: Step) -> Any:
        return _Racing(choice, self, step.columns.get(DEADLINE), step.columns.get("untimed"))
