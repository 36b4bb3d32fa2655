"""What would follow from acting on a method's calls: predictive values, biopsies and net benefit."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.cases import Cases, mean_rate, rate_columns
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.metrics import Confusion

RISK_THRESHOLDS = np.arange(1, 51) / 100
PER = 1000
"""At a stated prevalence, counts are for this many scans."""
LEVELS = (np.arange(400) + 0.5) / 400
"""The quantiles of sensitivity and specificity that are combined for the interval of a predictive value."""


def utility(analysis: Analysis, method: int, ratings: np.ndarray) -> pd.DataFrame:
    """The method at `Scores.thresholds`, with the folds pooled. A row for each `population` that has both classes.

    The populations are `all` test scans, `biopsied` (whose `ratings` advise a biopsy) and `stated` (at
    `facts.prevalence`). After `scans` and `prevalence` come, each with `_low` and `_high`: `sensitivity`,
    `specificity`, `ppv`, `npv`, `biopsies_avoided` (true negatives) and `cancers_missed` (false negatives).
    """
    test = analysis.scores.pooled(method)
    rows = {"all": _outcomes(test), "biopsied": _outcomes(test.where(ratings[test.scans] >= birads.BIOPSY))}
    if analysis.facts.prevalence:
        rows["stated"] = _outcomes(test, analysis.facts.prevalence)
    return pd.DataFrame({"population": name, **row} for name, row in rows.items() if row)


def _outcomes(test: Cases, prevalence: float | None = None) -> dict[str, float]:
    tp, fn, fp, tn = (cell.sum() for cell in test.cells())
    if not (tp + fn and fp + tn):
        return {}
    scans = PER if prevalence else tp + fn + fp + tn
    share = prevalence or (tp + fn) / scans
    row = {"scans": scans, "prevalence": share} | rate_columns([test], ["sensitivity", "specificity", "ppv", "npv"])
    if prevalence:
        row |= _predictive_values(test, prevalence)
    for end in ("", "_low", "_high"):
        row[f"biopsies_avoided{end}"] = round(row[f"specificity{end}"] * (1 - share) * scans, 6)
    for end, opposite in {"": "", "_low": "_high", "_high": "_low"}.items():
        row[f"cancers_missed{end}"] = round((1 - row[f"sensitivity{opposite}"]) * share * scans, 6)
    return row


def _predictive_values(test: Cases, prevalence: float) -> dict[str, float]:
    """PPV and NPV by Bayes' rule. Their intervals follow from the distributions of the two rates."""

    def expected(sensitivity: ArrayLike, specificity: ArrayLike) -> Confusion:
        tp, tn = np.multiply(prevalence, sensitivity), np.multiply(1 - prevalence, specificity)
        return Confusion(tp, prevalence - tp, 1 - prevalence - tn, tn)

    found, spared = mean_rate([test], "sensitivity"), mean_rate([test], "specificity")
    columns: dict[str, float] = {}
    for name in ("ppv", "npv"):
        value = float(expected(found.value, spared.value).metric(name))
        spread = expected(found.quantile(LEVELS)[:, None], spared.quantile(LEVELS)).metric(name)
        low, high = np.quantile(spread, [0.025, 0.975])
        columns |= {name: value, f"{name}_low": np.minimum(low, value), f"{name}_high": np.maximum(high, value)}
    return columns


def net_benefit(labels: np.ndarray, risks: ArrayLike, thresholds: np.ndarray) -> np.ndarray:
    """(TP - FP t / (1 - t)) / n for each threshold t, acting on the scans whose risk is at least t.

    >>> net_benefit(np.array([1, 1, 0, 0]), [0.9, 0.1, 0.6, 0.1], np.array([0.2])).tolist()
    [0.1875]
    """
    acted = np.asarray(risks) >= thresholds[:, None]
    return np.asarray((acted @ labels - acted @ (1 - labels) * thresholds / (1 - thresholds)) / len(labels))


def decision_curve(analysis: Analysis, method: int, ratings: np.ndarray) -> pd.DataFrame:
    """For each `threshold`, the net benefit of following the calibrated `model` and of acting on `all` scans.

    `birads` is there if nine in ten test scans have a rating; an unrated scan is then acted on.
    """
    test = analysis.scores.shipped(method)
    risks = {"model": test.probabilities, "all": np.ones(len(test.scans))}
    if np.mean(~np.isnan(ratings[test.scans])) >= 0.9:
        risks[birads.NAME] = ~(ratings[test.scans] < birads.BIOPSY)
    curves = {name: net_benefit(test.labels, own, RISK_THRESHOLDS) for name, own in risks.items()}
    return pd.DataFrame({"threshold": RISK_THRESHOLDS, **curves})
