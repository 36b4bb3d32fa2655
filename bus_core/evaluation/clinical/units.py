"""Results for lesions and patients, where several scans show one of them."""

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.cases import Cases, joined, rate_columns, unit_numbers, worst_lesion
from bus_core.evaluation.metrics import auc, defined_mean
from bus_core.results.comparison import ENTRY

MAX_INTERVALS = 20
"""How many methods get an interval for their AUC. Draws for hundreds of methods would double a report's time."""


def pool(cases: Cases, units: np.ndarray, lesions: np.ndarray) -> Cases:
    """One case for each unit: the score of its `worst_lesion`, and positive if any of its scans is.

    `units` and `lesions` have a value for each row of `Comparison.scans`. The first scan of a unit stands for it.
    """
    _, first, unit = np.unique(units[cases.scans], return_index=True, return_inverse=True)
    labels = (np.bincount(unit, cases.labels) > 0).astype(int)
    probabilities = worst_lesion(cases.probabilities, unit, lesions[cases.scans])
    return cases.where(first)._replace(labels=labels, probabilities=probabilities)


def by_unit(analysis: Analysis, chosen: int) -> pd.DataFrame:
    """A row for each ranked method and unit, `chosen` first. A scan without an id is a unit of its own.

    `negative` and `positive` count the tested units, and `mixed` those with scans of both classes. `auc` is the mean
    over folds, and `sensitivity` and `specificity` pool them. A model has one threshold, for scans and units alike.
    """
    scores, lesions, tables = analysis.scores, analysis.comparison.scans["lesion"].fillna("").to_numpy(), []
    methods = analysis.favourites.index.drop(chosen).insert(0, chosen)
    for unit in ("scan", "lesion", "patient"):
        if (ids := analysis.comparison.scans[unit]).fillna("").eq("").all():
            continue
        units = unit_numbers(ids)
        labels = pd.Series(scores.labels[scores.tested]).groupby(units[scores.tested])
        positive, mixed = labels.max() == 1, labels.max() > labels.min()
        counts = {"negative": (~positive).sum(), "positive": positive.sum(), "mixed": mixed.sum()}
        cases = [[pool(fold, units, lesions) for fold in scores.cases[method]] for method in methods]
        aucs = np.array([[auc(fold.labels, fold.probabilities) for fold in folds] for folds in cases])
        leading = analysis.draw(cases[:MAX_INTERVALS], ["auc"])["auc"].mean(axis=1).columns("auc")
        rates = pd.DataFrame(rate_columns([joined(folds)], ["sensitivity", "specificity"]) for folds in cases)
        table = scores.methods.loc[methods, ENTRY].reset_index(names="entry").assign(**counts)
        tables.append(table.join([pd.DataFrame(leading), rates]).assign(auc=defined_mean(aucs, axis=1)))
        tables[-1].insert(0, "unit", unit)
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)
