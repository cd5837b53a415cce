"""Fits by hgfx and aind-dynamic-foraging-models, each with its own defaults.

`benchmarks.peers` runs this in their environment. A job comes as JSON on standard input.
"""

import json
import sys
import time
from typing import Any

import numpy as np

Job = dict[str, Any]


def hgfx_one_by_one(job: Job) -> Job:
    import hgfx

    start = time.process_time()
    fits = [
        hgfx.fit_model(np.array(y), np.array(u), f"{job['update']}_binary", "unitsq_sgm")
        for y, u in zip(job["choices"], job["outcomes"], strict=True)
    ]
    return {"seconds": time.process_time() - start, "losses": [x.optim.negLj for x in fits]}


def hgfx_batched(job: Job) -> Job:
    """Its JAX path, which has only the original update. The first call compiles it."""
    from hgfx.gpu.batch_engine import fit_hgf_binary_unitsq_batch

    for _ in range(2):
        start = time.process_time()
        fits = fit_hgf_binary_unitsq_batch(
            *(list(np.array(job[x])) for x in ("choices", "outcomes"))
        )
        losses = [float(x.objective_values.min()) for x in fits.subjects]
    return {"seconds": time.process_time() - start, "losses": losses}


def hgfx_losses(job: Job) -> Job:
    """Its own objective, at given estimates."""
    from hgfx.compat.workflows import WorkflowFitProblem, resolve_config

    configs = resolve_config(f"{job['update']}_binary"), resolve_config("unitsq_sgm")
    each = zip(job["choices"], job["outcomes"], job["points"], strict=True)
    problems = ((WorkflowFitProblem(np.array(y), np.array(u), *configs), x) for y, u, x in each)
    return {"losses": [problem.evaluate_free(x) for problem, x in problems]}


def foragers(job: Job) -> Job:
    from aind_dynamic_foraging_models import generative_model

    start, losses = time.process_time(), []
    for choices, rewards in zip(job["choices"], job["outcomes"], strict=True):
        agent = getattr(generative_model, job["agent"])()
        fitted, _ = agent.fit(
            np.array(choices, int),
            np.array(rewards),
            clamp_params=job["held"],
            DE_kwargs={"workers": 1, "seed": 0},
        )
        losses.append(-fitted.log_likelihood)
    return {"seconds": time.process_time() - start, "losses": losses}


if __name__ == "__main__":
    given = json.load(sys.stdin)
    print("\n" + json.dumps(globals()[given["function"]](given)))
