"""An entry against BI-RADS, readers and outside models, on the test scans that both have scored."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import Estimate, weighted_auc, weighted_confusion
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.rates import rates
from bus_core.evaluation.metrics import ratio
from bus_core.evaluation.paired import differences
from bus_core.evaluation.scores import Pooled
from bus_core.results.comparison import Comparison

MEASURES = ["auc", "sensitivity", "specificity", "model_auc", "model_sensitivity"]
MIN_GROUPS = 5
"""Draws from fewer groups of a class cannot show how that class varies."""
OTHER_RUN = " (other run)"
"""Ends the name of an entry of another run, whose own threshold is not known here."""


class Comparator(NamedTuple):
    name: str
    scores: np.ndarray
    """One for each row of `Comparison.scans`; NaN where there is none."""

    @property
    def is_call(self) -> bool:
        """It says yes (1) or no (0), and so has one point in place of a ROC curve."""
        return bool(np.isin(self.scores[~np.isnan(self.scores)], [0, 1]).all())

    @property
    def threshold(self) -> float:
        """From which score it says yes: 0.5 for calls and probabilities, 4 for ratings from 1 to 5, else NaN."""
        low, high = np.nanmin(self.scores), np.nanmax(self.scores)
        if self.name.endswith(OTHER_RUN):
            return np.nan
        if self.name == birads.NAME or (low >= 1 and birads.BIOPSY <= high <= 5):
            return birads.BIOPSY
        return 0.5 if low >= 0 and high <= 1 else np.nan


def comparators_of(comparison: Comparison) -> dict[str, Comparator]:
    """BI-RADS where any scan has a rating, then the stored comparators."""
    scans = comparison.scans
    columns = {birads.NAME: scans["birads"].astype(str).map(birads.SCORES)}
    for name, rows in comparison.comparators.groupby("name", sort=False):
        columns[str(name)] = scans["scan"].map(rows.set_index("scan")["score"])
    return {name: Comparator(name, own.to_numpy(dtype=float)) for name, own in columns.items() if own.notna().any()}


def sensitivity_at(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each column of weights, the height of the ROC curve at `allowed` false positives.

    Tied scores make a sloping part of the curve, which is interpolated.

    >>> sensitivity_at(np.array([1, 0, 1, 0]), np.array([0.9, 0.7, 0.7, 0.2]), np.ones((4, 1)), np.array([0.5]))
    array([0.75])
    """
    _, step = np.unique(-scores, return_inverse=True)
    false, true = (
        sparse.csr_array(((labels == label).astype(weights.dtype), (step, np.arange(len(step))))) @ weights
        for label in (0, 1)
    )
    left = allowed - (false.cumsum(axis=0) - false)
    reached = np.where(false > 0, np.clip(ratio(left, false), 0, 1), left >= 0)
    return ratio((true * reached).sum(axis=0), true.sum(axis=0))


def compare(analysis: Analysis, entry: int, comparators: list[Comparator]) -> pd.DataFrame:
    """A row for each comparator that has scored MIN_GROUPS test groups of each class. The folds are pooled.

    `auc`, `sensitivity` and `specificity` are the comparator's. `model_auc` is the entry's on the same scans, and
    `model_sensitivity` the entry's at the comparator's specificity. The columns of `paired.differences` give the entry
    minus the comparator in `measure`: sensitivity for a yes-or-no call, whose AUC is unfairly low, and else AUC.
    """
    test = analysis.scores.pooled(entry)
    scans = analysis.comparison.scans.iloc[test.scans]
    groups = {
        one.name: scans[~np.isnan(one.scores[test.scans])]
        .groupby("label")["group"]
        .nunique()
        .reindex([0, 1], fill_value=0)
        for one in comparators
    }
    comparators = [one for one in comparators if groups[one.name].min() >= MIN_GROUPS]
    if not comparators:
        return pd.DataFrame()

    def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
        return dict(
            zip(
                MEASURES,
                np.stack([_measure(test, comparator, weights) for comparator in comparators], axis=1),
                strict=True,
            )
        )

    estimates = analysis.bootstrap.run(statistic)
    table = pd.DataFrame(
        {
            "name": [comparator.name for comparator in comparators],
            "scans": [np.sum(~np.isnan(comparator.scores[analysis.scores.tested])) for comparator in comparators],
            "groups": [groups[comparator.name].sum() for comparator in comparators],
            **{column: values for name in MEASURES for column, values in estimates[name].columns(name).items()},
            "measure": ["sensitivity" if comparator.is_call else "auc" for comparator in comparators],
        }
    )
    # The usual bootstrap has no interval for a rate without errors, as the sensitivity of BI-RADS often is.
    jeffreys = pd.DataFrame(rates(analysis, test, one.scores[test.scans], one.threshold) for one in comparators)
    table.update(jeffreys.filter(regex="^(sensitivity|specificity)_"), overwrite=False)
    sides = [estimates[side + name][row] for row, name in enumerate(table["measure"]) for side in ("model_", "")]
    both = Estimate(np.array([side.value for side in sides]), np.array([side.replicates for side in sides]))
    model = np.arange(0, len(sides), 2)
    return table.join(differences(both, model, model + 1, table["groups"].to_numpy()))


def _measure(test: Pooled, comparator: Comparator, weights: np.ndarray) -> np.ndarray:
    """MEASURES by draws."""
    shared = ~np.isnan(comparator.scores[test.scans])
    scans, labels, own = test.scans[shared], test.labels[shared], test.probabilities[shared]
    drawn, theirs = weights[scans], comparator.scores[scans]
    confusion = weighted_confusion(labels, theirs, drawn, comparator.threshold)
    sensitivity, specificity = map(confusion.rates().__getitem__, ("sensitivity", "specificity"))
    matched = np.where(np.isnan(specificity), np.nan, sensitivity_at(labels, own, drawn, confusion.fp))
    aucs = [weighted_auc(labels, scores, drawn) for scores in (theirs, own)]
    return np.array([aucs[0], sensitivity, specificity, aucs[1], matched])
