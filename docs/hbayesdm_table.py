"""Writes the table of docs/hbayesdm.md from the models' definitions.

python -m docs.hbayesdm_table
"""

import itertools
import re
from pathlib import Path

from rlmaps.builtin.models import HBAYESDM
from rlmaps.builtin.models.hbayesdm import PREFIX, Port

PAGE = Path(__file__).parent / "hbayesdm.md"


def row(name: str, port: Port) -> str:
    parameters = (
        f"`{key}` {x.low:g} to {x.high:g}" if x.fixed is None else f"`{key}` = {x.fixed:g}"
        for key, x in port.declared
    )
    bounds = ", ".join(parameters).replace(" -inf to inf", "").replace("inf", "∞")
    return f"| `{name.removeprefix(PREFIX)}` | {bounds} | `{port.definition}` |"


def with_table(page: str) -> str:
    lines = []
    for task, own in itertools.groupby(HBAYESDM.items(), lambda item: item[1].layout.task):
        ports = dict(own)
        columns = dict.fromkeys(x for port in ports.values() for x in port.file_columns)
        lines += [f"**{task}**: {', '.join(f'`{x}`' for x in columns)}", ""]
        lines += ["| Model | Parameters | Definition |", "|---|---|---|"]
        lines += [*itertools.starmap(row, ports.items()), ""]
    block = "\n".join(["<!-- docs.hbayesdm_table -->", *lines, "<!-- end -->"])
    return re.sub(r"<!-- docs.hbayesdm_table -->.*<!-- end -->", lambda _: block, page, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
