"""Which header of a user's sheet is which of our columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, groupby, pairwise
from pathlib import Path, PureWindowsPath

from bus_core.config import DataOptions
from bus_core.data.sheets import spellings
from bus_core.data.sheets.cells import is_id, is_missing, patient_key, plain, spelling, words
from bus_core.data.sheets.flags import PART, is_flag, label_flags, split_flags
from bus_core.data.sheets.spellings import (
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


class Columns:
    """Our columns in one table. `index` has the position of each one found, and `cells` the cells of all."""

    def __init__(self, table: Table, options: DataOptions) -> None:
        self.table, self.options, self._keys = table, options, [plain(header) for header in table.headers]
        self.index: dict[str, int] = {}
        self.faults: dict[str, str] = {}
        self._flags = {"label": label_flags(table, options), "split": split_flags(table, options)}
        for column in HEADERS:
            header = options.columns.get(column)
            if candidates := self._candidates(column) if header is None else positions(table.headers, header):
                self.index[column] = self._choose(column, candidates)
        blank = [""] * len(table.rows)
        self.cells = {name: self._read(name, self.index[name]) if name in self.index else blank for name in HEADERS}

    @property
    def used(self) -> dict[str, list[int]]:
        """The positions that each column is read from."""
        flags = {column: list(own.names) for column, own in self._flags.items()}
        return {column: flags[column] if i in flags.get(column, ()) else [i] for column, i in self.index.items()}

    @property
    def unused(self) -> list[int]:
        used = {index for indices in self.used.values() for index in indices}
        return [index for index, key in enumerate(self._keys) if key and index not in used]

    def missing(self, required: Sequence[str]) -> list[str]:
        """The required and the mapped columns that the table lacks."""
        mapped = [column for column, header in self.options.columns.items() if header]
        return [column for column in dict.fromkeys([*required, *mapped]) if column not in self.index]

    def likely(self) -> dict[str, str]:
        """For each column that is not found, the unused header that sounds like it, if only one does."""
        likely: dict[str, str] = {}
        for column in (column for column in LIKELY_HEADERS if column not in self.index | self.options.columns):
            free = [self.table.headers[i] for i in self.unused if self.table.headers[i] not in likely.values()]
            if len(fits := [header for header in free if re.match(LIKELY_HEADERS[column], plain(header))]) == 1:
                likely[column] = fits[0]
        return likely

    def check(self, required: Sequence[str], to_score: bool) -> None:
        """Stop once, with all that the user must decide. Scans `to_score` need no patients, split or labels."""
        questions = [fault for column, fault in self.faults.items() if column not in WHEN_NEEDED]
        if missing := self.missing(required):
            absent = " and ".join(f"no column '{self.options.columns.get(column) or column}'" for column in missing)
            options = column_options(dict.fromkeys(missing, "HEADER") | self.likely())
            questions.append(f"It has {absent}, but {self.table.samples()}. Add what is missing, or pass {options}")
        elif not to_score:
            questions += self._doubts()
        if questions:
            raise BusError(f"{self.table.name}: {' '.join(questions)}")

    def _doubts(self) -> Iterator[str]:
        """The ways in which a table that can be read may still lose its labels, its patients or its test set."""
        files, labels, patients = (self.cells[column] for column in ("file", "label", "patient"))
        rows = [(bool(file), bool(label)) for file, label in zip(files, labels, strict=True)]
        if rows.count((False, True)) > 1 and rows.count((True, False)) > rows.count((True, True)):
            yield "Its labels and its files are in different rows, as in a REDCap export. Copy each label to its scans."
        if {"0", "1"} & set(map(spelling, labels)) - set(map(spelling, self.options.labels)):
            negative = re.escape(words(self.options.classes[0]) or "benign")
            if re.search(rf"\b(benign\w*|no[nt]|{negative})\b", words(self.table.headers[self.index["label"]])):
                shown = self.table.samples([self.index["label"]])
                yield f"In {shown}, 1 may mean either class. Pass --label 0=CLASS --label 1=CLASS with your classes."
        ids = [patient for patient, label in zip(patients, labels, strict=True) if label]
        gaps = sum(bool(one) and not below for one, below in pairwise(ids))
        if gaps > max(1, len(set(ids)) / 4) and not any(one == below != "" for one, below in pairwise(ids)):
            yield "A patient's id is only in their first row, as in merged cells. Fill the other rows, or write NA."
        marks = [i for i in self.unused if PART.search(words(self.table.headers[i])) and is_flag(self.table, i)]
        for column, indices in (("patient", self._unused_ids()), ("split", [] if any(self.cells["split"]) else marks)):
            if indices and column not in self.options.columns:
                options = " or ".join(column_options({column: self.table.headers[index]}) for index in indices)
                shown = self.table.samples(indices)
                yield f"The {column} may be in {shown}. If so, pass {options}. If not, pass `--column {column}=`."

    def _candidates(self, column: str) -> list[int]:
        """The positions that could hold a column, in the order of its spellings."""
        mapped = set(map(plain, self.options.columns.values()))
        free = [index for index in self.unused if self._keys[index] not in mapped]
        named = [i for key in dict.fromkeys(map(plain, HEADERS[column])) for i in free if self._keys[i] == key]
        if column == "split":
            written = [i for i in free if self._keys[i] == column or _holds_split(self.table, i, i in named)]
            return written + list(self._flags[column].names)[:1]
        if column == "label":
            return named or list(self._flags[column].names)[:1]
        if column == "source":
            named = [i for i in named if self._keys[i] != "site" or not self._is_body_site(i)]
        if column not in ALWAYS_COMPARED:
            return [index for index in named if self._keys[index] == plain(column)] or named
        return named

    def _choose(self, column: str, candidates: list[int]) -> int:
        """The candidate with the most cells that have a meaning. Candidates that disagree are a fault."""
        if len(candidates) == 1:
            return candidates[0]
        meanings = {index: self._meanings(column, self._read(column, index)) for index in candidates}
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
        return any(spellings.BODY_SITE.search(cell) or spelling(self.options.organ) in cell.split() for cell in cells)

    def _read(self, column: str, index: int) -> list[str]:
        flags = self._flags.get(column)
        return flags.cells(self.table) if flags and index in flags.names else self.table.column(index)

    def _unused_ids(self) -> list[int]:
        """The columns whose values repeat like ids, and join rows that the patient column does not join."""
        has_ids = any(map(is_id, self.cells["patient"]))
        if self.options.patient_folders or (has_ids and self._keys[self.index["patient"]] not in CASE_HEADERS):
            return []
        files = zip(self.cells["patient"], self.cells["file"], strict=True)
        used = [patient if is_id(patient) else file for patient, file in files]

        def is_likely(index: int) -> bool:
            header, ids = words(self.table.headers[index]), self._meanings("patient", self.table.column(index))
            pairs = {(str(one), other) for one, other in zip(ids, used, strict=True) if one}
            number = len(values := dict(pairs))
            if not (0 if has_ids else 2) < number < len(pairs):
                return False
            if re.match(LIKELY_HEADERS["patient"], self._keys[index]):
                return True
            if has_ids or number < len(pairs) / 50 or spellings.MEASURE_HEADER.match(header):
                return False
            are_codes = all(re.fullmatch(r"/([^\W\d]\S*\d\S*|\w*\d[\w-]{4,})", value) for value in values)
            are_counted = len(values.keys() & {f"/{n}" for n in range(number + 1)}) > 0.8 * number
            in_blocks = number == len(list(groupby(filter(None, ids))))
            by_values = "patient" not in self.index and number > max(5, len(pairs) / 15)
            return bool(spellings.ID_HEADER.match(header)) or (by_values and (are_codes or are_counted or in_blocks))

        return list(filter(is_likely, self.unused))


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


def _holds_split(table: Table, index: int, is_named: bool) -> bool:
    """Under a header such as `set`, one `train` or `test` is enough. Any other column must hold both words."""
    cells = {row.cells[index].strip() for row in table.rows}
    written = [cell for cell in cells if is_named or not cell or (cell[:3].isalpha() and len(cell) > 2)]
    names = set(split_names(written))
    if is_named:  # a `dataset` of `internal` and `external` is a source
        return names == {TEST} or bool({TRAIN, TEST} & set(split_names([c for c in written if plain(c) != "external"])))
    return names >= {TRAIN, TEST}
