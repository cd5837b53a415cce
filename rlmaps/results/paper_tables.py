"""Tables as a paper has them: rounded, with their intervals, for LaTeX and for Word."""

import io
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.errors import RlmapsError

TABLE_FORMATS = ("tex", "docx")
MOST_ROWS = 2000
# What a bare `low` and `high` are the interval of.
_ESTIMATES = ("effect", "difference", "slope", "estimate", "mean", "simulated", "power")
_WORDS = {
    "loglik": "log-likelihood",
    "cv_loglik": "held-out log-likelihood",
    "cv_n": "held-out n",
    "cv_likelihood": "held-out likelihood",
    "ess_bulk": "ESS",
    "r_hat": "R-hat",
    "p_holm": "p (Holm)",
    "ibic": "iBIC",
} | {x: x.upper() for x in ("aic", "bic", "pep", "xp", "sd", "se", "rmse", "elpd")}
_DECIMALS = {"cv_likelihood": 4, "r_hat": 3, "ess_bulk": 0, "pep": 3, "xp": 3, "followers": 1}
_DECIMALS |= dict.fromkeys(
    ("correlation", "rank_correlation", "coverage", "flagged", "frequency"), 2
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$"}
_LATEX |= {x: f"\\{x}" for x in "&%$#_{}"} | {"[": "{[}", "*": "{*}"}


def in_words(name: Any) -> str:
    return _WORDS.get(name, str(name).replace("bayes", "Bayes").replace("_", " "))


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """As text. An estimate takes in its interval, and both are rounded by the interval's width."""
    ends = {x: (f"{x}_low", f"{x}_high") for x in table if f"{x}_low" in table}
    if "effect_size" in table:
        ends["effect_size"] = "effect_low", "effect_high"
    ends |= dict.fromkeys([x for x in _ESTIMATES if x in table][:1], ("low", "high"))
    ends = {name: pair for name, pair in ends.items() if set(pair) <= set(table)}
    taken = {x for pair in ends.values() for x in pair} | {f"{x}_se" for x in table}
    columns = {}
    for name in (x for x in table if x not in taken):
        if name in ends:
            each = table[[name, *ends[name]]].astype(float).to_numpy()
            columns[name] = [_with_interval(*row) for row in each]
        else:
            columns[name] = _as_text(str(name), table[name])
    shown = {in_words(name): cells for name, cells in columns.items() if any(cells)}
    return pd.DataFrame(shown)


def _number(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if not abs(value) < 1e9:
        return f"{value:.1e}".replace("-", "−")
    return f"{round(value, decimals) + 0.0:,.{decimals}f}".replace("-", "−")


def _decimals(size: float, digits: int) -> int:
    return int(np.clip(digits - 1 - math.floor(math.log10(size)), 0, 8)) if 0 < size < np.inf else 2


def _with_interval(value: float, low: float, high: float) -> str:
    # The nearer end decides, or a far bound would round the estimate away.
    gaps = [gap for gap in (value - low, high - value) if gap > 1e-3 * (high - low)]
    decimals = _decimals(min(gaps, default=abs(value) / 10), 2)
    middle, start, end = (_number(x, decimals) for x in (value, low, high))
    return f"{middle} [{start}, {end}]" if middle and start and end else middle


def _as_text(name: str, cells: pd.Series) -> list[str]:
    is_number = pd.api.types.is_numeric_dtype(cells)
    if pd.api.types.is_bool_dtype(cells):
        return ["" if pd.isna(x) else "yes" if x else "no" for x in cells]
    if not pd.api.types.is_float_dtype(cells) and not (name in ("n", "k", "cv_n") and is_number):
        return ["" if pd.isna(x) else str(x) for x in cells]
    values = cells.to_numpy(float, na_value=np.nan)
    if name in ("p", "p_holm"):
        return ["< 0.001" if x < 0.001 else _number(x, 3) for x in values]
    if name.startswith("bayes_factor"):
        return ["> 1,000" if x > 1000 else _number(x, _decimals(x, 2)) for x in values]
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    decimals = max(_decimals(float(np.quantile(sizes, 0.75)), 3), 1) if len(sizes) else 0
    is_whole = (sizes == sizes.round()).all()
    return [_number(x, _DECIMALS.get(name, 0 if is_whole else decimals)) for x in values]


def check_table_format(kind: str | None) -> None:
    if kind not in (None, *TABLE_FORMATS):
        raise RlmapsError(f"Tables for a paper are saved as tex or docx, not as '{kind}'.")


def typeset(table: pd.DataFrame, kind: str) -> bytes:
    shown = rounded(table)
    rows = [list(shown.columns), *shown.to_numpy().tolist()]
    return _latex(rows) if kind == "tex" else _word(rows)


def _latex(rows: list[list[str]]) -> bytes:
    escapes = str.maketrans(_LATEX | {"\n": " "})
    head, *body = (" & ".join(x.translate(escapes) for x in row) + r" \\" for row in rows)
    lines = ["% Needs \\usepackage{booktabs}. Brackets hold intervals."]
    lines += [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode()


def _word(rows: list[list[str]]) -> bytes:
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    document, buffer = docx.Document(), io.BytesIO()
    page = document.sections[0]
    page.orientation = WD_ORIENT.LANDSCAPE
    page.page_width, page.page_height = page.page_height, page.page_width
    document.styles["Normal"].font.size = Pt(8)
    table = document.add_table(0, len(rows[0]), "Light Shading")
    for row in rows:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = re.sub(r"[\x00-\x1f]", " ", text)
    document.save(buffer)
    return buffer.getvalue()
