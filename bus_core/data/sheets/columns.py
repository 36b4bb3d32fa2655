"""Which header of a user's sheet is which of our columns."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, groupby, pairwise
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.sheets import spellings
from bus_core.data.sheets.cells import is_id, patient_key, plain, spelling, words
from bus_core.data.sheets.flags import PART, Readings, is_flag, label_flags, split_flags, subject
from bus_core.data.sheets.spellings import HEADERS, TEST, TRAIN, label_meanings, split_in_title, split_name
from bus_core.data.sheets.tables import SheetRow, Table, positions, read_tables
from bus_core.errors import BusError

KEYS = {column: list(dict.fromkeys(map(plain, headers))) for column, headers in HEADERS.items()}
EXPECTED = [header for headers in HEADERS.values() for header in headers]
FLAGS = {"label": label_flags, "split": split_flags}
ONE_HOT_CURE = " If each class has its own column of 1 and 0, pass --label HEADER=CLASS for each of those instead."


class Columns:
    """Our columns in one table. `used` has the positions of each one found, and `cells` the cells of all."""

    def __init__(self, table: Table, options: DataOptions) -> None:
        self.table, self.options, self._keys = table, options, [plain(header) for header in table.headers]
        self.used: dict[str, tuple[int, ...]] = {}
        self.cells = {column: [""] * len(table.rows) for column in HEADERS}
        self.faults: dict[str, str] = {}
        self.box_question = ""
        for column in HEADERS:
            if readings := self._readings(column):
                self.used[column] = self._choose(column, readings)
                self.cells[column] = readings[self.used[column]]

    @property
    def unused(self) -> list[int]:
        used = {index for indices in self.used.values() for index in indices}
        return [index for index, key in enumerate(self._keys) if key and index not in used]

    def header(self, column: str) -> str:
        """The header that a column is read from, or several with commas; "" if the column is not found."""
        return ", ".join(self.table.headers[index] for index in self.used.get(column, ()))

    def missing(self, required: Sequence[str]) -> list[str]:
        """The required and the mapped columns that the table lacks."""
        mapped = [c for c, name in self.options.columns.items() if name and not positions(self.table.headers, name)]
        return list(dict.fromkeys([*(column for column in required if column not in self.used), *mapped]))

    def require(self, required: Sequence[str]) -> None:
        if missing := self.missing(required):
            absent = " and ".join(f"no column '{self.options.columns.get(column) or column}'" for column in missing)
            cure = f"Add what is missing, or pass {' '.join(column_option(column, 'HEADER') for column in missing)}."
            if "label" in missing and sum(is_flag(self.table, index) for index in self.unused) > 1:
                cure += ONE_HOT_CURE
            raise BusError(f"{self.table.name} has {absent}, but {self.table.samples()}. {cure}")

    def questions(self, inputs: Collection[str]) -> list[str]:
        """Each way in which the table may lose its labels, its patients, its test set or its boxes."""
        found = [*self._about_labels(), *self._about_gaps(), *self.about_patients(inputs), *self._about_split()]
        return [*found, self.box_question] if self.box_question else found

    def _readings(self, column: str) -> Readings:
        """The ways to read a column, in the order of its spellings."""
        flags = FLAGS[column](self.table, self.options) if column in FLAGS else {}
        if column == "split" and self.options.columns.keys() & {TRAIN, TEST}:
            return flags
        if (header := self.options.columns.get(column)) is not None:
            named = positions(self.table.headers, header)
            flags = {indices: cells for indices, cells in flags.items() if set(indices) & set(named)}
            return flags or {(index,): self.table.column(index) for index in named}
        mapped = set(map(plain, self.options.columns.values()))
        free = [index for index in self.unused if self._keys[index] not in mapped]
        named = [index for key in KEYS[column] for index in free if self._keys[index] == key]
        if column == "split":  # Under a header such as `set`, one `train` or `test` is enough.
            named = [i for i in free if self._keys[i] == column or len(self._parts(i)) > (0 if i in named else 1)]
        written: Readings = {(index,): self.table.column(index) for index in named if not self._is_body_site(index)}
        return written | flags if column == "split" else written or flags

    def _choose(self, column: str, readings: Readings) -> tuple[int, ...]:
        """The first reading that has values. Of labels and splits, the best understood; all of those must agree."""
        if column not in FLAGS:
            return max(readings, key=lambda indices: any(map(is_id, readings[indices])))
        read = self._classes if column == "label" else lambda cells: list(map(split_name, cells))
        meanings = {indices: read(cells) for indices, cells in readings.items()}
        for one, other in combinations(readings, 2):
            if any(a and b and a != b for a, b in zip(meanings[one], meanings[other], strict=True)):
                choices = dict.fromkeys(column_option(column, self.table.headers[i[0]]) for i in (one, other))
                cure = f"Choose {' or '.join(choices)}" if len(choices) > 1 else "Rename one."
                self.faults[column] = f"{self.table.samples(one + other)} could each be the {column} column. {cure}"
        return max(readings, key=lambda indices: sum(map(bool, meanings[indices])))

    def _classes(self, cells: list[str]) -> list[str]:
        meanings = label_meanings(filter(is_id, cells), self.options)
        return [meanings.get(cell, "") for cell in cells]

    def _parts(self, index: int) -> set[str]:
        """Which of training and test a column's cells name. Under other headers than ours, `TS` may be a person."""
        key, cells = self._keys[index], {row.cells[index].strip() for row in self.table.rows}
        if key not in KEYS["split"] or (key in KEYS["source"] and len(cells) > 1):
            cells = {cell for cell in cells if len(cell) > 2 and cell[:3].isalpha() and plain(cell) != "external"}
        return set(map(split_name, cells)) & {TRAIN, TEST}

    def _is_body_site(self, index: int) -> bool:
        cells = map(spelling, set(self.table.column(index)) if self._keys[index] == "site" else ())
        return any(spellings.BODY_SITE.search(cell) or spelling(self.options.organ) in cell.split() for cell in cells)

    def _about_labels(self) -> Iterator[str]:
        labels = self.cells["label"]
        if "label" in self.faults:
            yield self.faults["label"]
        rows = [(bool(file), bool(label)) for file, label in zip(self.cells["file"], labels, strict=True)]
        if rows.count((False, True)) > 1 and rows.count((True, False)) > rows.count((True, True)):
            yield "Its labels and its files are in different rows, as in a REDCap export. Copy each label to its scans."
        if not {"0", "1"} & set(map(spelling, labels)) - set(map(spelling, self.options.labels)):
            return
        negative = re.compile(rf"\b(benign\w*|no[nt]|{re.escape(words(self.options.classes[0]) or 'benign')})\b")
        others = self._opposites([i for i in self.unused if not negative.search(words(self.table.headers[i]))])
        if others or negative.search(words(self.header("label"))):
            shown = self.table.samples([*self.used["label"], *others])
            yield f"In {shown}, 1 may mean either class. Say what it means: --label 0=CLASS --label 1=CLASS."

    def _opposites(self, indices: list[int]) -> list[int]:
        """The columns that together call every negative scan positive, and no positive one, as one-hot columns do."""
        ours, positive = self._classes(self.cells["label"]), self.options.classes[-1]
        negatives = {row for row, name in enumerate(ours) if name not in ("", positive)}
        few = [index for index in indices if len({row.cells[index] for row in self.table.rows}) < 5]
        ones = {
            i: {row for row, name in enumerate(self._classes(self.table.column(i))) if name == positive} for i in few
        }
        opposites = {index: rows for index, rows in ones.items() if rows and rows <= negatives}
        return list(opposites) if len(negatives) > 2 and set().union(*opposites.values()) == negatives else []

    def _about_gaps(self) -> Iterator[str]:
        ids = [patient for patient, label in zip(self.cells["patient"], self.cells["label"], strict=True) if label]
        gaps = sum(bool(one) and not below for one, below in pairwise(ids))
        if gaps > max(1, len(set(ids)) / 4) and not any(one == below != "" for one, below in pairwise(ids)):
            yield "A patient's id is only in their first row, as in merged cells. Fill the other rows, or write NA."

    def about_patients(self, inputs: Collection[str]) -> Iterator[str]:
        is_decided = self.options.patient_folders or "patient" in self.options.columns
        unknown = [index for index in self.unused if self._keys[index] not in map(plain, inputs)]
        if not is_decided and (indices := list(filter(self._repeats_like_ids, unknown))):
            options = " or ".join(column_option("patient", self.table.headers[index]) for index in indices)
            otherwise = column_option("patient", self.header("patient"))
            yield f"The patient may be in {self.table.samples(indices)}. If so, pass {options}; if not, `{otherwise}`."

    def _repeats_like_ids(self, index: int) -> bool:
        """Whether a column's values repeat like ids, and join rows that the patient column does not join."""
        key, header, patients = self._keys[index], words(self.table.headers[index]), self.cells["patient"]
        is_patient = key in KEYS["patient"] or bool(spellings.PATIENT_HEADER.match(key))
        has_ids, is_named = any(map(is_id, patients)), bool(spellings.ID_HEADER.match(header))
        beside_cases = is_named and plain(self.header("patient")).startswith("case")  # They may only number the rows.
        if not is_patient and (spellings.MEASURE_HEADER.match(header) or (has_ids and not beside_cases)):
            return False
        ids = [patient_key(cell) if is_id(cell) else "" for cell in self.table.column(index)]
        rows = zip(ids, patients, self.cells["file"], strict=True)
        pairs = {(one, patient_key(patient) if is_id(patient) else file) for one, patient, file in rows if one}
        number = len(values := dict(pairs))
        if is_patient or is_named:
            return (len(pairs) / 10 if has_ids else max(2, len(pairs) / 50)) < number < len(pairs)
        # Small numbers are measurements, unless they count up or stand in blocks.
        are_small = all(re.fullmatch(r"/-?(\d{1,3}|\d*[.,]\d+)", value) for value in values)
        are_counted = len(values.keys() & {f"/{n}" for n in range(number + 1)}) > 0.8 * number
        are_ids = not are_small or are_counted or number == len(list(groupby(filter(None, ids))))
        return are_ids and "patient" not in self.used and max(5, len(pairs) / 15) < number < len(pairs)

    def _about_split(self) -> Iterator[str]:
        if TEST in map(split_name, self.cells["split"]) or self.options.columns.keys() & {"split", TRAIN, TEST}:
            return
        for index in (*self.unused, *self.used.get("fold", ())):
            header, cure = self.table.headers[index], ""
            is_mark = (PART.search(words(header)) or split_in_title(header)) and "fold" not in self._keys[index]
            has_two_values = is_mark and len(set(self.table.column(index)) - {""}) in (1, 2)
            if is_mark and (is_flag(self.table, index) or (has_two_values and split_name(subject(header)))):
                cure = mark_cure(header)
            elif index in self.unused and self._parts(index):
                cure = f"If so, pass {column_option('split', header)}"
            if cure:
                otherwise = column_option("split", self.header("split"))
                yield f"The split may be in {self.table.samples([index])}. {cure}. Otherwise pass `{otherwise}`."


def read_columns(sheet: Path, options: DataOptions, check: bool = True) -> list[Columns]:
    """The tables of a sheet that list files with labels; else those that list files; else the most likely table."""
    for column in options.columns.keys() - {*HEADERS, TRAIN, TEST}:
        raise BusError(f"There is no column '{column}' to map. Choose from: {', '.join([*HEADERS, TRAIN, TEST])}.")
    expected = [*options.columns.values(), *EXPECTED]
    tables = [Columns(table, options) for table in read_tables(sheet, expected, check)]
    complete = [columns for columns in tables if not columns.missing(["file", "label"])]
    listing = [columns for columns in tables if not columns.missing(["file"])]
    return complete or listing or sorted(tables, key=lambda columns: -len(columns.used))[:1]


def ask(tables: Sequence[Columns], inputs: Collection[str]) -> None:
    """Stop once, with the questions about all tables. `inputs` are headers whose use the user has named."""
    asked = {columns.table.name: questions for columns in tables if (questions := columns.questions(inputs))}
    if len(tables) > 1 and not any(next(columns.about_patients(inputs), "") for columns in tables):
        # An id may occur once in train.csv and once in test.csv.
        headers = tuple({plain(header): header for columns in tables for header in columns.table.headers}.values())
        rows = [row for columns in tables for row in columns.table.rows]
        own = ({plain(header): cell for header, cell in zip(row.headers, row.cells, strict=True)} for row in rows)
        rows = [SheetRow("", headers, [cells.get(plain(header), "") for header in headers]) for cells in own]
        if questions := list(Columns(Table("", headers, rows), tables[0].options).about_patients(inputs)):
            asked["The sheets together"] = questions
    if asked:
        raise BusError(" ".join(f"{name}: {' '.join(questions)}" for name, questions in asked.items()))


def column_option(column: str, header: str) -> str:
    return f"--column {column}={header}" if re.fullmatch(r"[\w-]*", header) else f'--column "{column}={header}"'


def mark_cure(header: str) -> str:
    """The user says what a 1 marks. A header such as `not_test` must not be trusted with that."""
    test, train = (column_option(part, header) for part in (TEST, TRAIN))
    return f"Pass {test} if 1 or yes marks the test scans, or {train} if it marks the training scans"
