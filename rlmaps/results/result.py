"""What an analysis returns: tables, figures, a few sentences, and the record of how it was made."""

import dataclasses
import functools
import html
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlmaps.core.packing import Pickles
from rlmaps.errors import RlmapsError
from rlmaps.results.output import (
    check_destination,
    inputs_in,
    make_folder,
    write_bytes,
    write_table,
)
from rlmaps.results.paper_tables import MOST_ROWS, check_table_format, typeset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("svg", "pdf", "png")


@dataclasses.dataclass(frozen=True, repr=False)
class Result(Pickles):
    """`table` is the first of the `tables`. Figures are drawn when first asked for.

    `files` are in other programs' formats, by their paths within a folder of results.
    """

    tables: dict[str, pd.DataFrame]
    record: dict[str, Any]
    text: str = ""
    draw: Callable[[], dict[str, "Figure"]] = dict
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)

    @property
    def table(self) -> pd.DataFrame:
        return next(iter(self.tables.values()))

    @functools.cached_property
    def figures(self) -> dict[str, "Figure"]:
        return self.draw()

    def save(
        self, path: str | os.PathLike[str], figures: str = "svg", tables: str | None = None
    ) -> None:
        """Write all into a folder or, if `path` has a suffix, `table` with the figures beside it.

        Args:
            figures: their format: svg, pdf or png.
            tables: tex or docx, to write the tables in that format too, rounded for a paper.
        """
        path = Path(path)
        if path.is_dir() or not (path.suffix or path.exists()):
            return self.save_folder(path, figures, tables)
        self.save_file(path, figures, tables)

    def save_file(self, path: Path, figures: str = "svg", tables: str | None = None) -> None:
        self._write({path: self.table}, self._beside(path, figures, tables))

    def save_beside(self, path: Path, figures: str | None, tables: str | None) -> None:
        """Only the figures and the rounded tables, for a result whose own file is written."""
        self._write({}, self._beside(path, figures, tables))

    def _beside(self, path: Path, figures: str | None, tables: str | None) -> dict[Path, bytes]:
        """The first table, and a single figure, take the file's name. Others add their own."""
        if path.exists() and not path.is_file():
            return {}
        stems = {x: f"{path.stem}_{x}" if i else path.stem for i, x in enumerate(self.tables)}
        files = self._typeset(path.parent, stems, tables)
        if figures:
            several = len(self.figures) > 1
            stems = {x: f"{path.stem}_{x}" if several else path.stem for x in self.figures}
            files |= self._drawn(path.parent, stems, figures)
        return files

    def save_folder(self, folder: Path, figures: str = "svg", tables: str | None = None) -> None:
        make_folder(folder)
        files = self._drawn(folder, {name: name for name in self.figures}, figures)
        files |= self._typeset(folder, {name: name for name in self.tables}, tables)
        for name, content in self.files.items():
            make_folder((folder / name).parent)
            files[folder / name] = content
        if self.text:
            files[folder / "summary.txt"] = (self.text + "\n").encode()
        self._write({folder / f"{name}.csv": table for name, table in self.tables.items()}, files)

    def _typeset(self, folder: Path, names: dict[str, str], kind: str | None) -> dict[Path, bytes]:
        """No paper has a table of thousands of rows, so those are left out."""
        check_table_format(kind)
        return {
            folder / f"{stem}.{kind}": typeset(self.tables[name], kind)
            for name, stem in names.items()
            if kind and 0 < len(self.tables[name]) <= MOST_ROWS
        }

    def _drawn(self, folder: Path, names: dict[str, str], kind: str) -> dict[Path, bytes]:
        check_figure_format(kind)
        if not names:
            return {}
        from rlmaps.results.figures import render

        return {
            folder / f"{stem}.{kind}": render(self.figures[name], kind)
            for name, stem in names.items()
        }

    def _write(self, tables: dict[Path, pd.DataFrame], files: dict[Path, bytes]) -> None:
        for target in (*tables, *files):
            check_destination(target, inputs_in(self.record["options"]))
        for place, (name, target) in enumerate(zip(self.tables, tables, strict=False)):
            about = {"name": name, "place": place, "summary": self.text}
            write_table(tables[target], target, self.record, **about)
        for target, content in files.items():
            write_bytes(content, target)

    def __repr__(self) -> str:
        return f"{self.text}\n{as_text(self.table)}".strip()

    def _repr_html_(self) -> str:
        text = f'<p style="white-space: pre-wrap">{html.escape(self.text)}</p>'
        others = f"<p>In <code>.tables</code>: {html.escape(', '.join(self.tables))}.</p>"
        return text + (self.table._repr_html_() or "") + others * (len(self.tables) > 1)


def as_text(table: pd.DataFrame) -> str:
    """Every column, where pandas would leave out those in the middle: the estimates."""
    return table.to_string(max_rows=20, index=False, na_rep="", float_format="{:.6g}".format)


def check_figure_format(kind: str) -> None:
    if kind not in FIGURE_FORMATS:
        raise RlmapsError(f"Figures are saved as svg, pdf or png, not as '{kind}'.")
