"""Runs the studies, and writes their lines into docs/validation.md. Other lines are kept."""

import argparse
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np

from benchmarks.soundness import STUDIES, Mean, Study

PAGE = Path(__file__).parents[2] / "docs" / "validation.md"
_HEADER = "| Study | What is measured | Result | Monte Carlo error | Required | Studies |\n"
_HEADER += "|---" * 6 + "|\n"
_TABLE = re.compile(r"(?<=<!-- soundness -->\n).*?(?=<!-- end -->)", re.S)


def declared() -> list[Study]:
    """By module, and within a module from top to bottom."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            importlib.import_module(f"benchmarks.soundness.{module.name}")
    return sorted(STUDIES.values(), key=lambda x: (x.name.partition(".")[0], x.place))


def line(name: str, figure: Mean, values: np.ndarray) -> str:
    values = values[~np.isnan(values)]
    mean, error = values.mean(), values.std() / np.sqrt(max(len(values) - 1, 1))
    limits = {"at least": figure.at_least, "at most": figure.at_most}
    required = ", ".join(f"{word} {figure.show(x)}" for word, x in limits.items() if np.isfinite(x))
    result = figure.show(mean) + " **Missed**" * (not figure.is_met(mean))
    about = figure.about.replace("|", r"\|")
    return (
        f"| `{name}` | {about} | {result} | {figure.show(error)} | {required} | {len(values)} |\n"
    )


def write(name: str, lines: list[str]) -> None:
    """The lines of a study that is no longer declared are dropped."""
    page = PAGE.read_text()
    old, table = _TABLE.findall(page)[0].splitlines(keepends=True), _HEADER
    for study in declared():
        kept = [row for row in old if row.startswith(f"| `{study.name}` |")]
        table += "".join(lines if study.name == name else kept)
    PAGE.write_text(_TABLE.sub(lambda _: f"\n{table}\n", page))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soundness", description=__doc__)
    parser.add_argument("names", nargs="*", help="modules, or single studies as module.study")
    parser.add_argument("--studies", type=int, help="how often to run each, if not its own number")
    given = parser.parse_args()
    known = {study.name: {study.name, study.name.partition(".")[0]} for study in declared()}
    if unknown := set(given.names).difference(*known.values()):
        parser.error(f"no such study: {', '.join(unknown)}. Choose from {', '.join(known)}.")
    missed = []
    for name in (x for x, names in known.items() if not given.names or names & set(given.names)):
        pairs = zip(STUDIES[name].figures, STUDIES[name].run(given.studies).T, strict=True)
        lines = [line(name, figure, values) for figure, values in pairs]
        print(*lines, sep="", end="", flush=True)
        write(name, lines)
        missed += [name] * any("**Missed**" in each for each in lines)
    raise SystemExit(f"Missed a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
