"""A method against BI-RADS, readers and outside models, on the test scans that both have scored."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import differences
from bus_core.evaluation.cases import Cases, rate_columns
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.metrics import ratio
from bus_core.results.comparison import Comparison

DRAWN = ["auc", "sensitivity", "model_auc", "model_sensitivity"]
MIN_GROUPS = 5
"""Draws from fewer groups of a class cannot show how that class varies."""
OTHER_RUN = " (other run)"
"""Ends the name of a method of another run, whose own threshold is not known here."""


class Comparator(NamedTuple):
    name: str
    kind: str
    """`reader` or `model`; "" in a run that did not record it."""
    scores: np.ndarray
    """One for each row of `Comparison.scans`; NaN where there is none."""

    @property
    def is_call(self) -> bool:
        """Whether the comparator says yes (1) or no (0), and so has a point in place of a ROC curve."""
        return bool(np.isin(self.scores[~np.isnan(self.scores)], [0, 1]).all())

    @property
    def threshold(self) -> float:
        """The lowest positive score: 0.5 for calls and probabilities, 4 for ratings from 1 to 5, else NaN."""
        low, high = np.nanmin(self.scores), np.nanmax(self.scores)
        if self.name.endswith(OTHER_RUN):
            return np.nan
        if self.name == birads.NAME or (low >= 1 and birads.BIOPSY <= high <= 5):
            return birads.BIOPSY
        return 0.5 if low >= 0 and high <= 1 else np.nan


def comparators_of(comparison: Comparison) -> dict[str, Comparator]:
    """BI-RADS where any scan has a rating, then the stored comparators."""
    scans = comparison.scans
    found = [Comparator(birads.NAME, "reader", scans["birads"].astype(str).map(birads.SCORES).to_numpy(dtype=float))]
    for name, rows in comparison.comparators.groupby("name", sort=False):
        scores = scans["scan"].map(rows.set_index("scan")["score"]).to_numpy(dtype=float)
        found.append(Comparator(str(name), rows["kind"].iloc[0], scores))
    return {one.name: one for one in found if not np.isnan(one.scores).all()}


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


def compare(analysis: Analysis, method: int, comparators: list[Comparator]) -> pd.DataFrame:
    """A row for each comparator that has scored MIN_GROUPS test groups of each class. The folds are pooled.

    `auc`, `sensitivity` and `specificity` are the comparator's. `model_auc` is the method's on the same scans, and
    `model_sensitivity` the method's at the comparator's specificity. `bootstrap.differences` gives the method minus
    the comparator in `measure`: sensitivity for a yes-or-no call, whose AUC is unfairly low, and else AUC.
    """
    test, rows, pairs = analysis.scores.pooled(method), [], []
    for comparator in comparators:
        ours = test.where(~np.isnan(comparator.scores[test.scans]))
        theirs = ours._replace(probabilities=comparator.scores[ours.scans]).at(comparator.threshold)
        groups = [len(set(ours.groups[ours.labels == label])) for label in (0, 1)]
        if min(groups) >= MIN_GROUPS:
            row = {"name": comparator.name, "kind": comparator.kind, "scans": len(set(ours.scans))}
            row |= {"groups": sum(groups), "measure": "sensitivity" if comparator.is_call else "auc"}
            rows.append(row | rate_columns([theirs], ["sensitivity", "specificity"]))
            pairs.append((ours, theirs))
    if not rows:
        return pd.DataFrame()
    table = pd.DataFrame(rows)
    estimate = analysis.bootstrap.estimate(lambda weights: [_draw(*pair, weights) for pair in pairs])
    for name in ("auc", "model_auc", "model_sensitivity"):
        table = table.assign(**estimate[:, DRAWN.index(name)].columns(name))
    each = np.arange(len(table))
    sides = [DRAWN.index(side + measure) for side in ("model_", "") for measure in table["measure"]]
    both = estimate[np.tile(each, 2), sides]
    return table.join(differences(both, each, each + len(table), table["groups"].to_numpy()))


def _draw(ours: Cases, theirs: Cases, weights: np.ndarray) -> list[np.ndarray]:
    """DRAWN by draws."""
    allowed = weights[theirs.scans[theirs.cells().fp]].sum(axis=0)
    matched = sensitivity_at(ours.labels, ours.probabilities, weights[ours.scans], allowed)
    matched[np.isnan(theirs.metric("specificity", weights))] = np.nan
    return [theirs.metric("auc", weights), theirs.metric("sensitivity", weights), ours.metric("auc", weights), matched]
