"""A method against BI-RADS, readers and outside models, on the test scans that both have scored."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import differences
from bus_core.evaluation.cases import Cases, joined, rate_columns
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.metrics import defined_mean, ratio
from bus_core.results.comparison import Comparison

MATCHED = "matched_sensitivity"
"""The sensitivity of the first of a pair is read from its ROC curve, at the specificity of the second."""
MIN_GROUPS = 5
"""Draws from fewer groups of a class cannot show how that class varies."""
OTHER_RUN = " (other run)"
"""Ends the name of a method of another run, whose own threshold is not known here."""


class Comparator(NamedTuple):
    name: str
    kind: str
    """`birads`, `reader`, `aided` (a reader with an aid) or `model`; "" in a run that did not record it."""
    scores: np.ndarray
    """One for each row of `Comparison.scans`; NaN where there is none."""
    unaided: str = ""
    """For an aided reader, the name of the same reader without the aid."""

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

    def allows(self, measure: str) -> bool:
        """A call has no AUC, since its one point gives an unfairly low one. A score without a threshold has no rate."""
        return not (self.is_call if measure == "auc" else np.isnan(self.threshold))

    def on(self, folds: list[Cases]) -> list[Cases]:
        """The same cases with this comparator's scores and threshold."""
        return [fold._replace(probabilities=self.scores[fold.scans]).at(self.threshold) for fold in folds]


class Pair(NamedTuple):
    """Two scorers of the same test scans, fold by fold."""

    first: list[Cases]
    second: list[Cases]

    @staticmethod
    def of(first: list[Cases], second: list[Cases]) -> "Pair | None":
        """On the scans that both have scored. None if those have fewer than MIN_GROUPS groups of a class."""
        both = [~np.isnan(a.probabilities + b.probabilities) for a, b in zip(first, second, strict=True)]
        pair = Pair(*(list(map(Cases.where, side, both)) for side in (first, second)))
        test = joined(pair.first)
        return pair if min(len(set(test.groups[test.labels == label])) for label in (0, 1)) >= MIN_GROUPS else None

    def draw(self, measure: str, weights: np.ndarray) -> list[np.ndarray]:
        """Each side's `auc` (the mean over folds), or its `sensitivity`, `specificity` or MATCHED (folds pooled)."""
        if measure == "auc":
            return [defined_mean(np.array([fold.metric("auc", weights) for fold in side]), axis=0) for side in self]
        first, second = map(joined, self)
        if measure != MATCHED:
            return [first.metric(measure, weights), second.metric(measure, weights)]
        calls = second.confusion(weights)
        matched = sensitivity_at(first.labels, first.probabilities, weights[first.scans], calls.fp)
        return [np.where(np.isnan(calls.metric("specificity")), np.nan, matched), calls.metric("sensitivity")]


def sizes(folds: list[Cases]) -> dict[str, int]:
    """The numbers of different `scans` and `groups`."""
    test = joined(folds)
    return {"scans": len(set(test.scans)), "groups": len(set(test.groups))}


def comparators_of(comparison: Comparison) -> dict[str, Comparator]:
    """BI-RADS where any scan has a rating, then the stored comparators."""
    scans = comparison.scans
    found = [Comparator(birads.NAME, birads.NAME, scans["birads"].astype(str).map(birads.SCORES).to_numpy(dtype=float))]
    for name, rows in comparison.comparators.groupby("name", sort=False):
        scores = scans["scan"].map(rows.set_index("scan")["score"]).to_numpy(dtype=float)
        kind, unaided = rows["kind"].iloc[0], rows.iloc[0].get("unaided", "")
        found.append(Comparator(str(name), birads.NAME if name == birads.NAME else kind, scores, unaided))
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
    """A row for each comparator that has scored MIN_GROUPS test groups of each class.

    `auc`, `sensitivity` and `specificity` are the comparator's. `model_auc` is the method's on the same scans, and
    `model_sensitivity` the method's at the comparator's specificity. `bootstrap.differences` gives the method minus
    the comparator in `measure`: sensitivity for a yes-or-no call, and else AUC.
    """
    ours, rows, pairs = analysis.scores.cases[method], [], []
    for one in comparators:
        if pair := Pair.of(ours, one.on(ours)):
            row = {"name": one.name, "kind": one.kind, **sizes(pair.first)}
            rates = rate_columns([joined(pair.second)], ["sensitivity", "specificity"])
            rows.append({**row, "measure": "sensitivity" if one.is_call else "auc", **rates})
            pairs.append(pair)
    if not rows:
        return pd.DataFrame()
    drawn = analysis.bootstrap.estimate(  # Measures by comparators by sides.
        lambda weights: [[pair.draw(measure, weights) for pair in pairs] for measure in ("auc", MATCHED)]
    )
    table = pd.DataFrame(rows).assign(**drawn[0, :, 1].columns("auc"), **drawn[0, :, 0].columns("model_auc"))
    table = table.assign(**drawn[1, :, 0].columns("model_sensitivity"))
    each, measure = np.arange(len(table)), (table["measure"] != "auc").to_numpy(dtype=int)
    sides = drawn[np.tile(measure, 2), np.tile(each, 2), np.repeat([0, 1], len(table))]
    return table.join(differences(sides, each, each + len(table), table["groups"].to_numpy()))
