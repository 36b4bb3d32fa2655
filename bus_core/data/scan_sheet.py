"""A sheet of values for a cohort's scans, such as readers' scores or embeddings made elsewhere."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bus_core.data.cohort import Cohort
from bus_core.data.discovery.files import Locator, absolute, as_written, is_file
from bus_core.data.sheets.cells import is_missing, plain, read_numbers, tidy
from bus_core.data.sheets.spellings import HEADERS
from bus_core.data.sheets.tables import read_tables
from bus_core.errors import BusError
from bus_core.utils.progress import say
from bus_core.utils.text import count, series


def read_scan_sheet(file: Path | str, cohort: Cohort, by: Sequence[str] = ()) -> pd.DataFrame:
    """The other columns of a CSV, Excel or Parquet file that has a `file` column.

    Returns a row for each scan in the cohort's order, indexed by scan id. A column of numbers holds floats, any
    other holds text, and gaps are NaN, as are the rows of scans that the file does not list.

    If the file has some of the columns `by`, a scan may have a row for each of their values. Only its rows are
    returned then, in the cohort's order.
    """
    path = absolute(file)
    if not is_file(path):
        raise BusError(f"There is no file {file}. Check the path.", public=True)
    cells, places, frame = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_table(path)
    files = {row: match for row, match in enumerate(_match(cells, places, path.parent, cohort)) if match}
    if not files:
        raise BusError(f"No row of {path.name} names a scan. Write the paths of scans, such as {cohort.scans[0].file}.")
    if len(files) < len(cells):
        say(f"{path.name}: {count(len(cells) - len(files), 'row')} skipped, for files that are not among the scans.")

    keys = [column for column in by if column in frame.columns]
    levels = list(frame[keys].astype(object).fillna("").itertuples(index=False)) if keys else [()] * len(frame)
    ids = defaultdict(list)  # A clip's row is that of each of its frames.
    for scan in cohort.everyone:
        ids[scan.file].append(scan.id)
    used = {scan.file for scan in cohort.scans}
    firsts: dict[object, int] = {}
    chosen: dict[tuple[str, object], int] = {}
    # An exact copy's row stands for its scan, unless the scan has a row of its own.
    for row in sorted(files, key=lambda row: files[row] not in used):
        first = firsts.setdefault((files[row], levels[row]), row)
        if first != row and not frame.iloc[first].equals(frame.iloc[row]):
            raise BusError(f"{places[row]} names '{cells[row]}' again, with other values. Keep one row for each scan.")
        for name in ids[files[row]]:
            chosen.setdefault((name, levels[row]), row)
    table = frame.iloc[list(chosen.values())].set_axis(pd.Index([scan for scan, _ in chosen], name="scan"))
    order = pd.Index([scan.id for scan in cohort.scans], name="scan")
    return table.loc[order[order.isin(table.index)]] if keys else table.reindex(order)


def _read_table(path: Path) -> tuple[list[str], list[str], pd.DataFrame]:
    tables, known = read_tables(path, HEADERS["file"]), set(map(plain, HEADERS["file"]))
    tables = [table for table in tables if known & set(map(plain, table.headers))] or tables
    cells, frames = [], []
    for table in tables:
        cells += table.column(index := _file_column(table.headers, table.name))
        values = {
            header: _values([row.cells[number] for row in table.rows], f"{table.name}, column '{header}'")
            for number, header in enumerate(table.headers)
            if number != index and header and not header.startswith("Unnamed: ")  # a data frame's row numbers
        }
        frames.append(pd.DataFrame(values, index=range(len(table.rows))))
    return cells, [row.place for table in tables for row in table.rows], pd.concat(frames, ignore_index=True)


def _values(cells: Sequence[str], name: str) -> np.ndarray | list[str | None]:
    numbers = read_numbers(cells, name)
    return [None if is_missing(cell) else cell for cell in map(tidy, cells)] if numbers is None else numbers


def _read_parquet(path: Path) -> tuple[list[str], list[str], pd.DataFrame]:
    try:
        frame = pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise BusError(f"Cannot read {path}: {' '.join(str(error).split())} Write it again.") from error
    frame = frame.reset_index(drop=frame.index.name is None).rename(columns=str)
    cells = frame.pop(frame.columns[_file_column(list(frame.columns), path.name)]).astype(str).fillna("")
    numeric = frame.select_dtypes(["number", "bool"]).columns
    frame = pd.concat([frame[numeric].astype(float), frame.drop(columns=numeric)], axis=1)[frame.columns]
    return list(map(tidy, cells)), [f"{path.name}, row {number + 1}" for number in range(len(frame))], frame


def _file_column(headers: Sequence[str], name: str) -> int:
    if twice := [header for header, number in pd.Series(headers).value_counts().items() if header and number > 1]:
        raise BusError(f"{name}: two columns are named '{twice[0]}'. Rename one.")
    keys = [plain(header) for header in headers]
    for spelling in map(plain, HEADERS["file"]):
        if spelling in keys:
            return keys.index(spelling)
    raise BusError(f"{name} has no column 'file', but {series(headers)}. Add that column, with each scan's path.")


def _match(cells: list[str], places: list[str], folder: Path, cohort: Cohort) -> list[Path | None]:
    """The file that each cell means: from this sheet's folder or ours, or by its end."""
    files = {scan.file for scan in cohort.everyone}
    root = Path(os.path.commonpath({file.parent for file in files if file.anchor == cohort.scans[0].file.anchor}))
    locator, here = Locator(root, lambda: sorted(files)), Path.cwd()
    written = {cell: [as_written(base, cell) for base in (folder, here)] for cell in cells}
    exact = {cell: next((path for path in paths if path in files), None) for cell, paths in written.items()}
    # Where paths lead straight to scans, one that leads to another file means that file. Otherwise it is of a copy.
    literal = any(exact.values())
    return [
        exact[cell] or (None if literal and any(map(is_file, written[cell])) else locator.find(cell, place))
        for cell, place in zip(cells, places, strict=True)
    ]
