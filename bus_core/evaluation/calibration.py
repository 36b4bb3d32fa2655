"""Work on logits: pooling the views of a lesion, and fitting and measuring calibration."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_softmax, logit, ndtri, softmax

MIN_SLOPE = 0.01
"""Calibration may flatten useless scores but never reverse them."""
SLOPE_PRIOR = 0.01
"""A pull towards slope 1, so weak that it only decides where the scans do not."""
BINS = 10
TINY = 1e-9
"""Probabilities are kept this far from 0 and 1, so that their logarithms are finite."""


def logits(probabilities: ArrayLike) -> np.ndarray:
    """log(p / (1 - p)), finite at 0 and 1."""
    return logit(np.clip(np.asarray(probabilities, dtype=float), TINY, 1 - TINY))


def logs(probabilities: ArrayLike) -> np.ndarray:
    """log(p), finite at 0. These are the logits of more than two classes."""
    return np.log(np.maximum(np.asarray(probabilities, dtype=float), TINY))


def calibrate(probabilities: ArrayLike, slope: float | np.ndarray, intercept: float | np.ndarray) -> np.ndarray:
    """sigmoid(slope * logit(p) + intercept)."""
    return expit(slope * logits(probabilities) + intercept)


def uncalibrate(threshold: float, slope: float, intercept: float) -> float:
    """The threshold that makes the same calls before `calibrate` as `threshold` makes after it."""
    raw, (lowest, highest) = (logit(threshold) - intercept) / slope, logits([0, 1])
    return float(np.select([raw <= lowest, raw > highest], [0, np.inf], expit(raw)))


def temper(probabilities: ArrayLike, slope: float) -> np.ndarray:
    """softmax(slope * log(p)) over the last axis, the classes. The most probable class stays the same.

    >>> temper([[0.64, 0.32, 0.04]], 0.5).round(2).tolist()
    [[0.51, 0.36, 0.13]]
    """
    return np.asarray(softmax(slope * logs(probabilities), axis=-1))


def pool_views(
    probabilities: ArrayLike, units: ArrayLike, weights: ArrayLike | None = None, classes: bool = False
) -> np.ndarray:
    """From (..., views) to (..., units): the probability of the mean logit of each unit's views, in rising unit order.

    With `classes`, from (..., views, classes) to (..., units, classes).

    >>> pool_views([0.2, 0.8, 0.3], [0, 0, 1]).round(3).tolist()
    [0.5, 0.3]
    """
    views = np.asarray(probabilities, dtype=float)
    views = views.swapaxes(-1, -2) if classes else views
    _, first, unit, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    shares = np.ones(len(unit)) if weights is None else np.asarray(weights, dtype=float)
    totals = np.zeros((len(first), *views.shape[-2::-1]))
    np.add.at(totals, unit, ((logs(views) if classes else logits(views)) * shares).T)
    means = totals.T / np.bincount(unit, shares)
    # A single view keeps its probability exactly, and so its side of a threshold.
    pooled = np.where(sizes == 1, views[..., first], softmax(means, axis=-2) if classes else expit(means))
    return pooled.swapaxes(-1, -2) if classes else pooled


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


def fit_temperature(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """The slope for `temper`, which is 1 / temperature, from probabilities of shape (scans, classes). 1 without scans.

    As in Platt's method, a scan of a class with n scans has the target (n + 1) / (n + 2). The other classes share
    the rest, which keeps the fit finite when every scan is right.
    """
    from scipy.optimize import minimize_scalar  # Slow to import, and scoring does not need it.

    classes, x = np.asarray(labels, dtype=int), logs(probabilities)
    if not len(classes):
        return 1.0
    rest = 1 / (np.bincount(classes)[classes, None] + 2)
    targets = np.where(classes[:, None] == np.arange(x.shape[1]), 1 - rest, rest / (x.shape[1] - 1))

    def loss(slope: float) -> float:
        return float(SLOPE_PRIOR * (slope - 1) ** 2 / 2 - np.sum(targets * log_softmax(slope * x, axis=1)))

    return float(minimize_scalar(loss, bounds=(MIN_SLOPE, 1 / MIN_SLOPE), method="bounded").x)


def calibration_line(labels: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """The calibration `slope` and `intercept` of two classes, each with `_low` and `_high`. The ideal is 1 and 0.

    The slope is that of a logistic regression of the label on the logit: below 1, the probabilities are too extreme.
    The intercept is fitted with the slope held at 1: below 0, they are too high. The slope is NaN if the classes do
    not overlap, and both are NaN with one class.
    """
    x, ones = logits(probabilities), np.ones((len(labels), 1))
    negative, positive = x[labels == 0], x[labels == 1]
    slope = intercept = np.full(3, np.nan)
    if len(negative) and len(positive):
        intercept = _logistic(ones, x, labels, groups)
        if positive.min() < negative.max() and negative.min() < positive.max():
            slope = _logistic(np.c_[x, ones], 0 * x, labels, groups)
    names = [name + end for name in ("slope", "intercept") for end in ("", "_low", "_high")]
    return dict(zip(names, [*slope, *intercept], strict=True))


def _logistic(inputs: np.ndarray, offset: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The first weight of a logistic regression, and its 95% bounds by the sandwich variance over groups."""
    from scipy.optimize import minimize

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z = inputs @ weights + offset
        return np.sum(np.logaddexp(0, z) - labels * z), (expit(z) - labels) @ inputs

    weights = minimize(loss_and_gradient, np.zeros(inputs.shape[1]), jac=True).x
    fitted = expit(inputs @ weights + offset)
    influence = inputs @ np.linalg.pinv((inputs.T * fitted * (1 - fitted)) @ inputs)[0] * (labels - fitted)
    return np.asarray(weights[0] + ndtri([0.5, 0.025, 0.975]) * np.linalg.norm(np.bincount(groups, influence)))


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
    """With more than two classes, it is about the most probable class of each scan, and whether that is right."""
    scores = np.asarray(probabilities, dtype=float)
    if scores.ndim == 2:
        return reliability(scores.argmax(axis=1) == np.asarray(labels), scores.max(axis=1))
    bins = np.linspace(0, 1, BINS + 1)[1:-1].searchsorted(scores)
    _, occupied, scans = np.unique(bins, return_inverse=True, return_counts=True)
    return Reliability(np.bincount(occupied, scores) / scans, np.bincount(occupied, np.asarray(labels)) / scans, scans)
