"""Splits that never part a group: drawn at random, by source, or as the user gives them."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from bus_core.config import Protocol
from bus_core.data.cohort import Cohort
from bus_core.data.given import TestSet, given_split
from bus_core.data.patients import TWO_SITES
from bus_core.data.scan import Scan
from bus_core.data.splitter import GroupSplitter
from bus_core.errors import BusError, public_errors
from bus_core.utils.text import count as counted
from bus_core.utils.text import series

HOLDOUT_PARTS = 10


@dataclass(frozen=True)
class Fold:
    """Indices into `cohort.scans`."""

    number: int
    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Splits:
    cohort: Cohort
    """The scans that the folds index. Under `given` they may differ from those that were passed in."""
    protocol: Protocol
    folds: list[Fold]
    notes: list[str]
    """Cautions about the split. They are published, so they name no file, patient or date."""


def split_cohort(
    cohort: Cohort, protocol: Protocol | None, count: int, seed: int, test_from: datetime.date | None = None
) -> Splits:
    """Split the scans into training, validation and test sets. The same scans and seed give the same folds.

    Without a protocol, it is `given` if there is a `test_from` or a sheet has a `split` or `fold` column, and else
    `cv`. Only `cv` and `holdout` use `count`, the number of folds.
    """
    in_sheet = any(scan.split_in_sheet for scan in cohort.scans)
    chosen = protocol or ("given" if in_sheet or test_from else "cv")
    if chosen not in get_args(Protocol):
        raise BusError(f"There is no protocol '{chosen}'. Choose from: {', '.join(get_args(Protocol))}.")
    if test_from and chosen != "given":
        raise BusError(
            f"--test-from names the test set, and so does the protocol {chosen}. Drop one of the two.", public=True
        )
    for label, name in enumerate(cohort.facts.classes):
        if not any(scan.label == label for scan in cohort.scans):
            raise BusError(
                f"The data has one class only: no scan is {name}. Add {name} scans, or check the labels.", public=True
            )

    # Keeping equal numbers together costs nothing where the folds are drawn at random, and is safer.
    cohort, notes = (cohort, []) if chosen in ("cv", "holdout") else _sites_apart(cohort, chosen)
    if chosen == "given":
        cohort, tests, remarks = given_split(cohort, test_from)
        notes += remarks
    else:
        tests = _by_source(cohort) if chosen == "leave-source-out" else _at_random(cohort, chosen, count, seed)
        if in_sheet:
            notes.append(f"The sheet's `split` or `fold` column is not used, because the protocol is {chosen}.")
        elif protocol is None and any(scan.split or scan.fold for scan in cohort.scans):
            notes.append("The data comes with a split of its own, which is not used. `--protocol given` uses it.")

    share = 1 / (HOLDOUT_PARTS - 1) if chosen == "holdout" else 1 / 6
    folds = [_fold(cohort, number, test, share, seed) for number, test in enumerate(tests, start=1)]
    return Splits(cohort, chosen, folds, [*notes, *_unused_scans(tests)])


@public_errors()
def _fold(cohort: Cohort, number: int, test: TestSet, share: float, seed: int) -> Fold:
    rest = np.flatnonzero(test.rest)
    if not len(rest):
        raise BusError(
            f"With {test.name} as the test set, no scan is left to train on: each is tested, or has the patient id or "
            "the picture of a test scan. Add training scans; if sites share ids by chance, give each site a prefix."
        )
    # The splitter is never shown a test scan, so no test label can move a scan between training and validation.
    scans = [cohort.scans[index] for index in rest]
    drawn = test.validation is None
    aside = GroupSplitter(scans, seed).set_aside(share, number) if test.validation is None else test.validation[rest]
    labels = np.array([scan.label for scan in scans])
    for label, kind in enumerate(cohort.facts.classes):
        for side, part in (("training", ~aside), ("validation", aside)):
            if label not in labels[part]:
                raise BusError(
                    f"Too few groups: with {test.name} as the test set, training and validation cannot both "
                    f"have a {kind} scan. Add patients, or choose another protocol or number of folds."
                    if drawn
                    else f"The given {side} set has no {kind} scan, once the patients and pictures of the other sets "
                    "are taken out of it. Add some, or mark no scan as validation, and it is drawn from training."
                )
    return Fold(number, test.name, rest[~aside], rest[aside], np.flatnonzero(test.test))


def _sites_apart(cohort: Cohort, protocol: Protocol) -> tuple[Cohort, list[str]]:
    """Patient 7 of one site is not patient 7 of another, where both count from 1 and are known to be two sites."""

    def apart(scan: Scan) -> Scan:
        group = (scan.source_group if protocol == "leave-source-out" else scan.site_group) or scan.group
        # A patient never spans groups, so this parts only the patients whose group is parted.
        patient, lesion = (key and f"{key} in {group}" for key in (scan.patient_key, scan.lesion_key))
        return replace(scan, group=group, patient_key=patient, lesion_key=lesion)

    def sources(scans: list[Scan], groups: list[str]) -> list[str]:
        parted = {scan.group for scan, group in zip(scans, groups, strict=True) if group not in ("", scan.group)}
        return sorted({scan.source for scan in scans if scan.group in parted})

    before = cohort.scans + cohort.dropped
    after, notes = list(map(apart, before)), []
    if sites := sources(before, [scan.group for scan in after]):
        cohort = cohort.rebuilt(after)
        notes.append(
            f"The sources {series(sites)} each number their patients from 1, so equal numbers are taken for different "
            "patients. If they are the same, the scores are optimistically biased: give the ids one common prefix."
        )
    if joined := sources(after, [scan.source_group for scan in after]):
        notes.append(f"Equal patient numbers in {series(joined)} are taken for the same patients. {TWO_SITES}")
    return cohort, notes


@public_errors()
def _by_source(cohort: Cohort) -> list[TestSet]:
    sources, groups = (np.array([getattr(scan, key) for scan in cohort.scans]) for key in ("source", "group"))
    names = sorted(set(sources.tolist()))
    if len(names) < 2:
        raise BusError(
            f"leave-source-out needs two sources or more, and all scans come from '{names[0]}'. "
            "Add data, or a source column to the sheet."
        )
    # A group may span sources. Its scans outside the tested source are then not used in that fold.
    return [TestSet(name, sources == name, ~np.isin(groups, groups[sources == name])) for name in names]


@public_errors()
def _at_random(cohort: Cohort, protocol: Protocol, count: int, seed: int) -> list[TestSet]:
    if protocol == "cv" and count < 2:
        raise BusError(f"cv needs 2 folds or more, not {count}. For a single split, use the protocol holdout.")
    if protocol == "holdout" and not 1 <= count <= HOLDOUT_PARTS:
        raise BusError(f"holdout has 1 to {HOLDOUT_PARTS} disjoint test sets, not {count}. Choose one of those.")
    splitter = GroupSplitter(cohort.scans, seed)
    if len(splitter.names) < count:
        raise BusError(
            f"Too few groups for {count} folds: the scans form {len(splitter.names)} (a patient's scans and "
            "duplicates are one group). Add patients, check their ids with `bus inspect`, or ask for fewer folds."
        )
    parts = count if protocol == "cv" else HOLDOUT_PARTS
    part = splitter.assign(np.full(parts, 1 / parts), salt=0)
    # Large groups are assigned first, so the first parts of a small holdout would be the oversized ones.
    filled = np.unique(part)[::-1]
    if len(filled) < count:
        raise BusError(f"Too few groups to fill {count} test sets. Add patients, or ask for fewer folds.")
    return [TestSet(f"fold {n}", part == index, part != index) for n, index in enumerate(filled[:count], start=1)]


def _unused_scans(tests: list[TestSet]) -> Iterator[str]:
    unused = {test.name: int((~test.test & ~test.rest).sum()) for test in tests}
    if parts := [f"{counted(number, 'scan')} when {name} is tested" for name, number in unused.items() if number]:
        yield f"Left out of training, because of the same patient id or picture as a test scan: {series(parts, 12)}."
