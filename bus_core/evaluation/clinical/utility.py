"""What would follow from acting on an entry's calls: predictive values, biopsies and net benefit."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.metrics import cells, ratio
from bus_core.evaluation.scores import Split

PER = 1000
"""At a stated prevalence, counts are for this many scans."""
DRAWS = 10_000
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
    groups = analysis.comparison.scans["group"].to_numpy()[test.scans]
    counts = {
        name: pd.DataFrame(own.T).groupby(groups).sum().to_numpy()
        for name, own in subsets.items()
        if own[:2].any() and own[2:].any()
    }
    rows = [{"population": name, **_measures(own, facts.seed)} for name, own in counts.items()]
    if rows and facts.prevalence:
        rows.append({"population": "stated", **_measures(counts["all"], facts.seed, facts.prevalence)})
    return pd.DataFrame(rows)


def _draws(by_group: np.ndarray, seed: int) -> np.ndarray:
    """The four cells by DRAWS, from a Bayesian bootstrap of the groups with Jeffreys' prior.

    The usual bootstrap of a sample without errors has none, and would claim certainty. For independent scans,
    this one gives Jeffreys' interval. Each group has an exponential weight, so k alike ones have a gamma weight.
    """
    rng, (kinds, sizes) = np.random.default_rng(abs(seed)), np.unique(by_group, axis=0, return_counts=True)
    return np.asarray(kinds.T @ rng.gamma(sizes[:, None], size=(len(sizes), DRAWS)) + rng.gamma(0.5, size=(4, DRAWS)))


def _measures(by_group: np.ndarray, seed: int, prevalence: float | None = None) -> dict[str, float]:
    """`by_group` has a row for each group, with its TP, FN, FP and TN."""
    counts = by_group.sum(axis=0)
    values, draws = _rates(counts, prevalence), _rates(_draws(by_group, seed), prevalence)
    scans = PER if prevalence else counts.sum()
    share = prevalence or counts[:2].sum() / scans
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
