"""Results for lesions and patients, where several scans show one of them."""

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.calibration import pool_views
from bus_core.evaluation.cases import Folds, Split, rate_columns
from bus_core.evaluation.metrics import auc, defined_mean
from bus_core.results.comparison import ENTRY

MAX_INTERVALS = 20
"""How many methods get an interval for their AUC. Draws for hundreds of methods would double a report's time."""


def unit_numbers(scans: pd.DataFrame) -> dict[str, np.ndarray]:
    """For `scan`, and for `lesion` and `patient` where any is known, the number of each scan's unit.

    A scan without an id is a unit of its own.
    """
    known = {unit: ids for unit in ("scan", "lesion", "patient") if (ids := scans[unit].fillna("")).ne("").any()}
    return {
        unit: np.where(ids == "", len(ids) + np.arange(len(ids)), pd.factorize(ids)[0]) for unit, ids in known.items()
    }


def pool(split: Split, units: np.ndarray) -> Split:
    """One case for each unit: the mean of its scans' logits, and positive if any of its scans is.

    `units` is a value of `unit_numbers`. The first scan of a unit stands for it in `scans`.
    """
    _, first, unit = np.unique(units[split.scans], return_index=True, return_inverse=True)
    pooled = pool_views(split.probabilities, unit)
    return Split(split.scans[first], (np.bincount(unit, split.labels) > 0).astype(int), pooled, split.groups[first])


def by_unit(analysis: Analysis, chosen: int) -> pd.DataFrame:
    """A row for each ranked method and unit, `chosen` first and then in the order of preference.

    `negative` and `positive` count the tested units, and `mixed` those with scans of both classes. `auc`, `sensitivity`
    and `specificity` are means over folds. Each unit has its own threshold, from the pooled validation scans.
    """
    scores = analysis.scores
    methods = analysis.favourites.index.drop(chosen).insert(0, chosen)
    tables = []
    for unit, numbers in unit_numbers(analysis.comparison.scans).items():
        labels = pd.Series(scores.labels[scores.tested]).groupby(numbers[scores.tested])
        positive, mixed = labels.max() == 1, labels.max() > labels.min()
        counts = {"negative": (~positive).sum(), "positive": positive.sum(), "mixed": mixed.sum()}
        validation, test = ([pool(fold, numbers) for fold in part] for part in (scores.validation, scores.test))
        measures = _measure(analysis, Folds(validation, test, scores.design), methods)
        tables.append(scores.methods.loc[methods, ENTRY].assign(unit=unit, **counts).join(measures))
    table = pd.concat(tables).loc[methods].reset_index(names="entry")
    first = ["unit", *ENTRY, "negative", "positive", "mixed"]
    return table[[*first, *table.columns.drop(first)]]


def _measure(analysis: Analysis, units: Folds, methods: pd.Index) -> pd.DataFrame:
    cases = [units.cases[method] for method in methods]
    aucs = np.array([[auc(fold.labels, fold.probabilities) for fold in folds] for folds in cases])
    leading = analysis.draw(cases[:MAX_INTERVALS], ["auc"])["auc"].mean(axis=1).columns("auc")
    table = pd.DataFrame(leading).reindex(range(len(methods))).assign(auc=defined_mean(aucs, axis=1))
    rates = pd.DataFrame(rate_columns(folds, ["sensitivity", "specificity"]) for folds in cases)
    return table.join(rates).set_axis(methods)
