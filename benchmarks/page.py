"""Runs the benchmarks, and writes what they print into docs/benchmarks.md, with its figures.

python -m benchmarks.page [NAME ...]

Without names it runs all that this machine can. The others keep their last results.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from rlmaps.plots.style import panels
from rlmaps.results.figures import render, styled

DOCS = Path(__file__).parent.parent / "docs"
PAGE = DOCS / "benchmarks.md"
_BLOCK = r"(<!-- benchmarks\.({}) -->\n)(.*?)(<!-- end -->)"


def can_run(name: str) -> bool:
    needs = {"stan_speed": "CMDSTAN" in os.environ, "gpu": jax.default_backend() == "gpu"}
    needs["sessions"] = needs["stan_speed"] and "RLMAPS_DATA" in os.environ
    needs["prediction"] = {"TORCH_PYTHON", "RLMAPS_DATA"} <= os.environ.keys()
    return needs.get(name, True)


def refresh(name: str) -> bool:
    """Whether its targets were met. One that crashes leaves the page as it was."""
    print(f"Running benchmarks.{name}", file=sys.stderr)
    run = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"], stdout=subprocess.PIPE, text=True
    )
    if run.returncode and "**Missed**" not in run.stdout:
        return False
    text = re.sub(r" +\n", "\n", run.stdout).strip()
    PAGE.write_text(
        re.sub(
            _BLOCK.format(name),
            lambda old: f"{old[1]}{text}\n{old[4]}",
            PAGE.read_text(),
            flags=re.S,
        )
    )
    return not run.returncode


def rows_of(name: str) -> list[list[str]]:
    block = re.findall(_BLOCK.format(name), PAGE.read_text(), re.S)[0][2]
    return [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in block.splitlines()
        if line.startswith("| ")
    ]


@styled
def fitting_figure() -> Figure:
    """The first case of each model in the table of fits."""
    header, *rows = rows_of("fit_speed")
    firsts = {cells[0]: cells for cells in reversed(rows)}
    figure, axes = panels(
        2, size=(3.6, 1.8), title="CPU time to fit one data set of 200 trials", left=1.1
    )
    for ax, cells in zip(axes, reversed(firsts.values()), strict=True):
        times = np.array([float(cell.split()[0]) for cell in cells[3:7]])
        names = ["rlmaps", *(f"{name} + SciPy" for name in header[4:6]), "cpm-toolbox"]
        ax.bar_label(ax.barh(names, times, log=True), [f"{x:.3g}" for x in times], padding=2)
        ax.set(title=cells[0], xlabel="milliseconds", xlim=(times.min() / 3, times.max() * 5))
        ax.invert_yaxis()
    return figure


def main() -> None:
    known = [block[1] for block in re.findall(_BLOCK.format(r"\w+"), PAGE.read_text(), re.S)]
    if unknown := set(sys.argv[1:]) - set(known):
        raise SystemExit(
            f"No such benchmark: {', '.join(unknown)}. Choose from {', '.join(known)}."
        )
    failed = [name for name in sys.argv[1:] or filter(can_run, known) if not refresh(name)]
    (DOCS / "figures/fitting.svg").write_bytes(render(fitting_figure(), "svg"))
    raise SystemExit(f"Failed, or missed a target: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
