"""What would follow from acting on an entry's calls: predictive values, biopsies and net benefit."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import Estimate
from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.metrics import cells, ratio
from bus_core.evaluation.scores import Split

PER = 1000
"""At a stated prevalence, counts are for this many scans."""
RISK_THRESHOLDS = np.arange(1, 51) / 100


def calibrated(validation: Split, entry: int, probabilities: np.ndarray) -> np.ndarray:
    """By Platt's method on a fold's validation scans. Without any, as in an evaluation, they stay as they are."""
    return calibrate(probabilities, *fit_platt(*validation.of(entry)))


def utility(analysis: Analysis, entry: int, ratings: np.ndarray) -> pd.DataFrame:
    """The entry at `Scores.thresholds`, with the folds pooled. A population needs scans of both classes.

    `population` is `all` test scans, `biopsied` (those whose `ratings` advise a biopsy) or `stated` (PER scans
    at `facts.prevalence`). `biopsies_avoided` are the true negatives, and `cancers_missed` the false negatives.
    """
    test, facts = analysis.scores.pooled(entry), analysis.facts
    # Repeated hold-outs test a scan several times, and it must count once.
    outcomes = cells(test.labels, test.probabilities, test.thresholds) / np.bincount(test.scans)[test.scans]
    subsets = {"all": outcomes, "biopsied": outcomes * (ratings[test.scans] >= birads.BIOPSY)}
    subsets = {name: own for name, own in subsets.items() if own[:2].any() and own[2:].any()}
    counts = analysis.bootstrap.run(lambda weights: {name: own @ weights[test.scans] for name, own in subsets.items()})
    rows = [{"population": name, **_measures(own, facts.seed)} for name, own in counts.items()]
    if rows and facts.prevalence:
        rows.append({"population": "stated", **_measures(counts["all"], facts.seed, facts.prevalence)})
    return pd.DataFrame(rows)


def _measures(counts: Estimate, seed: int, prevalence: float | None = None) -> dict[str, float]:
    # Draws from a sample without errors have none, and would claim certainty. Jeffreys' prior adds a random
    # amount, half a scan on average, to each cell of each draw.
    smoothed = counts.replicates + np.random.default_rng(abs(seed)).gamma(0.5, size=counts.replicates.shape)
    values, draws = (_rates(own, prevalence) for own in (counts.value, smoothed))
    scans = PER if prevalence else counts.value.sum()
    share = prevalence or counts.value[:2].sum() / scans
    for rates in (values, draws):
        rates["biopsies_avoided"] = np.round(rates["specificity"] * (1 - share) * scans, 6)
        rates["cancers_missed"] = np.round((1 - rates["sensitivity"]) * share * scans, 6)
    row = {"scans": round(scans), "prevalence": share}
    for name, value in values.items():
        low, high = np.quantile(draws[name], [0.025, 0.975])
        row |= {name: value, f"{name}_low": np.minimum(low, value), f"{name}_high": np.maximum(high, value)}
    return row


def _rates(confusion: np.ndarray, prevalence: float | None) -> dict[str, np.ndarray]:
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
