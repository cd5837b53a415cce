"""Costa's models, against worked examples from an independent program and a closed form."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import rlmaps as rl
from rlmaps.papers.costa.cohort import cohorts

NOISE = {"cue_noise": 15.0, "eating_noise": 8.0}
HA = {
    "devalued_reward": -60,
    "cue_gain": 0.6,
    "value_rate": 1,
    "transition_rate": 0.5,
    "imprecision": 0.25,
}
HB = {
    "devalued_reward": -60,
    "cue_gain": 0.6,
    "value_rate": 1,
    "probe_gain": 0.8,
    "model_free_rate": 2,
    "model_free_weight": 0.4,
}
EXAMPLES = {
    "imprecise_map": (
        HA,
        [0, 3.78187, 7.60504, 9.88827, 12.33149, 13.86777],
        [14.75968, 26.95795, 31.58327, 34.61884, 36.91764, 38.77039, 40.31608, 41.63461],
        [16.16256, 27.21864, 31.71303, 34.70379, 36.98041, 38.81990, 40.35669, 41.66883],
        [
            95.52239,
            95.52239,
            95.58824,
            95.58824,
            50.72464,
            95.65217,
            7.14286,
            95.71429,
            *[24.63783, 2.18310] * 8,
            95.77465,
            0,
        ],
        [5207.25571, 353.35852],
    ),
    "mb_mf_mix": (
        HB,
        [0, 2.25, 4.6, 5.92, 10.25590, 11.11677],
        [14.74293, 31.28388, 37.46932, 41.07368, 43.54633, 45.38671, 46.82574, 47.98919],
        [15.52882, 31.38780, 37.50610, 41.09136, 43.55630, 45.39292, 46.82988, 47.99210],
        [
            96.39740,
            96.39740,
            96.45069,
            96.45069,
            51.17552,
            96.50242,
            7.20542,
            96.55266,
            *[35.06296, 12.70803] * 8,
            96.60148,
            0,
        ],
        [6056.72601, 292.02966],
    ),
}


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, float), expected, atol=1e-5, rtol=0)


def latents(model, events, values):
    return rl.latents(model, events, fix=NOISE | values, quiet=True)


@pytest.fixture(scope="module")
def canonical():
    events = rl.simulate(
        "imprecise_map", "devaluation", subjects=1, settings={"shuffle": False}, quiet=True
    )
    return events.loc[:, :"response"].assign(devalued=events["devalued"], response=30.0)


@pytest.fixture(scope="module")
def rats():
    return cohorts(1, seed=4).filter(regex="^(?!true_|cohort)")


def closed_form(events, p):
    """Predictions from counts of the earlier events alone, with no recursion in the map."""
    teaches, cue = events["phase"].isin(["cond", "pref1", "dev"]), events["cue"]
    reward = np.where(events["devalued"] == 1, p["devalued_reward"], 2)

    def before(x):
        return np.cumsum(np.asarray(x * teaches, float)) - np.asarray(x * teaches, float)

    def belief(rate, outcome):
        return (
            rate
            * before((events["outcome"] == outcome) * reward)
            / (3 + rate * before(events["outcome"] == outcome))
        )

    rate, free_rate, share = (
        p.get("transition_rate", p["value_rate"]),
        p.get("model_free_rate", 0),
        p.get("model_free_weight", 0),
    )
    predicted = np.zeros(len(events))
    for own, other, outcome, rival in (("A", "B", "O1", "O2"), ("B", "A", "O2", "O1")):
        a, b = (
            11 + rate * before(cue == own),
            11 + p.get("imprecision", 0) * rate * before(cue == other),
        )
        planned = (a * belief(p["value_rate"], outcome) + b * belief(p["value_rate"], rival)) / (
            22 + a + b
        )
        habit = (
            free_rate
            * before((cue == own) * belief(free_rate, outcome))
            / (3 + free_rate * before(cue == own))
        )
        gain = p["cue_gain"] * np.where(events["phase"] == "probe", p.get("probe_gain", 1), 1)
        predicted += (cue == own) * gain * (share * habit + (1 - share) * planned)
        eaten = share * belief(free_rate, outcome) + (1 - share) * belief(p["value_rate"], outcome)
        predicted += (cue.isna() & (events["outcome"] == outcome)) * eaten
    return 50 * np.maximum(predicted.to_numpy(), 0)


@pytest.mark.parametrize("model", EXAMPLES)
def test_worked_examples(canonical, model):
    values, first, of_a, of_b, rest, sums = EXAMPLES[model]
    y = latents(model, canonical, values)["prediction"].to_numpy()
    close(y[:6], first)
    close(y[:128].reshape(8, 8, 2).mean(axis=1).T, [of_a, of_b])
    close(y[128:], rest)
    loss = rl.fit(model, canonical, method="wls", fix=values, quiet=True).table["loss"][0]
    close([y.sum(), loss], sums)


def test_worked_states(canonical):
    ha, hb = latents("imprecise_map", canonical, HA), latents("mb_mf_mix", canonical, HB)
    close(
        ha.loc[1, ["value_O1", "variance_O1", "map_A_O1", "map_B_O1"]],
        [0.5, 3 / 4, 11.5 / 44.5, 11.125 / 44.125],
    )
    close(ha.loc[3, ["value_O1", "variance_O1", "value_O2"]], [0.8, 3.9 / (5 * 1.5), 0.5])
    close(
        ha.loc[136, ["map_A_O1", "map_A_O2", "value_O1", "value_O2"]],
        [43 / 84, 19 / 84, 136 / 71, -50 / 71],
    )
    close(hb.loc[[1, 3], ["model_free_A", "model_free_O1"]], [[0, 0.8], [1.6 / 7, 8 / 7]])
    learning = latents("imprecise_map", canonical, HA | {"probe_learning": 1})["prediction"]
    close(learning[[136, 137, 150, 151, 152]], [24.63783, 2.00257, 23.62198, 0.99469, 86.07595])


def test_worked_gradient(canonical, float64):
    steps = jax.tree.map(lambda x: x[0], rl.steps("imprecise_map", canonical)[0])

    def loss(x):
        model = rl.model("imprecise_map", **dict(zip(HA, x, strict=True)), **NOISE)
        return jnp.average(
            (rl.step_latents(model, steps)["prediction"] - 30) ** 2, weights=steps.columns["weight"]
        )

    close(
        jax.grad(loss)(jnp.array([*HA.values()])),
        [-9.55823, 138.55209, 12.01695, 120.48231, -210.52054],
    )


def test_worked_transfer():
    rows = rl.simulate("imprecise_map_pit", "transfer", subjects=1, quiet=True)
    rows = pd.concat([rows.tail(1).assign(measure="different"), rows], ignore_index=True)
    values = {"max_elevation": 0.8, "value_rate": 1, "transition_rate": 0.5, "noise": 0.1}
    for imprecision, same in (
        (0, 0.58608),
        (0.5, 0.53922),
        (1, 0.5),
        (1.5, 0.46670),
        (0.25, 0.56156),
    ):
        y = rl.latents(
            "imprecise_map_pit", rows, fix=values | {"imprecision": imprecision}, quiet=True
        )["prediction"]
        close(y[[20, 0]], [same, 1 - same])
    close(y[1:9], [0.53359, 0.57160, 0.58893, 0.60066, 0.60988, 0.61765, 0.62446, 0.63057])
    close(
        y[9:20],
        [
            0.61171,
            0.64435,
            0.66720,
            0.68416,
            0.69727,
            0.70771,
            0.71622,
            0.72329,
            0.72926,
            0.73436,
            0.73878,
        ],
    )


def test_transfer_takes_its_counts_from_the_table():
    fixed = {"transition_rate": 2, "imprecision": 0.3, "noise": 1e-5}
    settings = {"trials_per_cue": 6, "presses": 45, "instrumental_sessions": 3}
    rows = rl.simulate(
        "imprecise_map_pit", "transfer", subjects=1, settings=settings, fix=fixed, quiet=True
    )
    same = 0.5 + 0.5 * 96 * 0.7 / (66 + 96 * 1.3) * 270 / (22 + 270)
    close(
        rl.latents("imprecise_map_pit", rows, parameters=rows, quiet=True)["prediction"].iloc[-1],
        same,
    )


@pytest.mark.parametrize("model", EXAMPLES)
def test_random_parameters_and_orders_match_the_closed_form(model):
    bounds = {name: (0, 40) if "rate" in name else (0, 1) for name in EXAMPLES[model][0]} | {
        "devalued_reward": (-90, 0)
    }
    settings = {"sessions": 3, "trials_per_cue": 5, "pairings": 4}
    events = rl.simulate(
        model, "devaluation", subjects=12, bounds=bounds, settings=settings, quiet=True
    )
    assert events.groupby("subject")["cue"].sum().nunique() == 12
    found = rl.latents(
        model, events.sample(frac=1, random_state=0), parameters=events, quiet=True
    ).sort_index()
    for _, rat in found.groupby("subject"):
        truth = {name: rat[f"true_{name}"].iloc[0] for name in bounds}
        np.testing.assert_allclose(rat["prediction"], closed_form(rat, truth), atol=1e-9)


def test_the_cues_respond_equally_at_imprecision_1(rats):
    probe = latents("imprecise_map", rats, HA | {"imprecision": 1}).query("phase == 'probe'")
    assert np.ptp(probe["prediction"]) < 1e-9 < probe["prediction"].min()


@pytest.mark.parametrize("settings", [{}, {"sessions": 5, "trials_per_cue": 12, "probe_trials": 3}])
@pytest.mark.parametrize("method", ["mle", "wls"])
def test_nearly_noise_free_rats_give_back_their_imprecision(settings, method):
    quiet = {"cue_noise": 0.01, "eating_noise": 0.01}
    events = rl.simulate(
        "imprecise_map", "devaluation", subjects=28, fix=quiet, settings=settings, quiet=True
    )
    fits = rl.fit("imprecise_map", events, method=method, quiet=True).table
    np.testing.assert_allclose(
        fits["imprecision"], events.groupby("subject")["true_imprecision"].first(), atol=0.02
    )


def test_least_squares_and_its_sandwich_match_scipy(rats):
    fixed = {"value_rate": 1.2, "transition_rate": 0.7}
    names = ["devalued_reward", "cue_gain", "imprecision"]
    fits = rl.fit("imprecise_map", rats, method="wls", fix=fixed, quiet=True).table.set_index(
        "subject"
    )
    for subject, row in fits[fits["flags"] == ""].head(3).iterrows():
        rat = rats[rats["subject"] == subject]
        root = np.where(rat["phase"] == "probe", 8**0.5, 1)

        def errors(x, rat=rat):
            return (
                closed_form(rat, fixed | dict(zip(names, x, strict=True)))
                - rat["response"].to_numpy()
            )

        best = optimize.least_squares(
            lambda x, root=root: root * errors(x), [-50, 0.6, 0.7], xtol=1e-12, ftol=1e-12
        )
        bread, scores = np.linalg.inv(best.jac.T @ best.jac), best.jac * best.fun[:, None]
        assert row["loss"] == pytest.approx(2 * best.cost / 266)
        np.testing.assert_allclose(
            row[[f"{x}_se" for x in names]].astype(float),
            np.diag(bread @ scores.T @ scores @ bread) ** 0.5,
            rtol=1e-3,
        )
        assert row["cue_noise"] == pytest.approx(
            np.sqrt(np.mean(errors(best.x)[rat["cue"].notna()] ** 2)), rel=1e-4
        )
    assert (fits["flags"] == "").sum() >= 3


def test_default_intervals_cover_the_imprecision():
    events = cohorts(30, seed=2)
    fits = rl.fit("imprecise_map", events, quiet=True).table.set_index("subject")
    truth = events.groupby("subject")["true_imprecision"].first()[fits.index]
    z = ((fits["imprecision"] - truth) / fits["imprecision_se"])[truth.between(0.01, 1.49)].dropna()
    assert len(z) > 300 and (z.abs() < 1.96).mean() >= 0.93


def test_a_labs_table_fits_with_no_options(rats, command):
    first = rats["subject"] == "simulated-1"
    rats = rats.assign(response=rats["response"].mask(first & (rats["phase"] == "probe")))
    rats.sample(frac=1, random_state=0).to_csv("rats.csv", index=False)
    status, _, message = command("fit", "imprecise_map", "rats.csv", "--out", "fits.csv")
    fits = pd.read_csv("fits.csv", index_col="subject")
    assert status == 0 and "never resets" in message
    assert (
        "imprecision not identified" in fits["flags"]["simulated-1"]
        and fits["n"]["simulated-1"] == 138
    )


def test_a_missing_response_still_teaches(canonical):
    gaps = canonical.assign(response=canonical["response"].where(canonical["event"] % 3 == 0))
    close(latents("imprecise_map", gaps, HA)["prediction"], closed_form(canonical, HA))


@pytest.mark.parametrize(
    ("row", "column", "value", "words"),
    [
        (5, "phase", "extinction", "must be one of"),
        (5, "cue", "C", "must be one of"),
        (5, "cue", None, "need a cue"),
        (5, "event", 3, "listed twice"),
        (5, "response", 140, "between -100 and 100"),
        (131, "response", -2, "cannot be negative"),
        (130, "devalued", None, "0 or 1 in the dev phase"),
    ],
)
def test_a_wrong_cell_is_named(canonical, tmp_path, row, column, value, words):
    table = canonical.astype(object)
    table.loc[row, column] = value
    table.to_csv(tmp_path / "rats.csv", index=False)
    with pytest.raises(rl.DataError, match=f"line {row + 2}.*{words}"):
        rl.fit("imprecise_map", tmp_path / "rats.csv", quiet=True)


def test_three_cues_share_the_leak():
    model = dataclasses.replace(
        rl.model("imprecise_map"), cue_labels="XYZ", outcome_labels=["food"]
    )
    events = pd.DataFrame(
        {
            "subject": 1,
            "event": [1, 2],
            "phase": "cond",
            "cue": ["X", "Z"],
            "outcome": "food",
            "devalued": 0,
            "response": 0.0,
        }
    )
    row = latents(model, events, HA).iloc[1]
    close(
        row[["map_X_food", "map_Y_food", "prediction"]],
        [11.5 / 44.5, 11.125 / 44.125, 30 * 0.5 * 11.125 / 44.125],
    )


@pytest.mark.parametrize("model", ["imprecise_map", "mb_mf_mix"])
@pytest.mark.slow
def test_the_analyses_work_on_rats(rats, model):
    assert (
        rl.recover(model, rats, datasets=28, quiet=True).table.set_index("parameter")[
            "correlation"
        ]["cue_gain"]
        > 0.5
    )
    assert "by_phase" in set(rl.check(model, rats, simulations=3, quiet=True).table["statistic"])


@pytest.mark.slow
def test_the_reproduction_on_simulated_rats_and_then_on_their_table(command, tmp_path):
    result = rl.reproduce("costa2023", quiet=True)
    ours = result.table.set_index("quantity")["ours"]
    of = "r, median of 50 cohorts"
    assert ours[f"imprecise_map, imprecision against probe difference, {of}"] < -0.75
    for name, least in (("devalued_reward", 0.8), ("cue_gain", 0.7), ("imprecision", 0.65)):
        assert ours[f"imprecise_map, recovery of {name}, {of}"] > least
    assert "SIMULATED" in result.text and (result.table["subjects"] == "simulated").all()
    fits, verdicts = (
        result.tables["fits_imprecise_map"],
        result.table.set_index("quantity")["verdict"],
    )
    test = stats.ttest_ind(*(own for _, own in fits.groupby("group")["imprecision"]))
    assert test.pvalue > 0.05 and "does not show the group difference in fitted imp" in result.text
    assert f"(t = {-test.statistic:.2f}, p = {test.pvalue:.3f})" in result.text
    assert verdicts["imprecise_map, imprecision, hM4d less CTRL, t"].startswith("other conclusion")
    assert verdicts["probe, group × cue, F(1, 26)"].startswith("same conclusion")
    assert verdicts[f"imprecise_map, recovery of transition_rate, {of}"].startswith("differs")
    shares = ours[ours.index.str.contains("share of 50 cohorts")]
    assert len(shares) == 4 and shares.between(0.3, 0.9).all()

    result.tables["simulated_rats"].rename(columns=str.title).to_csv(
        "rats.csv", index=False, sep=";", decimal=","
    )
    assert command("reproduce", "costa2023", "--data", "rats.csv", "--out", "out")[0] == 0
    saved = pd.read_csv("out/results.csv").set_index("quantity")
    theirs = saved["ours"]
    assert ((saved["subjects"] == "simulated") == saved.index.str.contains("transfer")).all()
    np.testing.assert_allclose(theirs, ours[theirs.index], rtol=1e-3, atol=1e-4)
    assert len(list((tmp_path / "out").glob("*.svg"))) == 8
