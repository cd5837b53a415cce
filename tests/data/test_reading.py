"""Tables as people save them: the right likelihood, or an error with the place and the remedy."""

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from tests import oracles

VALUES = {"learning_rate": 0.3, "inverse_temperature": 2.0}


def replay(data, **options):
    return rl.latents("delta", data, fix=VALUES, quiet=True, **options)


def plain(trials):
    parts = [
        oracles.choice_logliks(rows, [1, 2], **VALUES)
        for _, rows in trials.groupby("subject", sort=False)
    ]
    return np.concatenate(parts)


def assert_same(data, clean, **options):
    np.testing.assert_allclose(
        replay(data, **options).sort_index()["loglik"], plain(clean), atol=1e-12
    )


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trials.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAVED_AS = {
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "spaces": lambda t: t.to_csv(index=False, sep=" "),
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda t: t.to_csv(index=False, decimal=","),
    "windows": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "old mac": lambda t: t.to_csv(index=False, lineterminator="\r"),
    "title": lambda t: "Mice, cohort 2\n\n" + t.to_csv(index=False),
    "padded title": lambda t: "Cohort,2,,\n,,,\n" + t.to_csv(index=False),
    "empty rows": lambda t: t.to_csv(index=False).replace("\n2,1,", "\n\n,,,\n  \n2,1,") + "\n\n",
    "spaces after commas": lambda t: t.to_csv(index=False).replace(",", ", "),
    "empty columns": lambda t: t.to_csv(index=False).replace("\n", ",,\n"),
    "an index": lambda t: t.to_csv(),
    "other headers": lambda t: t.to_csv(
        index=False, header=["subjID", "Trial Number", " Action", "OUTCOME"]
    ),
    "R's row names": lambda t: t.to_csv(index_label=False, sep=" ", quoting=2),
    "aligned": lambda t: t.to_string(index=False),
    "aligned to the left": lambda t: "".join(
        "".join(f"{x:<10}" for x in row) + "\n" for row in (t.columns, *t.itertuples(index=False))
    ),
    "a comma after each row": lambda t: (
        t.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "an end mark": lambda t: t.to_csv(index=False) + "END OF FILE\n",
    "utf-16": lambda t: t.to_csv(index=False, sep="\t").encode("utf-16"),
    "a note over two lines, first": lambda t: t.set_axis(["a\nb"] * len(t)).to_csv(),
    "a note over two lines": lambda t: t.assign(note='a, "b"\nc').to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_everyday_files_give_the_clean_result(trials, saved, form):
    trials["reward"] *= 1.25
    assert_same(saved(SAVED_AS[form](trials)), trials)


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 1), (1.0, 2.0), (False, True), ("right", "left"), ("<", ">")]
)
def test_choices_may_have_any_labels(trials, saved, labels):
    relabelled = trials.assign(choice=[labels[choice - 1] for choice in trials["choice"]])
    assert_same(relabelled, trials)
    assert_same(saved(relabelled.to_csv(index=False)), trials)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-32"])
def test_accents_survive_in_the_usual_encodings(trials, saved, encoding):
    names = ["Zoë", "Muñoz", "Søren", "João"]
    path = saved(trials.assign(subject=np.repeat(names, 60)).to_csv(index=False).encode(encoding))
    assert rl.prepared("delta", path)["subject"].unique().tolist() == names


def test_lines_that_are_no_rows_are_accounted_for(trials, saved, capsys):
    rl.fit("delta", saved("Cohort 2\n\n" + trials.to_csv(index=False) + "END OF FILE"))
    assert "line 3, below 'Cohort 2'; the last line marks the end" in capsys.readouterr().err


def test_subject_labels_come_back_as_written(trials, saved):
    labels = ["007", "1e3", "NA", "Zoë, O'Neil"]
    path = saved(trials.assign(subject=np.repeat(labels, 60)).to_csv(index=False))
    fit = rl.fit("delta", path, quiet=True)
    assert fit.table["subject"].tolist() == labels
    fit.save(path.with_name("fits.csv"))
    found = rl.latents("delta", path, parameters=path.with_name("fits.csv"), quiet=True)
    np.testing.assert_allclose(
        found.groupby("subject", sort=False)["loglik"].sum(), fit.table["loglik"]
    )


def test_latents_keep_the_inputs_rows_index_and_columns(trials):
    trials.loc[5, "choice"] = np.nan
    shuffled = (
        trials.assign(loglik="mine")
        .sample(frac=1, random_state=0)
        .set_index(np.arange(240) // 2 * 10)
    )
    found = replay(shuffled, where="subject != 4")
    pd.testing.assert_frame_equal(found[shuffled.columns], shuffled)
    found = found.sort_values(["subject", "trial"])
    np.testing.assert_allclose(
        found["model_loglik"], np.where(trials["subject"] == 4, np.nan, plain(trials))
    )
    assert found.iloc[5][["chosen_value", "prediction_error"]].isna().all()
    assert found.iloc[5][["value_1", "probability_1"]].notna().all()


@pytest.mark.parametrize(
    ("code", "options"), [("", {}), ("NA", {}), ("-1", {"missing": {"choice": -1}})]
)
def test_a_missed_choice_teaches_nothing_even_with_a_reward(trials, saved, code, options):
    missed = trials[::7].assign(trial=trials["trial"] + 0.5, choice=code, reward=500)
    found = replay(saved(pd.concat([trials, missed]).to_csv(index=False)), **options)["loglik"]
    np.testing.assert_allclose(found[:240], plain(trials))
    assert found[240:].isna().all()


def test_unscored_trials_still_teach(trials):
    found = replay(trials, unscored="trial <= 10")["loglik"]
    np.testing.assert_allclose(found, np.where(trials["trial"] <= 10, np.nan, plain(trials)))


def in_thirds(trials, column, labels=(1, 2, 3), restart=True):
    third, within = np.divmod(trials["trial"] - 1, 20)
    return trials.assign(
        **{column: np.array(labels)[third]}, trial=within if restart else trials["trial"]
    )


@pytest.mark.parametrize(
    ("column", "restart", "options", "resets"),
    [
        ("session", True, {}, True),
        ("run", True, {}, True),
        ("run", False, {"reset_at": "run"}, True),
        ("session", True, {"reset_at": "none"}, False),
        ("session", False, {"columns": {"session": None}}, False),
        ("block", False, {}, False),
        ("block", False, {"reset_at": "block"}, True),
        ("block", True, {"reset_at": "block"}, True),
        ("block", True, {"reset_at": "none"}, False),
        ("day", True, {"by": "day"}, True),
    ],
)
def test_learning_resets_where_it_should(trials, column, restart, options, resets):
    data = in_thirds(trials, column, restart=restart).sample(frac=1, random_state=0)
    assert_same(data, in_thirds(trials, "session") if resets else trials, **options)


@pytest.mark.parametrize(
    "labels",
    [
        (9, 10, 11),
        ("s9", "s10", "s11"),
        ("2024-12-30", "2025-01-02", "2025-02-01"),
        ("30/12/2024", "02/01/2025", "01/02/2025"),
    ],
)
def test_sessions_sort_in_time(trials, labels):
    assert_same(
        in_thirds(trials, "session", labels).sample(frac=1, random_state=0), trials, reset_at="none"
    )


def test_sessions_named_by_words_follow_each_subjects_rows(trials):
    data = pd.concat(
        [
            in_thirds(trials[:120], "session", ["pre", "drug", "post"]),
            in_thirds(trials[120:], "session", ["drug", "pre", "post"]),
        ]
    )
    assert_same(data, trials, reset_at="none")


def test_a_bids_folder_is_ordered_by_session_run_and_onset(trials, saved):
    runs = in_thirds(trials, "session", (9, 10, 11))
    for (subject, run), rows in runs.groupby(["subject", "session"]):
        events = rows.assign(onset=rows["trial"] * 2.5)[["onset", "choice", "reward"]][::-1]
        for task in ("learn", "rest"):
            name = (
                f"sub-0{subject}/ses-a/func/sub-0{subject}_ses-a_task-{task}_run-{run}_events.tsv"
            )
            folder = saved(events.to_csv(index=False, sep="\t"), name).parents[3]
    for options, clean in (({}, runs), ({"reset_at": "none"}, trials)):
        table = rl.fit("delta", folder, task="learn", fix=VALUES, quiet=True, **options).table
        assert table["subject"].tolist() == ["sub-01", "sub-02", "sub-03", "sub-04"]
        np.testing.assert_allclose(table["loglik"], plain(clean).reshape(4, -1).sum(axis=1))
    with pytest.raises(rl.DataError, match=r"--task learn .*It has: learn, rest"):
        rl.read(folder)


def test_an_exact_name_wins_and_an_unused_column_removes_nothing(trials):
    assert_same(trials.assign(action="x", outcome=7, onset=0, rt=np.nan), trials)


def test_recoding_merges_labels(trials):
    words = np.where(trials["choice"] == 1, np.where(trials["trial"] % 2, "L", "left"), "right")
    assert_same(trials.assign(choice=words), trials, recode={"L": "left"})


def test_the_summary_says_what_was_understood(trials, capsys):
    data = in_thirds(trials, "run").rename(columns={"subject": "mouse"})
    data.loc[:2, "choice"] = np.nan
    rl.fit("delta", data)
    told = capsys.readouterr()
    assert told.out == ""
    for line in (
        "subject = mouse",
        "Subjects: 4",
        "240 (60 each), 3 without a response",
        "resets at each run",
    ):
        assert line in told.err


def changed(trials, column, value):
    trials = trials.astype({column: object})
    trials.loc[10, column] = value
    return trials


REFUSED = {
    "no reward column": (lambda t: t.drop(columns="reward"), "--column reward=NAME"),
    "no subject column": (lambda t: t.drop(columns="subject"), "--column subject=none"),
    "two candidates": (
        lambda t: t.rename(columns={"subject": "rat"}).assign(animal=1),
        "rat, animal could each",
    ),
    "two of one name": (lambda t: pd.concat([t, t["reward"]], axis=1), "two columns named"),
    "duplicate": (lambda t: changed(t, "trial", 10), "line 12.*listed twice.*line 11.*Remove"),
    "restarts": (lambda t: in_thirds(t, "day"), "--reset-at day"),
    "onsets restart": (
        lambda t: in_thirds(t, "block").eval("trial = trial + block / 10"),
        "--reset-at block",
    ),
    "blocks, no trials": (
        lambda t: in_thirds(t, "block").drop(columns="trial"),
        "--reset-at block",
    ),
    "stretches": (lambda t: pd.concat([t, t]).drop(columns="trial"), "line 242.*--reset-at"),
    "filler": (lambda t: changed(t, "choice", -999), "line 12.*--missing choice=-999"),
    "minus one": (lambda t: changed(t, "choice", -1), "line 12.*--missing choice=-1"),
    "a word": (lambda t: changed(t, "choice", "slow"), "line 12.*--missing choice=slow"),
    "a stray full stop": (
        lambda t: changed(
            t.assign(choice=t["choice"].map({1: "left", 2: "right"})), "choice", "left."
        ),
        "--recode left.=left",
    ),
    "two spellings": (
        lambda t: changed(t.replace({"choice": {1: "l", 2: "r"}}), "choice", "R"),
        "--recode",
    ),
    "reward filler": (lambda t: changed(t, "reward", -999), "line 12.*--missing reward=-999"),
    "no reward": (lambda t: changed(t, "reward", None), "line 12.*--no-feedback"),
    "text reward": (lambda t: changed(t, "reward", "big"), "line 12.*'big'.*number"),
    "infinite reward": (lambda t: changed(t, "reward", np.inf), "line 12.*infinite"),
    "thousands": (lambda t: changed(t, "reward", "1,000"), "line 12.*decimals or thousands"),
    "no subject": (lambda t: changed(t, "subject", None), "line 12.*--where"),
    "no trial": (lambda t: changed(t, "trial", None), "line 12.*--where"),
    "not on offer": (lambda t: t.assign(available=1), "not among those"),
    "continuous choice": (
        lambda t: t.assign(choice=np.arange(240) / 7),
        "240 different.*--column choice",
    ),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_faults_are_refused_with_place_and_remedy(trials, saved, fault):
    spoil, message = REFUSED[fault]
    with pytest.raises(rl.DataError, match=message):
        replay(saved(spoil(trials).to_csv(index=False)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        ("subject,choice,reward", "no rows"),
        ("subject,choice,reward\n1,1,1\n\n1,2\n1,1,0\n", "line 4: there are 2 fields"),
        ("subject,choice,reward\n1,1,1\n1,2,0,0\n1,1,0\n", "line 3: there are 4 fields"),
        ('subject,choice,reward,note\n1,1,1,"a\nb"\n1,2,x,\n', "line 4"),
        ('subject,choice,reward,note\n1,1,1,\n1,2,0,"\n1,2,1,"\n', "line 3: a quotation"),
        ("subject,choice,reward\n1,1,1\n1,#REF!,0\n", "line 3: 'choice' is #REF!"),
        ("title\n\nsubject,choice,reward\n \n\n1,1,1\n1,2,x\n", "line 7"),
        (b"subject,choice,reward\nZo\x81\x8d,1,1\n\xd8\xd8\xd8", "UTF-8"),
    ],
)
def test_broken_files_are_refused(saved, content, message):
    with pytest.raises(rl.DataError, match=message):
        replay(saved(content))


def test_dates_that_could_sort_either_way_are_refused_only_when_it_matters(trials):
    data = in_thirds(trials, "session", ["01/02/2025", "02/01/2025", "03/03/2025"])
    assert_same(data, data)
    with pytest.raises(rl.DataError, match="year-month-day"):
        replay(data, reset_at="none")


def test_parameters_must_belong_to_the_model_and_the_subjects(trials):
    fits = rl.fit(
        "delta", in_thirds(trials, "day"), by="day", fix={"initial_value": 0.5}, quiet=True
    ).table
    found = rl.latents(
        "delta", in_thirds(trials, "day"), by="day", parameters=fits[::-1], quiet=True
    )
    np.testing.assert_allclose(found.groupby(["subject", "day"])["loglik"].sum(), fits["loglik"])
    for table, message in (
        (fits, "--by day"),
        (fits[:1], "no row for 2, 3, 4"),
        (fits.assign(lapse=0.1, lapse_se=0.1), "Use the model that was fitted"),
    ):
        with pytest.raises(rl.DataError, match=message):
            rl.latents("delta", trials, parameters=table, quiet=True)


def test_an_accent_saved_in_two_ways_is_one_label():
    table = rl.simulate("delta", "bandit", subjects=1, trials=40, quiet=True)
    clean = table.assign(subject="Zo\u00e9", choice=table["choice"].map({1: "caf\u00e9", 2: "tea"}))
    mixed = clean.copy()
    for name in ("subject", "choice"):
        mixed.loc[20:, name] = mixed[name].str.normalize("NFD")
    pd.testing.assert_frame_equal(rl.prepared("delta", mixed), rl.prepared("delta", clean))


@pytest.mark.parametrize("kind", [int, "str"])
def test_the_shortcuts_for_long_tables_keep_every_label(trials, kind):
    table = pd.concat([trials.assign(subject=trials["subject"] + 4 * i) for i in range(50)])
    table = table.astype({"subject": kind, "choice": kind}).reset_index(drop=True)
    if kind == "str":
        table.loc[11_000, "choice"] = None
    found = rl.prepared("delta", table)
    for name in ("subject", "choice"):
        np.testing.assert_array_equal(found[name].astype(float), table[name].astype(float))
