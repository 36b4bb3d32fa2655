"""Work on logits: pooling the views of a lesion, and fitting and measuring calibration."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

MIN_SLOPE = 0.01
"""Calibration may flatten useless scores but never reverse them."""
SLOPE_PRIOR = 0.01
"""A pull towards slope 1, so weak that it only decides where the scans do not."""
BINS = 10


def logits(probabilities: ArrayLike) -> np.ndarray:
    """log(p / (1 - p)), finite at 0 and 1."""
    return logit(np.clip(np.asarray(probabilities, dtype=float), 1e-9, 1 - 1e-9))


def calibrate(probabilities: ArrayLike, slope: float | np.ndarray, intercept: float | np.ndarray) -> np.ndarray:
    """sigmoid(slope * logit(p) + intercept)."""
    return expit(slope * logits(probabilities) + intercept)


def pool_views(probabilities: ArrayLike, units: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    """From (..., views) to (..., units): the probability of the mean logit of each unit's views, in rising unit order.

    >>> pool_views([0.2, 0.8, 0.3], [0, 0, 1]).round(3).tolist()
    [0.5, 0.3]
    """
    views = np.asarray(probabilities, dtype=float)
    _, first, unit, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    shares = np.ones(len(unit)) if weights is None else np.asarray(weights, dtype=float)
    totals = np.zeros((len(first), *views.shape[-2::-1]))
    np.add.at(totals, unit, (logits(views) * shares).T)
    # A single view keeps its probability exactly, and so its side of a threshold.
    return np.where(sizes == 1, views[..., first], expit(totals.T / np.bincount(unit, shares)))


def fit_platt(labels: ArrayLike, probabilities: ArrayLike) -> tuple[float, float]:
    """The slope and intercept for `calibrate`, by Platt's method; the identity where a class is missing.

    The targets are (P + 1) / (P + 2) for the P positive scans and 1 / (N + 2) for the N negative ones,
    which keeps the fit finite when the classes are separable.
    """
    from scipy.optimize import minimize  # Slow to import, and scoring does not need it.

    positive, x = np.asarray(labels) == 1, logits(probabilities)
    positives, negatives = positive.sum(), (~positive).sum()
    if not positives or not negatives:
        return 1.0, 0.0
    targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        z, stretch = line[0] * x + line[1], line[0] - 1
        errors = expit(z) - targets
        loss = np.sum(np.logaddexp(0, z) - targets * z) + SLOPE_PRIOR * stretch**2 / 2
        return loss, np.array([errors @ x + SLOPE_PRIOR * stretch, errors.sum()])

    fit = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=[(MIN_SLOPE, None), (None, None)])
    return float(fit.x[0]), float(fit.x[1])


class Reliability(NamedTuple):
    """For each occupied tenth of the probability scale: mean probability, share positive, scans."""

    predicted: np.ndarray
    observed: np.ndarray
    scans: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the sum over bins of n_b / n * |observed_b - predicted_b|."""
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.scans))


def reliability(labels: ArrayLike, probabilities: ArrayLike) -> Reliability:
    scores = np.asarray(probabilities, dtype=float)
    bins = np.linspace(0, 1, BINS + 1)[1:-1].searchsorted(scores)
    _, occupied, scans = np.unique(bins, return_inverse=True, return_counts=True)
    return Reliability(np.bincount(occupied, scores) / scans, np.bincount(occupied, np.asarray(labels)) / scans, scans)
