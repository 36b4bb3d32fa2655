"""Assigns whole groups to parts of given shares, stratified by label and source."""

import numpy as np
from numpy.typing import ArrayLike

from bus_core.cache.files import digest


class GroupSplitter:
    """scikit-learn's StratifiedGroupKFold knows only equal parts, and its folds change between releases.

    Args:
        labels: Each scan's label. There may be any number of classes, and unlabelled scans are one more stratum.
        groups: Each scan's group.
        sources: Each scan's source, or None if the source does not matter.
        seed: Decides the order among groups of one size.
    """

    def __init__(self, labels: ArrayLike, groups: ArrayLike, sources: ArrayLike | None = None, seed: int = 0) -> None:
        self.labels, self.seed = np.asarray(labels), seed
        self.names, self.group = np.unique(np.asarray(groups, str), return_inverse=True)
        self.classes, label = np.unique(self.labels, return_inverse=True)
        source = np.zeros_like(label) if sources is None else np.unique(sources, return_inverse=True)[1]
        # Each scan counts twice: in its class, and in its class within its source.
        counts = np.zeros((len(self.names), source.max() + 2, len(self.classes)))
        np.add.at(counts, (self.group, 1 + source, label), 1)
        counts[:, 0] = counts.sum(axis=1)
        self.counts = counts.reshape(len(self.names), -1)

    def folds(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training and the test rows of each fold of a cross-validation. Too few groups give fewer folds.

        >>> [test.tolist() for _, test in GroupSplitter([0, 0, 1, 1, 2, 2], list("ababab")).folds(2)]
        [[0, 2, 4], [1, 3, 5]]
        """
        part = self.assign(np.full(count, 1 / count), salt=0)
        return [(np.flatnonzero(part != number), np.flatnonzero(part == number)) for number in np.unique(part)]

    def assign(self, shares: np.ndarray, salt: int) -> np.ndarray:
        """Each scan's part. Groups are taken largest first, and each goes to the part that most lacks its strata."""
        sizes = self.counts.sum(axis=1)
        quota = shares[:, None] * np.maximum(self.counts.sum(axis=0), 1)
        held = np.zeros_like(quota)
        part = np.zeros(len(self.names), int)
        for group in sorted(range(len(self.names)), key=lambda g: (-sizes[g], digest(self.seed, salt, self.names[g]))):
            counts = self.counts[group]
            fullness = ((held + counts / 2) / quota * counts).sum(axis=1).round(9)
            part[group] = np.lexsort((held.sum(axis=1), fullness))[0]
            held[part[group]] += counts
        return part[self.group]

    def set_aside(self, share: float, salt: int) -> np.ndarray:
        """Whether each scan is in the smaller of two parts. Each part has every class if the groups allow it."""
        part = self.assign(np.array([1 - share, share]), salt)
        sizes = self.counts[:, : len(self.classes)].sum(axis=1)
        for column, label in enumerate(self.classes):
            own = self.counts[:, column]
            for lacking, other in ((0, 1), (1, 0)):
                spare = np.unique(self.group[(part == other) & (self.labels == label)])
                if len(spare) > 1 and label not in self.labels[part == lacking]:
                    # Move the group with the fewest scans of other classes, which the other part may need.
                    moved = min(spare, key=lambda g: (sizes[g] - own[g], own[g]))
                    part[self.group == moved] = lacking
        return part == 1
