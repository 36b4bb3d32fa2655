"""Which header of a user's sheet is which of our columns."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path, PureWindowsPath

from bus_core.config import DataOptions
from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import is_id, is_missing, patient_key, plain, read_numbers, spelling
from bus_core.data.sheets.spellings import (
    BODY_SITE,
    CASE_HEADERS,
    HEADERS,
    LIKELY_HEADERS,
    TEST,
    TRAIN,
    label_meanings,
    split_names,
)
from bus_core.data.sheets.tables import Table, positions, read_tables
from bus_core.errors import BusError

WHEN_NEEDED = ("split", "fold", "date")
"""A fault in one of these columns stops only a study that uses the column."""
ALWAYS_COMPARED = ("label", "patient", "lesion", "split")
"""For any other column, a header that is exactly its name wins over the other spellings."""
CORNERS = ("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")
SIZES = ("x y w h", "x y width height", "left top width height")


class Columns:
    """Our columns in one table. `index` has the position of each one found, and `cells` the cells of all."""

    def __init__(self, table: Table, options: DataOptions) -> None:
        self.table, self.options, self._keys = table, options, [plain(header) for header in table.headers]
        self.index: dict[str, int] = {}
        self.faults: dict[str, str] = {}
        for column in HEADERS:
            header = options.columns.get(column)
            if candidates := self._candidates(column) if header is None else positions(table.headers, header):
                self.index[column] = self._choose(column, candidates)
        blank = [""] * len(table.rows)
        self.cells = {name: table.column(self.index[name]) if name in self.index else blank for name in HEADERS}

    @property
    def unused(self) -> list[int]:
        return [index for index, key in enumerate(self._keys) if key and index not in self.index.values()]

    def missing(self, required: Sequence[str]) -> list[str]:
        """The required and the mapped columns that the table lacks."""
        mapped = [column for column, header in self.options.columns.items() if header]
        return [column for column in dict.fromkeys([*required, *mapped]) if column not in self.index]

    def likely(self) -> dict[str, str]:
        """For each column that is not found, an unused header that sounds like it, if one does."""
        likely: dict[str, str] = {}
        for column, pattern in LIKELY_HEADERS.items():
            for header in (self.table.headers[index] for index in self.unused):
                is_open = column not in self.index | self.options.columns and header not in likely.values()
                if is_open and re.match(pattern, plain(header)):
                    likely.setdefault(column, header)
        return likely

    def asking_for(self, missing: Sequence[str]) -> str:
        absent = " and ".join(f"no column '{self.options.columns.get(column) or column}'" for column in missing)
        options = column_options(dict.fromkeys(missing, "HEADER") | self.likely())
        return f"It has {absent}, but {self.table.samples()}. Add what is missing, or name your headers: {options}"

    def check(self, required: Sequence[str], patients: bool) -> None:
        """Stop once, with all that the user must decide. `patients` says whether unused ids can do harm."""
        questions = [fault for column, fault in self.faults.items() if column not in WHEN_NEEDED]
        if missing := self.missing(required):
            questions.append(self.asking_for(missing))
        elif patients and (ids := self._unused_ids()):
            questions.append(
                f"The patient may be in {self.table.samples(ids)}, which some rows share. If so, pass "
                f"{column_options({'patient': self.table.headers[ids[0]]})}. If not, pass --column patient="
            )
        if questions:
            raise BusError(f"{self.table.name}: {' '.join(questions)}")

    def _candidates(self, column: str) -> list[int]:
        """The positions that could hold a column, in the order of its spellings."""
        mapped = set(map(plain, self.options.columns.values()))
        free = [index for index in self.unused if self._keys[index] not in mapped]
        named = [i for key in dict.fromkeys(map(plain, HEADERS[column])) for i in free if self._keys[i] == key]
        if column == "split":
            return [i for i in free if self._keys[i] == column or _holds_split(self.table.column(i), i in named)]
        if column == "source":
            named = [i for i in named if self._keys[i] != "site" or not self._is_body_site(i)]
        if column not in ALWAYS_COMPARED:
            return [index for index in named if self._keys[index] == plain(column)] or named
        return named

    def _choose(self, column: str, candidates: list[int]) -> int:
        """The candidate with the most cells that have a meaning. Candidates that disagree are a fault."""
        if len(candidates) == 1:
            return candidates[0]
        meanings = {index: self._meanings(column, self.table.column(index)) for index in candidates}
        for one, other in combinations(candidates, 2):
            pairs = {(a, b) for a, b in zip(meanings[one], meanings[other], strict=True) if a and b}
            group_alike = len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
            if not (all(a == b for a, b in pairs) if column in ("file", "label", "mask", "split") else group_alike):
                choices = dict.fromkeys(column_options({column: self.table.headers[i]}) for i in (one, other))
                cure = f"Choose {' or '.join(choices)}" if len(choices) > 1 else "Rename one."
                self.faults[column] = f"{self.table.samples([one, other])} could each be the {column} column. {cure}"
        return max(candidates, key=lambda index: sum(map(bool, meanings[index])))

    def _meanings(self, column: str, cells: list[str]) -> Sequence[object]:
        """What each cell would mean in this column. A cell without a meaning gives a false value."""
        if column == "label":
            meanings = label_meanings(cells, self.options)
            return [not is_missing(cell) and meanings.get(cell) for cell in cells]
        if column == "split":
            return split_names(cells)
        if column in ("file", "mask"):
            return [PureWindowsPath(cell).stem for cell in cells]
        return [is_id(cell) and patient_key(cell) for cell in cells]

    def _is_body_site(self, index: int) -> bool:
        cells = map(spelling, set(self.table.column(index)))
        return any(BODY_SITE.search(cell) or spelling(self.options.organ) in cell.split() for cell in cells)

    def _unused_ids(self) -> list[int]:
        """The columns that may name the patient, and that join rows which the patient column does not join."""
        if "patient" in self.index and self._keys[self.index["patient"]] not in CASE_HEADERS:
            return []
        used = [cell or number for number, cell in enumerate(self.cells["patient"])]

        def joins(index: int) -> bool:
            ids = self._meanings("patient", self.table.column(index))
            pairs = {(one, other) for one, other in zip(ids, used, strict=True) if one}
            return (0 if "patient" in self.index else 2) < len(dict(pairs)) < len(pairs)

        return [i for i in self.unused if re.match(LIKELY_HEADERS["patient"], self._keys[i]) and joins(i)]


def read_columns(sheet: Path, options: DataOptions, check: bool = True) -> list[Columns]:
    """The tables of a sheet that list files with labels; else those that list files; else the most likely table."""
    for column in options.columns.keys() - HEADERS.keys():
        raise BusError(f"There is no column '{column}' to map. Choose from: {', '.join(HEADERS)}.")
    expected = [*options.columns.values(), *(header for spellings in HEADERS.values() for header in spellings)]
    tables = [Columns(table, options) for table in read_tables(sheet, expected, check)]
    complete = [columns for columns in tables if not columns.missing(["file", "label"])]
    listing = [columns for columns in tables if not columns.missing(["file"])]
    return complete or listing or sorted(tables, key=lambda columns: -len(columns.index))[:1]


def column_options(headers: Mapping[str, str]) -> str:
    pairs = (f"{column}={header}" for column, header in headers.items())
    return " ".join(f"--column {pair}" if re.fullmatch(r"[\w=.-]+", pair) else f'--column "{pair}"' for pair in pairs)


def _holds_split(cells: list[str], is_named: bool) -> bool:
    """Under a header such as `set`, one `train` or `test` is enough. Any other column must hold both words."""
    names = split_names([cell for cell in set(cells) if len(cell) > 2 or is_named or not cell])
    if is_named:  # a `dataset` of `internal` and `external` is a source
        return TRAIN in names or (TEST in names and "internal" not in map(plain, cells))
    return {TRAIN, TEST} <= set(names)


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
