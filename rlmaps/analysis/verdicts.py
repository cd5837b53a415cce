"""Whether the evidence names a winner."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.analysis.selection import totals_by_model
from rlmaps.errors import RlmapsError

# A lead in log evidence, which is odds of 20 to 1.
CLEAR = 3.0
_LEVEL = 0.05


class Evidence(NamedTuple):
    column: str
    to_log: float
    words: str


EVIDENCE = {
    "ibic": Evidence("ibic", -0.5, "integrated BIC"),
    "aic": Evidence("aic", -0.5, "AIC"),
    "bic": Evidence("bic", -0.5, "BIC"),
    "laplace": Evidence("log_evidence", 1.0, "Laplace evidence"),
    "cv": Evidence("cv_loglik", 1.0, "held-out likelihood"),
}


def judged(subjects: pd.DataFrame, evidence: str) -> tuple[pd.DataFrame, str]:
    """The totals of each subject's scores, with a `verdict`, and the same in words."""
    column, factor, words = EVIDENCE[evidence]
    if column not in subjects:
        method = "em" if evidence == "ibic" else "map"
        raise RlmapsError(f"For the {words}, fit every model with --method {method}.")
    has_evidence = subjects["cv_n" if evidence == "cv" else "n"] > 0
    table, logs = totals_by_model(subjects, column, factor, has_evidence)
    lenient = _lenient(subjects[has_evidence], evidence, logs)
    best = logs.sum().idxmax()
    leads = {name: logs[best] - logs[name] for name in logs if name != best}
    doubts = {
        name: why
        for name, lead in leads.items()
        if (why := _doubt(lead, lenient[best] - lenient[name], evidence))
    }
    table["verdict"] = np.where((table["model"] == best) & (not doubts) & bool(leads), "wins", "")
    table = with_likelihood(table)
    if not leads and "cv_n" not in table:
        return table, ""
    if not leads:
        return table, f"{best} predicts held-out trials with {table['cv_likelihood'][0]:.4f} each."
    return table, _in_words(table.set_index("model"), best, leads, doubts, words)


def figures_of(table: pd.DataFrame, subjects: pd.DataFrame, column: str) -> dict[str, Any]:
    """Of the evidence in that column, if there are rivals."""
    if len(table) < 2:
        return {}
    from rlmaps.plots.comparison import comparison_figure

    return {"comparison": comparison_figure(table, subjects, column)}


def with_likelihood(table: pd.DataFrame) -> pd.DataFrame:
    if "cv_n" in table:
        each = np.exp(table["cv_loglik"] / table["cv_n"])
        table.insert(table.columns.get_loc("cv_n") + 1, "cv_likelihood", each)
    return table


def _doubt(lead: pd.Series, mild: pd.Series, evidence: str) -> str:
    """Why a lead names no winner, if it does not. `mild` is the lead under the lenient penalty.

    Under one of the two it must be clear, and more than the subjects' disagreement explains. And
    the other must not speak against it, or a harsh penalty would hand small models the win.
    """
    if not lead.sum() > 0 or all(x.sum() < max(CLEAR, _margin(x)) for x in (lead, mild)):
        return "which is too little"
    least = CLEAR / 2 if evidence == "ibic" else -max(CLEAR / 2, _margin(mild))
    return "but only by the penalty for its rival's size" * bool(mild.sum() < least)


def _margin(differences: pd.Series) -> float:
    """What their sum must exceed in a one-sided t test."""
    if (count := len(differences)) < 2:
        return 0.0
    return float(special.stdtrit(count - 1, 1 - _LEVEL) * differences.std() * np.sqrt(count))


def _lenient(subjects: pd.DataFrame, evidence: str, logs: pd.DataFrame) -> pd.DataFrame:
    """Each subject's score under the mildest penalty that is fair.

    For separate fits it is what a useless parameter gains by chance. For a population it is the
    BIC's, with the subjects as the observations in place of their trials.
    """
    if evidence in ("aic", "bic"):
        scores = subjects["loglik"] - subjects["k"] / 2
    elif evidence == "ibic":
        penalty = subjects["ibic"] + 2 * subjects["log_evidence"]
        steps = subjects.groupby("model")["n"].transform("sum")
        scores = (
            subjects["log_evidence"]
            - penalty * np.log(len(logs)) / np.log(np.maximum(steps, 2)) / 2
        )
    else:
        return logs
    each: dict[str, Float[np.ndarray, " subject"]] = {
        name: scores[subjects["model"] == name].to_numpy() for name in logs
    }
    return pd.DataFrame(each)


def _in_words(
    table: pd.DataFrame, best: str, leads: dict[str, pd.Series], doubts: dict[str, str], words: str
) -> str:
    rival = min(doubts or leads, key=lambda name: leads[name].sum())
    lead, counts = leads[rival], table["best_for"]
    error = f" ± {lead.std() * np.sqrt(len(lead)):.1f}" * (len(lead) > 1)
    ahead = f"by {words} it leads {rival} by {lead.sum():.1f}{error} in log evidence"
    if doubts:
        return f"No model wins. {best} comes first: {ahead}, {doubts[rival]}."
    text = (
        f"{best} wins for the group as a whole: {ahead}. It is best for {counts[best]:,} of "
        f"{len(lead):,} subjects"
    )
    if counts[best] < counts.max():
        return f"{text}. {counts.idxmax()} is best for more, {counts.max():,}, but by less."
    common = (
        "the most common model too"
        if table["pep"][best] >= 0.95
        else "not clearly the most common model"
    )
    return f"{text}, and {common} (protected exceedance probability {table['pep'][best]:.3f})."
