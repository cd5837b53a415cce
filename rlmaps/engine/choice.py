"""Which engine serves a model: the fast one wherever it can, and else the reference."""

import functools
import threading
from typing import NamedTuple

from rlmaps.builtin.models.network import Network
from rlmaps.engine import reference
from rlmaps.engine.lanes import engine as lanes
from rlmaps.engine.lanes.loops import is_in_use
from rlmaps.engine.protocol import MANY_PARAMETERS, Engine, Likelihood, Wanted
from rlmaps.errors import RlmapsError, listing
from rlmaps.parameters.parameter_map import is_built_in

_tracing = threading.RLock()


class Served(NamedTuple):
    """`remark` tells the user why it will be slower than usual, if it will."""

    engine: Engine
    likelihood: Likelihood
    remark: str = ""


def current_engine() -> Engine:
    return lanes if is_in_use() else reference


def served(wanted: Wanted, code: str) -> Served:
    """The same for the same model and `code`, in every thread, so that it compiles once."""
    if isinstance(wanted.model_map.model, Network):
        raise RlmapsError(
            "A network is trained on all subjects together, so this analysis cannot refit it. It "
            "serves in fit, compare, check, report, latents, regressors and simulate."
        )
    with _tracing:
        return _served(wanted, code, is_in_use())


@functools.lru_cache(maxsize=64)
def _served(wanted: Wanted, code: str, may_be_fast: bool) -> Served:
    if not may_be_fast or len(wanted.free) > MANY_PARAMETERS:
        return Served(reference, reference.likelihood(wanted))
    try:
        return _fast(wanted)
    except RlmapsError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:100]
        remark = f"This model runs on the slower reference engine: {reason}"
        return Served(reference, reference.likelihood(wanted), remark)


def _fast(wanted: Wanted) -> Served:
    likelihood = lanes.likelihood(wanted)
    if not is_built_in(wanted.model_map.model):
        likelihood.try_out()
    slow = listing(sorted(likelihood.slow_operations))
    remark = f"This model is several times slower than it could be, as it uses {slow}."
    return Served(lanes, likelihood, remark * bool(slow))
