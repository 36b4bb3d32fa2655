"""Intervals and paired tests, from drawing groups of scans with replacement.

A draw is a column of weights: how often each scan's group came up. Every statistic sees the same columns,
so the replicates of two methods are paired.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from bus_core.evaluation.metrics import defined_mean, ratio

REPLICATES = 2000
BLOCK = 4_000_000
"""The most weights held at once."""
ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """Values on the scans as they are, and the same with one more axis, over the draws."""

    value: np.ndarray
    replicates: np.ndarray

    def __getitem__(self, index: Any) -> "Estimate":
        return Estimate(self.value[index], self.replicates[index])

    def mean(self, axis: int) -> "Estimate":
        return Estimate(defined_mean(self.value, axis), defined_mean(self.replicates, axis))

    def covariance(self) -> np.ndarray:
        """Of a row of values, over the draws in which all of them are defined."""
        draws = self.replicates[:, ~np.isnan(self.replicates).any(axis=0)].astype(float)
        draws -= ratio(draws.sum(axis=1, keepdims=True), draws.shape[1])
        return ratio(draws @ draws.T, max(draws.shape[1] - 1, 0))

    def columns(self, name: str) -> dict[str, np.ndarray]:
        """`name`, `name_low` and `name_high`: the values and their 95% percentile intervals, flattened.

        Where all draws agree, as for an AUC of 1, an interval would claim certainty: there is none.
        """
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            low, high = np.nanquantile(self.replicates, [0.025, 0.975], axis=-1).reshape(2, -1)
        low, high = np.where(low < high, [low, high], np.nan)
        return {name: self.value.ravel(), f"{name}_low": low, f"{name}_high": high}

    def figure(self, name: str) -> dict[str, float]:
        """The `columns` of a single value."""
        return {key: column.item() for key, column in self.columns(name).items()}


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
            drawn = (rng.integers(self.groups, size=self.groups) for _ in range(min(step, self._draws - start)))
            counts = np.stack([np.bincount(one, minlength=self.groups) for one in drawn], axis=1, dtype=np.float32)
            yield counts[self._group]

    def estimate(self, statistic: Callable[[np.ndarray], ArrayLike]) -> Estimate:
        """`statistic` turns weights (scans by draws) into an array whose last axis is the draws."""
        whole = np.asarray(statistic(np.ones((len(self._group), 1))))
        return Estimate(whole[..., 0], np.concatenate([statistic(weights) for weights in self._weights()], axis=-1))


def holm(p: ArrayLike) -> np.ndarray:
    """Adjusted p-values: the i-th smallest of m is multiplied by m - i + 1, and their order is kept.

    >>> holm([0.01, 0.04, 0.03]).tolist()
    [0.03, 0.06, 0.06]
    """
    values = np.asarray(p, dtype=float)
    order = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1)


def t_test(difference: np.ndarray, error: np.ndarray, freedom: ArrayLike) -> dict[str, np.ndarray]:
    """`difference` with `_low` and `_high`, and its two-sided `p`, from standard errors and degrees of freedom."""
    difference, margin = np.round(difference, 12), stdtrit(freedom, 1 - ALPHA / 2) * error
    return {
        "difference": difference,
        "difference_low": np.maximum(difference - margin, -1),
        "difference_high": np.minimum(difference + margin, 1),
        "p": np.where(difference == 0, 1, 2 * stdtr(freedom, -np.abs(ratio(difference, error)))),
    }


def differences(estimate: Estimate, first: ArrayLike, second: ArrayLike, groups: int | np.ndarray) -> pd.DataFrame:
    """`estimate[first] - estimate[second]`, pair by pair, the pairs being one family of tests.

    t = difference / (its standard deviation over the draws), on groups - 1 degrees of freedom. Counting the
    draws beyond zero could give no p below 1 / 2000, too coarse for Holm's correction of many pairs.
    The interval is not corrected; `significant` says that the corrected p is below ALPHA.
    """
    a, b = np.asarray(first, dtype=int), np.asarray(second, dtype=int)
    covariance = estimate.covariance()
    error = np.sqrt(np.maximum(covariance[a, a] + covariance[b, b] - 2 * covariance[a, b], 0))
    tests = t_test(estimate.value[a] - estimate.value[b], error, groups - 1)
    table = pd.DataFrame({"first_score": estimate.value[a], "second_score": estimate.value[b], **tests})
    adjusted = holm(table["p"])
    return table.assign(p_holm=adjusted, significant=adjusted < ALPHA)
