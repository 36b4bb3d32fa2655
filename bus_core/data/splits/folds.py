"""Splits that never part a group: drawn at random, by source, or as the user gives them."""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bus_core import cautions
from bus_core.cautions import Caution
from bus_core.config import Protocol
from bus_core.data.cohort import Cohort
from bus_core.data.identity.groups import require_patient_ids
from bus_core.data.scan import Scan
from bus_core.data.sheets.spellings import TEST, TRAIN, UNUSED, VALIDATION
from bus_core.data.splits.given import Rule, TestSet, given_split
from bus_core.data.splits.splitter import GroupSplitter
from bus_core.errors import BusError, public_errors

HOLDOUT_PARTS = 10


@dataclass(frozen=True)
class Fold:
    """`train`, `validation` and `test` are indices into `cohort.scans`."""

    number: int
    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    rule: Rule = field(default_factory=Rule)
    validation_share: float = 0
    """The share of the untested scans that is drawn for validation; 0 if the user has marked them."""
    seed: int = 0


@dataclass(frozen=True)
class Splits:
    cohort: Cohort
    """The scans that the folds index. Under `given` they may differ from those that were passed in."""
    protocol: Protocol
    folds: list[Fold]
    notes: list[Caution]


def split_cohort(
    cohort: Cohort, protocol: Protocol | None, count: int, seed: int, test_from: datetime.date | None = None
) -> Splits:
    """Split the scans into training, validation and test sets. The same scans and seed give the same folds.

    Args:
        cohort: The scans.
        protocol: By default `given` if there is a `test_from` or a sheet gives a split, and otherwise `cv`.
        count: The number of folds, for `cv` and `holdout`.
        seed: Decides which group goes to which part.
        test_from: The first day whose scans are tested.

    >>> from bus_core import load_cohort
    >>> [len(fold.test) for fold in split_cohort(load_cohort("demo"), "cv", 3, seed=0).folds]
    [40, 40, 40]
    """
    in_sheet = any(scan.listed.split_in_sheet for scan in cohort.scans)
    chosen = protocol or ("given" if in_sheet or test_from else "cv")
    if test_from and chosen != "given":
        raise BusError(
            f"--test-from names the test set, and so does the protocol {chosen}. Drop one of the two.", public=True
        )
    is_marked = any(scan.split == TEST or "split" in scan.listed.faults for scan in cohort.scans)
    if chosen == "holdout" and in_sheet and is_marked:  # A study that ships sets this protocol.
        raise BusError(
            "The data has a test set of its own, and the protocol holdout would train on it. Pass --protocol given, "
            "or `--column split=` to ignore that test set.",
            public=True,
        )
    for label, name in enumerate(cohort.facts.classes):
        if not any(scan.label == label for scan in cohort.scans):
            cause = "The data has one class only" if cohort.facts.target.is_binary else "The data lacks a class"
            raise BusError(f"{cause}: no scan is {name}. Add some, or check the labels and --classes.", public=True)

    if chosen == "given":
        cohort, tests, notes = given_split(cohort, test_from)
    else:
        tests = _by_source(cohort) if chosen == "leave-source-out" else _at_random(cohort, chosen, count, seed)
        notes = []
        if in_sheet:
            notes.append(cautions.data.split_column_unused(protocol=chosen))
        elif protocol is None and any(scan.split or scan.listed.fold for scan in cohort.scans):
            notes.append(cautions.data.own_split_unused())
    if unused := {test.name: number for test in tests if (number := int((~test.test & ~test.rest).sum()))}:
        notes.append(cautions.data.left_out_of_folds(scans=unused))

    share = 1 / (HOLDOUT_PARTS - 1) if chosen == "holdout" else 1 / 6
    folds = [_fold(cohort, number, test, share, seed) for number, test in enumerate(tests, start=1)]
    return Splits(cohort, chosen, folds, notes)


def sides(scans: Sequence[Scan], cohort: Cohort, fold: Fold) -> list[str]:
    """The side of a fold that each scan of `cohort.normal` or `cohort.unlabelled` is on.

    A scan follows the labelled scans of its patient or picture. Any other group follows its source or given split.
    Where those leave it open, a group with a normal scan is drawn like labelled groups, and the others are for
    training. A scan is unused if these rules disagree.

    Args:
        scans: Scans without a class.
        cohort: The cohort that the fold indexes.
        fold: One of its folds.

    Returns:
        `train`, `validation`, `test` or `unused` for each scan.
    """
    parts = {TRAIN: fold.train, VALIDATION: fold.validation, TEST: fold.test}
    labelled = {cohort.scans[row].group: side for side, rows in parts.items() for row in rows}
    marks = defaultdict(set)
    for scan in cohort.classless + cohort.copies:
        marks[scan.group].add(fold.rule.mark(scan))
    drawn = _drawn([scan for scan in cohort.normal if not scan.identity.linked], fold)

    def side(scan: Scan) -> str:
        mark = fold.rule.mark(scan)
        if scan.identity.linked:
            side, *others = {labelled.get(group, UNUSED) for group in scan.identity.linked}
        else:
            held_out = [side for side in (TEST, VALIDATION) if side in marks[scan.group]]
            side, others = held_out[0] if held_out else drawn.get(scan.group, TRAIN), []
        disagrees = fold.rule.by != "chance" and (side == TEST) != (mark == TEST)
        return UNUSED if others or disagrees or mark == UNUSED else side

    return list(map(side, scans))


def _drawn(scans: list[Scan], fold: Fold) -> dict[str, str]:
    """The groups of these scans that chance takes for a fold's test or validation set."""
    drawn: dict[str, str] = {}
    if scans and fold.rule.by == "chance":
        part = _splitter(scans, fold.seed).assign(np.full(fold.rule.parts, 1 / fold.rule.parts), salt=0)
        drawn = {s.group: TEST for s, own in zip(scans, part, strict=True) if own == fold.rule.parts - fold.number}
    rest = [scan for scan in scans if scan.group not in drawn and fold.rule.mark(scan) in ("", TRAIN)]
    if rest and fold.validation_share:
        aside = _splitter(rest, fold.seed).set_aside(fold.validation_share, fold.number)
        drawn |= {scan.group: VALIDATION for scan, is_aside in zip(rest, aside, strict=True) if is_aside}
    return drawn


@public_errors()
def _fold(cohort: Cohort, number: int, test: TestSet, share: float, seed: int) -> Fold:
    rest = np.flatnonzero(test.rest)
    if not len(rest):
        raise BusError(
            f"With {test.name} as the test set, no scan is left to train on: each is tested, or has the patient id or "
            "the picture of a test scan. Add training scans."
        )
    # The splitter is never shown a test scan, so no test label can move a scan between training and validation.
    splitter, drawn = _splitter([cohort.scans[index] for index in rest], seed), test.validation is None
    aside = splitter.set_aside(share, number) if test.validation is None else test.validation[rest]
    for label, kind in enumerate(cohort.facts.classes):
        for side, part in (("training", ~aside), ("validation", aside)):
            if label not in splitter.labels[part]:
                raise BusError(
                    f"Too few groups: with {test.name} as the test set, training and validation cannot both "
                    f"have a {kind} scan. Add patients, or choose another protocol or number of folds."
                    if drawn
                    else f"The given {side} set has no {kind} scan, once the patients and pictures of the other sets "
                    "are taken out of it. Add some, or mark no scan as validation, and it is drawn from training."
                )
    parts = rest[~aside], rest[aside], np.flatnonzero(test.test)
    return Fold(number, test.name, *parts, test.rule, share if drawn else 0, seed)


@public_errors()
def _by_source(cohort: Cohort) -> list[TestSet]:
    sources, groups = (np.array([getattr(scan, key) for scan in cohort.scans]) for key in ("source", "group"))
    names = sorted(set(sources.tolist()))
    if len(names) < 2:
        raise BusError(
            f"leave-source-out needs two sources or more, and all scans come from '{names[0]}'. "
            "Add data, or a source column to the sheet."
        )
    require_patient_ids(cohort.everyone, lambda s: None if s.left_out else s.source, cohort.patient_ids)
    # A group may span sources. Its scans outside the tested source are then not used in that fold.
    return [
        TestSet(name, Rule("source", name), sources == name, ~np.isin(groups, groups[sources == name]))
        for name in names
    ]


@public_errors()
def _at_random(cohort: Cohort, protocol: Protocol, count: int, seed: int) -> list[TestSet]:
    if protocol == "cv" and count < 2:
        raise BusError(f"cv needs 2 folds or more, not {count}. For a single split, use the protocol holdout.")
    if protocol == "holdout" and not 1 <= count <= HOLDOUT_PARTS:
        raise BusError(f"holdout has 1 to {HOLDOUT_PARTS} disjoint test sets, not {count}. Choose one of those.")
    splitter = _splitter(cohort.scans, seed)
    parts = count if protocol == "cv" else HOLDOUT_PARTS
    part = splitter.assign(np.full(parts, 1 / parts), salt=0)
    # Large groups are assigned first, so the first parts of a small holdout would be the oversized ones.
    filled = np.unique(part)[::-1]
    if len(filled) < count:
        raise BusError(
            f"Too few groups for {count} folds: the scans form {len(splitter.names)} (a patient's scans and "
            "duplicates are one group). Add patients, check their ids with `bus inspect`, or ask for fewer folds."
        )
    rule = Rule(parts=parts)
    return [TestSet(f"fold {n}", rule, part == i, part != i) for n, i in enumerate(filled[:count], start=1)]


def _splitter(scans: list[Scan], seed: int) -> GroupSplitter:
    return GroupSplitter([s.label for s in scans], [s.group for s in scans], [s.source for s in scans], seed)
