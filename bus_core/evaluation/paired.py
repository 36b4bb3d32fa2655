"""Whether two entries differ, judged on the same scans and the same draws."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from bus_core.evaluation.bootstrap import Estimate
from bus_core.evaluation.metrics import ratio

ALPHA = 0.05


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


def differences(estimate: Estimate, first: ArrayLike, second: ArrayLike, groups: int | np.ndarray) -> pd.DataFrame:
    """`estimate[first] - estimate[second]`, pair by pair, the pairs being one family of tests.

    t = difference / (its standard deviation over the draws), on groups - 1 degrees of freedom. Counting the
    draws beyond zero could give no p below 1 / 2000, too coarse for Holm's correction of many pairs.
    The interval is not corrected; `significant` says that the corrected p is below ALPHA.
    """
    a, b = np.asarray(first, dtype=int), np.asarray(second, dtype=int)
    draws = estimate.replicates[:, ~np.isnan(estimate.replicates).any(axis=0)].astype(float)
    draws -= ratio(draws.sum(axis=1, keepdims=True), draws.shape[1])
    covariance = ratio(draws @ draws.T, max(draws.shape[1] - 1, 0))
    error = np.sqrt(np.maximum(covariance[a, a] + covariance[b, b] - 2 * covariance[a, b], 0))
    difference = np.round(estimate.value[a] - estimate.value[b], 12)
    p = np.where(difference == 0, 1, 2 * stdtr(groups - 1, -np.abs(ratio(difference, error))))
    margin, adjusted = stdtrit(groups - 1, 1 - ALPHA / 2) * error, holm(p)
    return pd.DataFrame(
        {
            "first_score": estimate.value[a],
            "second_score": estimate.value[b],
            "difference": difference,
            "difference_low": np.maximum(difference - margin, -1),
            "difference_high": np.minimum(difference + margin, 1),
            "p": p,
            "p_holm": adjusted,
            "significant": adjusted < ALPHA,
        }
    )
