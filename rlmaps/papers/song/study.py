"""The whole reproduction."""

import os

import rlmaps as rl
from rlmaps.papers.findings import Findings
from rlmaps.papers.song import cues, pauses, reversals, survey, training
from rlmaps.papers.song.experiments import Lab
from rlmaps.runtime.chunks import progress

ANALYSES = (
    pauses.activity,
    pauses.threshold,
    pauses.rate_against_pauses,
    cues.rate_against_pauses,
    pauses.pooling,
    pauses.action_specific,
    pauses.selection,
    cues.responses,
    cues.changes_against_pauses,
    cues.learning,
    training.learning,
    training.gain_step,
    reversals.sessions,
    reversals.drive,
    reversals.boost,
    reversals.as_released,
    reversals.flattening,
    training.long_training,
    training.degrading,
    training.other_weights,
    training.stronger_stn,
    pauses.usual_state,
    survey.survey,
)


def run(data: str | os.PathLike[str] | None, seed: int, quiet: bool) -> Findings:
    if data is not None:
        raise rl.RlmapsError(
            "song2025 is all simulation, and takes no data. To fit an animal: rlmaps fit daeb DATA"
        )
    # The paper's own figures are simulations, so these can bear them out.
    found, lab = Findings(simulated=False), Lab(seed)
    with progress(len(ANALYSES), "Simulating", quiet) as bar:
        for analysis in ANALYSES:
            analysis(lab, found)
            bar.update()
    found.paragraphs[:0] = _summary(found)
    return found


def _summary(found: Findings) -> list[str]:
    table = found.table()
    figures = table.groupby(table["quantity"].str.partition(":")[0], sort=False).first()
    verdicts = [
        f"{verdict}: {', '.join(rows.index)}" for verdict, rows in figures.groupby("verdict")
    ]
    caveats = figures["caveat"][figures["caveat"] != ""]
    return [
        "The simulated figures of Song et al. (2025), with at least 100 runs for each condition. "
        "The animal recordings (Figures 5a-f, S12 and parts of 2d and 3) are not covered. Claims "
        "are compared in direction only.",
        "\n".join(["The paper's claim", *(f"  {line}" for line in verdicts)]),
        "\n".join(["Caveats", *(f"  {name}: {words}" for name, words in caveats.items())]),
        "The feedback weight W is applied once throughout, as the paper describes. The authors' "
        "code applies it twice after the first reversal, which ends the pauses; 5j-k_double_W "
        "has those results.",
    ]
