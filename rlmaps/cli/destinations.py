"""Where a command's results go: checked before the work starts, and written after it."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rlmaps
from rlmaps.cli import options
from rlmaps.cli.commands import Command
from rlmaps.errors import RlmapsError

# Options that name a file for another of a result's tables.
_SIDE_TABLES = {"per_subject": "subjects"} | {x: x for x in ("effects", "population", "summary")}


@dataclasses.dataclass(frozen=True)
class Destinations:
    out: Path | None
    is_folder: bool
    figures: str | None
    tables: str | None
    sides: dict[str, Path]

    @classmethod
    def take_from(
        cls, keywords: dict[str, Any], command: Command, arguments: list[Any]
    ) -> "Destinations":
        # `sample` writes its own file, so that it is safe before anything else is computed.
        out = (
            keywords.get("out")
            if options.POSTERIOR in command.options
            else keywords.pop("out", None)
        )
        if "effects" in keywords and not (keywords.get("formula") or "~" in arguments[0]):
            raise RlmapsError("--effects needs a --formula.")
        if "population" in keywords and keywords.get("method") != "em":
            raise RlmapsError("--population needs --method em.")
        sides = {
            table: Path(keywords.pop(key)) for key, table in _SIDE_TABLES.items() if key in keywords
        }
        figures = (
            None if options.LINKED_FIGURES in command.options else keywords.pop("figures", None)
        )
        tables = keywords.pop("tables", None)
        if out is None and (tables or (figures and options.ASKED_FIGURES in command.options)):
            raise RlmapsError("--figures and --tables write beside --out. Name that file.")
        is_folder = options.FOLDER in command.options
        return cls(None if out is None else Path(out), is_folder, figures, tables, sides)

    def check(self, sources: list[Any]) -> None:
        from rlmaps.problem import catalogue
        from rlmaps.results import output
        from rlmaps.results.paper_tables import check_table_format
        from rlmaps.results.result import check_figure_format
        from rlmaps.results.writing import writer_for

        names = [x for each in sources for x in (each if isinstance(each, list) else [each]) if x]
        inputs = [catalogue.file_of(str(name)) for name in names]
        check_figure_format(self.figures or "svg")
        check_table_format(self.tables)
        files = [*self.sides.values(), *([self.out] if self.out and not self.is_folder else [])]
        if len({file.resolve() for file in files}) < len(files):
            raise RlmapsError("Two results would go to the same file. Give each its own name.")
        for file in files:
            output.check_destination(file, inputs)
            writer_for(file)
        if self.out and self.is_folder:
            output.check_folder(self.out)

    @contextlib.contextmanager
    def resuming(self) -> Iterator[None]:
        """Finished work is kept in a hidden folder beside the result, until that is written."""
        from rlmaps import resumable
        from rlmaps.results import output

        out = self.out and self.out.resolve()
        if out is None or (out.exists() and not (out.is_file() or out.is_dir())) or not out.name:
            yield
            return
        with resumable(out.with_name(f".{out.name}.unfinished")):
            yield
        output.remove_partials(out)

    def write(self, result: Any) -> None:
        import pandas as pd

        from rlmaps.results import output
        from rlmaps.results.result import Result
        from rlmaps.results.writing import write_csv

        is_table = isinstance(result, pd.DataFrame)
        if self.out is None and not is_table and hasattr(result, "html"):
            sys.stdout.buffer.write(result.html.encode())
        elif self.out is None:
            write_csv(result if is_table else result.table, sys.stdout.buffer)
        elif is_table:
            output.write_table(result, self.out, result.attrs["rlmaps"])
        elif isinstance(result, Result):
            save = result.save_folder if self.is_folder else result.save_file
            save(self.out, self.figures or "svg", self.tables)
        elif hasattr(result, "html"):
            result.save(self.out)
        else:
            result.save(self.out, self.figures, self.tables)
        for name, path in self.sides.items():
            table = rlmaps.effects(result) if name == "effects" else result.tables[name]
            output.write_table(table, path, result.record)

    def write_summary(self, posterior: Any) -> None:
        from rlmaps import summarise
        from rlmaps.results import output
        from rlmaps.results.trees import record_in
        from rlmaps.results.writing import write_csv

        if "effects" in self.sides:
            output.write_table(
                rlmaps.effects(posterior), self.sides["effects"], record_in(posterior)
            )
        if self.out and (self.figures or self.tables):
            rlmaps.overview(posterior).save_beside(self.out, self.figures, self.tables)
        if "summary" in self.sides:
            output.write_table(summarise(posterior), self.sides["summary"], record_in(posterior))
        elif self.out is None:
            write_csv(summarise(posterior), sys.stdout.buffer)
