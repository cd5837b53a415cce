"""HTML pieces. Whatever is not `Html` already is escaped, so users' labels stay text."""

import base64
import html
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rlmaps.results.figures import render

_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "png": "image/png"}
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc; }
nav a { margin-right: 1rem; }
.lead { font-size: 1.1rem; background: #eef5fa; padding: .8rem 1rem; }
.scroll { overflow: auto; max-height: 26rem; margin: .8rem 0; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .6rem; text-align: left; border-bottom: 1px solid #e4e4e4; }
th { position: sticky; top: 0; background: white; }
.number { text-align: right; }
pre { background: #f6f6f6; padding: .8rem; overflow: auto; font-size: 13px; }
figure { margin: 1rem 0; } figure img { max-width: 100%; zoom: 1.15; }
figcaption { font-size: 13px; color: #555; }
summary { cursor: pointer; } details { margin: .3rem 0; }
@media print { nav, figcaption a { display: none; } .scroll { max-height: none; } }
"""


class Html(str):
    """Text that is markup already."""


def tag(name: str, /, *content: Any, **attributes: Any) -> Html:
    """An element. `class_` gives its class, and underscores in other attributes become dashes."""
    pairs = (
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(x))}"'
        for key, x in attributes.items()
    )
    closing = "" if name in ("img", "meta") else f"</{name}>"
    return Html(f"<{name}{''.join(pairs)}>{join(content)}{closing}")


def join(pieces: Iterable[Any]) -> Html:
    return Html("".join(x if isinstance(x, Html) else html.escape(str(x)) for x in pieces))


def page(title: str, *content: Any) -> str:
    viewport = tag("meta", name="viewport", content="width=device-width")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        viewport,
        tag("title", title),
        tag("style", Html(_CSS)),
    )
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", *content), lang="en")


def table(frame: pd.DataFrame) -> Html:
    return tables(frame, [np.arange(len(frame))])[0]


def tables(frame: pd.DataFrame, selections: Iterable[np.ndarray]) -> list[Html]:
    """A table for each selection of rows."""
    kinds = [' class="number"' if cells.dtype.kind in "iuf" else "" for _, cells in frame.items()]

    def row(cells: Iterable[Any], name: str) -> str:
        pairs = zip(kinds, cells, strict=True)
        return "<tr>" + "".join(f"<{name}{k}>{_cell(x)}</{name}>" for k, x in pairs) + "</tr>"

    head = row(frame.columns, "th")
    rows = [row(cells, "td") for cells in frame.itertuples(False, None)]
    bodies = (Html(head + "".join(rows[i] for i in own)) for own in selections)
    return [tag("div", tag("table", body), class_="scroll") for body in bodies]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:,.1f}" if abs(float(value)) >= 100 else f"{value:.3f}"
    return html.escape(str(value))


def figure(drawn: Figure, name: str, caption: str, kind: str) -> Html:
    """The figure, with links that save it as SVG and in another `kind` of file."""
    files = {
        each: f"data:{_MEDIA[each]};base64,{base64.b64encode(render(drawn, each)).decode()}"
        for each in dict.fromkeys(("svg", kind))
    }
    links = (
        join([" ", tag("a", f"Save as {x.upper()}", href=url, download=f"{name}.{x}")])
        for x, url in files.items()
    )
    return tag(
        "figure", tag("img", src=files["svg"], alt=caption), tag("figcaption", caption, *links)
    )
