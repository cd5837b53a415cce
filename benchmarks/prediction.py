"""The network and `discover`: their held-out scores on real data, and their speed.

RLMAPS_DATA=<folder> TORCH_PYTHON=<python> python -m benchmarks.prediction [PART ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rlmaps as rl
from benchmarks.measure import Targets, cpu_seconds, row, run_parts
from benchmarks.soundness.discovery import played
from rlmaps.builtin.models.network import Network
from rlmaps.data.quarters import usual_split
from rlmaps.discovery.search import Search
from rlmaps.discovery.variants import PARTS, RULES, TIES, Menu
from rlmaps.inference.estimates import Method
from rlmaps.inference.network import descent
from rlmaps.inference.network.streams import Seen
from rlmaps.problem.definition import Problem

_COLD_FIT = """
import sys, time, rlmaps as rl
trials, start = rl.read(sys.argv[2]), time.process_time()
rl.fit(sys.argv[1], trials, method="em", quiet=True)
print(time.process_time() - start)
"""


def _real(name: str, **reading: Any) -> rl.Dataset:
    return rl.read(Path(os.environ["RLMAPS_DATA"], name), **reading)


def _people(**reading: Any) -> rl.Dataset:
    return _real("dezfouli2019/trials.csv.gz", reset_at="block", unscored="trial == 1", **reading)


def _scores(data: rl.Dataset, hold_out: str) -> tuple[float, float, float]:
    """Of the discovered model, the network by itself, and the ceiling over that model."""
    options: Any = {"hold_out": hold_out, "quiet": True}
    searching, found = cpu_seconds(rl.discover, data, **options)
    best = found.table.iloc[0]
    training, alone = cpu_seconds(rl.compare, data, "network", **options)
    ceiling = rl.compare(data, best["model"], ceiling=True, **options).table.set_index("model")
    scores = (
        best["cv_likelihood"],
        alone.table["cv_likelihood"][0],
        ceiling["cv_likelihood"]["network"],
    )
    explained = ceiling["explained"][best["model"]]
    row("Model", "Parameters", "Per trial", "`explained`", "CPU seconds, cold", header=True)
    row(f"`{best['model']}`", best["k"], f"{scores[0]:.4f}", f"{explained:.3f}", f"{searching:.0f}")
    row("`network`", "", f"{scores[1]:.4f}", "", f"{training:.0f}")
    row("The ceiling over that model", "", f"{scores[2]:.4f}", "", "")
    return scores


def dezfouli(targets: Targets) -> None:
    print("Dezfouli's people, blocks 3, 6 and 9:\n")
    names, goals = ("the discovered model", "`network`", "the ceiling"), (0.766, 0.768, 0.768)
    for name, score, goal in zip(names, _scores(_people(), "split == 'test'"), goals, strict=True):
        targets.check(score >= goal, f"Dezfouli: {name} predicts {score:.4f} a trial, of {goal}")


def trepka(targets: Targets) -> None:
    print("Trepka's mice, even sessions, with one set of parameters for each mouse:\n")
    _scores(_real("trepka2021/trials.csv"), "session % 2 == 0")


def variants(targets: Targets) -> None:
    """The search goes on past its own end, to reach the count."""
    trials = played(np.random.default_rng(0), "dual_rate+trace+forgetting+bias", 50, 500)

    def search() -> Search:
        menu, nothing = Menu(RULES, PARTS, TIES), np.zeros(0, int)
        found = Search(menu, rl.read(trials), nothing, 12, Method("em", quiet=True))
        found.run(None, 300)
        return found

    seconds, found = cpu_seconds(search)
    largest = max(found.ranked, key=lambda x: len(found.scored[x].names))
    with tempfile.TemporaryDirectory() as folder:
        trials.to_csv(path := Path(folder, "t.csv"), index=False)
        one = float(subprocess.check_output([sys.executable, "-c", _COLD_FIT, str(largest), path]))
    targets.check(
        len(found.scored) >= 300 and seconds <= 30 * one,
        f"{len(found.scored)} variants on 50 × 500 trials take {seconds:.0f} CPU seconds with "
        f"compiling, and one cold `em` of the largest, `{largest}`, {one:.1f}: "
        f"{seconds / one:.1f}× of at most 30×",
    )


def torch(targets: Targets) -> None:
    """One training on Dezfouli's training blocks, of which a quarter is scored."""
    trials = Problem.of("network", _people(where="split == 'train'"), {}).trials
    rewards, checked, units = trials.columns["reward"], usual_split(trials), len(trials.labels)
    network = Network(scales=(("reward", float(rewards.mean()), float(rewards.std())),))
    streams = Seen.of(network, trials, None).streams(checked, 0)
    weights, penalty = descent.blank(streams, 16, 0), 4.0
    (cold, _), (warm, (_, ours)) = (
        cpu_seconds(descent.descend, weights, streams, units, penalty, 0) for _ in range(2)
    )
    settings = descent.updates_for(streams), units, penalty, descent.RATE, descent.TRAIT_RATE
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "given.npz"), Path(__file__).with_name("torch_network.py")
        np.savez(path, settings=settings, **streams._asdict(), **vars(weights))
        theirs = json.loads(
            subprocess.check_output([os.environ["TORCH_PYTHON"], "-I", script, path])
        )
    own, other = np.exp(np.array([ours, theirs["checked"]]) / checked.sum())
    targets.check(
        theirs["seconds"] >= 3 * warm and own >= other - 0.001,
        f"The network trains in {warm:.1f} CPU seconds warm ({cold:.1f} with compiling) to "
        f"{own:.4f} a trial, and in PyTorch {theirs['version']} in {theirs['seconds']:.1f} to "
        f"{other:.4f}: {theirs['seconds'] / warm:.1f}× of 3×",
    )


if __name__ == "__main__":
    run_parts(__doc__, variants, torch, dezfouli, trepka)
