"""The conditions of --where, --unscored and --no-feedback."""

import contextlib

import numpy as np
import pandas as pd
import pytest

import rlmaps as rl
from rlmaps.data.expressions import rows_where
from rlmaps.data.table import Table

TABLE = Table.of_frame(
    pd.DataFrame(
        {
            "id": ["007", "7", "a|b", "NA"],
            "rt": ["0.1", "0.50", "", "2"],
            "key resp.keys": ["left", "right", "left", None],
            "ok": ["TRUE", "false", "True", "False"],
            "n": [1, 2, 3, 4],
        }
    )
)


@pytest.mark.parametrize(
    ("expression", "rows"),
    [
        ("id == '007'", [0]),
        ("id == 7", [0, 1]),
        ("id != 'a|b'", [0, 1, 3]),
        ("id == 'NA'", [3]),
        ("rt > 0.15", [1, 3]),
        ("0.05 < rt <= 0.5", [0, 1]),
        ("rt == 0.5", [1]),
        ("missing(rt)", [2]),
        ("rt > 0.15 & n < 4", [1]),
        ("~ok | n == 1", [0, 1, 3]),
        ("ok == True and not n % 3 == 0", [0]),
        ("`key resp.keys` in ['right', 'up']", [1]),
        ("n not in (1, -2, 3)", [1, 3]),
        ("rt * 2 == n", [3]),
        ("n == '2'", [1]),
    ],
)
def test_conditions_pick_the_right_rows(expression, rows):
    assert np.flatnonzero(rows_where(TABLE, expression, "--where")).tolist() == rows


@pytest.mark.parametrize(
    "expression", ["", "n = 1", "print(n)", "n.sum()", "missing_column > 1", "id > 3"]
)
def test_anything_else_is_refused(expression):
    with pytest.raises(rl.DataError):
        rows_where(TABLE, expression, "--where")


def test_random_text_gives_rows_or_a_clear_error():
    words = [
        "n",
        "rt",
        "id",
        "ok",
        "'7'",
        "1",
        "0",
        "==",
        "<",
        "in",
        "not",
        "and",
        "-",
        "/",
        "(",
        ")",
        "[",
        "]",
        ",",
        "`",
        "None",
        "missing",
    ]
    rng, read = np.random.default_rng(0), 0
    for _ in range(4000):
        with contextlib.suppress(rl.DataError):
            rows = rows_where(TABLE, " ".join(rng.choice(words, rng.integers(1, 6))), "--where")
            assert rows.shape == (4,) and rows.dtype == bool
            read += 1
    assert read > 100
