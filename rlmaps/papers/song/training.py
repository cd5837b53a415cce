"""Learning, the gain step and long training: Figures 4 and 6, and other weights."""

import pandas as pd

from rlmaps.papers.findings import Findings
from rlmaps.papers.song.claims import above, report
from rlmaps.papers.song.experiments import LARGE, SMALL, Lab, whole_circuit
from rlmaps.papers.song.figures import bars, by_unit, image, lines
from rlmaps.papers.song.pauses import RUNS, paused_share

_MEASURES = {"rewarded": "rewarded share", "length": "trial length"}


def _at(curves: pd.DataFrame, trial: int, measure: str) -> pd.Series:
    return curves[measure][curves["trial"] == trial]


def learning(lab: Lab, found: Findings) -> None:
    curves = {weight: lab.curves(RUNS, feedback_weight=weight) for weight in (LARGE, SMALL)}
    report(
        found,
        "4a",
        "A small W learns slightly better",
        above(_at(curves[SMALL], 1500, "rewarded"), _at(curves[LARGE], 1500, "rewarded"))
        and above(_at(curves[LARGE], 1500, "length"), _at(curves[SMALL], 1500, "length")),
        {
            f"{words}, W = {weight}, trials {last - 99}-{last}": _at(table, last, measure)
            for weight, table in curves.items()
            for last in (100, 1500)
            for measure, words in _MEASURES.items()
        },
        *(
            lines(
                {f"W = {w}": x.groupby("trial")[measure] for w, x in curves.items()}, "trial", words
            )
            for measure, words in _MEASURES.items()
        ),
    )


def gain_step(lab: Lab, found: Findings) -> None:
    samples, contrasts = {}, dict[str, dict[str, pd.Series]](GPe={}, GPi={})
    for weight in (LARGE, SMALL):
        table = lab.gain_step(200, weight)
        for place, (when, gain) in enumerate((("before", 1.0), ("after", 1.5))):
            circuit = whole_circuit(table[table["bin"] == place], weight, gain)
            for area, sign in (("GPe", 1), ("GPi", -1)):
                x = circuit[area.lower()][:, :10]
                contrast = pd.Series(sign * (x[..., 0] - x[..., 1:].mean(axis=-1)).sum(axis=1))
                contrasts[area][f"W = {weight}, {when}"] = contrast
                samples[f"{area} contrast, W = {weight}, {when}"] = contrast
        samples[f"rewarded share, W = {weight}, trials 1501-1600"] = (
            table["rewards"][table["bin"] == 2] / 100
        )
    kept = {
        weight: [
            x[f"W = {weight}, after"].mean() / x[f"W = {weight}, before"].mean()
            for x in contrasts.values()
        ]
        for weight in (LARGE, SMALL)
    }
    report(
        found,
        "4c",
        "A gain of 1.5 removes the preference for the correct poke, for a large W only",
        max(kept[LARGE]) < 0.1 and min(kept[SMALL]) > 0.9,
        samples,
        *(bars(x, f"{area} contrast") for area, x in contrasts.items()),
    )


def long_training(lab: Lab, found: Findings) -> None:
    for name, weight in (("6a", LARGE), ("6b", SMALL)):
        circuits = {
            trial: whole_circuit(x, weight) for trial, x in lab.snapshots(100, weight).items()
        }
        peaks = {
            words: pd.concat(
                {trial: pd.Series(x[key].max(axis=(1, 2))) for trial, x in circuits.items()}
            )
            for key, words in (("no_go", "NoGo"), ("gpe", "GPe"))
        }
        lengths = lab.sessions(100, weight).set_index("session")["length"]
        samples = {
            f"maximum {words}, trial {trial}": x[trial]
            for words, x in peaks.items()
            for trial in circuits
        }
        samples |= {f"length of session {i}": lengths[i] for i in (17, 29, 60)}
        gap, decays = peaks["NoGo"] - peaks["GPe"], above(lengths[60], lengths[29])
        if weight == LARGE:
            claim = "With a large W, NoGo exceeds GPe by a growing gap, and performance decays"
            holds = above(gap[6000], gap[1500]) and above(gap[1500], [0]) and decays
            caveat = "the gap first shrinks, and grows only late" * above(gap[600], gap[1500])
        else:
            claim = "With a small W, NoGo stays below GPe, and performance decays less"
            large = lab.sessions(100, LARGE).query("session == 60")["length"]
            holds = gap.groupby(level=0).mean().max() < 0 and above(large, lengths[60])
            caveat = "there is no decay at all" * (not decays)
        panels = (
            lines(
                {words: x.groupby(level=0) for words, x in peaks.items()},
                "trial",
                "maximum",
                f"W = {weight}",
            ),
            lines({"": lengths.groupby(level=0)}, "session", "steps in the session"),
        )
        report(found, name, claim, holds, samples, *panels, caveat=caveat)


def degrading(lab: Lab, found: Findings) -> None:
    circuits = {trial: whole_circuit(x, LARGE) for trial, x in lab.snapshots(100, LARGE).items()}
    cells = {"magazine in state 11": (10, 2), "poke in state 1": (0, 0)}
    samples = {
        f"chance of the {name}, trial {trial}": circuits[trial]["choice"][:, *cell]
        for name, cell in cells.items()
        for trial in (600, 1500, 6000)
    }
    holds = all(
        above(*(samples[f"chance of the {name}, trial {x}"] for x in (1500, 6000)))
        for name in cells
    )
    samples["GPi units at 0 in state 11, trial 6000"] = (circuits[6000]["gpi"][:, 10] == 0).sum(
        axis=1
    )
    panels = [
        image(by_unit(circuits[trial][key].mean(axis=0), "state"), f"{words}, trial {trial}", top)
        for trial in (600, 6000)
        for key, words, top in (
            ("gpe", "GPe", 0.1),
            ("gpi", "GPi", 0.8),
            ("choice", "choices", 0.7),
        )
    ]
    report(found, "6c-d", "Preferences degrade under long training", holds, samples, *panels)


def other_weights(lab: Lab, found: Findings) -> None:
    curves = {
        (to_gpi, weight): lab.curves(100, feedback_weight=weight, gpe_to_gpi=to_gpi)
        for to_gpi in (1, 3)
        for weight in (LARGE, SMALL)
    }
    lengths = {key: _at(x, 1500, "length") for key, x in curves.items()}
    report(
        found,
        "S1-S4",
        "Weights of 1 and 3 from GPe to GPi also work",
        all(_at(x, 1500, "rewarded").mean() > 0.8 for x in curves.values()),
        {
            f"{words}, gpe_to_gpi = {to_gpi}, W = {weight}, trials 1401-1500": _at(x, 1500, measure)
            for (to_gpi, weight), x in curves.items()
            for measure, words in _MEASURES.items()
        },
        *(
            lines(
                {f"W = {w}": curves[to_gpi, w].groupby("trial")["length"] for w in (LARGE, SMALL)},
                "trial",
                "trial length",
                f"gpe_to_gpi = {to_gpi}",
            )
            for to_gpi in (1, 3)
        ),
        caveat="the order of Figure 4a reverses at a weight of 1"
        * above(lengths[1, SMALL], lengths[1, LARGE]),
    )


def stronger_stn(lab: Lab, found: Findings) -> None:
    fixes = {
        f"W = {weight}": {"feedback_weight": weight, "stn_to_gpe": 1.5} for weight in (0.66, 0.37)
    }
    shares = {
        name: paused_share(lab.stages(100, "daeb", **fix))["late"] for name, fix in fixes.items()
    }
    curves = {name: lab.curves(100, "daeb", 1500, None, **fix) for name, fix in fixes.items()}
    lengths = {name: _at(x, 1500, "length") for name, x in curves.items()}
    report(
        found,
        "S5-S6",
        "A weight of 1.5 from STN to GPe gives the same pattern",
        above(*shares.values()) and above(*lengths.values()),
        {f"paused share of GPe, {name}, late": x for name, x in shares.items()}
        | {f"trial length, {name}, trials 1401-1500": x for name, x in lengths.items()},
        bars(shares, "paused share of GPe"),
        lines(
            {name: x.groupby("trial")["length"] for name, x in curves.items()},
            "trial",
            "trial length",
        ),
    )
