"""What `recover` and `report` cost beyond the fits and simulations that they contain.

python -m benchmarks.analyses
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax

import rlmaps as rl
from benchmarks.measure import Targets, machine, wall_seconds
from rlmaps.inference import methods
from rlmaps.simulation.experiments import OwnTrials

MODELS = ["delta", "dual_rate", "forgetting"]


def compilations(targets: Targets) -> None:
    compiled: list[str] = []

    def listen(event: str, seconds: float, **details: Any) -> None:
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    rl.recover(MODELS, "reversal", datasets=1000, quiet=True)
    fitters, simulators = (
        sum(name in each for each in compiled) for name in ("advance_blocks", "(_advance)")
    )
    targets.check(
        fitters == simulators == 3,
        f"a 3 × 3 confusion matrix compiles {fitters} fitters and {simulators} simulators, of 3 "
        "each",
    )


def recovery(model: str, datasets: int, trials: int, targets: Targets) -> None:
    table = rl.simulate(model, "reversal", subjects=datasets, trials=trials, quiet=True)
    fitting, recovering = wall_seconds(
        lambda: rl.fit(model, table, quiet=True),
        lambda: rl.recover(model, "reversal", datasets=datasets, trials=trials, quiet=True),
    )
    print(
        f"| recover {model}, {datasets:,} × {trials} | {recovering:.2f} | {fitting:.2f} | "
        f"{recovering / fitting:.2f} |"
    )
    targets.check(
        recovering <= 1.3 * fitting,
        f"recovering {model} takes {recovering / fitting:.2f}× fitting, of at most 1.3×",
    )


@contextlib.contextmanager
def timing(owner: Any, name: str, seconds: list[float]) -> Iterator[None]:
    original = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = original(*arguments)
        seconds.append(time.perf_counter() - start)
        return result

    with mock.patch.object(owner, name, timed):
        yield


def report(subjects: int, sessions: int, trials: int, targets: Targets) -> None:
    table = rl.simulate(
        "forgetting", "reversal", subjects=subjects * sessions, trials=trials, quiet=True
    )
    table = table.assign(session=table["subject"], subject=table["subject"] % subjects)
    for _ in range(2):
        inside: list[float] = []
        start = time.perf_counter()
        with timing(methods, "run", inside), timing(OwnTrials, "simulate", inside):
            rl.report(table, *MODELS, by="session", quiet=True)
        whole = time.perf_counter() - start
    size = f"{subjects} subjects × {sessions} sessions × {trials}"
    ratio = whole / sum(inside)
    print(f"| report, {size} | {whole:.2f} | {sum(inside):.2f} | {ratio:.2f} |")
    targets.check(
        ratio <= 2, f"a report on {size} takes {ratio:.2f}× its fits and simulations, of at most 2×"
    )


def main() -> None:
    targets = Targets()
    print(
        machine(),
        "\n\n| Analysis | Seconds | Its fits (and, for a report, simulations) | Ratio |\n"
        + "|---" * 4
        + "|",
    )
    compilations(targets)
    recovery("delta", 10_000, 200, targets)
    recovery("dual_rate", 10_000, 130, targets)
    report(16, 30, 400, targets)
    report(50, 1, 200, targets)
    targets.finish()


if __name__ == "__main__":
    main()
