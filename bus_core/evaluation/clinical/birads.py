"""BI-RADS categories as scores, and whether a method adds to them."""

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import differences
from bus_core.evaluation.calibration import logits
from bus_core.evaluation.metrics import weighted_auc

NAME = "birads"
SCORES = {"1": 1.0, "2": 2.0, "3": 3.0, "4a": 4.25, "4": 4.5, "4b": 4.5, "4c": 4.75, "5": 5.0}
"""Only their order matters. Category 0 (incomplete) and category 6 (proven cancer) are no ratings."""
BIOPSY = 4.0
"""A biopsy is advised from this score on."""
RISKS = {1.0: 0.001, 2.0: 0.001, 3.0: 0.01, 4.0: 0.3, 4.25: 0.06, 4.5: 0.3, 4.75: 0.725, 5.0: 0.975}
"""For each score, the middle of its category's range of risk. An undivided category 4 counts as 4b."""
MIN_TO_FIT = 10
"""A fold needs this many rated validation scans of each class to fit the combination with a method."""


def added_value(analysis: Analysis, method: int, ratings: np.ndarray) -> pd.DataFrame:
    """One row of `bootstrap.differences`: the combination first, BI-RADS second, each as its mean AUC over folds.

    `ratings` has a value of `SCORES`, or NaN, for each scan. `fitted` says whether the weights of the
    combination come from validation scans; if not, the two log odds are added. Empty if no AUC is defined.
    """
    scores, odds = analysis.scores, logits(pd.Series(ratings).map(RISKS))
    parts = []
    for fold, (validation, test) in enumerate(zip(scores.validation, scores.test, strict=True)):
        known, new = (
            np.c_[odds[split.scans], logits(scores.calibrated(method, fold, split.probabilities[method]))]
            for split in (validation, test)
        )
        usable, rated = (~np.isnan(inputs).any(axis=1) for inputs in (known, new))
        if rated.any():
            parts.append((known[usable], validation.labels[usable], new[rated], test.labels[rated], test.scans[rated]))
    if not any(len(set(labels)) == 2 for *_, labels, _ in parts):
        return pd.DataFrame()

    from sklearn.linear_model import LogisticRegression  # Slow to import, and most reports never need it.

    fitted = all(np.bincount(labels, minlength=2).min() >= MIN_TO_FIT for _, labels, *_ in parts)
    folds = []
    for known, known_labels, new, labels, scans in parts:
        weights = LogisticRegression().fit(known, known_labels).coef_[0] if fitted else np.ones(2)
        folds.append((scans, labels, [new @ weights, ratings[scans]]))

    def aucs(weights: np.ndarray) -> list[list[np.ndarray]]:
        return [[weighted_auc(labels, one, weights, scans) for one in both] for scans, labels, both in folds]

    table = differences(analysis.bootstrap.estimate(aucs).mean(axis=0), [0], [1], analysis.bootstrap.groups)
    return table.assign(scans=len(np.unique(np.concatenate([scans for scans, *_ in folds]))), fitted=fitted)
