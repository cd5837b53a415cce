"""`logistic` against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import rlmaps as rl


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    contrast = 100 * random.normal(size=400)
    logits = np.outer(contrast / 100, [0, 1, -1]) + random.gumbel(size=(400, 3))
    columns = {"contrast": contrast, "choice": logits.argmax(axis=1)}
    return pd.DataFrame(columns | {"subject": 1, "reward": random.integers(2, size=400)})


def test_it_is_a_logistic_regression_on_lags_and_columns(table, tmp_path):
    table["choice"] = 1 * (table["choice"] == 1)
    fit = rl.fit("logistic(lags=2, predictors=contrast)", table, quiet=True)
    signed = 2 * table["choice"] - 1
    past = {"choice": signed, "reward": signed * table["reward"]}
    lagged = {f"{name}_{k}": x.shift(k, fill_value=0) for name, x in past.items() for k in (1, 2)}
    design = table[["contrast"]].assign(bias=1, **lagged)
    theirs, ours = sm.Logit(table["choice"], design).fit(disp=0), fit.table.iloc[0]
    np.testing.assert_allclose(ours[design.columns].astype(float), theirs.params, atol=1e-4)
    np.testing.assert_allclose(ours[design.columns + "_se"].astype(float), theirs.bse, rtol=1e-3)
    fit.save(tmp_path / "fits.csv", figures="svg")
    assert "trials back" in (tmp_path / "fits_lags.svg").read_text()


def test_with_three_actions_it_is_multinomial_and_needs_no_rewards(table):
    fit = rl.fit("logistic(lags=0, predictors=contrast)", table.drop(columns="reward"), quiet=True)
    theirs = sm.MNLogit(table["choice"], sm.add_constant(table["contrast"])).fit(disp=0)
    ours = fit.table[["bias_1", "bias_2", "contrast_1", "contrast_2"]].iloc[0]
    np.testing.assert_allclose(ours, theirs.params.to_numpy().ravel(), atol=1e-4)


@pytest.mark.parametrize("setting", ["lags=-1", "lags=1.5", "predictors=reward", "predictors=bias"])
def test_a_senseless_setting_is_refused(setting):
    with pytest.raises(rl.RlmapsError, match=r"lags must|cannot be a predictor"):
        rl.model(f"logistic({setting})")
