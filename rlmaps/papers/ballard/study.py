"""The whole reproduction."""

import os

from rlmaps.papers.ballard import behaviour, brain, events
from rlmaps.papers.findings import Findings
from rlmaps.runtime.chunks import progress


def run(data: str | os.PathLike[str] | None, seed: int, quiet: bool) -> Findings:
    found = Findings(simulated=data is None)
    if data is None:
        trials = events.simulated_trials(seed)
        found.paragraphs.append(
            "Ballard, Wagner & McClure (2019), on SIMULATED subjects who follow value_spread. "
            "These numbers show the analysis, and say nothing about the paper. The real files "
            "are OpenNeuro ds001590 (doi:10.18112/openneuro.ds001590.v1.0.1); give that folder "
            "to --data."
        )
    else:
        trials = events.real_trials(data)
        clocked = sorted(set(trials["subject"]) - set(events.with_sound_times(trials)["subject"]))
        found.paragraphs.append(
            "Ballard, Wagner & McClure (2019), on the events of OpenNeuro ds001590. The paper "
            "includes subjects with clock times for reaction times "
            f"({', '.join(clocked) or 'none here'}), so the models are compared with and without "
            "them. False alarms are not in these files."
        )
    with progress(3, "Reproducing", quiet) as bar:
        latents = behaviour.analyse(trials, found)
        bar.update()
        found.paragraphs.append(
            "On the real data the published ranking needs that late value: it does not follow "
            "from the paper's equations. The `feature` model of rlmaps follows the equations."
        )
        brain.regressors(trials, found)
        bar.update()
        brain.patterns(latents, found, seed)
    return found
