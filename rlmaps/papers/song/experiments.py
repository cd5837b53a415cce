"""The simulations. Each keeps only the steps or sums that some figure needs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from scipy import special

import rlmaps as rl

LARGE, SMALL = 0.9, 0.5
STAGES = {"early": 100, "middle": 600, "late": 1500}
SNAPSHOTS = (600, 1500, 3000, 6000)
ACTIONS = {"left": [1], "right": [2], "magazine": [3], "non-instrumental": list(range(4, 11))}
BATCH = 100
_LONGEST_TRIAL = 19
_CUE_TRIALS = (*STAGES.values(), *range(1501, 1601))


def units(table: pd.DataFrame, name: str) -> Float[np.ndarray, "row unit"]:
    """The columns of a recorder that has a number for each action, or each state and action."""
    return table.filter(regex=rf"^{name}(_\d+)+$").to_numpy()


def _place(trial: Array, trials: tuple[int, ...]) -> Array:
    """A trial's place among these, or -1."""
    places = np.full(max(trials) + 1, -1, np.int32)
    places[np.subtract(trials, 1)] = np.arange(len(trials))
    return jnp.asarray(places)[jnp.minimum(trial, max(trials))]


def _steps_of(trials: tuple[int, ...], length: int) -> Callable[[rl.Step], Array]:
    return lambda step: _place(step.trial, trials) * length + step.step - 1


def _starts_of(trials: tuple[int, ...], rest: Callable[[rl.Step], Any]) -> Any:
    return lambda step: jnp.where(
        step.first & (_place(step.trial, trials) >= 0), _place(step.trial, trials), rest(step)
    )


def _drive_with(action: int) -> rl.Recorder:
    return rl.Recorder("drive", where=lambda step: jnp.minimum(step.choice, 3) == action)


def _in_block_2(first: int, last: int) -> Callable[[rl.Step], Array]:
    return lambda step: (step.block == 2) & (step.block_step >= first) & (step.block_step <= last)


def _paused(step: rl.Step) -> Array:
    return jnp.mean(1.0 * step.gpe_pause)


# These stand once, so that every sweep that uses them shares its compiled code.
_AT_STAGES = {
    "record": ["gpe", "gpi", "early_gpe", "choice"],
    "by": _steps_of(tuple(STAGES.values()), _LONGEST_TRIAL),
    "bins": len(STAGES) * _LONGEST_TRIAL,
}
_AT_CUES = {
    "record": ["gpe", "stimulus", "choice"],
    "by": _steps_of(_CUE_TRIALS, 12),
    "bins": 12 * len(_CUE_TRIALS),
}
_CURVES = {
    "record": {
        "rewards": "sum:reward",
        "paused": _paused,
        "any_paused": lambda step: step.gpe_pause.any(),
    },
    "by": lambda step: step.trial // 100,
    "bins": 60,
}
_TABLES = {
    "go": lambda step: step.model.tables(step.learner, step)[0],
    "no_go": lambda step: step.model.tables(step.learner, step)[1],
    "rewards": "sum:reward",
}
_AROUND_GAIN_STEP = _starts_of((1499, 1501), lambda step: jnp.where(step.trial >= 1500, 2, -1))
_AT_SNAPSHOTS = _starts_of(SNAPSHOTS, lambda step: -1)
_SESSIONS = {
    "length": "sum:counted",
    "rewards": rl.Recorder("reward", "sum", "counted"),
    "count": rl.Recorder("chosen", "sum", "counted"),
}
_REVERSALS = _SESSIONS | {
    "gpe": "gpe",
    "paused_at_first": rl.Recorder(_paused, where=_in_block_2(1, 500)),
    "spread_at_first": rl.Recorder(lambda step: jnp.ptp(step.gpe), where=_in_block_2(1, 500)),
    "pauses_later": rl.Recorder(_paused, "sum", _in_block_2(3001, 4000)),
}
_DRIVES = {
    "record": {
        "session": "session",
        "drive": "drive",
        "poke": _drive_with(0),
        "magazine": _drive_with(2),
        "other": rl.Recorder("drive", where=lambda step: (step.choice != 0) & (step.choice != 2)),
    },
    # Seven sessions have at most 1,400 trials, so no two share a bin.
    "by": lambda step: jnp.where(abs(step.session - 31) <= 3, step.trial % 1400, -1),
    "bins": 1400,
}


@dataclasses.dataclass
class Lab:
    """Runs each experiment once. Conditions get random numbers of their own."""

    seed: int
    _done: dict[Any, pd.DataFrame] = dataclasses.field(default_factory=dict)

    def stages(self, runs: int, model: str = "daeb", **fix: float) -> pd.DataFrame:
        """Every step of trials 100, 600 and 1,500 of the instrumental task."""
        table = self._sweep("stages", model, "instrumental", runs, fix, **_AT_STAGES)
        stage, step = np.divmod(table["bin"], _LONGEST_TRIAL)
        return table.assign(stage=pd.Categorical.from_codes(stage, list(STAGES)), step=step + 1)

    def cues(self, runs: int) -> pd.DataFrame:
        """Every step of those trials of the three-cue task, and of its last hundred."""
        fix = {"feedback_weight": LARGE, "temperature": 0.05}
        table = self._sweep("cues", "daeb", "three_cue", runs, fix, **_AT_CUES)
        place, step = np.divmod(table["bin"], 12)
        return table.assign(trial=np.take(_CUE_TRIALS, place), step=step + 1)

    def curves(
        self, runs: int, model: str = "daeb", trials: int = 1500, grid: Any = None, **fix: float
    ) -> pd.DataFrame:
        """Each hundred trials of the instrumental task, by its last."""
        table = self._sweep(
            "curves", model, "instrumental", runs, fix, trials=trials, grid=grid, **_CURVES
        )
        return table.assign(
            trial=100 * (table["bin"] + 1),
            rewarded=table["rewards"] / 100,
            length=table["steps"] / 100,
        )

    def gain_step(self, runs: int, weight: float) -> pd.DataFrame:
        """The starts of trials 1,499 and 1,501 in bins 0 and 1, and the later steps in bin 2."""
        options = {
            "trials": 1600,
            "settings": {"gain_step": 1.5},
            "by": _AROUND_GAIN_STEP,
            "bins": 3,
        }
        fix = {"feedback_weight": weight}
        return self._sweep("gain", "daeb", "instrumental", runs, fix, record=_TABLES, **options)

    def snapshots(self, runs: int, weight: float) -> dict[int, pd.DataFrame]:
        """The tables at the starts of a few trials, in long training."""
        options = {"trials": SNAPSHOTS[-1], "by": _AT_SNAPSHOTS, "bins": len(SNAPSHOTS)}
        fix = {"feedback_weight": weight}
        table = self._sweep("tables", "daeb", "instrumental", runs, fix, record=_TABLES, **options)
        return {SNAPSHOTS[place]: rows for place, rows in table.groupby("bin")}

    def sessions(self, runs: int, weight: float) -> pd.DataFrame:
        options = {"settings": {"sessions": 60}, "record": _SESSIONS, "by": "session"}
        return self._sweep(
            "sessions", "daeb", "instrumental", runs, {"feedback_weight": weight}, **options
        )

    def reversals(
        self, runs: int, weight: float = LARGE, grid: Any = None, **settings: float
    ) -> pd.DataFrame:
        """Each session of the serial reversal, with a count for each kind of action."""
        options = {"settings": settings, "grid": grid, "record": _REVERSALS, "by": "session"}
        table = self._sweep(
            "reversals", "daeb", "serial_reversal", runs, {"feedback_weight": weight}, **options
        )
        return table.assign(
            **{
                kind: table[[f"count_{a}" for a in own]].sum(axis=1)
                for kind, own in ACTIONS.items()
            }
        )

    def drives(self, runs: int) -> pd.DataFrame:
        """The mean drive to STN in each trial around the first reversal."""
        return self._sweep(
            "drives", "daeb", "serial_reversal", runs, {"feedback_weight": LARGE}, **_DRIVES
        )

    def _sweep(
        self, kind: str, model: str, task: str, runs: int, fix: Mapping[str, float], **options: Any
    ) -> pd.DataFrame:
        """Batches of one size share compiled code, and statistics that pool runs need them."""
        given = [options.get(name) for name in ("trials", "settings", "grid")]
        condition, tables = repr((kind, model, sorted(fix.items()), given)), []
        for first in range(0, runs, BATCH):
            if (condition, first) not in self._done:
                seed = np.random.SeedSequence([self.seed, first, *condition.encode()])
                table = rl.sweep(
                    model,
                    task,
                    runs=min(BATCH, runs),
                    fix=fix,
                    seed=int(seed.generate_state(1)[0]),
                    quiet=True,
                    **options,
                )
                self._done[condition, first] = table.assign(
                    run=table["run"] + first, batch=first // BATCH
                )
            tables.append(self._done[condition, first])
        return pd.concat(tables, ignore_index=True)


@jax.enable_x64(True)
def whole_circuit(
    rows: pd.DataFrame, weight: float, gain: float = 1.0
) -> dict[str, Float[np.ndarray, "run state action"]]:
    """What the circuit would do in every state, from recorded tables."""
    model: Any = rl.model("daeb", feedback_weight=weight, gain=gain)
    go, no_go = (units(rows, name).reshape(len(rows), -1, 10) for name in ("go", "no_go"))
    activity = model.circuit((go, no_go))
    chances = special.softmax(np.asarray(model.choice(activity).logits), axis=-1)
    return {
        "no_go": no_go,
        "gpe": np.asarray(activity.gpe),
        "gpi": np.asarray(activity.gpi),
        "choice": chances,
    }
