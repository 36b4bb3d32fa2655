"""Tables as people save them: text with any separator, or a workbook, with a title above the header and blank rows."""

import codecs
import csv
import io
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import charset_normalizer
from python_calamine import CalamineSheet, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from bus_core.data.sheets.cells import plain, tidy
from bus_core.errors import BusError
from bus_core.utils.text import series

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
SHEET_SUFFIXES = {".csv", ".tsv", *WORKBOOK_SUFFIXES}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The first that fits is taken. The library's own ranking puts Windows-1252 before UTF-8 with signs such as `≥`."""
HEADER_DEPTH = 30
MAX_COLUMNS = 16_384
SAVE_AGAIN = "Save it again as 'CSV UTF-8' or as .xlsx."

Grid = list[list[str]]


@dataclass(frozen=True)
class SheetRow:
    place: str
    """Such as `labels.csv, row 7`, numbered as a spreadsheet shows it."""
    headers: tuple[str, ...]
    cells: list[str]
    """As written, one for each header."""

    def __getitem__(self, header: str) -> str:
        """The cell under a header, in any letter case and punctuation; "" if there is no such header."""
        cells = {tidy(self.cells[index]) for index in positions(self.headers, header)}
        if len(cells) > 1:
            raise BusError(f"{self.place}: two columns are named '{header}', and they differ. Rename one.")
        return cells.pop() if cells else ""


@dataclass(frozen=True)
class Table:
    name: str
    headers: tuple[str, ...]
    rows: list[SheetRow]

    def column(self, index: int) -> list[str]:
        return [tidy(row.cells[index]) for row in self.rows]

    def samples(self, indices: Iterable[int] = ()) -> str:
        """These columns, or all, with their first values: `'Befund' (gut, schlecht) and 'Age' (51, 64, 38)`."""
        indices = indices or [index for index, header in enumerate(self.headers[:30]) if header]
        values = {i: [cell[:40] for cell in dict.fromkeys(self.column(i)) if cell][:3] for i in indices}
        return series((f"'{self.headers[i]}' ({', '.join(values[i])})" for i in values), most=30) or "none"


@lru_cache(1024)
def positions(headers: tuple[str, ...], header: str) -> list[int]:
    """Where a header stands: as it is written, or else in another letter case or punctuation."""
    exact = [index for index, other in enumerate(headers) if other == header != ""]
    return exact or [index for index, other in enumerate(headers) if plain(other) == plain(header) != ""]


def read_tables(path: Path, expected: Iterable[str], check: bool = True) -> list[Table]:
    """A text file's table, or that of each visible worksheet. The header is the row with the most `expected` headers.

    Without `check`, a row with a stray separator or quotation mark is no error.
    """
    wanted = set(map(plain, expected))

    def fit(cells: list[str]) -> tuple[int, int]:
        known = len(wanted & {plain(tidy(cell)) for cell in set(cells) if len(cell) < 1000})
        return known, 0 if known else sum(map(bool, cells))

    def header(rows: Iterable[list[str]]) -> list[str]:
        return max(islice(rows, HEADER_DEPTH), key=fit, default=[])

    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return [_table(name, grid, grid.index(header(grid))) for name, grid in read_worksheets(path)]
    text = _text(path)
    separator = max(",;\t|", key=lambda separator: fit(header(_split(text, separator))))
    grid = list(_split(text, separator))
    return [_table(path.name, grid, grid.index(header(grid)), separator if check and fit(header(grid))[0] else "")]


def read_worksheets(path: Path) -> list[tuple[str, Grid]]:
    """The name and the cells of each visible worksheet."""
    try:
        with path.open("rb") as stream:  # told by its content: programs write .xlsx under the name .xls
            book = CalamineWorkbook.from_filelike(stream)
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        read = partial(book.get_sheet_by_name, load_merged_cells=path.suffix.lower() != ".ods")
        return [(f"{path.name}, sheet '{name}'", _grid(read(name))) for name in visible]
    except Exception as error:  # a damaged workbook raises every kind
        raise BusError(f"Cannot read {path}: {str(error).rstrip('.')}. {SAVE_AGAIN}") from error


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BusError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if 0 in data[:2]:  # UTF-16 without its mark
        data = (codecs.BOM_UTF16_LE if data[0] else codecs.BOM_UTF16_BE) + data
    fits = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    text = str(min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default="")).rstrip("\0")
    if not fits or "\0" in text:
        raise BusError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {SAVE_AGAIN}")
    return text


def _split(text: str, separator: str) -> Iterator[list[str]]:
    """A quotation mark that is never closed leaves a cell that holds a whole row, for `_table` to notice."""
    empty_row = "\n" + separator * MAX_COLUMNS
    try:
        yield from csv.reader(io.StringIO(text + empty_row, newline=None), delimiter=separator, skipinitialspace=True)
    except csv.Error:  # the cell has grown past the module's limit
        yield [empty_row]


def _table(name: str, grid: Grid, header: int, separator: str = "") -> Table:
    """With a `separator`, the rows are checked for what breaks a text file."""
    headers = tuple(map(tidy, grid[header]))
    rows = []
    for number, cells in enumerate(grid[header + 1 :], start=header + 2):
        place, joined = f"{name}, row {number}", "".join(cells)
        if separator and "\n" in joined and _hides_rows(cells, separator, max(len(headers) - 1, 1)):
            raise BusError(f"{place} opens a quotation mark that hides later rows. Close the mark, or delete it.")
        if separator and "".join(cells[len(headers) :]).strip():
            raise BusError(f"{place} has more cells than the header. Put quotes around a value with a separator in it.")
        repeats_header = all(tidy(cell) == text for cell, text in zip(cells, headers, strict=False))
        if joined.strip() and not repeats_header:
            rows.append(SheetRow(place, headers, (cells + [""] * len(headers))[: len(headers)]))
    return Table(name, headers, rows)


def _hides_rows(cells: list[str], separator: str, separators: int) -> bool:
    """A note may have several lines, but not lines with as many separators as a whole row has."""
    if any(line.count(separator) >= separators for cell in cells for line in cell.split("\n")[1:]):
        return True
    # A second stray mark closes the first in the middle of a later row. In a sentence, a space follows the comma.
    lines = separator.join(cells).replace(separator + " ", "").split("\n")
    return all(line.count(separator) >= separators for line in lines)


def _grid(sheet: CalamineSheet) -> Grid:
    """The cells as text. A merged cell fills each of its rows."""

    def text(value: object) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

    grid = [[text(value) for value in row] for row in sheet.to_python(skip_empty_area=False) or [[]]]
    with suppress(MergedCellsNotSupported):  # in .ods and .xlsb
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in grid[top + 1 : bottom + 1]:
                row[left : left + 1] = grid[top][left : left + 1]
    return grid
