"""Collecting a reproduction's numbers, tables, figures and words."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import pandas as pd


@dataclasses.dataclass
class Findings:
    """If `simulated`, no number can confirm or refute the paper, and each verdict says so.

    Unless it `judges_simulations`: then a column `subjects` says so, beside a real verdict.
    """

    simulated: bool
    judges_simulations: bool = False
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    tables: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    paragraphs: list[str] = dataclasses.field(default_factory=list)
    drawings: dict[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)

    @property
    def label(self) -> str:
        """For the titles of figures."""
        return " (simulated subjects)" if self.simulated else ""

    def add(
        self,
        quantity: str,
        ours: Any,
        paper: float | None = None,
        within: float = 0.0,
        caveat: str = "",
    ) -> None:
        """A number that matches the paper's if it lies `within` this of it."""
        if paper is None:
            verdict = "not in the paper"
        else:
            verdict = (
                f"{'matches' if abs(ours - paper) <= within else 'differs'} (tolerance {within:g})"
            )
        self.judge(quantity, ours, paper, verdict + caveat)

    def test(
        self, quantity: str, ours: Any, p: float, paper: float | None, papers_p: float | None
    ) -> None:
        """A test statistic from other subjects, of which only the conclusion can match."""
        if paper is None or papers_p is None:
            return self.add(quantity, ours)
        same = (p < 0.05) == (papers_p < 0.05) and (p >= 0.05 or ours * paper > 0)
        self.judge(quantity, ours, paper, f"{'same' if same else 'other'} conclusion at p < 0.05")

    def judge(self, quantity: str, ours: Any, paper: Any, verdict: str, **details: Any) -> None:
        if self.judges_simulations:
            details["subjects"] = "simulated" if self.simulated else "real"
        elif self.simulated:
            verdict = "simulated subjects"
        self._row(quantity, paper, ours, verdict, details)

    def of_simulations(self) -> "Findings":
        """The same findings, to add those of simulated subjects to."""
        return dataclasses.replace(self, simulated=True)

    def simulation(self, quantity: str, ours: Any, paper: Any = None) -> None:
        """A number from a part that is simulated even when the rest has real data."""
        self._row(quantity, paper, ours, "simulated regions", {})

    def _row(self, quantity: str, paper: Any, ours: Any, verdict: str, details: Any) -> None:
        row = {"quantity": quantity, "paper": paper, "ours": float(ours), "verdict": verdict}
        self.rows.append(row | details)

    def figure(self, name: str, draw: Callable[..., Any], *arguments: Any) -> None:
        self.drawings[name] = functools.partial(draw, *arguments)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    def draw(self) -> dict[str, Any]:
        return {name: drawing() for name, drawing in self.drawings.items()}
