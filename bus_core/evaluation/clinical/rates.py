"""The rates of a confusion matrix, with intervals that exist even if it has no errors."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.metrics import cells, ratio
from bus_core.evaluation.scores import Pooled

PER = 1000
"""At a stated prevalence, counts are for this many scans."""
DRAWS = 10_000


def rates(
    analysis: Analysis, test: Pooled, scores: np.ndarray, thresholds: ArrayLike, prevalence: float | None = None
) -> dict[str, float]:
    """`scans` and `prevalence`; then, each with `_low` and `_high`: `sensitivity`, `specificity`, `ppv`, `npv`,
    `biopsies_avoided` (the true negatives) and `cancers_missed` (the false negatives).

    `scores` has a value for each scan of `test`, and NaN leaves a scan out. Empty unless both classes remain.
    """
    outcomes = cells(test.labels, scores, thresholds).astype(float)
    counts = outcomes.sum(axis=1)
    if not (counts[:2].any() and counts[2:].any()):
        return {}
    by_group = pd.DataFrame(outcomes.T).groupby(analysis.comparison.scans["group"].to_numpy()[test.scans]).sum()
    values, draws = _shares(counts, prevalence), _shares(_draws(by_group.to_numpy(), analysis.facts.seed), prevalence)
    scans = PER if prevalence else counts.sum()
    share = prevalence or counts[:2].sum() / scans
    for own in (values, draws):
        own["biopsies_avoided"] = np.round(own["specificity"] * (1 - share) * scans, 6)
        own["cancers_missed"] = np.round((1 - own["sensitivity"]) * share * scans, 6)
    row = {"scans": round(scans), "prevalence": share}
    for name, value in values.items():
        low, high = np.quantile(draws[name], [0.025, 0.975])
        row |= {name: value, f"{name}_low": np.minimum(low, value), f"{name}_high": np.maximum(high, value)}
    return row


def _draws(by_group: np.ndarray, seed: int) -> np.ndarray:
    """From groups by cells to cells by DRAWS: a Bayesian bootstrap of the groups, with Jeffreys' prior.

    The usual bootstrap of a sample without errors has none, and would claim certainty. For independent scans,
    this one gives Jeffreys' interval. Each group has an exponential weight, so k alike ones have a gamma weight.
    """
    rng, (kinds, sizes) = np.random.default_rng(abs(seed)), np.unique(by_group, axis=0, return_counts=True)
    return np.asarray(kinds.T @ rng.gamma(sizes[:, None], size=(len(sizes), DRAWS)) + rng.gamma(0.5, size=(4, DRAWS)))


def _shares(confusion: np.ndarray, prevalence: float | None) -> dict[str, np.ndarray]:
    tp, fn, fp, tn = confusion
    sensitivity, specificity = tp / (tp + fn), tn / (tn + fp)
    if prevalence:
        tp, fn = prevalence * sensitivity, prevalence * (1 - sensitivity)
        tn, fp = (1 - prevalence) * specificity, (1 - prevalence) * (1 - specificity)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "ppv": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
    }
