"""Draws a test set once, and writes it into a label sheet, so that every later study tests on the same patients."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bus_core.config import DataOptions
from bus_core.data.cohort import read_cohort
from bus_core.data.discovery.files import absolute
from bus_core.data.discovery.listing import Data
from bus_core.data.listed import ListedFile
from bus_core.data.scan import one_per_file
from bus_core.data.sheets.cells import plain
from bus_core.data.sheets.spellings import TEST, TRAIN, UNUSED
from bus_core.data.splits.folds import Fold, sides
from bus_core.data.splits.given import Rule, refuse_faults
from bus_core.data.splits.splitter import GroupSplitter
from bus_core.errors import BusError, explaining_os_errors
from bus_core.utils.safe_csv import write_csv
from bus_core.utils.text import count


@explaining_os_errors()
def lock_test_set(data: Data, out: Path | str, share: float = 0.2, seed: int = 0, **options: Any) -> str:
    """Write a new label sheet whose `split` column marks a test set. It parts no patient, clip or set of duplicates.

    Args:
        data: A dataset's name, a folder or a label sheet, or a list of those. It must have no split yet.
        out: The CSV file to write. It must not exist.
        share: The share of the scans of each class and source that is tested.
        seed: Decides which patients are drawn.
        **options: The fields of `config.DataOptions`, such as `columns`.

    Returns:
        A sentence that says what was drawn.

    Example:
        lock_test_set("clinic/labels.csv", "clinic/locked.csv", share=0.25)
    """
    sheet = absolute(out)
    if not 0 < share <= 0.5:
        raise BusError(f"The share of test scans must be above 0 and at most 0.5, not {share}.")
    if sheet.exists() or sheet.suffix.lower() != ".csv":
        raise BusError(f"Name a .csv file that does not exist yet, not {out}. A test set is drawn only once.")
    cohort = read_cohort(data, DataOptions.checked(options, "The options"))
    refuse_faults(cohort.everyone, "split")
    if any(scan.listed.split_in_sheet and scan.split for scan in cohort.everyone):
        raise BusError("The data has a split already, and a new one would put its test scans into training.")
    files = one_per_file(cohort.scans)
    splitter = GroupSplitter([s.label for s in files], [s.group for s in files], [s.source for s in files], seed)
    aside = splitter.set_aside(share, salt=0)
    if any(set(splitter.labels[part]) != set(cohort.facts.target.labels) for part in (aside, ~aside)):
        raise BusError("Too few patients: the test set and the rest cannot both have every class. Add patients.")

    tested = {scan.group for scan, is_tested in zip(files, aside, strict=True) if is_tested}
    is_test = np.array([scan.group in tested for scan in cohort.scans])
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    fold = Fold(1, TEST, train, train[:0], test, Rule(parts=round(1 / share)), seed=seed)
    others = one_per_file(cohort.classless + cohort.copies)
    placed = [(scan, TEST if scan.group in tested else TRAIN) for scan in one_per_file(cohort.everyone)]
    placed += zip(others, sides(others, cohort, fold), strict=True)
    table = pd.DataFrame([_row(scan.listed, side, sheet.parent) for scan, side in placed]).fillna("")
    write_csv(table.loc[:, (table != "").any()].sort_values("file"), sheet)
    drawn = f"{aside.sum():,} of {count(len(files), 'scan')}, in {count(len(tested), 'group')}"
    return f"The test set is {drawn}. From now on, use `--data {out}`, which needs no --label or --column."


def _row(listed: ListedFile, side: str, folder: Path) -> dict[str, str]:
    """Our columns as they were understood, and then the other columns of the user's sheet."""

    def path(file: Path) -> str:
        return Path(os.path.relpath(file, folder) if file.anchor == folder.anchor else file).as_posix()

    ours = listed.cells(False, path) | {"split": "exclude" if side == UNUSED else side}
    taken = {"", *map(plain, ours)}
    theirs = zip(listed.row.headers, listed.row.cells, strict=True) if listed.row else ()
    return ours | {header: cell for header, cell in theirs if plain(header) not in taken}
