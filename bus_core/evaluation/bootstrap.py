"""Intervals from drawing groups of scans with replacement.

A draw is a column of weights: how often each scan's group came up. Every statistic sees the same columns,
so the replicates of two entries are paired.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bus_core.evaluation.metrics import AT_THRESHOLD, METRICS, Confusion, cells, ratio

REPLICATES = 2000
BLOCK = 4_000_000
"""The most weights held at once."""
WIDE = 300
"""From this many draws, adding whole rows beats `cumsum`, which walks down one column at a time."""

Statistic = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From weights (scans by draws) to named arrays whose last axis is the draws."""


@dataclass(frozen=True)
class Estimate:
    """Values on the scans as they are, and the same with one more axis, over the draws."""

    value: np.ndarray
    replicates: np.ndarray

    def __getitem__(self, index: Any) -> "Estimate":
        return Estimate(self.value[index], self.replicates[index])

    def mean(self, axis: int) -> "Estimate":
        return Estimate(defined_mean(self.value, axis), defined_mean(self.replicates, axis))

    def columns(self, name: str) -> dict[str, np.ndarray]:
        """`name`, `name_low` and `name_high`: the values and their 95% percentile intervals, flattened.

        Where the draws agree, as for 4 right out of 4, an interval would claim certainty: there is none.
        """
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            low, high = np.nanquantile(self.replicates, [0.025, 0.975], axis=-1).reshape(2, -1)
        low, high = np.where(low < high, [low, high], np.nan)
        return {name: self.value.ravel(), f"{name}_low": low, f"{name}_high": high}


def defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of what is not NaN: a fold without positive scans has no AUC, and does not count."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis, dtype=values.dtype))


class GroupBootstrap:
    """`groups` names each scan's group. Only the groups of `tested` scans (row numbers) are drawn."""

    def __init__(self, groups: ArrayLike, tested: Any = slice(None), seed: int = 0, draws: int = REPLICATES):
        names = np.asarray(groups)
        self._group = np.zeros(len(names), dtype=int)
        drawn, self._group[tested] = np.unique(names[tested], return_inverse=True)
        self.groups, self._seed, self._draws = len(drawn), abs(seed), draws

    def _weights(self) -> Iterator[np.ndarray]:
        rng, step = np.random.default_rng(self._seed), max(1, BLOCK // len(self._group))
        for start in range(0, self._draws, step):
            counts = np.empty((min(step, self._draws - start), self.groups), dtype=np.float32)
            for row in counts:
                row[:] = np.bincount(rng.integers(self.groups, size=self.groups), minlength=self.groups)
            yield np.ascontiguousarray(counts.T)[self._group]

    def run(self, statistic: Statistic) -> dict[str, Estimate]:
        whole = statistic(np.ones((len(self._group), 1)))
        blocks = [statistic(weights) for weights in self._weights()]
        return {
            name: Estimate(value[..., 0], np.concatenate([block[name] for block in blocks], axis=-1))
            for name, value in whole.items()
        }


def _running_total(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Row i is the sum of the first i rows of `weights[order]`."""
    total = np.zeros((len(order) + 1, weights.shape[1]), dtype=weights.dtype)
    if weights.shape[1] < WIDE:
        np.cumsum(weights[order], axis=0, out=total[1:])
    else:
        for before, after, scan in zip(total, total[1:], order.tolist(), strict=False):
            np.add(before, weights[scan], out=after)
    return total


def weighted_auc(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of weights: sum of w_i w_j ([p_i > p_j] + [p_i = p_j] / 2) over sum of w_i w_j,

    with i the positive and j the negative scans. A running total of negative weight replaces the double sum.
    """
    positive, negative = np.flatnonzero(labels == 1), np.flatnonzero(labels == 0)
    negative = negative[np.argsort(probabilities[negative])]
    below = _running_total(weights, negative)
    ordered, scores, own = probabilities[negative], probabilities[positive], weights[positive]
    beaten = below[ordered.searchsorted(scores, "left")] + below[ordered.searchsorted(scores, "right")]
    return ratio(np.einsum("ij,ij->j", own, beaten), 2 * own.sum(axis=0) * below[-1])


def weighted_confusion(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, threshold: ArrayLike
) -> Confusion:
    return Confusion(*(cells(labels, probabilities, threshold).astype(weights.dtype) @ weights))


def weighted_scores(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    """METRICS by draws. Scans whose probability is NaN do not count."""
    scored = ~np.isnan(probabilities)
    if not scored.all():
        labels, probabilities, weights = labels[scored], probabilities[scored], weights[scored]
    values = weighted_confusion(labels, probabilities, weights, threshold).rates()
    values["auc"] = weighted_auc(labels, probabilities, weights)
    return np.array([values[name] for name in METRICS])


def weighted_measures(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, threshold: float, chosen: ArrayLike
) -> np.ndarray:
    """MEASURES by draws: the METRICS at `threshold`, then the rates at `chosen` (one value, or one for each scan)."""
    rates = weighted_confusion(labels, probabilities, weights, chosen).rates()
    return np.array([*weighted_scores(labels, probabilities, weights, threshold), *map(rates.get, AT_THRESHOLD)])
