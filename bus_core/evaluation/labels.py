"""Labels that are likely wrong: those to which models that never saw the scan give a low probability."""

import numpy as np
import pandas as pd

from bus_core.evaluation.calibration import pool_views
from bus_core.evaluation.scores import Scores


def suspects(scores: Scores) -> pd.DataFrame:
    """The test scans whose label is not the most probable class, with the least probable label first.

    The probabilities are the mean of the ranked methods, each calibrated on its validation scans. Methods with
    identical scores count as one. Beside the columns of `Comparison.scans`, the result has:

    - `label_probability`, and the `suggested` label with its `suggested_probability`;
    - `methods`, the number of different methods, and `against`, how many of them prefer another class.
    """
    methods = [method for method in scores.preferred.query("ranked").index if method not in scores.identical]
    each = np.array([_probabilities(scores, method) for method in methods])
    mean, labels = each.mean(axis=0), scores.labels[scores.tested]
    table = scores.comparison.scans.iloc[scores.tested].assign(
        label_probability=mean[np.arange(len(labels)), labels],
        suggested=mean.argmax(axis=1),
        suggested_probability=mean.max(axis=1),
        against=(each.argmax(axis=2) != labels).sum(axis=0),
        methods=len(methods),
    )
    return table[table["suggested"] != table["label"]].sort_values("label_probability", kind="stable")


def _probabilities(scores: Scores, method: int) -> np.ndarray:
    """Tested scans by classes. A scan that several folds test has their pooled probability."""
    test = scores.shipped(method)
    each = np.c_[1 - test.probabilities, test.probabilities] if scores.target.is_binary else test.probabilities
    return pool_views(each, test.scans, classes=True)
