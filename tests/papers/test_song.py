"""Song's learner and its comparisons: worked examples, a plain loop, recovery and the figures."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import rlmaps as rl
from benchmarks.song_reference import beside_reference
from rlmaps.papers.findings import Findings
from rlmaps.papers.song import experiments, pauses, reversals, training
from rlmaps.results.figures import render


def chances(go, no_go, weight):
    early = np.clip(0.55 - no_go, 0, 1)
    stn = np.clip(0.5 - weight * early.mean(), 0, 1)
    gpi = np.clip(4 * stn - go - 2 * np.clip(1.1 * stn - no_go, 0, 1), 0, 1)
    return special.softmax((1 - gpi) / 0.1)


def plain_loop(trials, shape, weight, rate=0.001):
    """The paper's order of operations, with dense traces. Yields each step's rows and chance."""
    go, no_go = np.full(shape, 0.105), np.full(shape, 0.105)
    for _, rows in trials.groupby("trial"):
        steps = [
            (x.stimulus - 1, x.choice - 1, x.reward, getattr(x, "gain_factor", 1))
            for x in rows.itertuples()
        ]

        def seen(s, a, _, gain, go=go, no_go=no_go):
            return [*go[s], *no_go[s], np.log(chances(go[s], no_go[s], weight * gain)[a])]

        trace = np.zeros(shape)
        yield seen(*steps[0])
        for (s, a, reward, _), after in zip(steps, [*steps[1:], None], strict=True):
            error = reward - 0.2 - (go - no_go)[s, a]
            if after:
                yield seen(*after)
                error += 0.9 * (go - no_go)[after[:2]]
            trace[s, a] += 1
            go[:], no_go[:] = (
                np.clip(go + rate * error * trace, 0, 1),
                np.clip(no_go - rate * error * trace, 0, 1),
            )
            trace *= 0.9


class Maze(rl.Tabular):
    """Four states, in which an action may lead anywhere, also to where it was taken."""

    def tables(self):
        random = np.random.default_rng(0)
        return np.full(4, 0.25), random.dirichlet(np.ones(5), (4, 3)), random.normal(size=(4, 3))


@pytest.mark.parametrize(
    ("name", "values", "stn", "gpe", "gpi", "first"),
    [
        ("daeb", (0.9, 1), [0.0878], [0.07658, 0], [0.01804, 0.2512], 0.5335434),
        ("daeb", (0.5, 1), [0.271], [0.2781, 0.1981], [0.3478, 0.5878], 0.5505209),
        ("daeb", (0.81, 1), [0.12902], [0.121922, 0.041922], [0.092236, 0.332236], 0.5505209),
        ("daeb", (0.9, 1.5), [0], [0, 0], [0, 0], 0.1),
        ("daeb_specific", (0.9, 1), [0.023, 0.095], [0.0053, 0.0045], [0, 0.271], 0.6254569),
    ],
)
def test_the_circuit_gives_the_worked_examples(float64, name, values, stn, gpe, gpi, first):
    model = rl.model(name, feedback_weight=values[0], gain=values[1])
    activity = model.circuit((jnp.array([0.18] + [0.1] * 9), jnp.array([0.02] + [0.1] * 9)))
    for found, expected in ((activity.stn, stn), (activity.gpe, gpe), (activity.gpi, gpi)):
        np.testing.assert_allclose(found[:2], expected, atol=1e-12)
    assert model.choice(activity).probabilities[0] == pytest.approx(first, abs=5e-8)


@pytest.mark.parametrize(("weight", "last"), [(0.9, -2258.709136), (0.5, -1421.865350)])
def test_learning_gives_the_worked_examples(weight, last):
    forced = pd.DataFrame({"subject": 1, "trial": np.repeat(np.arange(1, 1002), 3)})
    columns = {"step": [1, 2, 3], "state": [1, 2, 11], "choice": [4, 1, 3], "reward": [0, 0, 1]}
    forced = forced.assign(**{name: 1001 * x for name, x in columns.items()})
    fix = {"feedback_weight": weight, "initial_value": 0.1}
    found = rl.latents("daeb", forced, fix=fix, actions=range(1, 11), quiet=True)
    trials = dict(list(found.groupby("trial")))
    expected = {
        1: ([-0.2, -0.2, 0.8], [0.100268, 0.10052, 0.1008], [0.099732, 0.09948, 0.0992], -6.907755),
        2: (
            [-0.1996, -0.1996, 0.7984],
            [0.10053546, 0.10103896, 0.1015984],
            [0.09946454, 0.09896104, 0.0984016],
            -13.772675,
        ),
        1000: (
            [-0.08544034, -0.07936236, 0.25498348],
            [0.21837951, 0.37002735, 0.5452715],
            [0, 0, 0],
            last,
        ),
    }
    for trial, (errors, go, no_go, loglik) in expected.items():
        rows, after = trials[trial], trials[trial + 1]
        ours = [*rows["choice_error"][1:], rows["outcome_error"].iloc[-1]]
        np.testing.assert_allclose(ours, errors, atol=5e-9)
        for name, values in (("go", go), ("no_go", no_go)):
            cells = (
                after[[f"{name}_{action}" for action in columns["choice"]]].to_numpy().diagonal()
            )
            np.testing.assert_allclose(cells, values, atol=5e-9)
        assert found["loglik"][: 3 * trial].sum() == pytest.approx(loglik, abs=5e-7)


@pytest.mark.parametrize(
    "task",
    [rl.task("serial_reversal", blocks=(1, 1), boost=0.2), Maze()],
    ids=["acyclic", "recurring"],
)
def test_a_plain_loop_gives_the_same_tables_at_every_step(task):
    # This rate drives cells into both limits of the clip.
    fix = {"feedback_weight": 0.85, "learning_rate": 0.08, "initial_spread": 0}
    design = task.design()
    trials = rl.simulate("daeb", task, subjects=1, trials=150, fix=fix, quiet=True)
    recurs = trials.duplicated(["trial", "stimulus"]).any()
    assert recurs == design.states_recur == isinstance(task, Maze)
    expected = np.array(list(plain_loop(trials, (design.n_stimuli, design.n_actions), 0.85, 0.08)))
    assert expected[:, :-1].min() == 0

    names = [f"{table}_{action}" for table in ("go", "no_go") for action in design.actions]
    replayed = rl.latents("daeb", trials, fix=fix, actions=design.actions, quiet=True)
    np.testing.assert_allclose(replayed[[*names, "loglik"]], expected, atol=1e-12)
    # A simulation keeps one traced cell for each state where it may, and a replay never does.
    options = {
        "record": ["go", "no_go"],
        "by": lambda step: 64 * step.trial + step.step,
        "bins": 9600,
    }
    simulated = rl.sweep("daeb", task, runs=1, trials=150, fix=fix, quiet=True, **options)
    np.testing.assert_allclose(simulated[names], expected[:, :-1], atol=1e-12)


@pytest.mark.parametrize("name", ["sarsa", "q_learning"])
def test_the_plain_agents_match_their_textbook_loops(name):
    fix = {"learning_rate": 0.3, "inverse_temperature": 2.0}
    trials = rl.simulate(name, Maze(), subjects=1, trials=60, fix=fix, quiet=True)
    values, expected = np.zeros((4, 3)), []
    for _, rows in trials.groupby("trial"):
        cells, trace = (
            list(zip(rows["stimulus"] - 1, rows["choice"] - 1, strict=True)),
            np.zeros((4, 3)),
        )
        for cell, reward, after in zip(cells, rows["reward"], [*cells[1:], None], strict=True):
            if name == "q_learning":
                expected.append(special.softmax(2 * values[cell[0]])[cell[1]])
                values[cell] += 0.3 * (
                    reward + (0.9 * values[after[0]].max() if after else 0) - values[cell]
                )
                continue
            for s, a in [cell] * (not trace.any()) + [after] * bool(after):
                expected.append(special.softmax(2 * values[s])[a])
            trace[cell] += 1
            values += 0.3 * trace * (reward + (0.9 * values[after] if after else 0) - values[cell])
            trace *= 0.9
    np.testing.assert_allclose(
        np.exp(rl.latents(name, trials, fix=fix, quiet=True)["loglik"]), expected
    )


def test_a_model_without_steps_says_so():
    with pytest.raises(rl.DataError, match="one step in a trial"):
        rl.fit("delta", rl.simulate("sarsa", Maze(), subjects=1, trials=60, quiet=True))


def test_a_task_from_tables_follows_them():
    trials = rl.simulate("q_learning", Maze(), subjects=64, trials=100, quiet=True)
    _, moves, rewards = Maze().tables()
    s, a = trials["stimulus"] - 1, trials["choice"] - 1
    following = s.shift(-1).where(trials["step"].shift(-1) > 1, 4).astype(int)
    counts = np.zeros(moves.shape)
    np.add.at(counts, (s, a, following), 1)
    expected = moves * counts.sum(axis=-1, keepdims=True)
    assert stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), 12 * 4) > 0.001
    np.testing.assert_array_equal(trials["reward"], rewards[s, a])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s, m, r: (s, m[..., :4], r), "states \\+ 1"),
        (lambda s, m, r: (s, m * (np.arange(3) != 1)[:, None], r), "state 1, action 2"),
        (lambda s, m, r: (2 * s, m, r), "starting state"),
        (lambda s, m, r: (s, m, r * np.nan), "finite"),
    ],
)
def test_wrong_tables_are_refused(change, words):
    class Wrong(Maze):
        def tables(self):
            return change(*super().tables())

    with pytest.raises(rl.ModelError, match=words):
        rl.simulate("sarsa", Wrong)


def test_tables_may_be_fields_and_jax_arrays():
    class Given(Maze):
        pays: np.ndarray

        def tables(self):
            starts, moves, _ = super().tables()
            return jnp.asarray(starts) * 1, moves, self.pays

    for pay in (1.0, 2.0):
        trials = rl.simulate("sarsa", Given(np.full((4, 3), pay)), trials=3, quiet=True)
        assert set(trials["reward"]) == {pay}


def test_sessions_blocks_and_gains_follow_the_rules():
    settings = {"blocks": (2, 2, 1), "session_rewards": 4, "session_steps": 60, "boost_steps": 50}
    trials = rl.simulate("sarsa", "serial_reversal", subjects=8, settings=settings, quiet=True)
    for _, own in trials.groupby("subject"):
        assert own.groupby("session")["block"].first().tolist() == [1, 1, 2, 2, 3]
        for _, rows in own.groupby("session"):
            earlier = rows[rows["trial"] < rows["trial"].max()]
            assert earlier["reward"].sum() < 4 and len(earlier) < 60
            assert rows["reward"].sum() == 4 or len(rows) >= 60
            assert rows["counted"].sum() == min(len(rows), 60)
        poked = (own["stimulus"].shift(-1) == 11) & (own["stimulus"] <= 10)
        assert poked.equals((own["choice"] == 2 - own["block"] % 2) & (own["stimulus"] <= 10))
        second = own[own["block"] == 2]
        updates = np.arange(len(second)) - (second["step"] > 1)
        np.testing.assert_allclose(second["gain_factor"], 1 + np.maximum(1 - updates / 50, 0))
        assert (own["gain_factor"][own["block"] != 2] == 1).all()

    settings = {"gain_step": 1.5, "gain_step_trial": 3}
    rows = rl.simulate("sarsa", "instrumental", subjects=8, trials=5, settings=settings, quiet=True)
    stepped = (rows["trial"] > 3) | ((rows["trial"] == 3) & (rows["step"] > 2))
    np.testing.assert_array_equal(rows["gain_factor"], 1 + 0.5 * stepped)


def test_a_fit_and_its_interval_match_a_grid_over_the_plain_loop():
    trials = rl.simulate(
        "daeb", "instrumental", subjects=1, fix={"feedback_weight": 0.7}, quiet=True
    )
    rows = np.array(list(plain_loop(trials, (19, 10), 0.7)))
    go, no_go, chosen = rows[:, :10], rows[:, 10:20], (np.arange(len(rows)), trials["choice"] - 1)

    def loglik(weight):
        stn = np.clip(0.5 - weight * np.clip(0.55 - no_go, 0, 1).mean(1, keepdims=True), 0, 1)
        gpi = np.clip(4 * stn - go - 2 * np.clip(1.1 * stn - no_go, 0, 1), 0, 1)
        return special.log_softmax(-10 * gpi, axis=1)[chosen].sum()

    grid = np.linspace(0.3, 1, 351)
    logliks = np.array([loglik(weight) for weight in grid])
    fit = rl.fit("daeb", trials, quiet=True).table.iloc[0]
    assert fit["loglik"] == pytest.approx(loglik(fit["feedback_weight"]), abs=1e-8)
    assert fit["loglik"] >= logliks.max() - 1e-3
    half = rl.intervals("daeb", trials, level=0.5, quiet=True).table.iloc[0]
    for found, level in ((fit, 0.95), (half, 0.5)):
        inside = grid[logliks >= fit["loglik"] - stats.chi2.ppf(level, 1) / 2]
        ends = [found["feedback_weight_low"], found["feedback_weight_high"]]
        np.testing.assert_allclose(ends, inside[[0, -1]], atol=0.0025)


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "mean", "sd"), [(0.9, 0.902, 0.004), (0.7, 0.696, 0.022)])
def test_the_feedback_weight_comes_back_from_1500_trials(weight, mean, sd):
    result = rl.recover(
        rl.model("daeb", feedback_weight=weight), "instrumental", datasets=20, quiet=True
    )
    fits = result.tables["estimates"]
    # Four standard errors of a difference between two means of 20; fewer than 16 of 20 intervals
    # cover once in 400 times.
    assert fits["feedback_weight"].mean() == pytest.approx(mean, abs=4 * sd * np.sqrt(2 / 20))
    assert fits["feedback_weight"].std() < 2 * sd
    assert result.table["coverage"][0] >= 0.8
    assert fits["flags"].str.contains("poorly").mean() <= 0.1


def test_300_trials_leave_the_feedback_weight_poorly_determined():
    trials = rl.simulate("daeb", "instrumental", subjects=8, trials=300, quiet=True)
    fits = rl.fit("daeb", trials, quiet=True).table
    assert fits["flags"].str.contains("feedback_weight poorly determined").all()
    assert fits["feedback_weight_se"].isna().all()


@pytest.mark.slow
def test_a_freed_learning_rate_is_fitted_and_the_right_model_wins():
    fix = {"feedback_weight": 0.9, "learning_rate": 0.01}
    trials = rl.simulate("daeb", "instrumental", subjects=2, trials=150, fix=fix, quiet=True)
    truth = rl.latents("daeb", trials, fix=fix, quiet=True).groupby("subject")["loglik"].sum()
    fits = [
        rl.fit("daeb", trials, free="learning_rate", quiet=True),
        rl.fit("q_learning", trials, quiet=True),
    ]
    assert (fits[0].table["loglik"].to_numpy() >= truth).all()
    np.testing.assert_allclose(fits[0].table["learning_rate"], 0.01, rtol=0.3)
    assert rl.compare(*fits, quiet=True).table.set_index("model")["bic"].idxmin() == "daeb"


@pytest.mark.parametrize(
    "analyses",
    [
        (pauses.activity, pauses.rate_against_pauses, pauses.selection, training.learning),
        pytest.param(
            (reversals.sessions, reversals.boost, reversals.flattening), marks=pytest.mark.slow
        ),
    ],
    ids=["instrumental", "reversal"],
)
def test_figures_agree_with_the_reference(analyses):
    found, lab = Findings(simulated=False), experiments.Lab(seed=1)
    for analysis in analyses:
        analysis(lab, found)
    table = beside_reference(found.table())
    assert len(table) >= 30 and table["quantity"][~table["agrees"]].tolist() == []
    assert set(table["verdict"]) == {"holds"}
    assert all(b"simulated" in render(figure, "svg") for figure in found.draw().values())
