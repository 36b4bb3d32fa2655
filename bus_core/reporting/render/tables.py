"""A table of the report: full numbers for the CSV, and columns that say how people should see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bus_core.reporting.render import wording
from bus_core.reporting.render.wording import TableRow
from bus_core.utils.text import count, markdown_text


class Cell(NamedTuple):
    text: str
    aside: str = ""
    """Small print under the text, or in brackets after it."""

    def __str__(self) -> str:
        return f"{self.text} ({self.aside})" if self.aside else self.text


class Column(NamedTuple):
    title: str
    cell: Callable[[TableRow], Cell]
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
    def shown_rows(self) -> pd.DataFrame:
        return self.frame if self.shown is None else self.shown

    @property
    def records(self) -> list[TableRow]:
        return self.shown_rows.head(self.most).to_dict("records")

    @property
    def rows(self) -> list[list[Cell]]:
        return [[column.cell(row) for column in self.columns] for row in self.records]

    @property
    def legend(self) -> str:
        rows = len(self.shown_rows)
        return self.caption + (f" The first {self.most} of {rows:,} rows; the CSV has all." if rows > self.most else "")

    def to_markdown(self) -> str:
        header = [column.title for column in self.columns]
        rule = ["--:" if column.numeric else ":--" for column in self.columns]
        body = [list(map(str, row)) for row in self.rows]
        rows = (" | ".join(map(markdown_text, row)) for row in (header, rule, *body))
        caption = f"**{markdown_text(self.title)}.** {markdown_text(self.legend)}\n\n"
        return caption + "".join(f"| {row} |\n" for row in rows)


def estimate(row: TableRow, name: str, spec: str = ".3f", sd: bool = True) -> Cell:
    """The value `name`, with `± name_sd` and the interval `name_low` to `name_high` where the row has them."""
    deviation = row.get(f"{name}_sd") if sd else None
    spread = f" ± {wording.number(deviation, spec)}" if deviation is not None and pd.notna(deviation) else ""
    return Cell(wording.number(row[name], spec) + spread, wording.bounds(row, name, spec))


def text(title: str, name: str, aside: str = "") -> Column:
    return Column(title, lambda row: Cell(str(row[name]), str(row[aside]) if aside else ""))


def number(title: str, name: str, spec: str = ".3f", sd: bool = True) -> Column:
    return Column(title, lambda row: estimate(row, name, spec, sd), numeric=True)


def numbers(titles: Mapping[str, str]) -> list[Column]:
    return [number(title, name) for name, title in titles.items()]


def whole(title: str, name: str) -> Column:
    return number(title, name, ",.0f")


def metrics(suffix: str = "") -> list[Column]:
    """AUC, sensitivity and specificity. The names of the last two end in `suffix`."""
    rates = (number(name.capitalize(), name + suffix, sd=False) for name in ("sensitivity", "specificity"))
    return [number("AUC", "auc"), *rates]


def by_class(classes: Sequence[str], column: Callable[[str, str], Column] = whole) -> list[Column]:
    return [column(wording.heading(title), name) for title, name in zip(classes, CLASS_COLUMNS, strict=True)]


def _head(row: TableRow) -> Cell:
    marks = [wording.LEAKS if row.get("leaks") else row.get("role", "")]
    if not row.get("complete", True):
        marks.append(f"only {count(row['folds'], 'fold')}")
    return Cell(row["head"], "; ".join(filter(None, marks)))


def _of_a_pair(title: str, cell: Callable[[TableRow], Cell], if_identical: str = "") -> Column:
    """Two methods with identical scores have no difference to test."""
    return Column(title, lambda row: Cell(if_identical) if row.get("identical") else cell(row), numeric=True)


ENCODER = text("Encoder", "encoder")
HEAD = Column("Head", _head)
HEAD_IN_CONTEXT = Column("Head", lambda row: _head(row)._replace(text=wording.head_name(row)))
METHOD_COLUMNS = [ENCODER, HEAD_IN_CONTEXT]
CLASS_COLUMNS = ["negative", "positive"]
"""In a CSV, columns of these names take the names of the two classes."""
MACRO_COLUMNS = numbers({"auc": "Macro AUC", "f1": "Macro F1", "balanced_accuracy": "Balanced accuracy"})
DIFFERENCE_COLUMNS = [
    _of_a_pair("Difference", lambda row: estimate(row, "difference", "+.3f"), "identical"),
    _of_a_pair("p, Holm", lambda row: Cell(wording.p_value(row["p_holm"]))),
    _of_a_pair("Significant", lambda row: Cell("yes" if row["significant"] else "no")),
]
