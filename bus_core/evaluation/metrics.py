"""How well probabilities match labels. An undefined metric is NaN.

With two classes, probabilities have the shape (scans,) and label 1 is the positive class. With more, they have the
shape (scans, classes), and a metric is the mean of the binary metric of each class against the rest.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

METRICS = ["accuracy", "auc", "sensitivity", "specificity", "f1"]
AT_THRESHOLD = {name: f"{name}_at_threshold" for name in ("accuracy", "sensitivity", "specificity")}
"""The names of these rates at a threshold that was chosen on validation scans."""
MEASURES = [*METRICS, *AT_THRESHOLD.values()]
MACRO_METRICS = ["accuracy", "auc", "f1", "balanced_accuracy"]
"""With more than two classes, these take the place of METRICS and MEASURES."""
WIDE = 300
"""From this many columns of weights, adding whole rows beats `cumsum`, which walks down one column at a time."""


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """0 / 0 is NaN, without a warning."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(part, whole)


def defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of what is not NaN: a fold without positive scans has no AUC, and does not count."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis, dtype=values.dtype))


class Confusion(NamedTuple):
    """The cells of a confusion matrix: counts, arrays of counts, or a boolean for each scan."""

    tp: np.ndarray
    fn: np.ndarray
    fp: np.ndarray
    tn: np.ndarray

    def right_and_wrong(self, rate: str) -> tuple[np.ndarray, np.ndarray]:
        """The two parts of a rate, which is right / (right + wrong)."""
        tp, fn, fp, tn = self
        parts = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
        return (tp + tn, fn + fp) if rate == "accuracy" else parts[rate]

    def metric(self, name: str) -> np.ndarray:
        """A rate, or F1 = 2 TP / (2 TP + FP + FN)."""
        right, wrong = (2 * self.tp, self.fp + self.fn) if name == "f1" else self.right_and_wrong(name)
        return ratio(right, right + wrong)

    def macro(self, name: str) -> np.ndarray:
        """`accuracy`, `f1` or `balanced_accuracy`, from counts whose first axis is each class against the rest."""
        if name == "accuracy":
            return ratio(self.tp.sum(axis=0), (self.tp + self.fn).sum(axis=0))
        return defined_mean(self.metric("sensitivity" if name == "balanced_accuracy" else name), axis=0)

    def all_rates(self) -> dict[str, np.ndarray]:
        """With MCC = (TP TN - FP FN) / sqrt((TP + FP)(TP + FN)(TN + FP)(TN + FN))."""
        tp, fn, fp, tn = (np.asarray(cell, dtype=float) for cell in self)
        return {name: self.metric(name) for name in (*AT_THRESHOLD, "f1")} | {
            "precision": self.metric("ppv"),
            "npv": self.metric("npv"),
            "fpr": ratio(fp, fp + tn),
            "fdr": ratio(fp, fp + tp),
            "fnr": ratio(fn, fn + tp),
            "mcc": ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
        }


def cells(labels: ArrayLike, probabilities: ArrayLike, threshold: ArrayLike = 0.5) -> Confusion:
    """Marks the scans of each cell. A scan is called positive from `threshold` upward, and NaN is in no cell."""
    positive, scores = np.asarray(labels) == 1, np.asarray(probabilities, dtype=float)
    above, below = scores >= threshold, scores < threshold
    return Confusion(positive & above, positive & below, ~positive & above, ~positive & below)


def confusion(labels: ArrayLike, probabilities: ArrayLike, threshold: ArrayLike = 0.5) -> Confusion:
    """Counts the scans of each of the `cells`."""
    return Confusion(*(cell.sum() for cell in cells(labels, probabilities, threshold)))


def against_rest(labels: np.ndarray, probabilities: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each class: binary labels, its probabilities, and thresholds that call it where it is the most probable."""
    decisions = probabilities.argmax(axis=1)
    for label, own in enumerate(probabilities.T):
        yield (labels == label).astype(int), own, np.where(decisions == label, -np.inf, np.inf)


def weighted_auc(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """The binary AUC for each column of `weights` (scans by draws). `rows` gives each scan's row, if not in order.

    It is the sum of w_i w_j ([s_i > s_j] + [s_i = s_j] / 2) over the sum of w_i w_j, for the positive scans i and the
    negative scans j. A running total of the negative weights replaces the double sum.
    """
    rows = np.arange(len(labels)) if rows is None else rows
    positive, negative = np.flatnonzero(labels == 1), np.flatnonzero(labels == 0)
    negative = negative[np.argsort(scores[negative])]
    below = np.zeros((len(negative) + 1, weights.shape[1]), dtype=weights.dtype)
    if weights.shape[1] < WIDE:
        np.cumsum(weights[rows[negative]], axis=0, out=below[1:])
    else:
        for before, after, row in zip(below, below[1:], rows[negative].tolist(), strict=False):
            np.add(before, weights[row], out=after)
    ordered, own = scores[negative], weights[rows[positive]]
    beaten = below[ordered.searchsorted(scores[positive])] + below[ordered.searchsorted(scores[positive], "right")]
    return ratio(np.einsum("ij,ij->j", own, beaten), 2 * own.sum(axis=0) * below[-1])


def auc(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """The chance that a positive scan scores above a negative one, a tie counting half. NaN with one class.

    With a column of `probabilities` for each class, the result is the mean over the classes that have scans. Pairs are
    counted in whole numbers, so two equal AUCs tie exactly.

    >>> auc([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    classes, scores = np.asarray(labels), np.asarray(probabilities, dtype=float)
    if not np.isfinite(scores).all():
        return math.nan
    if scores.ndim == 2:
        return float(defined_mean(np.array([auc(*one[:2]) for one in against_rest(classes, scores)]), axis=0))
    return weighted_auc(classes, scores, np.ones((len(scores), 1))).item()


def score(labels: ArrayLike, probabilities: ArrayLike, threshold: float = 0.5) -> dict[str, float]:
    """The METRICS of two classes at `threshold`, or the MACRO_METRICS of more, where the most probable class is called.

    >>> score([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.8])
    {'accuracy': 0.75, 'auc': 1.0, 'sensitivity': 1.0, 'specificity': 0.5, 'f1': 0.8}
    >>> score([0, 1, 2, 2], [[0.6, 0.2, 0.2], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6], [0.5, 0.1, 0.4]])["accuracy"]
    0.75
    """
    classes, scores = np.asarray(labels), np.asarray(probabilities, dtype=float)
    if scores.ndim == 2:
        counts = np.array([confusion(*one) for one in against_rest(classes, scores)])
        names, metric = MACRO_METRICS, Confusion(*counts.T).macro
    else:
        names, metric = METRICS, confusion(classes, scores, threshold).metric
    return {name: auc(classes, scores) if name == "auc" else float(metric(name)) for name in names}
