"""What would follow from acting on an entry's calls: predictive values, biopsies and net benefit."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.rates import rates
from bus_core.evaluation.scores import Split

RISK_THRESHOLDS = np.arange(1, 51) / 100


def calibrated(validation: Split, entry: int, probabilities: np.ndarray) -> np.ndarray:
    """By Platt's method on a fold's validation scans. Without any, as in an evaluation, they stay as they are."""
    return calibrate(probabilities, *fit_platt(*validation.of(entry)))


def utility(analysis: Analysis, entry: int, ratings: np.ndarray) -> pd.DataFrame:
    """The entry at `Scores.thresholds`, with the folds pooled. A population needs scans of both classes.

    The columns are those of `rates`, and `population`: `all` test scans, `biopsied` (those whose `ratings` advise
    a biopsy) or `stated` (at `facts.prevalence`).
    """
    test, prevalence = analysis.scores.pooled(entry), analysis.facts.prevalence
    biopsied = np.where(ratings[test.scans] >= birads.BIOPSY, test.probabilities, np.nan)
    rows = {
        "all": rates(analysis, test, test.probabilities, test.thresholds),
        "biopsied": rates(analysis, test, biopsied, test.thresholds),
        "stated": rates(analysis, test, test.probabilities, test.thresholds, prevalence) if prevalence else {},
    }
    return pd.DataFrame({"population": name, **row} for name, row in rows.items() if row)


def net_benefit(labels: np.ndarray, risks: ArrayLike, thresholds: np.ndarray) -> np.ndarray:
    """(TP - FP t / (1 - t)) / n for each threshold t, acting on the scans whose risk is at least t.

    >>> net_benefit(np.array([1, 1, 0, 0]), [0.9, 0.1, 0.6, 0.1], np.array([0.2])).tolist()
    [0.1875]
    """
    acted = np.asarray(risks) >= thresholds[:, None]
    return np.asarray((acted @ labels - acted @ (1 - labels) * thresholds / (1 - thresholds)) / len(labels))


def decision_curve(analysis: Analysis, entry: int, ratings: np.ndarray) -> pd.DataFrame:
    """For each `threshold`, the net benefit of following the calibrated `model` and of acting on `all` scans.

    `birads` is there if nine in ten test scans have a rating; an unrated scan is then acted on.
    """
    scores = analysis.scores
    test = scores.pooled(entry)
    folds = zip(scores.validation, scores.test, strict=True)
    risks = {
        "model": np.concatenate([calibrated(known, entry, new.probabilities[entry]) for known, new in folds]),
        "all": np.ones(len(test.scans)),
    }
    if np.mean(~np.isnan(ratings[test.scans])) >= 0.9:
        risks[birads.NAME] = ~(ratings[test.scans] < birads.BIOPSY)
    curves = {name: net_benefit(test.labels, own, RISK_THRESHOLDS) for name, own in risks.items()}
    return pd.DataFrame({"threshold": RISK_THRESHOLDS, **curves})
