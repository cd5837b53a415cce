"""A page for each subject. Its plot is plain SVG: Matplotlib would take longer than the fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.model import Model, response_of
from rlmaps.core.scans import expected_responses
from rlmaps.engine.batches import over_steps
from rlmaps.inference.fit import Fit
from rlmaps.plots.style import colour
from rlmaps.results.paper_tables import rounded

MOST_PAGES = 300
_SHOWN_STEPS = 1200
# The axes, within the template's picture.
_LEFT, _RIGHT, _TOP, _BOTTOM = 45, 900, 17, 136


def subject_pages(fits: Sequence[Fit]) -> dict[str, Any]:
    """For the template."""
    trials, model = fits[0].problem.trials, fits[0].problem.model
    subjects, labels = trials.subjects
    units = np.flatnonzero(subjects < MOST_PAGES)
    shown = trials.take(units)
    curves = {"data": _observed(model, shown.columns[response_of(model)])}
    for fit in fits:
        problem = fit.problem
        found = over_steps(
            expected_responses,
            problem.space.model_map,
            problem.trials.take(units),
            fit.coefficients[units],
            fit.fitting.threads,
            True,
        )
        curves[problem.name] = found.get("expected", np.full(shown.starts[-1], np.nan))
    frame = pd.DataFrame(curves).where(
        np.broadcast_to(shown.mark("scored")[:, None], (shown.starts[-1], len(curves)))
    )
    of_fits = {fit.problem.name: rounded(fit.table.iloc[units, 1:]) for fit in fits}
    cells = {name: (list(x.columns), x.to_numpy()) for name, x in of_fits.items()}
    rewarded = (shown.columns.get("reward", np.zeros(len(frame))) > 0) & shown.mark("teaches")
    owner, pages = shown.per_step(subjects[units]), []
    for subject, label in enumerate(labels[:MOST_PAGES]):
        steps, own = np.flatnonzero(owner == subject)[:_SHOWN_STEPS], subjects[units] == subject
        plot = _plot(frame.iloc[steps], shown.new_run[steps], rewarded[steps])
        estimates = {name: [head, *rows[own].tolist()] for name, (head, rows) in cells.items()}
        pages.append({"label": label, "plot": plot, "estimates": estimates})
    what = response_of(model)
    return {
        "what": f"the share of choices of action {trials.design.actions[0]}"
        if what == "choice"
        else what,
        "steps": _SHOWN_STEPS,
        "count": len(labels),
        "names": list(curves),
        "colours": ["black", *map(colour, range(len(fits)))],
        "pages": pages,
    }


def _observed(model: Model, responses: np.ndarray) -> np.ndarray:
    return (responses == 0).astype(float) if response_of(model) == "choice" else responses


def _plot(curves: pd.DataFrame, new_run: np.ndarray, rewarded: np.ndarray) -> dict[str, Any]:
    window = max(len(curves) // 50, 5)
    smooth = curves.rolling(window, center=True, min_periods=1).mean().to_numpy()
    if np.isnan(smooth).all():
        return {}
    low, high = np.nanmin(smooth), np.nanmax(smooth)
    x = np.linspace(_LEFT, _RIGHT, len(curves)).round(1)
    y = _TOP + (_BOTTOM - _TOP) * (high - smooth) / max(high - low, 1e-9)
    stride, lines = max(window // 6, 1), []
    for heights in y[::stride].T:
        pairs = zip(x[::stride].tolist(), heights.tolist(), strict=True)
        lines.append(" ".join(f"{a:.0f},{b:.0f}" for a, b in pairs if b == b))
    every = next(step for step in (5, 20, 50, 100, 200) if len(curves) <= 8 * step)
    return {
        "sessions": "".join(f"M{at} {_TOP}V{_BOTTOM}" for at in x[new_run].tolist()),
        "rewards": "".join(f"M{at} 2v8" for at in x[rewarded].tolist()),
        "curves": lines,
        "trials": [(x[i - 1], i) for i in range(every, len(curves) + 1, every)],
        "low": f"{low:.2f}",
        "high": f"{high:.2f}",
    }
