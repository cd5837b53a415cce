"""Every built-in model and part, through the whole engine and against a plain loop."""

import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import rlmaps as rl
from rlmaps.builtin.models.timing import wiener_density
from rlmaps.builtin.presets import PRESETS
from rlmaps.core import transition
from tests.plain_loops import LOOPS


def simulated(name, subjects=2, **options):
    task, settings = PRESETS[name]
    return rl.simulate(name, task, subjects=subjects, settings=settings, quiet=True, **options)


@pytest.mark.parametrize("name", LOOPS)
def test_a_model_matches_its_plain_loop(name):
    trials = simulated(name, 1)
    own = rl.latents(name, trials, parameters=trials, quiet=True)
    truth = {key[5:]: value for key, value in own.iloc[0].items() if key.startswith("true_")}
    actions = rl.task(PRESETS[name][0], **PRESETS[name][1]).design().actions
    rows = list((own.assign(a=own["choice"].map(actions.index)) if actions else own).itertuples())
    np.testing.assert_allclose(
        np.exp(own["loglik"]), list(LOOPS[name](types.SimpleNamespace(**truth), rows)), rtol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_simulates_fits_and_has_finite_gradients_at_its_bounds(name, float64):
    trials = simulated(name)
    at_truth = rl.latents(name, trials, parameters=trials, quiet=True)
    fits = rl.fit(name, trials, quiet=True).table
    assert (fits["loglik"].to_numpy() >= at_truth.groupby("subject")["loglik"].sum() - 1e-6).all()

    # As far out as a sampler can go, one parameter at a time: within 1e-13 of a bound.
    likelihood = rl.likelihood(name, trials)
    gradient = jax.jit(jax.grad(lambda values: likelihood(**values).sum()))
    middle = {key: link(0.0, np) for key, link in likelihood.links.items()}
    for (key, link), side in itertools.product(likelihood.links.items(), (-1, 1)):
        is_bounded = np.isfinite(link.high if side > 0 else link.low)
        value = link(side * (30 / link.width if is_bounded else 3), np)
        assert np.isfinite(list(gradient(middle | {key: value}).values())).all(), (key, value)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("delta+stickiness+stickiness", "both have a parameter"),
        ("wsls+stickiness", "told apart"),
        ("delta+ddm+lapse", "told apart"),
        ("hidden_state+fictive", "values of actions"),
        ("forgetting+forgetting", "both have a parameter"),
        ("td+lapse", "change choices"),
    ],
)
def test_a_senseless_combination_is_refused(name, reason):
    with pytest.raises(rl.RlmapsError, match=reason):
        rl.model(name)


@pytest.mark.parametrize(
    ("name", "words"),
    [("opal", "between -1 and 1"), ("pvl_delta", "gains of about 100"), ("delta+ddm", "seconds")],
)
def test_a_model_that_assumes_a_scale_checks_it(trials, name, words):
    with pytest.raises(rl.DataError, match=words):
        rl.fit(name, trials.assign(reward=5 * trials["reward"], rt=600), quiet=True)


def test_the_diffusion_density_matches_a_long_series(float64):
    time, drift, start = np.meshgrid(
        np.geomspace(0.005, 4, 60), [-6, -1, 0, 2.5], [0.05, 0.3, 0.5, 0.95]
    )
    k = np.arange(1, 2000)[:, None, None, None]
    series = np.pi * (k * np.exp(-((k * np.pi) ** 2) * time / 2) * np.sin(k * np.pi * start)).sum(
        axis=0
    )
    np.testing.assert_allclose(
        wiener_density(time, drift, start),
        series * np.exp(-drift * start - drift**2 * time / 2),
        atol=1e-6,
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("part", "values", "logits"),
    [
        ("ddm", {"boundary": 1.7, "starting_point": 0.35}, [0.0, 1.2]),
        ("race", {"threshold": 1.1, "speed": 3.0}, [0.0, 1.5, -2.0]),
    ],
)
def test_timed_choices_integrate_to_1_and_agree_with_their_samplers(part, values, logits, float64):
    model = rl.model(
        f"delta+{part}",
        learning_rate=0.1,
        inverse_temperature=1.0,
        non_decision_time=0.25,
        **values,
    )
    response = transition.predict(
        model, (jnp.array([logits]), ((),)), rl.Step({}, rl.Design(range(len(logits))))
    )
    choices, times = jax.jit(jax.vmap(response.sample))(jax.random.split(jax.random.key(0), 40_000))
    grid, total = np.geomspace(1e-6, 60, 20_000), 0
    for choice in range(len(logits)):
        cumulative = integrate.cumulative_simpson(
            np.exp(jax.vmap(lambda t, c=choice: response.log_prob((c, t)))(grid)), x=grid, initial=0
        )
        total += cumulative[-1]
        assert (
            stats.binomtest(int((choices == choice).sum()), len(choices), cumulative[-1]).pvalue
            > 0.001
        )
        assert (
            stats.kstest(
                np.interp(times[choices == choice], grid, cumulative / cumulative[-1]), "uniform"
            ).pvalue
            > 0.001
        )
    assert total == pytest.approx(1, abs=1e-6)


@pytest.mark.slow
def test_one_very_fast_press_does_not_decide_the_fit():
    trials = simulated("delta+ddm")
    clean, spoiled = (
        rl.fit("delta+ddm", x, quiet=True).table
        for x in (trials, trials.assign(rt=trials["rt"].mask(trials["trial"] == 50, 0.01)))
    )
    np.testing.assert_allclose(spoiled["non_decision_time"], clean["non_decision_time"], atol=0.01)
    with pytest.raises(rl.RlmapsError, match="choice and rt"):
        rl.compare(trials, "delta", "delta+ddm")


@pytest.mark.parametrize(("name", "steps"), [("rescorla_wagner", 1), ("td", 3)])
def test_blocking_overshadowing_and_conditioned_inhibition(name, steps):
    fixed = {"learning_rate": 0.3} | ({"discount": 1} if name == "td" else {})

    def weights(paradigm):
        trials = rl.simulate(
            name,
            "conditioning",
            subjects=1,
            fix=fixed,
            settings={"paradigm": paradigm, "steps": steps, "half": 100},
            quiet=True,
        )
        return (
            rl.latents(name, trials, parameters=trials, quiet=True)
            .filter(like="weight_")
            .iloc[-1]
            .tolist()
        )

    assert weights("blocking") == pytest.approx([1, 0], abs=0.01)
    assert weights("overshadowing") == pytest.approx([0.5, 0.5, 1], abs=0.01)
    assert weights("inhibition") == pytest.approx([1, -1], abs=0.01)


@pytest.mark.parametrize(("change", "follows"), [("reward", True), ("transition", False)])
def test_successors_follow_a_new_reward_but_not_a_new_transition(change, follows):
    trials = rl.simulate(
        "successor",
        "revaluation",
        subjects=20,
        settings={"change": change},
        fix={"inverse_temperature": 2},
        quiet=True,
    )
    test = rl.latents("successor", trials, parameters=trials, quiet=True).query(
        "trial == 61 and step == 1"
    )
    assert ((test["value_2"] > test["value_1"]).mean() > 0.5) == follows


@pytest.mark.slow
def test_two_step_stays_tell_planning_from_habit():
    trials = simulated("two_step_mb", 40, fix={"first_inverse_temperature": 8})
    table = rl.check(
        ["two_step_mb", "two_step_mf"], trials, simulate_in="two_step", simulations=5, quiet=True
    ).table
    interaction = table.groupby("model")[["data", "simulated"]].agg(lambda x: x @ [1, -1, -1, 1])
    assert (
        interaction["data"].min() > 0.2
        and interaction["simulated"]["two_step_mb"]
        > 0.2
        > 0.1
        > interaction["simulated"]["two_step_mf"]
    )


def as_two_step(t):
    one, two = (t[t["step"] == step].reset_index() for step in (1, 2))
    return one[["subject", "trial"]].assign(
        level1_choice=one["choice"],
        level2_choice=2 * (two["state"].astype(int) - 2) + two["choice"],
        reward=two["reward"],
    )


def as_selection(t):
    first = t["available"].str[0]
    return t[["subject", "reward"]].assign(
        type=first.map({"A": 12, "C": 34, "E": 56}), choice=1 * (t["choice"] == first)
    )


HBAYESDM = {
    "delta": lambda t: t[["subject", "trial", "choice"]].assign(outcome=t["reward"], note="x"),
    "pvl_delta": lambda t: t[["subject", "trial"]].assign(
        choice=t["choice"].map("_ABCD".index), gain=100, loss=t["reward"] - 100
    ),
    "go_nogo": lambda t: t[["subject"]].assign(
        trialNum=t["trial"],
        cue=pd.factorize(t["stimulus"])[0] + 1,
        keyPressed=t["choice"],
        outcome=t["reward"],
    ),
    "two_step": as_two_step,
    "two_step_mb": lambda t: as_two_step(t).drop(columns="trial"),
    "selection": as_selection,
}


@pytest.mark.parametrize("name", HBAYESDM)
@pytest.mark.slow
def test_hbayesdms_files_load_with_no_options(name, tmp_path):
    trials = simulated(name, **({"trials": 180} if name == "selection" else {}))
    HBAYESDM[name](trials).rename(columns={"subject": "subjID"}).to_csv(
        tmp_path / "data.txt", sep="\t", index=False
    )
    theirs, ours = (
        rl.fit(name, x, quiet=True).table[["loglik", "n"]] for x in (tmp_path / "data.txt", trials)
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert ours["n"].sum() == len(trials)


@pytest.mark.slow
def test_collins_people_match_the_authors_fits(real_data):
    data = rl.read(
        real_data / "collins2018/trials.csv",
        columns={"trial": "time"},
        reset_at="block",
        where="rt > 0.15",
        missing={"choice": -1},
    )
    names = {
        "alpha": "learning_rate",
        "stick": "repetition",
        "rho": "reliance",
        "forget": "memory_decay",
        "epsilon": "noise",
        "K": "capacity",
    }
    published = pd.read_csv(real_data / "collins2018/published_fits.csv").rename(columns=names)
    sums = (
        rl.latents("rlwm", data, parameters=published, quiet=True)
        .groupby("subno", sort=False)["loglik"]
        .sum()
    )
    np.testing.assert_allclose(sums, published["loglik"], atol=1e-4)
    assert sums.sum() == pytest.approx(-14489.76, abs=0.005)
    assert (
        rl.fit("rlwm", data, quiet=True).table["loglik"] >= published["loglik"] - 1e-3
    ).sum() >= 39


@pytest.mark.slow
def test_turis_learning_and_transfer_fit_together(real_data):
    learn, transfer = (
        pd.read_csv(real_data / f"turi2017/placebo_tdcs_{x}.csv") for x in ("learn", "transfer")
    )
    better, worse = (learn["pair"].map(dict(enumerate(x, 1))) for x in ("ACE", "BDF"))
    learn = learn.assign(
        available=better + "+" + worse,
        choice=better.where(learn["ACC"] == 1, worse.where(learn["ACC"] == 0)),
    )
    both = pd.concat(
        [learn, transfer.assign(available=transfer["symb1"] + "+" + transfer["symb2"])],
        ignore_index=True,
    )
    fit = rl.fit("selection", both, by="condition", reset_at="none", quiet=True)
    assert len(fit.table) == 87 and fit.table["n"].sum() == both["choice"].count()
    assert rl.latents(
        "selection", both, parameters=fit, by="condition", reset_at="none", quiet=True
    )["loglik"][len(learn) :].mean() > np.log(0.5)
