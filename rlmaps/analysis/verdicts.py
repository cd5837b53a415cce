"""Whether the evidence names a winner."""

from typing import NamedTuple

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
    """The totals of each subject's scores, with a `verdict`, and the same in words.

    A winner leads every rival clearly, and by more than its subjects' disagreement explains. It
    must not owe that to a harsh penalty: no rival may gain more than chance gives its parameters.
    """
    column, factor, words = EVIDENCE[evidence]
    if column not in subjects:
        method = "em" if evidence == "ibic" else "map"
        raise RlmapsError(f"For the {words}, fit every model with --method {method}.")
    has_evidence = subjects["cv_n" if evidence == "cv" else "n"] > 0
    table, logs = totals_by_model(subjects, column, factor, has_evidence)
    lenient = _lenient(subjects[has_evidence], evidence, logs)
    best = logs.sum().idxmax()
    leads = {name: logs[best] - logs[name] for name in logs if name != best}
    doubts = [
        name
        for name, lead in leads.items()
        if lead.sum() < max(CLEAR, _margin(lead))
        or (gain := lenient[name] - lenient[best]).sum() > max(CLEAR / 2, _margin(gain))
    ]
    table["verdict"] = np.where((table["model"] == best) & (not doubts) & bool(leads), "wins", "")
    table = with_likelihood(table)
    if not leads:
        return table, f"{best} predicts held-out trials with {table['cv_likelihood'][0]:.4f} each."
    return table, _in_words(table.set_index("model"), best, leads, doubts, words)


def with_likelihood(table: pd.DataFrame) -> pd.DataFrame:
    if "cv_n" in table:
        each = np.exp(table["cv_loglik"] / table["cv_n"])
        table.insert(table.columns.get_loc("cv_n") + 1, "cv_likelihood", each)
    return table


def _margin(differences: pd.Series) -> float:
    """What their sum must exceed in a one-sided t test."""
    if (count := len(differences)) < 2:
        return 0.0
    return float(special.stdtrit(count - 1, 1 - _LEVEL) * differences.std() * np.sqrt(count))


def _lenient(subjects: pd.DataFrame, evidence: str, logs: pd.DataFrame) -> pd.DataFrame:
    """Each subject's score with only what a useless parameter would gain taken off."""
    if evidence in ("aic", "bic"):
        scores = subjects["loglik"] - subjects["k"] / 2
    elif evidence == "ibic":
        penalty = subjects["ibic"] + 2 * subjects["log_evidence"]
        steps = subjects.groupby("model")["n"].transform("sum")
        scores = subjects["log_evidence"] - penalty / np.log(np.maximum(steps, 2)) / 2
    else:
        return logs
    each: dict[str, Float[np.ndarray, " subject"]] = {
        name: scores[subjects["model"] == name].to_numpy() for name in logs
    }
    return pd.DataFrame(each)


def _in_words(
    table: pd.DataFrame, best: str, leads: dict[str, pd.Series], doubts: list[str], words: str
) -> str:
    rival = min(doubts or leads, key=lambda name: leads[name].sum())
    lead, counts = leads[rival], table["best_for"]
    error = f" ± {lead.std() * np.sqrt(len(lead)):.1f}" * (len(lead) > 1)
    ahead = f"by {words} it leads {rival} by {lead.sum():.1f}{error} in log evidence"
    if doubts:
        is_small = lead.sum() < max(CLEAR, _margin(lead))
        why = "which is too little" if is_small else "but that fits better than chance would let it"
        return f"No model wins. {best} comes first: {ahead}, {why}."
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
