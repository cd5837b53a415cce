"""Tables that mean something else than they seem to: the right reading, or a question."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import rlmaps as rl
from rlmaps.cli.main import call_for
from tests.data.test_reading import VALUES, assert_same, in_thirds, plain, replay

FIXED = [f"--fix={name}={value}" for name, value in VALUES.items()]


def advice_in(message):
    """The first options that a message tells the user to say, as a shell would split them."""
    value = r"""(?:"[^"]*"|'[^']*'|\S+)"""
    return shlex.split(re.search(rf"[Ss]ay ((?:--[a-z-]+ {value} ?)+)", message)[1])


def answered(table, path, *words):
    """The steps' log-likelihoods once every question has been answered as it says, and how many."""
    table.to_csv(path / "t.csv", index=False)
    words, asked = ["latents", "delta", str(path / "t.csv"), "--quiet", *FIXED, *words], 0
    while True:
        try:
            return call_for(words)()["loglik"].to_numpy(), asked
        except rl.DataError as error:
            words, asked = words + advice_in(str(error)), asked + 1
            assert asked < 4, error


@pytest.mark.parametrize(
    ("labels", "code", "every"),
    [((1, 2), 0, 15), ((0, 1), 2, 5), ((1, 2), 9, 15), (("l", "r"), "no response", 9)],
)
@pytest.mark.parametrize("name", ["choice", "animal response"])
def test_a_code_for_misses_is_asked_about(trials, tmp_path, labels, code, every, name):
    missed = trials.index % every == 0
    table = trials.assign(
        choice=np.where(missed, code, np.array(labels, object)[trials["choice"] - 1]),
        reward=trials["reward"].mask(missed, 0),
    )
    found, asked = answered(table.rename(columns={"choice": name}), tmp_path)
    assert asked == 1 and np.isnan(found[missed]).all()
    np.testing.assert_allclose(found[~missed], plain(trials[~missed]))


def test_a_third_action_that_pays_or_is_declared_is_no_miss(trials):
    rare = trials.assign(choice=trials["choice"].mask(trials.index % 15 == 0, 3))
    barren = rare.assign(reward=rare["reward"].mask(rare["choice"] == 3, 0))
    for table, options in ((rare, {}), (barren, {"actions": [1, 2, 3]})):
        assert replay(table, **options)["loglik"].notna().all()


@pytest.mark.parametrize(("scale", "code"), [(1, -9), (1, 99), (100, -9), (50, 99), (1, -999)])
def test_a_filler_among_rewards_is_asked_about_and_then_teaches_nothing(
    trials, tmp_path, scale, code
):
    trials = trials.assign(reward=trials["reward"] * scale, hidden=trials.index % 13 == 0)
    found, asked = answered(
        trials.assign(reward=trials["reward"].mask(trials["hidden"], code)), tmp_path
    )
    assert asked == 1
    np.testing.assert_allclose(found, replay(trials, no_feedback="hidden")["loglik"])


@pytest.mark.parametrize(
    "rewards", [[0] * 30 + [1] * 30 + [50], range(1, 100), range(-9, 30), [-9, 9], [0, 99, 100]]
)
def test_rewards_that_are_only_rare_or_odd_are_data(trials, rewards):
    trials["reward"] = np.resize(rewards, len(trials))
    assert_same(trials, trials)


def test_losses_beside_the_rewards_are_taken_off_or_asked_about(trials, tmp_path):
    lost = np.resize([0, 0, 2.5, 0, 0.5], len(trials))
    net = trials.assign(reward=trials["reward"] - lost)
    assert_same(trials.assign(loss=lost), net)
    assert_same(trials.assign(Losses=-lost), net, columns={"gain": "reward"})
    assert_same(trials.assign(loss=lost), trials, columns={"loss": None})
    assert_same(net.assign(loss=lost), net)
    assert_same(trials.assign(loss=np.where(lost, lost, np.nan)), net)
    found, asked = answered(trials.assign(penalty=lost), tmp_path)
    assert asked == 1
    np.testing.assert_allclose(found, plain(net))
    with pytest.raises(rl.DataError, match="loss=none"):
        replay(trials.assign(loss=1 - trials["reward"]))


@pytest.mark.parametrize("blocks", [["label"], []])
def test_a_count_that_starts_again_is_asked_about(trials, tmp_path, blocks):
    table = in_thirds(trials, "label").rename(columns={"trial": "nth in block"})
    table = table[["subject", "choice", "reward", "nth in block", *blocks]]
    found, asked = answered(table, tmp_path)
    assert asked == 1
    np.testing.assert_allclose(found, plain(in_thirds(trials, "session")))
    assert_same(table, trials, reset_at="none")


def test_a_mark_on_first_trials_gives_sessions(trials):
    assert_same(trials.assign(new_sess=trials["trial"] % 20 == 1), in_thirds(trials, "session"))


@pytest.mark.parametrize(
    "labels",
    [
        ("24-03-05", "24-03-14", "24-04-02"),
        ("050324", "140324", "020424"),
        ("m_28122024", "m_02012025", "m_13012025"),
        ("05.03", "14.03", "02.04"),
        ("11:30 AM", "12:10 PM", "1:00 PM"),
        ("12/30/24", "1/2/25", "1/10/25"),
    ],
)
def test_dates_and_times_keep_their_order(trials, labels):
    assert_same(in_thirds(trials, "session", labels), trials, reset_at="none")


@pytest.mark.parametrize(
    "labels", [("drug2", "drug1", "drug3"), ("11:30", "12:10", "1:00"), ("02.04", "05.03", "14.03")]
)
def test_labels_that_may_contradict_the_rows_are_asked_about(trials, tmp_path, labels):
    table = in_thirds(trials, "session", labels)
    found, asked = answered(table, tmp_path, "--reset-at", "none")
    assert asked == 1
    np.testing.assert_allclose(found, plain(trials))
    assert_same(table.sample(frac=1, random_state=0), trials, reset_at="none", session_order=labels)
    assert_same(table, table)
    with pytest.raises(rl.DataError, match="--session-order takes"):
        replay(table, session_order="row")


def test_conditions_on_text_count_naturally_and_notice_a_slip(trials, capsys):
    table = in_thirds(trials, "session", ["day1", "day2", "day10"]).assign(name="Anna")
    assert replay(table, where="session >= 'day2'")["loglik"].count() == 160
    with pytest.raises(rl.DataError, match="spells 'Anna'"):
        replay(table, where="name != 'anna'")
    rl.latents("delta", table, fix=VALUES, where="name != 'Ann'")
    told = capsys.readouterr().err
    assert "leaves out no row" in told and "Rewards:  0, 1\n" in told


@pytest.mark.parametrize("other", [".", ""])
def test_an_action_that_looks_empty_is_asked_about(trials, tmp_path, other):
    found, asked = answered(
        trials.assign(choice=trials["choice"].map({1: "z", 2: other})), tmp_path
    )
    assert asked == 1
    np.testing.assert_allclose(found, plain(trials))


@pytest.mark.parametrize("options", [{}, {"recode": {"space": "go"}}])
def test_a_blank_is_no_go(options):
    table = rl.simulate("go_nogo", "go_nogo", subjects=1, quiet=True)
    keys = table.assign(choice=np.where(table["choice"].isin(["go", 1]), "space", None))
    found, clean = (
        rl.latents("go_nogo", x, parameters=table, quiet=True, **own)["loglik"]
        for x, own in ((keys, options), (table, {}))
    )
    np.testing.assert_allclose(found, clean)


def withheld_chance(part, values, drift):
    """Of the first action, by other means than the product's."""
    if part == "ddm":
        start = values["starting_point"]
        return (np.exp(-2 * drift * start) - np.exp(-2 * drift)) / (1 - np.exp(-2 * drift))
    bound = values["threshold"]
    speeds = values["speed"] / (1 + np.exp([drift, -drift])) + 1e-6
    first, second = (stats.invgauss(1 / (bound * x), scale=bound**2) for x in speeds)
    return integrate.quad(lambda t: first.pdf(t) * second.sf(t), 0, np.inf)[0]


@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("ddm", {"boundary": 1.5, "starting_point": 0.4}),
        ("race", {"threshold": 1.2, "speed": 3.0}),
        ("race", {"threshold": 3.5, "speed": 9.0}),
        ("race", {"threshold": 0.3, "speed": 0.5}),
    ],
)
def test_a_withheld_response_is_scored_by_its_probability(trials, part, values):
    table = trials.assign(rt=np.where(trials["choice"] == 2, 0.5 + trials.index / 500, np.nan))
    fix = VALUES | values | {"non_decision_time": 0.2}
    found = rl.latents(f"delta+{part}", table, fix=fix, deadline="none", quiet=True)
    assert found["loglik"].notna().all()
    rows = found[(found["choice"] == 1) & (found["value_1"] != found["value_2"])][::8]
    drifts = VALUES["inverse_temperature"] * (rows["value_2"] - rows["value_1"])
    expected = [0.98 * withheld_chance(part, values, drift) + 0.01 for drift in drifts]
    # The race's is a sum over a grid of times.
    np.testing.assert_allclose(
        rows["loglik"], np.log(expected), atol=1e-9 if part == "ddm" else 1e-3
    )
    for filler in (999, 1.5):
        with pytest.raises(rl.DataError, match=f"--missing rt={filler} "):
            rl.latents(f"delta+{part}", table.fillna(filler), fix=fix, quiet=True)


def test_what_only_the_prior_holds_is_flagged(trials):
    table = trials.assign(reward=trials["reward"] * (trials["subject"] > 1))
    flags = rl.fit("delta", table, method="map", quiet=True).table["flags"]
    assert flags.tolist() == [
        "learning_rate not identified; inverse_temperature not identified; no better than chance",
        *[""] * 3,
    ]


@pytest.fixture(scope="module")
def two_step():
    """A row for each trial, the true parameters, and each subject's log-likelihood."""
    steps = rl.simulate("two_step", "two_step", subjects=4, trials=100, quiet=True)
    first, second = (steps[steps["step"] == n].reset_index(drop=True) for n in (1, 2))
    table = first[["subject", "trial"]].assign(
        level1_choice=first["choice"],
        second_state=second["state"].astype(int) - 1,
        level2_choice=second["choice"],
        reward=second["reward"],
    )
    return table, steps, two_step_logliks(steps, steps)


def two_step_logliks(table, parameters, **options):
    found = rl.latents("two_step", table, parameters=parameters, quiet=True, **options)
    return found.groupby("subject")["loglik"].sum().to_numpy()


@pytest.mark.parametrize("seed", range(6))
def test_swapping_the_labels_of_actions_or_states_changes_no_likelihood(two_step, trials, seed):
    (table, parameters, expected), random = two_step, np.random.default_rng(seed)

    def swapped(rows, name):
        return rows[name].where(random.integers(2, size=5)[rows["subject"]] == 0, 3 - rows[name])

    table = table.assign(**{name: swapped(table, name) for name in table.columns[2:5]})
    if seed % 2:
        table["level2_choice"] += 2 * table.pop("second_state") - 2
    np.testing.assert_allclose(two_step_logliks(table, parameters), expected)
    assert_same(trials.assign(choice=swapped(trials, "choice")), trials)


def test_a_session_may_have_its_own_transitions(two_step):
    table, parameters, expected = two_step
    again = table.assign(session=2, level1_choice=3 - table["level1_choice"])
    both = pd.concat([table.assign(session=1), again])
    np.testing.assert_allclose(two_step_logliks(both, parameters), 2 * expected)


def test_options_reach_the_columns_of_a_models_own_layout(two_step):
    table, parameters, _ = two_step
    missed = table.index % 17 == 0
    odd = pd.DataFrame(
        {
            "subject": table["subject"],
            "choice": table["level1_choice"].map({1: "f", 2: "j"}).mask(missed, "slow"),
            "planet": table["second_state"].map({1: "red", 2: "purple"}).mask(missed),
            "key2": (table["level2_choice"] - 1).mask(missed, -1),
            "won": table["reward"].map({0: "dust", 1: "gold"}),
        }
    )
    roles = {"level1_choice": "choice", "second_state": "planet", "level2_choice": "key2"}
    options = {
        "columns": roles | {"reward": "won"},
        "missing": {"level1_choice": "slow", "key2": -1},
        "recode": {"dust": 0, "gold": 1},
    }
    np.testing.assert_allclose(
        two_step_logliks(odd, parameters, **options), two_step_logliks(table[~missed], parameters)
    )


def test_a_state_that_never_occurs_is_refused(two_step):
    with pytest.raises(rl.DataError, match=r"never occurs.*second_state=NAME"):
        two_step_logliks(two_step[0].drop(columns="second_state"), two_step[1])


EDITS = [
    '"',
    '"sleepy',
    'a "b',
    "",
    "NA",
    "#DIV/0!",
    "1",
    "0",
    "-999",
    "'=1",
    "é",
    "\t",
    "a;b",
    "#",
]


@pytest.mark.parametrize("seed", range(4))
def test_no_edit_to_a_cell_of_an_unused_column_changes_a_fit_or_loses_a_row(trials, tmp_path, seed):
    """Typed into the text, an edit may also break its line, which the error must then name."""
    random, path, expected = np.random.default_rng(seed), tmp_path / "t.csv", plain(trials)
    table = trials.assign(note="ok", row=range(240), rt=0.5).astype(str)
    table = table.drop(columns=["trial"] * (seed % 2))
    for edit in EDITS:
        edited = table[random.permutation(table.columns)].copy()
        row, delimiter = random.integers(240), random.choice([",", "\t", ";"])
        edited.loc[row, random.choice(["note", "row", "rt"])] = edit
        edited.to_csv(path, index=False, sep=delimiter)
        np.testing.assert_allclose(replay(path)["loglik"], expected)
        path.write_text(
            "\n".join(map(delimiter.join, [edited.columns, *edited.to_numpy()])), "utf-8"
        )
        try:
            np.testing.assert_allclose(replay(path)["loglik"], expected)
        except rl.DataError as error:
            assert f"line {row + 2}:" in str(error) and (edit[0] == '"' or delimiter in edit)
