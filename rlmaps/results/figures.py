"""The look that all figures share, and turning one into bytes."""

import io
import warnings
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#777777")
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    # Without a frame, a legend's markers would pass for data.
    "legend.edgecolor": "0.7",
    "legend.fancybox": False,
    "legend.fontsize": 7,
    "legend.handlelength": 1.4,
    "legend.borderaxespad": 0.2,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    # Users' labels are text, even with dollar signs, and stay editable in the saved file.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rlmaps",
    "pdf.fonttype": 42,
}


def styled(function: Any) -> Any:
    """Draw in the project's style, and leave the user's own settings as they were."""
    return matplotlib.rc_context(_STYLE)(function)


@styled
def render(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    buffer = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=undated)
    return buffer.getvalue()
