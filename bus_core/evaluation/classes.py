"""One method on more than two classes: each class against the rest, and the confusion matrix."""

from itertools import product

import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.cases import joined, rate_columns
from bus_core.evaluation.decision import rate


def by_class(analysis: Analysis, method: int) -> pd.DataFrame:
    """A row for each `class`: its test `scans` and `groups`, and five figures, each with `_low` and `_high`.

    `auc` and `f1` are means over folds, as the macro figures are. `sensitivity`, `specificity` and `ppv` pool the
    folds, as the confusion matrix does. A scan is called as its most probable class.
    """
    classes = list(zip(*(fold.by_class() for fold in analysis.scores.cases[method]), strict=True))
    rows = []
    for name, test in zip(analysis.scores.target.classes, map(joined, classes), strict=True):
        own = test.where(test.labels == 1)
        counts = {"class": name, "scans": len(set(own.scans)), "groups": len(set(own.groups))}
        rows.append(counts | rate_columns([test], ["sensitivity", "specificity", "ppv"]))
    drawn = analysis.bootstrap.estimate(
        lambda weights: [[[fold.metric(name, weights) for fold in own] for own in classes] for name in ("auc", "f1")]
    ).mean(axis=2)
    table = pd.DataFrame(rows)
    return table.iloc[:, :3].assign(**drawn[0].columns("auc"), **drawn[1].columns("f1")).join(table.iloc[:, 3:])


def confusion_matrix(analysis: Analysis, method: int) -> pd.DataFrame:
    """A row for each `label` and `decision`, as class names: the number of test `scans`, with the folds pooled, and
    their `share` of the label's scans, with `_low` and `_high`."""
    test, rows = joined(analysis.scores.cases[method]), []
    for (label, actual), (decision, called) in product(enumerate(analysis.scores.target.classes), repeat=2):
        own = test.where(test.labels == label)
        hits = own.decisions == decision
        rows.append(
            {"label": actual, "decision": called, "scans": hits.sum()} | rate(hits, own.groups).columns("share")
        )
    return pd.DataFrame(rows)
