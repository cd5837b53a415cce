"""Simulated brain regions with planted codes. The study's images are not used."""

import numpy as np
import pandas as pd

CODES = ("feature", "conjunctive", "value", "noise")
VOXELS = 60
_SLOW_SHARE, _SLOW_SECONDS, _STRENGTH = 0.3, 30.0, 0.3


def noise(onsets: np.ndarray, voxels: int, random: np.random.Generator) -> np.ndarray:
    """For one run. A share of it drifts slowly, so that near trials are alike."""
    slow = np.exp(-np.abs(onsets[:, None] - onsets) / _SLOW_SECONDS)
    root = np.linalg.cholesky(_SLOW_SHARE * slow + (1 - _SLOW_SHARE) * np.eye(len(onsets)))
    return root @ random.standard_normal((len(onsets), voxels))


def simulate(
    trials: pd.DataFrame, seed: int
) -> tuple[dict[str, np.ndarray], dict[str, dict[str, np.ndarray]]]:
    """Patterns for the table's rows, and each subject's localiser templates of B and C."""
    random = np.random.default_rng(seed)
    patterns = {code: np.zeros((len(trials), VOXELS)) for code in CODES}
    templates: dict[str, dict[str, np.ndarray]] = {code: {} for code in CODES}
    for subject, rows in trials.groupby("subject", sort=False).indices.items():
        own = trials.iloc[rows]
        features, wholes = (
            dict(zip(names, random.standard_normal((len(names), VOXELS)), strict=True))
            for names in ("ABC", ["A+B", "A+C", "B", "C"])
        )
        # Value turns the pattern within a plane, so that closer values correlate more.
        angle, plane = (
            np.pi * own["updated_value"].rank(pct=True).to_numpy()[:, None],
            random.standard_normal((2, VOXELS)),
        )
        planted = {
            "feature": [
                sum(features[x] for x in stimulus.split("+")) for stimulus in own["stimulus"]
            ],
            "conjunctive": [wholes[stimulus] for stimulus in own["stimulus"]],
            "value": np.cos(angle) * plane[0] + np.sin(angle) * plane[1],
            "noise": np.zeros((len(rows), VOXELS)),
        }
        for code, signal in planted.items():
            patterns[code][rows] = _STRENGTH * np.array(signal)
            for run in own.groupby("run").indices.values():
                patterns[code][rows[run]] += noise(own["onset"].to_numpy()[run], VOXELS, random)
            alone = {"feature": features, "conjunctive": wholes}.get(
                code, dict.fromkeys("BC", np.zeros(VOXELS))
            )
            templates[code][subject] = np.array([alone["B"], alone["C"]]) + random.standard_normal(
                (2, VOXELS)
            )
    return patterns, templates
