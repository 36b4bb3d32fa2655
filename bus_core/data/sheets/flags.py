"""Columns of 1 and 0 whose header says what a 1 means: one-hot labels, and marks such as `is_test`."""

import re
from collections.abc import Sequence

from bus_core.config import DataOptions
from bus_core.data.sheets.cells import is_missing, spelling, words
from bus_core.data.sheets.spellings import TEST, TRAIN, label_meanings, split_name
from bus_core.data.sheets.tables import Table, positions

YES = {"1", "true", "t", "yes", "y", "x", "✓", "ja", "wahr", "oui", "vrai", "sí", "si", "sim", "да", "是"}
NO = {"0", "false", "f", "no", "n", "nein", "falsch", "non", "faux", "não", "нет", "否"}
FILLERS = {"is", "in", "has", "use", "used", "for", "flag", "label", "class", "diagnosis", "pathology", "split"}
PART = re.compile(r"\b(is)?(train|test|val(id|idation)?\b|h[eo]ld ?out)")

Readings = dict[tuple[int, ...], list[str]]
"""The ways to read one of our columns: the positions that it is read from, and its cells."""


def is_flag(table: Table, index: int) -> bool:
    """Whether most cells are 1 or 0. A stray cell must not hide a test set."""
    fits = [spelling(cell) in YES | NO for cell in table.column(index) if not is_missing(cell)]
    return sum(fits) > len(fits) / 2


def label_flags(table: Table, options: DataOptions) -> Readings:
    """The columns that are named after a class. There are none if the user has said what 1 and 0 mean."""
    meanings = label_meanings([*table.headers, *map(subject, table.headers)], options, short=False)
    named = [meanings.get(header) or meanings.get(subject(header)) for header in table.headers]
    names = {index: name for index, name in enumerate(named) if name and is_flag(table, index)}
    others = [name for name in options.classes if name not in names.values()]
    if len(others) == len(options.classes) or (YES | NO) & set(map(spelling, options.labels)):
        return {}
    return _as_names(table, names, others[0] if len(others) == 1 else "")


def split_flags(table: Table, options: DataOptions) -> Readings:
    """The columns that are mapped to a part of a split, or else named after one. A lone `valid` may rate the scan."""
    names = {i: part for part in (TRAIN, TEST) for i in positions(table.headers, options.columns.get(part, ""))}
    if not names:
        subjects = enumerate(map(subject, table.headers))
        names = {i: name for i, name in subjects if PART.search(name) and split_name(name) and is_flag(table, i)}
    others = [part for part in (TRAIN, TEST) if part not in map(split_name, names.values())]
    is_chosen = names.keys() & positions(table.headers, options.columns.get("split", ""))
    return _as_names(table, names, others[0] if others else "") if is_chosen or len(others) < 2 else {}


def subject(header: str) -> str:
    """`test` for `is_test`, and `benign` for `label_benign`."""
    return " ".join(word for word in words(header).split() if word not in FILLERS)


def _as_names(table: Table, names: dict[int, str], of_zeros: str) -> Readings:
    """The columns as one column of names. A row with several ones or a stray cell gets an unknown name."""

    def read(cells: Sequence[str]) -> str:
        marked = [name for name, cell in zip(names.values(), cells, strict=True) if spelling(cell) in YES]
        marked += [f"{cell} (not 1 or 0)" for cell in cells if spelling(cell) not in YES | NO and not is_missing(cell)]
        return " + ".join(dict.fromkeys(marked)) or ("" if all(map(is_missing, cells)) else of_zeros)

    return {tuple(names): list(map(read, zip(*map(table.column, names), strict=True)))}
