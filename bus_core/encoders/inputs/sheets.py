"""Inputs that come from a sheet and not from pixels: a table of embeddings, or one column."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bus_core.cache.files import digest
from bus_core.data.cohort import Cohort
from bus_core.data.scan_sheet import read_scan_sheet
from bus_core.data.sheets.cells import is_missing, plain, read_numbers, spelling, tidy
from bus_core.data.sheets.spellings import HEADERS
from bus_core.encoders.inputs import leaks
from bus_core.encoders.inputs.steps import Input
from bus_core.errors import BusError
from bus_core.utils.progress import say
from bus_core.utils.text import count

MAX_CATEGORIES = 50
NOT_EMBEDDINGS = {"index", "id", *(plain(header) for headers in HEADERS.values() for header in headers)}
"""Columns that a table may carry along. The label, or the row number of a sorted table, would give the answer away."""


@dataclass(frozen=True)
class SheetInput(Input, ABC):
    source: str
    """The table's file, or the column's header."""

    @property
    def folder(self) -> str:
        return Input(self.name).folder  # The keys stand for the values, so a table may move.

    @property
    def tag(self) -> str:
        """The column of a `scan_table` that holds the digest of its values."""
        return f"{self.name}-{digest(self.source)}"

    def keys(self, scans: pd.DataFrame) -> list[str]:
        return (scans["content"] + "-" + scans[self.tag]).tolist()

    @abstractmethod
    def read(self, cohort: Cohort, checked: bool = False) -> np.ndarray:
        """Shape (scans, width), float32. With `checked`, values that give the label away are refused."""


class TableInput(SheetInput):
    def read(self, cohort: Cohort, checked: bool = False) -> np.ndarray:
        file = Path(self.source)
        table = read_scan_sheet(file, cohort)
        skipped = [name for name in table if plain(name) in NOT_EMBEDDINGS or leaks.is_label(table[name], cohort)]
        table = table.drop(columns=skipped)
        if len(texts := table.select_dtypes(exclude="number").columns):
            raise BusError(f"The column `{texts[0]}` of {file.name} holds text. Keep only `file` and numbers.")
        if table.columns.empty:
            raise BusError(f"{file.name} has no embeddings. Give it a column of numbers for each dimension.")
        values = table.to_numpy(np.float32)
        if len(lacking := np.flatnonzero(~np.isfinite(values).all(1))):
            raise BusError(
                f"{file.name} has no row, or a gap, for {len(lacking)} of the {len(values)} scans, such as "
                f"{cohort.scans[lacking[0]].file.name}. Give every scan a full row."
            )
        if checked:
            leaks.check_table(file.name, table, cohort)
            used = table.columns if table.shape[1] <= 12 else [*table.columns[:6], "...", *table.columns[-5:]]
            message = f"{file.name}: the embedding has {count(table.shape[1], 'column')} ({', '.join(used)})."
            if skipped:
                message += f" Skipped as labels, ids or other facts of a label sheet: {', '.join(skipped)}."
            say(message)
        return values


class ColumnInput(SheetInput):
    def read(self, cohort: Cohort, checked: bool = False) -> np.ndarray:
        header, cells = self.source, cohort.column(self.source)
        rows = _rows(cells, read_numbers(cells, header))
        numbers, codes = (values[~np.isnan(values)] for values in rows.T)
        if not len(numbers) + len(codes):
            raise BusError(f"The column `{header}` is empty for all scans. Fill it, or leave it out of the encoder.")
        if np.isinf(numbers).any():
            raise BusError(f"The column `{header}` has an infinite number. Correct it, or leave the cell empty.")
        texts = [cell for cell in cells if read_numbers([cell], header) is None] if len(codes) else []
        if 0 < len(texts) < len(codes) / 10 and len(set(codes)) > 10:
            raise BusError(f"The column `{header}` has numbers, but also {texts[0]!r}. Correct or empty that cell.")
        if (categories := len(set(codes))) > MAX_CATEGORIES:
            raise BusError(
                f"The column `{header}` has {categories} different texts, and the limit is {MAX_CATEGORIES}. "
                "Group them, or choose a column that is not an id, a date or free text."
            )
        if checked:
            leaks.check_column(header, rows[:, 0], rows[:, 1], cohort)
        return rows

    def read_cell(self, cell: str, is_numeric: bool) -> np.ndarray:
        """The row of one new scan."""
        numbers = read_numbers([cell], self.source) if is_numeric else None
        if is_numeric and (numbers is None or np.isinf(numbers).any()):
            raise BusError(f"The model was trained on numbers in `{self.source}`, and got {cell!r}. Give a number.")
        return _rows([cell], numbers)[0]


def _rows(cells: list[str], numbers: np.ndarray | None) -> np.ndarray:
    """Each row is a number and a category's code, with NaN for the one that does not apply, and both for a gap.

    The code is a checksum of 24 bits, which float32 holds exactly. So no stored array holds the category's name.
    """
    rows = np.full((len(cells), 2), np.nan, np.float32)
    if numbers is not None:
        rows[:, 0] = numbers
    else:
        names = (spelling(tidy(cell)) for cell in cells)
        rows[:, 1] = [np.nan if is_missing(name) else zlib.crc32(name.encode()) >> 8 for name in names]
    return rows
