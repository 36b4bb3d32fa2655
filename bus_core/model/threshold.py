"""Sets the threshold that a new positive case reaches with a chosen probability.

Of n cases, the k-th lowest score has on average a share k / (n + 1) of new cases below it. So a target of 90% needs at
least 9 cases, and 98% needs 49. A case is a group: the positive scans of one patient count once in all.
"""

import math
from dataclasses import dataclass

import pandas as pd

from bus_core.errors import BusError
from bus_core.model.figures import rates

DEFAULT_SENSITIVITY = 0.9
HALF_WEIGHT_CASES = 10
"""A source with n cases has the weight n / (n + 10): near 1 for all large sources, and small for a tiny one."""
ROUNDING = 1e-9


@dataclass(frozen=True)
class Threshold:
    value: float
    target: float
    miss_rate: float
    """The share of cases that may lie below it: 1 - target, less any margin."""
    scores: pd.DataFrame
    """What it was set on."""

    @property
    def has_margin(self) -> bool:
        """Whether it was set on sources left out."""
        return self.miss_rate < 1 - self.target

    @property
    def cases(self) -> int:
        return self.scores.loc[self.scores["label"] == 1, "group"].nunique()

    @property
    def needed(self) -> float:
        """The fewest cases that support the target."""
        return math.ceil(1 / self.miss_rate - 1 - ROUNDING) if self.miss_rate else math.inf

    def shortfall(self, positive: str) -> str:
        """Why the cases do not support the target, or ""."""
        if self.cases >= self.needed:
            return ""
        if math.isinf(self.needed):
            return "no number of cases can support a sensitivity of 100%"
        return (
            f"a sensitivity of {100 * self.target:g}% needs at least {self.needed} {positive} cases to set the "
            f"threshold on, and there are {self.cases}"
        )

    def check_supported(self, positive: str) -> None:
        if shortfall := self.shortfall(positive):
            margin = self.miss_rate / (1 - self.target) if self.miss_rate else 0
            highest = math.floor(100 * (1 - 1 / (self.cases + 1) / margin) + ROUNDING) / 100 if margin else 0
            lower = f"{highest:g} or less" if highest > 0 else "less"
            raise BusError(f"The target is too high: {shortfall}. Ask for {lower} with --sensitivity, or add cases.")

    def describe(self, positive: str, scans: str) -> str:
        """`scans` says what was scored, such as "validation scans"."""
        sensitivity, *specificity = rates(self.scores, self.value)
        text = (
            f"The threshold, {self.value:.3g}, aims at a sensitivity of {100 * self.target:g}%. It was set on "
            f"{self.cases} {positive} cases among {scans}, and finds {sensitivity} of them."
        )
        if self.has_margin and specificity:
            text += f" The specificity on those scans, {specificity[0]}, is a rough guide to that at a new hospital."
        return text


def choose_threshold(scores: pd.DataFrame, target: float, left_out: bool = False) -> Threshold:
    """The highest threshold that is expected to reach `target`; the lowest positive score if the cases are too few.

    `scores` has `probability`, `label`, `group` and `source`, from a model that did not learn from those scans.
    `left_out` says that it did not learn from their source either, and that the threshold is for a new source. Scores
    shift from one source to the next, and S sources show only part of that shift, so the miss rate is cut to
    (S - 1) / S of what the target allows.

    >>> scores = pd.DataFrame({"probability": [n / 20 for n in range(1, 20)], "label": 1, "group": range(19)})
    >>> round(choose_threshold(scores, 0.9).value, 3)
    0.1
    """
    positive = scores[scores["label"] == 1].sort_values("probability")
    weights = 1 / positive.groupby("group")["label"].transform("size")
    cases, miss_rate = weights.sum(), 1 - target
    if left_out:
        miss_rate *= 1 - 1 / positive["source"].nunique()
        weights /= weights.groupby(positive["source"]).transform("sum") + HALF_WEIGHT_CASES
        weights *= cases / weights.sum()
    allowed = (weights.cumsum() - weights + 1) / (cases + 1) <= miss_rate + ROUNDING
    score = positive["probability"].iloc[max(allowed.sum() - 1, 0)]
    # Just below the score, so that rounding cannot drop the scans that tie with it.
    return Threshold(float(score) * (1 - ROUNDING), target, miss_rate, scores)
