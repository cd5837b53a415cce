"""Posteriors, against quadrature, their priors, ArviZ and a published Stan fit."""

import runpy
import sys

import arviz as az
import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from scipy import special, stats

import rlmaps as rl
from benchmarks.calibration import ranks
from rlmaps.builtin.models.values import SingleRate, ValueLearner
from rlmaps.inference.nuts.diagnostics import leave_one_out
from tests.oracles import delta_logliks
from tests.paths import EXAMPLES

STEEP = {"inverse_temperature": 4.0}


def flat(posterior, name):
    values = posterior.posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def with_rates(rates, trials=100, seed=0):
    parameters = pd.DataFrame({"learning_rate": rates, **STEEP})
    return rl.simulate(
        "delta", "reversal", parameters=parameters, trials=trials, seed=seed, quiet=True
    )


@pytest.fixture(scope="module")
def people():
    trials = with_rates(special.expit(np.random.default_rng(0).normal(-0.5, 0.8, 8)))
    return trials.assign(subject="s" + trials["subject"].astype(str)).filter(regex="^(?!true_)")


@pytest.fixture(scope="module")
def posterior(people):
    return rl.sample(
        "delta", people, fix=STEEP, keep=["loglik", "predictions", "latents"], quiet=True
    )


def test_the_hierarchy_matches_quadrature(people, posterior):
    logit, mean, sd = (
        np.linspace(-9, 9, 1801),
        np.linspace(-3, 2, 101),
        np.linspace(0.01, 3.51, 141),
    )
    curves = np.array(
        [delta_logliks(rows, special.expit(logit), 4.0) for _, rows in people.groupby("subject")]
    )
    curves = np.exp(curves - curves.max(axis=1, keepdims=True))
    kernel = stats.norm.pdf(logit, mean[:, None, None], sd[:, None])
    marginals = kernel @ curves.T
    weights = (
        marginals.prod(axis=2)
        * stats.norm.pdf(mean, 0, 1.5)[:, None]
        * stats.halfnorm.pdf(sd, 0, 1.05)
    )
    weights /= weights.sum()
    expected = {
        "learning_rate_group": weights.sum(axis=1) @ special.expit(mean),
        "learning_rate_sd": weights.sum(axis=0) @ sd,
        "learning_rate[s1]": (
            weights * (kernel @ (curves[0] * special.expit(logit))) / marginals[..., 0]
        ).sum(),
    }
    summary = rl.summarise(posterior).set_index("quantity")
    for name, value in expected.items():
        row = summary.loc[name]
        assert abs(row["mean"] - value) < 4 * row["sd"] / np.sqrt(row["ess_bulk"])


class FastRate(SingleRate):
    learning_rate: rl.Scalar = rl.parameter(0, 1, prior="Beta(8, 2)")


@pytest.mark.parametrize(
    ("pooling", "model", "priors"),
    [
        ("none", "delta", {"learning_rate": "Beta(8, 2)"}),
        ("complete", "delta", {"learning_rate": "Beta(8, 2)"}),
        ("none", ValueLearner(FastRate()), None),
    ],
)
def test_a_stated_or_declared_prior_is_on_the_parameters_own_scale(people, pooling, model, priors):
    found = rl.sample(model, people, fix=STEEP, pooling=pooling, priors=priors, quiet=True)
    rate = np.linspace(0.001, 0.999, 999)
    logs = np.array([delta_logliks(rows, rate, 4.0) for _, rows in people.groupby("subject")])
    weights = special.softmax(
        (logs if pooling == "none" else logs.sum(axis=0)) + stats.beta(8, 2).logpdf(rate), axis=-1
    )
    np.testing.assert_allclose(flat(found, "learning_rate").mean(axis=0), weights @ rate, atol=0.01)


def test_prior_draws_follow_the_priors_and_the_scale_of_rewards(people):
    points = people.assign(reward=100 * people["reward"])
    priors = {"learning_rate_sd": "LogNormal(-1, 0.3)"}
    prior = rl.sample(
        "delta", points, prior_only=True, correlations=True, priors=priors, quiet=True
    )
    expected = {
        "learning_rate_group": lambda x: stats.norm(0, 1.5).cdf(special.logit(x)),
        "learning_rate_sd": stats.lognorm(0.3, scale=np.exp(-1)).cdf,
        "inverse_temperature_group": stats.gamma(1.5, scale=1 / 15).cdf,
        "inverse_temperature_sd": stats.halfnorm(0, 1.05).cdf,
        "correlation": stats.beta(2, 2, -1, 2).cdf,
    }
    for name, cdf in expected.items():
        assert stats.kstest(flat(prior, name).ravel()[::8], cdf).pvalue > 0.001


# Whether some response has a high Pareto k depends on the draws; ours must agree either way.
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_takes_the_result_and_agrees_on_diagnostics(posterior):
    ours = (
        rl.summarise(posterior)
        .set_index("quantity")
        .loc[[f"learning_rate[s{i}]" for i in range(1, 9)]]
    )
    assert "learning_rate[s3]" in az.summary(posterior).index
    np.testing.assert_allclose(ours["r_hat"], az.rhat(posterior)["learning_rate"], atol=1e-9)
    np.testing.assert_allclose(ours["ess_bulk"], az.ess(posterior)["learning_rate"], rtol=1e-6)
    loo = az.loo(posterior, pointwise=True, reff=1.0)
    elpd, k = leave_one_out(
        posterior.log_likelihood["choice"].stack(x=["chain", "draw"]).to_numpy()
    )
    assert elpd.sum() == pytest.approx(
        loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd, abs=0.01
    )
    assert np.nanmedian(np.abs(k - loo.pareto_k.to_numpy())) < 0.01


def test_values_for_each_trial_belong_to_their_draws(people, posterior):
    loglik, first = posterior.log_likelihood["choice"], people[people["subject"] == "s1"]
    rates = posterior.posterior["learning_rate"].sel(subject="s1").to_numpy()
    np.testing.assert_allclose(
        loglik[..., :100].sum("row"), delta_logliks(first, rates, 4.0), atol=1e-3
    )
    matches = posterior.posterior_predictive["choice"].to_numpy() == people["choice"].to_numpy() - 1
    assert matches.mean() == pytest.approx(float(np.exp(loglik).mean()), abs=0.003)
    latents = rl.latents("delta", people, parameters=posterior, quiet=True)
    np.testing.assert_allclose(latents["value_1"], posterior.latents["value_1"])
    few = loglik[:, :: loglik[..., 0].size // 200]
    np.testing.assert_allclose(latents["loglik"], few.mean(["chain", "draw"]), atol=1e-3)
    with pytest.raises(rl.DataError, match="other trials"):
        rl.latents("delta", people.iloc[1:], parameters=posterior, quiet=True)


def test_too_many_values_for_each_trial_thin_the_posterior_with_them(people, monkeypatch):
    monkeypatch.setattr(sys.modules[rl.sample.__module__], "MOST_KEPT", 1500 * len(people))
    tree = rl.sample("delta", people, fix=STEEP, keep="loglik", retries=0, as_tree=True, quiet=True)
    rates = tree.posterior["learning_rate"].sel(subject="s1").to_numpy()
    assert rates.shape == tree.sample_stats["lp"].shape == (4, 334)
    assert tree.posterior["draw"].equals(tree.log_likelihood["draw"])
    np.testing.assert_allclose(
        tree.log_likelihood["choice"][..., :100].sum("row"),
        delta_logliks(people[people["subject"] == "s1"], rates, 4.0),
        atol=1e-3,
    )


@pytest.mark.slow
def test_ranks_of_true_values_are_uniform():
    found = ranks(40, subjects=6, trials=40)
    for name in found.filter(regex="rate|temperature"):
        assert stats.kstest(found[name], "uniform").pvalue > 0.002, name


@pytest.mark.slow
def test_effects_of_groups_conditions_and_trials_come_back():
    random = np.random.default_rng(1)
    grid = pd.MultiIndex.from_product(
        [range(16), range(2), range(150)], names=["subject", "session", "trial"]
    ).to_frame(index=False)
    grid = grid.assign(
        group=np.where(grid["subject"] % 2, "patient", "<control>"),
        arousal=random.normal(50, 10, len(grid)),
    )
    grid["drug"] = np.where(grid["session"] == grid["subject"] // 8, "on", "off")
    rate = special.expit(
        -1 + 1.2 * (grid["group"] == "patient") + random.normal(0, 0.3, 16)[grid["subject"]]
    )
    beta = np.exp(1 + 0.5 * (grid["drug"] == "on") + 0.03 * (grid["arousal"] - 50))
    choices, rewards = [], []
    for trial, alpha, steepness in zip(grid["trial"], rate, beta, strict=True):
        values = np.zeros(2) if trial == 0 else values
        choice = int(random.random() < special.expit(steepness * (values[1] - values[0])))
        reward = float(random.random() < (0.8 if choice == trial // 30 % 2 else 0.2))
        values[choice] += alpha * (reward - values[choice])
        choices, rewards = [*choices, choice], [*rewards, reward]
    table = grid.assign(choice=choices, reward=rewards)
    formula = ["learning_rate ~ group", "inverse_temperature ~ arousal + (1 + drug | subject)"]
    found = rl.sample("delta", table, formula=formula, draws=500, quiet=True)
    summary = rl.summarise(found).set_index("quantity")
    truth = {
        "learning_rate_effect[group: patient - <control>]": special.expit(0.2) - special.expit(-1),
        "inverse_temperature_effect[drug: on - off]": np.exp(1.5) - np.exp(1),
        "inverse_temperature_effect[arousal]": 0.03 * np.exp(1.25),
    }
    for name, value in truth.items():
        assert (
            summary["low"][name] > 0
            and abs(summary["mean"][name] - value) < 3 * summary["sd"][name]
        )
    assert rl.latents("delta", table, parameters=found, quiet=True)["loglik"].notna().all()
    with pytest.raises(rl.RlmapsError, match="no condition of the task"):
        rl.simulate("delta", "reversal", parameters=found)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("learning_rate ~ height", "column 'height'"),
        ("learning_rate ~ age + months", "collinear.*age, months"),
        ("learning_rate ~ (1 + age | subject)", "cannot vary by subject"),
        ("learning_rate ~ (1 | age)", "not by 'age'"),
        ("rate ~ age", "Unknown parameter"),
        ("learning_rate ~ age(months)", "Cannot read"),
        ("learning_rate", "Cannot read"),
    ],
)
def test_a_wrong_formula_is_refused_before_sampling(trials, formula, words):
    with pytest.raises(rl.RlmapsError, match=words):
        rl.sample(
            "delta",
            trials.assign(age=trials["subject"], months=12 * trials["subject"]),
            formula=formula,
            quiet=True,
        )


@pytest.mark.slow
def test_the_command_saves_and_other_commands_take_the_file(people, command):
    people.to_csv("t.csv", index=False)
    fixed = "--fix", "inverse_temperature=4"
    assert (
        command("sample", "delta", "t.csv", *fixed, "--out", "a.nc", "--summary", "a.csv")[0] == 0
    )
    assert (
        command("sample", "delta", "t.csv", "--fix", "inverse_temperature=1", "--out", "b.nc")[0]
        == 0
    )
    summary = pd.read_csv("a.csv", index_col=0)
    assert az.from_netcdf("a.nc").posterior["learning_rate_group"].mean() == pytest.approx(
        summary["mean"]["learning_rate_group"]
    )
    status, _, message = command("compare", "a.nc", "b.nc", "--out", "c.csv")
    assert status == 0 and "delta (a.nc) predicts best" in message and "still teaches" in message
    assert (
        command(
            "simulate",
            "delta",
            "reversal",
            "--parameters",
            "a.nc",
            "--subjects",
            80,
            "--out",
            "s.csv",
        )[0]
        == 0
    )
    rates = pd.read_csv("s.csv").groupby("subject")["true_learning_rate"].first()
    assert rates.nunique() > 70 and rates.mean() == pytest.approx(
        summary["mean"].iloc[2:].mean(), abs=0.04
    )
    assert (
        command("recover", "delta", "reversal", "--parameters", "a.nc", *fixed, "--datasets", 16)[0]
        == 0
    )
    assert (
        command(
            "check",
            "delta",
            "t.csv",
            "--parameters",
            "a.nc",
            "--simulate-in",
            "reversal",
            "--simulations",
            3,
        )[0]
        == 0
    )
    status, page, _ = command(
        "report", "t.csv", "a.nc", "b.nc", "--datasets", 8, "--simulations", 2
    )
    assert status == 0 and "predicts best" in page


def test_a_failure_to_converge_is_in_the_file_the_summary_and_the_status(people, command):
    people.to_csv("t.csv", index=False)
    words = [
        "sample",
        "delta",
        "t.csv",
        "--fix",
        "inverse_temperature=4",
        "--draws",
        50,
        "--out",
        "p.nc",
        "--summary",
        "s.csv",
    ]
    status, _, message = command(*words, "--retries", 0)
    assert status == 3 and "NOT CONVERGED" in message
    assert (
        not pd.read_csv("s.csv")["converged"].any()
        and not az.from_netcdf("p.nc").posterior.attrs["converged"]
    )
    status, _, message = command(*words, "--retries", 6)
    assert status == 0 and "Not converged yet" in message


@pytest.mark.slow
def test_held_out_subjects_match_quadrature(people):
    few = people[people["subject"] < "s3"]
    options = {"fix": STEEP, "pooling": "complete", "draws": 2000, "quiet": True}
    both = [
        rl.sample("delta", few, **options),
        rl.sample("delta", few, priors={"learning_rate": "Beta(2, 2)"}, **options),
    ]
    with pytest.raises(rl.RlmapsError, match="in memory"):
        rl.compare(*both, cross_validate="subjects")
    found = rl.report(
        few, *both, cross_validate="subjects", datasets=2, simulations=2, quiet=True
    ).comparison
    rate = np.linspace(0.001, 0.999, 999)
    logs = np.array([delta_logliks(rows, rate, 4.0) for _, rows in few.groupby("subject")])
    expected = special.logsumexp(
        logs + special.log_softmax(logs[::-1] + stats.beta(2, 2).logpdf(rate), axis=1), axis=1
    )
    np.testing.assert_allclose(found.tables["subjects"]["elpd"].iloc[2:], expected, atol=0.1)


@pytest.mark.slow
def test_the_likelihood_serves_a_numpyro_model(people, posterior, float64):
    likelihood = rl.likelihood("delta", people, fix=STEEP)
    rates = np.array([0.2, 0.6])
    expected = [delta_logliks(rows, rates, 4.0) for _, rows in people.groupby("subject")]
    np.testing.assert_allclose(jax.vmap(lambda x: likelihood(learning_rate=x))(rates).T, expected)

    def model():
        numpyro.factor("choices", likelihood(learning_rate=likelihood.hierarchy("learning_rate")))

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model),
        num_warmup=300,
        num_samples=700,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    np.testing.assert_allclose(
        mcmc.get_samples()["learning_rate"].mean(axis=0),
        flat(posterior, "learning_rate").mean(axis=0),
        atol=0.02,
    )


@pytest.mark.slow
def test_zorowitzs_people_match_the_published_stan_posterior(real_data, float64):
    example = runpy.run_path(str(EXAMPLES / "own_numpyro_model.py"))
    data = pd.read_csv(real_data / "zorowitz2023/data.csv", dtype={"subject": str})
    dropped = [
        30,
        54,
        74,
        103,
        152,
        153,
        164,
        200,
        218,
        221,
        240,
        249,
        261,
        271,
        294,
        299,
        305,
        325,
        349,
        352,
    ]
    unmixed = [92, 155, 211, 212, 229, 235, 267, 268, 299, 335, 385]
    people = pd.Series(
        np.delete(np.sort(data["subject"].unique()), np.array(dropped) - 1), range(1, 387)
    ).drop(unmixed)
    ours = (
        example["posterior_means"](data[data["subject"].isin(people)], draws=500)
        .set_index("subject")
        .loc[people]
    )
    theirs = pd.read_csv(
        real_data / "zorowitz2023/rstd_summary.tsv", sep="\t", comment="#", index_col=0
    )["Mean"]
    for name, stan in (
        ("inverse_temperature", "beta"),
        ("gain_rate", "eta_p"),
        ("loss_rate", "eta_n"),
    ):
        assert np.corrcoef(ours[name], theirs[[f"{stan}[{i}]" for i in people.index]])[0, 1] >= 0.99


def test_sessions_get_their_own_values_within_their_subject():
    random = np.random.default_rng(2)
    trials = with_rates(
        special.expit(random.normal(-0.5, 0.2, 8).repeat(4) + random.normal(0, 1, 32)), trials=200
    )
    trials = trials.assign(session=trials["subject"] % 4, subject=(trials["subject"] - 1) // 4)
    found = rl.sample("delta", trials, by="session", fix=STEEP, quiet=True)
    summary = rl.summarise(found).set_index("quantity")
    assert (
        summary["low"]["learning_rate_within_sd"] < 1 < summary["high"]["learning_rate_within_sd"]
    )
    assert summary["mean"]["learning_rate_sd"] < summary["mean"]["learning_rate_within_sd"]
    truth = trials.groupby(["subject", "session"], sort=False)["true_learning_rate"].first()
    assert np.corrcoef(flat(found, "learning_rate").mean(axis=0), truth)[0, 1] > 0.8
