"""Large jobs on the GPU, each beside this machine's own CPU. It needs no network and no ArviZ.

python -m benchmarks.gpu [--scale SHARE] [--job N]
"""

import argparse
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import rlmaps as rl
from benchmarks.measure import Targets, machine, row

SIX = "forgetting+lapse+stickiness"


@dataclasses.dataclass(frozen=True)
class Job:
    """The CPU gets a smaller job where the whole would take minutes. Nothing is extrapolated."""

    name: str
    run: Callable[..., Any]
    size: int
    cpu_size: int
    wanted_seconds: float | None = None


def recover(model: str, task: str, size: int, **options: Any) -> Any:
    return rl.recover(model, task, datasets=size, quiet=True, **options)


def agents(size: int, **options: Any) -> Any:
    fix = {"feedback_weight": 0.9}
    return rl.sweep("daeb", "instrumental", runs=size, fix=fix, every=100, quiet=True, **options)


def nuts(size: int, **options: Any) -> Any:
    trials = rl.simulate("delta", "reversal", subjects=size, trials=100, quiet=True, **options)
    short = {"warmup": 200, "draws": 200, "retries": 0}
    return rl.sample("delta", trials, as_tree=True, quiet=True, **short, **options)


delta = functools.partial(recover, "delta", "reversal", trials=200, starts=4)
six = functools.partial(recover, SIX, "reversal", trials=200, starts=4)
rats = functools.partial(recover, "imprecise_map", "devaluation", method="wls", starts=1)
JOBS = (
    Job("Simulate and fit `delta`", delta, 100_000, 100_000, 0.5),
    Job("The same", delta, 1_000_000, 1_000_000, 4),
    Job("Six parameters", six, 100_000, 10_000),
    Job("Costa's rats, one start", rats, 1_000_000, 20_000),
    Job("Song's agents, 1,500 trials", agents, 100_000, 20_000),
    Job("NUTS, 4 × (200 + 200) draws", nuts, 2_000, 2_000),
)


def warm_seconds(job: Job, size: int, device: str) -> float:
    for _ in range(2):
        start = time.perf_counter()
        job.run(size, device=device)
    return time.perf_counter() - start


def agreement(size: int, targets: Targets) -> None:
    ours, theirs = (delta(size, device=x).tables["estimates"]["loglik"] for x in ("gpu", "cpu"))
    share = np.mean(np.abs(ours - theirs) < 1e-6)
    # Rounding in float32 may send a rare search to another optimum.
    targets.check(share >= 0.995, f"{share:.2%} of log-likelihoods agree with the CPU's to 1e-6")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="shrink every job, for a trial run")
    parser.add_argument("--job", type=int, action="append", help="only these jobs, from 0")
    given = parser.parse_args()
    targets = Targets()
    has_gpu = jax.default_backend() == "gpu"
    print(machine(), f"GPU: {jax.devices()[0].device_kind if has_gpu else 'none'}.\n")
    row("Job", "GPU: size", "Seconds", "CPU: size", "Seconds", header=True)
    for job in (JOBS[i] for i in given.job or range(len(JOBS))):
        size, cpu_size = (max(round(x * given.scale), 4) for x in (job.size, job.cpu_size))
        seconds = warm_seconds(job, size, "gpu") if has_gpu else None
        on_gpu = ("", "unmeasured") if seconds is None else (f"{size:,}", f"{seconds:.2f}")
        row(job.name, *on_gpu, f"{cpu_size:,}", f"{warm_seconds(job, cpu_size, 'cpu'):.2f}")
        if seconds and job.wanted_seconds and given.scale == 1:
            text = f"{size:,} data sets in {seconds:.2f} s, of at most {job.wanted_seconds} s"
            targets.check(seconds <= job.wanted_seconds, text)
    if has_gpu:
        agreement(max(round(20_000 * given.scale), 4), targets)
    targets.finish()


if __name__ == "__main__":
    main()
