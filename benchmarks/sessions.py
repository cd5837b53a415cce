"""Sessions within subjects: `sample` beside release 0.2.1 and Stan, and the cost of `em`.

RLMAPS_DATA=<folder> CMDSTAN=<folder> python -m benchmarks.sessions [trepka] [stan] [cost] [growth]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rlmaps as rl
from benchmarks import stan_speed
from benchmarks.measure import Targets, clocked, cpu_seconds, row, run_parts
from benchmarks.release import HERE, released
from benchmarks.soundness.conclusions import with_sessions

MODEL = "forgetting+bias"
# It runs under either version, in a process that has its own peak of memory.
_RUN = """
import json, resource, sys, time
import rlmaps as rl
model, path, options = json.loads(sys.argv[1])
data, start = rl.read(path, by="session"), time.process_time()
if "method" in options:
    fit = rl.fit(model, data, quiet=True, **options)
    found = {"converged": bool(fit.table["converged"].all())}
else:
    tree = rl.sample(model, data, as_tree=True, quiet=True, **options)
    found = {"converged": bool(tree.posterior.attrs["converged"])}
found |= {"seconds": time.process_time() - start}
found |= {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}
summary = fit.tables["population"] if "method" in options else rl.summarise(tree)
print(json.dumps(found | {"summary": summary.to_dict("list")}))
"""


def run(source: Path, model: str, path: Path, **options: Any) -> dict[str, Any]:
    """CPU seconds with compilation, the peak of memory in MB, and the summary."""
    command = [sys.executable, "-c", _RUN, json.dumps([model, str(path), options])]
    environment = os.environ | {"PYTHONPATH": str(source)}
    found = json.loads(subprocess.check_output(command, cwd=source, env=environment))
    return found | {"summary": pd.DataFrame(found["summary"]).set_index("quantity")}


def _mice() -> Path:
    return Path(os.environ["RLMAPS_DATA"], "trepka2021/trials.csv")


def _rate(data: str, name: str, seconds: float, summary: pd.DataFrame) -> float:
    size = summary["ess_bulk"].min()
    row(data, name, f"{seconds:,.0f}", f"{size:,.0f}", f"{size / seconds:.2f}")
    return float(size / seconds)


def _agree(targets: Targets, data: str, pooled: dict[str, Any], sampled: dict[str, Any]) -> None:
    """A spread counts as determined if its posterior's SD is under a third of its mean."""
    both = sampled["summary"].join(pooled["summary"]["estimate"], how="inner")
    is_mean = both.index.str.endswith("_group")
    is_spread = both.index.str.endswith("_sd") & (both["sd"] < both["mean"] / 3)
    gaps = (both["estimate"] - both["mean"]).abs() / both["sd"]
    targets.check(
        gaps[is_mean | is_spread].max() <= 0.5,
        f"{data}: `em` is within {gaps[is_mean].max():.2f} posterior SD of `sample` on "
        f"{is_mean.sum()} means, and {gaps[is_spread].max():.2f} on {is_spread.sum()} spreads, "
        "of 0.5",
    )


def trepka(targets: Targets) -> None:
    row("Data", "Sampler", "CPU seconds", "Smallest bulk ESS", "Per second", header=True)
    now = run(HERE, MODEL, _mice())
    with released() as old:
        before = run(old, MODEL, _mice(), chains=2, retries=0)
    ours, theirs = (
        _rate("Trepka", name, x["seconds"], x["summary"])
        for name, x in (("rlmaps", now), ("0.2.1, two chains", before))
    )
    targets.check(ours >= 10 * theirs, f"Trepka: {ours / theirs:.0f}× release 0.2.1, of 10×")
    targets.check(now["converged"], "Trepka: it converges by default")
    _agree(targets, "Trepka", run(HERE, MODEL, _mice(), method="em"), now)


def stan(targets: Targets) -> None:
    """Both sides are compiled beforehand, and their time is that of the clock."""
    table = with_sessions(np.random.default_rng(0), 1, 40, 650)
    options: Any = {"by": "session", "as_tree": True, "quiet": True}
    row("Data", "Sampler", "Seconds", "Smallest bulk ESS", "Per second", header=True)
    with tempfile.TemporaryDirectory() as name:
        folder, sessions = Path(name), table.assign(subject=table["session"])
        stan_speed.build("sessions", folder)
        rl.sample("delta", table, draws=400, retries=0, **options)
        seconds, tree = clocked(rl.sample, "delta", table, **options)
        ours = _rate("40 × 650", "rlmaps", seconds, rl.summarise(tree))
        found = stan_speed.stan(folder / "sessions", sessions, 2, 1000, centred=True)
        ratio = ours / _rate("40 × 650", "Stan, tuned", *found)
        targets.check(ratio >= 50, f"One mouse: {ratio:.0f}× Stan, tuned, of 50×")


def cost(targets: Targets) -> None:
    """Trepka's sessions within their mice, and each as a subject of its own."""
    table = pd.read_csv(_mice())
    alone = table.assign(mouse=table["mouse"] + table["session"].astype(str))
    each = [rl.read(table, by="session"), rl.read(alone)]
    three, one = np.min(
        [[cpu_seconds(rl.fit, MODEL, x, method="em", quiet=True)[0] for x in each] for _ in "abc"],
        axis=0,
    )
    targets.check(
        three <= 3 * one,
        f"Trepka, warm: `em` takes {three:.1f} CPU seconds on three levels and {one:.1f} without "
        f"the mice, {three / one:.2f}× of at most 3×",
    )


def growth(targets: Targets) -> None:
    row("Mice × 30 × 500", "Method", "CPU seconds", "Peak memory, MB", "Converged", header=True)
    found: dict[Any, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for mice in (10, 100):
            path = Path(folder, "t.csv")
            with_sessions(np.random.default_rng(0), mice, 30, 500).to_csv(path, index=False)
            for method, options in (("em", {"method": "em"}), ("nuts", {})):
                own = found[mice, method] = run(HERE, "delta", path, **options)
                amounts = (f"{own[x]:,.0f}" for x in ("seconds", "memory"))
                row(mice, f"`{method}`", *amounts, "yes" if own["converged"] else "no")
    for method in ("em", "nuts"):
        few, many = found[10, method], found[100, method]
        time, memory = (many[x] / few[x] for x in ("seconds", "memory"))
        targets.check(
            many["converged"] and max(time, memory) <= 11,
            f"`{method}` converges on 10× the mice, in {time:.1f}× the time and {memory:.1f}× the "
            "memory",
        )
    _agree(targets, "100 mice", found[100, "em"], found[100, "nuts"])


if __name__ == "__main__":
    run_parts(__doc__, trepka, stan, cost, growth)
