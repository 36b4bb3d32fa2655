"""Assigns whole groups to parts of given shares, stratified by label and source."""

from collections.abc import Sequence

import numpy as np

from bus_core.cache.files import digest
from bus_core.data.scan import Scan


class GroupSplitter:
    """scikit-learn's StratifiedGroupKFold knows only equal parts, and its folds change between releases."""

    def __init__(self, scans: Sequence[Scan], seed: int) -> None:
        self.seed = seed
        self.label = np.array([scan.label for scan in scans])
        self.names, self.group = np.unique([scan.group for scan in scans], return_inverse=True)
        _, source = np.unique([scan.source for scan in scans], return_inverse=True)
        # Each scan counts in its class, and in its class within its source.
        self.counts = np.zeros((len(self.names), 2 * source.max() + 4))
        np.add.at(self.counts, (self.group, self.label), 1)
        np.add.at(self.counts, (self.group, 2 + 2 * source + self.label), 1)

    def assign(self, shares: np.ndarray, salt: int) -> np.ndarray:
        """Each scan's part. Largest first, a group goes where its strata are emptiest."""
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
        """Whether each scan is in the smaller of two parts. Each part has both classes if the groups allow it."""
        part = self.assign(np.array([1 - share, share]), salt)
        for label in (0, 1):
            for lacking, other in ((0, 1), (1, 0)):
                spare = np.unique(self.group[(part == other) & (self.label == label)])
                if len(spare) > 1 and not (self.label[part == lacking] == label).any():
                    # Preferably a group that the other part does not need for the other class.
                    moved = min(spare, key=lambda g: (self.counts[g, 1 - label], self.counts[g, label]))
                    part[self.group == moved] = lacking
        return part == 1
