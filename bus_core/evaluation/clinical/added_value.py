"""Whether an entry adds to BI-RADS: the AUC of both together against that of BI-RADS alone."""

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import defined_mean, weighted_auc
from bus_core.evaluation.calibration import logits
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.utility import calibrated
from bus_core.evaluation.paired import differences

MIN_TO_FIT = 10
"""A fold needs this many rated validation scans of each class to fit the combination."""


def added_value(analysis: Analysis, entry: int, ratings: np.ndarray) -> pd.DataFrame:
    """One row of `paired.differences`: the combination first, BI-RADS second, each as its mean AUC over folds.

    `ratings` has a value of `birads.SCORES`, or NaN, for each scan. `fitted` says whether the weights of the
    combination come from validation scans; if not, the two log odds are added. Empty if no AUC is defined.
    """
    odds = logits(pd.Series(ratings).map(birads.RISKS))
    parts = []
    for validation, test in zip(analysis.scores.validation, analysis.scores.test, strict=True):
        known, new = (
            np.c_[odds[split.scans], logits(calibrated(validation, entry, split.probabilities[entry]))]
            for split in (validation, test)
        )
        usable, rated = (~np.isnan(inputs).any(axis=1) for inputs in (known, new))
        if rated.any():
            parts.append((known[usable], validation.labels[usable], new[rated], test.labels[rated], test.scans[rated]))
    if not any(len(set(labels)) == 2 for *_, labels, _ in parts):
        return pd.DataFrame()

    fitted = all(np.bincount(labels, minlength=2).min() >= MIN_TO_FIT for _, labels, *_ in parts)
    folds = [
        (scans, labels, [new @ (_weights(known, known_labels) if fitted else np.ones(2)), ratings[scans]])
        for known, known_labels, new, labels, scans in parts
    ]

    def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
        aucs = [[weighted_auc(labels, one, weights[scans]) for one in both] for scans, labels, both in folds]
        return {"auc": defined_mean(np.array(aucs), axis=0)}

    table = differences(analysis.bootstrap.run(statistic)["auc"], [0], [1], analysis.bootstrap.groups)
    return table.assign(scans=len(np.unique(np.concatenate([scans for scans, *_ in folds]))), fitted=fitted)


def _weights(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression  # Slow to import, and most reports never need it.

    return np.asarray(LogisticRegression().fit(inputs, labels).coef_[0])
