"""Which header of a user's sheet is which of our columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.cells import is_missing, plain, spelling
from bus_core.data.entry import TEST, TRAIN, VALIDATION
from bus_core.data.io.sheets import NoHeader, Table, positions, read_tables
from bus_core.data.patients import are_running_numbers, is_id, patient_key
from bus_core.data.sources.labels import label_meanings
from bus_core.data.sources.spellings import (
    BODY_SITE,
    CASE_HEADERS,
    HEADERS,
    LIKELY_HEADERS,
    SIDE,
    birads_category,
    fold_name,
    split_names,
)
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
    names_sites: bool = True
    """False for a source column that may hold something else, such as the years of one hospital's exports."""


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
            if wanted:
                indices = _candidates(column, table, indices, columns, options)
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
            if column == "source" and not header:
                key = keys[indices[0]]
                columns.names_sites = key != "dataset" and not (key == "site" and _spanned(table, indices[0], columns))
    if faults := [fault for column, fault in columns.faults.items() if column not in WHEN_NEEDED]:
        raise BusError(" ".join(faults))
    return columns


def holds_split(cells: list[str]) -> bool:
    """Whether both training and test are written out in these cells."""
    return {TRAIN, TEST} <= set(split_names([cell for cell in set(cells) if len(cell) > 2 or not cell]))


def _candidates(column: str, table: Table, named: list[int], chosen: Columns, options: DataOptions) -> list[int]:
    """The columns that have a usual header, with those that their cells add and without those that they rule out."""
    keys, mapped = [plain(header) for header in table.headers], set(map(plain, options.columns.values()))
    free = [i for i, key in enumerate(keys) if i not in (*named, *chosen.indices.values()) and key not in mapped]
    if column == "split":
        others = {index: table.column(index) for index in free}
        return named + [i for i, cells in others.items() if holds_split(cells) and _mostly(cells, split_names(cells))]
    if column == "patient" and named and all(keys[index] in CASE_HEADERS for index in named):
        likely = [index for index in free if re.match(LIKELY_HEADERS[column], keys[index])]
        return named + [index for index in likely if _joins(table.column(index), table.column(named[0]))]
    if column == "source":
        return [index for index in named if keys[index] != "site" or not _is_body_site(table, index, chosen, options)]
    return named


def _joins(ids: list[str], others: list[str]) -> bool:
    """Whether some rows have one id, and differ in the other column."""
    pairs = {(patient_key(one), other) for one, other in zip(ids, others, strict=True) if is_id(one)}
    return len(pairs) > len({one for one, _ in pairs})


def _is_body_site(table: Table, index: int, chosen: Columns, options: DataOptions) -> bool:
    organ = re.compile(rf"\b{re.escape(spelling(options.organ))}\b")
    if any(SIDE.search(cell) or organ.search(cell) for cell in map(spelling, set(table.column(index)))):
        return True
    # Hospitals that each count from 1 also seem to share their patients.
    spanned = _spanned(table, index, chosen)
    return bool(spanned) and not all(map(are_running_numbers, spanned))


def _spanned(table: Table, index: int, chosen: Columns) -> list[set[str]]:
    """The patients at each of a column's values, if most patients with several rows have several values."""
    patients, values = defaultdict(set), defaultdict(list)
    ids = table.column(chosen.indices["patient"]) if "patient" in chosen.indices else []
    for patient, cell in zip(ids, table.column(index), strict=False):
        if is_id(patient) and not is_missing(cell):
            patients[spelling(cell)].add(patient_key(patient))
            values[patient_key(patient)].append(spelling(cell))
    spans = [len(set(cells)) > 1 for cells in values.values() if len(cells) > 1]
    return list(patients.values()) if 2 * sum(spans) > max(len(spans), len(values) / 2) else []


def _spellings(column: str, mapped: Mapping[str, str]) -> list[str]:
    if column in mapped:
        return [mapped[column]] if mapped[column] else []
    taken = set(map(plain, mapped.values()))
    return [header for header in HEADERS[column] if plain(header) not in taken]


def _reading(column: str, cells: list[str], options: DataOptions, find: Finder) -> list[object]:
    """What each cell would mean in this column; something false where it would mean nothing."""
    if column == "label":
        return list(map(label_meanings(cells, options).get, cells))
    if column == "split":
        return list(split_names(cells))
    if column in ("file", "mask"):
        return [find(cell) if cell else None for cell in cells[:SAMPLE]]
    readers: dict[str, Callable[[str], object]] = {
        "patient": lambda cell: is_id(cell) and patient_key(cell),
        "source": lambda cell: not BODY_SITE.fullmatch(spelling(cell)) and spelling(cell),
        "fold": fold_name,
        "birads": birads_category,
    }
    meanings = {cell: not is_missing(cell) and readers.get(column, spelling)(cell) for cell in set(cells)}
    return [meanings[cell] for cell in cells]


def _suits(column: str, cells: list[str], reading: list[object]) -> bool:
    filled = [(cell, meaning) for cell, meaning in zip(cells, reading, strict=False) if not is_missing(cell)]
    meanings = [meaning for _, meaning in filled]
    if column == "split":  # a `dataset` of `internal` and `external` is a source
        tested = any(meaning == TEST and plain(cell) != "external" for cell, meaning in filled)
        return tested or TRAIN in meanings or set(meanings) - {VALIDATION} == {TEST}
    if column == "source":  # one of several hospitals may be called Central
        return 2 * len(set(filter(None, meanings))) >= len({spelling(cell) for cell, _ in filled}) > 0
    return _mostly(cells, reading)


def _mostly(cells: list[str], reading: Sequence[object]) -> bool:
    """Whether most of the filled cells have a meaning."""
    meant = [bool(meaning) for cell, meaning in zip(cells, reading, strict=False) if not is_missing(cell)]
    return 2 * sum(meant) > len(meant)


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


def refuse_unused_patients(table: Table) -> None:
    """For a sheet without a patient column. Ignoring ids that repeat would put one patient on both sides of a split."""
    for index, header in enumerate(table.headers):
        ids = [patient_key(cell) for cell in table.column(index) if is_id(cell)]
        if likely_headers([header], ["patient"]) and 2 < len(set(ids)) < len(ids):
            raise BusError(
                f"{table.name}: '{header}' may name the patient, and some rows share it. "
                f"Pass {column_options({'patient': header})} if it does, or else --column patient="
            )
