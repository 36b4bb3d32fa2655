"""How well probabilities match labels. Label 1 is the positive class. An undefined metric is NaN."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

METRICS = ["accuracy", "auc", "sensitivity", "specificity", "f1"]
AT_THRESHOLD = {name: f"{name}_at_threshold" for name in ("accuracy", "sensitivity", "specificity")}
"""The names of these rates at a threshold that was chosen on validation scans."""
MEASURES = [*METRICS, *AT_THRESHOLD.values()]


class Confusion(NamedTuple):
    """The cells of a confusion matrix: counts, or arrays of counts."""

    tp: np.ndarray
    fn: np.ndarray
    fp: np.ndarray
    tn: np.ndarray

    def rates(self) -> dict[str, np.ndarray]:
        """F1 = 2 TP / (2 TP + FP + FN), and the three plain shares."""
        tp, fn, fp, tn = self
        return {
            "accuracy": ratio(tp + tn, tp + fn + fp + tn),
            "sensitivity": ratio(tp, tp + fn),
            "specificity": ratio(tn, tn + fp),
            "f1": ratio(2 * tp, 2 * tp + fp + fn),
        }

    def all_rates(self) -> dict[str, np.ndarray]:
        """Adds MCC = (TP TN - FP FN) / sqrt((TP + FP)(TP + FN)(TN + FP)(TN + FN)) and the other shares."""
        tp, fn, fp, tn = (np.asarray(cell, dtype=float) for cell in self)
        return self.rates() | {
            "precision": ratio(tp, tp + fp),
            "npv": ratio(tn, tn + fn),
            "fpr": ratio(fp, fp + tn),
            "fdr": ratio(fp, fp + tp),
            "fnr": ratio(fn, fn + tp),
            "mcc": ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
        }


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """0 / 0 is NaN, without a warning."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(part, whole)


def cells(labels: ArrayLike, probabilities: ArrayLike, threshold: ArrayLike = 0.5) -> np.ndarray:
    """Four rows that mark the true positives, false negatives, false positives and true negatives.

    A scan whose probability or threshold is NaN is in none of them.
    """
    positive, scores = np.asarray(labels) == 1, np.asarray(probabilities, dtype=float)
    above, below = scores >= threshold, scores < threshold
    return np.array([positive & above, positive & below, ~positive & above, ~positive & below])


def confusion(labels: ArrayLike, probabilities: ArrayLike, threshold: ArrayLike = 0.5) -> Confusion:
    return Confusion(*cells(labels, probabilities, threshold).sum(axis=1))


def auc(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """P(a positive scan scores above a negative one), a tie counting half. NaN with one class.

    >>> auc([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    from sklearn.metrics import roc_auc_score  # Slow to import, and a served model never needs it.

    positive, scores = np.asarray(labels) == 1, np.asarray(probabilities, dtype=float)
    if positive.all() or not positive.any() or not np.isfinite(scores).all():
        return math.nan
    # Equal AUCs must tie, whatever the order in which their areas were added.
    return round(float(roc_auc_score(positive, scores)), 12)


def score(labels: ArrayLike, probabilities: ArrayLike, threshold: float = 0.5) -> dict[str, float]:
    """The five METRICS. A scan counts as positive from `threshold` upward."""
    values: dict[str, Any] = {"auc": auc(labels, probabilities), **confusion(labels, probabilities, threshold).rates()}
    return {name: float(values[name]) for name in METRICS}


def threshold_for(labels: ArrayLike, probabilities: ArrayLike, sensitivity: float) -> float:
    """The highest threshold that reaches `sensitivity` on these scans. NaN without a positive scan.

    >>> threshold_for([0, 1, 1, 1, 1], [0.5, 0.2, 0.6, 0.7, 0.9], 0.75)
    0.6
    """
    positive = np.sort(np.asarray(probabilities, dtype=float)[np.asarray(labels) == 1])
    needed = max(1, math.ceil(sensitivity * len(positive) - 1e-9))
    return float(positive[-needed]) if len(positive) else math.nan
