"""Labels and probabilities as arrays: of all methods in one fold (`Split`), and of one method (`Cases`)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bus_core.evaluation.decision import Rate, rate
from bus_core.evaluation.metrics import AT_THRESHOLD, Confusion, cells, weighted_auc


class Cases(NamedTuple):
    """One method's test scans. Each array has a value for each scan."""

    scans: np.ndarray
    """Row numbers in `Comparison.scans`, and so in the weights of a bootstrap draw."""
    labels: np.ndarray
    probabilities: np.ndarray
    thresholds: np.ndarray
    folds: np.ndarray
    """Counted from 0."""
    groups: np.ndarray

    def where(self, kept: np.ndarray) -> "Cases":
        return Cases(*(values[kept] for values in self))

    def scored(self) -> "Cases":
        """Without the scans whose probability is NaN."""
        missing = np.isnan(self.probabilities)
        return self.where(~missing) if missing.any() else self

    def at(self, threshold: float) -> "Cases":
        return self._replace(thresholds=np.broadcast_to(threshold, len(self.scans)))

    def cells(self) -> Confusion:
        return cells(self.labels, self.probabilities, self.thresholds)

    def metric(self, name: str, weights: np.ndarray) -> np.ndarray:
        """One of METRICS, for each draw in `weights` (all scans by draws)."""
        if name == "auc":
            return weighted_auc(self.labels, self.probabilities, weights, self.scans)
        return Confusion(*(weights[self.scans[cell]].sum(axis=0) for cell in self.cells())).metric(name)


def mean_rate(folds: Sequence[Cases], name: str) -> Rate:
    """The mean over folds of `accuracy`, `sensitivity`, `specificity`, `ppv` or `npv`."""
    parts = []
    for fold in folds:
        right, wrong = fold.cells().right_and_wrong(name)
        counted = right | wrong
        parts.append((right[counted], fold.groups[counted], np.ones(counted.sum()) / counted.sum()))
    return rate(*map(np.concatenate, zip(*parts, strict=True)))


def rate_columns(folds: Sequence[Cases], names: Iterable[str] = AT_THRESHOLD, suffix: str = "") -> dict[str, float]:
    """Each `mean_rate` as the columns NAME, NAME_low and NAME_high, where NAME ends in `suffix`."""
    columns: dict[str, float] = {}
    for name in names:
        own, column = mean_rate(folds, name), name + suffix
        columns |= {column: own.value, f"{column}_low": own.low, f"{column}_high": own.high}
    return columns


class Split(NamedTuple):
    """The validation or test scans of one fold."""

    scans: np.ndarray
    """Row numbers in `Comparison.scans`."""
    labels: np.ndarray
    probabilities: np.ndarray
    """Methods by scans; NaN where a method has no prediction."""
    groups: np.ndarray

    def of(self, method: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels, probabilities and groups of the scans that a method scored."""
        scored = ~np.isnan(self.probabilities[method])
        return self.labels[scored], self.probabilities[method, scored], self.groups[scored]
