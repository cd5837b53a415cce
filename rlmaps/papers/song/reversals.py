"""The serial reversal and the boost: Figures 5 and S11."""

from collections.abc import Mapping

import pandas as pd

from rlmaps.papers.findings import Findings
from rlmaps.papers.song.claims import above, report
from rlmaps.papers.song.experiments import ACTIONS, LARGE, Lab, units
from rlmaps.papers.song.figures import bars, image, lines

RUNS = 200
_OTHER = "non-instrumental"
_SHOWN = (1, 29, 30, 46, 50, 54)


def summed(table: pd.DataFrame, column: str, first: int, last: int) -> pd.Series:
    return table[table["session"].between(first, last)].groupby("run")[column].sum()


def _conditions(lab: Lab, **settings: float) -> Mapping[str, pd.DataFrame]:
    return {
        "boost": lab.reversals(RUNS, LARGE, None, **settings),
        "control": lab.reversals(RUNS, LARGE, None, boost=0.0, **settings),
    }


def sessions(lab: Lab, found: Findings) -> None:
    table = lab.reversals(RUNS).set_index("session")
    rates = {kind: table[kind] / table["length"] for kind in ACTIONS}
    measures = {"length": table["length"]} | {f"{kind} rate": x for kind, x in rates.items()}
    left, right, other = rates["left"], rates["right"], rates[_OTHER]
    report(
        found,
        "5g-h",
        "Learning, disruption and relearning go as in mice",
        above(left[29], left[1]) and above(other[30], other[29]) and above(right[46], left[46]),
        {f"{name}, session {i}": x[i] for name, x in measures.items() for i in _SHOWN},
        lines({kind: x.groupby(level=0) for kind, x in rates.items()}, "session", "share of steps"),
        lines({"": table["length"].groupby(level=0)}, "session", "steps in the session"),
        caveat="in direction; no mouse data are compared",
    )


def drive(lab: Lab, found: Findings) -> None:
    means = lab.drives(RUNS).groupby(["session", "run"]).mean()
    kinds = {kind: means[kind][29] for kind in ("poke", "magazine", "other")}
    report(
        found,
        "5i",
        "The drive to STN rises after the first reversal, and differs between behaviours as in "
        "mice",
        above(means["drive"][30], means["drive"][29]) and "holds by construction",
        {f"drive, session {i}": means["drive"][i] for i in range(29, 33)}
        | {f"drive, session 29, {kind}": x for kind, x in kinds.items()},
        lines({"": means["drive"].groupby("session")}, "session", "drive to STN"),
        bars(kinds, "drive to STN", "session 29, by action"),
        caveat="the boost imposes the rise, and the order in mice is not checked",
    )


def boost(lab: Lab, found: Findings) -> None:
    _boost(found, "5j-k", _conditions(lab))


def as_released(lab: Lab, found: Findings) -> None:
    """The authors' code applies W twice after the first block, as a gain of W would."""
    _boost(found, "5j-k_double_W", _conditions(lab, later_gain=LARGE))


def _boost(found: Findings, name: str, tables: Mapping[str, pd.DataFrame]) -> None:
    measures = {
        condition: {
            "non-instrumental count, sessions 30-34": summed(x, _OTHER, 30, 34),
            "rewards, sessions 30-34": summed(x, "rewards", 30, 34),
            "rewards per step, sessions 42-46": summed(x, "rewards", 42, 46)
            / summed(x, "length", 42, 46),
            **{
                f"{kind} rate, session 46": summed(x, kind, 46, 46) / summed(x, "length", 46, 46)
                for kind in ("left", "right")
            },
            **{f"length, session {i}": summed(x, "length", i, i) for i in (46, 50, 54)},
            "paused share, steps 3001-4000 of block 2": summed(x, "pauses_later", 30, 46) / 1000,
        }
        for condition, x in tables.items()
    }
    (other, other_0), (early, early_0), (late, late_0), *_ = zip(
        *(x.values() for x in measures.values()), strict=True
    )
    block = {condition: x[x["session"].between(30, 46)] for condition, x in tables.items()}
    report(
        found,
        name,
        "The boost gives more non-instrumental actions at first, and better performance in the end",
        above(other, other_0) and above(late, late_0),
        {
            f"{words}, {condition}": x
            for condition, own in measures.items()
            for words, x in own.items()
        },
        *(
            lines(
                {
                    condition: (x[column] / x["length"]).groupby(x["session"])
                    for condition, x in block.items()
                },
                "session",
                words,
            )
            for column, words in (
                (_OTHER, "non-instrumental share"),
                ("rewards", "rewards per step"),
            )
        ),
        caveat=f"the boost costs rewards early: {early.mean():.0f} against {early_0.mean():.0f}"
        * above(early_0, early),
    )


def flattening(lab: Lab, found: Findings) -> None:
    samples, panels = {}, []
    for condition, table in _conditions(lab).items():
        first = table[table["session"] == 30]
        samples[f"paused share, first 500 steps, {condition}"] = first["paused_at_first"]
        samples[f"range across units, first 500 steps, {condition}"] = first["spread_at_first"]
        means = table[table["session"].between(28, 40)].groupby("session").mean()
        gpe = pd.DataFrame(units(means, "gpe"), means.index, pd.RangeIndex(1, 11, name="unit"))
        panels.append(image(gpe.T, f"GPe, {condition}", 0.08))
    paused, spread, paused_0, spread_0 = samples.values()
    holds = above(paused, paused_0) and above(spread_0, spread)
    report(
        found, "S11", "The boost flattens GPe, so that every unit pauses", holds, samples, *panels
    )
