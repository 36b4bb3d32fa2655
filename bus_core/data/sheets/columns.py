"""Which header of a user's sheet is which of our columns."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import is_id, is_missing, patient_key, plain, read_numbers, spelling
from bus_core.data.sheets.spellings import (
    BODY_SITE,
    CASE_HEADERS,
    HEADERS,
    LIKELY_HEADERS,
    SIDE,
    TEST,
    TRAIN,
    VALIDATION,
    birads_category,
    fold_name,
    label_meanings,
    split_names,
)
from bus_core.data.sheets.tables import NoHeader, Table, positions, read_tables
from bus_core.errors import BusError

REQUIRED = ("file", "label")
WHEN_NEEDED = ("split", "fold", "date")
"""A fault in one of these columns stops only a study that uses the column."""
IDENTIFIERS = ("patient", "lesion", "source", "device", "fold")
"""Two headers for one of these columns agree if they group the rows alike."""
SAMPLE = 200
CORNERS = ("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")
SIZES = ("x y w h", "x y width height", "left top width height")

Finder = Callable[[str], Path | None]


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
        which = "the likely" if likely else "your"
        refusal.args = (f"{refusal} Add what is missing, or name {which} headers: {options}",)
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


def choose_columns(table: Table, options: DataOptions, find: Finder) -> tuple[dict[str, int], dict[str, str]]:
    """Each column's position and its fault, if any. A header's cells must suit the column, and rivals must agree."""
    chosen: dict[str, int] = {}
    faults, keys = {}, [plain(header) for header in table.headers]
    for column in HEADERS:
        if header := options.columns.get(column):
            indices = positions(table.headers, header)
        else:
            wanted = set(map(plain, _spellings(column, options.columns)))
            indices = [i for i, key in enumerate(keys) if key in wanted and i not in chosen.values()]
            if wanted:
                indices = _candidates(column, table, indices, chosen, options)
        if len(indices) > 1 or (column in ("source", "split") and not header):
            readings = {index: _reading(column, table.column(index), options, find) for index in indices}
            suited = [i for i in indices if keys[i] == column or _suits(column, table.column(i), readings[i])]
            for one, other in combinations(suited, 2):
                if not _agree(column, readings[one], readings[other]):
                    faults[column] = _rivalry(table, column, one, other)
            indices = suited or (indices if column in REQUIRED else [])
            indices = sorted(indices, key=lambda i: (-sum(map(bool, readings[i])), keys[i] != column))
        if indices:
            chosen[column] = indices[0]
    if urgent := [fault for column, fault in faults.items() if column not in WHEN_NEEDED]:
        raise BusError(" ".join(urgent))
    return chosen, faults


def holds_split(cells: list[str]) -> bool:
    """Whether both training and test are written out in these cells."""
    return {TRAIN, TEST} <= set(split_names([cell for cell in set(cells) if len(cell) > 2 or not cell]))


def _candidates(
    column: str, table: Table, named: list[int], chosen: Mapping[str, int], options: DataOptions
) -> list[int]:
    """The positions that could hold a column. The cells may add to the `named` positions, or rule some out."""
    keys, mapped = [plain(header) for header in table.headers], set(map(plain, options.columns.values()))
    free = [i for i, key in enumerate(keys) if i not in (*named, *chosen.values()) and key not in mapped]
    if column == "split":
        others = {index: table.column(index) for index in free}
        return named + [i for i, cells in others.items() if holds_split(cells) and _mostly(cells, split_names(cells))]
    if column == "patient" and named and all(keys[index] in CASE_HEADERS for index in named):
        likely = [index for index in free if re.match(LIKELY_HEADERS[column], keys[index])]
        return named + [index for index in likely if _joins(table.column(index), table.column(named[0]))]
    if column == "source":
        return [
            index for index in named if keys[index] != "site" or not _is_body_site(table.column(index), options.organ)
        ]
    return named


def _joins(ids: list[str], others: list[str]) -> bool:
    """Whether some rows have one id, and differ in the other column."""
    pairs = {(patient_key(one), other) for one, other in zip(ids, others, strict=True) if is_id(one)}
    return len(pairs) > len({one for one, _ in pairs})


def _is_body_site(cells: list[str], organ: str) -> bool:
    """Whether a `site` column names a side or the organ, and so no hospital."""
    named = re.compile(rf"\b{re.escape(spelling(organ))}\b")
    return any(SIDE.search(cell) or named.search(cell) for cell in map(spelling, set(cells)))


def _spellings(column: str, mapped: Mapping[str, str]) -> list[str]:
    if column in mapped:
        return [mapped[column]] if mapped[column] else []
    taken = set(map(plain, mapped.values()))
    return [header for header in HEADERS[column] if plain(header) not in taken]


def _reading(column: str, cells: list[str], options: DataOptions, find: Finder) -> list[object]:
    """What each cell would mean in this column. A cell without a meaning gives a false value."""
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


def read_boxes(table: Table, index: int | None) -> tuple[list[Box | None], list[int], str]:
    """Each row's box, the columns that hold them, and the form in which they were read.

    `index` is that of a single column of boxes, if there is one.
    """
    if index is not None:
        indices = [index]
        rows = [[float(text) for text in re.findall(r"-?\d+(?:\.\d+)?", cell)] for cell in table.column(index)]
        whole = [row for row in rows if len(row) == 4]
        # Many tools write `bbox` as a corner and a size. Read as two corners, many of those are inside out.
        inside_out = sum(row[2] <= row[0] or row[3] <= row[1] for row in whole)
        sized = plain(table.headers[index]) != "box" and inside_out > len(whole) / 10
    else:
        keys = [re.sub(r"^(bbox|box|roi)", "", plain(header)) for header in table.headers]
        form = next((form for form in CORNERS + SIZES if set(form.split()) <= set(keys)), "")
        indices, sized = [keys.index(key) for key in form.split()], form in SIZES
        columns = [read_numbers(table.column(index), table.name) for index in indices]
        numbers = [column.tolist() for column in columns if column is not None]
        if len(numbers) < 4:
            return [None] * len(table.rows), [], ""
        rows = [list(row) for row in zip(*numbers, strict=True)]
    return [_box(row, sized) for row in rows], indices, "left, top, width, height" if sized else "x0, y0, x1, y1"


def _box(numbers: list[float], sized: bool) -> Box | None:
    with suppress(ValueError, BusError):
        left, top, right, bottom = numbers
        if max(numbers) > 1:  # numbers up to 1 are fractions of the image's size
            return Box(left, top, left + right, top + bottom) if sized else Box(*numbers)
    return None
