"""Results for lesions and patients, where several scans show one of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import defined_mean, weighted_auc, weighted_confusion
from bus_core.evaluation.calibration import logits
from bus_core.evaluation.metrics import threshold_for
from bus_core.evaluation.scores import Split
from bus_core.results.comparison import ENTRY

MEASURES = ["auc", "sensitivity", "specificity"]
MAX_INTERVALS = 20
"""How many entries get intervals. The draws for hundreds of entries would double the time of a report."""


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
    _, first, unit, sizes = np.unique(units[split.scans], return_index=True, return_inverse=True, return_counts=True)
    totals = np.zeros((len(first), len(split.probabilities)))
    np.add.at(totals, unit, logits(split.probabilities).T)
    # A single scan keeps its probability exactly, and so its side of a threshold.
    pooled = np.where(sizes == 1, split.probabilities[:, first], expit(totals.T / sizes))
    return Split(split.scans[first], (np.bincount(unit, split.labels) > 0).astype(int), pooled)


def by_unit(analysis: Analysis, chosen: int) -> pd.DataFrame:
    """A row for each ranked entry and unit, `chosen` first and then in validation's order.

    `negative` and `positive` count the tested units, and `mixed` those with scans of both classes. The MEASURES
    are means over folds. Each unit has its own threshold, chosen on the pooled validation scans.
    """
    entries, scans = analysis.favourites.index.drop(chosen).insert(0, chosen), analysis.comparison.scans
    tables = []
    for unit, numbers in unit_numbers(scans).items():
        labels = scans["label"].iloc[analysis.scores.tested].groupby(numbers[analysis.scores.tested])
        positive, mixed = labels.max() == 1, labels.max() > labels.min()
        counts = {"negative": (~positive).sum(), "positive": positive.sum(), "mixed": mixed.sum()}
        tables.append(_measure(analysis, entries, numbers).assign(unit=unit, **counts))
    table = pd.concat(tables).loc[entries].join(analysis.scores.entries[ENTRY]).reset_index(names="entry")
    first = ["unit", *ENTRY, "negative", "positive", "mixed"]
    return table[[*first, *table.columns.drop(first)]]


def _measure(analysis: Analysis, entries: pd.Index, units: np.ndarray) -> pd.DataFrame:
    scores, facts = analysis.scores, analysis.facts
    test = [pool(fold, units) for fold in scores.test]
    validation = [pool(fold, units) for fold in scores.validation]
    thresholds = scores.thresholds.copy()
    if facts.protocol != "external":
        for entry in entries:
            thresholds[entry] = [threshold_for(*fold.of(entry), facts.sensitivity) for fold in validation]

    def fold_means(chosen: Sequence[int], weights: np.ndarray) -> dict[str, np.ndarray]:
        values = np.empty((len(MEASURES), len(chosen), len(test), weights.shape[1]), weights.dtype)
        for number, fold in enumerate(test):
            drawn = weights[fold.scans]
            for row, entry in enumerate(chosen):
                cases = fold.labels, fold.probabilities[entry], drawn
                rates = weighted_confusion(*cases, thresholds[entry, number]).rates()
                values[:, row, number] = weighted_auc(*cases), rates["sensitivity"], rates["specificity"]
        return dict(zip(MEASURES, defined_mean(values, axis=2), strict=True))

    estimates = analysis.bootstrap.run(lambda weights: fold_means(entries[:MAX_INTERVALS], weights))
    leading = {column: values for name in MEASURES for column, values in estimates[name].columns(name).items()}
    rest = {
        name: values[:, 0] for name, values in fold_means(entries[MAX_INTERVALS:], np.ones((len(units), 1))).items()
    }
    return pd.concat([pd.DataFrame(leading), pd.DataFrame(rest)]).set_axis(entries)
