"""Which header of a user's sheet is which of our columns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.cells import is_missing, plain, spelling
from bus_core.data.entry import TEST, TRAIN, VALIDATION
from bus_core.data.io.sheets import NoHeader, Table, positions, read_tables
from bus_core.data.patients import is_id, patient_key
from bus_core.data.sources.labels import label_meanings
from bus_core.data.sources.spellings import BODY_SITE, HEADERS, LIKELY_HEADERS, birads_category, fold_name, split_name
from bus_core.errors import BusError

REQUIRED = ("file", "label")
WHEN_NEEDED = ("split", "fold", "date")
"""A fault in these stops only a study that uses them."""
IDENTIFIERS = ("patient", "lesion", "source", "device", "fold")
"""Two headers for one of these agree if they group the rows alike."""
SAMPLE = 200

Finder = Callable[[str], Path | None]


@dataclass
class Columns:
    indices: dict[str, int] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def read_label_tables(sheet: Path, mapped: Mapping[str, str], required: Sequence[str]) -> list[Table]:
    """The tables with the required and the mapped columns. Otherwise one error tells all that is missing."""
    for column in mapped.keys() - HEADERS.keys():
        raise BusError(f"There is no column '{column}' to map. Choose from: {', '.join(HEADERS)}.")
    wanted = {column: _spellings(column, mapped) or [column] for column in required}
    try:
        return read_tables(sheet, wanted | {column: [header] for column, header in mapped.items() if header})
    except NoHeader as refusal:
        present = {plain(header) for header in refusal.headers}
        found = {column: present & set(map(plain, _spellings(column, mapped))) for column in HEADERS}
        free = [header for header in refusal.headers if not any(plain(header) in keys for keys in found.values())]
        likely = likely_headers(free, [column for column in HEADERS if not found[column]])
        options = column_options(dict.fromkeys(refusal.missing, "HEADER") | likely)
        refusal.args = (
            f"{refusal} Add what is missing, or name {'the likely' if likely else 'your'} headers: {options}",
        )
        raise


def likely_headers(headers: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """For each of these columns, the first header that sounds like it, if one does."""
    likely: dict[str, str] = {}
    for column in (column for column in LIKELY_HEADERS if column in columns):
        for header in headers:
            if header not in likely.values() and re.match(LIKELY_HEADERS[column], plain(header)):
                likely.setdefault(column, header)
    return likely


def column_options(headers: Mapping[str, str]) -> str:
    pairs = (f"{column}={header}" for column, header in headers.items())
    return " ".join(f"--column {pair}" if re.fullmatch(r"[\w=.-]+", pair) else f'--column "{pair}"' for pair in pairs)


def choose_columns(table: Table, options: DataOptions, find: Finder) -> Columns:
    """A header counts only if its cells suit the column. Two that count must agree."""
    columns, keys = Columns(), [plain(header) for header in table.headers]
    for column in HEADERS:
        if header := options.columns.get(column):
            indices = positions(table.headers, header)
        else:
            wanted = set(map(plain, _spellings(column, options.columns)))
            indices = [
                index for index, key in enumerate(keys) if key in wanted and index not in columns.indices.values()
            ]
        if len(indices) > 1 or (column in ("source", "split") and not header):
            readings = {index: _reading(column, table.column(index), options, find) for index in indices}
            suited = [i for i in indices if keys[i] == column or _suits(column, table.column(i), readings[i])]
            for one, other in combinations(suited, 2):
                if not _agree(column, readings[one], readings[other]):
                    columns.faults[column] = _rivalry(table, column, one, other)
            indices = suited or (indices if column in REQUIRED else [])
            indices = sorted(indices, key=lambda i: (-sum(map(bool, readings[i])), keys[i] != column))
        if indices:
            columns.indices[column] = indices[0]
    if faults := [fault for column, fault in columns.faults.items() if column not in WHEN_NEEDED]:
        raise BusError(" ".join(faults))
    return columns


def _spellings(column: str, mapped: Mapping[str, str]) -> list[str]:
    if column in mapped:
        return [mapped[column]] if mapped[column] else []
    taken = set(map(plain, mapped.values()))
    return [header for header in HEADERS[column] if plain(header) not in taken]


def _reading(column: str, cells: list[str], options: DataOptions, find: Finder) -> list[object]:
    """What each cell would mean in this column; something false where it would mean nothing."""
    if column == "label":
        return list(map(label_meanings(cells, options).get, cells))
    if column in ("file", "mask"):
        return [find(cell) if cell else None for cell in cells[:SAMPLE]]
    readers: dict[str, Callable[[str], object]] = {
        "patient": lambda cell: is_id(cell) and patient_key(cell),
        "source": lambda cell: not BODY_SITE.fullmatch(spelling(cell)) and spelling(cell),
        "split": split_name,
        "fold": fold_name,
        "birads": birads_category,
    }
    meanings = {cell: not is_missing(cell) and readers.get(column, spelling)(cell) for cell in set(cells)}
    return [meanings[cell] for cell in cells]


def _suits(column: str, cells: list[str], reading: list[object]) -> bool:
    filled = [(cell, meaning) for cell, meaning in zip(cells, reading, strict=False) if not is_missing(cell)]
    meanings = [meaning for _, meaning in filled]
    if column == "split":  # a `dataset` of `internal` and `external` is a source
        return TRAIN in meanings or set(meanings) - {VALIDATION} == {TEST}
    if column == "source":  # one of several hospitals may be called Central
        return 2 * len(set(filter(None, meanings))) >= len({spelling(cell) for cell, _ in filled}) > 0
    return 2 * sum(map(bool, meanings)) > len(meanings)


def _agree(column: str, one: list[object], other: list[object]) -> bool:
    pairs = {(a, b) for a, b in zip(one, other, strict=True) if a and b}
    if column in IDENTIFIERS:
        return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
    return all(a == b for a, b in pairs)


def _rivalry(table: Table, column: str, one: int, other: int) -> str:
    first, second = table.headers[one], table.headers[other]
    return f"{table.name}: '{first}' and '{second}' could each be the {column} column, and they disagree. " + (
        "Rename one." if first == second else f"Choose one, as in {column_options({column: second})}."
    )
