"""Values for Song's figures from a separately written numba program, and the distance from them.

Fed the same random numbers, that program gave the same steps as the authors' code in GNU Octave.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def beside_reference(results: pd.DataFrame) -> pd.DataFrame:
    """The reference values of the figures in `results`, with ours and the `allowed` difference.

    That is four standard errors plus half a unit of the last digit, and at least 0.1 for a
    correlation over four batches. Where the reference has no SD, ours stands in.
    """
    table = pd.read_csv(Path(__file__).with_suffix(".csv"), dtype={"reference": str})
    figures = [x["quantity"].str.partition(":")[0] for x in (table, results)]
    table = table[figures[0].isin(figures[1])].merge(
        results, "left", "quantity", suffixes=("", "_ours")
    )
    error = table["sd"].fillna(table["sd_ours"]) * np.sqrt(1 / table["n"] + 1 / table["n_ours"])
    digit = 10.0 ** -table["reference"].str.partition(".")[2].str.len()
    allowed = np.maximum(4 * error, 0.1 * (table["n"] == 4)) + digit / 2
    table = table.assign(reference=table["reference"].astype(float), allowed=allowed)
    return table.assign(agrees=(table["ours"] - table["reference"]).abs() <= allowed + 1e-12)
