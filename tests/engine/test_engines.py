"""The two engines against each other and a plain loop, and what sends a model to the reference."""

import io
import threading
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import rlmaps as rl
from benchmarks.constructs import CONSTRUCTS, Plain
from rlmaps.builtin.presets import PRESETS
from rlmaps.engine import reference
from rlmaps.engine.choice import served
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.engine.lanes import loops
from rlmaps.engine.protocol import Wanted, kinds_of
from rlmaps.parameters.tables import read_parameters
from rlmaps.problem.definition import Problem
from rlmaps.runtime.chunks import run_chunks
from tests import oracles
from tests.builtin.test_presets import simulated
from tests.plain_loops import LOOPS


def evaluated(problem, coefficients, engine):
    space, trials = problem.space, problem.trials
    free = tuple(map(space.model_map.names.index, space.free))
    with rl.using(engine=engine):
        found = served(Wanted(space.model_map, free, kinds_of(trials.columns), search=True), "")
        columns = found.likelihood.prepared(
            coefficients, jax.device_put(trials.columns), trials.firsts, trials.lengths
        )
        lanes = trials.firsts.astype(np.int32), trials.lengths.astype(np.int32)
        run = CompiledOnce(lambda *given: found.likelihood(*given, single=False))
        return found, run(list(coefficients.T), columns, *lanes)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_on_the_fast_engine_which_agrees_with_the_reference(name, float64):
    trials = simulated(name)
    problem = Problem.of(name, rl.read(trials), {})
    truth = read_parameters(trials, problem.space).for_units(problem.trials.labels)
    (fast, ours), (_, theirs) = (evaluated(problem, truth, x) for x in ("auto", "reference"))
    assert fast.engine is not reference
    assert fast.likelihood.slow_operations == set()
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-9 * np.abs(b).max())
    if name in LOOPS:
        own = trials[trials["subject"] == 1]
        values = {key[5:]: x for key, x in own.iloc[0].items() if key.startswith("true_")}
        actions = problem.trials.design.actions
        rows = (own.assign(a=own["choice"].map(actions.index)) if actions else own).itertuples()
        chances = list(LOOPS[name](types.SimpleNamespace(**values), list(rows)))
        assert -ours.loss[0] == pytest.approx(np.nansum(np.log(chances)), rel=1e-9)


def fit(model, trials, **options):
    return rl.fit(model, trials, quiet=True, **options).table


@pytest.mark.parametrize("model", CONSTRUCTS)
def test_ordinary_jax_stays_fast(trials, model, capsys):
    pd.testing.assert_frame_equal(rl.fit(model, trials).table, fit(Plain, trials), rtol=1e-4)
    assert "slower" not in capsys.readouterr().err


@jax.custom_vjp
def unchanged(x):
    return x


unchanged.defvjp(lambda x: (x, None), lambda _, change: (change,))


class OwnGradient(Plain):
    def seen(self, values, step):
        return unchanged(values)


class DrawnStart(Plain):
    def init(self, design, key):
        return jnp.full(2, 0 * jax.random.gamma(key, 2.0))


class Solving(Plain):
    def seen(self, values, step):
        return jnp.linalg.solve(jnp.eye(2), values)


@pytest.mark.parametrize(
    ("model", "words"), [(OwnGradient, "custom_vjp"), (DrawnStart, "random"), (Solving, "lu")]
)
def test_a_model_that_cannot_be_fast_fits_alike_and_is_told_why(trials, model, words, capsys):
    found = rl.fit(model, trials).table
    np.testing.assert_allclose(found["loglik"], fit(Plain, trials)["loglik"], atol=1e-6)
    assert any("slower" in x and words in x for x in capsys.readouterr().err.splitlines())


class Root(Plain):
    def seen(self, values, step):
        return jnp.sqrt(values)


class Power(Plain):
    def seen(self, values, step):
        return values ** (0 * self.learning_rate + 0.5)


@pytest.mark.parametrize(
    ("model", "engine"), [(Root, "auto"), (Power, "auto"), (Root, "reference")]
)
def test_a_root_of_values_that_start_at_zero_fits(trials, model, engine):
    rows = trials[trials["subject"] == 2]

    def loss(x):
        values, total = np.zeros(2), 0.0
        for choice, reward in zip(rows["choice"] - 1, rows["reward"], strict=True):
            total -= special.log_softmax(x[1] * np.sqrt(values))[choice]
            values[choice] += x[0] * (reward - values[choice])
        return total

    best = optimize.minimize(loss, [0.5, 3], bounds=[(0, 1), (0, 100)], method="Nelder-Mead")
    found = fit(model, rows, engine=engine).iloc[0]
    assert found["loglik"] == pytest.approx(-best.fun, abs=1e-5) and found["converged"]


class Coin(rl.Model):
    def init(self, design, key):
        return ()

    def predict(self, state, step):
        return rl.Choice(jnp.zeros(2))

    def update(self, state, step):
        return state


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_model_without_parameters_fits(trials, engine):
    np.testing.assert_allclose(fit(Coin, trials, engine=engine)["loglik"], 60 * np.log(0.5))


class Leaning(Coin):
    leaning: rl.Scalar = rl.parameter(-9, 9, entries=lambda design: design.stimuli)

    def predict(self, state, step):
        return rl.Choice(jnp.array([0, self.leaning[step.stimulus]]))


def test_many_parameters_reach_their_closed_form():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"subject": 1, "stimulus": np.arange(1200) % 40, "reward": 0})
    table["choice"] = 1 * (random.random(1200) < random.uniform(0.3, 0.7, 40)[table["stimulus"]])
    shares, found = table.groupby("stimulus")["choice"].mean(), fit(Leaning, table).iloc[0]
    names = [f"leaning_{i}" for i in range(40)]
    np.testing.assert_allclose(found[names].astype(float), special.logit(shares), atol=1e-3)
    errors = found[[f"{name}_se" for name in names]].astype(float)
    np.testing.assert_allclose(errors, (30 * shares * (1 - shares)) ** -0.5, rtol=1e-3)
    assert found["flags"] == ""


def test_many_stimuli_are_updated_in_place_to_the_same_effect():
    random, values = np.random.default_rng(0), {"learning_rate": 0.3, "inverse_temperature": 2}
    table = pd.DataFrame(
        random.integers([300, 2, 2], size=(900, 3)), columns=["stimulus", "choice", "reward"]
    )
    table = table.assign(subject=1, choice=table["choice"].mask(table.index % 9 == 0))
    expected = np.nansum(oracles.choice_logliks(table, [0, 1], **values))
    assert fit("delta", table, fix=values)["loglik"][0] == pytest.approx(expected, abs=1e-9)
    fast, slow = (fit("delta", table, engine=x)["loglik"][0] for x in ("auto", "reference"))
    assert fast == pytest.approx(slow, abs=1e-6)


class Talking(Plain):
    def update(self, values, step):
        jax.debug.print("reward {}", step.reward)
        return super().update(values, step)


def test_a_model_can_print(trials, capfd):
    fit(Talking, trials[:3].assign(reward=0.25), starts=1, max_iterations=1, engine="reference")
    jax.effects_barrier()
    assert "reward 0.25" in capfd.readouterr().out


COMMANDS = (
    "simulate delta+lapse reversal --subjects 4 --trials 60",
    "sweep daeb instrumental --runs 3 --trials 20",
    "fit delta t.csv --method map",
    "fit delta t.csv --method em",
    "latents delta t.csv",
    "compare t.csv delta wsls --cross-validate subjects",
    "recover delta reversal --datasets 10 --trials 100",
    "check delta t.csv --simulate-in reversal --simulations 3",
    "intervals delta t.csv",
    "power delta reversal --effect learning_rate=0.2 --subjects 4 --trials 50 --studies 5",
    "regressors delta t.csv --onset trial",
    "sample delta t.csv --fix inverse_temperature=4 --retries 6",
)


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["options", "attributes"])
def test_commands_give_the_same_if_xla_changes(trials, command, monkeypatch, request, broken):
    def tables(commands):
        runs = [command(*words.split()) for words in commands]
        assert not any(status for status, *_ in runs)
        return [pd.read_csv(io.StringIO(output)) for _, output, _ in runs], runs[0][2]

    trials.to_csv("t.csv", index=False)
    commands = COMMANDS if broken == "options" else COMMANDS[:3]
    expected, _ = tables(commands)
    if broken == "options":
        monkeypatch.setattr(loops, "CPU_OPTIONS", {"xla_cpu_renamed": 1})
    else:
        monkeypatch.delattr("jax.experimental.xla_metadata.set_xla_metadata")
    loops._is_supported.cache_clear()
    request.addfinalizer(loops._is_supported.cache_clear)
    found, told = tables(commands)
    assert "does not take the fast engine" in told
    for words, ours, theirs in zip(commands, found, expected, strict=True):
        if words.startswith("sample"):
            error = theirs["sd"] * np.hypot(ours["ess_bulk"] ** -0.5, theirs["ess_bulk"] ** -0.5)
            assert ((ours["mean"] - theirs["mean"]).abs() < 5 * error).all()
        else:
            # Optima agree to 1e-9 in log-likelihood, which leaves their places this much room.
            pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3, atol=1e-4, obj=words)


def test_an_interruption_stops_the_other_threads_at_their_next_compiled_call():
    program, running, stopped = CompiledOnce(jnp.negative), threading.Event(), threading.Event()

    def work(chunk):
        if chunk[0] == 0:
            running.wait(60)
            raise KeyboardInterrupt
        try:
            for _ in range(6000):
                program(1.0), running.set(), time.sleep(0.01)
        except KeyboardInterrupt:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        list(run_chunks(work, [[0], [1]], threads=2, doing="", quiet=True))
    assert stopped.wait(30)
