"""CPU time to fit the same subjects, beside hgfx and aind-dynamic-foraging-models.

python -m benchmarks.peers NAME ... --python PEERS/bin/python

The names are hgf, hgf_original, threshold, double_trace and habits. PEERS is a virtual environment
with hgfx and aind-dynamic-foraging-models[rl].
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit

import rlmaps as rl
from benchmarks.measure import Targets, cpu_seconds, machine, row
from rlmaps.builtin.models.classic_hgf import ClassicTopLevel
from rlmaps.builtin.models.volatility import Belief, BinaryHgf, TopLevel

Peer = Callable[..., dict[str, Any]]

# In log-likelihood or log posterior: less than this is the same optimum.
SAME = 0.01
HGF_TRIALS, SESSION = 320, 300
_RETENTION = tuple(expit([-10, 10]))
# Each model's class there, what it holds to be the same model, and its bounds.
FORAGERS: dict[str, tuple[str, dict[str, float], dict[str, Any]]] = {
    "threshold": ("ForagerCompareThreshold", {"biasL": 0}, {"threshold": (-1, 1)}),
    "double_trace": (
        "ForagerLopezDoubleTrace",
        {},
        {"inverse_temperature": (0, 50), "fast_weight": (-25, 25), "slow_weight": (-25, 25)},
    ),
    "habits": (
        "ForagerMillerRHG",
        {},
        {f"{name}_retention": _RETENTION for name in ("reward", "habit", "gambler")},
    ),
}


class Original(BinaryHgf):
    """As hgfx's `hgf_binary`, with no limit on predictions, and no negative variance."""

    top: TopLevel = ClassicTopLevel()

    def revised(self, belief: Belief, outcome: rl.Scalar) -> Belief:
        after = super().revised(belief, outcome)
        return after._replace(mean=jnp.where(after.volatility_variance > 0, after.mean, jnp.nan))

    def log_odds(self, belief: Belief) -> rl.Scalar:
        return belief.mean


# The case, the peer's function and update, our model, the subjects, and the two normal priors.
FILTERS = {
    "hgf": ("eHGF, `fit_model`", "hgfx_one_by_one", "ehgf", "hgf", 5, (-3, 2), (2, 2)),
    "hgf_original": ("Original, batched", "hgfx_batched", "hgf", Original, 40, (-3, 4), (-6, 4)),
}


def peer_in(python: str) -> Peer:
    def ask(function: str, choices: pd.Series, outcomes: pd.Series, **job: Any) -> dict[str, Any]:
        for name, column in (("choices", choices), ("outcomes", outcomes)):
            job[name] = column.astype(float).groupby(level=0).agg(list).tolist()
        script = Path(__file__).with_name("peer_fits.py")
        text = json.dumps(job | {"function": function})
        printed = subprocess.check_output([python, "-I", script], input=text, text=True)
        return json.loads(printed.splitlines()[-1])

    return ask


def timed_fit(model: Any, trials: pd.DataFrame, **options: Any) -> tuple[float, float, Any]:
    """Seconds for the first fit, which compiles, and for the next; and its table."""
    (cold, _), (warm, fit) = (
        cpu_seconds(rl.fit, model, trials.reset_index(), quiet=True, **options) for _ in range(2)
    )
    return cold, warm, fit.table


def judge(
    targets: Targets,
    case: str,
    theirs: dict[str, Any],
    cold: float,
    warm: float,
    ours: Any,
    goal: int,
) -> None:
    # A fit that fails has no loss.
    gains = np.nan_to_num(theirs["losses"], nan=np.inf) - np.nan_to_num(ours, nan=1e300)
    better, worse, ratio = (gains > SAME).sum(), (gains < -SAME).sum(), theirs["seconds"] / warm
    seconds = (f"{x:.3g}" for x in (theirs["seconds"], warm, cold))
    row(case, len(gains), *seconds, f"{ratio:,.0f}×", better, worse)
    targets.check(ratio >= goal, f"{case}: {ratio:,.0f}× of {goal}×")
    targets.check(not worse, f"{case}: a worse optimum for {worse} of {len(gains)}")


def hgf(name: str, peer: Peer, targets: Targets) -> None:
    """Both find the posterior's mode under the toolbox's priors, and hgfx scores both results."""
    case, function, update, model, count, tonic, meta = FILTERS[name]
    trials = rl.simulate("hgf", "reversal", subjects=count, trials=HGF_TRIALS, quiet=True)
    trials = trials.set_index("subject")[["choice", "reward"]]
    data = trials["choice"] - 1, (trials["choice"] - 1 == trials["reward"])
    # Its prior is Normal(log 48, 1) on the logarithm, whose mode this density shares.
    priors = {
        "tonic_volatility": f"Normal{tonic}",
        "meta_volatility": f"Normal{meta}",
        "inverse_temperature": f"LogNormal({np.log(48) + 1}, 1)",
    }
    cold, warm, fits = timed_fit(model, trials, method="map", priors=priors)
    points = fits[list(priors)].assign(inverse_temperature=np.log(fits["inverse_temperature"]))
    ours = peer("hgfx_losses", *data, update=update, points=points.to_numpy().tolist())
    judge(targets, case, peer(function, *data, update=update), cold, warm, ours["losses"], 20)


def foraging(name: str, peer: Peer, targets: Targets) -> None:
    agent, held, bounds = FORAGERS[name]
    trials = rl.simulate(name, "foraging", subjects=2, trials=SESSION, quiet=True)
    trials = trials.set_index("subject")[["choice", "reward"]]
    cold, warm, fits = timed_fit(name, trials, bounds=bounds)
    theirs = peer("foragers", trials["choice"] - 1, trials["reward"], agent=agent, held=held)
    judge(targets, f"`{name}`", theirs, cold, warm, -fits["loglik"].to_numpy(), 100)


def main() -> None:
    benchmarks = dict.fromkeys(FILTERS, hgf) | dict.fromkeys(FORAGERS, foraging)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--python", required=True, help="that of the peers' environment")
    given, targets = parser.parse_args(), Targets()
    print(machine() + "\n")
    columns = "Subjects", "Peer (s)", "rlmaps (s)", "With compiling (s)", "Faster by"
    row("Case", *columns, "Better optimum", "Worse", header=True)
    for name in given.names:
        benchmarks[name](name, peer_in(given.python), targets)
    targets.finish()


if __name__ == "__main__":
    main()
