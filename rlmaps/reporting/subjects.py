"""A page for each subject. Its plot is plain SVG: Matplotlib would take longer than the fits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rlmaps.core.model import Model, response_of
from rlmaps.core.scans import expected_responses
from rlmaps.engine.batches import over_steps
from rlmaps.inference.fit import Fit
from rlmaps.plots.style import colour
from rlmaps.reporting.markup import Html, join, tables, tag

MOST_PAGES = 300
_SHOWN_STEPS = 1200
_WIDTH, _HEIGHT = 900, 130


def subject_pages(fits: Sequence[Fit]) -> Html:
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
    own_units = [np.flatnonzero(subjects[units] == i) for i in range(len(labels[:MOST_PAGES]))]
    of_fits = {fit.problem.name: tables(fit.table.iloc[units, 1:], own_units) for fit in fits}
    owner, pages = shown.per_step(subjects[units]), []
    for subject, label in enumerate(labels[:MOST_PAGES]):
        steps = np.flatnonzero(owner == subject)[:_SHOWN_STEPS]
        plot = _plot(frame.iloc[steps], shown.new_run[steps])
        estimates = (join([tag("h4", name), each[subject]]) for name, each in of_fits.items())
        pages.append(tag("details", tag("summary", label), plot, *estimates))
    what = (
        f"the share of choices of {trials.design.actions[0]}"
        if response_of(model) == "choice"
        else response_of(model)
    )
    note = f" Only the first {MOST_PAGES} subjects are shown." * (len(labels) > MOST_PAGES)
    about = (
        f"Each plot has a running mean of {what} over at most the first {_SHOWN_STEPS:,} trials, "
        "beside what each model expects given the subject's real history. Grey lines start "
        f"sessions.{note}"
    )
    return join([tag("p", about), *pages])


def _observed(model: Model, responses: np.ndarray) -> np.ndarray:
    return (responses == 0).astype(float) if response_of(model) == "choice" else responses


def _plot(curves: pd.DataFrame, new_run: np.ndarray) -> Html:
    window = max(len(curves) // 50, 5)
    smooth = curves.rolling(window, center=True, min_periods=1).mean().to_numpy()
    if np.isnan(smooth).all():
        return Html()
    low, high = np.nanmin(smooth), np.nanmax(smooth)
    x = np.linspace(40, _WIDTH, len(curves))
    y = 5 + (_HEIGHT - 10) * (high - smooth) / max(high - low, 1e-9)
    marks = [tag("path", d=f"M{at:.0f} 0V{_HEIGHT}", stroke="#ccc") for at in x[new_run]]
    marks += [
        tag("text", f"{value:.2f}", x=0, y=at, font_size=12)
        for value, at in ((high, 12), (low, _HEIGHT))
    ]
    keys, stride = [], max(window // 6, 1)
    for i, name in enumerate(curves):
        shade = colour(i - 1) if i else "black"
        pairs = zip(x[::stride].tolist(), y[::stride, i].tolist(), strict=True)
        points = " ".join(f"{a:.0f},{b:.0f}" for a, b in pairs if b == b)
        marks.append(tag("polyline", points=points, fill="none", stroke=shade, stroke_width=1.3))
        keys.append(tag("span", f"— {name}  ", style=f"color:{shade}"))
    return join(
        [tag("svg", *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT + 4}", role="img"), tag("div", *keys)]
    )
