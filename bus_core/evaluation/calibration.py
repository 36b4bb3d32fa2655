"""Probabilities that mean what they say, and the threshold that turns them into decisions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from bus_core.errors import BusError
from bus_core.evaluation.metrics import roc_curve

MIN_SLOPE = 0.01
"""Calibration may flatten useless scores but never reverse them."""
SLOPE_PRIOR = 0.01
"""A pull towards slope 1, so weak that it only decides where the scans do not."""
BINS = 10


def logits(probabilities: ArrayLike) -> np.ndarray:
    return logit(np.clip(np.asarray(probabilities, dtype=float), 1e-9, 1 - 1e-9))


def calibrate(probabilities: ArrayLike, slope: float, intercept: float) -> np.ndarray:
    """sigmoid(slope * logit(p) + intercept)."""
    return expit(slope * logits(probabilities) + intercept)


def fit_platt(labels: ArrayLike, probabilities: ArrayLike) -> tuple[float, float]:
    """The slope and intercept for `calibrate`, by Platt's method; the identity where a class is missing.

    The targets are (P + 1) / (P + 2) for the P malignant scans and 1 / (N + 2) for the N benign ones,
    which keeps the fit finite when the classes are separable.
    """
    from scipy.optimize import minimize  # Slow to import, and a served model never fits.

    malignant, x = np.asarray(labels) == 1, logits(probabilities)
    positives, negatives = malignant.sum(), (~malignant).sum()
    if not positives or not negatives:
        return 1.0, 0.0
    targets = np.where(malignant, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        z, stretch = line[0] * x + line[1], line[0] - 1
        errors = expit(z) - targets
        loss = np.sum(np.logaddexp(0, z) - targets * z) + SLOPE_PRIOR * stretch**2 / 2
        return loss, np.array([errors @ x + SLOPE_PRIOR * stretch, errors.sum()])

    fit = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=[(MIN_SLOPE, None), (None, None)])
    return float(fit.x[0]), float(fit.x[1])


def choose_threshold(labels: ArrayLike, probabilities: ArrayLike, sensitivity: float | None = None) -> float:
    """The highest threshold that reaches `sensitivity`; without one, Youden's.

    Youden's maximises sensitivity + specificity - 1. It lies midway between the two scores that it parts,
    and is 0.5 where a class is missing.
    """
    false, true, scores = roc_curve(labels, probabilities)
    if sensitivity is not None:
        if not 0 < sensitivity <= 1:
            raise BusError(f"A sensitivity is above 0 and at most 1, not {sensitivity}: write 90% as 0.9.")
        if np.isnan(true[-1]):
            raise BusError("No validation scan is malignant, so no sensitivity can be set: use more scans.")
        return float(scores[np.argmax(true >= sensitivity - 1e-12)])
    if np.isnan(true[-1] + false[-1]):
        return 0.5
    best = 1 + int(np.argmax((true - false)[1:]))
    return float(scores[best : best + 2].mean())


class Reliability(NamedTuple):
    """For each occupied tenth of the probability scale: mean probability, share malignant, scans."""

    predicted: np.ndarray
    observed: np.ndarray
    scans: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the sum over bins of n_b / n * |observed_b - predicted_b|."""
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.scans))


def reliability(labels: ArrayLike, probabilities: ArrayLike) -> Reliability:
    scores = np.asarray(probabilities, dtype=float)
    bins = np.minimum((scores * BINS).astype(int), BINS - 1)
    scans = np.bincount(bins)
    used = scans > 0
    predicted, observed = (np.bincount(bins, weights=x)[used] / scans[used] for x in (scores, labels))
    return Reliability(predicted, observed, scans[used])


def brier(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """The mean of (probability - label)^2."""
    return float(np.mean((np.asarray(probabilities, dtype=float) - np.asarray(labels)) ** 2))
