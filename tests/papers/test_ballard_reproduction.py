"""The reproduction, against numbers from an independent NumPy analysis of the same files."""

import pandas as pd
import pytest

import rlmaps as rl

MODELS = ("no_learning", "base_rate", "conjunctive", "feature", "value_spread")
LOGLIKS = {
    31: (-2466.12, -2369.61, -2326.75, -2322.78, -2262.83),
    28: (-2214.96, -2126.96, -2097.60, -2081.22, -2036.72),
}
PEPS = {
    "equations as written": ((0.069, 0.110, 0.755, 0.066), (0.119, 0.861, 0.020)),
    "feature value one showing late": ((0.938, 0.055, 0.004, 0.004), (0.908, 0.047, 0.044)),
}


@pytest.mark.slow
def test_the_real_data(real_data):
    result = rl.reproduce("ballard2019", data=real_data / "ballard2019", quiet=True)
    ours = result.table.set_index("quantity")["ours"]

    def named(pattern):
        return ours.filter(regex=pattern).tolist()

    for count, expected in LOGLIKS.items():
        sums = [ours[f"summed log-likelihood, {model}, {count} subjects"] for model in MODELS]
        assert sums == pytest.approx(expected, abs=0.3)
    for reading, (four, three) in PEPS.items():
        assert named(f"pEP.*{reading}, 31") == pytest.approx([*four, *three], abs=0.02)
    # The independent analysis took parameters from a grid, which swaps a few neighbouring ranks.
    assert named("cross-validation Wilcoxon T.*31") == pytest.approx([129, 149, 234, 125], abs=3)
    assert named("ANOVA F, reaction") == pytest.approx([12.99, 7.58, 1.78], abs=0.005)
    assert named("ANOVA F, hit") == pytest.approx([39.1, 24.0, 8.2], abs=0.05)
    assert named("slope below 0") == [64]
    assert named("regressors.*, r$") == pytest.approx([-0.604, -0.29, 0.82], abs=0.005)
    assert max(named("regressors, largest difference")) < 1e-6
    assert "published ranking needs that late value" in result.text


@pytest.mark.slow
def test_without_data_everything_is_labelled_simulated(command, tmp_path):
    status, _, message = command("reproduce", "ballard2019", "--out", "out")
    assert status == 0 and "SIMULATED" in message and "ds001590" in message
    results = pd.read_csv("out/results.csv")
    assert list(results) == ["quantity", "paper", "ours", "verdict"]
    assert results["verdict"].str.contains("simulated").all() and results["ours"].notna().all()
    figures = list((tmp_path / "out").glob("*.svg"))
    assert len(figures) >= 4 and all("simulated" in figure.read_text() for figure in figures)
