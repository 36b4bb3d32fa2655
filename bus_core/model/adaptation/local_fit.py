"""Fits a model's scores to labelled local scans: a new calibration, perhaps a small probe, and a threshold.

The probe learns only what the recalibrated model gets wrong. It is one Newton step of a ridge logistic regression that
has the model's logit as its offset, so the scores with each group left out have a closed form.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from bus_core.data.splits.splitter import GroupSplitter
from bus_core.evaluation.calibration import calibrate, fit_platt, logits
from bus_core.thresholds.figures import Threshold

PROBES = {1: 1.0, 3: 2.0, 10: 2.0, 30: 2.0}
"""The strengths that are tried, as the prior variance of what the probe adds to a logit. Each has the number of
standard errors by which it must lower the loss: a strong probe does more harm if its gain was chance."""
INTERCEPT_VARIANCE = 100
MIN_CURVATURE = 0.02
"""Keeps one confident mistake from deciding the step."""
FOLDS = 5


@dataclass(frozen=True, eq=False)
class LocalFit:
    slope: float
    intercept: float
    weight: np.ndarray
    threshold: Threshold

    def apply(self, probabilities: pd.Series, directions: np.ndarray) -> np.ndarray:
        return calibrate(probabilities, self.slope, self.intercept + directions @ self.weight)


def fit_local(
    scores: pd.DataFrame, directions: np.ndarray, target: float, probes: Mapping[int, float] = PROBES
) -> LocalFit:
    """`scores` has the model's `probability`, `label` and `group`; `directions` has a unit vector for each row.

    The probe is used only if it lowers the loss of left-out groups clearly. The threshold is
    set on scores that the probe did not learn from.
    """
    labels, groups = scores["label"].to_numpy(), scores["group"].factorize()[0]
    slope, intercept = fit_platt(labels, scores["probability"])
    offset = slope * logits(scores["probability"]) + intercept
    similarity, sizes = directions @ directions.T, np.bincount(groups)

    def losses(held_out: np.ndarray) -> np.ndarray:
        return np.bincount(groups, np.logaddexp(0, held_out) - labels * held_out) / sizes

    baseline = losses(ridge_step(0 * similarity, offset, labels, groups)[1])
    evidence, weight, held_out = 0.0, np.zeros(directions.shape[1]), offset
    for variance, errors in probes.items():
        dual, tried = ridge_step(variance * similarity, offset, labels, groups)
        gains = baseline - losses(tried)
        if (lower := gains.mean() - errors * gains.std(ddof=1) / len(gains) ** 0.5) > evidence:
            evidence, weight, held_out = lower, variance * dual @ directions, tried
            shift = INTERCEPT_VARIANCE * dual.sum()
    if evidence:
        stretch, move = fit_platt(labels, expit(held_out))
        slope, intercept = stretch * slope, stretch * (intercept + shift) + move
        weight, held_out = stretch * weight, stretch * held_out + move
    return LocalFit(slope, intercept, weight, Threshold.choose(scores.assign(probability=expit(held_out)), target))


def ridge_step(
    kernel: np.ndarray, offset: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The dual weights from all scans, and each scan's logit from a fit without its group.

    A group weighs as much as one scan. The fit has an intercept of its own; without one, centred directions would
    give away a left-out scan's label.
    """
    probability = expit(offset)
    curvature = np.maximum(probability * (1 - probability), MIN_CURVATURE)
    step = (labels - probability) / curvature
    inverse = np.linalg.inv(kernel + INTERCEPT_VARIANCE + np.diag(np.bincount(groups)[groups] / curvature))
    dual, held_out = inverse @ step, offset + step
    for rows in pd.Series(groups).groupby(groups).indices.values():
        held_out[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], dual[rows])
    return dual, held_out


def cross_validate(scores: pd.DataFrame, directions: np.ndarray, whole: LocalFit) -> pd.DataFrame:
    """`scores` after a fit that chose its probe and its `threshold` without the scan's group.

    Each fold has its own calibration, so `rank` puts the folds on one scale, for the AUC.
    """
    probes, parts = PROBES if whole.weight.any() else {}, []
    for train, test in GroupSplitter(scores["label"], scores["group"]).folds(FOLDS):
        fit = fit_local(scores.iloc[train], directions[train], whole.threshold.sensitivity, probes)
        rows = scores.iloc[test]
        rank = whole.slope * logits(rows["probability"]) + directions[test] @ fit.weight
        adapted = fit.apply(rows["probability"], directions[test])
        parts.append(rows.assign(probability=adapted, threshold=fit.threshold.value, rank=rank))
    return pd.concat(parts)
