"""Times every built-in model and part, measures its recovery, and writes docs/model_pages.md.

python -m benchmarks.presets [NAME ...]

With names, the other models keep their last results.
"""

import re
import sys
import time
from pathlib import Path

import rlmaps as rl
from benchmarks.measure import machine
from rlmaps.builtin.presets import PRESETS
from rlmaps.problem.describe import usual_task

SMALL, LARGE = 20, 200
PAGE = Path(__file__).parent.parent / "docs/model_pages.md"


def measure(name: str) -> tuple[str, str]:
    """Its row in the table of times, and its section."""
    (task, settings), seconds = PRESETS[name], []
    for subjects in (LARGE, SMALL):
        for _ in range(1 + (subjects == LARGE)):
            start = time.perf_counter()
            trials = rl.simulate(name, task, subjects=subjects, settings=settings, quiet=True)
            simulating = time.perf_counter() - start
        if subjects == LARGE:
            seconds.append(simulating)
            rl.recover(name, task, datasets=LARGE, settings=settings, max_iterations=1, quiet=True)
            start = time.perf_counter()
            recovery = rl.recover(name, task, datasets=LARGE, settings=settings, quiet=True).table
        else:
            rl.fit(name, trials, max_iterations=1, quiet=True)
            start = time.perf_counter()
            rl.fit(name, trials, quiet=True)
        seconds.append(time.perf_counter() - start)
    cells = [f"{len(trials) // SMALL:,}", *(f"{x:.2f}" for x in (seconds[2], *seconds[:2]))]
    rows = [
        f"| `{x.parameter}` | {x.rank_correlation:.2f}{' (poor)' * (x.rank_correlation < 0.5)} | "
        f"{x.flagged:.0%} |"
        for x in recovery.itertuples()
    ]
    described = rl.models(name).partition("\n\n")[2]
    section = [
        f"## {name}",
        "",
        "```text",
        described,
        "```",
        "",
        f"Recovery in `{usual_task(name)}`:",
        "",
    ]
    section += ["| Parameter | Rank correlation | Flagged |", "|---|---|---|", *rows]
    return f"| [{name}](#{name.replace('+', '')}) | {' | '.join(cells)} |", "\n".join(section)


def last_results() -> dict[str, tuple[str, str]]:
    head, *sections = PAGE.read_text().rstrip().split("\n\n## ")
    rows = {x[1]: x[0] for x in re.finditer(r"^\| \[(.+?)\].*", head, re.MULTILINE)}
    return {(name := x.partition("\n")[0]): (rows[name], f"## {x}") for x in sections}


def main() -> None:
    if unknown := set(sys.argv[1:]) - PRESETS.keys():
        raise SystemExit(f"No such model: {', '.join(unknown)}.")
    rows, sections, kept = [], [], last_results() if sys.argv[1:] else {}
    for name in PRESETS:
        row, section = kept[name] if name in kept.keys() - sys.argv[1:] else measure(name)
        print(row, flush=True)
        rows.append(row)
        sections.append(section)
    head = [
        "# Model pages",
        "",
        "`python -m benchmarks.presets` writes this page from the code. Recovery is by maximum "
        "likelihood, of",
        f"{LARGE} simulated subjects with parameters from the typical ranges. Times are warm, in "
        "seconds, on",
        machine(),
        "",
        f"| Model | Steps each | Fit {SMALL} | Simulate {LARGE} | Simulate and fit {LARGE} |",
        "|---" * 5 + "|",
    ]
    PAGE.write_text("\n".join([*head, *rows]) + "\n\n" + "\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
