"""Columns of 1 and 0 whose header says what a 1 means: one-hot labels, and marks such as `is_test`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bus_core.config import DataOptions
from bus_core.data.sheets.cells import is_missing, spelling, words
from bus_core.data.sheets.spellings import TEST, TRAIN, label_meanings, split_in_title, split_name
from bus_core.data.sheets.tables import Table, positions

YES, NO = {"1", "true", "yes", "y", "x", "ja", "wahr"}, {"0", "false", "no", "n", "nein", "falsch"}
FILLERS = {"is", "in", "has", "use", "used", "for", "flag", "label", "class", "diagnosis", "pathology", "split"}
PART = re.compile(r"\b(train|test|val(id|idation)?\b|h[eo]ld ?out)")


class Flags(NamedTuple):
    names: dict[int, str]
    """What a 1 means in the column at each position."""
    others: Sequence[str]
    """The meanings without a column. If there is only one, it is that of a row of zeros."""

    def cells(self, table: Table) -> list[str]:
        """The columns as one column of names. A row with several ones or a stray cell gets an unknown name."""

        def read(cells: Sequence[str]) -> str:
            marked = [name for name, cell in zip(self.names.values(), cells, strict=True) if spelling(cell) in YES]
            marked += [
                f"{cell} (not 1 or 0)" for cell in cells if spelling(cell) not in YES | NO and not is_missing(cell)
            ]
            is_other = len(self.others) == 1 and not all(map(is_missing, cells))
            return " + ".join(dict.fromkeys(marked)) or (self.others[0] if is_other else "")

        return list(map(read, zip(*map(table.column, self.names), strict=True)))


def is_flag(table: Table, index: int) -> bool:
    """Whether most cells are 1 or 0. A stray cell must not hide a test set."""
    fits = [spelling(cell) in YES | NO for cell in table.column(index) if not is_missing(cell)]
    return sum(fits) > len(fits) / 2


def label_flags(table: Table, options: DataOptions) -> Flags:
    """The columns that are named after a class. There are none if the user has said what 1 and 0 mean."""
    meanings = label_meanings([*table.headers, *map(_subject, table.headers)], options, short=False)
    named = [meanings.get(header) or meanings.get(_subject(header)) for header in table.headers]
    names = {index: name for index, name in enumerate(named) if name and is_flag(table, index)}
    others = [name for name in options.classes if name not in names.values()]
    is_mapped = (YES | NO) & set(map(spelling, options.labels))
    return Flags(names if len(others) < len(options.classes) and not is_mapped else {}, others)


def split_flags(table: Table, options: DataOptions) -> Flags:
    """The columns that are named after a part of a split. A lone `valid` may rate the scan, and is asked about."""
    subjects = {i: _subject(header) for i, header in enumerate(table.headers) if PART.search(words(header))}
    names = {index: subject for index, subject in subjects.items() if split_name(subject)}
    chosen = positions(table.headers, options.columns.get("split", ""))
    names = {index: split_in_title(table.headers[index]) for index in chosen} | names
    names = {index: name for index, name in names.items() if name and is_flag(table, index)}
    others = [part for part in (TRAIN, TEST) if part not in map(split_name, names.values())]
    return Flags(names if chosen or len(others) < 2 else {}, others[:1])


def _subject(header: str) -> str:
    return " ".join(word for word in words(header).split() if word not in FILLERS)
