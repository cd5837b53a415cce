"""Regressors, single-trial regressions and pattern similarity."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import FirstLevelModel
from scipy import linalg, stats
from sklearn.covariance import ledoit_wolf

import rlmaps as rl
from benchmarks.similarity import null_rejections, simulated_trials
from rlmaps.neural.patterns import whitened
from rlmaps.neural.permutations import shuffled_means, shuffles
from rlmaps.papers.ballard import regions
from tests.inference.test_published_fits import BALLARD

VALUES = {"learning_rate": 0.3, "inverse_temperature": 4.0}


@pytest.fixture
def timed(trials):
    onsets = np.random.default_rng(0).uniform(4, 8, len(trials))
    trials = trials.assign(
        run=(trials["trial"] - 1) // 30 + 1,
        choice=trials["choice"].mask(trials["trial"] == 7),
        trial=(trials["trial"] - 1) % 30 + 1,
    )
    return trials.assign(
        onset=pd.Series(onsets).groupby([trials["subject"], trials["run"]]).cumsum()
    )


@pytest.fixture(scope="module")
def planted():
    trials = simulated_trials(16)
    return trials, *regions.simulate(trials, 0)


def test_the_real_files_prediction_errors_are_matched(real_data):
    data = rl.read(real_data / "ballard2019", **BALLARD)
    signed = data.frame.assign(rew=2 * pd.to_numeric(data.frame["rew"]) - 1)
    options = {key: x for key, x in BALLARD.items() if key != "task"}
    table = rl.regressors(
        ["feature", "conjunctive"], signed, fix={"learning_rate": 0.56}, quiet=True, **options
    ).table
    files = signed.query("condition != 'feedback'").astype(
        {"onset": float, "PE": float, "PE_mb": float}
    )
    files = files.sort_values(["subject", "run", "onset"])
    np.testing.assert_allclose(table.iloc[:, -2:], files[["PE", "PE_mb"]], atol=1e-6, rtol=0)


def test_values_stay_with_their_onsets_past_a_missed_trial(timed, command, tmp_path):
    timed.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    words = "--latent", "prediction_error,value_1", "--fix", "learning_rate=0.3", "--out", "out"
    assert command("regressors", "delta", "t.csv", *words)[0] == 0
    rows, values, errors = timed.query("subject == 2 and run == 1"), {1: 0, 2: 0}, {}
    for onset, choice, reward in rows.dropna()[["onset", "choice", "reward"]].to_numpy():
        errors[onset] = reward - values[choice]
        values[choice] += 0.3 * errors[onset]
    fsl = np.loadtxt("out/fsl/sub-2_task-learning_run-1_prediction_error.txt")
    np.testing.assert_allclose(
        fsl[:, [0, 2]].T,
        [list(errors), list(errors.values()) - np.mean(list(errors.values()))],
        atol=1e-12,
    )
    events = pd.read_csv("out/bids/sub-2/func/sub-2_task-learning_run-1_events.tsv", sep="\t")
    assert events["trial_type"].value_counts().to_dict() == {
        "trial": 30,
        "value_1": 30,
        "prediction_error": 29,
        "missed": 1,
    }
    assert events.query("trial_type == 'missed'")["onset"].item() == pytest.approx(
        rows["onset"].iloc[6]
    )
    quality, r = pd.read_csv("out/quality.csv"), pd.read_csv("out/correlations.csv").iloc[0, 2]
    assert quality["variance_inflation"].tolist() == pytest.approx([1 / (1 - r**2)] * 2)
    assert (quality["lowest_plausible_r"] < quality["median_plausible_r"]).all()


def test_group_parameters_are_the_median_of_the_fits(timed):
    rate = rl.fit("delta", timed, method="em", quiet=True).table["learning_rate"].median()
    at_group, stated = (
        rl.regressors("delta", timed, quiet=True, **x).table
        for x in ({"at": "group"}, {"fix": {"learning_rate": rate}})
    )
    pd.testing.assert_frame_equal(at_group, stated)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_exported_events_give_back_a_planted_effect_through_nilearn(timed, tmp_path):
    result = rl.regressors("delta", timed, fix=VALUES, duration=1, tr=2, scans=110, quiet=True)
    result.save(tmp_path)
    rows, seconds = result.table.query("subject == 1 and run == 1").dropna(), np.arange(110) * 2.0
    lag = seconds[:, None] - rows["onset"].to_numpy() - 0.5
    bold = (
        (stats.gamma.pdf(lag, 6) - stats.gamma.pdf(lag, 16) / 6)
        * 1.2
        @ rows["prediction_error"].to_numpy()
    )
    volumes = np.random.default_rng(0).normal(100, 0.02, (3, 3, 3, 110))
    volumes[1, 1, 1] += 2 * bold
    mask = nibabel.Nifti1Image(np.ones((3, 3, 3), np.uint8), np.eye(4))
    events = tmp_path / "bids/sub-1/func/sub-1_task-learning_run-1_events.tsv"
    model = FirstLevelModel(t_r=2, hrf_model="spm", mask_img=mask, signal_scaling=False).fit(
        nibabel.Nifti1Image(volumes, np.eye(4)), events
    )
    effect = model.compute_contrast("prediction_error", output_type="effect_size").get_fdata()
    assert effect[1, 1, 1] == pytest.approx(2, rel=0.1) and np.abs(effect[0]).max() < 0.15
    design = pd.read_csv(tmp_path / "design/sub-1_task-learning_run-1_design.tsv", sep="\t")
    assert np.corrcoef(design["prediction_error"], bold)[0, 1] > 0.9


def test_a_single_trial_regression_finds_its_weight_and_its_time(planted):
    trials, random = planted[0], np.random.default_rng(0)
    offsets = random.normal(0, 3, 16)[pd.factorize(trials["subject"])[0]]
    course = offsets[:, None] + random.normal(size=(len(trials), 30))
    course[:, 10:15] += 0.5 * trials[["prediction_error"]].to_numpy()
    row = rl.regress(course[:, 12], trials, ["prediction_error", "reward"]).table.iloc[1]
    assert abs(row["weight"] - 0.5) < 3 * row["se"] and row["p"] < 0.01
    result = rl.regress(
        course, trials, "prediction_error", times=np.arange(30) / 10, permutations=2000
    )
    ((start, end),) = result.tables["clusters"].query("p < 0.05")[["start", "end"]].to_numpy()
    # A neighbouring time joins the cluster by chance once in twenty.
    assert start in (0.9, 1.0) and end in (1.4, 1.5)
    slopes = [
        stats.linregress(x["prediction_error"], course[x.index, 3]).slope
        for _, x in trials.groupby("subject")
    ]
    plain = rl.regress(course, trials, "prediction_error", drift=False, permutations=1)
    assert plain.table["t"][3] == pytest.approx(stats.ttest_1samp(slopes, 0).statistic)
    assert result.figures["time_course"].axes


def test_clusters_in_smooth_noise_are_found_in_5_percent():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"subject": np.repeat(range(12), 10), "x": random.normal(size=120)})
    found = [
        (
            rl.regress(
                random.normal(size=(120, 20)).cumsum(axis=1), table, "x", permutations=199, seed=i
            ).tables["clusters"]["p"]
            <= 0.05
        ).any()
        for i in range(300)
    ]
    assert stats.binomtest(int(np.sum(found)), 300, 0.05).pvalue > 0.01


def test_each_planted_code_is_found_in_its_region(planted):
    trials, patterns, templates = planted
    result = rl.similarity(trials, patterns, mixed=True, quiet=True)
    weight, found = (
        result.table.pivot(index="region", columns="regressor", values=x)
        for x in ("weight", "p_fdr")
    )
    found = found < 0.05
    assert found.loc["feature", ["within_stimulus", "overlap"]].all()
    assert found["within_stimulus"]["conjunctive"] and not found["overlap"]["conjunctive"]
    assert weight["updated_value"].idxmax() == "value" and not found.loc["noise"].any()
    contrast = (
        result.tables["contrasts"]
        .set_index(["region", "minus", "regressor"])
        .loc["feature", "conjunctive", "overlap"]
    )
    mixed = (
        result.tables["mixed"]
        .set_index(["regressor", "term"])
        .loc["overlap", "conjunctive - feature"]
    )
    assert contrast["p_fdr"] < 0.01 and mixed["weight"] == pytest.approx(-contrast["weight"])
    content = rl.pattern_content(trials, patterns, templates, "BC").table.pivot(
        index="region", columns="regressor", values="weight"
    )
    assert (
        content["compound"]["feature"] > 0.1
        and abs(content["compound"]["conjunctive"]) < 0.03 < content["single"]["conjunctive"]
    )


def test_weights_match_a_plain_regression_over_pairs(planted):
    trials, patterns, _ = planted
    own = trials[trials["subject"] == trials["subject"][0]]
    z, rows = np.arctanh(np.corrcoef(patterns["feature"][own.index]) * (1 - np.eye(120))), []
    for a in own.itertuples():
        for b in own.iloc[a.Index + 1 :].query("run == @a.run").itertuples():
            same, gap = a.stimulus == b.stimulus, b.onset - a.onset
            overlap = (
                0 if same else 1 if set(a.stimulus.split("+")) & set(b.stimulus.split("+")) else -1
            )
            rows.append(
                [z[a.Index, b.Index], same, overlap, gap, gap**2, gap * same, *np.eye(3)[a.run - 1]]
            )
    y, x = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    x[:, 4] -= x[:, 2].mean() * x[:, 0]
    expected = (np.linalg.lstsq(x, y)[0] * x.std(axis=0))[:2]
    found = rl.similarity(
        trials,
        patterns,
        signals=[],
        columns={"reward": None},
        scheme="entries",
        permutations=10,
        quiet=True,
    )
    np.testing.assert_allclose(found.tables["subjects"].iloc[0, 2:].astype(float), expected)


def test_batched_shuffles_match_a_loop():
    random = np.random.default_rng(0)
    solvers, similarities = (
        list(random.normal(size=(3, 2, 45))),
        list(random.normal(size=(3, 45, 4))),
    )
    shared, own = shuffles(45, 3, 7, 0)
    expected = [
        np.mean(
            [
                w[:, a] @ (z - z.mean(axis=0))[b][order]
                for w, z, (a, b) in zip(solvers, similarities, own, strict=True)
            ],
            axis=0,
        ).T
        for order in shared
    ]
    np.testing.assert_allclose(shuffled_means(solvers, similarities, 7, 0), expected, atol=1e-4)


def test_autocorrelated_null_patterns_are_rejected_in_5_percent(planted):
    for regressor, count in null_rejections(planted[0], 300, "signs").items():
        assert stats.binomtest(count, 300, 0.05).pvalue > 0.002, regressor


@pytest.mark.parametrize("scans", [15, 200])
def test_prewhitening_matches_scikit_learn(scans):
    random = np.random.default_rng(0)
    residuals, pattern = (
        random.normal(size=(scans, 25)) @ random.normal(size=(25, 25)),
        random.normal(size=(6, 25)),
    )
    np.testing.assert_allclose(
        whitened(pattern, residuals),
        pattern @ np.linalg.inv(linalg.sqrtm(ledoit_wolf(residuals)[0])),
        atol=1e-9,
    )


def test_images_give_what_arrays_give_and_never_shift(planted, command):
    trials, patterns, _ = planted
    trials = trials.head(360)
    for subject, rows in trials.groupby("subject").indices.items():
        volumes = np.pad(
            patterns["feature"][rows].T.reshape(3, 4, 5, -1), ((0, 1), (0, 0), (0, 0), (0, 0))
        )
        nibabel.save(nibabel.Nifti1Image(volumes, np.eye(4)), f"{subject}.nii")
    for name, affine in (("mask.nii", np.eye(4)), ("other.nii", np.diag([2, 2, 2, 1]))):
        nibabel.save(nibabel.Nifti1Image(np.ones((4, 4, 5), np.uint8), affine), name)
    trials.to_csv("t.csv", index=False)
    np.savez("arrays.npz", roi=patterns["feature"][:360])
    status, _, message = command(
        "similarity", "t.csv", "{subject}.nii", "--mask", "roi=mask.nii", "--out", "images"
    )
    assert status == 0 and "60 voxels that are empty or constant" in message
    assert command("similarity", "t.csv", "arrays.npz", "--out", "arrays")[0] == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("images/subjects.csv"), pd.read_csv("arrays/subjects.csv"), atol=1e-6
    )
    assert (
        "another grid"
        in command("similarity", "t.csv", "{subject}.nii", "--mask", "roi=other.nii")[2]
    )
    trials.iloc[1:].to_csv("t.csv", index=False)
    assert (
        "their 119 trials"
        in command("similarity", "t.csv", "{subject}.nii", "--mask", "roi=mask.nii")[2]
    )
    assert "359 rows" in command("similarity", "t.csv", "arrays.npz")[2]


def test_exports_have_valid_names_and_every_file_and_nothing_else_is_printed(trials, command):
    table = trials[trials["subject"] < 3].assign(onset=trials["trial"] * 2.0)
    table = table.assign(
        subject=table["subject"].map({1: "1.0", 2: "10"}),
        run=np.where(table["trial"] > 30, "after", "early"),
        choice=table["choice"].mask(table.index == 4),
    )
    table.to_csv("task-bandit.csv", index=False)
    words = "regressors", "delta", "task-bandit.csv", "--tr", 2, "--scans", 70, "--reset-at", "run"
    assert command(*words)[1].startswith("subject,run,onset")
    assert command(*words, "--out", "out")[:2] == (0, "")
    runs = pd.read_csv("out/runs.csv", dtype=str)
    assert runs["name"].tolist() == [
        f"sub-{s}_task-bandit_run-{r}" for s in (1, 10) for r in (1, 2)
    ]
    assert runs["run"].tolist() == ["early", "after"] * 2
    missed = [np.loadtxt(f"out/fsl/{name}_missed.txt").tolist() for name in runs["name"]]
    assert missed == [[10, 0, 1], *[[0, 0, 0]] * 3]
