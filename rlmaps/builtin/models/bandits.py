"""Other learners for bandits and reversals. All keep what they learn for each stimulus."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.values import initial_value, inverse_temperature, require_rewards_within
from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, in_rewards, parameter, per_reward
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Row = Float[Array, " action"]
# What is known for one stimulus. Where there are values, they come first.
Rows = tuple[Row, ...]
Tables = tuple[Float[Array, "stimulus action"], ...]


class PerStimulus(Model):
    """Everything is learned for each stimulus apart, if the table has stimuli."""

    @abc.abstractmethod
    def start(self, actions: int) -> tuple[Any, ...]: ...

    @abc.abstractmethod
    def choose(self, rows: Rows) -> Choice: ...

    @abc.abstractmethod
    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows: ...

    def init(self, design: Design, key: PRNGKeyArray | None) -> Tables:
        return tuple(
            jnp.full((design.n_stimuli, design.n_actions), x) for x in self.start(design.n_actions)
        )

    def predict(self, tables: Tables, step: Step) -> Choice:
        return self.choose(tuple(x[step.stimulus] for x in tables))

    def update(self, tables: Tables, step: Step) -> Tables:
        rows = self.learn(tuple(x[step.stimulus] for x in tables), step.chosen, step.reward)
        return tuple(x.at[step.stimulus].set(row) for x, row in zip(tables, rows, strict=True))

    def latents(self, tables: Tables, step: Step) -> Mapping[str, Array]:
        found = {name: x[step.stimulus] for name, x in zip(self.row_names(), tables, strict=True)}
        if "value" in found:
            found["prediction_error"] = step.reward - found["value"][step.choice]
        return found

    def row_names(self) -> tuple[str, ...]:
        return ("value",)


class Chance(Model):
    """Every action on offer is equally likely. It has no parameters."""

    cues = ()

    def init(self, design: Design, key: PRNGKeyArray | None) -> tuple[()]:
        return ()

    def predict(self, state: tuple[()], step: Step) -> Choice:
        return Choice(jnp.zeros(step.design.n_actions))

    def update(self, state: tuple[()], step: Step) -> tuple[()]:
        return state


class WinStayLoseShift(PerStimulus):
    """After a reward above 0 the last choice is repeated with probability win_stay, and otherwise
    with 1 - lose_shift. The other actions share the rest. The first choice is random.
    """

    win_stay: Scalar = parameter(0, 1, typical=(0.6, 0.95))
    lose_shift: Scalar = parameter(0, 1, typical=(0.3, 0.9))

    def start(self, actions: int) -> tuple[Any, ...]:
        return (1 / actions,)

    def choose(self, rows: Rows) -> Choice:
        return Choice(probabilities=rows[0])

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        stay = jnp.where(reward > 0, self.win_stay, 1 - self.lose_shift)
        return (jnp.where(chosen > 0, stay, (1 - stay) / (chosen.size - 1)),)

    def row_names(self) -> tuple[str, ...]:
        return ("tendency",)


class Softmax(PerStimulus):
    """P(a) ∝ exp(inverse_temperature * Q(a))"""

    inverse_temperature: Scalar = inverse_temperature()

    keeps_values = True

    def choose(self, rows: Rows) -> Choice:
        return Choice(self.inverse_temperature * rows[0])


class PearceHall(Softmax):
    """The hybrid of Li et al. (2011). Associability A starts at 1 and follows recent surprise. For
    the chosen action, with error = reward - Q, and rewards between -1 and 1:

    Q += learning_rate * min(A, 1) * error
    A += associability_rate * (|error| - A)
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.2, 0.95))
    associability_rate: Scalar = parameter(0, 1)

    def start(self, actions: int) -> tuple[Any, ...]:
        return 0.0, 1.0

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        (values, attention), errors = rows, reward - rows[0]
        return (
            values + chosen * self.learning_rate * jnp.minimum(attention, 1) * errors,
            attention + chosen * self.associability_rate * (jnp.abs(errors) - attention),
        )

    def row_names(self) -> tuple[str, ...]:
        return "value", "associability"

    def prepare(self, trials: "Trials") -> "Trials":
        return require_rewards_within(trials, 1)


class Kalman(Softmax):
    """After Daw et al. (2006). Each payoff has a mean Q and a variance S, in units of the variance
    of the rewards' noise. The chosen one takes gain = S / (S + 1):

    Q += gain * (reward - Q), and S *= 1 - gain

    Then all drift: Q += decay * (initial_value + decay_shift - Q), and S = (1 - decay)² S + drift².
    The logit also gains uncertainty_bonus * √S.
    """

    drift: Scalar = parameter(
        0, 10, typical=(0.1, 1), about="SD of a payoff's change, over the noise's"
    )
    initial_value: Scalar = initial_value()
    initial_variance: Scalar = parameter(0, 100, fixed=1.0)
    decay: Scalar = parameter(0, 1, typical=(0.01, 0.2), fixed=0.0)
    decay_shift: Scalar = parameter(-10, 10, typical=(-0.3, 0.3), fixed=0.0, unit=in_rewards)
    uncertainty_bonus: Scalar = parameter(-20, 20, fixed=0.0)

    def start(self, actions: int) -> tuple[Any, ...]:
        return self.initial_value, self.initial_variance

    def choose(self, rows: Rows) -> Choice:
        return Choice(
            self.inverse_temperature * rows[0] + self.uncertainty_bonus * jnp.sqrt(rows[1] + 1e-12)
        )

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        gain = chosen * rows[1] / (rows[1] + 1)
        means = rows[0] + gain * (reward - rows[0])
        return (
            means + self.decay * (self.initial_value + self.decay_shift - means),
            (1 - self.decay) ** 2 * (1 - gain) * rows[1] + self.drift**2,
        )

    def row_names(self) -> tuple[str, ...]:
        return "value", "variance"


class ExperienceWeighted(Softmax):
    """Experience-weighted attraction, as in den Ouden et al. (2013). Experience N starts at
    initial_experience. For the chosen action:

    N' = experience_retention * N + 1
    Q = (value_retention * N * Q + reward) / N'
    """

    value_retention: Scalar = parameter(0, 1, typical=(0.3, 0.9))
    experience_retention: Scalar = parameter(0, 1, typical=(0.1, 0.8))
    initial_experience: Scalar = parameter(0, 100, typical=(0, 2), fixed=1.0)
    initial_value: Scalar = initial_value()

    def start(self, actions: int) -> tuple[Any, ...]:
        return self.initial_value, self.initial_experience

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        experience = self.experience_retention * rows[1] + 1
        values = (self.value_retention * rows[1] * rows[0] + reward) / experience
        return jnp.where(chosen > 0, values, rows[0]), jnp.where(chosen > 0, experience, rows[1])

    def row_names(self) -> tuple[str, ...]:
        return "value", "experience"


class HiddenState(PerStimulus):
    """After Hampton et al. (2006). One action is the good one, and B(a) is the belief that it is a.
    A reward is above 0 with probability reliability for it, and 1 - reliability for the others.
    Beliefs follow Bayes' rule, and the good action then changes with probability switch_rate.

    P(a) ∝ exp(inverse_temperature * B(a))
    """

    reliability: Scalar = parameter(0.5, 0.999, typical=(0.6, 0.9))
    switch_rate: Scalar = parameter(0.0001, 0.5, typical=(0.02, 0.3))
    inverse_temperature: Scalar = parameter(0, 100, typical=(2, 8), prior="Gamma(1.5, 0.15)")

    def start(self, actions: int) -> tuple[Any, ...]:
        return (1 / actions,)

    def choose(self, rows: Rows) -> Choice:
        return Choice(self.inverse_temperature * rows[0])

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        joint = rows[0] * jnp.where(
            (chosen > 0) == (reward > 0), self.reliability, 1 - self.reliability
        )
        beliefs = joint / joint.sum()
        return (beliefs + self.switch_rate * ((1 - beliefs) / (chosen.size - 1) - beliefs),)

    def row_names(self) -> tuple[str, ...]:
        return ("belief",)


class ActorCritic(PerStimulus):
    """After Sutton & Barto (2018). A critic keeps the stimulus's value V, and error = reward - V:

    V += critic_rate * error
    H(chosen) += actor_rate * error, and P(a) ∝ exp(H(a))

    An inverse temperature could not be told from actor_rate.
    """

    critic_rate: Scalar = parameter(0, 1, typical=(0.05, 0.6))
    actor_rate: Scalar = parameter(0, 20, typical=(0.2, 2), unit=per_reward)
    initial_value: Scalar = initial_value()

    def start(self, actions: int) -> tuple[Any, ...]:
        return self.initial_value, 0.0

    def choose(self, rows: Rows) -> Choice:
        return Choice(rows[1])

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        errors = reward - rows[0]
        return rows[0] + self.critic_rate * errors, rows[1] + chosen * self.actor_rate * errors

    def row_names(self) -> tuple[str, ...]:
        return "value", "preference"


class OpponentActors(PerStimulus):
    """OpAL (Collins & Frank 2014), for rewards between -1 and 1. Values Q start at 0.5, and go and
    no-go weights at 1. For the chosen action, with error = reward - Q:

    Q += critic_rate * error
    G *= 1 + go_rate * error, and N *= 1 - nogo_rate * error, each kept between 0 and 1000
    P(a) ∝ exp(inverse_temperature * ((1 + dopamine) * G(a) - (1 - dopamine) * N(a)))
    """

    critic_rate: Scalar = parameter(0, 1, typical=(0.05, 0.4))
    go_rate: Scalar = parameter(0, 1, typical=(0.05, 0.4))
    nogo_rate: Scalar = parameter(0, 1, typical=(0.05, 0.4))
    inverse_temperature: Scalar = parameter(0, 100, typical=(0.5, 4), prior="Gamma(1.5, 0.3)")
    dopamine: Scalar = parameter(-1, 1, fixed=0.0)

    def start(self, actions: int) -> tuple[Any, ...]:
        return 0.5, 1.0, 1.0

    def choose(self, rows: Rows) -> Choice:
        return Choice(
            self.inverse_temperature
            * ((1 + self.dopamine) * rows[1] - (1 - self.dopamine) * rows[2])
        )

    def learn(self, rows: Rows, chosen: Row, reward: Scalar) -> Rows:
        errors = chosen * (reward - rows[0])
        go, nogo = rows[1] * (1 + self.go_rate * errors), rows[2] * (1 - self.nogo_rate * errors)
        return rows[0] + self.critic_rate * errors, jnp.clip(go, 0, 1000), jnp.clip(nogo, 0, 1000)

    def row_names(self) -> tuple[str, ...]:
        return "value", "go", "nogo"

    def prepare(self, trials: "Trials") -> "Trials":
        return require_rewards_within(trials, 1)
