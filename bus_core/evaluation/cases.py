"""The cases that statistics count: scans, clips or patients, with their labels and probabilities as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bus_core.evaluation.calibration import pool_views
from bus_core.evaluation.decision import Rate, rate
from bus_core.evaluation.metrics import AT_THRESHOLD, Confusion, against_rest, cells, defined_mean, weighted_auc
from bus_core.results.comparison import Comparison
from bus_core.targets import Target


class Cases(NamedTuple):
    """One method's test scans. Each array has a value for each scan."""

    scans: np.ndarray
    """Row numbers in `Comparison.scans`, and so in the weights of a bootstrap draw."""
    labels: np.ndarray
    probabilities: np.ndarray
    """Of shape (scans,) for two classes, and (scans, classes) for more."""
    thresholds: np.ndarray
    """They play no part with more than two classes."""
    folds: np.ndarray
    """Counted from 0."""
    groups: np.ndarray

    def where(self, kept: np.ndarray) -> "Cases":
        return Cases(*(values[kept] for values in self))

    def scored(self) -> "Cases":
        """Without the scans whose probability is NaN."""
        scored = is_scored(self.probabilities)
        return self if scored.all() else self.where(scored)

    def at(self, threshold: float) -> "Cases":
        return self._replace(thresholds=np.broadcast_to(threshold, len(self.scans)))

    @property
    def decisions(self) -> np.ndarray:
        """The label that each scan is given: by its threshold, or the most probable of more than two classes."""
        if self.probabilities.ndim == 2:
            return np.asarray(self.probabilities.argmax(axis=1))
        return (self.probabilities >= self.thresholds).astype(int)

    def by_class(self) -> list["Cases"]:
        """Each of more than two classes against the rest, as binary cases that keep the `decisions`."""
        return [
            Cases(self.scans, *one, self.folds, self.groups) for one in against_rest(self.labels, self.probabilities)
        ]

    def cells(self) -> Confusion:
        return cells(self.labels, self.probabilities, self.thresholds)

    def confusion(self, weights: np.ndarray) -> Confusion:
        return Confusion(*(weights[self.scans[cell]].sum(axis=0) for cell in self.cells()))

    def right_and_wrong(self, rate: str) -> tuple[np.ndarray, np.ndarray]:
        """Marks the scans in the two parts of a rate. With more than two classes, the only rate is accuracy."""
        if self.probabilities.ndim == 2:
            return self.decisions == self.labels, self.decisions != self.labels
        return self.cells().right_and_wrong(rate)

    def metric(self, name: str, weights: np.ndarray) -> np.ndarray:
        """One of METRICS or MACRO_METRICS, for each draw in `weights` (all scans by draws)."""
        if self.probabilities.ndim == 2:
            if name == "auc":
                return defined_mean(np.array([one.metric(name, weights) for one in self.by_class()]), axis=0)
            return Confusion(*np.stack([one.confusion(weights) for one in self.by_class()], axis=1)).macro(name)
        if name == "auc":
            return weighted_auc(self.labels, self.probabilities, weights, self.scans)
        return self.confusion(weights).metric(name)


def joined(folds: Iterable[Cases]) -> Cases:
    return Cases(*map(np.concatenate, zip(*folds, strict=True)))


def is_scored(probabilities: np.ndarray) -> np.ndarray:
    """For each scan, whether it has a probability."""
    return ~np.isnan(probabilities if probabilities.ndim == 1 else probabilities.sum(axis=1))


def mean_rate(folds: Sequence[Cases], name: str) -> Rate:
    """The mean over folds of `accuracy`, `sensitivity`, `specificity`, `ppv` or `npv`."""
    parts = []
    for fold in folds:
        right, wrong = fold.right_and_wrong(name)
        counted = right | wrong
        parts.append((right[counted], fold.groups[counted], np.ones(counted.sum()) / counted.sum()))
    return rate(*map(np.concatenate, zip(*parts, strict=True)))


def rate_columns(folds: Sequence[Cases], names: Iterable[str] = AT_THRESHOLD, suffix: str = "") -> dict[str, float]:
    """Each `mean_rate` as the columns NAME, NAME_low and NAME_high, where NAME ends in `suffix`."""
    return {key: one for name in names for key, one in mean_rate(folds, name).columns(name + suffix).items()}


class Split(NamedTuple):
    """The validation or test scans of one fold."""

    scans: np.ndarray
    """Row numbers in `Comparison.scans`."""
    labels: np.ndarray
    probabilities: np.ndarray
    """Methods by scans, and by classes if there are more than two; NaN where a method has no prediction."""
    groups: np.ndarray

    def of(self, method: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels, probabilities and groups of the scans that a method scored."""
        scored = is_scored(self.probabilities[method])
        return self.labels[scored], self.probabilities[method, scored], self.groups[scored]


def probabilities_of(predictions: pd.DataFrame) -> np.ndarray:
    """From rows of `Comparison.predictions`. The shape is (rows,) for two classes, and (rows, classes) for more."""
    if len(predictions) and "probabilities" in predictions and np.size(predictions["probabilities"].iloc[0]) > 1:
        return np.array(predictions["probabilities"].tolist(), dtype=float)
    return predictions["probability"].to_numpy(dtype=float)


def binary_view(comparison: Comparison) -> Comparison:
    """The same methods on two classes: the target's positive class, and all others. There must be a positive class."""
    facts, target = comparison.facts, comparison.facts.cohort.target
    if target.is_binary:
        return comparison
    view = target.binary_view()
    cohort = facts.cohort.model_copy(update={"classes": view.classes, "positive": ""})
    return replace(
        comparison,
        facts=facts.model_copy(update={"cohort": cohort}),
        scans=comparison.scans.assign(label=view.labels(comparison.scans["label"])),
        predictions=comparison.predictions.drop(columns="probabilities"),
    )


def pool_clips(comparison: Comparison) -> Comparison:
    """The comparison with one row for each clip, under the id of its middle frame. Stills stay as they are.

    Example:
        len(pool_clips(report.comparison).scans)  # The number of stills and clips.
    """
    return pool(comparison, "clip") if "clip" in comparison.scans else comparison


def unit_numbers(ids: pd.Series) -> np.ndarray:
    """A number for each scan that is equal for equal ids. A scan without an id is a unit of its own."""
    ids = ids.fillna("")
    return np.where(ids == "", len(ids) + np.arange(len(ids)), pd.factorize(ids)[0])


def worst_lesion(probabilities: np.ndarray, units: np.ndarray, lesions: np.ndarray) -> np.ndarray:
    """For each unit in rising order, the highest of its lesions' probabilities. Views without an id are one lesion.

    >>> worst_lesion(np.array([0.2, 0.8, 0.1, 0.3]), np.array([0, 0, 0, 1]), np.array(["a", "a", "b", ""])).round(3)
    array([0.5, 0.3])
    """
    lesion = pd.MultiIndex.from_arrays([units, lesions]).factorize()[0]
    return pd.Series(pool_views(probabilities, lesion)[lesion]).groupby(units).max().to_numpy()


def pool(comparison: Comparison, unit: str) -> Comparison:
    """The comparison with one row for each `clip`, `lesion` or `patient`. Its middle scan stands for a unit.

    A unit has the probability of its `worst_lesion`, and the highest label, BI-RADS category and reader's score of its
    scans, so only a comparison of two classes can be pooled by patient.
    """
    scans, numbers = comparison.scans, unit_numbers(comparison.scans[unit])
    units = scans.groupby(numbers)
    if units.ngroups == len(scans):
        return comparison
    middle = units.cumcount() == units["scan"].transform("size") // 2
    lesions = scans.set_index("scan")["lesion"].fillna("")
    stands_for = pd.Series(scans["scan"].where(middle).groupby(numbers).transform("first").to_numpy(), scans["scan"])
    scans = scans.assign(label=units["label"].transform("max"), birads=units["birads"].transform("max"))[middle]

    def pooled(rows: pd.DataFrame, by: list[str], **values: str) -> pd.DataFrame:
        same = rows.assign(scan=rows["scan"].map(stands_for)).groupby([*by, "scan"], sort=False, observed=True)
        return same.agg(dict.fromkeys(rows.columns.drop([*by, "scan"]), "first") | values).reset_index()[rows.columns]

    return replace(
        comparison,
        scans=scans.reset_index(drop=True),
        predictions=_pool_predictions(comparison.predictions, stands_for, lesions, comparison.facts.cohort.target),
        repeats=_pool_predictions(comparison.repeats, stands_for, lesions, comparison.facts.cohort.target),
        comparators=pooled(_pool_outside_models(comparison.comparators, stands_for, lesions), ["name"], score="max"),
        folds=pooled(comparison.folds, ["fold", "split"]),
        subgroups=pooled(comparison.subgroups, ["name"]),
        appearance=pooled(comparison.appearance, ["name"], value="mean"),
        dice=pooled(comparison.dice, ["encoder", "fold"], dice="mean"),
        edges=_between_units(comparison.edges, stands_for),
    )


def _pool_predictions(rows: pd.DataFrame, stands_for: pd.Series, lesions: pd.Series, target: Target) -> pd.DataFrame:
    if rows.empty:
        return rows
    rows, lesion = rows.assign(scan=rows["scan"].map(stands_for)), rows["scan"].map(lesions).to_numpy()
    keys = list(rows.columns.difference(["probability", "probabilities"]))
    case = rows.groupby(keys, sort=False, observed=True, dropna=False).ngroup()
    each, rows = probabilities_of(rows), rows[~case.duplicated().to_numpy()].reset_index(drop=True)
    if target.is_binary:
        return rows.assign(probability=worst_lesion(each, case.to_numpy(), lesion))
    pooled = pool_views(each, case, classes=True)
    positive = pooled[:, target.positive_label] if target.positive else np.nan
    return rows.assign(probability=positive, probabilities=list(map(tuple, pooled.tolist())))


def _pool_outside_models(comparators: pd.DataFrame, stands_for: pd.Series, lesions: pd.Series) -> pd.DataFrame:
    """Gives each scan its unit's probability, so that an outside model is pooled as our own are."""
    comparators = comparators.copy()
    for _, own in comparators[comparators["kind"] == "model"].groupby("name"):
        if own["score"].between(0, 1).all() and not own["score"].isin([0, 1]).all():
            unit = pd.factorize(own["scan"].map(stands_for))[0]
            pooled = worst_lesion(own["score"].to_numpy(), unit, own["scan"].map(lesions).to_numpy())
            comparators.loc[own.index, "score"] = pooled[unit]
    return comparators


def _between_units(edges: pd.DataFrame, stands_for: pd.Series) -> pd.DataFrame:
    edges = edges.assign(source=edges["source"].map(stands_for), target=edges["target"].map(stands_for))
    return edges[edges["source"] != edges["target"]].drop_duplicates()
