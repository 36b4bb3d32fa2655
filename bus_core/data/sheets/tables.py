"""Tables as people save them: text with any separator, or a workbook, with a title above the header and blank rows."""

import codecs
import csv
import io
import math
import re
import zipfile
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
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
"""The first that fits is taken. The library's own ranking puts Windows-1252 before UTF-8 with signs such as `≥`."""
TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
DECIMAL = re.compile(r"-?\d+\.\d{4,}")
"""No header. A table of embeddings has thousands in each row."""
HEADER_DEPTH = 30
MAX_COLUMNS = 16_384
SAVE_AGAIN = "Save it again as 'CSV UTF-8' or as .xlsx."
OTHER_CODE_PAGE = "read as Windows-1252; if it has another code page, save it again as 'CSV UTF-8'"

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

    Without `check`, stray separators, open quotation marks and merged cells that cannot be read are no error.
    """
    wanted = set(map(plain, expected))

    def fit(cells: list[str]) -> tuple[int, int]:
        known = len(wanted & {plain(tidy(cell)) for cell in cells if len(cell) < 1000 and not DECIMAL.fullmatch(cell)})
        return known, 0 if known else sum(map(bool, cells))

    def header(rows: Iterable[list[str]]) -> list[str]:
        return max(islice(rows, HEADER_DEPTH), key=fit, default=[])

    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        tables = [_table(name, grid, grid.index(header(grid)), wanted) for name, grid in read_worksheets(path)]
        if check and _has_unread_merges(path):
            raise BusError(f"{path} has cells that are merged over rows. Save it as .xlsx, in which they are read.")
        return tables
    name, text = read_text(path)
    separator = max(",;\t|", key=lambda separator: fit(header(_split(text, separator))))
    grid = list(_split(text, separator))
    return [_table(name, grid, grid.index(header(grid)), wanted, separator if check and fit(header(grid))[0] else "")]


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


def _has_unread_merges(path: Path) -> bool:
    """The library gives only the first row of a merged cell in an `.ods` file."""
    content = zipfile.Path(path, "content.xml") if zipfile.is_zipfile(path) else None
    return bool(content and content.exists() and re.search(rb'number-rows-spanned="(?!1")', content.read_bytes()))


def read_text(path: Path) -> tuple[str, str]:
    """The file's name for messages, and its text."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BusError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if 0 in data[:2]:  # UTF-16 without its mark
        data = (codecs.BOM_UTF16_LE if data[0] else codecs.BOM_UTF16_BE) + data
    fits = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    fit = min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default=None)
    if fit is None or "\0" in (text := str(fit).rstrip("\0")):
        raise BusError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {SAVE_AGAIN}")
    return f"{path.name} ({OTHER_CODE_PAGE})" if "utf" not in fit.encoding else path.name, text


def _split(text: str, separator: str) -> Iterator[list[str]]:
    """A quotation mark that is never closed leaves a cell that holds a whole row, for `_table` to notice."""
    empty_row = "\n" + separator * MAX_COLUMNS
    try:
        yield from csv.reader(io.StringIO(text + empty_row, newline=None), delimiter=separator, skipinitialspace=True)
    except csv.Error:  # the cell has grown past the module's limit
        yield [empty_row]


def _table(name: str, grid: Grid, header: int, expected: set[str], separator: str = "") -> Table:
    """With a `separator`, the rows are checked for what breaks a text file."""
    headers, rows = tuple(map(tidy, grid[header])), []
    below = [tidy(cell) for cells in grid[header + 1 : header + 2] for cell in cells]
    if any(cell == other and plain(cell) in expected for cell, other in zip(headers, below, strict=False)):
        # Some headers are merged over two rows, and the others have a second line.
        headers = tuple(" ".join(dict.fromkeys(pair)).strip() for pair in zip(headers, below, strict=False))
        header += 1
    for number, cells in enumerate(grid[header + 1 :], start=header + 2):
        place, joined = f"{name}, row {number}", "".join(cells)
        if separator and "\n" in joined and _hides_rows(cells, separator, max(len(headers) - 1, 1)):
            raise BusError(f"{place} opens a quotation mark that hides later rows. Close the mark, or delete it.")
        if separator and "".join(cells[len(headers) :]).strip():
            raise BusError(f"{place} has more cells than the header. Put quotes around a value with a separator in it.")
        repeats_header = all(tidy(cell) == text for cell, text in zip(cells, headers, strict=False))
        is_total = TOTALS.fullmatch(next(filter(None, map(str.strip, cells)), ""))
        if joined.strip() and not repeats_header and not is_total:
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
