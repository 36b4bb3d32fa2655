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
    shown: pd.DataFrame | None = None
    """The rows that people see, where they are not those of the CSV."""
    on_page: bool = True
    """If not, the page only links to its files."""

    @property
    def records(self) -> list[Row]:
        return (self.frame if self.shown is None else self.shown).head(self.most).to_dict("records")

    @property
    def rows(self) -> list[list[Cell]]:
        return [[column.cell(row) for column in self.columns] for row in self.records]

    @property
    def legend(self) -> str:
        rows = len(self.frame if self.shown is None else self.shown)
        return self.caption + (f" The first {self.most} of {rows:,} rows; the CSV has all." if rows > self.most else "")


def text(title: str, name: str, aside: str = "") -> Column:
    return Column(title, lambda row: Cell(str(row[name]), str(row[aside]) if aside else ""))


def number(title: str, name: str, spec: str = ".3f", sd: bool = True) -> Column:
    """With `± name_sd` and the interval `name_low` to `name_high`, where the table has them."""

    def cell(row: Row) -> Cell:
        deviation = row.get(f"{name}_sd", float("nan"))
        spread = f" ± {wording.number(deviation, spec)}" if sd and pd.notna(deviation) else ""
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
HEAD_IN_CONTEXT = Column("Head", lambda row: _head(row)._replace(text=wording.head_name(row)))
CONTEXT = text("Context", "context")
"""The report leaves it out where all entries have the same."""
ENTRY_COLUMNS = [ENCODER, HEAD, CONTEXT]
CLASS_COLUMNS = ["negative", "positive"]
"""In a CSV, columns of these names take the names of the two classes."""
METRIC_COLUMNS = [number(title, name) for name, title in wording.METRIC_TITLES.items()]
DIFFERENCE_COLUMNS = [
    number("Difference", "difference", "+.3f"),
    Column("p, Holm", lambda row: Cell(wording.p_value(row["p_holm"])), numeric=True),
    Column("Significant", lambda row: Cell("yes" if row["significant"] else "no"), numeric=True),
]
