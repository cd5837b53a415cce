"""A model acting in a task: pure functions for use under `jit`, `vmap` and `grad`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from rlmaps.core import transition
from rlmaps.core.baiting import collect
from rlmaps.core.checks import call, conform, method_name
from rlmaps.core.model import Model, State, as_role, response_of
from rlmaps.core.scans import replay
from rlmaps.core.steps import Step, Steps
from rlmaps.core.task import Task
from rlmaps.errors import ModelError, listing

Total = TypeVar("Total")
_SESSIONS = ("session", "run")


class Episode(NamedTuple):
    """Where one subject's simulation stands."""

    learner: State
    world: State
    key: PRNGKeyArray
    steps: Int[Array, ""]
    trials: Int[Array, ""]
    trials_at_reset: Int[Array, ""]
    steps_in_trial: Int[Array, ""]
    sessions: Int[Array, " 2"]
    done: Bool[Array, ""]


def begin(model: Model, task: Task, key: PRNGKeyArray) -> Episode:
    for_model, for_task, key = jax.random.split(key, 3)
    learner = transition.initial_state(model, task.design(), for_model)
    world = jax.tree.map(jnp.asarray, call(task, "init", for_task))
    zero = jnp.zeros((), jnp.int32)
    return Episode(
        learner, world, key, zero, zero, zero, zero, jnp.zeros(2, jnp.int32), jnp.asarray(False)
    )


def advance(
    model: Model, task: Task, episode: Episode, trials: Any
) -> tuple[Episode, dict[str, Array], State]:
    """Take one step. Returns the episode after it, its columns, and the state that it began with.

    The columns have `real` False once the subject has finished `trials`.
    """
    design = task.design()
    # Keys derive from the step's number, so the split of a run into blocks changes nothing.
    keys = [_nth_key(episode.key, 4 * episode.steps + i) for i in range(4)]
    cues = _columns(task, "offer", call(task, "offer", episode.world, episode.trials, keys[0]))
    sessions = jnp.stack([cues.get(name, 0) for name in _SESSIONS]).astype(jnp.int32)
    marks: dict[str, Any] = {"first": episode.steps_in_trial == 0}
    trials_at_reset = episode.trials_at_reset
    if cues.keys() & _SESSIONS and not model.learns_across_sessions:
        marks["reset"] = jnp.any(sessions != episode.sessions) & (episode.steps > 0)
        trials_at_reset = jnp.where(marks["reset"], episode.trials, trials_at_reset)
    known = {"step": episode.steps_in_trial + 1, **cues, **marks}
    known["trial"] = episode.trials - trials_at_reset
    known |= model._read_conditions(task, known)
    _require(model.cues, known, model, task, "offer")

    learner = transition.restart(model, episode.learner, Step(known, design), keys[1])
    response = transition.predict(model, learner, Step(known, design))
    known |= transition.draw(model, response, keys[2])
    answered = call(task, "answer", episode.world, Step(known, design), keys[3])
    if not isinstance(answered, tuple) or len(answered) != 2:
        raise ModelError(f"{method_name(task, 'answer')} must return (state, outcomes).")
    known |= _columns(task, "answer", answered[1])
    _require(model.outcomes, known, model, task, "answer")
    known |= _scoring_marks(model, known)

    terminal = known.get("terminal", True)
    finished = episode.trials + terminal
    after = Episode(
        transition.learn(model, learner, Step(known, design)),
        conform(answered[0], episode.world, task, "answer"),
        episode.key,
        episode.steps + 1,
        finished,
        trials_at_reset,
        jnp.where(terminal, 0, episode.steps_in_trial + 1),
        sessions,
        episode.done | known.pop("done", False) | (finished >= trials),
    )
    return after, known | {"real": ~episode.done}, learner


def rollout(model: Model, task: Task, key: PRNGKeyArray, steps: int) -> Steps:
    """Simulate one subject for a number of steps. `log_likelihood` takes the result as it is."""
    _, columns = jax.lax.scan(
        lambda now, _: advance(model, task, now, steps)[:2], begin(model, task, key), length=steps
    )
    columns["scored"] = columns.pop("real") & columns.get("scored", True)
    return Steps(columns, task.design())


def reduce_rollout(
    model: Model,
    task: Task,
    key: PRNGKeyArray,
    trials: int,
    record: Callable[[Total, Step], Total],
    total: Total,
) -> Total:
    """Simulate one subject for a number of trials, keeping only `total = record(total, step)`."""

    def body(carry: tuple[Episode, Total]) -> tuple[Episode, Total]:
        episode, columns, _ = advance(model, task, carry[0], trials)
        return episode, record(carry[1], Step(columns, task.design()))

    return jax.lax.while_loop(lambda c: ~c[0].done, body, (begin(model, task, key), total))[1]


def predicted_responses(model: Model, steps: Steps, key: PRNGKeyArray) -> dict[str, Array]:
    """A response for each step, drawn given the subject's real history."""
    counted = Steps(
        steps.columns | {"_index": jnp.arange(len(steps.columns["trial"]))}, steps.design
    )

    def report(model: Model, state: State, response: Any, step: Step) -> dict[str, Array]:
        return {
            "response": transition.draw(model, response, _nth_key(key, step.columns["_index"]))[
                response_of(model)
            ]
        }

    return replay(model, counted, report)


def respond_again(model: Model, steps: Steps, key: PRNGKeyArray) -> dict[str, Array]:
    """New responses on a subject's own trials. Missed and forced trials stay as they were.

    If the steps have `payoffs`, one for each action, the rewards follow the new choices. Where
    `waits` is true as well, those that were not collected on the step before are still there.
    """
    name = response_of(model)

    def body(carry: tuple[State, Array], given: Any) -> tuple[Any, dict[str, Array]]:
        (state, waiting), (columns, index) = carry, given
        step = Step(columns, steps.design)
        state = transition.restart(model, state, step)
        drawn = transition.draw(model, transition.predict(model, state, step), _nth_key(key, index))
        is_own = step.responded & ~jnp.asarray(columns.get("forced", False))
        new = {
            key: jnp.where(is_own, x, columns[key]).astype(columns[key].dtype)
            for key, x in drawn.items()
        }
        if "payoffs" in columns:
            held = step.payoffs
            if "waits" in columns:
                chosen = step.responded * Step(new, steps.design).chosen
                held, waiting = collect(waiting * step.waits, held, chosen)
            new["reward"] = step.teaches * held[new[name]]
            if "unchosen_reward" in columns:
                new["unchosen_reward"] = step.teaches * held[1 - new[name]]
        return (transition.learn(model, state, Step(columns | new, steps.design)), waiting), new

    indices = jnp.arange(len(steps.columns[name]))
    start = transition.initial_state(model, steps.design), jnp.zeros(steps.design.n_actions)
    return jax.lax.scan(body, start, (steps.columns, indices))[1]


def _nth_key(key: PRNGKeyArray, index: Int[Array, ""]) -> PRNGKeyArray:
    """JAX's generators are ciphers, whose streams are unrelated even for neighbouring keys (Salmon
    et al. 2011). So counting on from a random key does what `fold_in` does, without its hash."""
    data = jax.random.key_data(key)
    data += jnp.where(jnp.arange(data.size) == 1, index, 0).astype(data.dtype)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))


def _scoring_marks(model: Model, known: Mapping[str, Array]) -> dict[str, Array]:
    marks = {}
    if "responded" in known:
        marks["scored"] = known["responded"]
        if not model.learns_without_response:
            marks["teaches"] = known["responded"] & known.get("teaches", True)
    if "forced" in known:
        marks["scored"] = marks.get("scored", True) & ~known["forced"]
    return marks


def _columns(task: Task, method: str, returned: Any) -> dict[str, Array]:
    name = method_name(task, method)
    if not isinstance(returned, Mapping):
        raise ModelError(f"{name} must return its columns as a dict, such as {{'reward': reward}}.")
    columns = {key: jnp.asarray(value) for key, value in returned.items()}
    for key, value in columns.items():
        expected = (task.design().n_actions,) if key == "available" else ()
        if value.shape != expected:
            raise ModelError(f"{name} must give '{key}' shape {expected}, not {value.shape}.")
    for key in columns.keys() & {"reward", "unchosen_reward"}:
        columns[key] = columns[key].astype(float)
    return columns


def _require(roles: Any, known: Mapping[str, Array], model: Model, task: Task, method: str) -> None:
    needed = [role.name for role in map(as_role, roles) if not role.optional]
    if absent := [name for name in needed if name not in known]:
        raise ModelError(
            f"{type(model).__name__} needs {listing(absent)}, which "
            f"{method_name(task, method)} does not give."
        )
