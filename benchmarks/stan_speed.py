"""`sample` beside CmdStan, on the same model, priors, data and cores.

CMDSTAN=<its folder> python -m benchmarks.stan_speed [--large-draws N]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import rlmaps as rl
from benchmarks.calibration import HIGHEST
from benchmarks.measure import Targets, cpu_seconds, machine, row
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.inference.nuts.construction import hierarchy_of
from rlmaps.inference.nuts.hierarchy import Density
from rlmaps.inference.nuts.posterior import episodes_of
from rlmaps.inference.nuts.sample import population_of
from rlmaps.inference.population import Structure
from rlmaps.problem.definition import Problem
from rlmaps.runtime.chunks import thread_count

PER_TRIAL = "Stan, per trial"
# A smaller effective sample size is too rough to divide by.
LEAST_SIZE = 100
_TUNED = "STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true"


def timed(*command: Any, **options: Any) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)
    return time.perf_counter() - start


def build(name: str, folder: Path) -> float:
    """CmdStan's own libraries and precompiled header are built first, and not counted."""
    for stem in (f"{name}_first", name):
        shutil.copy(Path(__file__).parent / "stan" / f"{name}.stan", folder / f"{stem}.stan")
        flags = _TUNED * ("per_trial" not in name)
        seconds = timed("make", *flags, folder / stem, cwd=os.environ["CMDSTAN"])
        if flags:
            shutil.copy(folder / stem, folder / name)
            break
    return seconds


def stan(
    program: Path, table: pd.DataFrame, chains: int, draws: int, centred: bool
) -> tuple[float, pd.DataFrame]:
    subjects = table["subject"].nunique()
    data = {
        name: table[name].to_numpy().reshape(subjects, -1).tolist() for name in ("choice", "reward")
    }
    data |= {"subjects": subjects, "trials": len(table) // subjects, "centred": int(centred)}
    path = program.with_suffix(".json")
    path.write_text(json.dumps(data))
    outputs = [program.with_suffix(f".{chain}.csv") for chain in range(chains)]

    def run(chain: int) -> None:
        lengths = f"num_warmup={draws}", f"num_samples={draws}"
        timed(
            program,
            "sample",
            *lengths,
            "data",
            f"file={path}",
            "random",
            "seed=1",
            f"id={chain + 1}",
            "output",
            f"file={outputs[chain]}",
        )

    start = time.perf_counter()
    with ThreadPoolExecutor(thread_count(None)) as pool:
        list(pool.map(run, range(chains)))
    seconds, frames = time.perf_counter() - start, [pd.read_csv(x, comment="#") for x in outputs]

    def of(pattern: str) -> np.ndarray:
        return np.stack([frame.filter(regex=f"^{pattern}").to_numpy() for frame in frames])

    found: dict[str, Any] = {}
    for i, (name, high) in enumerate(HIGHEST.items()):
        found[f"{name}_group"] = ("chain", "draw"), high * expit(of("mu")[..., i])
        found[f"{name}_sd"] = ("chain", "draw"), of("sigma")[..., i]
        if of("within").size:
            found[f"{name}_within_sd"] = ("chain", "draw"), of("within")[..., i]
        found[name] = ("chain", "draw", "subject"), of(name)
    tree = xr.DataTree.from_dict(
        {"posterior": xr.Dataset(found, {"subject": range(1, subjects + 1)})}
    )
    return seconds, rl.summarise(tree).set_index("quantity")


def race(folder: Path, subjects: int, trials: int, draws: int, targets: Targets) -> float:
    """Returns the time that the per-trial program took, which only runs with 1,000 draws."""
    table = rl.simulate("delta", "reversal", subjects=subjects, trials=trials, quiet=True)
    size = f"{subjects} × {trials}"
    table.to_csv(folder / f"{subjects}.csv", index=False)
    chains = 4 if draws >= 1000 else 2
    rl.sample("delta", table, draws=400, retries=0, as_tree=True, quiet=True)
    start = time.perf_counter()
    tree = rl.sample("delta", table, as_tree=True, quiet=True)
    results = {"rlmaps": (time.perf_counter() - start, rl.summarise(tree).set_index("quantity"))}
    for centred in (False, True):
        results[f"Stan, tuned, {'' if centred else 'non-'}centred"] = stan(
            folder / "tuned", table, chains, draws, centred
        )
    if draws >= 1000:
        results[PER_TRIAL] = stan(folder / "per_trial", table, chains, draws, False)
    sizes = {name: summary["ess_bulk"].min() for name, (_, summary) in results.items()}
    rates = {name: sizes[name] / results[name][0] for name in results if sizes[name] >= LEAST_SIZE}
    ours = rates["rlmaps"]
    for name, (seconds, _) in results.items():
        speed = (f"{rates[name]:.2f}", f"{ours / rates[name]:.1f}") if name in rates else ("", "")
        row(size, name, f"{seconds:.1f}", f"{sizes[name]:,.0f}", *speed)
    tuned = [name for name in rates if "tuned" in name]
    if not tuned:
        targets.check(False, f"{size}: no tuned program has mixed, so there is no ratio")
        return 0.0
    best = max(tuned, key=rates.__getitem__)
    targets.check(
        ours >= 2 * rates[best], f"{size}: {ours / rates[best]:.1f}× the better tuned one, of 2×"
    )
    if PER_TRIAL in rates:
        ratio = ours / rates[PER_TRIAL]
        targets.check(ratio >= 8, f"{size}: {ratio:.0f}× the per-trial program, of 8×")
    a, b = results["rlmaps"][1], results[PER_TRIAL if PER_TRIAL in rates else best][1]
    z = (a["mean"] - b["mean"]) / np.sqrt(
        a["sd"] ** 2 / a["ess_bulk"] + b["sd"] ** 2 / b["ess_bulk"]
    )
    targets.check(
        z.std() < 1.3 and z.abs().max() < 4.5,
        f"{size}: means differ by {z.std():.2f} Monte Carlo errors (SD), at most "
        f"{z.abs().max():.1f}",
    )
    return results.get(PER_TRIAL, [0.0])[0]


def gradient(subjects: int) -> None:
    """Prints the CPU time of the posterior's gradient, and the peak memory."""
    table = rl.simulate("delta", "reversal", subjects=subjects, trials=100, quiet=True)
    population = population_of(Problem.of("delta", rl.read(table), {}), Structure())
    hierarchy = hierarchy_of(population)
    program = CompiledOnce(jax.grad(lambda x, density: density(x)))
    with jax.enable_x64(True):
        density = Density(hierarchy, *episodes_of(population), hierarchy.coordinates(), 1.0)
        given = jax.device_put((np.zeros(sum(hierarchy.sizes)), density))
        program(*given)
        seconds, _ = cpu_seconds(lambda: [program(*given).block_until_ready() for _ in range(500)])
    status = Path("/proc/self/status").read_text()
    print(seconds / 500, int(status.split("VmHWM:")[1].split()[0]) / 1e3)


def growth(targets: Targets) -> None:
    """Each size runs in a process of its own, which has its own peak of memory."""
    found = {}
    print(
        "\n| Subjects × 100 trials | CPU time per gradient, µs | Peak memory, MB |\n|---|---|---|"
    )
    for subjects in (200, 2000):
        output = subprocess.run(
            [sys.executable, "-m", "benchmarks.stan_speed", "--gradient", str(subjects)],
            check=True,
            capture_output=True,
        ).stdout
        found[subjects] = seconds, memory = np.array(output.split(), float)
        print(f"| {subjects:,} | {seconds * 1e6:,.0f} | {memory:,.0f} |")
    time_ratio, memory_ratio = found[2000] / found[200]
    targets.check(
        max(time_ratio, memory_ratio) <= 11,
        f"10× the subjects: {time_ratio:.1f}× the time, {memory_ratio:.1f}× the memory",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--large-draws",
        type=int,
        default=400,
        help="Stan's warm-up and draws on the large table; below 1000 it runs two chains",
    )
    parser.add_argument("--gradient", type=int, help="only time the gradient, for so many subjects")
    given, targets = parser.parse_args(), Targets()
    if given.gradient:
        return gradient(given.gradient)
    print(
        machine(),
        "\n\n| Data | Sampler | Seconds | Smallest bulk ESS | Per second | rlmaps is faster by |\n"
        + "|---" * 6
        + "|",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compiling, _ = (build(program, folder) for program in ("per_trial", "tuned"))
        theirs = compiling + race(folder, 20, 100, 1000, targets)
        environment = os.environ | {"XDG_CACHE_HOME": name}
        ours = timed(
            sys.executable,
            "-m",
            "rlmaps",
            "sample",
            "delta",
            folder / "20.csv",
            "--out",
            folder / "p.nc",
            env=environment,
        )
        targets.check(
            theirs >= 4 * ours,
            f"cold start to a saved posterior: {ours:.1f} s against {theirs:.1f} s, "
            f"{theirs / ours:.1f}× of 4×",
        )
        race(folder, 200, 300, given.large_draws, targets)
    growth(targets)
    targets.finish()


if __name__ == "__main__":
    main()
