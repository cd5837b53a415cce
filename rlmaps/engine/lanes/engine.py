"""The fast engine's side of the protocol."""

from collections.abc import Callable
from typing import Any

from rlmaps.engine import reference
from rlmaps.engine.lanes.function import LaneFunction
from rlmaps.engine.lanes.likelihood import LaneLikelihood
from rlmaps.engine.lanes.loops import fused_loop
from rlmaps.engine.protocol import Loop, Wanted


def likelihood(wanted: Wanted) -> LaneLikelihood:
    return LaneLikelihood(wanted)


def on_lanes(function: Callable[..., Any], *examples: Any) -> tuple[Any, Loop]:
    rewritten = LaneFunction(function, *examples)
    return (rewritten, fused_loop) if rewritten.is_plain else reference.on_lanes(function)
