"""The user's own split: a `split` or `fold` column, a first day of testing, or what a dataset has published.

No training or validation row depends on a test label. So duplicates with opposite labels and exact copies, which
the cohort has already dropped, are judged again here: first by their side, and only then by their labels.
"""

import datetime
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bus_core.data.cohort import Cohort
from bus_core.data.entry import TEST, TRAIN, UNUSED, VALIDATION, Status
from bus_core.data.scan import Scan
from bus_core.errors import BusError
from bus_core.utils.text import count, series

NO_SPLIT = "in no part of the given split"
NOT_TESTED = "not in the test set"
NO_DATE = "no date"
SHARES_TEST = "same patient or picture as a test scan"
SHARES_VALIDATION = "same patient or picture as a validation scan"
ORDER = (TEST, VALIDATION, TRAIN, UNUSED)


@dataclass(frozen=True)
class TestSet:
    """Each array tells, for each scan of the cohort, whether it belongs."""

    name: str
    test: np.ndarray
    rest: np.ndarray
    """The scans for training and validation."""
    validation: np.ndarray | None = None
    """None if it is to be drawn from the rest."""


Given = tuple[Cohort, list[TestSet], list[str]]


def given_split(cohort: Cohort, test_from: datetime.date | None) -> Given:
    """The cohort as it is used, its test sets, and notes that may be published."""
    everyone = cohort.scans + cohort.dropped
    if test_from:
        return _by_date(cohort, test_from)
    if any(scan.split_in_sheet for scan in everyone):  # a user's sheet overrules what others have published
        everyone = [scan if scan.split_in_sheet else replace(scan, split="", fold="") for scan in everyone]
    _refuse_faults(everyone, "split")
    everyone, renamed = _with_test_set(everyone)
    if any(scan.split == TEST for scan in everyone):
        cohort, tests, notes = _single(
            cohort, [replace(scan, split=scan.split or TRAIN) for scan in everyone], NO_SPLIT
        )
        unused = ["The `split` column names the test set, so the `fold` column is not used."]
        return cohort, tests, renamed + notes + (unused if any(scan.fold for scan in everyone) else [])
    _refuse_faults(everyone, "fold")
    if any(scan.fold for scan in everyone):
        return _by_fold(cohort, everyone)
    raise BusError(
        "The protocol `given` needs test scans, and no usable scan is marked as one. Write `test` in a `split` column, "
        "number the folds in a `fold` column, or split the scans anew with --protocol cv.",
        public=True,
    )


def tested_part(cohort: Cohort, test_from: datetime.date | None) -> Cohort:
    """The scans on which to evaluate a finished model: those from a day on, or those that a sheet marks as `test`.

    Without either, all of them. The others are counted in `facts.left_out`.
    """
    everyone = cohort.scans + cohort.dropped
    if test_from:
        everyone = _dated(cohort, test_from)
    elif any(scan.split_in_sheet and (scan.split or "split" in scan.faults) for scan in everyone):
        _refuse_faults(everyone, "split")
        everyone = [scan if scan.split_in_sheet else replace(scan, split=TEST) for scan in _with_test_set(everyone)[0]]
    else:
        return cohort

    def reason(scan: Scan, copies: list[Scan]) -> str:
        return _test_reason(scan, copies) if scan.split == TEST else NOT_TESTED

    cohort = cohort.rebuilt(_judged_again(everyone, lambda scan: scan.split != TEST, reason))
    if not cohort.scans:
        raise BusError("No usable scan is marked `test` in the sheet. To use all, add `--column split=`.", public=True)
    return cohort


def _with_test_set(everyone: list[Scan]) -> tuple[list[Scan], list[str]]:
    """Clinical papers call the test set the validation cohort."""
    if any(scan.split == TEST or scan.fold for scan in everyone):
        return everyone, []
    note = "No scan is marked as test, so the validation scans are tested. Validation is drawn from the training scans."
    return [replace(scan, split=TEST) if scan.split == VALIDATION else scan for scan in everyone], [note]


def _by_date(cohort: Cohort, first_day: datetime.date) -> Given:
    everyone = _dated(cohort, first_day)
    if not any(scan.split == TRAIN for scan in everyone):
        raise BusError("No scan is dated before the day of --test-from. Choose a later day.", public=True)
    cohort, tests, notes = _single(cohort, everyone, NO_DATE)
    unused = ["The test set is chosen by date, so the sheet's `split` or `fold` column is not used."]
    return cohort, tests, notes + (unused if any(scan.split_in_sheet for scan in everyone) else [])


def _dated(cohort: Cohort, first_day: datetime.date) -> list[Scan]:
    everyone = cohort.scans + cohort.dropped
    _refuse_faults(everyone, "date")
    days = [scan.date for scan in cohort.scans if scan.date]
    if not days:
        cure = "Add a `date` column, or name yours with --column date=HEADER."
        raise BusError(f"--test-from needs the dates of the scans. {cure}", public=True)
    if max(days) < first_day:
        raise BusError("No scan is dated on or after the day of --test-from. Choose an earlier day.", public=True)
    return [replace(s, split=UNUSED if not s.date else TEST if s.date >= first_day else TRAIN) for s in everyone]


def _test_reason(scan: Scan, copies: list[Scan]) -> str:
    """A test scan is left out only if the test set holds its very pixels again."""
    if len({copy.label for copy in copies if copy.split == TEST}) > 1:
        return Status.CONFLICT.value
    return "" if scan is copies[0] else Status.COPY.value


def _single(cohort: Cohort, everyone: list[Scan], why_unused: str) -> Given:
    tested = {scan.group for scan in everyone if scan.split == TEST}
    validated = {scan.group for scan in everyone if scan.split == VALIDATION}

    def reason(scan: Scan, copies: list[Scan]) -> str:
        if scan.split == TEST:
            return _test_reason(scan, copies)
        if scan.split == UNUSED:
            return why_unused
        if scan.group in tested:
            return SHARES_TEST
        if scan.left_out == Status.CONFLICT:
            return scan.left_out
        if scan.split == TRAIN and scan.group in validated:
            return SHARES_VALIDATION
        return "" if scan is copies[0] else Status.COPY.value

    cohort = cohort.rebuilt(_judged_again(everyone, lambda scan: ORDER.index(scan.split), reason))
    splits = np.array([scan.split for scan in cohort.scans])
    if TEST not in splits:
        raise BusError("None of the test scans can be used. Run `bus inspect` to see why.", public=True)
    test = TestSet("the given split", splits == TEST, splits != TEST, splits == VALIDATION if validated else None)
    return cohort, [test], list(_single_notes(cohort, why_unused))


def _single_notes(cohort: Cohort, why_unused: str) -> Iterator[str]:
    for why, side in ((SHARES_TEST, "training or validation"), (SHARES_VALIDATION, "training")):
        if left := [scan for scan in cohort.dropped if scan.left_out == why]:
            patients = len({scan.patient_key for scan in left} - {""})
            of_whom = f" of {count(patients, 'patient')}" if patients else ""
            yield f"Left out of {side}: {count(len(left), 'scan')}{of_whom} with the {why}."
    if unused := sum(scan.left_out == why_unused for scan in cohort.dropped):
        yield f"Left out, {why_unused}: {count(unused, 'scan')}."
    labels = Counter(key for key, _ in {(s.original, s.label) for s in cohort.scans if s.split == TEST and s.original})
    if opposed := sum(number > 1 for number in labels.values()):
        yield f"The test set is kept whole, with {count(opposed, 'set')} of near-duplicates that have opposite labels."


def _by_fold(cohort: Cohort, everyone: list[Scan]) -> Given:
    def reason(scan: Scan, copies: list[Scan]) -> str:
        if scan.left_out == Status.CONFLICT:
            return scan.left_out
        if scan.split == UNUSED and not scan.fold:
            return NO_SPLIT
        return "" if scan is copies[0] else Status.COPY.value

    cohort = cohort.rebuilt(_judged_again(everyone, lambda scan: not scan.fold, reason))
    names = sorted({scan.fold for scan in cohort.scans} - {""}, key=lambda name: (len(name), name))
    if not names:
        raise BusError("None of the test scans can be used. Run `bus inspect` to see why.", public=True)
    tests = []
    for number, name in enumerate(names, start=1):
        groups = {scan.group for scan in everyone if scan.fold == name}
        test = np.array([scan.fold == name for scan in cohort.scans])
        tests.append(TestSet(f"fold {number}", test, np.array([scan.group not in groups for scan in cohort.scans])))
    notes = []
    if names != [str(number) for number in range(1, len(names) + 1)]:
        notes.append(f"Folds 1 to {len(names)} are the given folds {series(names, most=12)}, in that order.")
    if untested := sum(not scan.fold for scan in cohort.scans):
        notes.append(f"Never tested, because they have no fold: {count(untested, 'scan')}.")
    return cohort, tests, notes


def _judged_again(
    everyone: list[Scan], rank: Callable[[Scan], int], reason: Callable[[Scan, list[Scan]], str]
) -> list[Scan]:
    """Each scan with the reason that it is left out now. `reason` also gets its exact copies, the best ranked first."""
    by_id: dict[str, list[Scan]] = defaultdict(list)
    settled: list[Scan] = []
    for scan in sorted(everyone, key=rank):
        (by_id[scan.id] if scan.left_out in ("", Status.COPY, Status.CONFLICT) else settled).append(scan)
    return [replace(scan, left_out=reason(scan, copies)) for copies in by_id.values() for scan in copies] + settled


def _refuse_faults(scans: list[Scan], column: str) -> None:
    for scan in scans:
        if column in scan.faults:
            raise BusError(scan.faults[column])
