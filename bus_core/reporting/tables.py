"""A table of the report: full numbers for the CSV, and columns that say how people should see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bus_core.reporting import wording
from bus_core.reporting.wording import Row
from bus_core.utils.text import count


class Cell(NamedTuple):
    text: str
    aside: str = ""
    """Small print under the text, or in brackets after it."""


class Column(NamedTuple):
    title: str
    cell: Callable[[Row], Cell]
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    frame: pd.DataFrame
    columns: Sequence[Column]
    most: int = 12
    """How many rows the page, the Markdown and the LaTeX show. The CSV has all."""
    published: bool = False
    """The figures are a paper's, not this study's."""

    @property
    def rows(self) -> list[list[Cell]]:
        shown = self.frame.head(self.most).to_dict("records")
        return [[column.cell(row) for column in self.columns] for row in shown]

    @property
    def legend(self) -> str:
        if len(self.frame) <= self.most:
            return self.caption
        return f"{self.caption} The first {self.most} of {len(self.frame):,} rows; the CSV has all."


def text(title: str, name: str, aside: str = "") -> Column:
    return Column(title, lambda row: Cell(str(row[name]), str(row[aside]) if aside else ""))


def number(title: str, name: str, spec: str = ".3f") -> Column:
    """With `± name_sd` and the interval `name_low` to `name_high`, where the table has them."""

    def cell(row: Row) -> Cell:
        sd = row.get(f"{name}_sd", float("nan"))
        spread = "" if pd.isna(sd) else f" ± {wording.number(sd, spec)}"
        return Cell(wording.number(row[name], spec) + spread, wording.bounds(row, name, spec))

    return Column(title, cell, numeric=True)


def whole(title: str, name: str) -> Column:
    return number(title, name, ",.0f")


def _head(row: Row) -> Cell:
    marks = [wording.LEAKS] if row.get("leaks") else []
    if not row.get("complete", True):
        marks.append(f"only {count(row['folds'], 'fold')}")
    return Cell(row["head"], "; ".join(marks))


ENCODER = text("Encoder", "encoder")
HEAD = Column("Head", _head)
ENTRY_COLUMNS = [ENCODER, HEAD, text("Context", "context")]
METRIC_COLUMNS = [number(title, name) for name, title in wording.METRIC_TITLES.items()]
DIFFERENCE_COLUMNS = [
    Column("Difference", lambda row: Cell(wording.number(row["difference"], "+.3f")), numeric=True),
    Column("95% interval", lambda row: Cell(wording.bounds(row, "difference", "+.3f")), numeric=True),
    Column("p, Holm", lambda row: Cell(wording.p_value(row["p_holm"])), numeric=True),
    Column("Clear", lambda row: Cell("yes" if row["significant"] else "no"), numeric=True),
]
