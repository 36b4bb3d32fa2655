"""The tables that a study stores beside its scans, so that the report needs no file of the user's.

They go to the tracking server, so the numbers and dates of a subgroup become a few ranges, and no scan's own value is
stored.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bus_core.config import ClinicalOptions
from bus_core.data.cohort import Cohort
from bus_core.data.sheets.cells import is_missing, read_numbers, spelling
from bus_core.data.sheets.dates import read_dates
from bus_core.data.splits.folds import Fold
from bus_core.errors import BusError
from bus_core.evaluation.clinical.scores_sheet import read_comparators
from bus_core.results.rows import COLUMNS, SubgroupRow

RANGES = 3
FEW = 8
"""A column with at most this many values keeps them as its levels."""
MIN_PER_LEVEL = 4
"""The fewest patients that a level may have on average."""
MIN_FOR_QUARTILES = 10
"""The quartiles of fewer patients would nearly list their values."""
DATE = re.compile(r"\d{1,4} ?([-/.]) ?\w{1,9} ?\1 ?\d{1,4}\b.*|(19|20)\d{6}|.*[a-z]{3}.* (19|20)\d\d")
AGE_MARKS = re.compile(r"^[<>\u2264\u2265]=? ?|(?<=\d) ?(\+|y|yrs?|years?)$")
"""As in `>89` and DICOM's `045Y`."""


def study_tables(cohort: Cohort, options: ClinicalOptions, folds: Sequence[Fold] = ()) -> dict[str, pd.DataFrame]:
    """`comparators`, `subgroups` and `appearance`, with the columns of `results.rows`.

    Call it before training: a faulty sheet of scores or an unknown subgroup is a `BusError`.
    """
    subgroups = [row for header in options.subgroups for row in _subgroup(cohort, header, folds)]
    sets = [SubgroupRow("test set", scan.id, scan.listed.test_set) for scan in cohort.scans if scan.listed.test_set]
    if len({row.level for row in sets}) > 1 and "test set" not in options.subgroups:
        subgroups += sets
    rows: dict[str, list[Any]] = {
        "comparators": read_comparators(options, cohort),
        "subgroups": subgroups,
        "appearance": [
            (name, scan.id, value) for scan in cohort.scans for name, value in scan.facts.appearance.items()
        ],
    }
    return {name: pd.DataFrame(own, columns=COLUMNS[name]) for name, own in rows.items()}


def _subgroup(cohort: Cohort, header: str, folds: Sequence[Fold]) -> list[SubgroupRow]:
    """A scan has the quartiles of its column in Table 1: its class, and its partition if there is only one split."""
    levels, numbers = _levels(cohort, header)
    scans = cohort.table().assign(partition=0)
    if len(folds) == 1:
        for number, rows in enumerate((folds[0].train, folds[0].validation, folds[0].test), start=1):
            scans.loc[rows, "partition"] = number
    quartiles: dict[str, tuple[float, ...]] = {}
    for _, own in scans.assign(value=scans["scan"].map(numbers)).groupby(["label", "partition"]):
        if len(patients := own.groupby("group")["value"].mean().dropna()) >= MIN_FOR_QUARTILES:
            rounded = tuple(float(f"{value:.4g}") for value in patients.quantile([0.25, 0.5, 0.75]))
            quartiles |= dict.fromkeys(own["scan"], rounded)
    return [SubgroupRow(header, str(scan), level, quartiles.get(str(scan), ())) for scan, level in levels.items()]


def _levels(cohort: Cohort, header: str) -> tuple[pd.Series, pd.Series]:
    """By scan id: the level of each scan that has one, with ranges in rising order; and the numbers, if it has any."""
    cells = pd.Series(cohort.column(header), [scan.id for scan in cohort.scans], dtype=object)
    cells = cells[~cells.map(is_missing).astype(bool)]
    name, texts, numbers = f"The subgroup '{header}'", cells.map(spelling), pd.Series(dtype=float)
    if cells.empty:
        raise BusError(f"{name} has no value for any scan. Fill its column, or leave the subgroup out.")
    if texts.map(DATE.fullmatch).notna().mean() > 0.5:
        months = pd.Series([12 * day.year + day.month - 1 for day in read_dates(list(cells), name) if day], cells.index)
        return _ranges(months, lambda month: f"{month // 12:.0f}-{month % 12 + 1:02.0f}", "before"), numbers
    if texts.nunique() > FEW:
        bare = texts.map(lambda text: AGE_MARKS.sub("", text))
        words = cells[[read_numbers([text.replace(",", ".")], name) is None for text in bare]]
        if words.empty:
            numbers = pd.Series(read_numbers(bare.tolist(), name), cells.index).dropna()
            return _ranges(numbers, "{:g}".format, "under", digits=2), numbers
        if len(words) < 0.2 * len(cells):
            raise BusError(f"{name} holds numbers, but also '{words.iloc[0]}'. Correct that cell, or leave it empty.")
    patients = len({scan.group for scan in cohort.scans if scan.id in cells.index})
    if texts.nunique() > max(patients / MIN_PER_LEVEL, min(FEW, patients / 2), 2):
        raise BusError(
            f"{name} has {texts.nunique():,} values for {patients:,} patients, so its levels could identify them. "
            "Choose a column with a few values, numbers or dates."
        )
    return cells.groupby(texts).transform("min").sort_values(kind="stable"), numbers


def _ranges(values: pd.Series, text: Callable[[float], str], below: str, digits: int = 6) -> pd.Series:
    """RANGES parts of about equal size, cut at round numbers. The extremes are never named.

    >>> _ranges(pd.Series([31, 45, 47, 58, 60, 83]), "{:g}".format, "under").unique().tolist()
    ['under 47', '47 to under 60', 'from 60']
    """
    quantiles = np.quantile(values, np.arange(1, RANGES) / RANGES, method="higher")
    # Years and other values that vary little need more digits than ages.
    digits += max(0, int(np.log10(values.abs().max() / (np.ptp(values) or 1) or 1)))
    cuts = sorted({cut for q in quantiles if values.min() < (cut := float(f"{q:.{digits}g}")) <= values.max()})
    if not cuts and values.nunique() > 1:
        cuts = [values[values > values.min()].min()]
    inner = [f"{text(low)} to {below} {text(high)}" for low, high in pairwise(cuts)]
    names = [f"{below} {text(cuts[0])}", *inner, f"from {text(cuts[-1])}"] if cuts else ["all alike"]
    parts = pd.Series(np.searchsorted(cuts, values, "right"), values.index)
    return parts.sort_values(kind="stable").map(names.__getitem__)  # Sorted by value, the rows would rank the ages.
