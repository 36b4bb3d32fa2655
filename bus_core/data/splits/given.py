"""The user's own split: a `split` or `fold` column, a first day of testing, or what a dataset has published.

No training or validation set may depend on a test label. The cohort has already dropped exact copies, and duplicates
with opposite labels. Here they are judged again: first by their side of the split, and only then by their labels.
"""

import datetime
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from bus_core import cautions
from bus_core.cautions import Caution
from bus_core.data.cohort import Cohort
from bus_core.data.identity.groups import require_patient_ids
from bus_core.data.listed import Status
from bus_core.data.scan import Scan
from bus_core.data.sheets.spellings import TEST, TRAIN, UNUSED, VALIDATION
from bus_core.errors import BusError

NO_SPLIT = "in no part of the given split"
NOT_TESTED = "not in the test set"
NO_DATE = "no date"
SHARES_TEST = "same patient or picture as a test scan"
SHARES_VALIDATION = "same patient or picture as a validation scan"
ORDER = (TEST, VALIDATION, TRAIN, UNUSED)


@dataclass(frozen=True)
class Rule:
    """How a test set is chosen. Scans without a class follow the same rule."""

    by: Literal["chance", "source", "split", "fold", "date"] = "chance"
    tested: str = ""
    """The source, part or fold that is tested, or the first day of testing."""
    parts: int = 1
    """The number of parts into which chance divides the groups."""
    training: str = TRAIN
    """The part of a given split that is trained on."""

    def mark(self, scan: Scan) -> str:
        """The side that the scan's own source, split, fold or date asks for; "" if it is left to chance."""
        listed = scan.listed
        if self.by == "date":
            return UNUSED if not listed.date else TEST if str(listed.date) >= self.tested else TRAIN
        if self.by != "chance" and getattr(listed, self.by) == self.tested:
            return TEST
        if self.by != "split":
            return ""
        return TRAIN if listed.split == self.training else listed.split


@dataclass(frozen=True)
class TestSet:
    """Each array tells, for each scan of the cohort, whether it belongs."""

    name: str
    rule: Rule
    test: np.ndarray
    rest: np.ndarray
    """The scans for training and validation."""
    validation: np.ndarray | None = None
    """None if the validation scans are to be drawn from the rest."""


Given = tuple[Cohort, list[TestSet], list[Caution]]


def given_split(cohort: Cohort, test_from: datetime.date | None) -> Given:
    """The cohort as it is used, its test sets, and cautions about them."""
    everyone = cohort.everyone
    in_sheet = any(scan.listed.split_in_sheet for scan in everyone)
    if test_from:
        everyone = _dated(cohort, test_from)
        if not any(scan.split == TRAIN for scan in everyone):
            raise BusError("No scan is dated before the day of --test-from. Choose a later day.", public=True)
        cohort, tests, notes = _single(cohort, everyone, Rule("date", str(test_from)))
        return cohort, tests, [*notes, cautions.data.tested_by_date()] if in_sheet else notes
    if in_sheet:  # a user's sheet overrules what others have published
        everyone = [scan if scan.listed.split_in_sheet else scan.relisted(split="", fold="") for scan in everyone]
    everyone, renamed = _with_test_set(everyone)
    if any(scan.split == TEST for scan in everyone):
        # Beside only a test set, `dev` and `validation` mean all that is used for development.
        training = "" if any(scan.split in ("", TRAIN) for scan in everyone) else VALIDATION
        everyone = [scan.relisted(split=TRAIN) if scan.split == training else scan for scan in everyone]
        rule = Rule("split", VALIDATION if renamed else TEST, training=training)
        cohort, tests, notes = _single(cohort, everyone, rule)
        if any(scan.listed.fold for scan in everyone):
            notes.append(cautions.data.fold_column_unused())
        return cohort, tests, renamed + notes
    refuse_faults(everyone, "fold")
    if any(scan.listed.fold for scan in everyone):
        return _by_fold(cohort, everyone)
    raise BusError(
        "The protocol `given` needs test scans, and no usable scan is marked as one. Give the test scans too, or write "
        "`test` in a `split` column. If the data has no test set, use --protocol cv.",
        public=True,
    )


def tested_part(cohort: Cohort, test_from: datetime.date | None) -> Cohort:
    """The scans on which to evaluate a finished model: those from a day on, or those that a sheet marks as `test`.

    Without either, all of them. The others are counted in `facts.left_out`.
    """
    everyone = cohort.everyone
    if test_from:
        everyone = _dated(cohort, test_from)
    elif any(scan.listed.split_in_sheet and (scan.split or "split" in scan.listed.faults) for scan in everyone):
        everyone = [s if s.listed.split_in_sheet else s.relisted(split=TEST) for s in _with_test_set(everyone)[0]]
    else:
        return cohort
    cohort = _judged_again(cohort, everyone, lambda scan: scan.split != TEST, lambda scan: NOT_TESTED)
    return reduce(Cohort.noting, _several_test_sets(cohort), cohort)


def _with_test_set(everyone: list[Scan]) -> tuple[list[Scan], list[Caution]]:
    """Without a test set or folds, test the validation scans: clinical papers call the test set by that name."""
    refuse_faults(everyone, "split")
    if any(scan.split == TEST or scan.listed.fold for scan in everyone):
        return everyone, []
    renamed = [scan.relisted(split=TEST) if scan.split == VALIDATION else scan for scan in everyone]
    return renamed, [cautions.data.validation_is_tested()]


def _dated(cohort: Cohort, first_day: datetime.date) -> list[Scan]:
    refuse_faults(cohort.everyone, "date")
    days = [scan.listed.date for scan in cohort.scans if scan.listed.date]
    if not days:
        cure = "Add a `date` column, or name yours with --column date=HEADER."
        raise BusError(f"--test-from needs the dates of the scans. {cure}", public=True)
    if max(days) < first_day:
        raise BusError("No scan is dated on or after the day of --test-from. Choose an earlier day.", public=True)
    return [scan.relisted(split=Rule("date", str(first_day)).mark(scan), test_set="") for scan in cohort.everyone]


def _single(cohort: Cohort, everyone: list[Scan], rule: Rule) -> Given:
    why_unused = NO_DATE if rule.by == "date" else NO_SPLIT
    # Equal ids are taken for one patient, which cannot leak. Only a test set of whole sources may be another hospital.
    if {s.source for s in everyone if s.split == TEST}.isdisjoint(s.source for s in everyone if s.split == TRAIN):
        require_patient_ids(everyone, lambda scan: None if scan.split == UNUSED else scan.split, cohort.patient_ids)
    tested = {scan.group for scan in everyone if scan.split == TEST}
    validated = {scan.group for scan in everyone if scan.split == VALIDATION}

    def reason(scan: Scan) -> str:
        if scan.split == UNUSED:
            return why_unused
        if scan.group in tested:
            return SHARES_TEST
        if scan.left_out == Status.CONFLICT:
            return scan.left_out
        return SHARES_VALIDATION if scan.split == TRAIN and scan.group in validated else ""

    cohort = _judged_again(cohort, everyone, lambda scan: ORDER.index(scan.split), reason)
    splits = np.array([scan.split for scan in cohort.scans])
    test = TestSet("the given split", rule, splits == TEST, splits != TEST, splits == VALIDATION if validated else None)
    return cohort, [test], list(_single_notes(cohort, why_unused))


def _single_notes(cohort: Cohort, why_unused: str) -> Iterator[Caution]:
    for reason, side in ((SHARES_TEST, "training or validation"), (SHARES_VALIDATION, "training")):
        if left := [scan for scan in cohort.dropped if scan.left_out == reason]:
            patients = len({scan.identity.patient for scan in left} - {""})
            yield cautions.data.left_out_of_side(side=side, scans=len(left), patients=patients, reason=reason)
    if unused := sum(scan.left_out == why_unused for scan in cohort.dropped):
        yield cautions.data.left_out_of_split(scans=unused, reason=why_unused)
    yield from _several_test_sets(cohort)
    tested = {(scan.identity.original, scan.label) for scan in cohort.scans if scan.split == TEST}
    if opposed := sum(number > 1 for number in Counter(original for original, _ in tested).values()):
        yield cautions.data.opposite_labels_in_test(sets=opposed)


def _several_test_sets(cohort: Cohort) -> Iterator[Caution]:
    if len(names := sorted({scan.listed.test_set for scan in cohort.scans} - {""})) > 1:
        yield cautions.data.several_test_sets(names=names)


def _by_fold(cohort: Cohort, everyone: list[Scan]) -> Given:
    def reason(scan: Scan) -> str:
        if scan.left_out == Status.CONFLICT:
            return scan.left_out
        return NO_SPLIT if scan.split == UNUSED and not scan.listed.fold else ""

    cohort = _judged_again(cohort, everyone, lambda scan: not scan.listed.fold, reason)
    names = sorted({scan.listed.fold for scan in cohort.scans} - {""}, key=lambda name: (len(name), name))
    tests = []
    for number, name in enumerate(names, start=1):
        groups = {scan.group for scan in everyone if scan.listed.fold == name}
        test = np.array([scan.listed.fold == name for scan in cohort.scans])
        rest = np.array([scan.group not in groups for scan in cohort.scans])
        tests.append(TestSet(f"fold {number}", Rule("fold", name), test, rest))
    notes = []
    if names != [str(number) for number in range(1, len(names) + 1)]:
        notes.append(cautions.data.folds_renumbered(names=names))
    if untested := sum(not scan.listed.fold for scan in cohort.scans):
        notes.append(cautions.data.never_tested(scans=untested))
    return cohort, tests, notes


def _judged_again(
    cohort: Cohort, everyone: list[Scan], rank: Callable[[Scan], int], reason: Callable[[Scan], str]
) -> Cohort:
    """The cohort without the scans that have a `reason` to be left out. Of exact copies, the first by `rank` stays.

    Test scans have the rank 0. They need no reason: one is left out only if the test set holds its pixels again.
    """
    copies: dict[str, list[Scan]] = defaultdict(list)
    judged: list[Scan] = []
    for scan in sorted(everyone, key=rank):
        (copies[scan.id] if scan.left_out in ("", Status.COPY, Status.CONFLICT) else judged).append(scan)
    for same in copies.values():
        conflict = Status.CONFLICT.value if len({scan.label for scan in same if scan.split == TEST}) > 1 else ""
        for scan in same:
            why = conflict if scan.split == TEST else reason(scan)
            judged.append(replace(scan, left_out=why or ("" if scan is same[0] else Status.COPY.value)))
    if all(scan.left_out or rank(scan) for scan in judged):
        cure = "`bus inspect` shows why. If the data has no test set, add `--column split=`."
        raise BusError(f"No usable scan is marked `test`. {cure}", public=True)
    return cohort.rebuilt(judged)


def refuse_faults(scans: list[Scan], column: str) -> None:
    """Stop if the `split`, `fold` or `date` of a scan could not be read."""
    for scan in scans:
        if column in scan.listed.faults:
            raise BusError(scan.listed.faults[column])
