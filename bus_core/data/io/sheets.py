"""CSV and Excel tables, as people save them: any separator, a title above the header, blank rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bus_core.cache.json_cache import cached_json, file_signature
from bus_core.errors import BusError

Grid = list[list[str]]
HEADER_DEPTH = 30


class NoHeader(BusError):
    """The file is a table, but not of the kind that was asked for."""


@dataclass(frozen=True)
class Row:
    place: str
    """Such as `labels.csv, row 7`, numbered as a spreadsheet shows it."""
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def read_table(path: Path, headers: Mapping[str, Sequence[str]], required: Sequence[str]) -> list[Row]:
    """The rows under the header, from every worksheet that has the required columns.

    `headers` gives each column's spellings. The first one wins; two of the others side by side are an error.
    """
    grids = list(read_grids(path))
    tables: dict[str, list[Row]] = {}
    for name, grid in grids:
        for number, cells in enumerate(grid[:HEADER_DEPTH], start=1):
            keys = set(map(plain, cells))
            if name not in tables and all(keys & set(map(plain, headers[column])) for column in required):
                tables[name] = list(_rows(name, grid, number, _positions(name, cells, headers)))
    if not tables:
        raise _no_header(path, [row for _, grid in grids for row in grid[:HEADER_DEPTH]], headers, required)
    return [row for rows in tables.values() for row in rows]


def read_grids(path: Path) -> Iterator[tuple[str, Grid]]:
    """Each worksheet of a workbook, or a text file as split by each usual separator."""
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            yield from cached_json("workbooks", file_signature(path), lambda: _worksheets(path))
            return
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            yield path.name, [[_tidy(cell) for cell in line] for line in lines]
    except UnicodeDecodeError as error:
        raise BusError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except Exception as error:  # a damaged workbook raises every kind
        raise BusError(f"Cannot read {path}: {error}. Save it again as 'CSV UTF-8' or as .xlsx.") from error


def spelling(value: str) -> str:
    """For comparing values: without letter case or width, stray spaces, a full stop, or a float's `.0`."""
    folded = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return re.sub(r"^(\d+)[.,]0+$", r"\1", folded).rstrip(".")


def plain(header: str) -> str:
    """For comparing headers: `Patient ID`, `patient_id` and `PATIENT-ID` are one."""
    return re.sub(r"[\W_]+", "", spelling(header))


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").replace("\u200b", "").split())


def _worksheets(path: Path) -> list[tuple[str, Grid]]:
    import openpyxl

    sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    return [
        (f"{path.name}, sheet '{sheet.title}'", _shown(sheet)) for sheet in sheets if sheet.sheet_state == "visible"
    ]


def _shown(sheet: Any) -> Grid:
    """The cells as Excel shows them: a merged cell fills its rows, and 123 in the format 00000 is `00123`."""

    def text(cell: Any) -> str:
        if isinstance(cell.value, int | float) and not isinstance(cell.value, bool) and cell.value % 1 == 0:
            digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
            return str(int(cell.value)).zfill(digits)
        return "" if cell.value is None else _tidy(str(cell.value))

    grid = [[text(cell) for cell in row] for row in sheet.iter_rows(min_row=1, min_col=1)]
    for merged in sheet.merged_cells.ranges:
        for row in grid[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    return grid


def _positions(name: str, cells: list[str], headers: Mapping[str, Sequence[str]]) -> dict[str, int]:
    positions = {}
    for column, spellings in headers.items():
        keys = [plain(spelling) for spelling in spellings]
        found = [index for index, cell in enumerate(cells) if plain(cell) in keys]
        found = [index for index in found if plain(cells[index]) == keys[0]] or found
        if len(found) > 1:
            rivals = " and ".join(repr(cells[index]) for index in found)
            raise BusError(
                f"{name}: {rivals} could each be the {column} column. Rename one, or use --column {column}=HEADER."
            )
        if found:
            positions[column] = found[0]
    return positions


def _rows(name: str, grid: Grid, header_row: int, positions: dict[str, int]) -> Iterator[Row]:
    header = grid[header_row - 1]
    for number, cells in enumerate(grid[header_row:], start=header_row + 1):
        if any(cells[len(header) :]):
            raise BusError(
                f"{name}, row {number} has more cells than the header. "
                "Put quotes around a value with a separator in it."
            )
        named = {column: cells[index] for column, index in positions.items() if index < len(cells)}
        if any(named.values()) and cells != header:
            yield Row(f"{name}, row {number}", named)


def _no_header(path: Path, rows: Grid, headers: Mapping[str, Sequence[str]], required: Sequence[str]) -> NoHeader:
    def absent(row: list[str]) -> list[str]:
        return [c for c in required if not set(map(plain, row)) & set(map(plain, headers[c]))]

    nearest = min(rows, key=lambda row: (len(absent(row)), -sum(map(bool, row))), default=[])
    column = absent(nearest)[0]
    seen = ", ".join(filter(None, nearest))[:200] or "none"
    return NoHeader(
        f"{path} has no column '{headers[column][0]}' (its headers: {seen}). "
        f"Add it, or name yours with --column {column}=HEADER."
    )
