"""Parameters that follow a column, with every method and in every command."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import rlmaps as rl
from benchmarks.soundness import STUDIES, effects
from benchmarks.soundness.learners import play, population, reversal
from rlmaps.inference.bayes_factors import bayes_factors

LASER = "delta(learning_rate ~ laser)"
IN_TASK = {"condition": "laser", "condition_levels": "0,1", "condition_shares": (0.75, 0.25)}


@pytest.fixture(scope="module")
def lasered():
    return effects.with_laser(np.random.default_rng(0), subjects=60)


@pytest.fixture
def few(lasered):
    random, rows = np.random.default_rng(1), lasered[lasered["subject"] <= 6]
    return rows.assign(pupil=random.normal(50, 10, len(rows)), group=rows["subject"] % 2)


def loglik(rows, rates, steepness, start=0.0):
    values, total = np.full(2, start), 0.0
    each = np.broadcast_arrays(rows["choice"] - 1, rows["reward"], rates, steepness)
    for choice, reward, rate, beta in zip(*each, strict=True):
        total += special.log_expit(beta * (values[choice] - values[1 - choice]))
        values[choice] += rate * (reward - values[choice])
    return total


def test_each_level_gets_its_own_value_in_one_history(few):
    rows = few[few["subject"] == 1]
    best = optimize.minimize(
        lambda x: -loglik(rows, x[rows["laser"]], x[2]),
        [0.5, 0.2, 4],
        bounds=[(0, 1)] * 2 + [(0, 100)],
    )
    row = rl.fit(LASER, rows, quiet=True).table.iloc[0]
    assert [row["loglik"], row["aic"]] == pytest.approx([-best.fun, 6 + 2 * best.fun], abs=1e-4)
    assert row["learning_rate_effect_laser"] == pytest.approx(best.x[1] - best.x[0], abs=2e-3)


def test_other_terms_are_linear_on_the_links_scale(few):
    rows = few[few["subject"] == 2]

    def loss(x):
        linked = x[1] + x[2] * rows["laser"] + x[3] * (rows["pupil"] - 50) / 10
        return -loglik(rows, special.expit(x[0]), 100 * special.expit(linked))

    fit = rl.fit("delta(inverse_temperature ~ laser + pupil)", rows, quiet=True)
    assert fit.table["loglik"][0] == pytest.approx(
        -optimize.minimize(loss, [0, -3, 0, 0]).fun, abs=1e-3
    )
    # On other trials, the anchors stay where they were.
    again = rl.latents("delta", rows[:50], parameters=fit, quiet=True)
    whole = rl.latents("delta", rows, parameters=fit, quiet=True)
    pd.testing.assert_frame_equal(again, whole[:50])


def test_a_starting_value_follows_its_own_sessions_level(few):
    rows = few[few["subject"] == 1].assign(session=lambda x: 1 * (x["trial"] > 100))
    fix = {"learning_rate": 0.2, "inverse_temperature": 3}
    fix |= {"initial_value_session_0": 0.9, "initial_value_session_1": -0.5}
    found = rl.fit("delta(initial_value ~ session)", rows[::-1], fix=fix, quiet=True).table
    expected = loglik(rows[:100], 0.2, 3, 0.9) + loglik(rows[100:], 0.2, 3, -0.5)
    assert found["loglik"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "method", ["mle", "map", "em", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_a_lasers_effect_comes_back(lasered, method):
    fit = rl.fit("delta", lasered, formula="learning_rate ~ laser", method=method, quiet=True)
    assert fit.effects["parameter"].tolist() == ["learning_rate"]
    effect = fit.effects.iloc[0]
    assert effect["effect"] == pytest.approx(-0.35, abs=0.04) and effect["high"] < 0
    assert effect["bayes_factor"] > 100
    assert fit.table["learning_rate_effect_laser"].median() < -0.25


@pytest.mark.parametrize("name", ["varying", "other_parameter"])
def test_no_effect_is_found_where_there_is_none(name):
    found = STUDIES[f"effects.{name}"].run(80)
    assert stats.binomtest(int(found.sum()), len(found), 0.06, "greater").pvalue > 0.01


def three_conditions(names):
    random = np.random.default_rng(0)
    learners = population(random, 16)
    shifts = random.normal([[0], [0.4], [0.8]], [[1.0], [0.1], [0.1]], (3, 16))
    rates = special.expit(special.logit(learners.pop("learning_rate")) + shifts)
    return pd.concat(
        play(random, reversal(16), learning_rate=rate, **learners).assign(session=i, dose=name)
        for i, (rate, name) in enumerate(zip(rates, names, strict=True))
    )


@pytest.mark.parametrize("method", ["em", pytest.param("nuts", marks=pytest.mark.slow)])
def test_no_result_depends_on_which_level_sorts_first(method):
    first, last = (
        rl.fit(
            "delta",
            three_conditions([name, "low", "high"]),
            formula=f"learning_rate ~ {term}",
            method=method,
            quiet=True,
        ).effects.set_index("contrast")
        for name, term in (("control", "C(dose, baseline=high)"), ("placebo", "dose"))
    )
    ends = [x.loc["dose: low - high", ["effect", "low", "high"]].tolist() for x in (first, last)]
    # The Monte Carlo error of a 2.5% quantile is about a twentieth of the standard error.
    assert ends[0] == pytest.approx(ends[1], abs=0.25 * last["se"]["dose: low - high"])


@pytest.mark.slow
def test_the_prior_treats_all_levels_alike():
    """Spreads of differences, whichever level the contrasts are built around."""
    options = {"fix": {"inverse_temperature": 4}, "prior_only": True, "quiet": True}
    trials = three_conditions("abc").query("subject <= 2 and trial <= 5")
    prior = rl.sample("delta(learning_rate ~ dose)", trials, draws=4000, **options).posterior
    logits = [special.logit(prior[f"learning_rate_dose_{x}"][:, ::4].to_numpy()) for x in "abc"]
    gaps = [np.diff(logits[i] - logits[i - 1]).ravel() for i in range(3)]
    assert min(stats.ks_2samp(gaps[i], gaps[i - 1]).pvalue for i in range(3)) > 0.001
    assert "learning_rate_effect_correlation" in prior


@pytest.mark.parametrize(
    ("formula", "by", "has_slope"),
    [
        ("half", None, True),
        ("half + (1 | subject)", None, False),
        ("half", "half", False),
        ("half", "session", True),
    ],
)
def test_a_slope_varies_between_subjects_where_it_can(few, formula, by, has_slope):
    from rlmaps.inference.nuts.sample import population_of
    from rlmaps.inference.population import Structure
    from rlmaps.problem.definition import Problem

    trials = few.assign(session=(few["trial"] - 1) // 50, half=(few["trial"] - 1) // 100)
    dataset = rl.read(trials, by=by, reset_at="session")
    problem = Problem.of(f"delta(learning_rate ~ {formula})", dataset, {})
    assert len(population_of(problem, Structure()).random) == 2 + has_slope


def test_terms_added_for_the_effects_enter_no_comparison():
    random = np.random.default_rng(0)
    learners = population(random, 30) | {"inverse_temperature": np.repeat([2.0, 8.0], 15)}
    trials = play(random, reversal(30), **learners).assign(group=lambda x: x["subject"] > 15)
    models = "delta", "delta(learning_rate ~ group)", "delta(inverse_temperature ~ group)"
    table = rl.compare(trials, *models, quiet=True).table
    gains = table["log_evidence"] - table["log_evidence"][0]
    assert gains[1] < 4 < 15 < gains[2] and table["verdict"].tolist() == ["", "", "wins"]


def test_bayes_factors_match_quadrature():
    found = bayes_factors(0.5, 0.2**2, 1e9, 0, np.inf)
    for name, sd in zip(found, (0.7, 0.35, 1.4), strict=True):
        density = integrate.quad(
            lambda x, sd=sd: stats.norm.pdf(0.5, x, 0.2) * stats.norm.pdf(x, 0, sd), -5, 5
        )
        assert found[name] == pytest.approx(density[0] / stats.norm.pdf(0.5, 0, 0.2), rel=1e-3)


def test_every_command_takes_a_formula(few, command):
    few.to_csv("t.csv", index=False)
    formula = "--formula", "learning_rate ~ laser"
    task = "reversal", "--set", "condition=laser", "--set", "condition_levels=0,1"
    for words in (
        ("fit", "delta", "t.csv", *formula, "--out", "f.csv", "--effects", "e.csv"),
        ("simulate", "delta", *task, "--parameters", "f.csv", "--out", "s.csv"),
        ("intervals", LASER, "t.csv", "--only", "learning_rate_laser_1", "--out", "i.csv"),
        ("check", LASER, "t.csv", "--simulate-in", *task, "--simulations", 3),
        ("recover", LASER, *task, "--datasets", 10),
        ("sweep", LASER, *task, "--vary", "learning_rate_laser_1=0,1", "--runs", 2),
        ("report", "t.csv", "delta", LASER, "--datasets", 4, "--simulations", 2, "--out", "r.html"),
    ):
        status, _, message = command(*words)
        assert status == 0, (words, message)
    fits, simulated = pd.read_csv("f.csv"), pd.read_csv("s.csv").groupby("subject").first()
    np.testing.assert_allclose(
        simulated["true_learning_rate_laser_1"], fits["learning_rate_laser_1"]
    )
    assert pd.read_csv("e.csv")["contrast"].tolist() == ["laser"]
    assert "no condition of the task" in command("simulate", LASER, "reversal")[2]


@pytest.mark.parametrize(
    "settings",
    [
        IN_TASK,
        {**IN_TASK, "condition_shares": (), "condition_every": 100, "condition_resets": True},
    ],
)
def test_a_task_carries_a_condition(settings):
    fix = {"learning_rate_laser_0": 0.6, "learning_rate_laser_1": 0.1, "inverse_temperature": 5}
    trials = rl.simulate(LASER, "reversal", subjects=100, settings=settings, fix=fix, quiet=True)
    assert (trials["laser"] == "1").mean() == pytest.approx(
        (settings["condition_shares"] or [0.5])[-1], abs=0.01
    )
    medians = rl.fit(LASER, trials, quiet=True).table[list(fix)].median()
    assert medians.to_dict() == pytest.approx(fix, rel=0.2)


def test_a_schedule_carries_a_condition():
    schedule = pd.DataFrame({"reward_a": 1.0, "reward_b": 1.0, "light": ["on", "off"] * 5})
    fix = {"learning_rate_light_on": 0, "learning_rate_light_off": 0.5, "inverse_temperature": 1}
    trials = rl.simulate("delta(learning_rate ~ light)", schedule, fix=fix, subjects=1, quiet=True)
    assert trials["light"].tolist() == schedule["light"].tolist()


def test_power_plans_a_laser_study():
    options = {"settings": IN_TASK, "subjects": 12, "studies": 40, "quiet": True}
    none, some = (
        rl.power(LASER, "reversal", effect={"learning_rate": x}, **options).table["power"][0]
        for x in (0, -0.35)
    )
    assert none < 0.2 < 0.8 < some


@pytest.mark.slow
def test_turis_conditions_go_from_file_to_report(real_data, command, tmp_path):
    status, _, message = command(
        *("report", real_data / "turi2017/placebo_tdcs_learn.csv", "dual_rate"),
        *("dual_rate(gain_rate + loss_rate ~ C(condition, baseline=N))", "--out", "r.html"),
        *("--column", "stimulus=pair", "--column", "choice=ACC", "--missing", "ACC=-1"),
        *("--reset-at", "condition"),
    )
    assert status == 0, message
    assert "condition: B - N" in (tmp_path / "r.html").read_text()
