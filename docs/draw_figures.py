"""Redraws the manual's figures, from the same calls that its pages show.

python -m docs.draw_figures
"""

import os
from pathlib import Path

import rlmaps as rl
from rlmaps.results.figures import render

FOLDER = Path(__file__).parent / "figures"
MICE = FOLDER.parent.parent / "examples/simulated_mice.csv"


def keep(result: rl.Result, **names: str) -> None:
    for file, name in names.items():
        (FOLDER / f"{file}.png").write_bytes(render(result.figures[name], "png", dpi=110))


def main() -> None:
    keep(rl.recover("delta", "reversal", datasets=1000), recovery="recovery")
    keep(rl.check(["delta", "wsls"], MICE, simulate_in="reversal"), checks="checks")
    ballard = rl.reproduce("ballard2019", data=Path(os.environ["RLMAPS_DATA"]) / "ballard2019")
    keep(ballard, ballard_ranking="model_ranking")
    keep(
        rl.reproduce("costa2023"),
        costa_behaviour="behaviour",
        costa_recovery="recovery_imprecise_map",
    )
    keep(
        rl.reproduce("song2025"), song_pauses="figure_2c", song_boost="figure_5j-k", song_map="map"
    )


if __name__ == "__main__":
    main()
