"""Reader studies with a known truth, in the manner of Roe and Metz.

A score is skill * label + noise of variance 1. The noise has a part that all scorers share, a part of each scorer's
own, and a small part for each of a patient's two views. Each study draws new readers and new patients.
"""

import numpy as np
from scipy.stats import norm

from bus_core.evaluation.bootstrap import GroupBootstrap
from bus_core.evaluation.cases import Cases
from bus_core.evaluation.clinical.comparators import MATCHED, Pair
from bus_core.evaluation.clinical.readers import compare_readers

SKILL, THRESHOLD, THRESHOLD_SD = 1.5, 0.6, 0.3


def model_with(measure, difference, skill_sd):
    """The skill and the threshold of a model that is `difference` above the average of all possible readers."""
    if measure == "auc":
        return 2**0.5 * norm.ppf(norm.cdf(SKILL / (2 + skill_sd**2) ** 0.5) + difference), THRESHOLD
    spread = np.hypot(1, THRESHOLD_SD)
    if measure == "specificity":
        return SKILL, norm.ppf(norm.cdf(THRESHOLD / spread) + difference)
    sensitivity = norm.cdf((SKILL - THRESHOLD) / np.hypot(spread, skill_sd)) + difference
    return THRESHOLD + norm.ppf(sensitivity) * (spread if measure == MATCHED else 1), THRESHOLD


def average_rows(measure, studies, readers=5, patients=100, difference=0.0, skill_sd=0.25, margin=0.05, seed=0):
    """The row of the average reader in each simulated study."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(patients), 2)
    labels, scans = (groups < 0.4 * patients).astype(int), np.arange(len(groups))
    skill, threshold = model_with(measure, difference, skill_sd)
    for study in range(studies):
        skills = np.r_[skill, rng.normal(SKILL, skill_sd, readers)]
        thresholds = np.r_[threshold, rng.normal(THRESHOLD, THRESHOLD_SD, readers)]
        noise = 0.5**0.5 * rng.normal(size=patients) + 0.4**0.5 * rng.normal(size=(readers + 1, patients))
        scores = np.outer(skills, labels) + noise[:, groups] + 0.1**0.5 * rng.normal(size=(readers + 1, len(scans)))
        model, *others = (
            [Cases(scans, labels, own, 0 * scans, 0 * scans, groups).at(cut)]
            for own, cut in zip(scores, thresholds, strict=True)
        )
        pairs = {f"reader {number}": Pair(model, own) for number, own in enumerate(others)}
        yield compare_readers(pairs, measure, GroupBootstrap(groups, seed=study, draws=150), margin).iloc[0]
