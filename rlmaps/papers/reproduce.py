"""The `reproduce` function."""

import importlib
import os
from typing import Any

from rlmaps.errors import unknown
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, tell
from rlmaps.runtime.hardware import placed

PAPERS = {"ballard2019": "ballard", "costa2023": "costa", "song2025": "song"}


@placed
def reproduce(
    paper: str,
    *,
    data: str | os.PathLike[str] | None = None,
    seed: int = 0,
    quiet: bool = False,
    device: str | None = None,
    client: Any = None,
    engine: str | None = None,
) -> Result:
    """Redo a paper's analyses. `table` sets each of its numbers beside ours, with a verdict.

    Without `data` the subjects are simulated, and every result is labelled so. Song's figures
    are all simulations, and take no data.
    """
    if paper not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    module = importlib.import_module(f"rlmaps.papers.{PAPERS[paper]}.study")
    findings = module.run(data, at_least(0, seed, "seed"), quiet)
    text = "\n\n".join(findings.paragraphs)
    tell([text], quiet)
    record = record_of("reproduce", {"paper": paper, "data": data, "seed": seed})
    return Result({"results": findings.table(), **findings.tables}, record, text, findings.draw)
