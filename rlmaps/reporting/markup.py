"""The page's templates, and what they need. All else is escaped, so users' labels stay text."""

import base64
import functools
from collections.abc import Iterable
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import escape
from matplotlib.figure import Figure

from rlmaps.results.figures import render
from rlmaps.results.paper_tables import rounded

_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "png": "image/png"}


def page(**parts: Any) -> str:
    return _environment().get_template("report.html").render(parts)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlmaps.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"rounded": rounded, "addresses": _addresses, "cells": _cells}
    return environment


def _cells(frame: pd.DataFrame) -> list[list[Any]]:
    return [list(frame.columns), *np.asarray(frame).tolist()]


def _addresses(figure: Figure, kinds: Iterable[str]) -> dict[str, str]:
    return {
        kind: escape(
            f"data:{_MEDIA[kind]};base64,{base64.b64encode(render(figure, kind)).decode()}"
        )
        for kind in dict.fromkeys(kinds)
    }
