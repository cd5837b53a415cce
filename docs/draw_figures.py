"""Redraws the manual's figures, from the same calls that its pages show.

python -m docs.draw_figures
"""

import os
from pathlib import Path

import rlmaps as rl
from rlmaps.results.figures import render

FOLDER = Path(__file__).parent / "figures"


def keep(result: rl.Result | rl.Fit, **names: str) -> None:
    for file, name in names.items():
        (FOLDER / f"{file}.png").write_bytes(render(result.figures[name], "png", dpi=110))


def main() -> None:
    keep(rl.recover("delta", "reversal", datasets=1000), recovery="recovery")
    model, rates = "delta(learning_rate ~ laser)", {"laser_off": 0.5, "laser_on": 0.2}
    mice = rl.simulate(
        model,
        "reversal",
        subjects=12,
        trials=400,
        settings={"condition": "laser"},
        fix={f"learning_rate_{level}": rate for level, rate in rates.items()},
        bounds={"inverse_temperature": (3, 6)},
    )
    keep(rl.fit(model, mice), laser="estimates")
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
