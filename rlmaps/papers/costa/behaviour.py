"""The tests of the rats' behaviour, by phase and group."""

from typing import Any

import pandas as pd
from scipy import stats

import rlmaps as rl
from rlmaps.papers.findings import Findings

# The paper's F values. It gives p alone, or only a limit, for the rest.
_PAPER = {
    "cond": {
        "session": 26.74,
        "group × session": 4.672,
        "group": 0.717,
        "cue": 0.021,
        "session × cue": 1.353,
        "group × session × cue": 0.066,
    },
    "dev": {"pairing": 64.18, "pairing × outcome": 83.36},
    "probe": {"group × cue": 8.013, "group": 4.34},
    "probe by trial": {"showing": 4.14, "group × cue": 4.76},
    "pref1": {"outcome": 0.12, "group": 1.235, "group × outcome": 0.0171},
    "pref2": {"outcome": 1364, "group": 0.3519, "group × outcome": 0.0005},
}


def summaries(events: pd.DataFrame) -> pd.DataFrame:
    """For each rat: the last two sessions of conditioning, each cue in the probe, and A less B."""
    cond = events[events["phase"] == "cond"]
    late = cond[cond["session"] >= cond.groupby("subject")["session"].transform("max") - 1]
    probe = (
        events[events["phase"] == "probe"]
        .pivot_table("response", "subject", "cue")
        .reindex(columns=["A", "B"])
    )
    rats = events.groupby("subject", sort=False)[["group"]].first()
    rats = rats.assign(late=late.groupby("subject")["response"].mean()).join(probe)
    return rats.assign(difference=rats["A"] - rats["B"])


def analyse(events: pd.DataFrame, rats: pd.DataFrame, groups: list[str], found: Findings) -> None:
    of = dict(list(events.groupby("phase")))
    if "dev" in of:
        of["dev"] = of["dev"].assign(pairing=of["dev"].groupby(["subject", "outcome"]).cumcount())
    probe = of["probe"].assign(showing=of["probe"].groupby(["subject", "cue"]).cumcount())
    relative = probe.assign(response=probe["response"] / probe["subject"].map(rats["late"]))
    designs = {
        "cond": (of["cond"], ["session", "cue"]),
        "pref1": (of.get("pref1"), ["outcome"]),
        "dev": (of.get("dev"), ["pairing", "outcome"]),
        "probe": (probe, ["cue"]),
        "probe relative to late conditioning": (relative, ["cue"]),
        "probe by trial": (probe, ["showing", "cue"]),
        "pref2": (of.get("pref2"), ["outcome"]),
    }
    for name, (rows, within) in designs.items():
        if rows is not None:
            _anova(name, rows, within, found)
    sessions = of["cond"].pivot_table("response", "subject", "session")
    for session, means in sessions.items():
        p = between(means, rats, groups).pvalue
        found.add(f"cond, session {session:g}, groups, Šidák p", 1 - (1 - p) ** sessions.shape[1])
    for group in groups:
        own = rats[rats["group"] == group].dropna()
        for column in ("late", "A", "B"):
            found.add(
                f"mean response, {group}, "
                f"{'late conditioning' if column == 'late' else 'probe ' + column}",
                own[column].mean(),
            )
        found.add(
            f"probe, A against B in {group}, Šidák p",
            1 - (1 - stats.ttest_rel(own["A"], own["B"]).pvalue) ** 2,
        )
    for cue in "AB":
        found.add(
            f"probe, groups on {cue}, Šidák p",
            1 - (1 - between(rats[cue], rats, groups).pvalue) ** 2,
        )
    test = between(rats["difference"].abs(), rats, groups)
    found.test(
        f"absolute probe difference, {groups[1]} less {groups[0]}, t",
        test.statistic,
        test.pvalue,
        -2.12,
        0.0436,
    )
    found.add(
        "probe difference against late conditioning, r",
        rats["difference"].corr(rats["late"]),
        0.28,
        0.2,
    )


def _anova(name: str, rows: pd.DataFrame, within: list[str], found: Findings) -> None:
    try:
        table = rl.anova(rows, "response", within, "group")
    except rl.DataError as error:
        found.paragraphs.append(f"No ANOVA of {name}. {error}")
        return
    for effect, (f, df, error_df, p) in table.dropna().iterrows():
        paper = _PAPER.get(name, {}).get(str(effect))
        # The paper had 28 rats in two groups.
        papers_p = None if paper is None else stats.f.sf(paper, df, 26 * df)
        found.test(f"{name}, {effect}, F({df:g}, {error_df:g})", f, p, paper, papers_p)
        if name.startswith("probe relative") and effect == "group × cue":
            found.test(f"{name}, {effect}, p", p, p, 0.002, 0.002)


def between(values: pd.Series, rats: pd.DataFrame, groups: list[str]) -> Any:
    first, second = (values[rats["group"][values.index] == group].dropna() for group in groups)
    return stats.ttest_ind(second, first)
