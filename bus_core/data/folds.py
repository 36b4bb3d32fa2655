"""Splits that are stratified by label and source, and never part a group."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from bus_core.cache.files import digest
from bus_core.config import CLASSES, Protocol
from bus_core.data.cohort import Cohort
from bus_core.errors import BusError

HOLDOUT_PARTS = 10


@dataclass(frozen=True)
class Fold:
    """Indices into `cohort.scans`."""

    number: int
    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def make_folds(cohort: Cohort, protocol: Protocol, count: int, seed: int) -> list[Fold]:
    """The same scans and seed give the same folds. `leave-source-out` ignores `count`."""
    if protocol not in get_args(Protocol):
        raise BusError(f"There is no protocol '{protocol}'. Choose from: {', '.join(get_args(Protocol))}.")
    for label, name in enumerate(CLASSES):
        if not any(scan.label == label for scan in cohort.scans):
            raise BusError(f"The data has one class only: no scan is {name}. Add {name} scans, or check the labels.")

    splitter = GroupSplitter(cohort, seed)
    tests = _by_source(cohort) if protocol == "leave-source-out" else _by_lot(splitter, protocol, count)
    validation_share = 1 / (HOLDOUT_PARTS - 1) if protocol == "holdout" else 1 / 6
    folds = []
    for number, (name, test) in enumerate(tests.items(), start=1):
        # A group may span sources. Its scans outside the tested source then sit this fold out.
        rest = ~np.isin(splitter.group, splitter.group[test])
        train, validation = splitter.set_aside(rest, validation_share, salt=number)
        for label, kind in enumerate(CLASSES):
            if not all((splitter.label[part] == label).any() for part in (train, validation)):
                raise BusError(
                    f"Too few groups: with {name} as the test set, training and validation cannot both "
                    f"have a {kind} scan. Add patients, or choose another protocol or number of folds."
                )
        folds.append(Fold(number, name, *(np.flatnonzero(part) for part in (train, validation, test))))
    return folds


def _by_source(cohort: Cohort) -> dict[str, np.ndarray]:
    sources = np.array([scan.source for scan in cohort.scans])
    names = sorted(set(sources.tolist()))
    if len(names) < 2:
        raise BusError(
            f"leave-source-out needs two sources or more, and all scans come from '{names[0]}'. "
            "Add data, or a source column to the sheet."
        )
    return {name: sources == name for name in names}


def _by_lot(splitter: "GroupSplitter", protocol: Protocol, count: int) -> dict[str, np.ndarray]:
    if protocol == "cv" and count < 2:
        raise BusError(f"cv needs 2 folds or more, not {count}. For a single split, use the protocol holdout.")
    if protocol == "holdout" and not 1 <= count <= HOLDOUT_PARTS:
        raise BusError(f"holdout has 1 to {HOLDOUT_PARTS} disjoint test sets, not {count}. Choose one of those.")
    if len(splitter.names) < count:
        raise BusError(
            f"Too few groups for {count} folds: the scans form {len(splitter.names)} (a patient's scans and "
            "duplicates are one group). Add patients, check their ids, or ask for fewer folds."
        )
    parts = count if protocol == "cv" else HOLDOUT_PARTS
    part = splitter.deal(np.ones(len(splitter.group), bool), np.full(parts, 1 / parts), salt=0)
    # Large groups are dealt first, so the first parts of a small holdout would be the oversized ones.
    filled = np.unique(part)[::-1]
    if len(filled) < count:
        raise BusError(f"Too few groups to fill {count} test sets. Add patients, or ask for fewer folds.")
    return {f"fold {number}": part == index for number, index in enumerate(filled[:count], start=1)}


class GroupSplitter:
    """Deals whole groups into parts of given shares.

    scikit-learn's StratifiedGroupKFold knows only equal parts, and its folds change between releases.
    """

    def __init__(self, cohort: Cohort, seed: int) -> None:
        self.seed = seed
        self.label = np.array([scan.label for scan in cohort.scans])
        self.names, self.group = np.unique([scan.group for scan in cohort.scans], return_inverse=True)
        _, source = np.unique([scan.source for scan in cohort.scans], return_inverse=True)
        # Each scan counts in its class, and in its class within its source.
        self.counts = np.zeros((len(self.names), 2 * source.max() + 4))
        np.add.at(self.counts, (self.group, self.label), 1)
        np.add.at(self.counts, (self.group, 2 + 2 * source + self.label), 1)

    def deal(self, chosen: np.ndarray, shares: np.ndarray, salt: int) -> np.ndarray:
        """Each scan's part (-1 if not chosen). Largest first, a group goes where its strata are emptiest."""
        groups = np.unique(self.group[chosen])
        sizes = self.counts.sum(axis=1)
        quota = shares[:, None] * np.maximum(self.counts[groups].sum(axis=0), 1)
        held = np.zeros_like(quota)
        part = np.full(len(self.names), -1)
        for group in sorted(groups, key=lambda g: (-sizes[g], digest(self.seed, salt, self.names[g]))):
            counts = self.counts[group]
            fullness = ((held + counts / 2) / quota * counts).sum(axis=1).round(9)
            part[group] = np.lexsort((held.sum(axis=1), fullness))[0]
            held[part[group]] += counts
        return part[self.group]

    def set_aside(self, chosen: np.ndarray, share: float, salt: int) -> tuple[np.ndarray, np.ndarray]:
        """The chosen scans as a larger and a smaller part, each with both classes if the groups allow it."""
        part = self.deal(chosen, np.array([1 - share, share]), salt)
        for label in (0, 1):
            for needy, donor in ((0, 1), (1, 0)):
                spare = np.unique(self.group[(part == donor) & (self.label == label)])
                if len(spare) > 1 and not (self.label[part == needy] == label).any():
                    # Preferably a group that the donor does not need for the other class.
                    gift = min(spare, key=lambda g: (self.counts[g, 1 - label], self.counts[g, label]))
                    part[self.group == gift] = needy
        return part == 0, part == 1
