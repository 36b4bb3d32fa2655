"""The three rules that the report, the page of mistakes and promotion share.

They set a threshold, choose the winning method, and give a rate its interval. The threshold and the interval count
groups, not scans: a group is a patient with all views and their near-duplicates.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

HALF_WEIGHT_CASES = 10
"""A source with n cases has the weight n / (n + 10): near 1 for all large sources, and small for a tiny one."""
ROUNDING = 1e-9


def miss_rate(sensitivity: float, sources: int = 0) -> float:
    """The share of positive cases that may score below the threshold.

    `sources` counts the sources left out, if the threshold is for a new one. Scores shift from one source to the next,
    and S sources show only part of that shift, so the rate is cut to (S - 1) / S.
    """
    return (1 - sensitivity) * (1 - 1 / sources if sources else 1)


def cases_needed(miss_rate: float) -> float:
    """The fewest positive groups that support a miss rate: 9 for a sensitivity of 90%, and 49 for 98%."""
    return math.ceil(1 / miss_rate - 1 - ROUNDING) if miss_rate else math.inf


def case_weights(groups: ArrayLike, sources: ArrayLike | None = None) -> np.ndarray:
    """A weight for each scan. They sum to the number of groups, and large `sources` weigh about the same."""
    group = pd.factorize(np.asarray(groups))[0]
    weights = 1 / np.bincount(group)[group]
    if sources is not None:
        source = pd.factorize(np.asarray(sources))[0]
        weights /= np.bincount(source, weights)[source] + HALF_WEIGHT_CASES
    return weights * (group.max() + 1) / weights.sum()


def threshold_for(
    labels: ArrayLike, probabilities: ArrayLike, groups: ArrayLike, sensitivity: float, sources: ArrayLike | None = None
) -> float:
    """The highest threshold that new positive cases are expected to reach with the probability `sensitivity`.

    Of n cases, the k-th lowest score has on average a share k / (n + 1) of new cases below it. With fewer than
    `cases_needed`, the threshold is the lowest positive score, and without a positive scan it is NaN.

    Each array has a value for each scan, and the model must not have learned from these scans. Give `sources` if it
    did not learn from their source either, and the threshold is for a new source.

    >>> round(threshold_for([1] * 19, [n / 20 for n in range(1, 20)], range(19), 0.9), 3)
    0.1
    """
    scores, positive = np.asarray(probabilities, dtype=float), np.flatnonzero(np.asarray(labels) == 1)
    if not len(positive):
        return math.nan
    positive = positive[np.argsort(scores[positive], kind="stable")]
    origins = None if sources is None else np.asarray(sources)[positive]
    weights = case_weights(np.asarray(groups)[positive], origins)
    cases, allowed = weights.sum(), miss_rate(sensitivity, 0 if origins is None else len(set(origins)))
    rank = np.sum((weights.cumsum() - weights + 1) / (cases + 1) <= allowed + ROUNDING)
    # Just below the score, so that rounding cannot drop the scans that tie with it.
    return float(scores[positive[max(rank - 1, 0)]]) * (1 - ROUNDING)


def by_preference(methods: pd.DataFrame) -> pd.DataFrame:
    """The rows of `Scores.methods`, with a `validation_score`, in the order of choice. No test score takes part.

    A method that can score one new scan by itself comes before any that cannot. A tie goes to a head without a graph,
    and then to the method that was listed first. Methods that read test labels are left out.
    """
    drawbacks = {
        "side experiment": ~methods["listed"],
        "missing folds": -methods["folds"],
        "needs other test scans": methods["context"] != "single",
        "needs a table of embeddings": methods["encoder"].str.contains(r"(?:^|\+)table:"),
        "needs a mask": methods["needs_mask"],
        "lower score": -methods["validation_score"],
        "uses a graph": methods["uses_graph"],
        "listed later": methods.index,
    }
    return methods.loc[pd.DataFrame(drawbacks)[~methods["leaks"]].sort_values(list(drawbacks)).index]


@dataclass(frozen=True)
class Rate:
    """A share, such as a sensitivity, with Jeffreys' 95% interval. The interval exists at 0% and 100% too."""

    value: float
    cases: float
    """The number of independent cases that the scans are worth."""

    def quantile(self, level: ArrayLike) -> np.ndarray:
        return np.asarray(betaincinv(self.value * self.cases + 0.5, (1 - self.value) * self.cases + 0.5, level))

    @property
    def low(self) -> float:
        return float(np.minimum(self.quantile(0.025), self.value))

    @property
    def high(self) -> float:
        return float(np.maximum(self.quantile(0.975), self.value))

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def rate(hits: ArrayLike, groups: ArrayLike, weights: ArrayLike | None = None) -> Rate:
    """The share of scans that are `hits`. Each array has a value for each scan. NaN without scans.

    Views that agree count as one case, and views that are independent as one each. The spread between groups shows
    which holds. Jeffreys' prior adds half a group of hits and half a group of misses to that spread, so a sample
    without misses counts each group once.

    >>> round(rate([True] * 120, np.repeat(range(30), 4)).low, 2)
    0.92
    """
    group = pd.factorize(np.asarray(groups))[0]
    if not len(group):
        return Rate(math.nan, math.nan)
    scans = np.ones(len(group)) if weights is None else np.asarray(weights, dtype=float)
    sizes, found = np.bincount(group, scans), np.bincount(group, scans * np.asarray(hits))
    value, count = found.sum() / sizes.sum(), _kish(sizes)
    centre = (value * count + 0.5) / (count + 1)
    spread = np.sum(((found - centre * sizes) * count / sizes.sum()) ** 2) + (centre**2 + (1 - centre) ** 2) / 2
    cases = count * (count + 1) * centre * (1 - centre) / spread
    return Rate(float(value), float(min(cases, _kish(scans))))


def _kish(weights: np.ndarray) -> float:
    """How many equal weights give a mean as precise as these do."""
    return float(weights.sum() ** 2 / np.sum(weights**2))
